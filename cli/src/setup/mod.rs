//! The commands that get Stackturn going.

mod app;
pub mod aws;
pub mod doctor;
pub mod github;
pub mod init;
mod isolation;
