//! Names of things, checked once where they enter so that they are safe in a URL or in markup.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A job's id within its CI system.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct JobId(pub i64);

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A commit id. Other version control systems get in through history files, so it need not be hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Sha(Arc<str>);

impl Sha {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn short(&self) -> &str {
        self.0.get(..7).unwrap_or(&self.0)
    }
}

fn is_plain_name(text: &str) -> bool {
    (1..=100).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        && text.bytes().any(|byte| byte != b'.')
}

impl FromStr for Sha {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if is_plain_name(text) { Ok(Self(text.into())) } else { Err(format!("{text:?} is not a commit id")) }
    }
}

impl TryFrom<String> for Sha {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Sha {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// `OWNER/REPO`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct RepoName(String);

impl RepoName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn owner(&self) -> &str {
        self.0.split('/').next().unwrap_or_default()
    }

    /// GitHub ignores case in these names.
    pub fn is(&self, other: &str) -> bool {
        self.0.eq_ignore_ascii_case(other)
    }
}

impl FromStr for RepoName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once('/') {
            Some((owner, name)) if is_plain_name(owner) && is_plain_name(name) => Ok(Self(text.to_owned())),
            _ => Err(format!("{text:?} is not a repository name like OWNER/REPO")),
        }
    }
}

impl TryFrom<String> for RepoName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for RepoName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Where a job ran. History files, JSON and the database leave the name out for GitHub Actions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum CiSystem {
    #[default]
    Actions,
    Other(String),
}

impl CiSystem {
    pub fn named(name: &str) -> Self {
        name.to_owned().into()
    }

    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Actions => None,
            Self::Other(name) => Some(name),
        }
    }

    pub fn is_actions(&self) -> bool {
        *self == Self::Actions
    }
}

impl From<String> for CiSystem {
    fn from(name: String) -> Self {
        if name.is_empty() { Self::Actions } else { Self::Other(name) }
    }
}

impl From<CiSystem> for String {
    fn from(system: CiSystem) -> Self {
        system.name().unwrap_or_default().to_owned()
    }
}

/// What stays the same from one execution of a job to the next.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct JobKey {
    pub source: CiSystem,
    pub workflow: String,
    pub name: String,
}

impl fmt::Display for JobKey {
    /// `workflow / name`, as GitHub shows it.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.workflow.is_empty() { f.write_str(&self.name) } else { write!(f, "{} / {}", self.workflow, self.name) }
    }
}

impl JobKey {
    /// The name that the legs of a matrix share: `test` for `test (linux, 3.12)`.
    pub fn matrix(&self) -> &str {
        self.name.split_once(" (").map_or(&self.name, |(matrix, _)| matrix)
    }

    /// Whether `text` is this job's name, with or without its workflow.
    pub fn is_called(&self, text: &str) -> bool {
        let after_workflow = text.strip_prefix(self.workflow.as_str()).and_then(|rest| rest.strip_prefix(" / "));
        text == self.name || after_workflow == Some(&self.name)
    }
}

/// FNV-1a, for keys that are stored and must not change with the standard library.
pub fn stable_hash(seed: u64, parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> u64 {
    let add = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    parts.into_iter().fold(0xcbf2_9ce4_8422_2325 ^ seed, |hash, part| add(part.as_ref().iter().fold(hash, add), &0))
}
