//! What a job leaves behind: its log, steps and annotations. All three are derived from its ending when asked for,
//! so they agree with each other and a large world stays small.

use jiff::Timestamp;

use super::job::{Ending, Job};
use super::repo::{Annotation, Execution, Run};

const CHECKOUT: &str = "Run actions/checkout@v4";
const CANCELED: &str = "The operation was canceled.";
const UNRELATED_WARNING: &str = "The ubuntu-latest label will move to a newer image soon.";
const MAX_ANNOTATIONS: usize = 10;
const MAX_ANNOTATION_CHARS: usize = 4096;

/// RFC 3339 in UTC, without a fraction.
pub fn stamp(at: i64) -> String {
    Timestamp::from_second(at).unwrap_or_default().to_string()
}

pub struct Step<'a> {
    pub number: u32,
    pub name: &'a str,
    pub conclusion: Option<&'static str>,
    pub started_at: Option<i64>,
    pub completed_at: Option<i64>,
}

pub fn steps(execution: &Execution) -> Vec<Step<'_>> {
    let (job, start, end) = (&execution.job, Some(execution.started_at), execution.completed_at);
    let step = |number, name, conclusion, started_at, completed_at| Step {
        number,
        name,
        conclusion,
        started_at,
        completed_at,
    };
    let passed = |number, name, at| step(number, name, Some("success"), at, at);
    let cleanup = "Post Run actions/checkout@v4";
    let rest = match job.ending {
        ending if !ending.had_runner() => return Vec::new(),
        Ending::FailedInSetup => return vec![step(1, "Set up job", Some("failure"), start, end)],
        Ending::Running | Ending::RunnerLost => {
            vec![step(3, job.step_name(), None, start, None), step(6, cleanup, None, None, None)]
        }
        ending => vec![
            step(3, job.step_name(), ending.conclusion(), start, end),
            passed(6, cleanup, end),
            passed(7, "Complete job", end),
        ],
    };
    [passed(1, "Set up job", start), passed(2, CHECKOUT, start)].into_iter().chain(rest).collect()
}

/// The `##[error]` lines with which the runner closes the main step.
fn closing_errors(job: &Job) -> Vec<String> {
    match job.ending {
        Ending::Failed => vec!["Process completed with exit code 1.".into()],
        Ending::StepTimedOut => vec![format!("The action '{}' has timed out after 20 minutes.", job.step_name())],
        Ending::RunnerShutDown => vec!["The runner has received a shutdown signal.".into(), CANCELED.into()],
        Ending::TimedOut | Ending::FailFast | Ending::Superseded | Ending::Cancelled => vec![CANCELED.into()],
        _ => Vec::new(),
    }
}

/// What the service, not the runner, says about an ending. It never appears in the log.
fn service_notice(ending: Ending) -> Option<&'static str> {
    Some(match ending {
        Ending::TimedOut => "The job has exceeded the maximum execution time of 30m0s",
        Ending::FailFast => "The strategy configuration was canceled because another job of the matrix failed",
        Ending::Superseded => "Canceling since a higher priority waiting request for ci exists",
        Ending::NoRunner => "The job was not acquired by Runner of type hosted even after multiple attempts",
        Ending::RunnerLost => "The hosted runner lost communication with the server.",
        Ending::BillingBlocked => "The job was not started because the account's spending limit was reached.",
        _ => return None,
    })
}

pub fn annotations(execution: &Execution) -> Vec<Annotation> {
    let job = &execution.job;
    if execution.is_copy || execution.completed_at.is_none() {
        return Vec::new();
    }
    let printed = job.output.lines().filter_map(|line| line.strip_prefix("##[error]")).map(str::to_owned);
    let failures = (service_notice(job.ending).map(str::to_owned).into_iter())
        .chain(job.annotations.iter().cloned())
        .chain(printed.chain(closing_errors(job)).take(MAX_ANNOTATIONS));
    let annotation = |level: &str, message: &str| Annotation {
        path: ".github".into(),
        line: 1,
        level: level.into(),
        title: String::new(),
        message: message.chars().take(MAX_ANNOTATION_CHARS).collect(),
    };
    let warning = job.ending.had_runner().then(|| annotation("warning", UNRELATED_WARNING));
    warning.into_iter().chain(failures.map(|message| annotation("failure", &message))).collect()
}

pub fn log(repo_name: &str, run: &Run, execution: &Execution) -> String {
    let job = &execution.job;
    let mut log = Writer { text: "\u{feff}".into(), second: String::new(), ticks: 0 };
    log.move_to(execution.started_at);
    log.lines("Current runner version: '2.336.0'\n##[group]Operating System\nUbuntu\n24.04\n##[endgroup]");
    // Only the first line of a message has a timestamp.
    log.lines("##[group]Runner Image\nImage: ubuntu-24.04");
    log.text += "Version: 20260101.1\nIncluded Software: https://images.example/ubuntu\n";
    log.lines("##[endgroup]");
    log.lines("Prepare all required actions\nDownload action repository 'actions/checkout@v4'");
    if job.ending != Ending::FailedInSetup {
        log.lines(&format!("Complete job name: {}", job.name));
        log.checkout(repo_name, run);
        let command = job.step_name().strip_prefix("Run ").unwrap_or("./ci/run.sh");
        log.lines(&format!("##[group]Run {command}\n\x1b[36;1m{command}\x1b[0m"));
        log.lines("shell: /usr/bin/bash -e {0}\n##[endgroup]");
    }
    log.move_to(execution.completed_at.unwrap_or(execution.started_at));
    log.lines(&job.output);
    for error in closing_errors(job) {
        log.lines(&format!("##[error]{error}"));
    }
    if job.ending != Ending::FailedInSetup {
        // The runner writes a log in blocks, and each may open with a byte order mark.
        log.text.push('\u{feff}');
        log.lines("Post job cleanup.\n[command]/usr/bin/git version\ngit version 2.51.0\nCleaning up orphan processes");
    }
    log.text
}

struct Writer {
    text: String,
    second: String,
    ticks: u32,
}

impl Writer {
    fn move_to(&mut self, at: i64) {
        self.second = stamp(at).replace('Z', "");
    }

    fn lines(&mut self, lines: &str) {
        for line in lines.lines() {
            self.ticks = (self.ticks + 137).min(9_999_999);
            self.text += &format!("{}.{:07}Z {line}\n", self.second, self.ticks);
        }
    }

    fn checkout(&mut self, repo_name: &str, run: &Run) {
        self.lines(&format!("##[group]{CHECKOUT}\nwith:\n  repository: {repo_name}\n  token: ***\n##[endgroup]"));
        self.lines(&format!("Syncing repository: {repo_name}\n##[group]Checking out the ref"));
        match (&run.tested_on, run.pull) {
            (Some(base), Some(number)) => {
                let merge = format!("{:.4}{:.3}", run.sha, base);
                self.lines(&format!("[command]/usr/bin/git checkout --force refs/remotes/pull/{number}/merge"));
                self.lines(&format!("HEAD is now at {merge} Merge {} into {base}", run.sha));
            }
            _ => self.lines(&format!("[command]/usr/bin/git checkout --force {}", run.sha)),
        }
        self.lines("##[endgroup]");
    }
}
