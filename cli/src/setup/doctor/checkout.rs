//! The tools, secrets and backends that the checkout's stacks need, tried with the variables that a run would have.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
};

use anyhow::{Context, Result};
use serde::Deserialize;
use stackturn_core::{
    Problem, StackId,
    config::Settings,
    run::{Op, Repo},
    text::{plural, quoted},
    tools::{Tool, Wish},
};
use stackturn_lock::aws::aws_config;
use stackturn_pipeline::{
    Credentials,
    plugins::find_pulumis_program,
    pulumi::{Pulumi, succeeded},
    runner::{Call, Runner, words},
    secrets::Secrets,
    tools,
};
use stackturn_project::{
    Tree,
    discover::{Project, read_config},
    git::Git,
    local,
    plan::{Plan, plan},
    survey::survey,
};
use stackturn_worker::{backend_folder, check_aws_credentials};

use super::{Checks, Finding};
use crate::args::Doctor;

struct Stack {
    id: StackId,
    project: Project,
    settings: Settings,
    plan: Plan,
}

struct Checkout<'a> {
    arguments: &'a Doctor,
    root: PathBuf,
    /// Its secrets are kept under this name.
    repo: Option<Repo>,
    stacks: Vec<Stack>,
}

impl Checkout<'_> {
    /// What it has found stays, even if it fails on something else.
    async fn read(&mut self) -> Result<Finding> {
        let Some(git) = Git::containing(&local::start_dir(self.arguments.cwd.as_deref())?) else {
            return Ok(Finding::Good("not in a checkout, so none was read".into()));
        };
        self.repo = git.run(["remote", "get-url", "origin"]).ok().map(|url| Repo { url, github: None });
        self.root = git.dir;
        let tree = Tree::disk(&self.root)?;
        let rules = crate::local::operator_rules(&self.root, self.arguments.organisation.rules.as_ref()).await?;
        let found = survey(&tree, &read_config(&tree)?.under(&rules), &[])?;
        for stack in &found.stacks {
            let project = Project::at(&tree, &stack.stack.dir)?.context("a project has just been removed")?;
            let plan = plan(&tree, &project, &stack.settings);
            self.stacks.push(Stack { id: stack.stack.id.clone(), project, settings: stack.settings.clone(), plan });
        }
        if !found.errors.is_empty() {
            return Err(Problem::new(found.errors.join(" "), "Correct those files.").into());
        }
        let pools = &self.arguments.service.pools.pools;
        let mut warnings = [found.warnings, found.notes].concat();
        for stack in &found.stacks {
            if let Some(pool) = &stack.settings.pool {
                pools.get(pool)?;
            }
            if let Some(why) = &stack.settings.enforced.refusal {
                return Err(Problem::new(format!("`{}` cannot run", stack.stack.id), why).into());
            }
            let too_small = pools.shortfall(stack.settings.pool.as_deref(), stack.guess.as_ref());
            warnings.extend(too_small.map(|problem| format!("`{}`: {}", stack.stack.id, problem.sentence())));
        }
        if warnings.is_empty() {
            return Ok(Finding::Good(plural(found.stacks.len(), "stack")));
        }
        Ok(Finding::Warning(Problem::new(warnings.join(" "), "`stackturn stacks` shows what was found.")))
    }

    fn runner(&self) -> Result<Runner> {
        let binary = std::env::current_exe()?;
        let mut runner = Runner::new(binary, self.root.clone(), BTreeMap::new(), Arc::new(|_| ()), Default::default())?;
        runner.isolate(&self.arguments.service.passed_names(), &runner.scratch("cache"))?;
        Ok(runner)
    }

    async fn secrets(&self) -> Result<Secrets> {
        let service = &self.arguments.service;
        let mut secrets = Secrets { dir: service.secrets_dir.clone(), manager: None };
        if let Some(prefix) = &service.locking.aws_prefix {
            secrets.use_manager(&aws_config(None).await?, prefix);
        }
        Ok(secrets)
    }

    fn repo(&self) -> Result<&Repo, Problem> {
        let hint = "Add the remote `origin`, whose last two parts name the repository.";
        self.repo.as_ref().ok_or_else(|| Problem::new("it is not known whose secrets these are", hint))
    }

    async fn program(&self, name: &str, stack: &Stack) -> Result<Finding> {
        let runner = self.runner()?;
        let Some(path) = find_pulumis_program(&runner.env, name) else {
            let cause = format!("`{}` needs it, and it is not on PATH", stack.id);
            return stack.unless_its_hook_helps(Err(Problem::new(cause, "Install it.").into()));
        };
        let tool = Tool::ALL.into_iter().find(|tool| tool.version_command()[0] == name);
        match tool {
            Some(tool) => match tools::present(&runner, &stack.project.dir, tool).await {
                Some(version) => Ok(Finding::Good(format!("v{version}"))),
                None => Err(Problem::new(format!("{} does not run", path.display()), "Install it again.").into()),
            },
            None => Ok(Finding::Good(path.display().to_string())),
        }
    }

    async fn version(&self, wish: &Wish, stack: &Stack) -> Result<Finding> {
        let runner = self.runner()?;
        let present = tools::present(&runner, &stack.project.dir, wish.tool).await;
        let has = present.as_ref().map_or("none".to_owned(), ToString::to_string);
        if wish.is_met_by(present.as_ref()) {
            return Ok(Finding::Good(format!("{wish}, and this machine has {has}")));
        }
        if tools::can_install(&runner.env, wish.tool) || stack.plan.gets_by_itself(wish) {
            return Ok(Finding::Good(format!("{wish}, which the first run will try to install")));
        }
        let problem = Problem::new(format!("{wish}, but this machine has {has}"), "Install that version, or mise.");
        if wish.file.is_some() {
            Ok(Finding::Warning(problem))
        } else {
            stack.unless_its_hook_helps(Err(problem.into()))
        }
    }

    async fn secret(&self, name: &str) -> Result<Finding> {
        self.secrets().await?.get(self.repo()?, name).await?;
        Ok(Finding::Good("it can be read".into()))
    }

    /// With the credentials of a preview, and then with those of a deploy if they differ.
    async fn backend(&self, settings: &Settings, stacks: &[&Stack]) -> Result<Finding> {
        let secrets = self.secrets().await?;
        let differ =
            settings.role.preview != settings.role.up || settings.secrets.values().any(|secret| secret.only.is_some());
        let ops: &[Op] = if differ { &[Op::Preview, Op::Up] } else { &[Op::Preview] };
        let mut listed: Vec<Listed> = Vec::new();
        for op in ops {
            let mut runner = self.runner()?;
            runner.root = runner.scratch_dir("empty")?;
            runner.mask_address(settings.backend.as_deref().unwrap_or_default());
            let secrets = if settings.secrets.is_empty() { None } else { Some((&secrets, self.repo()?)) };
            let _role = Credentials { op: *op, settings, secrets, session: "doctor" }.give_to(&mut runner).await?;
            backend_folder(&mut runner)?;
            check_aws_credentials(&runner, *op, settings)?;
            let pulumi = Pulumi::new(runner, "", "");
            let command = words(["pulumi", "--non-interactive", "stack", "ls", "--all", "--json"]);
            let printed =
                succeeded(pulumi.runner.run(Call { command, ..pulumi.call(&[]) }).await?).map_err(|error| {
                    Problem::new(
                        format!("{error}"),
                        format!("Check its address, and the credentials that `{op}` gets."),
                    )
                })?;
            listed = serde_json::from_slice(&printed)?;
        }
        let is_missing =
            |stack: &&&Stack| !stack.settings.create && !listed.iter().any(|known| stack.has_name(&known.name));
        let missing: Vec<_> = stacks.iter().filter(is_missing).map(|stack| &stack.id).collect();
        if missing.is_empty() {
            return Ok(Finding::Good("Pulumi can list its stacks".into()));
        }
        Ok(Finding::Warning(Problem::new(
            format!("it lacks {} of {}: {}", missing.len(), plural(stacks.len(), "stack"), quoted(&missing)),
            "Check the backend's address, or run `pulumi stack init` for each, or give them `create: true`.",
        )))
    }

    async fn check_tools(&self, checks: &mut Checks) -> Result<()> {
        let mut seen = BTreeSet::new();
        for stack in &self.stacks {
            for wish in &stack.plan.tools {
                if seen.insert(wish.to_string()) {
                    checks.make(wish.tool.name(), self.version(wish, stack)).await?;
                }
            }
            for name in stack.programs() {
                let is_wished = stack.plan.tools.iter().any(|wish| wish.tool.version_command()[0] == name);
                if !is_wished && seen.insert(name.clone()) {
                    checks.make(&name, self.program(&name, stack)).await?;
                }
            }
        }
        Ok(())
    }

    async fn check_secrets(&self, checks: &mut Checks) -> Result<()> {
        let secrets = self.stacks.iter().flat_map(|stack| stack.settings.secrets.values());
        for name in secrets.map(|secret| &secret.name).collect::<BTreeSet<_>>() {
            checks.make(&format!("secret {name}"), self.secret(name)).await?;
        }
        Ok(())
    }

    async fn check_backends(&self, checks: &mut Checks) -> Result<()> {
        if self.stacks.is_empty() {
            if ["PULUMI_BACKEND_URL", "PULUMI_ACCESS_TOKEN"].iter().any(|name| std::env::var_os(name).is_some()) {
                return checks.make("backend", self.backend(&Settings::default(), &[])).await;
            }
            let hint = "Set `PULUMI_BACKEND_URL` or `PULUMI_ACCESS_TOKEN`, and the credentials for it.";
            let problem = Problem::new("there is no default, so every stack needs its own `backend`", hint);
            return checks.tell("backend", Ok(Finding::Warning(problem)));
        }
        let mut groups: Vec<(Settings, Vec<&Stack>)> = Vec::new();
        for stack in &self.stacks {
            let access = stack.access();
            match groups.iter_mut().find(|(known, _)| *known == access) {
                Some((_, stacks)) => stacks.push(stack),
                None => groups.push((access, vec![stack])),
            }
        }
        for (access, stacks) in groups {
            let mut subject = format!("backend of {}", stacks[0].id);
            if stacks.len() > 1 {
                subject += &format!(" and {} more", stacks.len() - 1);
            }
            let check = async {
                let finding = self.backend(&access, &stacks).await;
                stacks[0].unless_its_hook_helps(stacks[0].unless_its_identity_helps(finding))
            };
            checks.make(&subject, check).await?;
        }
        Ok(())
    }
}

#[derive(Deserialize)]
struct Listed {
    name: String,
}

impl Stack {
    /// `listed` is `org/project/stack`, or only the stack's own name in a backend of the legacy layout.
    fn has_name(&self, listed: &str) -> bool {
        match listed.split('/').collect::<Vec<_>>()[..] {
            [org, project, stack] => {
                self.settings.org.as_ref().is_none_or(|own| own == org)
                    && [project, stack] == [self.id.project(), self.id.stack()]
            }
            _ => listed == self.id.stack() || listed == self.id.as_str(),
        }
    }

    fn programs(&self) -> Vec<String> {
        let runtime = self.project.runtime.as_str();
        let mut names = match runtime {
            "nodejs" => vec!["node"],
            "python" if self.plan.install.iter().any(|step| step.program() == "uv") => vec![],
            "python" => vec!["python3"],
            "bun" | "go" | "dotnet" | "java" => vec![runtime],
            _ => vec![],
        };
        names.extend(self.plan.install.iter().map(|step| step.program()));
        names.extend(self.project.options.toolchain.as_deref().filter(|toolchain| *toolchain != "pip"));
        names.retain(|name| !name.contains('/') && !matches!(*name, "sh" | "pulumi"));
        let mut names: Vec<_> = names.into_iter().map(str::to_owned).collect();
        if matches!(runtime, "nodejs" | "python" | "go" | "dotnet" | "yaml") {
            names.push(format!("pulumi-language-{runtime}"));
        }
        names
    }

    /// The settings that decide whether its backend can be reached.
    fn access(&self) -> Settings {
        let settings = self.settings.clone();
        let backend = settings.backend.or(self.project.backend.clone());
        let Settings { role, identity, secrets, env, hooks, .. } = settings;
        Settings { backend, role, identity, secrets, env, hooks, ..Settings::default() }
    }

    /// Only a run gets an identity token.
    fn unless_its_identity_helps(&self, finding: Result<Finding>) -> Result<Finding> {
        match finding {
            Err(error) if !self.settings.identity.is_empty() => {
                let hint = "That is fine if it is reached with `identity`, which only a run has. Open a pull request to try it.";
                Ok(Finding::Warning(Problem::new(cause_of(&error), hint)))
            }
            finding => finding,
        }
    }

    /// `doctor` runs no hook.
    fn unless_its_hook_helps(&self, finding: Result<Finding>) -> Result<Finding> {
        match finding {
            Err(error) if self.settings.hooks.setup.is_some() => {
                Ok(Finding::Warning(Problem::new(cause_of(&error), "That is fine if its `setup` hook provides it.")))
            }
            finding => finding,
        }
    }
}

fn cause_of(error: &anyhow::Error) -> String {
    error.downcast_ref::<Problem>().map_or(format!("{error:#}"), |problem| problem.cause.clone())
}

pub(super) async fn check(arguments: &Doctor, checks: &mut Checks) -> Result<()> {
    let mut checkout = Checkout { arguments, root: PathBuf::from("/"), repo: None, stacks: Vec::new() };
    checks.tell("config", checkout.read().await)?;
    checkout.check_tools(checks).await?;
    checkout.check_secrets(checks).await?;
    checkout.check_backends(checks).await?;
    let stacks: Vec<_> = checkout.stacks.iter().map(|stack| (&stack.id, &stack.settings)).collect();
    super::trust::check(arguments, checkout.repo.as_ref(), &stacks, checks).await
}
