//! A branch's breakages as text and as JSON, and the sentences about one that pages and notices share.

use askama::Template;
use serde::Serialize;

use super::failure::line_with_position;
use super::json::FailureJson;
use super::{Markup, count, one_line, printable};
use crate::health::{BranchStatus, Breakage, End, Start, Suspect, Undecided};
use crate::model::{Class, JobId, Repo, RepoName, Sha, Time};
use crate::query::branch::BranchHealth;

const SCHEMA: u32 = 1;
/// Of one breakage, in prose. The JSON has them all.
pub const MAX_JOBS: usize = 5;
pub const MAX_FAILURES: usize = 5;
pub const MAX_SUSPECTS: usize = 10;

/// The first line of a commit's message.
pub fn subject(message: &str) -> String {
    printable(message.lines().next().unwrap_or_default().trim(), 300)
}

/// One breakage's parts, each as one line of finished markup.
#[derive(Clone, Copy)]
pub struct BreakageText<'a> {
    pub m: Markup,
    pub repo: &'a Repo,
    pub breakage: &'a Breakage,
}

#[derive(Template)]
#[template(path = "phrases/breakage.txt")]
struct Course<'a> {
    m: Markup,
    repo: &'a Repo,
    breakage: &'a Breakage,
}

#[derive(Template)]
#[template(path = "phrases/suspect.txt")]
struct SuspectPhrase<'a> {
    m: Markup,
    repo: &'a Repo,
    suspect: &'a Suspect,
}

#[derive(Template)]
#[template(path = "phrases/branch_status.txt")]
struct StatusPhrase {
    status: BranchStatus,
    open: usize,
}

/// How a branch stands, in plain text.
pub fn headline(health: &BranchHealth) -> askama::Result<String> {
    one_line(&StatusPhrase { status: health.status, open: health.open().count() })
}

impl BreakageText<'_> {
    pub fn jobs(&self) -> String {
        let (m, jobs) = (self.m, &self.breakage.jobs);
        let names: Vec<String> =
            jobs.iter().take(MAX_JOBS).map(|job| m.link(m.code(&job.key), job.url.as_ref())).collect();
        match jobs.len() - names.len() {
            0 => names.join(", "),
            more => format!("{} and {}", names.join(", "), count(more, "more job")),
        }
    }

    pub fn failures(&self) -> Vec<String> {
        let lines = self.breakage.failures.iter().take(MAX_FAILURES).map(|failure| line_with_position(self.m, failure));
        match self.breakage.failures.len() {
            0 => vec!["The cause is not known: there is no log, or it states none.".to_owned()],
            all => lines.chain((all > MAX_FAILURES).then(|| format!("and {} more", all - MAX_FAILURES))).collect(),
        }
    }

    /// Where it began, and whether it has ended.
    pub fn course(&self) -> askama::Result<String> {
        one_line(&Course { m: self.m, repo: self.repo, breakage: self.breakage })
    }

    pub fn suspects(&self, most: usize) -> askama::Result<Vec<String>> {
        let (m, repo, all) = (self.m, self.repo, &self.breakage.suspects);
        let lines = all.iter().take(most).map(|suspect| one_line(&SuspectPhrase { m, repo, suspect }));
        lines.chain((all.len() > most).then(|| Ok(format!("and {} more", all.len() - most)))).collect()
    }
}

#[derive(Template)]
#[template(path = "branch.txt")]
struct BranchTemplate<'a> {
    m: Markup,
    health: &'a BranchHealth,
    breakages: Vec<BreakageText<'a>>,
}

pub fn text(m: Markup, health: &BranchHealth) -> askama::Result<String> {
    let breakages = health.breakages.iter().map(|breakage| BreakageText { m, repo: &health.facts.repo, breakage });
    Ok(BranchTemplate { m, health, breakages: breakages.collect() }.render()? + "\n")
}

/// Fields may be added; none is ever renamed or dropped.
#[derive(Serialize)]
pub struct BranchJson<'a> {
    schema: u32,
    repo: &'a RepoName,
    branch: &'a str,
    sha: Option<&'a Sha>,
    /// How many commits, back from that one, were asked about.
    commits: usize,
    newest_green: Option<&'a Sha>,
    as_of: Time,
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    undecided: Option<Undecided>,
    breakages: Vec<BreakageJson<'a>>,
    excused: Vec<ExcusedJson<'a>>,
}

#[derive(Serialize)]
struct BreakageJson<'a> {
    state: &'static str,
    confirmed: bool,
    jobs: Vec<String>,
    failures: Vec<FailureJson<'a>>,
    suspects: Vec<SuspectJson<'a>>,
    cause: &'static str,
    last_good: Option<&'a Sha>,
    first_bad: &'a Sha,
    last_bad: &'a Sha,
    since: Time,
    results: usize,
    fixed_by: Option<&'a Sha>,
    url: Option<&'a str>,
}

#[derive(Serialize)]
struct SuspectJson<'a> {
    sha: &'a Sha,
    author: Option<&'a str>,
    subject: String,
    pr: Option<u32>,
    edits: Option<&'a str>,
    failed_on_pr: Option<JobId>,
}

#[derive(Serialize)]
struct ExcusedJson<'a> {
    job: String,
    sha: &'a Sha,
    class: Class,
}

impl<'a> From<&'a Suspect> for SuspectJson<'a> {
    fn from(Suspect { commit, pr, edits, failed_on_pull }: &'a Suspect) -> Self {
        Self {
            sha: &commit.sha,
            author: commit.author.as_deref(),
            subject: subject(&commit.message),
            pr: *pr,
            edits: edits.as_deref(),
            failed_on_pr: failed_on_pull.as_ref().map(|job| job.id),
        }
    }
}

impl<'a> From<&'a Breakage> for BreakageJson<'a> {
    fn from(breakage: &'a Breakage) -> Self {
        let (cause, last_good) = match &breakage.start {
            Start::After { last_good, has_gap: false } => ("suspects", Some(last_good)),
            Start::After { last_good, has_gap: true } => ("suspects_incomplete", Some(last_good)),
            Start::WithoutCommit(job) => ("no_commit", Some(&job.sha)),
            Start::Unknown => ("unknown", None),
        };
        Self {
            state: match breakage.end {
                None => "open",
                Some(End::Fixed(_)) => "fixed",
                Some(End::JobRemoved(_)) => "job_removed",
            },
            confirmed: breakage.is_confirmed,
            jobs: breakage.jobs.iter().map(|job| job.key.to_string()).collect(),
            failures: breakage.failures.iter().map(Into::into).collect(),
            suspects: breakage.suspects.iter().map(Into::into).collect(),
            cause,
            last_good,
            first_bad: &breakage.first_bad.sha,
            last_bad: &breakage.last_bad,
            since: breakage.first_bad.at,
            results: breakage.times,
            fixed_by: breakage.end.as_ref().map(End::sha),
            url: breakage.jobs.iter().find_map(|job| job.url.as_deref()),
        }
    }
}

pub fn json(health: &BranchHealth) -> BranchJson<'_> {
    let (status, undecided) = match health.status {
        BranchStatus::Broken => ("broken", None),
        BranchStatus::Undecided(why) => ("undecided", Some(why)),
        BranchStatus::Excused => ("excused", None),
        BranchStatus::Passed => ("passed", None),
    };
    BranchJson {
        schema: SCHEMA,
        repo: &health.facts.repo.name,
        branch: &health.facts.branch,
        sha: health.tip().map(|tip| &tip.sha),
        commits: health.facts.commits.len() - health.facts.first_shown,
        newest_green: health.green.as_ref().map(|commit| &commit.sha),
        as_of: health.as_of,
        status,
        undecided,
        breakages: health.breakages.iter().map(Into::into).collect(),
        excused: (health.excused.iter())
            .map(|it| ExcusedJson { job: it.job.key.to_string(), sha: &it.job.sha, class: it.class })
            .collect(),
    }
}
