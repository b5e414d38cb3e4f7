//! Installs Pulumi from its official release, when there is none or another version is asked for.

use anyhow::Result;
use stackturn_core::{
    Problem,
    tools::{Range, Version, version_in},
    yaml::decode_text,
};
use stackturn_pipeline::tools::release;
use tokio::process::Command;

use crate::Job;

pub fn wanted(job: &Job) -> Result<Option<String>, Problem> {
    match (job.inputs.text("pulumi-version"), job.inputs.text("pulumi-version-file")) {
        (Some(_), Some(_)) => {
            Err(Problem::usage("both `pulumi-version` and `pulumi-version-file` are set", "Keep one."))
        }
        (_, Some(file)) => match std::fs::read(job.workspace.join(file)) {
            Ok(bytes) => Ok(Some(decode_text(&bytes).trim().to_owned())),
            Err(error) => Err(Problem::usage(
                format!("cannot read `{file}`: {error}"),
                "Check out the repository first, and check the path.",
            )),
        },
        (version, None) => Ok(version.map(str::to_owned)),
    }
}

pub async fn pulumi(job: &Job) -> Result<()> {
    if job.path.get().is_some() {
        return Ok(());
    }
    let wanted = wanted(job)?;
    let text = wanted.as_deref().unwrap_or("^3");
    let hint = "Give a version, a range such as `^3`, or `latest`. Builds such as `dev` have no checksums; install those in a step before.";
    let range = Range::parse(text).ok_or_else(|| Problem::usage(format!("`{text}` is not a Pulumi version"), hint))?;
    let mut ask = Command::new("pulumi");
    ask.arg("version").env_clear().envs(&job.env).env("PULUMI_SKIP_UPDATE_CHECK", "true");
    if let Ok(printed) = ask.output().await {
        let present = version_in(&String::from_utf8_lossy(&printed.stdout));
        if wanted.is_none() || (text != "latest" && present.is_some_and(|version| range.admits(&version))) {
            return Ok(());
        }
    }
    let repository = release::repository(&job.env);
    let exact = Version::parse(text.trim_start_matches(['v', '='])).ok();
    let versions = release::newest(&repository, exact, &range).await?;
    let folder = tempfile::Builder::new().prefix("pulumi-").tempdir_in(job.temp())?.keep();
    let Some((version, programs)) = release::install(&repository, &versions, &folder).await? else {
        return Err(Problem::usage(format!("no release of Pulumi matches `{text}`"), "Check `pulumi-version`.").into());
    };
    let programs = programs.display().to_string();
    job.workflow.print(&format!("Installed Pulumi {version}."));
    job.workflow.add_path(&programs)?;
    job.path.get_or_init(|| format!("{programs}:{}", job.variable("PATH")));
    Ok(())
}
