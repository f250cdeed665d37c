//! `triager mcp`: answers from the team's server if there is one, and otherwise from GitHub and the database here.
//! It never writes to that database.

use anyhow::{Context, Result};
use serde_json::Value;
use tokio::sync::OnceCell;

use super::live::{self, Searched};
use super::server::Server;
use super::setup::{Setup, runtime};
use super::target::Target;
use super::{checkout, verdict};
use crate::github::{self, Need};
use crate::mcp::{self, Question, ToolAnswer, Topic};
use crate::model::RepoName;
use crate::report;
use crate::sync::{self, Connection, Freshness, HistoryReach};

/// The history that one call fetches where there is no database. The next call goes on from there.
const HISTORY_REQUESTS: u64 = 200;

const PARTIAL: &str = "Only recent history was read, so a rare flake may be missing or show as real.";
const OFFLINE: &str = "There is no GitHub token, so this is from the database alone and may be out of date.";

pub fn mcp(setup: Setup) -> Result<()> {
    let (server, runtime) = (Server::of(&setup)?, runtime()?);
    let served = runtime.block_on(mcp::serve(Sources { setup, server, connection: OnceCell::new() }));
    // A read of standard input cannot be cancelled, and must not hold up the exit.
    runtime.shutdown_background();
    served
}

struct Sources {
    setup: Setup,
    server: Option<Server>,
    /// Kept between calls, so that nothing is fetched twice.
    connection: OnceCell<Connection>,
}

impl mcp::Answerer for Sources {
    async fn ask(&self, question: &Question) -> Result<ToolAnswer> {
        if let Some(server) = &self.server {
            return Ok(ToolAnswer { data: ask_server(server, question).await?, caveat: None });
        }
        let stored = || tokio::task::block_in_place(|| self.ask_database(question));
        let must_be_current = matches!(question.topic, Topic::Verdict { .. } | Topic::Breakages { .. });
        if !must_be_current && let Some(data) = stored()? {
            return Ok(ToolAnswer { data, caveat: None });
        }
        match self.connect().await {
            Ok(connection) => Box::pin(self.ask_github(connection, question)).await,
            Err(error) => stored()?.map(|data| ToolAnswer { data, caveat: Some(OFFLINE) }).ok_or(error),
        }
    }

    fn own_repo(&self) -> Option<RepoName> {
        self.setup.repo()
    }

    async fn own_pull(&self, repo: &RepoName) -> Result<u32> {
        if let Some(server) = &self.server {
            return verdict::pull_of_checkout(server, repo).await;
        }
        let stored = || {
            let Some(((store, id, _), head)) = self.setup.read_stored(repo)?.zip(checkout::head()) else {
                return Ok(None);
            };
            anyhow::Ok(store.pulls().head_with_sha(id, &head)?.map(|head| head.pr))
        };
        match self.connect().await {
            Ok(connection) => {
                let c = self.setup.sync_context(connection, repo).await?;
                Ok(Box::pin(live::pull_of_checkout(&c)).await?.pull.number)
            }
            Err(error) => tokio::task::block_in_place(stored)?.ok_or(error),
        }
    }
}

impl Sources {
    async fn connect(&self) -> Result<&Connection> {
        let connect = async || {
            let credentials = self.setup.credentials()?;
            self.setup.connect_to(self.setup.copy_of_store()?, credentials)
        };
        self.connection.get_or_try_init(connect).await
    }

    fn ask_database(&self, Question { repo, topic }: &Question) -> Result<Option<Value>> {
        let Some((store, id, settings)) = self.setup.read_stored(repo)? else { return Ok(None) };
        store.read_transaction(|| mcp::from_store(&store, id, &settings, self.setup.clock.now(), topic))
    }

    async fn ask_github(&self, connection: &Connection, Question { repo, topic }: &Question) -> Result<ToolAnswer> {
        let c = self.setup.sync_context(connection, repo).await?;
        let caveat = |reach| (reach == HistoryReach::Partial).then_some(PARTIAL);
        let (reach, missing) = match topic {
            Topic::Verdict { pr } => {
                let (judgement, reach) = live::judge(&c, &Target::Pull(None, *pr), &mut Searched::default()).await?;
                return Ok(ToolAnswer {
                    data: serde_json::to_value(report::json::report(&judgement))?,
                    caveat: caveat(reach),
                });
            }
            Topic::Log { sha, .. } => {
                let known = c.db_with(sha, |db, start| db.store.commits().find_sha(db.id, start)).await?;
                sync::collect_commit(&c, known.as_ref().unwrap_or(sha), Freshness::Latest).await?;
                (HistoryReach::Whole, "that commit has no such failed job with a log")
            }
            Topic::Breakages { branch } => {
                let missing = "there is no such branch";
                match Box::pin(sync::collect_branch(&c, branch)).await {
                    Err(error) if matches!(error.downcast_ref(), Some(github::Error::NotFound(_))) => {
                        anyhow::bail!(missing)
                    }
                    reach => (reach?, missing),
                }
            }
            Topic::Occurrences { .. } | Topic::Flakes { .. } => {
                tokio::try_join!(
                    sync::poll_pulls(&c),
                    sync::poll_issues(&c),
                    sync::list_branch(&c, &c.repo.default_branch)
                )?;
                let may_go_on = |_| c.requests() < HISTORY_REQUESTS && c.api.can_afford(Need::Spare);
                let reach = sync::fill_history(&c, c.now() - c.config().poll.history, &may_go_on).await?;
                (reach, "no such failure is in the history that was read; take its signature from a verdict")
            }
        };
        let topic = topic.clone();
        let data = c.query(move |db| mcp::from_store(db.store, db.id, db.settings, db.now, &topic));
        Ok(ToolAnswer { data: data.await?.context(missing)?, caveat: caveat(reach) })
    }
}

async fn ask_server(server: &Server, Question { repo, topic }: &Question) -> Result<Value> {
    let (path, query, list) = match topic {
        Topic::Verdict { pr } => (format!("pull/{pr}"), Vec::new(), None),
        Topic::Log { sha, job, source, range } => {
            let numbers = [("from", range.from), ("line", range.around), ("lines", Some(range.lines))];
            let fields = numbers.map(|(name, number)| (name, number.map(|it| it.to_string())));
            let fields = fields.into_iter().chain([("source", source.clone())]);
            (format!("commit/{sha}/log/{job}"), fields.filter_map(|(name, value)| Some((name, value?))).collect(), None)
        }
        Topic::Occurrences { signature, limit } => {
            (format!("failure/{signature}"), Vec::new(), Some(("occurrences", *limit)))
        }
        Topic::Breakages { branch } => (format!("branch/{branch}"), Vec::new(), None),
        Topic::Flakes { limit } => ("flakes".to_owned(), Vec::new(), Some(("flakes", *limit))),
    };
    let mut data: Value = server.get(repo, &path, &query).await?.0;
    if let Some((name, limit)) = list
        && let Some(Value::Array(items)) = data.get_mut(name)
    {
        items.truncate(limit);
    }
    Ok(data)
}
