//! The ways in which GitHub differs from what one would hope.

mod client;
mod server;
