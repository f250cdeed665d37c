//! Keeps one comment, and perhaps one check, up to date on a pull request.

use anyhow::Result;
use sha2::{Digest as _, Sha256};

use super::collect::Collector;
use super::{Bot, Scope, commands};
use crate::config::CheckMode;
use crate::github::{self, Annotation, CheckRun, CheckState};
use crate::model::{AsOf, Class, Decision, Head, Hold, State, Status, Time};
use crate::query::{self, Judgement};
use crate::report::{self, Comment, Digest, phrases};
use crate::store::{Posted, Published, Reader, Subject, Watch};

/// Tries at creating a comment when the answers keep getting lost.
const CREATE_TRIES: usize = 3;
const CHECK_TEXT_BYTES: usize = 65_000;

pub struct Publisher<'a> {
    bot: &'a Bot,
    c: &'a Collector<'a>,
    reader: Reader<'a>,
    scope: Scope,
    /// Changes when even a green pull request must be judged again.
    context: String,
}

impl<'a> Publisher<'a> {
    pub fn new(bot: &'a Bot, c: &'a Collector<'a>, scope: Scope) -> Result<Self> {
        let reader = c.reader()?;
        let incidents = reader.directives().incidents(c.now());
        let required = c.store.commits().required_checks(c.id, &c.repo.default_branch, AsOf::Latest)?;
        let context = format!("{} {:?} {incidents:?} {required:?}", env!("CARGO_PKG_VERSION"), c.config);
        Ok(Self { bot, c, reader, scope, context: hex::encode(&Sha256::digest(context)[..8]) })
    }

    /// Returns whether it wrote a comment. `fresh` says that the pull request has just been collected, and `verify`
    /// that its comment is to be looked for even if there is nothing new to say.
    pub async fn publish(&mut self, pr: u32, fresh: bool, verify: bool) -> Result<bool> {
        let (c, now) = (self.c, self.c.now());
        let Some(mut watch) = c.store.watches().get(c.id, pr)? else { return Ok(false) };
        let fetch = c.store.fetches().get(c.id, &watch.head)?.unwrap_or_default();
        let judged = Some((fetch.revision, self.context.clone()));
        if !fresh && !fetch.stale && watch.status == Some(Status::Passed) && watch.judged == judged {
            return Ok(false);
        }
        let pushed_at = c.store.pulls().newest_head(c.id, pr, false, AsOf::Latest)?.map_or(now, |head| head.at);
        let last_activity =
            c.store.jobs().activity(c.id, &watch.head)?.map_or(pushed_at, |(_, last)| last.max(pushed_at));
        let Some(judgement) = query::pull(&mut self.reader, pr, c.moment_for(pr)?)? else { return Ok(false) };
        let before = watch.clone();
        let entry = c.store.pulls().newest_head(c.id, pr, true, AsOf::Latest)?.filter(|entry| entry.at >= pushed_at);
        let queued_at = entry.as_ref().map(|entry| entry.at);
        let acted_at = judgement.facts.actions.last().map(|action| action.at);
        let active_at = [queued_at, acted_at, watch.refreshed_at].into_iter().flatten().fold(last_activity, Time::max);
        watch.active_at = Some(active_at);
        watch.status = Some(judgement.verdict.status);
        watch.running = judgement.verdict.count(State::Pending) > 0
            || entry.as_ref().map_or(Ok(false), |entry| c.store.fetches().is_unfinished(c.id, &entry.sha))?;

        let mut wrote = false;
        if active_at >= now - c.config.comment.active_for {
            let Some(written) = self.keep_comment(&mut watch, &judgement, verify).await? else { return Ok(false) };
            wrote = written;
            self.keep_checks(&mut watch, &judgement, entry).await?;
            commands::plan_retries(c, &judgement)?;
        }
        watch.judged = judged;
        if fresh {
            // News may have come since it was collected.
            (watch.due, watch.checked_at) = (fetch.stale || !watch.detailed, now);
        }
        if watch != before {
            c.store.watches().save(c.id, &watch)?;
        }
        Ok(wrote)
    }

    /// Returns whether it wrote; nothing if the pull request turned out to have moved on.
    async fn keep_comment(&self, watch: &mut Watch, judgement: &Judgement, verify: bool) -> Result<Option<bool>> {
        let (c, pr) = (self.c, watch.pr);
        if judgement.facts.change.as_ref().is_some_and(|change| change.pull.has_label(&c.config.comment.mute_label)) {
            return Ok(Some(false));
        }
        let comment = report::comment(judgement, c.config);
        let may_create = !c.config.comment.only_on_failure
            || judgement.verdict.failed().next().is_some()
            || judgement.queue.is_some();
        let will_do = |posted: &Posted| {
            let posted = Digest(posted.digest.clone());
            posted == comment.digest
                || (self.scope != Scope::Everything && !posted.differs_in_substance(&comment.digest))
        };
        if !c.config.post {
            let is_news = watch.comment.as_ref().map_or(may_create, |posted| !will_do(posted));
            if is_news
                && self.bot.previewed.borrow_mut().insert((c.id, pr), comment.digest.clone()) != Some(comment.digest)
            {
                (self.bot.preview)(&c.repo.name, judgement, &comment.body);
            }
            return Ok(Some(false));
        }

        if let Some(posted) = watch.comment.as_ref().filter(|posted| verify && will_do(posted)) {
            let (id, text) = (posted.id, c.api.comment_text(posted.id).await?);
            watch.comment =
                text.map(|text| Posted { id, digest: Digest::of_comment(&text).map(|it| it.0).unwrap_or_default() });
        }
        // Without a record of one, a comment may still exist: the database may have been lost.
        if watch.comment.is_none() && (may_create || watch.judged.is_none()) || watch.may_have_duplicate && verify {
            (watch.comment, watch.may_have_duplicate) = (self.find_comment(pr).await?, false);
        }
        if watch.comment.as_ref().map_or(!may_create, will_do) {
            return Ok(Some(false));
        }
        if !self.is_still_the_head(judgement, pr).await? {
            return Ok(None);
        }
        let id = self.write_comment(watch, &comment).await?;
        watch.comment = Some(Posted { id, digest: comment.digest.0 });
        let report = serde_json::to_value(report::json::report(judgement))?;
        c.store.atomically(|| {
            c.store.watches().save(c.id, &Watch { due: true, ..watch.clone() })?;
            c.store
                .watches()
                .save_published(c.id, &Published { pr, at: c.now(), sha: judgement.facts.sha.clone(), report })
        })?;
        self.bot.metrics.comments.inc();
        for class in judgement.verdict.jobs.iter().filter_map(|job| job.class) {
            self.bot.metrics.verdicts.get_or_create(&[("class", class.name().to_owned())]).inc();
        }
        // Reading it back now makes every later look at it free. If that fails, one later look is not.
        let _ = c.api.comment_text(id).await;
        Ok(Some(true))
    }

    async fn is_still_the_head(&self, judgement: &Judgement, pr: u32) -> Result<bool> {
        let info = self.c.api.pull(pr).await?;
        let unmoved = info.head == judgement.facts.sha
            && info.pull.closed_at.is_none()
            && !info.pull.has_label(&self.c.config.comment.mute_label);
        if !unmoved {
            self.c.note_pull(&info)?;
        }
        Ok(unmoved)
    }

    /// The oldest of the bot's reports. Any others are deleted.
    async fn find_comment(&self, pr: u32) -> Result<Option<Posted>> {
        let own = self.c.api.own_comments(pr).await?;
        let mut reports =
            own.iter().filter_map(|it| Some(Posted { id: it.id, digest: Digest::of_comment(&it.body)?.0 }));
        let oldest = reports.next();
        for extra in reports {
            self.c.api.delete_comment(extra.id).await?;
        }
        Ok(oldest)
    }

    async fn write_comment(&self, watch: &mut Watch, comment: &Comment) -> Result<i64> {
        let (c, mut existing) = (self.c, watch.comment.clone());
        // From here until the write is known to have worked, what the comment says is not known.
        let unsure = |watch: &Watch, id: Option<i64>| Watch {
            due: true,
            comment: id.map(|id| Posted { id, digest: String::new() }),
            ..watch.clone()
        };
        let mut tries = 0;
        loop {
            if let Some(posted) = existing.take() {
                c.store.watches().save(c.id, &unsure(watch, Some(posted.id)))?;
                if posted.digest == comment.digest.0 || c.api.edit_comment(posted.id, &comment.body).await? {
                    return Ok(posted.id);
                }
            }
            tries += 1;
            watch.may_have_duplicate |= tries > 1;
            c.store.watches().save(c.id, &Watch { judged: None, ..unsure(watch, None) })?;
            match c.api.create_comment(watch.pr, &comment.body).await {
                Err(github::Error::NoAnswer { .. }) if tries < CREATE_TRIES => {
                    existing = self.find_comment(watch.pr).await?
                }
                created => return Ok(created?),
            }
        }
    }

    /// A required check must report on the merge queue's commit too.
    async fn keep_checks(&mut self, watch: &mut Watch, judgement: &Judgement, entry: Option<Head>) -> Result<()> {
        let c = self.c;
        if c.config.check.mode == CheckMode::Off || !c.config.post {
            return Ok(());
        }
        let queued = entry
            .map(|entry| query::commit(&mut self.reader, &Subject::Head(entry), judgement.facts.at))
            .transpose()?;
        for (slot, judgement) in [judgement].into_iter().chain(&queued).enumerate() {
            let check = check_run(c, judgement, watch.pr);
            if watch.checks[slot] != check.digest {
                watch.checks[slot].clear();
                c.store.watches().save(c.id, &Watch { due: true, ..watch.clone() })?;
                if c.if_allowed("writing check runs (commit statuses stand in)", c.api.publish_check(&check))
                    .await?
                    .is_none()
                {
                    c.if_allowed("writing commit statuses", c.api.publish_status(&check)).await?;
                }
                watch.checks[slot] = check.digest;
            }
        }
        Ok(())
    }
}

fn check_run(c: &Collector, judgement: &Judgement, pr: u32) -> CheckRun {
    let (facts, verdict) = (&judgement.facts, &judgement.verdict);
    let state = match (c.config.check.mode, verdict.decision) {
        (_, Decision::Allow) => CheckState::Success,
        (CheckMode::Gating, Decision::Block) => CheckState::Failure,
        (CheckMode::Gating, Decision::Wait) if verdict.holds.contains(&Hold::Running) => CheckState::Running,
        (CheckMode::Gating, Decision::Wait) => CheckState::Waiting,
        _ => CheckState::Neutral,
    };
    let real = verdict.failed().flat_map(|job| &job.failures).filter(|(_, reason)| reason.class() == Class::Real);
    let changed = facts.change.as_ref().and_then(|change| change.head.files.as_deref()).unwrap_or_default();
    let mut annotations: Vec<Annotation> = Vec::new();
    for (failure, _) in real {
        let place = failure.repository_path(changed).zip(failure.file_line);
        let annotation = place.map(|(path, line)| Annotation {
            path: path.to_owned(),
            line: line.max(1),
            message: failure.text.clone(),
        });
        if let Some(annotation) = annotation.filter(|annotation| !annotations.contains(annotation)) {
            annotations.push(annotation);
        }
    }
    let comment = report::comment(judgement, c.config);
    CheckRun {
        name: c.config.check.name.clone(),
        sha: facts.sha.clone(),
        digest: format!("{}-{state:?}-{}", comment.digest.substance(), verdict.decision.name()),
        state,
        url: report::page_url(judgement, c.config).unwrap_or_else(|| c.repo.url(format_args!("pull/{pr}"))),
        title: phrases::headline(verdict, true),
        summary: comment.body,
        text: report::json::fenced(judgement, CHECK_TEXT_BYTES),
        annotations,
    }
}
