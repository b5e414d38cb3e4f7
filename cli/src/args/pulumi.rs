//! Pulumi's own options, as `submit` takes them.

use clap::Args;
use stackturn_core::run::Flags;

#[derive(Args)]
pub struct PulumiOptions {
    /// Leave this resource out
    #[arg(long, value_name = "URN")]
    exclude: Vec<String>,
    /// Replace this resource
    #[arg(long, value_name = "URN")]
    replace: Vec<String>,
    /// Include what depends on the targets
    #[arg(long)]
    target_dependents: bool,
    /// Leave out what depends on the excluded resources
    #[arg(long)]
    exclude_dependents: bool,
    /// Read the real resources first
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    refresh: Option<bool>,
    /// Run the program for a refresh or a destroy, whatever the stack's `run_program` says
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    run_program: Option<bool>,
    /// Delete or replace protected resources too. The run is held at them until it has `--confirm`
    #[arg(long)]
    ignore_protect: bool,
    /// Destroy all but the protected resources
    #[arg(long)]
    exclude_protected: bool,
    /// After a resource has failed, go on with those that do not need it
    #[arg(long)]
    continue_on_error: bool,
    /// Work on at most this many resources at once
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    parallel: Option<u32>,
}

impl From<PulumiOptions> for Flags {
    fn from(options: PulumiOptions) -> Self {
        Self {
            refresh: options.refresh == Some(true),
            no_refresh: options.refresh == Some(false),
            replace: options.replace.into_iter().collect(),
            exclude: options.exclude.into_iter().collect(),
            target_dependents: options.target_dependents,
            exclude_dependents: options.exclude_dependents,
            exclude_protected: options.exclude_protected,
            ignore_protect: options.ignore_protect,
            continue_on_error: options.continue_on_error,
            run_program: options.run_program,
            parallel: options.parallel,
        }
    }
}
