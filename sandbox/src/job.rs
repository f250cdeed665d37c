//! A description of one Actions job: how it ends and what it prints. It gets an id and times when a run takes it.

use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Queued,
    Running,
    Passed,
    Skipped,
    Failed,
    FailedInSetup,
    StepTimedOut,
    RunnerShutDown,
    RunnerLost,
    BillingBlocked,
    TimedOut,
    NoRunner,
    FailFast,
    Superseded,
    Cancelled,
}

impl Ending {
    pub fn status(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "in_progress",
            _ => "completed",
        }
    }

    pub fn conclusion(self) -> Option<&'static str> {
        match self {
            Self::Queued | Self::Running => None,
            Self::Passed => Some("success"),
            Self::Skipped => Some("skipped"),
            Self::TimedOut | Self::NoRunner | Self::FailFast | Self::Superseded | Self::Cancelled => Some("cancelled"),
            _ => Some("failure"),
        }
    }

    pub fn is_red(self) -> bool {
        matches!(self.conclusion(), Some("failure" | "cancelled"))
    }

    pub fn had_runner(self) -> bool {
        !matches!(self, Self::Queued | Self::Skipped | Self::NoRunner | Self::BillingBlocked)
    }
}

#[derive(Clone, Debug)]
pub enum Log {
    /// Built around the job's output when it is asked for.
    Wrapped,
    Verbatim(Arc<[u8]>),
    /// A 404 for this many seconds after the job's end.
    Late(i64),
    /// It ends before the step does for this many seconds after the job's end.
    CutOff(i64),
    Expired,
    /// The redirect works, but storage has no such blob.
    Missing,
}

#[derive(Clone, Debug)]
pub struct Job {
    pub name: String,
    pub ending: Ending,
    pub output: String,
    pub step: Option<String>,
    pub runner: Option<String>,
    pub seconds: i64,
    /// For a runner, before those.
    pub wait: i64,
    pub log: Log,
    pub annotations: Vec<String>,
    pub artifacts: Vec<(String, Arc<[u8]>)>,
    pub is_gate: bool,
    pub may_fail: bool,
}

impl Job {
    fn new(name: &str, ending: Ending) -> Self {
        Self {
            name: name.to_owned(),
            ending,
            output: String::new(),
            step: None,
            runner: None,
            seconds: 0,
            wait: 0,
            log: Log::Wrapped,
            annotations: Vec::new(),
            artifacts: Vec::new(),
            is_gate: false,
            may_fail: false,
        }
    }

    pub fn passed(name: &str) -> Self {
        Self::new(name, Ending::Passed)
    }

    /// Its main step prints `output` and exits with code 1.
    pub fn failed(name: &str, output: &str) -> Self {
        Self::new(name, Ending::Failed).output(output)
    }

    /// Fails in "Set up job", before any checkout.
    pub fn failed_in_setup(name: &str, output: &str) -> Self {
        Self::new(name, Ending::FailedInSetup).output(output)
    }

    pub fn queued(name: &str) -> Self {
        Self::new(name, Ending::Queued)
    }

    pub fn running(name: &str) -> Self {
        Self::new(name, Ending::Running)
    }

    pub fn skipped(name: &str) -> Self {
        Self::new(name, Ending::Skipped)
    }

    /// Concludes `cancelled`; only an annotation tells why.
    pub fn timed_out(name: &str) -> Self {
        Self::new(name, Ending::TimedOut)
    }

    pub fn step_timed_out(name: &str) -> Self {
        Self::new(name, Ending::StepTimedOut)
    }

    /// Concludes `failure` with no failed step and no log.
    pub fn runner_lost(name: &str) -> Self {
        Self::new(name, Ending::RunnerLost)
    }

    pub fn runner_shut_down(name: &str) -> Self {
        Self::new(name, Ending::RunnerShutDown)
    }

    pub fn no_runner(name: &str) -> Self {
        Self::new(name, Ending::NoRunner)
    }

    pub fn billing_blocked(name: &str) -> Self {
        Self::new(name, Ending::BillingBlocked)
    }

    /// Cancelled because a sibling in its matrix failed.
    pub fn fail_fast(name: &str) -> Self {
        Self::new(name, Ending::FailFast)
    }

    /// Cancelled by its concurrency group.
    pub fn superseded(name: &str) -> Self {
        Self::new(name, Ending::Superseded)
    }

    /// Cancelled by a person.
    pub fn cancelled(name: &str) -> Self {
        Self::new(name, Ending::Cancelled)
    }

    /// Waits for the rest of its run, fails if any of it is red, and takes part in every re-run.
    pub fn gate(name: &str) -> Self {
        Self { is_gate: true, ..Self::queued(name) }.step("Run ./ci/require-success.sh")
    }

    pub fn output(self, output: &str) -> Self {
        Self { output: output.to_owned(), ..self }
    }

    /// Names the main step, such as `Run pytest`.
    pub fn step(self, name: &str) -> Self {
        Self { step: Some(name.to_owned()), ..self }
    }

    pub fn runner(self, name: &str) -> Self {
        Self { runner: Some(name.to_owned()), ..self }
    }

    /// Dates its end this long after its start. By default a job takes no time, so nothing lies in the future.
    pub fn took(self, seconds: i64) -> Self {
        Self { seconds, ..self }
    }

    /// Job-level `continue-on-error`: its failure fails neither the run nor a gate.
    pub fn may_fail(self) -> Self {
        Self { may_fail: true, ..self }
    }

    pub fn raw_log(self, log: impl AsRef<[u8]>) -> Self {
        Self { log: Log::Verbatim(log.as_ref().into()), ..self }
    }

    pub fn late_log(self, seconds: i64) -> Self {
        Self { log: Log::Late(seconds), ..self }
    }

    pub fn cut_off_log(self, seconds: i64) -> Self {
        Self { log: Log::CutOff(seconds), ..self }
    }

    pub fn expired_log(self) -> Self {
        Self { log: Log::Expired, ..self }
    }

    pub fn missing_log(self) -> Self {
        Self { log: Log::Missing, ..self }
    }

    /// Adds a failure annotation to those that its ending causes.
    pub fn annotation(mut self, message: &str) -> Self {
        self.annotations.push(message.to_owned());
        self
    }

    /// Uploads a zip of `(path, text)` files when the job ends.
    pub fn artifact(mut self, name: &str, files: &[(&str, &str)]) -> Self {
        self.artifacts.push((name.to_owned(), zip_of(files).expect("an artifact's paths are distinct").into()));
        self
    }

    pub fn step_name(&self) -> &str {
        self.step.as_deref().unwrap_or("Run ./ci/run.sh")
    }

    pub(super) fn fails_run(&self) -> bool {
        self.ending.is_red() && !self.may_fail
    }
}

fn zip_of(files: &[(&str, &str)]) -> zip::result::ZipResult<Vec<u8>> {
    use std::io::{Cursor, Write};

    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (path, text) in files {
        archive.start_file(path, zip::write::SimpleFileOptions::default())?;
        archive.write_all(text.as_bytes())?;
    }
    Ok(archive.finish()?.into_inner())
}
