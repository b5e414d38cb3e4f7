//! What `doctor` says about keeping programs apart.

use anyhow::Result;
use stackturn_core::Problem;
use stackturn_pipeline::isolation::{Sandbox, Support, support};

use super::doctor::Finding;
use crate::args::Service;

fn nothing_is_on() -> Finding {
    let cause = "programs run as this user and can read its credentials, so whoever can preview can deploy";
    let hint = match support() {
        Support::Signals | Support::Sockets => "Set `STACKTURN_SANDBOX=true`, which this machine can enforce.",
        Support::Files | Support::Nothing => {
            "This machine cannot enforce `STACKTURN_SANDBOX` by itself. Run the worker as root, with \
             `STACKTURN_RUN_AS` set to another user."
        }
    };
    Finding::Warning(Problem::new(cause, hint))
}

pub fn check(service: &Service) -> Result<Finding> {
    let users = service.users()?;
    if users.is_none() && !service.sandbox {
        return Ok(nothing_is_on());
    }
    let mut enforced = Vec::new();
    let mut open =
        vec!["the network, with other programs' loopback ports and any metadata service", "the temporary folders"];
    if let Some(users) = &users {
        let mut names = Vec::new();
        // One more slot builds the default branch between runs.
        for slot in 0..=service.slots {
            let note = if users.existing(slot)?.is_some() { "" } else { " (created when first needed)" };
            names.push(format!("{}{note}", users.name_of(slot)));
        }
        enforced.push(format!("programs run as {}", names.join(", ")));
    } else {
        open.push("the modes and times of this user's files");
    }
    if service.sandbox {
        enforced.push("Landlock confines programs".into());
        if Sandbox::check_support(users.is_some())? < Support::Sockets {
            open.push("named sockets, such as Docker's and the user's service manager");
        }
    } else {
        open.push("files and sockets that are open to every user, so keep the secrets and the App's key closed");
    }
    Ok(Finding::Good(format!("{}\nleft open: {}", enforced.join(", and "), open.join("; "))))
}
