//! The tools that a program needs, and whether a version will do.

use std::fmt;

use schemars::JsonSchema;
pub use semver::Version;
use semver::VersionReq;
use serde::{Deserialize, Serialize};

pub const OLDEST_PULUMI: Version = Version::new(3, 125, 0);

/// Node's long-term releases, which `.nvmrc` can name.
const NODE_CODE_NAMES: [(&str, &str); 5] =
    [("gallium", "16"), ("hydrogen", "18"), ("iron", "20"), ("jod", "22"), ("krypton", "24")];

/// In the order of installing: a package manager needs Node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Tool {
    Pulumi,
    Node,
    Npm,
    Pnpm,
    Yarn,
    Bun,
    Python,
    Go,
    Dotnet,
    Java,
}

impl Tool {
    pub const ALL: [Self; 10] = [
        Self::Pulumi,
        Self::Node,
        Self::Npm,
        Self::Pnpm,
        Self::Yarn,
        Self::Bun,
        Self::Python,
        Self::Go,
        Self::Dotnet,
        Self::Java,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Pulumi => "pulumi",
            Self::Node => "node",
            Self::Npm => "npm",
            Self::Pnpm => "pnpm",
            Self::Yarn => "yarn",
            Self::Bun => "bun",
            Self::Python => "python",
            Self::Go => "go",
            Self::Dotnet => "dotnet",
            Self::Java => "java",
        }
    }

    /// The command that prints its version.
    pub fn version_command(self) -> [&'static str; 2] {
        match self {
            Self::Pulumi | Self::Go => [self.name(), "version"],
            Self::Python => ["python3", "--version"],
            _ => [self.name(), "--version"],
        }
    }
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The first version in what a tool printed, such as `go version go1.26.8 linux/amd64`.
pub fn version_in(printed: &str) -> Option<Version> {
    let from_number = printed.trim_start_matches(|first: char| !first.is_ascii_digit());
    let digits = from_number.split(|next: char| !next.is_ascii_digit() && next != '.').next()?;
    let mut numbers = digits.split('.').map(|number| number.parse().ok());
    Some(Version::new(numbers.next()??, numbers.next().flatten().unwrap_or(0), numbers.next().flatten().unwrap_or(0)))
}

/// Versions as npm, Python and Pulumi write them. A bare `22` or `3.12` means any that begins so.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Range(Vec<Alternative>);

#[derive(Debug, Clone, Default, PartialEq, Eq)]
struct Alternative {
    all_of: Vec<VersionReq>,
    none_of: Vec<VersionReq>,
}

impl Alternative {
    fn parse(text: &str) -> Option<Self> {
        let text = match text.split_once(" - ") {
            Some((from, to)) => format!(">={from} <={to}"),
            None => text.to_owned(),
        };
        let mut alternative = Self::default();
        let mut operator = String::new();
        for word in text.split([' ', ',']).filter(|word| !word.is_empty()) {
            let version = word.trim_start_matches(['<', '>', '=', '!', '~', '^']);
            operator.push_str(&word[..word.len() - version.len()]);
            if !version.is_empty() {
                alternative.add(&std::mem::take(&mut operator), version)?;
            }
        }
        let is_empty = alternative.all_of.is_empty() && alternative.none_of.is_empty();
        (operator.is_empty() && !is_empty).then_some(alternative)
    }

    fn add(&mut self, operator: &str, version: &str) -> Option<()> {
        let mut version = version.trim_start_matches('v');
        while let Some(shorter) = version.strip_suffix(".x").or(version.strip_suffix(".*")) {
            version = shorter;
        }
        let bound = |operator: &str| VersionReq::parse(&format!("{operator}{version}")).ok();
        match operator {
            "" if matches!(version, "latest" | "*" | "x") => self.all_of.push(VersionReq::STAR),
            "" | "=" | "==" => self.all_of.push(bound("=")?),
            "!" | "!=" => self.none_of.push(bound("=")?),
            // Python's: only the last number may grow.
            "~=" if version.matches('.').count() == 1 => self.all_of.push(bound("^")?),
            "~=" => self.all_of.push(bound("~")?),
            _ => self.all_of.push(bound(operator)?),
        }
        Some(())
    }

    fn admits(&self, version: &Version) -> bool {
        self.all_of.iter().all(|bound| bound.matches(version))
            && !self.none_of.iter().any(|bound| bound.matches(version))
    }
}

impl Range {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_lowercase();
        let code_name = NODE_CODE_NAMES.iter().find(|(name, _)| text.strip_prefix("lts/") == Some(name));
        let text = code_name.map_or(text.as_str(), |(_, major)| major);
        text.split("||").map(Alternative::parse).collect::<Option<_>>().map(Self)
    }

    pub fn admits(&self, version: &Version) -> bool {
        self.0.iter().any(|alternative| alternative.admits(version))
    }

    /// The one to install: the newest of the oldest series that will do, since the project has most likely met that.
    pub fn choose(&self, tool: Tool, versions: impl Iterator<Item = Version>) -> Option<Version> {
        let series = |version: &Version| match tool {
            Tool::Python | Tool::Go => (version.major, version.minor),
            _ => (version.major, 0),
        };
        let admitted: Vec<_> = versions.filter(|version| self.admits(version)).collect();
        let oldest = admitted.iter().map(series).min()?;
        let has_lower_bound = !self.admits(&Version::new(0, 0, 1));
        admitted.into_iter().filter(|version| !has_lower_bound || series(version) == oldest).max()
    }
}

/// One thing that a repository says about a tool's version.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Wish {
    pub tool: Tool,
    /// As it is written.
    pub version: String,
    /// For Java: whose build, as in `temurin`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub maker: Option<String>,
    /// The file that says it. With none it is the stack's `tools`, and the run fails without that version.
    pub file: Option<String>,
}

impl Wish {
    pub fn is_met_by(&self, version: Option<&Version>) -> bool {
        Range::parse(&self.version).zip(version).is_some_and(|(range, version)| range.admits(version))
    }

    /// The one version that will do, if the wish is as narrow as that.
    pub fn exact(&self) -> Option<Version> {
        Version::parse(self.version.trim_start_matches(['v', '='])).ok()
    }
}

impl fmt::Display for Wish {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.file {
            Some(file) => write!(f, "`{file}` asks for {} {}", self.tool, self.version),
            None => write!(f, "`tools` in `stackturn.yaml` asks for {} {}", self.tool, self.version),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_reads_as_its_ecosystem_means_it() {
        let cases = [
            ("22", "22.20.0", "20.22.0"),
            ("v20.11.1", "20.11.1", "20.11.2"),
            ("3.1", "3.1.5", "3.12.0"),
            ("lts/Iron", "20.1.0", "22.0.0"),
            (">= 18 < 21 || ^24.1", "24.3.0", "22.0.0"),
            ("18.x.x", "18.2.0", "19.0.0"),
            ("18 - 20", "20.9.0", "21.0.0"),
            (">=3.11,<3.13", "3.12.9", "3.13.0"),
            ("~=3.11", "3.13.0", "3.10.0"),
            ("~=3.11.2", "3.11.7", "3.12.0"),
            ("==3.12.*", "3.12.1", "3.11.7"),
            (">=3.5.0 !3.7.7", "3.7.8", "3.7.7"),
        ];
        for (text, good, bad) in cases {
            let range = Range::parse(text).unwrap();
            assert!(range.admits(&good.parse().unwrap()), "{text} refuses {good}");
            assert!(!range.admits(&bad.parse().unwrap()), "{text} admits {bad}");
        }
    }

    #[test]
    fn the_version_to_install_is_the_newest_of_the_oldest_series() {
        let cases = [
            (Tool::Node, ">=3.12", "3.13.1"),
            (Tool::Python, ">=3.12", "3.12.4"),
            (Tool::Node, "latest", "4.0.0"),
            (Tool::Node, "<4", "3.13.1"),
        ];
        for (tool, text, expected) in cases {
            let versions =
                ["3.11.0", "3.12.4", "3.12.1", "3.13.1", "4.0.0", "5.0.0-rc.1"].map(|text| text.parse().unwrap());
            assert_eq!(Range::parse(text).unwrap().choose(tool, versions.into_iter()).unwrap().to_string(), expected);
        }
    }

    #[test]
    fn what_is_no_version_is_no_range() {
        for text in ["", "system", "path:./node", "ref:main", "lts/*", "my-env", ">=", "22 ||", "--help"] {
            assert_eq!(Range::parse(text), None, "{text}");
        }
    }

    #[test]
    fn a_version_is_found_in_what_each_tool_prints() {
        let cases = [
            ("v20.20.2\n", "20.20.2"),
            ("Python 3.13.0rc1", "3.13.0"),
            ("go version go1.26 linux/amd64", "1.26.0"),
            ("openjdk 21 2023-09-19", "21.0.0"),
        ];
        for (printed, expected) in cases {
            assert_eq!(version_in(printed).unwrap().to_string(), expected);
        }
    }
}
