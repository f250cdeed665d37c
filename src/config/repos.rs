//! How the config names repositories.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

use crate::model::{Glob, RepoName};

/// `OWNER/REPO`, or a pattern such as `OWNER/*` or `OWNER/service-*`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum RepoPattern {
    Named(RepoName),
    /// In lower case, since GitHub ignores case in these names.
    Matching {
        owner: String,
        name: String,
    },
}

impl RepoPattern {
    pub fn named(&self) -> Option<&RepoName> {
        match self {
            Self::Named(name) => Some(name),
            Self::Matching { .. } => None,
        }
    }

    /// `other` may itself be a pattern.
    pub fn matches(&self, other: &impl fmt::Display) -> bool {
        Glob::from(self.to_string().to_lowercase()).matches(&other.to_string().to_lowercase())
    }

    /// Greater for a name than for a pattern, and for a pattern that spells out more.
    pub(super) fn specificity(&self) -> (bool, usize) {
        (self.named().is_some(), self.to_string().replace('*', "").len())
    }
}

impl FromStr for RepoPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_a_name_but_for_stars =
            |owner, name: &str| format!("{owner}/{}", name.replace('*', "x")).parse::<RepoName>().is_ok();
        match text.split_once('/') {
            Some((owner, name)) if name.contains('*') && is_a_name_but_for_stars(owner, name) => {
                Ok(Self::Matching { owner: owner.to_lowercase(), name: name.to_lowercase() })
            }
            _ => text.parse().map(Self::Named).map_err(|why| format!("{why} or OWNER/*")),
        }
    }
}

impl TryFrom<String> for RepoPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for RepoPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => name.fmt(f),
            Self::Matching { owner, name } => write!(f, "{owner}/{name}"),
        }
    }
}
