//! The issue that the bot keeps for one family of flakes.
//!
//! Whatever the bot must remember about it is in a marker in its body, so it outlives the database.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Family, Time, stable_hash, steady_words};

const MARKER: &str = "<!-- triager:flake ";

/// What the pages know of such an issue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FlakeIssue {
    pub number: u32,
    pub family: Family,
    pub is_open: bool,
    /// Its assignees, or else the file's code owners.
    pub owners: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FlakeMarker {
    pub family: Family,
    /// The test, or else the words of the line. It finds the issue again when new rules have changed the family.
    pub test: Family,
    /// The bot closed the issue, and has not seen it open since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub resolved: bool,
    /// When a person was last seen to have reopened it. Only runs after that can close it again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reopened: Option<Time>,
    /// Of what the body says, without the figures that move with every run.
    pub digest: Family,
}

impl FlakeMarker {
    /// What stays the same when new rules give a failure another family.
    pub fn test_key(test: Option<&str>, text: &str) -> Family {
        Family(stable_hash(0, steady_words(text).filter(|_| test.is_none()).chain(test)))
    }

    /// The last one in an issue's body: a log that is quoted above it may hold another.
    pub fn read(body: &str) -> Option<Self> {
        let line = body.lines().rev().find_map(|line| line.trim_end().strip_prefix(MARKER))?;
        serde_json::from_str(line.strip_suffix(" -->")?).ok()
    }
}

impl fmt::Display for FlakeMarker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{MARKER}{} -->", serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}
