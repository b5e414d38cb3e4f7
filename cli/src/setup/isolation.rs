//! What `doctor` says about keeping programs apart.

use std::path::PathBuf;

use anyhow::Result;
use stackturn_core::Problem;
use stackturn_pipeline::isolation::{Means, Support};

use super::doctor::Finding;
use crate::{args::Service, isolation::Plan};

pub fn check(service: &Service, key_file: Option<&PathBuf>) -> Result<Finding> {
    let plan = Plan::new(service, key_file)?;
    let Means { landlock, users } = plan.means;
    if !landlock && !users {
        return Ok(Finding::Warning(Problem::new(plan.describe(), "Remove that setting.")));
    }
    let support = if landlock { plan.machine.landlock } else { Support::Nothing };
    let mut open =
        vec!["the network, with other programs' loopback ports and any metadata service", "the temporary folders"];
    if !users {
        open.push("the modes and times of this user's files");
    }
    if !users && support < Support::Signals {
        open.push("signals that stop this user's processes");
    }
    if !landlock {
        open.push("files and sockets that are open to every user");
    }
    let mut comment = format!("{}\nleft open: {}", plan.describe(), open.join("; "));
    if support == Support::Files {
        comment += "\nthis kernel's Landlock lets no program move a file to another folder, which some installs need";
    }
    Ok(Finding::Good(comment))
}
