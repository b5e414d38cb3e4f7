//! The refresh behind a drift check, which writes nothing.

use super::Operation;
use anyhow::{Result, bail};
use stackturn_core::run::Op;
use stackturn_core::{
    Problem,
    tools::{Tool, Version},
};

use super::Pulumi;
use crate::{deploy::Pass, tools};

/// Before it, `refresh --preview-only` took the lock of a self-managed backend. A check would hold up deploys, and
/// leave the lock behind if it were killed.
const FIRST_WITHOUT_LOCK: Version = Version::new(3, 229, 0);

impl Pulumi {
    pub(super) async fn preview_refresh(&self) -> Result<Pass> {
        if let Some(version) = tools::present(&self.runner, &self.dir, Tool::Pulumi).await
            && version < FIRST_WITHOUT_LOCK
            && !self.is_on_cloud().await?
        {
            bail!(Problem::usage(
                format!("Pulumi {version} would lock the stack to check its drift"),
                format!("Use Pulumi {FIRST_WITHOUT_LOCK} or later."),
            ));
        }
        self.perform(Operation::Preview(Op::Refresh), &[], None).await
    }
}
