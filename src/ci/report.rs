//! What a CI system has told GitHub.

use crate::model::Job;

/// One result of a status's context, or one check run. All its text is a stranger's.
#[derive(Clone, Debug)]
pub struct Report {
    /// The report as a job, which stands while the build's own jobs are not known.
    pub job: Job,
    pub link: Option<String>,
    pub description: String,
    /// Changes whenever it is posted again.
    pub version: i64,
}

impl Report {
    pub fn name(&self) -> &str {
        &self.job.name
    }

    pub fn is_pending(&self) -> bool {
        self.job.conclusion.is_none()
    }

    pub fn is_unsuccessful(&self) -> bool {
        self.job.conclusion.is_some_and(|conclusion| conclusion.is_unsuccessful())
    }
}
