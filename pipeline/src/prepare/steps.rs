//! The install and the build of one attempt.
//!
//! Only steps that Stackturn has detected are ever reused. A command of the user's can read anything about the stack,
//! so it runs in every attempt, and so does whatever follows it.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use anyhow::Result;
use stackturn_core::{digest, run::Phase};
use stackturn_project::plan::{Build, Check, Reuse};
use stackturn_workspace::{LayerName, LayerOwner};

use super::{Layers, Preparation, Prepared, Sharing};
use crate::{
    build::{
        Builder, Coverage, Memory, can_check,
        go_program::{self, Sources},
    },
    deploy::Observer,
    runner::Runner,
};

/// The type check of a ts-node program. It emits nothing, so a preview need not wait for it.
pub struct TypeCheck {
    runner: Runner,
    check: Check,
    memory: Option<Arc<Memory>>,
    /// Where to record that it passed.
    record: Option<(Layers, LayerName)>,
    /// [`crate::pulumi::Pulumi::skips_type_check`].
    pulumi_skips: Arc<AtomicBool>,
}

impl TypeCheck {
    /// Unless another attempt at this commit has passed it. If it is partial, Pulumi's own check is turned on again.
    pub async fn run(mut self) -> Result<Coverage> {
        let Some((layers, name)) = self.record.take() else { return self.check().await };
        let _turn = layers.turn(&name, &self.runner.cancel).await?;
        if layers.cache.has(&name) {
            return Ok(Coverage::Whole);
        }
        let coverage = self.check().await?;
        if coverage == Coverage::Whole {
            layers.cache.save_empty(&name)?;
        }
        Ok(coverage)
    }

    async fn check(mut self) -> Result<Coverage> {
        let mut builder = Builder::new(&mut self.runner);
        builder.memory = self.memory.as_deref();
        let coverage = builder.check_types(&self.check).await?;
        self.pulumi_skips.store(coverage == Coverage::Whole, Ordering::Relaxed);
        Ok(coverage)
    }
}

/// True if one of `names` could be restored.
async fn restore_install(layers: &Layers, names: &[LayerName], runner: &Runner) -> Result<bool> {
    for name in names {
        let name = name.clone();
        if layers.with(move |assembly| assembly.restore_install(&name)).await? {
            runner.say("The packages are from the cache.");
            return Ok(true);
        }
    }
    Ok(false)
}

impl Preparation<'_> {
    fn builder<'a>(&'a self, prepared: &'a mut Prepared) -> Builder<'a> {
        let mut builder = Builder::new(&mut prepared.pulumi.runner);
        builder.memory = self.memory.as_deref();
        builder.may_move = self.may_move;
        builder.is_clean = self.layers.is_some();
        builder.used = prepared.memory;
        builder
    }

    /// `None` if the install is this attempt's own.
    fn install_key(&self, prepared: &Prepared) -> Option<String> {
        let plan = format!("{:?} {:?}", self.plan.install, self.plan.reuse);
        (self.plan.reuse != Reuse::Never).then(|| digest([&plan, &prepared.variant]))
    }

    pub async fn install(&self, prepared: &mut Prepared, observer: &dyn Observer) -> Result<()> {
        if !self.kind.needs_program() {
            return Ok(());
        }
        observer.phase(Phase::Install).await;
        self.builder(prepared).prepare_go(self.plan);
        match self.layers.zip(self.install_key(prepared)) {
            Some((layers, key)) if !self.plan.install.is_empty() => self.install_once(prepared, layers, &key).await?,
            _ => self.run_install(prepared).await?,
        }
        // Hosts that do not look for the environment run whichever Python comes first, and so do hooks.
        if let Some(venv) = &self.plan.venv {
            let runner = &mut prepared.pulumi.runner;
            runner.put_first_on_path(&runner.root.join(venv).join("bin"));
        }
        Ok(())
    }

    async fn run_install(&self, prepared: &mut Prepared) -> Result<()> {
        let mut builder = self.builder(prepared);
        builder.install(self.plan).await?;
        prepared.memory = builder.used;
        Ok(())
    }

    async fn install_once(&self, prepared: &mut Prepared, layers: &Layers, key: &str) -> Result<()> {
        let own = layers.of_commit(key);
        let shared = LayerName { owner: LayerOwner::Shared, key: key.to_owned() };
        // The last one is where the result goes.
        let names = match (&self.plan.reuse, layers.sharing) {
            (Reuse::SameInputs(_), Sharing::Everything) => vec![shared],
            (Reuse::SameInputs(_), _) => vec![shared, own.clone()],
            _ => vec![own.clone()],
        };
        // Looking comes first too, since stacks that only copy a finished install need not take turns.
        if restore_install(layers, &names, &prepared.pulumi.runner).await? {
            return Ok(());
        }
        let _turn = layers.turn(&own, &prepared.pulumi.runner.cancel).await?;
        if restore_install(layers, &names, &prepared.pulumi.runner).await? {
            return Ok(());
        }
        layers.with(|assembly| assembly.clear()).await?;
        self.run_install(prepared).await?;
        let name = names.last().cloned().unwrap_or(own);
        layers.with(move |assembly| assembly.save_install(&name)).await
    }

    /// A ts-node program's type check is left in [`Prepared::check`].
    pub async fn build(&self, prepared: &mut Prepared, observer: &dyn Observer) -> Result<()> {
        if !self.kind.needs_program() {
            return Ok(());
        }
        observer.phase(Phase::Build).await;
        let Some(build) = &self.plan.build else { return Ok(()) };
        let install = self.install_key(prepared).filter(|_| !matches!(build, Build::Command(_)));
        let reuse = self.layers.zip(install.map(|install| digest([install, build.name()])));
        match &reuse {
            Some((layers, key)) if build.emits() => self.compile_once(prepared, layers, key).await?,
            _ => self.run_compile(prepared).await?,
        }
        if let Build::Go { dir } = build {
            let runs_hook = self.settings.hooks.before_up.is_some() && self.kind.op().changes_state();
            let sources = if runs_hook { Sources::MayChange } else { Sources::Fixed };
            go_program::hand_over(&mut prepared.pulumi.runner, dir, sources)?;
        }
        let pulumi = &prepared.pulumi;
        if let Some(check) = self.plan.type_check().filter(|check| can_check(&pulumi.runner, check)) {
            let record = reuse.map(|(layers, key)| (layers.clone(), layers.of_commit(&digest([&key, "check"]))));
            pulumi.skips_type_check.store(true, Ordering::Relaxed);
            prepared.check = Some(TypeCheck {
                runner: pulumi.runner.clone(),
                check: check.clone(),
                memory: self.memory.clone(),
                record,
                pulumi_skips: pulumi.skips_type_check.clone(),
            });
        }
        Ok(())
    }

    async fn run_compile(&self, prepared: &mut Prepared) -> Result<()> {
        let mut builder = self.builder(prepared);
        builder.compile(self.plan).await?;
        prepared.memory = builder.used;
        Ok(())
    }

    async fn compile_once(&self, prepared: &mut Prepared, layers: &Layers, key: &str) -> Result<()> {
        let own = layers.of_commit(key);
        let _turn = layers.turn(&own, &prepared.pulumi.runner.cancel).await?;
        let mut names = vec![own.clone()];
        let is_typescript = matches!(self.plan.build, Some(Build::TypeScript(_)));
        let shared = LayerName { owner: LayerOwner::Shared, key: key.to_owned() };
        if is_typescript && layers.sharing == Sharing::Everything {
            names.push(shared.clone());
        } else if layers.with(move |assembly| assembly.restore(&own)).await? {
            prepared.pulumi.runner.say("The build is from the cache.");
            // A job keeps Go's compiled packages, but not the linked program.
            let is_go = matches!(self.plan.build, Some(Build::Go { .. }));
            if is_go && !go_program::path(&prepared.pulumi.runner)?.exists() {
                return self.run_compile(prepared).await;
            }
            return Ok(());
        }
        if is_typescript {
            layers.start_from(shared).await?;
        }
        self.run_compile(prepared).await?;
        layers.with(move |assembly| assembly.save(&names)).await
    }
}
