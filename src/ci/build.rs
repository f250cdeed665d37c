//! A build and its jobs, in words that fit every system.

use std::io::{self, Seek, Write};

use anyhow::Context;
use tempfile::SpooledTempFile;

use crate::http::Result;
use crate::model::{Sha, Time, Trigger};

const IN_MEMORY_BYTES: usize = 8 << 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum BuildOutcome {
    #[default]
    Running,
    Passed,
    /// It failed, and its pipeline allows that.
    SoftFailed,
    Failed,
    TimedOut,
    /// Its machine went away or never came, for this reason.
    MachineLost(String),
    Cancelled,
    /// A condition ruled it out.
    LeftOut,
    /// It has not started because others must pass first.
    Blocked,
    /// A person must let the build go on.
    Approval,
}

impl BuildOutcome {
    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Failed | Self::TimedOut | Self::MachineLost(_))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Build {
    /// The same on a pull request and on the branch. Empty where a build is one job.
    pub pipeline: String,
    /// Given where a build with a higher number replaces all of this one's jobs.
    pub number: Option<i64>,
    /// Builds with different triggers stand side by side on one commit.
    pub trigger: Trigger,
    pub outcome: BuildOutcome,
    /// The commits that the system says it built. Empty if it does not say.
    pub commits: Vec<String>,
    pub tested: Option<ClaimedBase>,
    /// Where links name a build in several ways: each other `Address::build` that leads to it.
    pub aliases: Vec<Vec<String>>,
    /// Every attempt of every job.
    pub jobs: Vec<BuildJob>,
}

/// What a pull request's head was merged with. It is only a claim until it is found on the target branch.
#[derive(Clone, Debug, PartialEq)]
pub enum ClaimedBase {
    Base(Sha),
    /// A merge commit whose first parent is the base.
    Merge(Sha),
}

#[derive(Clone, Debug, Default)]
pub struct BuildJob {
    /// Unique within the system, and another for each attempt.
    pub id: String,
    /// How a link names it.
    pub link_id: Option<String>,
    /// How a link of another form does.
    pub link_alias: Option<String>,
    pub name: String,
    /// Attempts before this one in the same build.
    pub earlier_attempts: u32,
    pub outcome: BuildOutcome,
    pub started_at: Option<Time>,
    pub ended_at: Option<Time>,
    pub url: Option<String>,
    pub machine: Option<String>,
    pub failed_step: Option<String>,
    /// Steps that would have checked something did not run after the failed one.
    pub skipped_checks: bool,
    /// The system's own error messages.
    pub errors: Vec<String>,
    /// Whatever the system's file needs to find the job again.
    pub address: Vec<String>,
    /// The same for its logs, where they have addresses of their own.
    pub logs: Vec<String>,
}

pub struct Log {
    pub text: SpooledTempFile,
    /// The system kept only a part.
    pub is_partial: bool,
    pub tested: Option<ClaimedBase>,
    pub skipped_checks: bool,
}

impl Log {
    pub fn new(text: SpooledTempFile) -> Self {
        Self { text, is_partial: false, tested: None, skipped_checks: false }
    }

    pub fn empty() -> Self {
        Self::new(SpooledTempFile::new(IN_MEMORY_BYTES))
    }

    /// Adds one step's output at the end, on lines of its own. Returns the new length.
    pub fn append(&mut self, mut part: impl io::Read) -> Result<u64> {
        let mut append = || {
            self.text.seek(io::SeekFrom::End(0))?;
            io::copy(&mut part, &mut self.text)?;
            self.text.write_all(b"\n")?;
            let length = self.text.stream_position()?;
            self.text.rewind().map(|()| length)
        };
        Ok(append().context("cannot write a temporary file")?)
    }
}

#[derive(Default)]
pub struct TestResults {
    /// JUnit XML. A file that turns out to be something else is passed over.
    pub reports: Vec<SpooledTempFile>,
    /// There are more results than these.
    pub is_partial: bool,
}

/// How a request to run jobs again ended.
#[derive(Debug, PartialEq)]
pub enum RerunAnswer {
    Started,
    /// The system takes the request only once the build has ended.
    NotYet,
    /// The system starts it on reading this comment on the pull request.
    ByComment(String),
    /// The system cannot run just these jobs again on the same commit.
    Impossible,
}
