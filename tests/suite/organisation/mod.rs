//! The operator's rules, tokens for the API, and the server as an issuer, with real processes.

pub mod identity;
mod rules;
mod tokens;
mod verifiers;
