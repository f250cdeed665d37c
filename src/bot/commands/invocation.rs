//! One command as it is stored, with how far it has come. Records of earlier versions must still parse.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::model::{Action, ActionKind, JobId, Sha, Time};
use crate::query::Judgement;
use crate::report::Reply;
use crate::sync::commands::{Command, Merge};
use crate::sync::{Collector, Records};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Invocation {
    /// The comment's id and the command's place in it. For an automatic retry: minus the id of the run, or of a build's job, and its attempt.
    pub key: (i64, u32),
    pub pr: u32,
    /// Absent for an automatic retry.
    pub by: Option<String>,
    pub at: Time,
    pub command: Command,
    pub stage: Stage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    New,
    Acknowledged,
    Retrying(RetryPlan),
    Merging(MergePlan),
    Replying(Reply),
    Done,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RetryPlan {
    pub sha: Sha,
    pub reruns: Vec<Rerun>,
    /// Why GitHub refused the first run that it refused. It is passed on once the others have been dealt with.
    pub refusal: Option<String>,
    /// Those in other CI systems.
    #[serde(default)]
    pub builds: Vec<BuildRerun>,
    /// The answer about the first of them that was not run again.
    pub build_refusal: Option<Reply>,
}

impl RetryPlan {
    pub fn new(sha: Sha, reruns: Vec<Rerun>, builds: Vec<BuildRerun>) -> Self {
        Self { sha, reruns, refusal: None, builds, build_refusal: None }
    }
}

/// Jobs of one build.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BuildRerun {
    pub run: Option<i64>,
    /// Each with its name, as `workflow / name`, and the attempt that failed.
    pub jobs: Vec<(JobId, String, u32)>,
    /// A request may have reached the system.
    pub sent: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rerun {
    pub run: i64,
    /// The attempt that failed. Once the run is past it, it has been re-run.
    pub attempt: u32,
    /// As `workflow / name`.
    pub jobs: Vec<String>,
    /// The name of the one job to re-run, where others that failed must not be.
    pub only: Option<String>,
    /// A request may have reached GitHub.
    pub sent: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MergePlan {
    pub sha: Sha,
    pub target: String,
    pub how: Merge,
    /// Once a request may have reached GitHub: the jobs that were not green then.
    pub sent_over: Option<Vec<String>>,
}

impl Invocation {
    pub fn save(&self, db: &Records) -> Result<()> {
        db.store.commands().save(db.id, self.key, self.at, self.stage == Stage::Done, self)
    }

    pub async fn advance(&mut self, c: &Collector, stage: Stage) -> Result<()> {
        self.stage = stage;
        c.db_with(self, |db, invocation| invocation.save(db)).await
    }

    pub fn record(&self, db: &Records, sha: Sha, kind: ActionKind) -> Result<()> {
        db.save_action(&Action { pr: self.pr, sha, at: self.at, by: self.by.clone(), kind })?;
        db.store.watches().mark_due(db.id, self.pr)
    }

    /// Nobody is waiting for an answer to an automatic retry.
    pub fn refusal(&self, reply: Reply) -> Stage {
        if self.by.is_some() { Stage::Replying(reply) } else { Stage::Done }
    }

    /// Whether its next step needs nothing of the pull request, and so need not wait for earlier commands there.
    pub fn is_immediate(&self) -> bool {
        self.stage == Stage::New || matches!(self.command, Command::Help | Command::Invalid(_))
    }

    /// A verdict on what GitHub has now.
    pub async fn judge_afresh(&self, c: &Collector) -> Result<Judgement> {
        let pr = self.pr;
        if let Some(watch) = c.db(move |db| db.watch(pr)).await? {
            c.expect_news(&watch.head);
        }
        c.collect_pull(pr).await?;
        self.judge_stored(c).await
    }

    pub async fn judge_stored(&self, c: &Collector) -> Result<Judgement> {
        let pr = self.pr;
        c.db(move |db| db.judge(pr)).await?.context("the pull request has no head")
    }
}
