//! `triager classify` for a pull request: asks GitHub or the team's server, once or until CI has ended.

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::args::{Format, WatchArgs};
use super::live::{self, Searched};
use super::server::Server;
use super::setup::{Setup, runtime};
use super::target::{Target, host_of};
use super::{checkout, output};
use crate::http;
use crate::model::{Gap, Reason, RepoName, Sha, Span, State, Status};
use crate::report::{self, count};
use crate::sync::{Connection, HistoryReach};

const DEFAULT_INTERVAL: Span = Span(30);
/// A log often comes a little after its job has ended, so an incomplete report is asked for this many times.
const PATIENCE: usize = 4;
const UNDECIDED: u8 = 3;

/// The part of a report's JSON that says where it stands.
#[derive(Deserialize)]
struct Progress {
    pr: Option<u32>,
    sha: Sha,
    status: Status,
    passed: usize,
    jobs: Vec<JobProgress>,
    #[serde(default)]
    gaps: Vec<Gap>,
    /// The report as text, from a server that was asked for it.
    rendered: Option<String>,
}

#[derive(Deserialize)]
struct JobProgress {
    state: State,
    reason: Option<String>,
    source: Option<String>,
}

impl Progress {
    /// Whether asking again may bring more. Other CI systems' logs are often never read.
    fn awaits_data(&self) -> bool {
        let lacks_log = |job: &JobProgress| job.source.is_none() && job.reason.as_deref() == Some(Reason::NoLog.name());
        self.gaps.iter().any(Gap::is_temporary) || self.jobs.iter().any(lacks_log)
    }

    fn count(&self, state: State) -> usize {
        self.jobs.iter().filter(|job| job.state == state).count()
    }
}

struct Report {
    progress: Progress,
    output: String,
    reach: HistoryReach,
    /// No job will start that has not yet.
    is_closed: bool,
}

enum Judge {
    Server(Box<Server>),
    GitHub { connection: Box<Connection>, searched: Searched },
}

struct Asker<'a> {
    setup: &'a Setup,
    repo: RepoName,
    target: Target,
    source: Judge,
}

pub fn classify(setup: &Setup, target: Target, watch: &WatchArgs) -> Result<u8> {
    let repo = setup.repo_of(&target)?;
    // The server knows commits, and not which of them a run tested.
    let server = Server::of(setup)?.filter(|_| matches!(target, Target::Checkout | Target::Pull(..)));
    let (source, _lock) = match server {
        Some(server) => (Judge::Server(Box::new(server)), None),
        None => {
            let (connection, lock) = live::connect(setup, &repo)?;
            (Judge::GitHub { connection: Box::new(connection), searched: Searched::default() }, lock)
        }
    };
    let (mut asker, mut latest) = (Asker { setup, repo, target, source }, None);
    let in_time = runtime()?.block_on(async {
        let work = Box::pin(asker.follow(watch, &mut latest));
        match watch.timeout {
            Some(limit) => tokio::time::timeout(limit.0.duration(), work).await.ok().transpose(),
            None => work.await.map(Some),
        }
    })?;
    if let Some(limit) = watch.timeout.filter(|_| in_time.is_none()) {
        output::remark(&format!("Gave up waiting after {}.", limit.0.in_words()));
    }
    let Some(Report { progress, output, reach, .. }) = latest else { return Ok(UNDECIDED) };
    output::print(&output)?;
    if reach == HistoryReach::Partial {
        output::remark("Only recent history was read, so a flake may show as yours. --server or --db gives more.");
    }
    let is_this_checkout = || checkout::repo().is_some_and(|here| here.is(asker.repo.as_str()));
    if let Some(head) = checkout::head().filter(|head| *head != progress.sha && is_this_checkout()) {
        let (judged, head) = (progress.sha.short(), head.short());
        output::remark(&format!("Warning: this verdict is on {judged}, but HEAD here is {head}."));
    }
    let is_open = in_time.is_none() || progress.gaps.contains(&Gap::OUTDATED);
    Ok(if is_open && progress.status != Status::Real { UNDECIDED } else { output::exit_code(progress.status) })
}

impl Asker<'_> {
    /// Each report goes to `latest`, so that a time-out leaves the last one there.
    async fn follow(&mut self, watch: &WatchArgs, latest: &mut Option<Report>) -> Result<()> {
        let report = latest.insert(self.ask().await?);
        if !watch.watch {
            return Ok(());
        }
        let (spinner, mut patience) = (output::spinner(), PATIENCE);
        loop {
            let progress = &report.progress;
            let running = progress.count(State::Pending);
            let has_ended = running == 0 && (progress.status != Status::Pending || report.is_closed);
            patience = if has_ended { patience.saturating_sub(1) } else { PATIENCE };
            let is_whole = patience == 0 || !progress.awaits_data();
            if (has_ended && is_whole) || (watch.fail_fast && progress.status == Status::Real) {
                return Ok(());
            }
            let (sha, failed) = (progress.sha.short(), progress.count(State::Failed));
            spinner.set_message(format!(
                "{sha}: {} running, {} passed, {failed} failed",
                count(running, "job"),
                progress.passed
            ));
            self.setup.clock.sleep(watch.interval.map_or(DEFAULT_INTERVAL, |it| it.0).duration()).await;
            match self.ask().await {
                Ok(next) if next.progress.sha != progress.sha => {
                    spinner
                        .suspend(|| output::remark(&format!("Following the new push, {}.", next.progress.sha.short())));
                    *report = next;
                }
                Ok(next) => *report = next,
                Err(error) if error.downcast_ref().is_some_and(http::Error::may_pass) => {
                    spinner.suspend(|| output::complain(&error.context("trying again")))
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn ask(&mut self) -> Result<Report> {
        let (setup, repo, target) = (self.setup, &self.repo, &self.target);
        let report = match &mut self.source {
            Judge::Server(server) => ask_server(server, repo, target, setup.format).await?,
            Judge::GitHub { connection, searched } => {
                let c = setup.sync_context(connection, repo).await?;
                let site = host_of(&c.repo.url(format_args!("")).parse()?);
                if let Some(host) = target.place().and_then(|place| place.host.as_ref()) {
                    let api = c.config().github.api_url.as_str();
                    ensure!(
                        *host == site,
                        "that URL is on {host}, but the API at {api} serves {repo} on {site}; pass the right --api-url"
                    );
                }
                let (judgement, reach) = Box::pin(live::judge(&c, target, searched)).await?;
                Report {
                    progress: serde_json::from_value(serde_json::to_value(report::json::report(&judgement))?)?,
                    output: output::judgement_text(&judgement, c.config(), setup.format)?,
                    reach,
                    is_closed: judgement.facts.change.is_some_and(|change| change.pull.closed_at.is_some()),
                }
            }
        };
        // Checking out another branch meanwhile changes nothing.
        if let (Target::Checkout, Some(pr)) = (target, report.progress.pr) {
            self.target = Target::Pull(None, pr);
        }
        Ok(report)
    }
}

pub async fn pull_of_checkout(server: &Server, repo: &RepoName) -> Result<u32> {
    #[derive(Deserialize)]
    struct Found {
        pr: u32,
    }
    let here = [checkout::head().map(|it| ("sha", it.to_string())), checkout::branch().map(|it| ("branch", it.name))];
    let found = server.get::<Found>(repo, "pull", &Vec::from_iter(here.into_iter().flatten())).await;
    Ok(found.context("cannot find this checkout's pull request")?.0.pr)
}

async fn ask_server(server: &Server, repo: &RepoName, target: &Target, format: Format) -> Result<Report> {
    let pr = if let Target::Pull(_, pr) = target { *pr } else { pull_of_checkout(server, repo).await? };
    let render = match format {
        Format::Text => vec![("render", "text".to_owned())],
        Format::Markdown => vec![("render", "markdown".to_owned())],
        Format::Json => Vec::new(),
    };
    let (mut progress, json) = server.get::<Progress>(repo, &format!("pull/{pr}"), &render).await?;
    let output = match progress.rendered.take() {
        _ if format == Format::Json => output::safe_json_line(json.replace(['\n', '\r', '\t'], "")),
        Some(text) => text.lines().map(|line| report::printable(line, usize::MAX) + "\n").collect(),
        None => bail!("the server sent no text of the report"),
    };
    Ok(Report { progress, output, reach: HistoryReach::Whole, is_closed: false })
}
