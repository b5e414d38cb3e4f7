//! The same scripts against the server and the Action. The assertions say what must hold; the snapshots show every
//! word that people get.

mod action;
mod audit;
mod checks;
mod commands;
mod consent;
mod dead_ends;
mod deletes;
mod detours;
mod drift;
mod freezes;
mod lifecycle;
mod merges;
mod notices;
mod operations;
mod operator;
mod pending;
mod policy;
mod promotions;
mod readers;
pub mod review_stacks;
mod rollbacks;
mod server;
mod tags;
mod trust;

/// Plays a script, and compares its transcripts with the snapshot that is named after the test.
macro_rules! converse {
    ($doors:expr, $rules:expr, $script:expr) => {
        let transcript = stackturn_tests::sim::conversation::play($doors, $rules, $script);
        insta::with_settings!({prepend_module_to_snapshot => false, omit_expression => true}, {
            insta::assert_snapshot!(transcript);
        });
    };
}
use converse;
