//! A folder with its own home, Pulumi state and git repository, and an environment that reaches nothing else.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    binary, eventually,
    process::{Process, Run},
    project_root,
};

pub const PASSPHRASE: &str = "correct-passphrase-for-tests";

/// What package managers need to reach their registries from here.
const INHERITED: [&str; 14] = [
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "PIP_INDEX_URL",
    "npm_config_registry",
    "GOPROXY",
    "GOSUMDB",
    "GOFLAGS",
    "PYENV_ROOT",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
];

/// Paths and contents. An empty content deletes the file.
pub type Files = Vec<(String, String)>;

pub fn files<const N: usize>(list: [(&str, &str); N]) -> Files {
    list.map(|(path, content)| (path.to_owned(), content.to_owned())).into()
}

/// The committed files of a folder of this project.
pub fn files_of(folder: &str) -> Files {
    let root = project_root().join(folder);
    let tree = stackturn_project::Tree::disk(&root).unwrap();
    tree.under("").map(|path| (path.to_owned(), fs::read_to_string(root.join(path)).unwrap())).collect()
}

pub fn node_modules() -> PathBuf {
    let dir = project_root().join("tests/node/node_modules");
    assert!(dir.exists(), "the test packages are not installed; run scripts/test");
    dir
}

pub fn tools_dir() -> PathBuf {
    std::env::var_os("STACKTURN_TOOLS").expect("the tools are not set up; run scripts/test").into()
}

/// Lets every user change all that is ever made in `folder`. Under root, each slot's programs have another user.
pub fn open_to_all(folder: &Path) {
    fs::create_dir_all(folder).unwrap();
    if !nix::unistd::geteuid().is_root() {
        return;
    }
    fs::set_permissions(folder, fs::Permissions::from_mode(0o777)).unwrap();
    // A default ACL as Linux stores it: the version, then `rwx` for the owner, the group and all others.
    let mut acl = 2_u32.to_le_bytes().to_vec();
    for tag in [0x01, 0x04, 0x20] {
        acl.extend([tag, 0, 7, 0, 0xff, 0xff, 0xff, 0xff]);
    }
    rustix::fs::setxattr(folder, "system.posix_acl_default", &acl, rustix::fs::XattrFlags::empty()).unwrap();
}

pub struct Sandbox {
    pub dir: TempDir,
    pub env: BTreeMap<String, String>,
}

#[derive(Debug, Clone)]
pub struct JournalLine {
    pub starts: bool,
    pub action: String,
    /// `project/stack/resource`.
    pub place: String,
    pub value: String,
    pub pid: u32,
}

impl Default for Sandbox {
    fn default() -> Self {
        let dir =
            tempfile::Builder::new().prefix("st").permissions(fs::Permissions::from_mode(0o755)).tempdir().unwrap();
        let path = |name: &str| {
            fs::create_dir_all(dir.path().join(name)).unwrap();
            dir.path().join(name).display().to_string()
        };
        let search = format!("{}:{}/.bin", std::env::var("PATH").unwrap(), node_modules().display());
        let npm_cache = tools_dir().join("shared-npm-cache");
        open_to_all(&npm_cache);
        open_to_all(&dir.path().join("world"));
        let own = [
            ("PATH", search),
            ("HOME", path("home")),
            // Some builds of Pulumi ignore `HOME`, and would keep plugins and logins in the real home folder.
            ("PULUMI_HOME", path("home/.pulumi")),
            ("TMPDIR", path("tmp")),
            ("STACKTURN_DATA_DIR", path("data")),
            ("SITE_FOLDER", path("world")),
            ("PULUMI_BACKEND_URL", format!("file://{}", path("state"))),
            ("npm_config_cache", npm_cache.display().to_string()),
            ("STACKTURN_SANDBOX_WRITE", npm_cache.display().to_string()),
        ];
        let fixed = [
            ("PULUMI_CONFIG_PASSPHRASE", PASSPHRASE),
            ("PULUMI_SKIP_UPDATE_CHECK", "true"),
            ("PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION", "true"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("GOTOOLCHAIN", "local"),
            ("npm_config_audit", "false"),
            ("npm_config_fund", "false"),
            ("npm_config_update_notifier", "false"),
            ("npm_config_prefer_offline", "true"),
            ("YARN_DISABLE_SELF_UPDATE_CHECK", "true"),
            ("STACKTURN_PASS_ENV", "npm_config_*,YARN_*,SITE_FOLDER"),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_AUTHOR_NAME", "writer"),
            ("GIT_AUTHOR_EMAIL", "writer@example.com"),
            ("GIT_COMMITTER_NAME", "writer"),
            ("GIT_COMMITTER_EMAIL", "writer@example.com"),
        ];
        let mut env: BTreeMap<_, _> = own
            .into_iter()
            .chain(fixed.map(|(name, value)| (name, value.into())))
            .map(|(name, value)| (name.to_owned(), value))
            .collect();
        env.extend(INHERITED.iter().filter_map(|name| Some(((*name).to_owned(), std::env::var(name).ok()?))));
        path("repo");
        let sandbox = Self { dir, env };
        sandbox.git(&["init", "--quiet", "--initial-branch=main"]);
        sandbox
    }
}

impl Sandbox {
    /// Node looks for packages in every folder above a program, so the quick programs need no install.
    pub fn with_packages() -> Self {
        let sandbox = Self::default();
        std::os::unix::fs::symlink(node_modules(), sandbox.path("node_modules")).unwrap();
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn repo(&self) -> PathBuf {
        self.path("repo")
    }

    pub fn set(&mut self, name: &str, value: impl ToString) -> &mut Self {
        self.env.insert(name.to_owned(), value.to_string());
        self
    }

    /// Puts a script ahead of `program` that notes each call's arguments, a line each, in the file that is returned.
    pub fn spy_on(&mut self, program: &str) -> PathBuf {
        let real = self.command("sh", &["-c", &format!("command -v {program}")]).ok().stdout;
        let calls = self.path(&format!("world/{program}-calls"));
        let script = format!("#!/bin/sh\necho \"$*\" >> {}\nexec {} \"$@\"\n", calls.display(), real.trim());
        write_all(&self.path("spies"), &files([(program, &script)]));
        fs::set_permissions(self.path("spies").join(program), fs::Permissions::from_mode(0o755)).unwrap();
        fs::write(&calls, "").unwrap();
        self.put_first_on_path(&self.path("spies"));
        calls
    }

    pub fn put_first_on_path(&mut self, folder: &Path) {
        self.set("PATH", format!("{}:{}", folder.display(), self.env["PATH"]));
    }

    /// A Pulumi that was built from its Go modules has a Node host that cannot start a pack by itself.
    pub fn allow_policy_packs(&mut self) {
        let host = self.sh("command -v pulumi-language-nodejs");
        if self.command("grep", &["-q", "run-policy-pack", host.trim()]).run().code != 0 {
            fs::create_dir(self.path("for-packs")).unwrap();
            fs::copy(project_root().join("tests/fixtures/pulumi-for-packs"), self.path("for-packs/pulumi")).unwrap();
            self.put_first_on_path(&self.path("for-packs"));
        }
    }

    /// Only Pulumi's programs are linked, so that conda's others do not take the place of the machine's.
    pub fn use_oldest_pulumi(&mut self) {
        let folder = self.path("oldest");
        fs::create_dir(&folder).unwrap();
        for name in ["pulumi", "pulumi-language-python", "pulumi-language-python-exec"] {
            std::os::unix::fs::symlink(tools_dir().join("pulumi-oldest/bin").join(name), folder.join(name)).unwrap();
        }
        self.put_first_on_path(&folder);
        crate::has!(self.pulumi(&["version"]), "3.125.0");
    }

    /// Runs a shell script in the repository's folder.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.command("bash", &["-ec", script]).ok().stdout
    }

    /// A command in the repository's folder.
    pub fn command(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(self.repo()).env_clear().envs(&self.env);
        command
    }

    pub fn stackturn(&self, arguments: &[&str]) -> Command {
        self.command(binary(), arguments)
    }

    pub fn start(&self, arguments: &[&str]) -> Process {
        self.stackturn(arguments).start(self.dir.path())
    }

    #[track_caller]
    pub fn git(&self, arguments: &[&str]) -> String {
        self.command("git", arguments).ok().stdout.trim().to_owned()
    }

    #[track_caller]
    pub fn pulumi(&self, arguments: &[&str]) -> String {
        self.command("pulumi", arguments).ok().stdout
    }

    pub fn write(&self, files: &Files) {
        write_all(&self.repo(), files);
    }

    pub fn commit(&self, files: &Files) -> String {
        self.write(files);
        self.git(&["add", "--all"]);
        self.git(&["commit", "--quiet", "--allow-empty", "--message", "Change"]);
        self.git(&["rev-parse", "HEAD"])
    }

    /// The quick program as the project `name`, in a folder of that name.
    pub fn project(&self, name: &str, stacks: &[&str], resources: Value) -> Files {
        let mut all = vec![
            (
                format!("{name}/Pulumi.yaml"),
                format!("name: {name}\nruntime:\n  name: nodejs\n  options: {{typescript: false}}\n"),
            ),
            (format!("{name}/index.js"), include_str!("../fixtures/program.js").to_owned()),
        ];
        all.extend(stacks.iter().map(|stack| (format!("{name}/Pulumi.{stack}.yaml"), "config: {}\n".to_owned())));
        [all, self.resources(name, resources)].concat()
    }

    pub fn resources(&self, project: &str, resources: Value) -> Files {
        vec![(
            format!("{project}/resources.json"),
            format!("{:#}\n", json!({"world": self.path("world"), "resources": resources})),
        )]
    }

    /// The quick program as `app/dev`, created and selected, with one resource.
    pub fn with_stack() -> Self {
        let sandbox = Self::with_packages();
        sandbox.write(&sandbox.project("app", &["dev"], json!({"thing": "first"})));
        sandbox.pulumi(&["-C", "app", "stack", "init", "dev"]);
        sandbox
    }

    /// npm's `dynamodb-lock-client`, taking the lock `id` in `table`.
    pub fn old_lock(&self, mode: &str, table: &str, id: &str, retries: u32) -> Command {
        let script = project_root().join("tests/fixtures/old-lock.js");
        let mut command = self.command("node", &[script.to_str().unwrap(), mode, table, id, &retries.to_string()]);
        command.env("NODE_PATH", node_modules()).env("AWS_SDK_JS_SUPPRESS_MAINTENANCE_MODE_MESSAGE", "1");
        command
    }

    /// The deployed value of `project/stack/resource`.
    pub fn deployed(&self, place: &str) -> Option<String> {
        fs::read_to_string(self.path("world").join(place.replace('/', "."))).ok()
    }

    /// Makes every provider operation wait, from its start, until [`Self::release`].
    pub fn hold(&self) {
        fs::write(self.path("world/hold"), "").unwrap();
    }

    pub fn release(&self) {
        fs::remove_file(self.path("world/hold")).unwrap();
    }

    pub fn journal(&self) -> Vec<JournalLine> {
        let read = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
            [edge, action, place, value, pid] => Some(JournalLine {
                starts: edge == "start",
                action: action.into(),
                place: place.into(),
                value: value.into(),
                pid: pid.parse().ok()?,
            }),
            _ => None,
        };
        fs::read_to_string(self.path("world/journal")).unwrap_or_default().lines().filter_map(read).collect()
    }

    /// Waits for the provider to begin on `value`, and returns its process id.
    #[track_caller]
    pub fn provider_starts(&self, value: &str) -> u32 {
        eventually(&format!("the provider to start on {value}"), || {
            let journal = self.journal();
            journal
                .iter()
                .find(|line| line.starts && line.value == value)
                .map(|line| line.pid)
                .ok_or(format!("{journal:#?}"))
        })
    }
}

pub fn write_all(root: &Path, files: &Files) {
    for (path, content) in files {
        let path = root.join(path);
        if content.is_empty() {
            fs::remove_file(path).unwrap();
        } else {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
    }
}
