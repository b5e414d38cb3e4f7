//! The install and the build of one attempt.
//!
//! Only steps that Stackturn has detected are ever reused. A command of the user's can read anything about the stack,
//! so it runs in every attempt, and so does whatever follows it.

use std::{path::PathBuf, sync::Arc};

use anyhow::Result;
use stackturn_core::{digest, run::Phase};
use stackturn_project::plan::{self, Build, Reuse, TypeScript};
use stackturn_workspace::{LayerName, LayerOwner};

use super::{Layers, Preparation, Prepared, Sharing};
use crate::{
    build::{Builder, Memory},
    deploy::Observer,
    runner::Runner,
};

/// The type check of a ts-node program. It emits nothing, so a preview need not wait for it.
pub struct TypeCheck {
    runner: Runner,
    plan: TypeScript,
    state: PathBuf,
    memory: Option<Arc<Memory>>,
    /// Where to record that it passed.
    record: Option<(Layers, LayerName)>,
}

impl TypeCheck {
    /// Unless another attempt at this commit has passed it.
    pub async fn run(mut self) -> Result<()> {
        let Some((layers, name)) = self.record.take() else { return self.run_anyway().await };
        let _turn = layers.turn(&name, &self.runner.cancel).await?;
        if !layers.cache.has(&name) {
            self.run_anyway().await?;
            layers.cache.save_empty(&name)?;
        }
        Ok(())
    }

    /// For the sake of the compiler's incremental state.
    pub async fn run_anyway(mut self) -> Result<()> {
        let mut builder = Builder::new(&mut self.runner, self.state);
        builder.memory = self.memory.as_deref();
        builder.check_types(&self.plan).await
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
        let mut builder = Builder::new(&mut prepared.pulumi.runner, self.compiler_state.clone());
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
        observer.phase(Phase::Install).await;
        self.builder(prepared).prepare_go(self.plan);
        match self.layers.zip(self.install_key(prepared)) {
            Some((layers, key)) if !self.plan.install.is_empty() => self.install_once(prepared, layers, &key).await?,
            _ => self.run_install(prepared).await?,
        }
        self.use_pip_environment(&mut prepared.pulumi.runner);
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
        observer.phase(Phase::Build).await;
        let Some(build) = &self.plan.build else { return Ok(()) };
        let install = self.install_key(prepared).filter(|_| !matches!(build, Build::Command(_)));
        let reuse = self.layers.zip(install.map(|install| digest([install, build.name()])));
        match &reuse {
            Some((layers, key)) if build.emits() => self.compile_once(prepared, layers, key).await?,
            _ => self.run_compile(prepared).await?,
        }
        if let Build::TypeScript(plan) = build
            && self.builder(prepared).takes_over_type_check(plan)
        {
            let record = reuse.map(|(layers, key)| (layers.clone(), layers.of_commit(&digest([&key, "check"]))));
            prepared.check = Some(TypeCheck {
                runner: prepared.pulumi.runner.clone(),
                plan: plan.clone(),
                state: self.compiler_state.clone(),
                memory: self.memory.clone(),
                record,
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
            return Ok(());
        }
        if is_typescript {
            layers.start_from(shared).await?;
        }
        self.run_compile(prepared).await?;
        layers.with(move |assembly| assembly.save(&names)).await
    }

    /// A project that names no `virtualenv` runs on whichever Python comes first, so ours must.
    fn use_pip_environment(&self, runner: &mut Runner) {
        let made = self.plan.install.iter().any(|step| step.command.get(2).is_some_and(|word| word == "venv"));
        if let Some(venv) = plan::pip_environment(self.project).filter(|_| made) {
            let path = format!(
                "{}:{}",
                runner.root.join(venv).join("bin").display(),
                runner.env.get("PATH").map_or("", String::as_str)
            );
            runner.env.insert("PATH".into(), path);
        }
    }
}
