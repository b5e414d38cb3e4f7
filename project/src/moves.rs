//! A branch's projects against the default branch's, so that moving or copying a folder dodges no rule and no lock.

use stackturn_core::{
    Problem, StackId, StackRef,
    config::{Config, LockBlock},
    rules::{identity, identity::Place},
    text::quoted,
};

use crate::discover::Project;

/// The default branch's projects. There are none to compare with when the default branch itself is surveyed.
pub struct Trusted(pub Vec<Project>);

impl Trusted {
    fn namesakes(&self, project: &Project) -> impl Iterator<Item = &Project> {
        self.0.iter().filter(|known| known.name == project.name)
    }

    /// The folder that `project`, which is one of `present`, has on the default branch.
    pub fn former_dir<'a>(&'a self, project: &'a Project, present: &[Project]) -> Result<&'a str, Problem> {
        let known: Vec<_> = self.namesakes(project).map(|known| known.dir.as_str()).collect();
        let present = present.iter().filter(|other| other.name == project.name);
        let present: Vec<_> = present.map(|other| other.dir.as_str()).collect();
        match identity::place(&project.dir, &present, &known) {
            Place::Own => Ok(&project.dir),
            Place::MovedFrom(dir) => Ok(dir),
            Place::Unclear => Err(Problem::usage(
                format!(
                    "The projects named `{}` have moved from {} to {}",
                    project.name,
                    quoted(&known),
                    quoted(&present)
                ),
                "Move, add or remove one of them at a time, so that each keeps its own rules.",
            )),
        }
    }

    /// The folder of the default branch's stack that a new folder's stack is a copy of, since both keep their state
    /// in one place.
    pub fn original_dir(&self, project: &Project, id: &StackId, config: &Config) -> Result<Option<&str>, Problem> {
        if self.namesakes(project).any(|known| known.dir == project.dir) {
            return Ok(None);
        }
        let state_of = |project: &Project| -> Result<_, Problem> {
            let mut settings = config.settings(&StackRef { id: id.clone(), dir: project.dir.clone() })?;
            let backend = settings.backend.or(settings.env.remove("PULUMI_BACKEND_URL")).or(project.backend.clone());
            Ok((backend, settings.org))
        };
        for known in self.namesakes(project) {
            if state_of(known)? == state_of(project)? {
                return Ok(Some(&known.dir));
            }
        }
        Ok(None)
    }

    /// Only a new project brings a `lock` block of its own.
    pub fn lock(&self, project: &Project, home: &str) -> Option<LockBlock> {
        let at_home = |known: &&Project| known.dir == home;
        let known = self.namesakes(project).find(at_home).or(self.namesakes(project).next());
        known.or(self.0.iter().find(at_home)).unwrap_or(project).lock.clone()
    }
}
