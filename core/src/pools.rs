//! Classes of workers, and which one a build belongs on.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Problem, Timestamp, record::Record};

/// A size in bytes, written `512M` or `7G` (powers of 1,024).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Bytes(pub u64);

impl FromStr for Bytes {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let upper = text.trim().to_uppercase();
        let short = upper.trim_end_matches('B').trim_end_matches('I');
        let size = [('K', 10), ('M', 20), ('G', 30), ('T', 40)].into_iter().find_map(|(unit, shift)| {
            let number: f64 = short.strip_suffix(unit)?.trim().parse().ok()?;
            (number > 0.0 && number.is_finite()).then_some(Self((number * (1u64 << shift) as f64) as u64))
        });
        size.ok_or_else(|| Problem::usage(format!("`{text}` is not a size"), "Write it as `512M` or `7G`."))
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 >> 20 {
            megabytes @ 0..1024 => write!(f, "{megabytes} MB"),
            megabytes => write!(f, "{:.1} GB", megabytes as f64 / 1024.0),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Pool {
    pub name: String,
    /// `None` is whatever the machine has.
    pub memory: Option<Bytes>,
}

/// Never empty, and smallest first.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pools(Vec<Pool>);

/// What a build is expected to need when its packages compile one at a time.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Estimate {
    pub package: String,
    pub memory: Bytes,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Placement {
    pub pool: String,
    /// Why, unless it is just the default.
    pub reason: Option<String>,
    /// The guess from the program's imports.
    pub guess: Option<Estimate>,
    /// A real build decided the pool, so no estimate may move the run.
    pub proven: bool,
    /// The build has run out of this much memory.
    pub outgrew: Option<Bytes>,
}

/// What one build used.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BuildMemory {
    /// The whole process tree at its peak.
    pub peak: Bytes,
    /// Its largest process: the least that the build needs, with no parallelism.
    pub largest: Bytes,
    /// The largest package was compiled, not found in a cache.
    pub cold: bool,
}

/// What a stack's builds have shown. It holds only while the guess from its imports stays the same.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Learned {
    pub need: Bytes,
    pub guess: Option<Estimate>,
}

impl Learned {
    /// A warm build says nothing about a cold one, so it can raise the figure but never lower it or set the first.
    pub fn update(known: Option<&Self>, build: BuildMemory, placement: &Placement) -> Option<Self> {
        let known = known.filter(|known| known.guess == placement.guess);
        let floor = placement.outgrew.map(|Bytes(limit)| Bytes(limit + 1));
        let seen = floor.map_or(build.largest, |floor| floor.max(build.largest));
        let need = match known {
            // It went straight to a pool where it fitted. A slightly lower peak there is no reason to try again.
            Some(known) if !build.cold || seen.0 > known.need.0 / 3 * 2 => known.need.max(seen),
            None if !build.cold && floor.is_none() => return None,
            _ => seen,
        };
        Some(Self { need, guess: placement.guess.clone() })
    }
}

impl Default for Pools {
    fn default() -> Self {
        Self(vec![Pool { name: "standard".into(), memory: None }])
    }
}

impl FromStr for Pools {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let mut pools: Vec<Pool> = Vec::new();
        for entry in text.split(',') {
            let (name, memory) = entry.split_once('=').map_or((entry, None), |(name, size)| (name, Some(size)));
            let name = name.trim();
            let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
            if !plain || !(1..=30).contains(&name.len()) || name == "auto" || pools.iter().any(|pool| pool.name == name)
            {
                let hint = "Write distinct names and sizes, as in `standard=7G,high-memory=48G`.";
                return Err(Problem::usage(format!("`{entry}` is not a pool"), hint));
            }
            pools.push(Pool { name: name.into(), memory: memory.map(str::parse).transpose()? });
        }
        pools.sort_by_key(|pool| pool.memory.unwrap_or(Bytes(u64::MAX)));
        Ok(Self(pools))
    }
}

impl Pools {
    pub fn all(&self) -> &[Pool] {
        &self.0
    }

    pub fn get(&self, name: &str) -> Result<&Pool, Problem> {
        self.0.iter().find(|pool| pool.name == name).ok_or_else(|| {
            let names: Vec<_> = self.0.iter().map(|pool| &pool.name).collect();
            let hint = format!("Use one of {}, or add it to `STACKTURN_POOLS`.", crate::text::quoted(&names));
            Problem::usage(format!("There is no pool `{name}`"), hint)
        })
    }

    /// The smallest pool that has `need`.
    pub fn fitting(&self, need: Bytes) -> Option<&Pool> {
        self.0.iter().find(|pool| pool.memory.is_none_or(|memory| memory >= need))
    }

    pub fn largest(&self) -> &Pool {
        &self.0[self.0.len() - 1]
    }

    /// The next pool up from `name`.
    pub fn above(&self, name: &str) -> Option<&Pool> {
        self.fitting(Bytes(self.get(name).ok()?.memory?.0 + 1))
    }

    /// Why the build is not expected to fit the pool that it is pinned to, or else any pool.
    pub fn shortfall(&self, pinned: Option<&str>, guess: Option<&Estimate>) -> Option<Problem> {
        let Estimate { package, memory: need } = guess?;
        let pool = pinned.map_or(Some(self.largest()), |name| self.get(name).ok())?;
        let has = pool.memory.filter(|memory| memory < need)?;
        let which = if pinned.is_some() { "its pool" } else { "the largest pool" };
        Some(Problem::new(
            format!("`{package}` needs about {need} to compile, but {which}, `{}`, has {has}", pool.name),
            "Give it a larger pool in `STACKTURN_POOLS`.",
        ))
    }

    /// The setting first, then history, then the guess.
    pub fn place(&self, pinned: Option<&str>, learned: Option<&Learned>, guess: Option<Estimate>) -> Placement {
        let learned = learned.filter(|learned| learned.guess == guess);
        let for_need = |need| self.fitting(need).unwrap_or(self.largest()).name.clone();
        let (pool, reason) = match (pinned, learned, &guess) {
            (Some(name), ..) => (name.to_owned(), Some("set in `stackturn.yaml`".into())),
            (_, Some(Learned { need, .. }), _) => (for_need(*need), Some(format!("its last cold build needed {need}"))),
            (_, _, Some(Estimate { package, memory })) => {
                (for_need(*memory), Some(format!("`{package}` needs about {memory} to compile")))
            }
            _ => (self.0[0].name.clone(), None),
        };
        let reason = reason.filter(|_| pinned.is_some() || guess.is_some() || pool != self.0[0].name);
        Placement { pool, reason, proven: learned.is_some(), guess, outgrew: None }
    }
}

/// What to tell the user when no pool can hold a build.
pub fn out_of_memory(package: Option<&str>, reached: Bytes, pool: &str) -> Problem {
    let what = package.map_or("The build".into(), |package| format!("Compiling `{package}`"));
    let mut hint =
        "Add a larger pool to `STACKTURN_POOLS` and leave the stack on `pool: auto`, or import less.".to_owned();
    if package.is_some_and(|package| package.ends_with("/wafv2")) {
        hint += " `wafv2` needs far less from pulumi-aws v6 on, and aws-native has the same resources.";
    }
    Problem::new(format!("{what} ran out of memory at {reached} on the pool `{pool}`, and it cannot move up"), hint)
}

/// A worker's sign of life.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WorkerInfo {
    pub name: String,
    pub pools: Vec<String>,
    pub slots: usize,
    pub seen: Timestamp,
}

impl WorkerInfo {
    /// Workers report twice a minute. This only informs people, so a wrong clock does no harm.
    pub fn is_live(&self, now: Timestamp) -> bool {
        now.since(self.seen).as_secs() < 90
    }
}

impl Record for WorkerInfo {
    const KIND: &'static str = "worker";
    const LISTED: bool = true;
}
