//! The settings that a verdict depends on. Their defaults and meanings are in `config/default.toml`.

use std::fmt;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::{JobKey, Span, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    pub max_base_distance: usize,
    pub window: Span,
    pub window_runs: usize,
    pub min_flake_changes: usize,
    pub allow_flake_changes: usize,
    pub min_flake_rate: Share,
    pub max_mended_share: Share,
    pub min_repeat_chance: Share,
    pub min_repeats: usize,
    pub steadiness_runs: usize,
    pub unsteady_failures: usize,
    pub unsteady_rate: Share,
    pub many_failures: usize,
    pub peer_authors: usize,
    pub witness_window: Span,
    pub dependencies_age_after: Span,
    pub expect_ci_within: Span,
    pub stale_waiver_after: Span,
    pub outage_window: Span,
    pub outage_authors: usize,
    pub outage_max_age: Span,
    pub learn: bool,
    pub max_real_excused: Share,
    pub min_outcomes: usize,
    pub mute_after_mistakes: usize,
    pub mute_above_share: Share,
    pub gates: Vec<Glob>,
    pub gate_max_duration: Span,
    pub workflow_files: Vec<Glob>,
    pub dependency_files: Vec<Glob>,
    pub prose_files: Vec<Glob>,
    pub labels: Labels,
    pub waivers: Vec<Waiver>,
    pub label_waivers: Vec<LabelWaiver>,
}

impl Policy {
    /// Whether a file says what CI runs.
    pub fn is_workflow_file(&self, path: &str) -> bool {
        self.workflow_files.iter().any(|pattern| pattern.matches_path(path))
    }

    pub fn is_dependency_file(&self, path: &str) -> bool {
        self.dependency_files.iter().any(|pattern| pattern.matches_path(path))
    }
}

/// The issue labels through which maintainers speak.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Labels {
    pub incident: String,
    pub merge_blocking: String,
    pub unstable: String,
    pub disabled: String,
    pub known_issue: String,
}

impl Labels {
    /// Whether this label makes a flake's issue a quarantine.
    pub fn waives(&self, label: &str) -> bool {
        [&self.disabled, &self.known_issue].iter().any(|it| it.eq_ignore_ascii_case(label))
    }

    /// The labels that make an issue count.
    pub fn watched(&self) -> [&str; 4] {
        [&self.incident, &self.unstable, &self.disabled, &self.known_issue]
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Waiver {
    pub job: Glob,
    /// Absent, the whole job is waived.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test: Option<Glob>,
    pub until: Expiry,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LabelWaiver {
    pub label: String,
    pub job: Glob,
}

/// The last day, in UTC, on which a waiver holds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Expiry(jiff::civil::Date);

impl Expiry {
    /// The last second of that day.
    pub fn end(self) -> Time {
        let days = self.0.duration_since(jiff::civil::date(1970, 1, 1));
        Time(days.as_secs() + Span::DAY.0 - 1)
    }
}

impl<'de> Deserialize<'de> for Expiry {
    /// TOML has dates of its own, and people write them both with and without quotes.
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let text = match toml::Value::deserialize(input)? {
            toml::Value::String(text) => text,
            other => other.to_string(),
        };
        text.parse().map(Self).map_err(|_| serde::de::Error::custom(format!("{text} is not a date like 2027-01-31")))
    }
}

/// A number from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct Share(pub f64);

impl TryFrom<f64> for Share {
    type Error = String;

    fn try_from(value: f64) -> Result<Self, String> {
        if (0.0..=1.0).contains(&value) { Ok(Self(value)) } else { Err(format!("{value} is not a share from 0 to 1")) }
    }
}

/// Text in which `*` stands for anything and `?` for one character.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", from = "String")]
pub struct Glob(WildMatch);

impl Glob {
    pub fn matches(&self, text: &str) -> bool {
        self.0.matches(text)
    }

    /// With or without its workflow.
    pub fn matches_job(&self, key: &JobKey) -> bool {
        self.matches(&key.name) || self.matches(&key.to_string())
    }

    /// The whole path, or its last part.
    pub fn matches_path(&self, path: &str) -> bool {
        self.matches(path) || path.rsplit_once('/').is_some_and(|(_, name)| self.matches(name))
    }
}

impl From<String> for Glob {
    fn from(pattern: String) -> Self {
        Self(WildMatch::new(&pattern))
    }
}

impl From<Glob> for String {
    fn from(glob: Glob) -> Self {
        glob.to_string()
    }
}

impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
