//! The input `cache`. `scripts/action-cache` names the folders and says whether this job may save them, and steps of
//! `action.yml` restore and save them. Here programs are pointed at them.

use std::{collections::BTreeMap, path::PathBuf};

use stackturn_pipeline::runner::Runner;

/// Our own folder, and on a second line Pulumi's folder of plugins.
const PATHS: &str = "STACKTURN_ACTION_CACHE";
const MAY_SAVE: &str = "STACKTURN_ACTION_CACHE_MAY_SAVE";
/// Every save stores the whole cache again, so less than this is not worth one.
const WORTH_SAVING: u64 = 10 << 20;
/// Old versions of packages pile up, so a cache this large starts afresh.
const MAX_SIZE: u64 = 8 << 30;

const VARIABLES: [(&str, &str); 10] = [
    ("GOCACHE", "go-build"),
    ("GOMODCACHE", "go-modules"),
    ("npm_config_cache", "npm"),
    ("YARN_CACHE_FOLDER", "yarn"),
    ("YARN_GLOBAL_FOLDER", "yarn-global"),
    ("PNPM_HOME", "pnpm"),
    ("PIP_CACHE_DIR", "pip"),
    ("UV_CACHE_DIR", "uv"),
    ("POETRY_CACHE_DIR", "poetry"),
    ("NUGET_PACKAGES", "nuget"),
];

pub struct Cache {
    own: PathBuf,
    plugins: PathBuf,
    /// The event is the default branch's own.
    pub may_save: bool,
    /// No earlier job's cache was restored.
    pub is_cold: bool,
    restored_size: u64,
}

impl Cache {
    /// `None` unless the input `cache` is on.
    pub fn open(env: &BTreeMap<String, String>) -> Option<Self> {
        let (own, plugins) = env.get(PATHS)?.trim().split_once('\n')?;
        let may_save = env.get(MAY_SAVE).is_some_and(|value| value == "true");
        let mut cache = Self { own: own.into(), plugins: plugins.into(), may_save, is_cold: false, restored_size: 0 };
        if may_save {
            cache.restored_size = cache.size();
        }
        if cache.restored_size > MAX_SIZE {
            let _ = std::fs::remove_dir_all(&cache.own);
            // On other runners, the plugins are the machine's.
            if env.get("RUNNER_ENVIRONMENT").is_some_and(|kind| kind == "github-hosted") {
                let _ = std::fs::remove_dir_all(&cache.plugins);
            }
            cache.restored_size = cache.size();
        }
        cache.is_cold = !cache.own.exists();
        let _ = std::fs::create_dir_all(&cache.own);
        Some(cache)
    }

    fn size(&self) -> u64 {
        let entries = [&self.own, &self.plugins].into_iter().flat_map(walkdir::WalkDir::new).flatten();
        let files = entries.filter(|entry| entry.file_type().is_file());
        files.filter_map(|entry| entry.metadata().ok()).map(|file| file.len()).sum()
    }

    /// A variable that the workflow has set stays as it is.
    pub fn offer_to(&self, runner: &mut Runner) {
        for (name, folder) in VARIABLES {
            runner.env.entry(name.into()).or_insert(self.own.join(folder).display().to_string());
        }
        // Go marks its modules read-only, which would keep the runner from removing them.
        runner.add_go_flags("-modcacherw");
    }

    pub fn is_worth_saving(&self) -> bool {
        self.may_save && (self.is_cold || self.size() > self.restored_size + WORTH_SAVING)
    }
}
