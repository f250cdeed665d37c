//! Workflows and their runs.

use std::collections::{HashMap, HashSet};

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use url::Url;

use super::api::{Api, Counted, Keep};
use super::wire::{User, ending};
use crate::history::vocabulary::{GITHUB_EVENTS, trigger_of};
use crate::http::{Result, optional};
use crate::model::{Conclusion, Run, Sha, Time, Trigger};

/// GitHub ends every filtered list of runs here.
const FILTERED_RUNS: usize = 1_000;
/// A tip that stands for long gathers runs without end. This many of each workflow's repeating runs are read.
const REPEATED_RUNS: usize = 10;

#[derive(Serialize, Deserialize)]
struct WireRun {
    id: i64,
    name: Option<String>,
    workflow_id: i64,
    check_suite_id: Option<i64>,
    path: Option<String>,
    event: String,
    status: Option<String>,
    conclusion: Option<Conclusion>,
    head_sha: Sha,
    head_branch: Option<String>,
    head_repository: Option<Owned>,
    repository: Option<Owned>,
    run_attempt: Option<u32>,
    created_at: Time,
    updated_at: Time,
}

#[derive(Serialize, Deserialize)]
struct Owned {
    id: i64,
    owner: Option<User>,
}

#[derive(Clone, Debug)]
pub struct RunInfo {
    pub run: Run,
    pub workflow_id: i64,
    suite: Option<i64>,
    pub attempt: u32,
    pub updated_at: Time,
    pub branch: Option<String>,
    /// Who owns the repository that the branch is in.
    pub owner: Option<String>,
    pub fork: bool,
}

impl RunInfo {
    pub fn is_for_a_pull(&self) -> bool {
        self.run.trigger.is_for_a_pull()
    }

    /// A fork's own pushes are not this repository's history, whatever its branch is called.
    pub fn is_of_this_repo(&self) -> bool {
        !self.fork || self.is_for_a_pull()
    }

    pub fn tests_its_commit(&self) -> bool {
        self.run.trigger != Trigger::Other
    }

    pub fn is_repeating(&self) -> bool {
        self.run.trigger.is_repeating()
    }

    /// For a merge queue's run: the pull request, and the commit that it was put on top of.
    pub fn queue_entry(&self) -> Option<(u32, Sha)> {
        let branch = self.branch.as_deref().filter(|_| self.run.trigger == Trigger::MergeQueue)?;
        let (number, base) = branch.strip_prefix("gh-readonly-queue/")?.rsplit_once("/pr-")?.1.split_once('-')?;
        Some((number.parse().ok()?, base.parse().ok()?))
    }
}

impl From<WireRun> for RunInfo {
    fn from(wire: WireRun) -> Self {
        let run = Run {
            id: wire.id,
            sha: wire.head_sha,
            workflow: wire.name.or(wire.path.clone()).unwrap_or_default(),
            conclusion: ending(wire.status.as_deref(), wire.conclusion),
            at: wire.created_at,
            path: wire.path,
            trigger: trigger_of(Some(&wire.event)),
            event: Some(wire.event),
        };
        Self {
            run,
            workflow_id: wire.workflow_id,
            suite: wire.check_suite_id,
            attempt: wire.run_attempt.unwrap_or(1),
            updated_at: wire.updated_at,
            branch: wire.head_branch,
            fork: wire.head_repository.as_ref().map(|repo| repo.id) != wire.repository.map(|repo| repo.id),
            owner: wire.head_repository.and_then(|repo| repo.owner).map(|owner| owner.login),
        }
    }
}

fn runs(page: Counted<WireRun>) -> Vec<RunInfo> {
    page.items.into_iter().map(RunInfo::from).collect()
}

pub enum RunFilter<'a> {
    /// The newest, back to this time. It may hold some older ones too.
    Since(Time),
    Status(&'a str),
    Branch(&'a str),
    Workflow(i64),
    Pushes {
        workflow: i64,
        branch: &'a str,
    },
}

/// What a commit is, which decides how its runs and checks are asked for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CommitKind {
    /// It is on a branch, and may have been the tip for thousands of runs that are not about it.
    OnBranch,
    /// A pull request's head, on which every run counts.
    Head,
}

pub struct CommitRuns {
    /// Those that count for the commit.
    pub runs: Vec<RunInfo>,
    /// The check suites of all its runs, whether they count or not; nothing unless all were listed.
    pub suites: Option<HashSet<i64>>,
    /// The ids of all that were listed, whether they count or not.
    pub ids: HashSet<i64>,
}

pub enum RunWindow {
    /// Newest first.
    Runs(Vec<RunInfo>),
    /// There are this many, which is more than GitHub will list.
    TooMany(usize),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Workflow {
    pub id: i64,
    pub name: String,
    pub path: String,
    state: Option<String>,
}

impl Api {
    /// Where two files give one name, the later one is told apart by its path.
    pub async fn workflows(&self) -> Result<Vec<Workflow>> {
        let url = self.url("actions/workflows", &[("per_page", "100")]);
        let mut listed: Vec<Workflow> = optional(self.counted(url, Keep::Yes).await)?.unwrap_or_default();
        // A file that was moved is a new workflow, which inherits the name.
        listed.retain(|workflow| workflow.state.as_deref() != Some("deleted"));
        listed.sort_by_key(|workflow| workflow.id);
        let mut taken = HashSet::new();
        for workflow in listed.iter_mut().filter(|workflow| !taken.insert(workflow.name.clone())) {
            workflow.name = format!("{} ({})", workflow.name, workflow.path);
        }
        Ok(listed)
    }

    pub async fn run(&self, id: i64) -> Result<RunInfo> {
        self.get::<WireRun>(self.url(&format!("actions/runs/{id}"), &[]), Keep::No).await.map(RunInfo::from)
    }

    fn runs_url(&self, path: &str, filters: &[(&str, &str)]) -> Url {
        self.url(path, &[filters, &[("exclude_pull_requests", "true"), ("per_page", "100")]].concat())
    }

    pub async fn runs_on(&self, sha: &Sha, kind: CommitKind) -> Result<CommitRuns> {
        let url = self.runs_url("actions/runs", &[("head_sha", sha.as_str())]);
        let first = self.page::<Counted<WireRun>>(url.clone(), Keep::Yes).await?;
        let is_by_event = kind == CommitKind::OnBranch && first.next.is_some();
        let listed: Vec<WireRun> = if is_by_event {
            let by_event = GITHUB_EVENTS.map(|event| self.runs_of_event(sha, event));
            try_join_all(by_event).await?.into_iter().flatten().collect()
        } else {
            self.rest_of_counted(&url, first, Keep::Yes).await?
        };
        let mut found: Vec<RunInfo> = listed.into_iter().map(RunInfo::from).collect();
        found.retain(|info| info.run.sha == *sha);
        let ids = found.iter().map(|info| info.run.id).collect();
        let suites = found.iter().map(|info| info.suite).collect::<Option<_>>().filter(|_| !is_by_event);
        if kind == CommitKind::OnBranch {
            found.sort_by_key(|info| std::cmp::Reverse((info.run.at, info.run.id)));
            let mut seen: HashMap<_, usize> = HashMap::new();
            found.retain(|info| {
                let count = seen.entry((info.workflow_id, info.run.event.clone())).or_default();
                *count += 1;
                info.tests_its_commit() && (!info.is_repeating() || *count <= REPEATED_RUNS)
            });
        }
        Ok(CommitRuns { runs: found, suites, ids })
    }

    async fn runs_of_event(&self, sha: &Sha, (event, trigger): (&str, Trigger)) -> Result<Vec<WireRun>> {
        let url = self.runs_url("actions/runs", &[("head_sha", sha.as_str()), ("event", event)]);
        match trigger.is_repeating() {
            true => Ok(self.get::<Counted<WireRun>>(url, Keep::Yes).await?.items),
            false => self.counted(url, Keep::Yes).await,
        }
    }

    /// Newest first.
    pub async fn recent_runs(&self, filter: RunFilter<'_>) -> Result<Vec<RunInfo>> {
        let (url, since, pages) = match filter {
            RunFilter::Since(since) => (self.runs_url("actions/runs", &[]), Some(since), 20),
            RunFilter::Status(status) => (self.runs_url("actions/runs", &[("status", status)]), None, 3),
            RunFilter::Branch(branch) => (self.runs_url("actions/runs", &[("branch", branch)]), None, 1),
            RunFilter::Workflow(id) => (self.runs_url(&format!("actions/workflows/{id}/runs"), &[]), None, 1),
            RunFilter::Pushes { workflow, branch } => {
                let filters = [("branch", branch), ("event", "push")];
                (self.runs_url(&format!("actions/workflows/{workflow}/runs"), &filters), None, 1)
            }
        };
        self.list_while(url, pages, runs, |last| Some(last.run.at) >= since).await
    }

    /// A window that cannot be narrowed is given as far as GitHub lists it.
    pub async fn runs_between(&self, first: Time, last: Time) -> Result<RunWindow> {
        let url = self.runs_url("actions/runs", &[("created", &format!("{first}..{last}"))]);
        let (mut found, mut too_many) = (Vec::new(), None);
        let read = self.pages(url, Keep::No, FILTERED_RUNS / 100, |page: Counted<WireRun>| {
            too_many = Some(page.total_count).filter(|total| *total >= FILTERED_RUNS && (last - first).0 > 1);
            found.extend(runs(page));
            too_many.is_none()
        });
        read.await?;
        Ok(too_many.map_or(RunWindow::Runs(found), RunWindow::TooMany))
    }
}
