//! What each CI system's file supplies.

use futures_util::future::BoxFuture;
use url::Url;

use super::api::{QuotaHeaders, Scheme, SiteApi};
use super::build::{Build, BuildJob, Log, RerunAnswer, TestResults};
use super::report::Report;
use crate::http::Result;
use crate::model::{Glob, Sha, Time};

pub trait System: Sync {
    fn about(&self) -> &'static About;

    /// The ids in a link that starts with the configured address. Nothing if it leads to no build.
    fn locate(&self, link: &Link) -> Option<Address>;

    /// The address to configure, if the report looks like this system's.
    fn recognise(&self, report: &Report, link: &Url) -> Option<String>;

    fn build<'a>(&self, cx: &'a Context) -> Fetching<'a, Build>;

    /// A log that has expired is `NotFound`.
    fn log<'a>(&self, cx: &'a Context, job: &'a BuildJob) -> Fetching<'a, Log>;

    fn test_results<'a>(&self, cx: &'a Context, build: &'a Build, job: &'a BuildJob) -> Fetching<'a, TestResults>;

    /// `jobs` are among the build's newest attempts, and have failed or were cancelled.
    fn rerun<'a>(&self, cx: &'a Context, build: &'a Build, jobs: &'a [&'a BuildJob]) -> Fetching<'a, RerunAnswer>;

    /// The name that a job has both on pull requests and on the branch, as far as it can be guessed.
    fn paired_name<'a>(&self, name: &'a str) -> &'a str {
        name
    }
}

pub type Fetching<'a, T> = BoxFuture<'a, Result<T>>;

pub struct About {
    /// In the config, and as each job's `source`.
    pub name: &'static str,
    pub title: &'static str,
    /// The addresses of its hosted service, if it has one.
    pub hosted: &'static [&'static str],
    pub api: ApiAddress,
    pub scheme: Scheme,
    pub requests_per_minute: usize,
    pub quotas: &'static [QuotaHeaders],
    /// How a person re-runs a job, where triager cannot.
    pub rerun_hint: Option<&'static str>,
}

/// Where the API is, unless the config says.
pub enum ApiAddress {
    /// The configured address, followed by this.
    Below(&'static str),
    /// `hosted` for the hosted service. Otherwise the configured address, followed by `below`.
    Hosted {
        hosted: &'static str,
        below: &'static str,
    },
    Fixed(&'static str),
}

/// A link's path, decoded. No segment holds a slash or only dots.
pub struct Link<'a> {
    pub url: &'a Url,
    pub path: &'a [&'a str],
    /// The part of `path` after the configured address.
    pub rest: &'a [&'a str],
}

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    /// Equal for links that surely lead to one build.
    pub build: Vec<String>,
    /// Where the link is to one job: its `link_id`.
    pub job: Option<String>,
}

impl Address {
    pub fn new(build: &[&str], job: Option<&str>) -> Self {
        Self { build: build.iter().map(|&id| id.to_owned()).collect(), job: job.map(str::to_owned) }
    }
}

/// The commit that a report is on.
#[derive(Clone, Debug)]
pub struct ReportedCommit {
    pub sha: Sha,
    /// The branches that it is on, or that it was pushed to.
    pub branches: Vec<String>,
    /// Names of artifacts that hold JUnit XML, beside the usual ones.
    pub junit_artifacts: Vec<Glob>,
}

/// One build, and the way to ask about it.
pub struct Context {
    pub api: SiteApi,
    pub address: Address,
    pub link: Url,
    /// The newest that links to it.
    pub report: Report,
    pub commit: ReportedCommit,
}

impl Context {
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = &str> + Clone {
        self.address.build.iter().map(String::as_str)
    }

    /// Whether an artifact's path is worth downloading as a test report.
    pub fn may_be_report(&self, path: &str, usual_words: &[&str]) -> bool {
        let lower = path.to_lowercase();
        (lower.ends_with(".xml") && usual_words.iter().any(|word| lower.contains(word)))
            || self.commit.junit_artifacts.iter().any(|pattern| pattern.matches_path(path))
    }
}

pub fn is_number(text: &str) -> bool {
    (1..20).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// An id that may go in a path or a comment as it is.
pub fn is_plain(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

/// A full commit id, which a branch's name or `HEAD` is not.
pub fn full_sha(text: &str) -> Option<Sha> {
    let is_full = matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    text.to_ascii_lowercase().parse().ok().filter(|_| is_full)
}

/// A time that does not parse is only a time that is not known.
pub fn time(text: Option<&str>) -> Option<Time> {
    text?.replace(" UTC", "Z").parse().ok()
}

/// The part of `link` before its first segment that is one of `markers`.
pub fn root_before(link: &Url, markers: &[&str]) -> Option<String> {
    let segments: Vec<&str> = link.path_segments()?.collect();
    let root = &segments[..segments.iter().position(|segment| markers.contains(segment))?];
    Some(root.iter().fold(link.origin().ascii_serialization(), |url, segment| format!("{url}/{segment}")))
}
