//! Has a failed command judged: by the team's server, or else here, by the repository's issues and config.
//!
//! Nothing that bears on the verdict is read from the checkout, which is the change's own.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::job::RunningJob;
use crate::cli::args::{Common, RunArgs};
use crate::cli::checkout;
use crate::cli::server::Server;
use crate::cli::setup::{CONFIG_FILE, Setup, secret as variable};
use crate::config::Settings;
use crate::github::Credentials;
use crate::model::{RepoName, Scan, Standing, Tested, WrappedRun, WrappedVerdict};
use crate::query;
use crate::store::Store;
use crate::sync::{self, SyncContext, freshness};

pub struct Authority {
    repo: RepoName,
    pub job: RunningJob,
    /// Its rules are those that the families in quarantines were made under.
    pub settings: Settings,
    tested: Tested,
    source: WaiverSource,
}

enum WaiverSource {
    /// With GitHub, if the job has a token and gets an answer there.
    Server(Box<Server>, Option<SyncContext>),
    GitHub(SyncContext),
}

impl Authority {
    pub async fn find(common: &Common, flags: &RunArgs) -> Result<Self> {
        let server = flags.server.as_deref().filter(|url| !url.is_empty());
        let server = server.map(str::parse).transpose().map_err(|why| anyhow!("--server: {why}"))?;
        let setup = Setup::without_a_file(common, variable("GITHUB_API_URL"))?.with_server(server);
        let named = setup.settings.config.only_repo().cloned().or_else(|| variable("GITHUB_REPOSITORY")?.parse().ok());
        let repo = named.or_else(checkout::repo).context("no repository is named; pass --repo OWNER/REPO")?;
        let mut job = RunningJob::read(flags)?;
        let github = connect(&setup, &repo).await;
        let (settings, tested, source) = match Server::of(&setup)? {
            Some(server) => {
                let (settings, github) = (server.settings(&repo).await?, github.ok());
                let tested = match &github {
                    Some(c) => job.tested(c).await.ok(),
                    None => None,
                };
                let tested = tested.unwrap_or_else(|| Tested::Unread(job.revision.clone()));
                (settings, tested, WaiverSource::Server(Box::new(server), github))
            }
            None => {
                let mut c = github?;
                c.settings = default_branch_settings(&c, common.config.as_deref()).await?.into();
                let tested = job.tested(&c).await.context("cannot read the change (Pull requests: read)")?;
                (c.settings.as_ref().clone(), tested, WaiverSource::GitHub(c))
            }
        };
        if let WaiverSource::Server(_, Some(c)) | WaiverSource::GitHub(c) = &source
            && flags.job.is_none()
        {
            job.learn_name(c).await;
        }
        Ok(Self { repo, job, settings, tested, source })
    }

    pub async fn judge(&self, mut scan: Scan) -> Result<WrappedVerdict> {
        // No verdict rests on these, and they are most of the bytes.
        for failure in scan.failures.iter_mut().chain(&mut scan.flakes) {
            (failure.context, failure.report, failure.command, failure.reproduce, failure.fix) = Default::default();
        }
        let (failures, RunningJob { workflow, name, .. }) = (scan.failures.len(), &self.job);
        let run = WrappedRun { workflow: workflow.clone(), job: name.clone(), tested: self.tested.clone(), scan };
        let verdict = match &self.source {
            WaiverSource::Server(server, github) => {
                let mut verdict: WrappedVerdict = server.post(&self.repo, "run", &run).await?;
                if let Some(c) = github {
                    self.drop_withdrawn(c, &mut verdict.standings).await;
                }
                verdict
            }
            WaiverSource::GitHub(c) => {
                sync::poll_issues(c).await?;
                c.db(|db| freshness::note_polled(db.store, db.id, db.config(), db.now)).await?;
                let verdict = c.query(|db| query::wrapped::judge(&mut db.reader()?, run, db.now)).await?;
                verdict.context("cannot read the repository's issues (Issues: read)")?
            }
        };
        ensure!(verdict.standings.len() == failures, "the answer is about another run");
        Ok(verdict)
    }

    /// The server knows the issues as of its last look. Where GitHub gives no answer, its word stands.
    async fn drop_withdrawn(&self, c: &SyncContext, standings: &mut [Standing]) {
        let watched = self.settings.config.verdicts.labels.watched();
        let is_watched = |label: &String| watched.iter().any(|it| it.eq_ignore_ascii_case(label));
        for issue in standings.iter().filter_map(Standing::waiving_issue).collect::<std::collections::BTreeSet<_>>() {
            let Ok(found) = c.api.issue(issue).await else { continue };
            if !found.is_some_and(|it| it.issue.closed_at.is_none() && it.issue.labels.iter().any(is_watched)) {
                let by_it = standings.iter_mut().filter(|it| it.waiving_issue() == Some(issue));
                by_it.for_each(|it| *it = Standing::Withdrawn { issue });
            }
        }
    }
}

async fn connect(setup: &Setup, repo: &RepoName) -> Result<SyncContext> {
    let token = variable("GITHUB_TOKEN").or_else(|| variable("GH_TOKEN"));
    let token = token.context("there is nobody to ask; set GITHUB_TOKEN in the step's `env`, or pass --server")?;
    setup.sync_context(&setup.connect_to(Store::scratch()?, Credentials::token(&token)?)?, repo).await
}

async fn default_branch_settings(c: &SyncContext, named: Option<&Path>) -> Result<Settings> {
    let path = named.map_or(CONFIG_FILE.into(), |path| path.to_string_lossy().replace('\\', "/"));
    let place = format!("{path} on {}", c.repo.default_branch);
    let text = c.api.file(path.trim_start_matches("./")).await;
    let text = match text.with_context(|| format!("cannot read {place} (Contents: read)"))? {
        None if named.is_some() => bail!("there is no {place}; --config names a file of the default branch"),
        text => text.unwrap_or_default(),
    };
    Ok(Settings::parse(text.trim_start_matches('\u{feff}'), &place)?.for_repo(&c.repo.name))
}
