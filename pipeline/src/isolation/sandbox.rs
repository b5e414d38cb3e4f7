//! What a sandboxed program may reach.
//!
//! It may read the machine, less the worker's home and all that is Stackturn's, and write only its workspace, the
//! temporary folders and, in a state change, its project's part of a `file://` backend.
//! For any path, the rule on the nearest folder above it holds.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use nix::unistd::{AccessFlags, access};
use serde::{Deserialize, Serialize};
use stackturn_core::Problem;

use super::{Places, Support, places::real};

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
const SERVICE_SOCKETS: [&str; 4] =
    ["/run/docker.sock", "/run/containerd/containerd.sock", "/run/podman/podman.sock", "/run/systemd/private"];
const SOCKET_VARIABLES: [&str; 3] = ["SSH_AUTH_SOCK", "DOCKER_HOST", "XDG_RUNTIME_DIR"];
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
pub struct Rules {
    paths: BTreeMap<PathBuf, Access>,
    pub(super) support: Support,
    /// The program runs as the worker's own user, so file modes and signals do not hold it back.
    pub(super) has_workers_user: bool,
    /// It may make no named socket at all.
    pub(super) closes_sockets: bool,
}

#[derive(Debug, Clone)]
pub struct Sandbox {
    rules: Rules,
    protected: Vec<PathBuf>,
    /// Sockets through which this user can start any program, and which this Landlock cannot close one by one.
    ways_out: Vec<PathBuf>,
}

/// Less those that the settings open on purpose.
fn ways_out(places: &Places) -> Vec<PathBuf> {
    let user = nix::unistd::geteuid();
    let mut sockets: Vec<_> = SERVICE_SOCKETS.iter().map(PathBuf::from).collect();
    sockets.push(format!("/run/user/{user}").into());
    sockets.push(format!("/tmp/tmux-{user}").into());
    sockets.push(format!("/run/screen/S-{}", crate::account()).into());
    for value in SOCKET_VARIABLES.iter().filter_map(|name| places.own_env.get(*name)) {
        sockets.push(value.trim_start_matches("unix://").into());
    }
    sockets.retain(|socket| places.write.iter().all(|opened| !real(socket).starts_with(real(opened))));
    sockets
}

impl Rules {
    pub fn access(&self, path: &Path) -> Access {
        path.ancestors().find_map(|folder| self.paths.get(folder)).copied().unwrap_or(Access::Hidden)
    }

    /// A rule that changes nothing is left out.
    pub fn set(&mut self, path: impl AsRef<Path>, access: Access) {
        let path = real(path);
        if path.is_absolute() && self.access(&path) != access {
            self.paths.insert(path, access);
        }
    }

    /// Keeps the program from writing the state in the folder `backend`, wherever that is.
    pub fn protect_backend(&mut self, backend: &Path) {
        let state = real(backend.join(".pulumi"));
        self.paths.retain(|path, access| *access != Access::Write || !path.starts_with(&state));
        if self.access(&state) == Access::Write {
            self.paths.insert(state, Access::Read);
        }
    }

    /// The kernel only grants, and a grant covers all below it. So a folder with something stricter inside is replaced
    /// by its children, which `list` gives.
    pub fn grants(&self, list: &dyn Fn(&Path) -> Vec<PathBuf>) -> Vec<(PathBuf, Access)> {
        let mut pending: Vec<_> = self.paths.iter().map(|(path, access)| (path.clone(), *access)).collect();
        let mut grants = Vec::new();
        while let Some((path, access)) = pending.pop() {
            if access == Access::Hidden {
                continue;
            }
            let inside = self.paths.iter().filter(|(other, _)| other.starts_with(&path));
            let strictest = inside.map(|(_, access)| *access).min().unwrap_or(access).min(access);
            if strictest != Access::Hidden {
                grants.push((path.clone(), strictest));
            }
            if strictest < access {
                let children = list(&path).into_iter().filter(|child| !self.paths.contains_key(child));
                pending.extend(children.map(|child| (child, access)));
            }
        }
        grants
    }
}

impl Sandbox {
    pub fn new(places: &Places, support: Support, has_workers_user: bool) -> Self {
        let mut rules = Rules { support, has_workers_user, ..Rules::default() };
        rules.set("/", Access::Read);
        rules.set("/dev", Access::Hidden);
        for path in TEMPORARY.iter().chain(&DEVICES) {
            rules.set(path, Access::Write);
        }
        let home = places.home();
        for path in home.iter().cloned().chain(SYSTEM_SECRETS.map(PathBuf::from)) {
            rules.set(path, Access::Hidden);
        }
        for path in SYSTEM_SETTINGS {
            rules.set(path, Access::Read);
        }
        for tool in places.tools().iter().map(real) {
            if home.as_ref().is_some_and(|home| tool.starts_with(home)) {
                rules.set(tool, Access::Read);
            }
        }
        // Whatever is opened later, the worker runs these itself.
        for folder in places.search_path().iter().map(real).filter(|folder| Some(folder) != home.as_ref()) {
            rules.paths.insert(folder, Access::Read);
        }
        for path in CREDENTIAL_FILES.iter().filter_map(|name| places.own_env.get(*name)) {
            rules.set(path, Access::Hidden);
        }
        for path in places.passed_paths() {
            if rules.access(&real(path)) == Access::Hidden {
                rules.set(path, Access::Read);
            }
        }
        if let Some(home) = &home {
            for name in BESIDE_TOOLS {
                rules.paths.insert(home.join(name), Access::Hidden);
            }
        }
        for path in &places.read {
            rules.set(path, Access::Read);
        }
        for path in &places.write {
            rules.set(path, Access::Write);
        }
        let protected: Vec<_> = places.own.iter().chain(&places.secrets).map(real).collect();
        for path in &protected {
            rules.paths.retain(|other, _| !other.starts_with(path));
            rules.set(path, Access::Hidden);
        }
        let has_open_sockets = has_workers_user && support < Support::Sockets;
        Self { rules, protected, ways_out: if has_open_sockets { ways_out(places) } else { Vec::new() } }
    }

    /// The rules for one attempt, which may write `folder` and read `shared`.
    pub fn rules(&self, folder: &Path, shared: &Path) -> Rules {
        let mut rules = self.rules.clone();
        rules.set(shared, Access::Read);
        rules.set(folder, Access::Write);
        // Looked at each time, since a user's service manager comes with their first login.
        rules.closes_sockets = self.ways_out.iter().any(|socket| access(socket, AccessFlags::W_OK).is_ok());
        rules
    }

    /// Lets Pulumi read its state in the folder `backend`. A pull request can name any folder, so only Pulumi's own
    /// part of it is opened, and never one inside what is protected.
    pub fn allow_backend(&self, rules: &mut Rules, backend: &Path) -> Result<(), Problem> {
        let state = real(backend.join(".pulumi"));
        if !state.ends_with(".pulumi") || self.protected.iter().any(|path| state.starts_with(path)) {
            return Err(Problem::usage(
                format!("the sandbox keeps programs from the backend `{}`", backend.display()),
                "Move the state out of the data folder, the workspaces and the secrets.",
            ));
        }
        rules.protect_backend(backend);
        rules.set(state, Access::Read);
        Ok(())
    }

    /// For folders in a backend that [`Self::allow_backend`] has let through. A link among them leads nowhere.
    pub fn allow_writing(rules: &mut Rules, folders: Vec<PathBuf>) {
        rules.paths.extend(folders.into_iter().map(|folder| (folder, Access::Write)));
    }
}

#[cfg(test)]
mod tests {
    use super::{Access::*, *};

    fn sandbox() -> Sandbox {
        let path = "/srv/me/.nvm/v20/bin:/srv/me/bin:/srv/me/.pulumi/bin:/tmp/st-tools/bin:/srv/me/.local/bin";
        let own = [("HOME", "/srv/me"), ("PATH", path), ("AWS_WEB_IDENTITY_TOKEN_FILE", "/srv/token")];
        let places = Places {
            own: vec!["/srv/me/.local/share/stackturn".into()],
            secrets: vec!["/srv/app.pem".into()],
            write: vec!["/srv/out".into(), "/srv/me/.local/share/stackturn/state".into()],
            own_env: own.map(|(name, value)| (name.into(), value.into())).into(),
            passed_env: [("KUBECONFIG".into(), "/srv/me/.kube/config".into())].into(),
            ..Places::default()
        };
        Sandbox::new(&places, Support::Sockets, true)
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
        Sandbox::allow_writing(&mut rules, vec!["/srv/me/.pulumi/stacks/app".into()]);
        let access = |path: &str| rules.access(&Path::new("/srv/me").join(path));
        let found =
            [".pulumi/stacks/app/dev.json", ".pulumi/stacks/other", ".pulumi/credentials.json", ".bashrc"].map(access);
        assert_eq!(found, [Write, Read, Hidden, Hidden]);
        rules.protect_backend(Path::new("/tmp/state"));
        assert_eq!(
            ["/tmp/state/.pulumi/stacks", "/tmp/other"].map(|path| rules.access(Path::new(path))),
            [Read, Write]
        );
        assert!(sandbox.allow_backend(&mut rules, Path::new("/srv/me/.local/share/stackturn/state")).is_err());
    }

    #[test]
    fn a_folder_with_something_stricter_inside_is_granted_child_by_child() {
        let paths = [("/", Read), ("/a/secret", Hidden), ("/t", Write), ("/t/bin", Read)];
        let rules = Rules { paths: paths.map(|(path, access)| (path.into(), access)).into(), ..Rules::default() };
        let all = ["/a", "/b", "/t", "/a/open", "/a/secret", "/t/bin", "/t/x"].map(PathBuf::from);
        let list = |folder: &Path| all.iter().filter(|path| path.parent() == Some(folder)).cloned().collect();
        let mut grants = rules.grants(&list);
        grants.sort();
        let expected = [("/a/open", Read), ("/b", Read), ("/t", Read), ("/t/bin", Read), ("/t/x", Write)];
        assert_eq!(grants, expected.map(|(path, access)| (PathBuf::from(path), access)));
    }
}
