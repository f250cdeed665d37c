//! The builds that every simulated system serves.

use crate::repo::{Repo, Status};

/// How long each job takes.
pub const JOB_SECONDS: i64 = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CiState {
    Passed,
    Failed,
    /// It failed, and is allowed to.
    SoftFailed,
    Running,
    Cancelled,
    /// Its agent or pod went away.
    Lost,
    /// A condition ruled it out.
    LeftOut,
    /// It waited for a job that failed.
    Blocked,
    Approval,
}

#[derive(Clone, Debug)]
pub struct CiJob {
    pub name: String,
    pub state: CiState,
    /// What its command printed. Nothing once the log has expired.
    pub output: Option<String>,
    /// The failed tests in its test results, each with its message.
    pub tests: Vec<(String, String)>,
    pub command: String,
    /// For a job that was lost or cancelled: the system's own word for why.
    pub cause: Option<&'static str>,
    pub attempt: u32,
    /// When it ended, or was last seen running.
    pub at: i64,
}

impl CiJob {
    pub fn new(name: &str, state: CiState) -> Self {
        Self {
            name: name.to_owned(),
            state,
            output: Some(String::new()),
            tests: Vec::new(),
            command: "make check".to_owned(),
            cause: None,
            attempt: 1,
            at: 0,
        }
    }

    pub fn passed(name: &str) -> Self {
        Self::new(name, CiState::Passed)
    }

    pub fn failed(name: &str, output: &str) -> Self {
        Self { output: Some(output.to_owned()), ..Self::new(name, CiState::Failed) }
    }

    pub fn because(self, cause: &'static str) -> Self {
        Self { cause: Some(cause), ..self }
    }

    pub fn test(mut self, name: &str, message: &str) -> Self {
        self.tests.push((name.to_owned(), message.to_owned()));
        self
    }

    pub(super) fn is_red(&self) -> bool {
        matches!(self.state, CiState::Failed | CiState::Lost)
    }

    pub(super) fn has_started(&self) -> bool {
        !matches!(self.state, CiState::LeftOut | CiState::Blocked | CiState::Approval)
    }

    pub(super) fn started_at(&self) -> Option<String> {
        self.has_started().then(|| timestamp(self.at - JOB_SECONDS))
    }

    pub(super) fn ended_at(&self) -> Option<String> {
        (self.has_started() && self.state != CiState::Running).then(|| timestamp(self.at))
    }

    /// The report of one of its failed tests. Each has a file of its own, so that lists of files need paging.
    pub(super) fn junit(&self, test: usize) -> Option<String> {
        let (name, message) = self.tests.get(test)?;
        let case = format!(r#"<testcase classname="shop" name="{name}"><failure message="{message}"/></testcase>"#);
        Some(format!("<?xml version=\"1.0\"?>\n<testsuite failures=\"1\">{case}</testsuite>"))
    }
}

#[derive(Clone, Debug)]
pub struct CiBuild {
    pub(super) number: usize,
    pub sha: String,
    pub pull: Option<u64>,
    /// The commit that the head was merged with, and the merge.
    pub merge: Option<(String, String)>,
    /// Every attempt, oldest first.
    pub jobs: Vec<CiJob>,
}

impl CiBuild {
    pub fn new(sha: &str, pull: Option<u64>, jobs: impl IntoIterator<Item = CiJob>) -> Self {
        Self { number: 0, sha: sha.to_owned(), pull, merge: None, jobs: jobs.into_iter().collect() }
    }

    /// The place of the attempt that followed this one.
    pub(super) fn successor(&self, index: usize) -> Option<usize> {
        let job = &self.jobs[index];
        self.jobs.iter().position(|it| it.name == job.name && it.attempt == job.attempt + 1)
    }

    /// The newest attempts, with their places.
    pub(super) fn current(&self) -> impl Iterator<Item = (usize, &CiJob)> {
        self.jobs.iter().enumerate().filter(|(index, _)| self.successor(*index).is_none())
    }

    /// The worst of its jobs. `LeftOut` if none ran.
    pub(super) fn state(&self) -> CiState {
        let any = |state: CiState| self.current().any(|(_, job)| job.state == state);
        let worst =
            [CiState::Running, CiState::Failed, CiState::Lost, CiState::Cancelled].into_iter().find(|it| any(*it));
        match worst {
            Some(CiState::Lost) => CiState::Failed,
            Some(state) => state,
            None if self.jobs.iter().any(CiJob::has_started) => CiState::Passed,
            None => CiState::LeftOut,
        }
    }

    pub(super) fn retry(&mut self, index: usize, now: i64) {
        let job = &self.jobs[index];
        self.jobs.push(CiJob { state: CiState::Running, attempt: job.attempt + 1, at: now, ..job.clone() });
    }

    pub(super) fn retry_failed(&mut self, now: i64) {
        let failed: Vec<usize> = self.current().filter(|(_, job)| job.is_red()).map(|(index, _)| index).collect();
        failed.into_iter().for_each(|index| self.retry(index, now));
    }

    /// Posts a status, unless it is the newest of its context already.
    pub(super) fn post(&self, repo: &mut Repo, context: &str, state: &str, description: &str, link: String) {
        let (description, target_url) = (Some(description.to_owned()), Some(link));
        let newest = repo.commits[&self.sha].statuses.iter().rfind(|it| it.context == context);
        if newest.is_none_or(|it| it.state != state || it.target_url != target_url) {
            let (context, state, creator) = (context.to_owned(), state.to_owned(), "other-ci[bot]".to_owned());
            repo.add_status(
                &self.sha,
                Status { context, state, description, target_url, creator, ..Status::default() },
            );
        }
    }
}

pub fn find<'a>(builds: &'a [CiBuild], number: &str) -> Option<&'a CiBuild> {
    builds.get(number.parse::<usize>().ok()?.checked_sub(1)?)
}

pub fn timestamp(seconds: i64) -> String {
    jiff::Timestamp::from_second(seconds).unwrap_or_default().to_string()
}

/// The word for a state in a commit status.
pub fn status_word(state: CiState) -> &'static str {
    match state {
        CiState::Passed | CiState::SoftFailed => "success",
        CiState::Running | CiState::Approval | CiState::Blocked => "pending",
        CiState::Failed | CiState::Lost | CiState::Cancelled | CiState::LeftOut => "failure",
    }
}
