//! What a sandboxed program may reach.
//!
//! It may read the machine, less the worker's home and all that is Stackturn's, and write only its workspace, the
//! temporary folders and its own `file://` backend. For any path, the rule on the nearest folder above it holds.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use stackturn_core::Problem;

use super::{Support, support};

const TEMPORARY: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];
/// Where containers and service managers put credentials, and what only root should read.
const SYSTEM_SECRETS: [&str; 7] =
    ["/run/secrets", "/run/credentials", "/run/user", "/etc/shadow", "/etc/gshadow", "/etc/ssh", "/etc/ssl/private"];
const SYSTEM_SETTINGS: [&str; 3] = ["/etc/ssh/ssh_config", "/etc/ssh/ssh_config.d", "/etc/ssh/ssh_known_hosts"];
/// Credentials that lie beside tools in a home folder.
const BESIDE_TOOLS: [&str; 6] = [
    ".pulumi/credentials.json",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".docker/config.json",
    ".local/share/keyrings",
    ".local/state",
];
/// Variables that name a file with the worker's own credentials.
const CREDENTIAL_FILES: [&str; 6] = [
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_CONFIG_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    "CREDENTIALS_DIRECTORY",
    "GIT_CONFIG_GLOBAL",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Access {
    Hidden,
    Read,
    Write,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rules(pub BTreeMap<PathBuf, Access>);

/// What the worker's settings say about this machine.
#[derive(Debug, Default)]
pub struct Places {
    /// The data folder, the workspaces, the secrets and the App's key.
    pub protected: Vec<PathBuf>,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// The worker's own variables, and those of them that programs get.
    pub own_env: BTreeMap<String, String>,
    pub passed_env: BTreeMap<String, String>,
}

#[derive(Debug, Clone)]
pub struct Sandbox {
    rules: Rules,
    protected: Vec<PathBuf>,
}

fn real(path: impl AsRef<Path>) -> PathBuf {
    path.as_ref().canonicalize().unwrap_or_else(|_| path.as_ref().to_owned())
}

impl Rules {
    pub fn access(&self, path: &Path) -> Access {
        path.ancestors().find_map(|folder| self.0.get(folder)).copied().unwrap_or(Access::Hidden)
    }

    /// A rule that changes nothing is left out.
    pub fn set(&mut self, path: impl AsRef<Path>, access: Access) {
        let path = real(path);
        if path.is_absolute() && self.access(&path) != access {
            self.0.insert(path, access);
        }
    }

    /// The kernel only grants, and a grant covers all below it. So a folder with something stricter inside is replaced
    /// by its children, which `list` gives.
    pub fn grants(&self, list: &dyn Fn(&Path) -> Vec<PathBuf>) -> Vec<(PathBuf, Access)> {
        let mut pending: Vec<_> = self.0.iter().map(|(path, access)| (path.clone(), *access)).collect();
        let mut grants = Vec::new();
        while let Some((path, access)) = pending.pop() {
            if access == Access::Hidden {
                continue;
            }
            let inside = self.0.iter().filter(|(other, _)| other.starts_with(&path));
            let strictest = inside.map(|(_, access)| *access).min().unwrap_or(access).min(access);
            if strictest != Access::Hidden {
                grants.push((path.clone(), strictest));
            }
            if strictest < access {
                let children = list(&path).into_iter().filter(|child| !self.0.contains_key(child));
                pending.extend(children.map(|child| (child, access)));
            }
        }
        grants
    }
}

impl Sandbox {
    /// Without a user for each slot, only the sandbox keeps programs from signalling each other.
    pub fn check_support(has_users: bool) -> Result<Support, Problem> {
        let found = support();
        let cause = match found {
            Support::Nothing => "this kernel has no Landlock, or one older than that of Linux 6.2",
            Support::Files if !has_users => "this kernel's Landlock cannot keep programs from signalling each other",
            _ => return Ok(found),
        };
        Err(Problem::usage(
            format!("`STACKTURN_SANDBOX` cannot be enforced: {cause}"),
            "Use Linux 6.12 or later with Landlock on. Or run the worker as root with `STACKTURN_RUN_AS`, which needs \
             no sandbox.",
        ))
    }

    pub fn new(places: &Places) -> Self {
        let mut rules = Rules::default();
        rules.set("/", Access::Read);
        rules.set("/dev", Access::Hidden);
        for path in TEMPORARY.iter().chain(&DEVICES) {
            rules.set(path, Access::Write);
        }
        let home = places.own_env.get("HOME").map(real).filter(|home| home.parent().is_some());
        for path in home.iter().cloned().chain(SYSTEM_SECRETS.map(PathBuf::from)) {
            rules.set(path, Access::Hidden);
        }
        for path in SYSTEM_SETTINGS {
            rules.set(path, Access::Read);
        }
        for folder in std::env::split_paths(places.own_env.get("PATH").map_or("", String::as_str)).map(real) {
            // A toolchain keeps its libraries beside its `bin`.
            if let Some(toolchain) = folder.parent()
                && home.as_ref().is_some_and(|home| toolchain.starts_with(home) && toolchain != home)
            {
                rules.set(toolchain, Access::Read);
            }
            // Whatever is opened later, the worker runs these itself.
            if folder.is_absolute() && Some(&folder) != home.as_ref() {
                rules.0.insert(folder, Access::Read);
            }
        }
        for path in CREDENTIAL_FILES.iter().filter_map(|name| places.own_env.get(*name)) {
            rules.set(path, Access::Hidden);
        }
        for (name, value) in &places.passed_env {
            if name != "PATH" && rules.access(&real(value)) == Access::Hidden {
                rules.set(value, Access::Read);
            }
        }
        if let Some(home) = &home {
            for name in BESIDE_TOOLS {
                rules.0.insert(home.join(name), Access::Hidden);
            }
        }
        for path in &places.read {
            rules.set(path, Access::Read);
        }
        for path in &places.write {
            rules.set(path, Access::Write);
        }
        let protected: Vec<_> = places.protected.iter().map(real).collect();
        for path in &protected {
            rules.0.retain(|other, _| !other.starts_with(path));
            rules.set(path, Access::Hidden);
        }
        Self { rules, protected }
    }

    /// The rules for one attempt, which may write `folder` and read `shared`.
    pub fn rules(&self, folder: &Path, shared: &Path) -> Rules {
        let mut rules = self.rules.clone();
        rules.set(shared, Access::Read);
        rules.set(folder, Access::Write);
        rules
    }

    /// Lets Pulumi keep its state in the folder `backend`. A pull request can name any folder, so only Pulumi's own
    /// part of it is opened, and never one inside what is protected.
    pub fn allow_backend(&self, rules: &mut Rules, backend: &Path) -> Result<(), Problem> {
        let state = real(backend.join(".pulumi"));
        if !state.ends_with(".pulumi") || self.protected.iter().any(|path| state.starts_with(path)) {
            return Err(Problem::usage(
                format!("the sandbox keeps programs from the backend `{}`", backend.display()),
                "Move the state out of the data folder, the workspaces and the secrets.",
            ));
        }
        rules.set(state, Access::Write);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{Access::*, *};

    fn sandbox() -> Sandbox {
        let path = "/srv/me/.nvm/v20/bin:/srv/me/bin:/srv/me/.pulumi/bin:/tmp/st-tools/bin:/srv/me/.local/bin";
        let own = [("HOME", "/srv/me"), ("PATH", path), ("AWS_WEB_IDENTITY_TOKEN_FILE", "/srv/token")];
        Sandbox::new(&Places {
            protected: vec!["/srv/me/.local/share/stackturn".into(), "/srv/app.pem".into()],
            write: vec!["/srv/out".into(), "/srv/me/.local/share/stackturn/state".into()],
            own_env: own.map(|(name, value)| (name.into(), value.into())).into(),
            passed_env: [("KUBECONFIG".into(), "/srv/me/.kube/config".into())].into(),
            ..Places::default()
        })
    }

    #[test]
    fn a_program_reaches_its_tools_and_no_credentials() {
        let data = Path::new("/srv/me/.local/share/stackturn");
        let rules = sandbox().rules(&data.join("workspaces/a"), &data.join("cache/plugins"));
        let cases = [
            ("/usr/bin/git", Read),
            ("/dev/null", Write),
            ("/dev/vda", Hidden),
            ("/tmp/anything", Write),
            ("/tmp/st-tools/bin/pulumi", Read),
            ("/srv/me/.aws/credentials", Hidden),
            ("/srv/me/.nvm/v20/lib/npm", Read),
            ("/srv/me/bin/tool", Read),
            ("/srv/me/.pulumi/bin/pulumi", Read),
            ("/srv/me/.pulumi/credentials.json", Hidden),
            ("/srv/me/.kube/config", Read),
            ("/srv/token", Hidden),
            ("/srv/app.pem", Hidden),
            ("/srv/out/site", Write),
            ("/srv/me/.local/share/stackturn/state/store.db", Hidden),
            ("/srv/me/.local/share/stackturn/cache/plugins/x", Read),
            ("/srv/me/.local/share/stackturn/workspaces/a/work", Write),
            ("/srv/me/.local/share/stackturn/workspaces/b/work", Hidden),
        ];
        for (path, expected) in cases {
            assert_eq!(rules.access(Path::new(path)), expected, "{path}");
        }
    }

    #[test]
    fn a_backend_opens_only_pulumis_own_folder() {
        let sandbox = sandbox();
        let mut rules = sandbox.rules.clone();
        sandbox.allow_backend(&mut rules, Path::new("/srv/me")).unwrap();
        let access = |path: &str| rules.access(&Path::new("/srv/me").join(path));
        let found = [".pulumi/stacks", ".pulumi/bin/pulumi", ".pulumi/credentials.json", ".bashrc"].map(access);
        assert_eq!(found, [Write, Read, Hidden, Hidden]);
        assert!(sandbox.allow_backend(&mut rules, Path::new("/srv/me/.local/share/stackturn/state")).is_err());
    }

    #[test]
    fn a_folder_with_something_stricter_inside_is_granted_child_by_child() {
        let rules = Rules(
            [("/", Read), ("/a/secret", Hidden), ("/t", Write), ("/t/bin", Read)]
                .map(|(path, access)| (path.into(), access))
                .into(),
        );
        let all = ["/a", "/b", "/t", "/a/open", "/a/secret", "/t/bin", "/t/x"].map(PathBuf::from);
        let list = |folder: &Path| all.iter().filter(|path| path.parent() == Some(folder)).cloned().collect();
        let mut grants = rules.grants(&list);
        grants.sort();
        let expected = [("/a/open", Read), ("/b", Read), ("/t", Read), ("/t/bin", Read), ("/t/x", Write)];
        assert_eq!(grants, expected.map(|(path, access)| (PathBuf::from(path), access)));
    }
}
