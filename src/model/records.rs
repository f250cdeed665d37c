//! What was observed, each with its date. These are also the records of a history file, so their serialised
//! names are a contract. `None` means "not known".

use serde::{Deserialize, Deserializer, Serialize};
use strum::{FromRepr, IntoStaticStr};

use super::{CiSystem, Class, Family, JobId, JobKey, RepoName, Sha, Time, Trigger, is_a_check_step};

/// Reads `null` like an absent field.
fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(input: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Repo {
    pub name: RepoName,
    pub default_branch: String,
    /// Unknown counts as private wherever it matters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub private: Option<bool>,
    /// The site's address, where it is not github.com.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub site: Option<String>,
}

impl Repo {
    /// A page of this repository on its site.
    pub fn url(&self, path: std::fmt::Arguments<'_>) -> String {
        format!("{}/{}/{path}", self.site.as_deref().unwrap_or("https://github.com"), self.name)
    }

    /// The branch that a pull request's head is compared with.
    pub fn merge_target<'a>(&'a self, pull: &'a Pull) -> &'a str {
        if pull.is_ghstack() { &self.default_branch } else { &pull.target }
    }

    /// The page of a GitHub Actions job.
    pub fn job_url(&self, run: i64, job: JobId) -> String {
        self.url(format_args!("actions/runs/{run}/job/{job}"))
    }
}

/// A commit on a branch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    pub sha: Sha,
    pub branch: String,
    pub at: Time,
    pub parent: Option<Sha>,
    pub author: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub message: String,
    /// The pull request that it landed. Without it, the message is read for one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pr: Option<u32>,
    /// The paths that it changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<Vec<String>>,
}

/// A pull request as it stood from `at` on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pull {
    pub number: u32,
    pub target: String,
    /// For a layer of one of GitHub's own stacks: the branch under them all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stack_base: Option<String>,
    pub author: Option<String>,
    pub branch: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub title: String,
    #[serde(default, deserialize_with = "or_default")]
    pub body: String,
    #[serde(default, deserialize_with = "or_default")]
    pub labels: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub fork: bool,
    pub closed_at: Option<Time>,
    /// It was merged at `closed_at`. A branch commit that names it says so too.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub merged: bool,
    pub at: Option<Time>,
}

impl Pull {
    pub fn has_label(&self, label: &str) -> bool {
        self.labels.iter().any(|own| own.eq_ignore_ascii_case(label))
    }

    /// The branch whose rules it must meet.
    pub fn ruling_branch(&self) -> &str {
        self.stack_base.as_deref().unwrap_or(&self.target)
    }

    /// ghstack gives each pull request a made-up base branch, on which no CI runs.
    pub fn is_ghstack(&self) -> bool {
        let parts: Vec<&str> = self.target.split('/').collect();
        matches!(parts[..], ["gh", _, number, "base"] if number.parse::<u64>().is_ok())
    }

    /// The pull requests that ghstack lists in the body: those above this one and those below, top first.
    pub fn ghstack_neighbours(&self) -> (Vec<u32>, Vec<u32>) {
        let mut listed: Vec<u32> = (self.body.lines())
            .filter_map(|line| line.trim().strip_prefix("* "))
            .filter_map(|item| item.trim_start_matches("__->__").trim().strip_prefix('#'))
            .filter_map(|item| item.split(' ').next()?.parse().ok())
            .take(200)
            .collect();
        match listed.iter().position(|number| *number == self.number).filter(|_| self.is_ghstack()) {
            Some(own) => {
                let below = listed.split_off(own + 1);
                listed.pop();
                (listed, below)
            }
            None => Default::default(),
        }
    }
}

/// One push to a pull request, or the commit that a merge queue made of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub pr: u32,
    pub sha: Sha,
    pub at: Time,
    pub base: Option<Sha>,
    pub files: Option<Vec<String>>,
    pub patch: Option<String>,
}

/// How a job or run ended, in GitHub's words. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, FromRepr, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[repr(u8)]
pub enum Conclusion {
    Success = 0,
    Neutral = 1,
    Skipped = 2,
    Failure = 3,
    Cancelled = 4,
    TimedOut = 5,
    StartupFailure = 6,
    ActionRequired = 7,
    Stale = 8,
    /// A word that GitHub added later. It is never a pass.
    #[serde(other)]
    Other = 9,
}

impl Conclusion {
    /// Whether the job may have a cause worth reading.
    pub fn is_unsuccessful(self) -> bool {
        !matches!(self, Self::Success | Self::Neutral | Self::Skipped)
    }
}

/// Why a job did not run to its own end. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromRepr)]
#[repr(u8)]
pub enum Interruption {
    TimedOut = 0,
    NoRunner = 1,
    /// Another leg of its matrix failed.
    FailFast = 2,
    /// A newer run took its place.
    Superseded = 3,
}

/// A workflow run. It matters to a verdict only while it has no jobs or has not ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub id: i64,
    pub sha: Sha,
    pub workflow: String,
    pub conclusion: Option<Conclusion>,
    pub at: Time,
    pub path: Option<String>,
    pub event: Option<String>,
    /// What `event` means.
    #[serde(skip)]
    pub trigger: Trigger,
}

/// One execution of a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub sha: Sha,
    pub name: String,
    pub conclusion: Option<Conclusion>,
    pub completed_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Time>,
    /// When it began to wait for a runner.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queued_at: Option<Time>,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub workflow: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<String>,
    /// What `event` means.
    #[serde(skip)]
    pub trigger: Trigger,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub source: CiSystem,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<Sha>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
    /// Empty when none was assigned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runner: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_step: Option<String>,
    /// In the order in which they ran.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub steps: Vec<JobStep>,
    /// Steps that would have checked something were skipped after the failed one.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub skipped_checks: bool,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub annotations: Vec<String>,
    /// What `annotations` say of its end.
    #[serde(skip)]
    pub interruption: Option<Interruption>,
    /// The log is only another system's summary, in which a line that no rule knows proves nothing.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub log_is_summary: bool,
    /// Why there is no log, where that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_error: Option<String>,
    /// The statuses and check runs that stand for it on GitHub, if it is not one itself.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub reported_as: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
}

/// One step of a job, as its CI system lists it. One that was allowed to fail has the conclusion `success`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobStep {
    pub name: String,
    pub conclusion: Option<Conclusion>,
    pub started_at: Option<Time>,
    pub completed_at: Option<Time>,
}

impl Job {
    /// Sets the steps, and what follows from them.
    pub fn with_steps(self, steps: Vec<JobStep>) -> Self {
        let mut from_failed = steps.iter().skip_while(|step| step.conclusion != Some(Conclusion::Failure));
        let failed_step = self.failed_step.or(from_failed.next().map(|step| step.name.clone()));
        let is_skipped_check =
            |step: &JobStep| step.conclusion == Some(Conclusion::Skipped) && is_a_check_step(&step.name);
        Self { failed_step, skipped_checks: self.skipped_checks || from_failed.any(is_skipped_check), steps, ..self }
    }

    /// A job that has not ended and of which nothing else is known.
    pub fn new(id: JobId, sha: Sha, key: JobKey) -> Self {
        Self {
            id,
            sha,
            name: key.name,
            workflow: key.workflow,
            source: key.source,
            conclusion: None,
            completed_at: None,
            started_at: None,
            queued_at: None,
            run: None,
            event: None,
            trigger: Trigger::Unknown,
            base: None,
            attempt: None,
            runner: None,
            failed_step: None,
            steps: Vec::new(),
            skipped_checks: false,
            annotations: Vec::new(),
            interruption: None,
            log_is_summary: false,
            log_error: None,
            reported_as: Vec::new(),
            url: None,
        }
    }

    pub fn key(&self) -> JobKey {
        JobKey { source: self.source.clone(), workflow: self.workflow.clone(), name: self.name.clone() }
    }
}

/// An issue as it stood from `at` on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Issue {
    pub number: u32,
    pub title: String,
    #[serde(deserialize_with = "or_default")]
    pub labels: Vec<String>,
    pub opened_at: Time,
    #[serde(default, deserialize_with = "or_default")]
    pub body: String,
    pub closed_at: Option<Time>,
    pub at: Option<Time>,
    /// Edits after labelling count only when this is so.
    #[serde(default, deserialize_with = "or_default")]
    pub author_can_write: bool,
    /// Its text may not be the one that a maintainer labelled.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub may_be_edited: bool,
    /// The flake that the bot filed it for. The label of a waiver then covers that family, whatever the text says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flake: Option<Family>,
}

/// The checks that a branch demands before a merge, from `at` on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RequiredChecks {
    pub branch: String,
    pub at: Time,
    pub checks: Vec<String>,
    /// Changes reach the branch by pull request, so it is no layer of a stack.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub lasting: bool,
}

/// Something that a person or the bot did about one head.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Action {
    pub pr: u32,
    pub sha: Sha,
    pub at: Time,
    /// A login; absent when the bot acted by itself.
    pub by: Option<String>,
    #[serde(flatten)]
    pub kind: ActionKind,
}

/// Whether a comment can be about a job. Its writer must have seen the end, and within one second the order is unknown.
pub fn can_be_about(written_at: Time, job_ended: Option<Time>) -> bool {
    job_ended.is_some_and(|ended| ended < written_at)
}

impl Action {
    /// The class that it gives to this execution of a job, and why, if it is a correction of it.
    pub fn correction_of(&self, key: &JobKey, ended: Option<Time>) -> Option<(Class, &str)> {
        let ActionKind::Correction { job, class, reason } = &self.kind else { return None };
        (key.is_called(job) && can_be_about(self.at, ended)).then_some((*class, reason))
    }
}

/// Jobs are named as `workflow / name`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum ActionKind {
    Correction { job: String, class: Class, reason: String },
    Retry { run: Option<i64>, attempt: u32, jobs: Vec<String> },
    ForcedMerge { reason: String, overrode: Vec<String> },
}

/// A file that a run uploaded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Artifact {
    pub id: i64,
    pub sha: Sha,
    pub run: i64,
    pub name: String,
    pub bytes: i64,
}

/// The paths of all files on the default branch at one time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileList {
    pub at: Time,
    /// Empty where they could not be had.
    pub paths: Vec<String>,
}
