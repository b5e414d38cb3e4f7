//! What a worker's children see of its environment.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::Result;

use crate::runner::Runner;

/// Settings that tools need in order to work on this machine. None is a credential.
const PLAIN: &[&str] = &[
    "PATH",
    "LANG",
    "LC_ALL",
    "TZ",
    "NO_PROXY",
    "no_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "AWS_CA_BUNDLE",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_ENDPOINT_URL",
    "AWS_EC2_METADATA_DISABLED",
    "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION",
    "PULUMI_DIY_BACKEND_IGNORE_DEPRECATION_ERROR",
    "GOFLAGS",
    "GOROOT",
    "GOSUMDB",
    "GONOSUMDB",
    "GOPRIVATE",
    "GONOPROXY",
    "GOTOOLCHAIN",
    "PYENV_ROOT",
    "DOTNET_ROOT",
    "JAVA_HOME",
];
/// Addresses, which may hold a password.
const ADDRESSES: &[&str] = &[
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "http_proxy",
    "https_proxy",
    "GOPROXY",
    "PIP_INDEX_URL",
    "PIP_EXTRA_INDEX_URL",
    "UV_DEFAULT_INDEX",
    "UV_INDEX",
    "UV_PYTHON_INSTALL_MIRROR",
    "npm_config_registry",
    "NPM_CONFIG_REGISTRY",
    "COREPACK_NPM_REGISTRY",
    "PULUMI_BACKEND_URL",
    crate::plugins::MIRROR_VARIABLE,
];
pub const PULUMI_CREDENTIALS: &[&str] = &["PULUMI_ACCESS_TOKEN", "PULUMI_CONFIG_PASSPHRASE"];
/// A passed value shorter than this is taken for a credential only if its name says so.
const MASKED_FROM: usize = 8;

/// Whether a variable's name says that it holds a credential.
pub fn sounds_secret(name: &str) -> bool {
    let name = name.to_uppercase();
    let telling = ["SECRET", "TOKEN", "PASSWORD", "PASSPHRASE", "CREDENTIAL", "ACCESS_KEY", "API_KEY", "PRIVATE_KEY"];
    telling.iter().any(|word| name.contains(word))
        && !["_FILE", "_URL", "_URI", "_DIR"].iter().any(|end| name.ends_with(end))
}

/// As in `USE_TOKEN=true`.
fn is_switch(value: &str) -> bool {
    ["true", "false", "none", "auto", "null"].iter().any(|word| value.eq_ignore_ascii_case(word))
}

/// This process's variables, less those that are not text.
pub fn own() -> BTreeMap<String, String> {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect()
}

/// Those of this process's variables that programs get: the allow-list, and `passed`.
pub fn for_programs(passed: &[String]) -> BTreeMap<String, String> {
    let mut variables = own();
    variables.retain(|name, _| is_listed(name) || is_passed(passed, name));
    variables
}

/// False if a program with the variables `env` can get none, not even from an EC2 instance's role.
pub fn may_have_aws_credentials(env: &BTreeMap<String, String>) -> bool {
    let sources = ["AWS_ACCESS_KEY", "AWS_CONFIG_", "AWS_SHARED_", "AWS_WEB_IDENTITY_", "AWS_CONTAINER_CREDENTIALS_"];
    let is_on_fargate = own().get("AWS_EXECUTION_ENV").is_some_and(|kind| kind == "AWS_ECS_FARGATE");
    let has_metadata = !is_on_fargate && env.get("AWS_EC2_METADATA_DISABLED").is_none_or(|value| value != "true");
    has_metadata || env.keys().any(|name| sources.iter().any(|source| name.starts_with(source)))
}

pub fn put_first_on_path(env: &mut BTreeMap<String, String>, folder: &Path) {
    let search = env.entry("PATH".into()).or_default();
    *search = format!("{}:{search}", folder.display());
}

pub fn find_program(env: &BTreeMap<String, String>, name: &str) -> Option<PathBuf> {
    std::env::split_paths(env.get("PATH")?).map(|folder| folder.join(name)).find(|program| program.is_file())
}

fn is_listed(name: &str) -> bool {
    [PLAIN, ADDRESSES, PULUMI_CREDENTIALS].iter().any(|list| list.contains(&name))
}

fn is_passed(passed: &[String], name: &str) -> bool {
    passed.iter().any(|wanted| match wanted.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix) && !name.starts_with("STACKTURN_"),
        None => wanted == name,
    })
}

impl Runner {
    /// Masks the password in a URL.
    pub fn mask_address(&self, address: &str) {
        if let Some(password) = url::Url::parse(address).ok().as_ref().and_then(url::Url::password) {
            self.mask(password);
        }
    }

    /// Masks those of the children's variables that look like credentials.
    pub fn mask_environment(&self) {
        for (name, value) in &self.env {
            if sounds_secret(name) && !is_switch(value) {
                self.mask(value);
            }
            self.mask_address(value);
        }
    }

    /// Gives children the allow-list and `passed`, a home that lasts for this attempt, and their caches in `cache`.
    /// Tools save credentials in the home folder, so it must never be carried from one run to the next.
    pub fn isolate(&mut self, passed: &[String], cache: &Path) -> Result<()> {
        let folders = [
            ("HOME", self.scratch_dir("home")?),
            ("TMPDIR", self.scratch_dir("tmp")?),
            ("PULUMI_HOME", self.scratch_dir("pulumi")?),
            ("npm_config_cache", cache.join("npm")),
            ("XDG_CACHE_HOME", cache.join("xdg")),
            ("GOCACHE", cache.join("go-build")),
            ("GOPATH", cache.join("go")),
            ("PNPM_HOME", cache.join("pnpm")),
            ("YARN_GLOBAL_FOLDER", cache.join("yarn")),
            ("npm_config_logs_dir", self.scratch("tmp")),
            ("NUGET_PACKAGES", cache.join("nuget")),
            ("GRADLE_USER_HOME", cache.join("gradle")),
            ("COREPACK_HOME", cache.join("corepack")),
            // A virtual environment links to its Python, so that must be stored with it.
            ("UV_PYTHON_INSTALL_DIR", cache.join("uv-python")),
        ];
        self.env = folders.into_iter().map(|(name, path)| (name.to_owned(), path.display().to_string())).collect();
        // Java takes its home folder from the user's account, and not from `HOME`.
        let maven = format!("-Duser.home={} -Dmaven.repo.local={}", self.env["HOME"], cache.join("maven").display());
        let fixed = [
            ("CI", "true"),
            ("npm_config_update_notifier", "false"),
            ("POETRY_VIRTUALENVS_IN_PROJECT", "true"),
            ("COREPACK_ENABLE_AUTO_PIN", "0"),
            ("COREPACK_ENV_FILE", "0"),
            ("MAVEN_OPTS", &maven),
        ];
        self.env.extend(fixed.map(|(name, value)| (name.into(), value.into())));
        for (name, value) in for_programs(passed) {
            if !is_listed(&name) && value.len() >= MASKED_FROM {
                self.mask(&value);
            }
            self.env.insert(name, value);
        }
        self.mask_environment();
        // Go marks its module cache read-only, which would keep us from emptying it.
        self.add_go_flags("-modcacherw");
        Ok(())
    }

    pub fn put_first_on_path(&mut self, folder: &Path) {
        put_first_on_path(&mut self.env, folder);
    }

    pub fn add_go_flags(&mut self, flags: &str) {
        let all = self.env.entry("GOFLAGS".into()).or_default();
        *all = format!("{all} {flags}").trim().to_owned();
    }
}
