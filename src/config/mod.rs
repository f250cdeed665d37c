//! The settings: `config/default.toml` with the user's file laid over it. Unknown keys are refused.

mod load;
mod repos;
mod sections;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::{NonZeroU8, NonZeroU32};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use url::Url;

pub use load::{DEFAULTS, Settings};
pub use repos::RepoPattern;

use crate::model::{Glob, Policy, RepoName, Share, Source, Span};
use crate::scan::RuleConfig;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub repos: Vec<RepoPattern>,
    pub post: bool,
    pub db: PathBuf,
    pub server: Option<WebUrl>,
    pub github: GitHub,
    #[serde(default)]
    pub ci: Vec<Ci>,
    pub poll: Poll,
    pub comment: CommentConfig,
    pub check: Check,
    pub commands: CommandsConfig,
    pub retry: Retry,
    pub notices: Notices,
    pub flakes: Flakes,
    pub web: Web,
    pub retention: RetentionConfig,
    pub verdicts: Policy,
    pub rules: RuleConfig,
}

impl Config {
    /// Those that no pattern is needed to find.
    pub fn named_repos(&self) -> impl Iterator<Item = &RepoName> {
        self.repos.iter().filter_map(RepoPattern::named)
    }

    /// Whether a status or a check run of this name is no job, such as a gate that waits for a review.
    pub fn ignores_check(&self, name: &str) -> bool {
        self.poll.ignored_checks.iter().any(|pattern| pattern.matches(name))
    }

    /// The repository, if exactly one is meant.
    pub fn only_repo(&self) -> Option<&RepoName> {
        self.named_repos().next().filter(|_| self.repos.len() == 1)
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GitHub {
    pub api_url: WebUrl,
    pub app_id: Option<u64>,
    pub private_key: Option<PathBuf>,
    pub login: Option<String>,
    pub quota_reserve: Share,
    pub write_gap: Span,
    pub timeout: NonZeroSpan,
    pub parallel_reads: NonZeroU8,
    pub requests_per_minute: NonZeroU32,
    pub server_time_per_minute: NonZeroSpan,
    pub unused_sources: Vec<OptionalSource>,
}

impl GitHub {
    pub fn uses(&self, source: Source) -> bool {
        self.unused_sources.iter().all(|unused| unused.0 != source)
    }
}

/// Another CI system whose logs are read.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ci {
    pub system: String,
    pub url: Option<WebUrl>,
    pub api_url: Option<WebUrl>,
    pub token_env: Option<String>,
    #[serde(default)]
    pub same_jobs: BTreeMap<String, String>,
}

impl Ci {
    /// Whether it says where requests go, or which secret goes with them.
    pub fn needs_trust(&self) -> bool {
        self.url.is_some() || self.api_url.is_some() || self.token_env.is_some()
    }
}

/// A source that a repository can do without.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "Source")]
pub struct OptionalSource(pub Source);

impl TryFrom<Source> for OptionalSource {
    type Error = &'static str;

    fn try_from(source: Source) -> Result<Self, Self::Error> {
        let choices = r#"expected "check_runs", "statuses", "branch_rules" or "issues""#;
        if source.is_optional() { Ok(Self(source)) } else { Err(choices) }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Poll {
    pub interval: NonZeroSpan,
    pub running_interval: NonZeroSpan,
    pub history: Span,
    pub rechecks: usize,
    pub junit_artifacts: Vec<Glob>,
    pub ignored_checks: Vec<Glob>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CommentConfig {
    pub active_for: Span,
    pub only_on_failure: bool,
    pub mute_label: String,
    pub opt_in_hint: String,
    pub links: Vec<CommentLink>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CommentLink {
    pub title: String,
    pub url: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Check {
    pub mode: CheckMode,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckMode {
    Off,
    Advisory,
    Gating,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CommandsConfig {
    pub enabled: bool,
    pub merge: bool,
    pub merge_method: MergeMethod,
    pub rebase: bool,
    pub revert: bool,
    pub expire_after: Span,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MergeMethod {
    Merge,
    Squash,
    Rebase,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Retry {
    pub auto: bool,
    pub narrow: bool,
    pub per_hour: usize,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Notices {
    pub comment: bool,
    pub webhook: bool,
    pub digest: bool,
    pub old_quarantine: Span,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Flakes {
    pub file_issues: bool,
    pub min_pull_requests: usize,
    pub per_day: usize,
    pub close_below_chance: Share,
    pub passing_logs: usize,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Web {
    pub listen: SocketAddr,
    pub public_url: Option<WebUrl>,
    pub guarded_by_proxy: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RetentionConfig {
    pub logs: Span,
    pub history: NonZeroSpan,
    pub keep_imported: bool,
}

/// A length of time that must not be zero.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct NonZeroSpan(pub Span);

impl std::str::FromStr for NonZeroSpan {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let span: Span = text.parse()?;
        if span.0 > 0 { Ok(Self(span)) } else { Err(format!("{text:?} is too short: the least is \"1s\"")) }
    }
}

impl TryFrom<String> for NonZeroSpan {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// An `http` or `https` address that holds no credentials, so that it may be printed.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct WebUrl(pub Url);

impl WebUrl {
    /// Without a closing slash.
    pub fn as_str(&self) -> &str {
        self.0.as_str().trim_end_matches('/')
    }
}

impl std::str::FromStr for WebUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match Url::parse(text) {
            Ok(url) if !url.username().is_empty() || url.password().is_some() => {
                Err("an address must not hold a user name or password")
            }
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(Self(url)),
            _ => Err("expected an address that starts with https:// or http://"),
        }
    }
}

impl TryFrom<String> for WebUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}
