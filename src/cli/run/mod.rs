//! `triager run`: wraps a check inside CI, and lets it pass if it fails only in ways that maintainers have waived.
//!
//! Every error here leaves the command's own exit code. While the command passes, nothing is read or asked.

mod child;
mod job;
mod signals;
mod waivers;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Seek, Write};
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use self::child::Visibility;
use self::signals::Signals;
use self::waivers::Authority;
use super::args::{Common, RunArgs};
use super::output;
use super::setup::{runtime, secret as variable};
use crate::model::{Failure, JobKey, RunAlone, Scan, Standing, WrappedFailure, WrappedOutcome};
use crate::report::wrapped as report;
use crate::scan::{self, Scanner};

/// From here on, codes are those of `timeout`, of a shell that could not start something, and of signals.
const FIRST_ABNORMAL_CODE: i32 = 124;
/// For each of the two rounds of questions.
const PATIENCE: Duration = Duration::from_secs(60);
/// More failures than this are no chance, and are not run again.
const MOST_RETRIES: usize = 10;

/// Returns the exit code.
pub fn run(common: &Common, flags: &RunArgs) -> i32 {
    let ran = runtime().and_then(|runtime| {
        let code = runtime.block_on(wrap(common, flags));
        runtime.shutdown_background();
        code
    });
    ran.unwrap_or_else(|error| {
        say(&report::line(&output::in_words(&error)));
        // As a shell has them.
        if error.downcast_ref().is_some_and(|it: &io::Error| it.kind() == ErrorKind::NotFound) { 127 } else { 126 }
    })
}

fn say(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

fn code_of(status: ExitStatus) -> i32 {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        return 128 + signal;
    }
    status.code().unwrap_or(1)
}

async fn wrap(common: &Common, flags: &RunArgs) -> Result<i32> {
    let mut signals = Signals::catch()?;
    let name = flags.command.first().map(|program| program.display().to_string()).unwrap_or_default();
    let ended = child::run(&flags.command, Visibility::Shown, &mut signals).await;
    let ended = ended.with_context(|| format!("cannot start {name}"))?;
    if ended.status.success() {
        return Ok(0);
    }
    let code = code_of(ended.status);
    let outcome = match ended.output {
        _ if signals.has_stopped || !(1..FIRST_ABNORMAL_CODE).contains(&code) => {
            Err(anyhow::anyhow!("the command was stopped, or did not end by itself"))
        }
        Ok(output) => Box::pin(judge(common, flags, output, &mut signals)).await,
        Err(error) => Err(error).context("the output could not be kept"),
    };
    // The empty line ends whatever message the command printed last.
    say(if ended.has_open_line { "\n\n" } else { "\n" });
    match outcome.and_then(|outcome| announce(&outcome, code, ended.has_open_line).map(|()| outcome)) {
        Ok(outcome) if outcome.is_green() => return Ok(0),
        Ok(_) => {}
        Err(error) => say(&report::stays_red(code, &output::in_words(&error))),
    }
    Ok(code)
}

async fn ask<T>(signals: &mut Signals, question: impl Future<Output = Result<T>>) -> Result<T> {
    let answer = tokio::select! {
        answer = tokio::time::timeout(PATIENCE, Box::pin(question)) => answer,
        () = signals.stop() => bail!("triager was stopped"),
    };
    answer.context("no answer came within a minute").flatten().context("the waivers could not be learnt")
}

/// How to read what the command prints.
struct Reading<'a> {
    scanner: &'a Scanner,
    words: Vec<String>,
    job: String,
}

impl Reading<'_> {
    fn scan(&self, output: File) -> Result<Scan> {
        self.scanner.scan_wrapped(&self.words, output, &self.job).context("cannot read the output")
    }

    /// Its output is not shown: the job's log must count each test once.
    async fn run_alone(&self, failure: &Failure, signals: &mut Signals) -> Result<RunAlone> {
        let Some(words) = scan::words_for_one_test(&self.words, failure) else { return Ok(RunAlone::NoCommand) };
        let words: Vec<OsString> = words.into_iter().map(Into::into).collect();
        let Ok(ended) = child::run(&words, Visibility::Hidden, signals).await else { return Ok(RunAlone::NoCommand) };
        if signals.has_stopped {
            bail!("triager was stopped");
        }
        let mut output = ended.output.context("the output of a retry could not be kept")?;
        if ended.status.success() {
            return Ok(if scan::reports_a_pass(failure, &output)? { RunAlone::Passed } else { RunAlone::NothingRan });
        }
        output.rewind()?;
        let is_alike = self.scan(output)?.failures.iter().any(|it| it.family == failure.family);
        Ok(if is_alike { RunAlone::FailedAlike } else { RunAlone::FailedOtherwise })
    }
}

async fn judge(common: &Common, flags: &RunArgs, output: File, signals: &mut Signals) -> Result<WrappedOutcome> {
    let authority = ask(signals, Authority::find(common, flags)).await?;
    let job =
        JobKey { workflow: authority.job.workflow.clone(), name: authority.job.name.clone(), ..JobKey::default() };
    let words = flags.command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let reading = Reading { scanner: &authority.settings.scanner, words, job: job.to_string() };
    let mut scan = reading.scan(output)?;
    let setting = |name: &str| name.strip_prefix('$').map_or_else(|| std::fs::read_to_string(name).ok(), variable);
    scan.stopped_early |= scan.failures.iter().take(MOST_RETRIES).any(|it| scan::is_set_to_fail_fast(it, setting));
    scan.stopped_early |= scan::has_a_later_script(&reading.words, setting);
    let verdict = ask(signals, authority.judge(scan.clone())).await?;

    let is_open = |standing: &Standing| !standing.is_waived();
    let retries = flags.retry && verdict.standings.iter().filter(|it| is_open(it)).count() <= MOST_RETRIES;
    let mut failures = Vec::new();
    for (failure, standing) in scan.failures.iter().zip(verdict.standings) {
        let is_retried = retries && is_open(&standing) && failure.test.is_some();
        let alone = if is_retried { Some(reading.run_alone(failure, signals).await?) } else { None };
        let name = failure.test.clone().unwrap_or_else(|| failure.text.clone());
        failures.push(WrappedFailure { name, family: failure.family, standing, alone });
    }
    Ok(WrappedOutcome { repo: verdict.repo, failures, obstacle: verdict.obstacle })
}

fn announce(outcome: &WrappedOutcome, code: i32, has_open_line: bool) -> Result<()> {
    say(&report::log(outcome, code)?);
    if !outcome.is_green() {
        return Ok(());
    }
    let summary = variable("GITHUB_STEP_SUMMARY");
    if summary.is_some() || variable("GITHUB_ACTIONS").is_some() {
        // A workflow command must start its line.
        let _ = write!(io::stdout(), "{}{}", if has_open_line { "\n" } else { "" }, report::annotations(outcome)?);
    }
    if let Some(path) = summary {
        let text = report::summary(outcome)?;
        let written =
            File::options().create(true).append(true).open(&path).and_then(|mut it| it.write_all(text.as_bytes()));
        written.unwrap_or_else(|error| say(&report::line(&format!("cannot write the summary to {path}: {error}"))));
    }
    Ok(())
}
