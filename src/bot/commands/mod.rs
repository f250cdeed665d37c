//! Commands from comments, and automatic retries. Each is an invocation that is stored before it is acted on and moves
//! through stages, so that a restart neither loses it nor repeats it.

mod merge;
mod parse;
mod retry;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use parse::{Command, commands};
pub use retry::plan_retries;

use super::collect::changes::OVERLAP;
use super::collect::{Collector, tolerate};
use crate::github::{self, Comment, PullInfo};
use crate::model::{Action, ActionKind, AsOf, Class, Sha, Span, Time};
use crate::query::{self, Judgement};
use crate::report::{self, Reply};
use crate::store::Watch;

const CURSOR: &str = "comments_read";
const REFRESH_GAP: Span = Span::MINUTE.times(2);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Invocation {
    /// The comment's id and the command's place in it. For an automatic retry: minus the run's id, and its attempt.
    key: (i64, u32),
    pr: u32,
    /// Absent for an automatic retry.
    by: Option<String>,
    at: Time,
    command: Command,
    stage: Stage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stage {
    New,
    Acknowledged,
    Retrying(retry::Plan),
    Merging(merge::Plan),
    Replying(Reply),
    Done,
}

/// Where the list of comments has been read to, and where the bot's duty begins.
#[derive(Serialize, Deserialize)]
struct Cursor {
    read: Time,
    first_start: Time,
    /// The newest comment at the first start. Timestamps are too coarse to tell for that very second.
    last_before_start: i64,
}

/// Marks the first start, before a first cycle that may be long or may fail. Later commands count.
pub async fn record_start_time(c: &Collector<'_>) -> Result<()> {
    if c.config.commands.enabled && c.store.state().get::<Cursor>(c.id, CURSOR)?.is_none() {
        tolerate("commands", read_commands(c).await)?;
    }
    Ok(())
}

/// Reads new commands and takes every open invocation as far as it goes. Returns the pull requests that it touched.
pub async fn run_commands(c: &Collector<'_>, read_comments: bool) -> Result<Vec<u32>> {
    if read_comments && c.config.commands.enabled {
        tolerate("commands", read_commands(c).await)?;
    }
    let mut touched = Vec::new();
    for mut invocation in c.store.commands().open::<Invocation>(c.id)? {
        if !c.config.post {
            tracing::info!(repo = %c.repo.name, pr = invocation.pr, "a command is waiting for --post");
            if is_expired(c, &invocation) {
                invocation.advance(c, Stage::Done)?;
            }
            continue;
        }
        let (pr, before) = (invocation.pr, invocation.stage.clone());
        tolerate(format_args!("a command on {}#{pr}", c.repo.name), carry_out(c, &mut invocation).await)?;
        if invocation.stage != before
            && !touched.contains(&pr)
            && c.store.watches().get(c.id, pr)?.is_some_and(|watch| watch.due)
        {
            touched.push(pr);
        }
    }
    Ok(touched)
}

async fn read_commands(c: &Collector<'_>) -> Result<()> {
    let (now, known) = (c.now(), c.store.state().get::<Cursor>(c.id, CURSOR)?);
    let since = known.as_ref().map_or(now, |cursor| cursor.read - OVERLAP);
    let Some(mut comments) = c.if_allowed("reading commands", c.api.comments_since(since)).await? else {
        return Ok(());
    };
    comments.sort_by_key(|comment| comment.id);
    let last_before_start = comments.last().map_or(0, |comment| comment.id);
    let cursor = known.unwrap_or(Cursor { read: now, first_start: now, last_before_start });
    let mut read = now;
    for comment in comments {
        let is_new = comment.id > cursor.last_before_start
            && comment.created_at >= c.horizon().max(cursor.first_start - OVERLAP);
        if is_new
            && comment.created_at == comment.updated_at
            && !comment.by_bot
            && !c.store.commands().contains(c.id, (comment.id, 0))?
        {
            // One that cannot be taken holds up no other, and is met again until it has expired.
            if tolerate(format_args!("comment {}", comment.id), store_commands(c, &comment).await)?.is_none() {
                read = read.min(comment.created_at.max(now - c.config.commands.expire_after));
            }
        }
    }
    c.store.state().set(c.id, CURSOR, &Cursor { read, ..cursor })
}

async fn store_commands(c: &Collector<'_>, comment: &Comment) -> Result<()> {
    if !comment.body.contains(['/', '@']) {
        return Ok(());
    }
    let login = c.api.login().await?;
    // With a personal token the bot shares its login with a person, whose commands count. Its own text does not.
    let is_own = comment.author.eq_ignore_ascii_case(&login) && report::is_marked(&comment.body);
    let commands = commands(&comment.body, &login);
    if is_own || commands.is_empty() {
        return Ok(());
    }
    if c.store.pulls().get(c.id, comment.number, AsOf::Latest)?.is_none() {
        match c.api.pull(comment.number).await {
            // It is an issue.
            Err(github::Error::NotFound(_)) => return Ok(()),
            info => c.note_pull(&info?)?,
        }
    }
    // A database restored from a backup has forgotten what it did since; the reaction has not.
    let stage = if c.api.has_acknowledged(comment.id).await? { Stage::Done } else { Stage::New };
    c.store.atomically(|| {
        commands.into_iter().zip(0..).try_for_each(|(command, line)| {
            let (by, at) = (Some(comment.author.clone()), comment.created_at);
            Invocation { key: (comment.id, line), pr: comment.number, by, at, command, stage: Stage::New }
                .advance(c, stage.clone())
        })
    })
}

impl Invocation {
    fn advance(&mut self, c: &Collector, stage: Stage) -> Result<()> {
        self.stage = stage;
        c.store.commands().save(c.id, self.key, self.at, self.stage == Stage::Done, self)
    }

    fn record(&self, c: &Collector, sha: &Sha, kind: ActionKind) -> Result<()> {
        c.store
            .pulls()
            .save_action(c.id, &Action { pr: self.pr, sha: sha.clone(), at: self.at, by: self.by.clone(), kind })?;
        c.store.watches().mark_due(c.id, self.pr)?;
        c.store.fetches().note_changed(c.id, sha)
    }

    /// Nobody is waiting for an answer to an automatic retry.
    fn refusal(&self, reply: Reply) -> Stage {
        if self.by.is_some() { Stage::Replying(reply) } else { Stage::Done }
    }
}

fn is_expired(c: &Collector, invocation: &Invocation) -> bool {
    c.now() - invocation.at > c.config.commands.expire_after
}

/// Stops when the invocation is done or must wait.
async fn carry_out(c: &Collector<'_>, invocation: &mut Invocation) -> Result<()> {
    loop {
        let next = match invocation.stage.clone() {
            Stage::Done => return Ok(()),
            // A command whose comment has been deleted is withdrawn.
            Stage::New => match c.if_allowed("reacting to commands", c.api.acknowledge(invocation.key.0)).await? {
                Some(false) => Stage::Done,
                _ => Stage::Acknowledged,
            },
            Stage::Replying(reply) => answer(c, invocation, &reply).await.map(|()| Stage::Done)?,
            _ if is_expired(c, invocation) => invocation.refusal(Reply::Expired),
            Stage::Acknowledged => begin(c, invocation).await?,
            Stage::Retrying(plan) => retry::resume(c, invocation, plan).await?,
            Stage::Merging(plan) => merge::resume(c, invocation, plan).await?,
        };
        if next == invocation.stage {
            return Ok(());
        }
        invocation.advance(c, next)?;
    }
}

/// An earlier try may have posted it and lost the answer, so it is looked for first.
async fn answer(c: &Collector<'_>, invocation: &Invocation, reply: &Reply) -> Result<()> {
    let marker = report::reply_marker(invocation.key.0, invocation.key.1);
    if c.api.own_comments(invocation.pr).await?.iter().any(|comment| comment.body.trim_end().ends_with(&marker)) {
        return Ok(());
    }
    match c.api.create_comment(invocation.pr, &report::reply(reply, &c.repo, c.config, &marker)).await {
        // The conversation is locked, so there is nobody to tell.
        Err(error) if error.is_denied() => Ok(()),
        created => Ok(created.map(drop)?),
    }
}

/// Checks who gave a command, and does what needs no waiting.
async fn begin(c: &Collector<'_>, invocation: &Invocation) -> Result<Stage> {
    match &invocation.command {
        Command::Help => return Ok(Stage::Replying(Reply::Help)),
        Command::Invalid(reply) => return Ok(Stage::Replying(reply.clone())),
        Command::Merge(_) if !c.config.commands.merge => return Ok(Stage::Replying(Reply::MergingIsOff)),
        _ => {}
    }
    let info = current_pull(c, invocation.pr).await?;
    if info.pull.closed_at.is_some() {
        return Ok(Stage::Replying(Reply::Closed));
    }
    let by = invocation.by.as_deref().unwrap_or_default();
    let is_author = info.pull.author.as_deref().is_some_and(|author| author.eq_ignore_ascii_case(by));
    if !(invocation.command == Command::Refresh || invocation.command == Command::Retry && is_author) {
        match c.if_allowed("asking who has write access", c.api.can_write(by)).await? {
            Some(true) => {}
            Some(false) if invocation.command == Command::Retry => {
                return Ok(Stage::Replying(Reply::NeedsAuthorOrWriteAccess));
            }
            Some(false) => return Ok(Stage::Replying(Reply::NeedsWriteAccess)),
            None => return Ok(Stage::Replying(Reply::RightsUnknown)),
        }
    }
    match &invocation.command {
        Command::Retry => retry::begin(c, &info).await,
        Command::Merge(how) => merge::begin(c, invocation, &info, how).await,
        Command::Mark { job, class, reason } => mark(c, invocation, job, *class, reason).await,
        _ => refresh(c, invocation).await,
    }
}

/// The pull request as GitHub has it now.
async fn current_pull(c: &Collector<'_>, pr: u32) -> Result<PullInfo> {
    let info = c.api.pull(pr).await?;
    c.note_pull(&info)?;
    Ok(info)
}

/// A verdict on what GitHub has now.
async fn judge_afresh(c: &Collector<'_>, pr: u32) -> Result<Judgement> {
    if let Some(watch) = c.store.watches().get(c.id, pr)? {
        c.expect_news(&watch.head);
    }
    c.collect_pull(pr).await?;
    judge_stored(c, pr)
}

fn judge_stored(c: &Collector, pr: u32) -> Result<Judgement> {
    let at = c.moment_for(pr)?;
    query::pull(&mut c.reader()?, pr, at)?.ok_or_else(|| anyhow::anyhow!("the pull request has no head"))
}

async fn refresh(c: &Collector<'_>, invocation: &Invocation) -> Result<Stage> {
    let Some(watch) = c.store.watches().get(c.id, invocation.pr)? else { return Ok(Stage::Done) };
    if watch.refreshed_at.is_some_and(|last| last != invocation.at && invocation.at - last < REFRESH_GAP) {
        return Ok(Stage::Replying(Reply::RefreshedJustNow));
    }
    c.store.watches().save(c.id, &Watch { refreshed_at: Some(invocation.at), due: true, ..watch })?;
    c.poll_issues().await?;
    judge_afresh(c, invocation.pr).await.map(|_| Stage::Done)
}

async fn mark(c: &Collector<'_>, invocation: &Invocation, name: &str, class: Class, reason: &str) -> Result<Stage> {
    let judgement = judge_afresh(c, invocation.pr).await?;
    // A failure that came after the comment cannot be the one that it meant.
    let named = judgement
        .verdict
        .failed()
        .filter(|it| it.job.key.is_called(name) && it.job.completed_at <= Some(invocation.at));
    let mut names: Vec<String> = named.map(|it| it.job.key.to_string()).collect();
    names.sort();
    names.dedup();
    match &names[..] {
        [] => Ok(Stage::Replying(Reply::NoSuchFailedJob(name.to_owned()))),
        [job] => {
            let kind = ActionKind::Correction { job: job.clone(), class, reason: reason.to_owned() };
            invocation.record(c, &judgement.facts.sha, kind).map(|()| Stage::Done)
        }
        _ => Ok(Stage::Replying(Reply::AmbiguousJob(name.to_owned()))),
    }
}
