//! One command as it is stored, with how far it has come.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::model::{Action, ActionKind, JobId, Sha, Time};
use crate::query::Judgement;
use crate::report::{self, Reply};
use crate::sync::commands::{Command, Merge};
use crate::sync::{self, Records, SyncContext};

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
    /// `sent` once a request may have reached GitHub.
    Rebasing {
        sha: Sha,
        sent: bool,
    },
    Replying(Reply),
    Done,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RetryPlan {
    pub sha: Sha,
    pub reruns: Vec<PlannedRerun>,
    /// The answer about the first that was refused. It is given once the others have been dealt with.
    pub refusal: Option<Reply>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum PlannedRerun {
    Run(RunRerun),
    Build(BuildRerun),
}

impl PlannedRerun {
    pub fn mark_sent(&mut self) {
        let (Self::Run(RunRerun { sent, .. }) | Self::Build(BuildRerun { sent, .. })) = self;
        *sent = true;
    }

    /// What is recorded once it has started.
    pub fn actions(self) -> Vec<ActionKind> {
        match self {
            Self::Run(RunRerun { run, attempt, jobs, .. }) => vec![ActionKind::Retry { run: Some(run), attempt, jobs }],
            Self::Build(BuildRerun { run, jobs, .. }) => jobs
                .into_iter()
                .map(|(_, name, attempt)| ActionKind::Retry { run, attempt, jobs: vec![name] })
                .collect(),
        }
    }
}

/// How asking for one re-run went.
pub enum RerunProgress {
    Started,
    /// Somebody else has run it again.
    Needless,
    Waiting,
    Refused(Reply),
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
pub struct RunRerun {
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
    /// The id of the merge that GitHub is carrying out in the background.
    pub pending: Option<String>,
}

impl Invocation {
    pub fn save(&self, db: &Records) -> Result<()> {
        db.store.commands().save(db.id, self.key, self.at, self.stage == Stage::Done, self)
    }

    pub async fn advance(&mut self, c: &SyncContext, stage: Stage) -> Result<()> {
        self.stage = stage;
        c.db_with(self, |db, invocation| invocation.save(db)).await
    }

    pub fn record(&self, db: &Records, sha: Sha, kind: ActionKind) -> Result<()> {
        sync::save_action(db, &Action { pr: self.pr, sha, at: self.at, by: self.by.clone(), kind })?;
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

    /// An earlier try may have posted it and lost the answer, so it is looked for first.
    pub async fn comment_once(&self, c: &SyncContext, on: u32, reply: &Reply) -> Result<()> {
        let (marker, login) = (report::reply_marker(self.key.0, self.key.1), c.api.login().await?);
        let comments = c.api.comments_on(on).await?;
        if comments.iter().any(|comment| comment.is_by(&login) && comment.body.trim_end().ends_with(&marker)) {
            return Ok(());
        }
        match c.api.create_comment(on, &report::reply(reply, &c.repo, c.config(), &marker)?).await {
            // The conversation is locked, so there is nobody to tell.
            Err(error) if error.is_denied() => Ok(()),
            created => Ok(created.map(drop)?),
        }
    }

    /// A verdict on what GitHub has now.
    pub async fn judge_afresh(&self, c: &SyncContext) -> Result<Judgement> {
        let pr = self.pr;
        if let Some(watch) = c.db(move |db| db.watch(pr)).await? {
            c.fetched.expect_news(&watch.head);
        }
        sync::collect_pull(c, pr).await?;
        self.judge_stored(c).await
    }

    pub async fn judge_stored(&self, c: &SyncContext) -> Result<Judgement> {
        let pr = self.pr;
        c.query(move |db| db.judge(pr)).await?.context("the pull request has no head")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Store;
    use crate::store::tests::{RELEASES, unpack_release};

    #[test]
    fn a_retry_that_was_under_way_in_the_second_format_goes_on() {
        let folder = tempfile::tempdir().unwrap();
        let path = unpack_release(&folder, RELEASES[1]);
        let record = r#"{"key":[9,0],"pr":7,"by":"dev-1","at":"2026-03-02T12:00:00Z","command":"retry","stage":{"retrying":{
            "sha":"abc","reruns":[{"run":4,"attempt":1,"jobs":["ci / test"],"only":null,"sent":true}],"refusal":"too old",
            "builds":[{"run":null,"jobs":[[5,"unit",2]],"sent":false}],"build_refusal":null}}}"#;
        let insert = "INSERT INTO commands VALUES (1, 9, 0, 0, 0, ?)";
        rusqlite::Connection::open(&path).unwrap().execute(insert, [record]).unwrap();
        let store = Store::open(&path).unwrap();
        let open: Vec<Invocation> = store.commands().open(store.repos().all().unwrap()[0].0).unwrap();
        let run = RunRerun { run: 4, attempt: 1, jobs: vec!["ci / test".into()], only: None, sent: true };
        let build = BuildRerun { run: None, jobs: vec![(JobId(5), "unit".into(), 2)], sent: false };
        let reruns = vec![PlannedRerun::Run(run), PlannedRerun::Build(build)];
        let plan =
            RetryPlan { sha: "abc".parse().unwrap(), reruns, refusal: Some(Reply::GitHubRefused("too old".into())) };
        assert_eq!(open[0].stage, Stage::Retrying(plan));
    }
}
