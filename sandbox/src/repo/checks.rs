//! Check suites, check runs that are not Actions jobs, and commit statuses.

use serde_json::json;

use super::{Repo, Series};
use crate::access::ACTIONS_SLUG;

#[derive(Clone, Debug)]
pub struct Suite {
    pub id: u64,
    pub sha: String,
    pub app: String,
    /// The workflow run that it stands for.
    pub run: Option<u64>,
    pub checks: Vec<u64>,
    pub created_at: i64,
    pub updated_at: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Annotation {
    pub path: String,
    pub line: u64,
    pub level: String,
    pub title: String,
    pub message: String,
}

/// A check run. [`Repo::check`] fills in its id, suite, commit and times.
#[derive(Clone, Debug, Default)]
pub struct Check {
    pub id: u64,
    pub suite: u64,
    pub sha: String,
    pub app: String,
    pub name: String,
    pub status: String,
    pub conclusion: Option<String>,
    pub title: Option<String>,
    pub summary: Option<String>,
    pub text: Option<String>,
    pub details_url: Option<String>,
    pub external_id: Option<String>,
    pub annotations: Vec<Annotation>,
    pub started_at: i64,
    pub completed_at: Option<i64>,
}

impl Check {
    pub fn running(app: &str, name: &str) -> Self {
        let details_url = Some(format!("https://{app}.example/builds"));
        Self { app: app.into(), name: name.into(), status: "in_progress".into(), details_url, ..Self::default() }
    }

    pub fn passed(app: &str, name: &str) -> Self {
        Self::running(app, name).concluded("success")
    }

    pub fn failed(app: &str, name: &str, title: &str, summary: &str) -> Self {
        Self { title: Some(title.into()), summary: Some(summary.into()), ..Self::running(app, name) }
            .concluded("failure")
    }

    pub fn concluded(self, conclusion: &str) -> Self {
        Self { status: "completed".into(), conclusion: Some(conclusion.into()), ..self }
    }

    pub fn annotation(mut self, path: &str, line: u64, message: &str) -> Self {
        let (path, message) = (path.to_owned(), message.to_owned());
        self.annotations.push(Annotation { path, line, level: "failure".into(), title: String::new(), message });
        self
    }
}

#[derive(Clone, Debug, Default)]
pub struct Status {
    pub id: u64,
    pub context: String,
    pub state: String,
    pub description: Option<String>,
    pub target_url: Option<String>,
    pub creator: String,
    pub created_at: i64,
}

impl Repo {
    /// Adds a check run and gives its id. One made by Actions joins the commit's oldest run.
    pub fn check(&mut self, sha: &str, mut check: Check) -> u64 {
        let known = self.commits[sha].suites.iter().copied().find(|id| self.suites[id].app == check.app);
        let suite = known.unwrap_or_else(|| self.add_suite(sha, &check.app, None));
        let id = self.next_id(Series::Check);
        (check.id, check.suite, check.sha, check.started_at) = (id, suite, sha.to_owned(), self.now());
        self.suite_mut(suite).checks.push(id);
        self.checks.insert(id, check);
        self.update_check(id, |_| ());
        id
    }

    pub fn finish_check(&mut self, id: u64, conclusion: &str) {
        self.update_check(id, |check| *check = check.clone().concluded(conclusion));
    }

    pub fn update_check(&mut self, id: u64, update: impl FnOnce(&mut Check)) {
        let now = self.now();
        let check = self.checks.get_mut(&id).expect("the check run exists");
        update(check);
        check.completed_at = check.conclusion.is_some().then(|| check.completed_at.unwrap_or(now));
        if check.app == ACTIONS_SLUG {
            check.details_url = Some(format!("https://github.example/{}/runs/{id}", self.name));
        }
        let suite = check.suite;
        self.suite_mut(suite).updated_at = now;
        self.deliver("check_run", |repo| {
            let Check { name, sha, app, status, conclusion, .. } = &repo.checks[&id];
            json!({
                "action": if conclusion.is_some() { "completed" } else { "created" },
                "check_run": {
                    "id": id, "name": name, "head_sha": sha, "status": status, "conclusion": conclusion,
                    "app": {"slug": app},
                },
            })
        });
    }

    /// Copies of the check runs on a commit that are not Actions jobs.
    pub fn checks_on(&self, sha: &str) -> Vec<Check> {
        let ids = self.commits[sha].suites.iter().flat_map(|id| &self.suites[id].checks);
        ids.map(|id| self.checks[id].clone()).collect()
    }

    /// Reports a commit status as another CI system would.
    pub fn status(&mut self, sha: &str, context: &str, state: &str, description: &str) {
        let status = Status {
            context: context.to_owned(),
            state: state.to_owned(),
            description: Some(description.to_owned()),
            target_url: Some(format!("https://ci.example/builds/{sha:.7}")),
            creator: "other-ci[bot]".into(),
            ..Status::default()
        };
        self.add_status(sha, status);
    }

    pub fn add_status(&mut self, sha: &str, status: Status) -> Status {
        let status = Status { id: self.next_id(Series::Status), created_at: self.now(), ..status };
        self.commit_mut(sha).statuses.push(status.clone());
        self.deliver("status", |_| json!({"sha": sha, "context": status.context, "state": status.state}));
        status
    }

    /// The first required check that keeps a pull request from merging.
    pub fn unmet_requirement(&self, number: u64) -> Option<&str> {
        let pull = &self.pulls[&number];
        let required = [&self.classic_checks, &self.ruleset_checks]
            .map(|checks| checks.get(pull.stack_base.as_ref().unwrap_or(&pull.target)));
        required.into_iter().flatten().flatten().map(String::as_str).find(|name| !self.satisfies(&pull.head, name))
    }

    pub(super) fn add_suite(&mut self, sha: &str, app: &str, run: Option<u64>) -> u64 {
        let (id, now) = (self.next_id(Series::Suite), self.now());
        let suite =
            Suite { id, sha: sha.into(), app: app.into(), run, checks: Vec::new(), created_at: now, updated_at: now };
        self.suites.insert(id, suite);
        self.commit_mut(sha).suites.push(id);
        id
    }

    pub(super) fn suite_mut(&mut self, id: u64) -> &mut Suite {
        self.suites.get_mut(&id).expect("the check suite exists")
    }

    fn satisfies(&self, sha: &str, name: &str) -> bool {
        let good = |result: Option<&str>| matches!(result, Some("success" | "skipped" | "neutral"));
        let commit = &self.commits[sha];
        let jobs = commit.runs.iter().flat_map(|&run| self.current_jobs(run));
        let job = jobs.filter(|execution| execution.job.name == name).last();
        let check = self.checks_on(sha).into_iter().rfind(|check| check.name == name);
        let status = commit.statuses.iter().rfind(|status| status.context == name);
        job.is_some_and(|execution| good(execution.job.ending.conclusion()))
            || check.is_some_and(|check| good(check.conclusion.as_deref()))
            || status.is_some_and(|status| good(Some(&status.state)))
    }
}
