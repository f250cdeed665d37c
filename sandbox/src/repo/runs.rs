//! Workflow runs, their attempts, jobs and artifacts.
//!
//! A run's status and conclusion follow from its current jobs, and are updated after every change to them.
//! Every attempt starts later than the one before it ended, even on a clock that stands still.

use std::sync::Arc;

use serde_json::json;

use super::{Repo, Series};
use crate::access::ACTIONS_SLUG;
use crate::job::{Ending, Job};

/// How a run comes about. A bare name converts into one.
#[derive(Clone, Debug)]
pub struct Workflow {
    name: String,
    path: String,
    event: Option<String>,
    base: Option<String>,
    checks_out_head: bool,
}

impl Workflow {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), path: String::new(), event: None, base: None, checks_out_head: false }.file(name)
    }

    /// Replaces the file that its name implies. The file identifies a workflow, and its newest run names it.
    pub fn file(self, stem: &str) -> Self {
        Self { path: format!(".github/workflows/{}.yml", stem.to_lowercase().replace(' ', "-")), ..self }
    }

    /// Replaces the event that the commit implies: `pull_request`, `merge_group` or `push`.
    pub fn event(self, event: &str) -> Self {
        Self { event: Some(event.to_owned()), ..self }
    }

    /// Tests a merge into this commit, instead of the target's tip at the time of the push.
    pub fn tested_on(self, base: &str) -> Self {
        Self { base: Some(base.to_owned()), ..self }
    }

    /// Tests the head itself, so that logs name no base.
    pub fn checks_out_head(self) -> Self {
        Self { checks_out_head: true, ..self }
    }
}

impl From<&str> for Workflow {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Run {
    pub id: u64,
    pub number: usize,
    pub suite: u64,
    pub workflow: String,
    pub path: String,
    pub event: String,
    pub sha: String,
    pub branch: String,
    pub pull: Option<u64>,
    pub tested_on: Option<String>,
    pub status: &'static str,
    pub conclusion: Option<&'static str>,
    /// The job ids of each attempt. There is always one attempt at least.
    pub attempts: Vec<Vec<u64>>,
    /// The names of the jobs in a re-run that was accepted and has not started.
    pub requested: Option<Vec<String>>,
    pub artifacts: Vec<u64>,
    pub created_at: i64,
    pub started_at: i64,
    pub updated_at: i64,
}

/// A job in one attempt of a run.
#[derive(Clone, Debug)]
pub struct Execution {
    pub id: u64,
    pub run: u64,
    pub attempt: usize,
    pub job: Job,
    /// Carried over from the attempt before, with its old times. It has no log or annotations of its own.
    pub is_copy: bool,
    pub created_at: i64,
    pub started_at: i64,
    pub completed_at: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct Artifact {
    pub id: u64,
    pub run: u64,
    pub name: String,
    pub zip: Arc<[u8]>,
    pub created_at: i64,
    pub expired: bool,
}

impl Repo {
    /// Runs the workflow `ci` on a pull request's head, and gives the run's id.
    pub fn ci(&mut self, number: u64, jobs: impl IntoIterator<Item = Job>) -> u64 {
        self.run(&self.head(number), jobs)
    }

    /// Runs the workflow `ci` on a commit.
    pub fn run(&mut self, sha: &str, jobs: impl IntoIterator<Item = Job>) -> u64 {
        self.run_workflow("ci", sha, jobs)
    }

    /// With no jobs, the run stays queued until [`Repo::finish`] adds some.
    pub fn run_workflow(
        &mut self,
        workflow: impl Into<Workflow>,
        sha: &str,
        jobs: impl IntoIterator<Item = Job>,
    ) -> u64 {
        let run = self.add_run(workflow.into(), sha);
        for job in jobs {
            self.add_job(run, job, self.now());
        }
        self.update_state(run);
        run
    }

    /// A fork's run that waits for approval. [`Repo::rerun`] approves it, as attempt 2.
    pub fn needs_approval(&mut self, workflow: &str, sha: &str) -> u64 {
        self.run_without_jobs(workflow, sha, "action_required")
    }

    /// The run of a broken workflow file, which is named by its path.
    pub fn startup_failure(&mut self, workflow: &str, sha: &str) -> u64 {
        let id = self.run_without_jobs(workflow, sha, "startup_failure");
        let run = self.run_mut(id);
        run.workflow = run.path.clone();
        id
    }

    pub fn run_without_jobs(&mut self, workflow: &str, sha: &str, conclusion: &'static str) -> u64 {
        let run = self.add_run(workflow.into(), sha);
        self.set_state(run, "completed", Some(conclusion));
        run
    }

    /// Gives the unfinished job of the same name this ending, or adds the job to the current attempt.
    pub fn finish(&mut self, run: u64, job: Job) {
        let unfinished = self.current_jobs(run).find(|old| old.job.name == job.name && old.completed_at.is_none());
        match unfinished.map(|execution| execution.id) {
            Some(id) => self.replace_job(id, job, self.now()),
            None => self.add_job(run, job, self.now()),
        }
        self.update_state(run);
    }

    /// Completes a run and leaves its unfinished jobs as they are, as GitHub sometimes does.
    pub fn end_run(&mut self, run: u64, conclusion: &'static str) {
        self.set_state(run, "completed", Some(conclusion));
    }

    /// With its jobs and its check suite. No delivery and no list of changes shows it.
    pub fn delete_run(&mut self, id: u64) {
        let run = self.runs.remove(&id).expect("the run exists");
        self.jobs.retain(|_, execution| execution.run != id);
        self.artifacts.retain(|_, artifact| artifact.run != id);
        self.runs_by_creation.remove(&(run.created_at, id));
        self.unfinished_runs.remove(&(run.created_at, id));
        // Checks that a workflow's token made have joined it.
        for check in self.suites.remove(&run.suite).into_iter().flat_map(|suite| suite.checks) {
            self.checks.remove(&check);
        }
        let commit = self.commit_mut(&run.sha);
        commit.runs.retain(|other| *other != id);
        commit.suites.retain(|suite| *suite != run.suite);
    }

    /// Passes every job of the run that is still queued or running.
    pub fn finish_all(&mut self, run: u64) {
        let unfinished = self.current_jobs(run).filter(|old| old.completed_at.is_none() && !old.job.is_gate);
        for job in unfinished.map(|execution| execution.job.clone()).collect::<Vec<_>>() {
            self.finish(run, Job { ending: Ending::Passed, ..job });
        }
    }

    /// Starts the next attempt. `jobs` run as given, gates run again, any others that a client asked to re-run pass,
    /// and the rest are copied.
    pub fn rerun(&mut self, run: u64, jobs: impl IntoIterator<Item = Job>) {
        let mut given: Vec<_> = jobs.into_iter().collect();
        let previous: Vec<_> = self.current_jobs(run).cloned().collect();
        let now = self.now();
        let state = self.run_mut(run);
        let start = now.max(state.updated_at + 1);
        let requested = state.requested.take().unwrap_or_default();
        state.started_at = start;
        state.attempts.push(Vec::new());
        for old in previous {
            if let Some(index) = given.iter().position(|job| job.name == old.job.name) {
                self.add_job(run, given.remove(index), start);
            } else if old.job.is_gate {
                self.add_job(run, Job::gate(&old.job.name), start);
            } else if requested.contains(&old.job.name) {
                self.add_job(run, Job { step: old.job.step, ..Job::passed(&old.job.name) }, start);
            } else {
                self.insert_job(Execution { is_copy: true, created_at: start, ..old });
            }
        }
        for job in given {
            self.add_job(run, job, start);
        }
        self.update_state(run);
    }

    /// Accepts a re-run of the named jobs. The run is queued on its old attempt until [`Repo::rerun`] starts it.
    pub fn request_rerun(&mut self, run: u64, names: Vec<String>) {
        self.run_mut(run).requested = Some(names);
        self.set_state(run, "queued", None);
    }

    /// The runs with a re-run that was accepted and has not started.
    pub fn requested_reruns(&self) -> Vec<u64> {
        self.unfinished_runs.iter().map(|&(_, id)| id).filter(|id| self.runs[id].requested.is_some()).collect()
    }

    /// Completes every requested re-run green.
    pub fn pass_reruns(&mut self) {
        for run in self.requested_reruns() {
            self.rerun(run, []);
        }
    }

    pub fn current_jobs(&self, run: u64) -> impl Iterator<Item = &Execution> {
        self.runs[&run].attempts.last().into_iter().flatten().map(|id| &self.jobs[id])
    }

    /// The id of the named job in the run's current attempt.
    pub fn job_id(&self, run: u64, name: &str) -> u64 {
        self.current_jobs(run).find(|execution| execution.job.name == name).expect("the run has such a job").id
    }

    fn run_mut(&mut self, id: u64) -> &mut Run {
        self.runs.get_mut(&id).expect("the run exists")
    }

    fn add_run(&mut self, workflow: Workflow, sha: &str) -> u64 {
        let (id, now) = (self.next_id(Series::Run), self.now());
        let suite = self.add_suite(sha, ACTIONS_SLUG, Some(id));
        let commit = &self.commits[sha];
        let implied_event = match &commit.tested_on {
            Some(_) => "pull_request",
            None if commit.branch.starts_with("gh-readonly-queue/") => "merge_group",
            None => "push",
        };
        let event = workflow.event.unwrap_or_else(|| implied_event.into());
        let tests_merge = event == "pull_request" && !workflow.checks_out_head;
        let run = Run {
            id,
            number: self.runs.len() + 1,
            suite,
            path: workflow.path,
            workflow: workflow.name,
            event,
            sha: sha.to_owned(),
            branch: commit.branch.clone(),
            pull: commit.tested_on.as_ref().and(commit.pull),
            tested_on: workflow.base.or_else(|| commit.tested_on.clone()).filter(|_| tests_merge),
            attempts: vec![Vec::new()],
            created_at: now,
            started_at: now,
            ..Run::default()
        };
        self.workflows.insert(run.path.clone(), run.workflow.clone());
        self.runs.insert(id, run);
        self.runs_by_creation.insert((now, id));
        self.commit_mut(sha).runs.push(id);
        self.set_state(id, "queued", None);
        id
    }

    fn add_job(&mut self, run: u64, job: Job, queued: i64) {
        let start = queued + job.wait;
        let end = start + job.seconds;
        let execution = Execution {
            id: 0,
            run,
            attempt: 0,
            job,
            is_copy: false,
            created_at: queued,
            started_at: start,
            completed_at: None,
        };
        let id = self.insert_job(execution);
        self.record_progress(id, end);
    }

    /// Puts the job in its run's current attempt under a new id.
    fn insert_job(&mut self, execution: Execution) -> u64 {
        let id = self.next_id(Series::Job);
        let attempts = &mut self.run_mut(execution.run).attempts;
        let attempt = attempts.len();
        attempts[attempt - 1].push(id);
        self.jobs.insert(id, Execution { id, attempt, ..execution });
        id
    }

    fn replace_job(&mut self, id: u64, job: Job, at: i64) {
        self.job_mut(id).job = job;
        self.record_progress(id, at);
    }

    pub fn job_mut(&mut self, id: u64) -> &mut Execution {
        self.jobs.get_mut(&id).expect("the job exists")
    }

    /// Dates the job's end and uploads its artifacts if it has ended, and queues its delivery.
    fn record_progress(&mut self, id: u64, end: i64) {
        let execution = self.job_mut(id);
        let (run, ending) = (execution.run, execution.job.ending);
        if ending.conclusion().is_some() {
            execution.completed_at = Some(end.max(execution.started_at));
            for (name, zip) in std::mem::take(&mut execution.job.artifacts) {
                let id = self.next_id(Series::Artifact);
                self.artifacts.insert(id, Artifact { id, run, name, zip, created_at: end, expired: false });
                self.run_mut(run).artifacts.push(id);
            }
        }
        self.deliver("workflow_job", |repo| {
            let Run { sha, branch, workflow, .. } = &repo.runs[&run];
            let job = json!({
                "id": id, "run_id": run, "run_attempt": repo.jobs[&id].attempt, "name": repo.jobs[&id].job.name,
                "workflow_name": workflow, "head_sha": sha, "head_branch": branch,
                "status": ending.status(), "conclusion": ending.conclusion(),
            });
            json!({"action": ending.status(), "workflow_job": job})
        });
    }

    fn update_state(&mut self, run: u64) {
        self.finish_gates(run);
        let jobs: Vec<_> = self.current_jobs(run).map(|execution| &execution.job).collect();
        let any = |conclusion| jobs.iter().any(|job| job.fails_run() && job.ending.conclusion() == Some(conclusion));
        let (status, conclusion) = if jobs.iter().all(|job| job.ending == Ending::Queued) {
            ("queued", None)
        } else if jobs.iter().any(|job| job.ending.conclusion().is_none()) {
            ("in_progress", None)
        } else {
            ("completed", ["failure", "cancelled"].into_iter().find(|&word| any(word)).or(Some("success")))
        };
        self.set_state(run, status, conclusion);
    }

    fn finish_gates(&mut self, run: u64) {
        let (gates, others): (Vec<_>, Vec<_>) = self.current_jobs(run).partition(|execution| execution.job.is_gate);
        if others.iter().any(|execution| execution.completed_at.is_none()) {
            return;
        }
        let (ending, output) = if others.iter().any(|execution| execution.job.fails_run()) {
            (Ending::Failed, "Some required jobs did not succeed.")
        } else {
            (Ending::Passed, "All required jobs succeeded.")
        };
        let last_end = others.iter().filter_map(|execution| execution.completed_at).max().unwrap_or_default();
        let waiting: Vec<_> = gates.into_iter().filter(|gate| gate.completed_at.is_none()).cloned().collect();
        for gate in waiting {
            let start = last_end.max(gate.created_at);
            let execution = self.job_mut(gate.id);
            (execution.created_at, execution.started_at) = (start, start);
            self.replace_job(gate.id, Job { ending, ..gate.job.output(output) }, start);
        }
    }

    fn set_state(&mut self, id: u64, status: &'static str, conclusion: Option<&'static str>) {
        let last_end = self.current_jobs(id).filter_map(|execution| execution.completed_at).max();
        let now = self.now();
        let run = self.run_mut(id);
        let changed = run.status != status || status == "completed";
        (run.status, run.conclusion) = (status, conclusion);
        run.updated_at = last_end.unwrap_or(now).max(now).max(run.started_at);
        let (key, suite, updated_at) = ((run.created_at, id), run.suite, run.updated_at);
        self.suite_mut(suite).updated_at = updated_at;
        if conclusion.is_some() {
            self.unfinished_runs.remove(&key);
        } else {
            self.unfinished_runs.insert(key);
        }
        if changed {
            self.deliver("workflow_run", |repo| {
                let run = &repo.runs[&id];
                let summary = json!({
                    "id": id, "name": run.workflow, "event": run.event, "run_attempt": run.attempts.len(),
                    "head_sha": run.sha, "head_branch": run.branch, "status": status, "conclusion": conclusion,
                });
                json!({"action": if status == "queued" { "requested" } else { status }, "workflow_run": summary})
            });
        }
    }
}
