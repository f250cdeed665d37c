//! The ranked flakes as text and as JSON, and the issue that takes each one out of people's way.

use askama::Template;
use serde::Serialize;

use super::{Markup, count, percent, printable};
use crate::health::Flake;
use crate::model::{Family, FlakeIssue, Labels, Repo, RepoName, Signature, Time};
use crate::query::Ranking;
use crate::store::Slice;

const SCHEMA: u32 = 1;
/// GitHub refuses a longer title.
const MAX_TITLE_CHARS: usize = 256;
const PATTERN_CHARS: usize = 120;

/// An issue as `model::directives` reads it, once a maintainer has given it its label.
#[derive(Debug, Serialize)]
pub struct ReadyIssue {
    pub title: String,
    pub label: String,
    pub body: String,
}

impl ReadyIssue {
    /// `DISABLED` for a test. A failure that is no test's, or whose id fits no title, becomes a known issue.
    pub fn new(flake: &Flake, labels: &Labels) -> Self {
        let (m, failure) = (Markup::Markdown, &flake.failure);
        let record = format!(
            "This fails now and then on unchanged code. It failed {} of {} ({}) and hurt {}, most recently on {}.",
            flake.failures,
            count(flake.runs, "run"),
            percent(flake.failures, flake.runs),
            count(flake.pulls, "pull request"),
            flake.last_seen.format("%Y-%m-%d"),
        );
        let title = failure.test.as_ref().map(|test| format!("DISABLED {test}"));
        // Strangers' text never starts a line, where it would be read as a field.
        match title.filter(|title| *title == printable(title, MAX_TITLE_CHARS)) {
            Some(title) => {
                let body = format!("{record}\n\nIt fails with {}", m.code(&failure.text));
                Self { title, label: labels.disabled.clone(), body }
            }
            None => {
                let start = failure.text.trim().chars().take_while(|c| !c.is_control()).take(PATTERN_CHARS);
                // Between slashes it would be a regular expression, and between backticks a quotation.
                let pattern = start.collect::<String>().trim_matches(['/', '`', ' ']).to_owned();
                let body = format!("{record}\n\n{}", m.block(&[format!("Error pattern: {pattern}")]));
                Self { title: format!("Flaky: {}", printable(&pattern, 80)), label: labels.known_issue.clone(), body }
            }
        }
    }

    /// GitHub's form for a new issue, filled in.
    pub fn form_url(&self, repo: &Repo) -> String {
        let fields = [("title", &self.title), ("labels", &self.label), ("body", &self.body)];
        let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        repo.url(format_args!("issues/new?{query}"))
    }

    fn lines(&self) -> Vec<String> {
        let head = [format!("Title: {}", self.title), format!("Label: {}", self.label), String::new()];
        head.into_iter().chain(self.body.lines().map(str::to_owned)).collect()
    }
}

/// "45 s", "12 min", "3 h 20 min".
pub fn duration(seconds: impl std::borrow::Borrow<i64>) -> String {
    match (*seconds.borrow()).max(0) {
        seconds @ ..60 => format!("{seconds} s"),
        seconds @ ..3600 => format!("{} min", seconds / 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds % 3600 / 60),
    }
}

/// A part of the ranking.
pub struct List<'a> {
    pub repo: &'a Repo,
    pub labels: &'a Labels,
    pub ranking: &'a Ranking<Flake>,
    pub slice: Slice,
    /// The bot's own.
    pub issues: Vec<FlakeIssue>,
    pub as_of: Time,
}

#[derive(Template)]
#[template(path = "flakes.txt")]
struct ListTemplate<'a> {
    m: Markup,
    list: &'a List<'a>,
}

/// Fields may be added; none is ever renamed or dropped.
#[derive(Serialize)]
pub struct ListJson<'a> {
    schema: u32,
    repo: &'a RepoName,
    from: Time,
    until: Time,
    as_of: Time,
    total: usize,
    flakes: Vec<FlakeJson<'a>>,
}

#[derive(Serialize)]
struct FlakeJson<'a> {
    signature: Signature,
    family: Family,
    changes: usize,
    test: Option<&'a str>,
    text: &'a str,
    rule: &'a str,
    jobs: &'a [String],
    pull_requests: usize,
    seconds_lost: i64,
    failures: usize,
    runs: usize,
    rate: f64,
    first_seen: Time,
    last_seen: Time,
    trend: &'a [usize],
    waived_by: Option<u32>,
    quarantined_since: Option<Time>,
    has_stopped: bool,
    recent: HarmJson,
    in_passing_jobs: usize,
    filed_issue: Option<IssueJson>,
    owners: Vec<String>,
    /// One to file, unless there is one.
    issue: Option<ReadyIssue>,
}

#[derive(Serialize)]
struct HarmJson {
    pull_requests: usize,
    seconds_lost: i64,
}

#[derive(Serialize)]
struct IssueJson {
    number: u32,
    url: String,
    is_open: bool,
}

impl<'a> List<'a> {
    pub fn flakes(&self) -> &'a [Flake] {
        self.slice.of(&self.ranking.items)
    }

    pub fn issue(&self, flake: &Flake) -> ReadyIssue {
        ReadyIssue::new(flake, self.labels)
    }

    fn own_issue(&self, flake: &Flake) -> Option<&FlakeIssue> {
        self.issues.iter().find(|issue| issue.family == flake.family)
    }

    /// The one that waives it, or else the bot's own.
    fn filed_issue(&self, flake: &Flake) -> Option<IssueJson> {
        let own = self.own_issue(flake).map(|it| (it.number, it.is_open));
        let (number, is_open) = flake.waived_by.map(|number| (number, true)).or(own)?;
        Some(IssueJson { number, url: self.repo.url(format_args!("issues/{number}")), is_open })
    }

    fn owners(&self, flake: &Flake) -> Vec<String> {
        self.own_issue(flake).map(|it| it.owners.clone()).unwrap_or_default()
    }

    pub fn text(&self, m: Markup) -> askama::Result<String> {
        Ok(ListTemplate { m, list: self }.render()? + "\n")
    }

    pub fn json(&self) -> ListJson<'a> {
        let flake = |flake: &'a Flake| FlakeJson {
            signature: flake.failure.signature,
            family: flake.family,
            changes: flake.changes,
            test: flake.failure.test.as_deref(),
            text: &flake.failure.text,
            rule: &flake.failure.rule,
            jobs: &flake.jobs,
            pull_requests: flake.pulls,
            seconds_lost: flake.seconds_lost,
            failures: flake.failures,
            runs: flake.runs,
            rate: flake.failures as f64 / flake.runs.max(1) as f64,
            first_seen: flake.first_seen,
            last_seen: flake.last_seen,
            trend: &flake.trend,
            waived_by: flake.waived_by,
            quarantined_since: flake.quarantined_since,
            has_stopped: flake.has_stopped,
            recent: HarmJson { pull_requests: flake.recent.pulls, seconds_lost: flake.recent.seconds_lost },
            in_passing_jobs: flake.in_passing_jobs,
            filed_issue: self.filed_issue(flake),
            owners: self.owners(flake),
            issue: self.filed_issue(flake).is_none().then(|| self.issue(flake)),
        };
        let Ranking { from, until, total, .. } = *self.ranking;
        let flakes = self.flakes().iter().map(flake).collect();
        ListJson { schema: SCHEMA, repo: &self.repo.name, from, until, as_of: self.as_of, total, flakes }
    }
}
