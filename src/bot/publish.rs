//! Keeps one comment, and perhaps one check, up to date on a pull request.

use anyhow::Result;

use super::draft::{Draft, Drafter, Edits, Occasion};
use super::worker::Worker;
use crate::github::{self, CheckRun, CheckState};
use crate::report::{self, Comment, Digest};
use crate::store::{Posted, Published, Watch};
use crate::sync::concurrency::lock;
use crate::sync::{self, Feature, Records, SyncContext, freshness};

/// Tries at creating a comment when the answers keep getting lost.
const CREATE_TRIES: usize = 3;
const CHECK_RUNS: Feature = "writing check runs (commit statuses stand in)";

pub struct Publisher<'a> {
    pub worker: &'a Worker,
    pub c: SyncContext,
    pub edits: Edits,
}

#[derive(Clone, Copy, PartialEq)]
pub enum PublishOutcome {
    Wrote,
    NothingToWrite,
    /// The pull request turned out to have been pushed to, closed or muted.
    MovedOn,
}

/// Whether the comment is looked for even if there is nothing new to say.
#[derive(Clone, Copy, PartialEq)]
pub enum Verify {
    Yes,
    No,
}

impl Publisher<'_> {
    pub async fn publish(&self, pr: u32, occasion: Occasion, verify: Verify) -> Result<PublishOutcome> {
        let c = &self.c;
        let _only_one = self.worker.publish_locks.lock(&pr).await;
        let Some(watch) = c.db(move |db| db.watch(pr)).await? else { return Ok(PublishOutcome::MovedOn) };
        let make_draft = || async {
            // Halfway through a fetch, the head would read as incomplete.
            let _not_being_fetched = c.repository.commit_locks.lock(&watch.head).await;
            c.query(move |db| Drafter::new(db)?.draft(pr, occasion)).await
        };
        let draft = match make_draft().await? {
            Some(draft) if sync::fetch_late_outlines(c, &draft.judgement).await => make_draft().await?,
            draft => draft,
        };
        let Some(draft) = draft else { return Ok(PublishOutcome::NothingToWrite) };
        // The check comes first and neither waits on the other, so that no stale success outlives a failed write.
        let checks = self.keep_checks(&draft).await;
        let comment = self.keep_comment(&draft, verify).await;
        let outcome = checks.and(comment)?;
        if outcome != PublishOutcome::MovedOn {
            c.db(move |db| draft.finish(db)).await?;
        }
        Ok(outcome)
    }

    /// Stands in for publishing while the evidence is unchanged. Returns whether the comment is as it was left.
    pub async fn confirm(&self, pr: u32) -> Result<bool> {
        let (c, now) = (&self.c, self.c.now());
        let _only_one = self.worker.publish_locks.lock(&pr).await;
        let Some(watch) = c.db(move |db| db.watch(pr)).await? else { return Ok(false) };
        let is_settled = !freshness::has_news(&watch)
            && !freshness::may_change_with_time(&watch, now)
            && !watch.may_have_duplicate
            && watch.active_at >= Some(now - c.config().comment.active_for);
        let Some(Posted { id, digest: Some(left) }) = watch.comment.filter(|_| is_settled) else { return Ok(false) };
        if c.api.comment_text(id).await?.and_then(|text| Digest::of_comment(&text)) != Some(Digest(left)) {
            return Ok(false);
        }
        self.update_watch(pr, move |watch| watch.checked_at = Some(now)).await.map(|()| true)
    }

    /// Judges pull requests again in one go, and gives those about which something must be written.
    pub async fn sift(&self, pulls: &[u32]) -> Result<Vec<u32>> {
        let guards: Vec<_> = pulls.iter().map(|pr| (*pr, self.worker.publish_locks.try_lock(pr))).collect();
        let edits = self.edits;
        let judge = move |db: &Records| {
            let (mut drafter, mut changed, mut same) = (Drafter::new(db)?, Vec::new(), Vec::new());
            for (pr, guard) in guards {
                // One that another pass is publishing waits its turn, and is judged then.
                match guard.as_ref().map(|_| drafter.draft(pr, Occasion::Rejudged)).transpose()? {
                    Some(None) => {}
                    Some(Some(draft))
                        if !draft.is_news(draft.watch.comment.as_ref(), edits)
                            && draft.unwritten_checks().is_empty() =>
                    {
                        same.push((draft, guard));
                    }
                    _ => changed.push(pr),
                }
            }
            Ok((changed, same))
        };
        let (changed, same) = self.c.query(judge).await?;
        self.c
            .db(|db| {
                db.store.atomically(|| same.iter().try_for_each(|(draft, _)| draft.finish(db))).map(|()| drop(same))
            })
            .await
            .map(|()| changed)
    }

    async fn update_watch(&self, pr: u32, change: impl FnOnce(&mut Watch) + Send + 'static) -> Result<()> {
        self.c.db(move |db| db.store.watches().update(db.id, pr, change)).await
    }

    async fn keep_comment(&self, draft: &Draft, verify: Verify) -> Result<PublishOutcome> {
        let (c, watch, pr) = (&self.c, &draft.watch, draft.watch.pr);
        let Some(comment) = &draft.comment else { return Ok(PublishOutcome::NothingToWrite) };
        let mut posted = watch.comment.clone();
        if !c.config().post {
            if draft.is_news(posted.as_ref(), self.edits)
                && lock(&self.worker.previewed).insert(pr, comment.digest.clone()).as_ref() != Some(&comment.digest)
            {
                (self.worker.outlets.preview)(&c.repo.name, &draft.judgement, &comment.body);
            }
            return Ok(PublishOutcome::NothingToWrite);
        }

        if let Some(id) = posted.as_ref().map(|it| it.id)
            && verify == Verify::Yes
            && !draft.is_news(posted.as_ref(), self.edits)
        {
            let text = c.api.comment_text(id).await?;
            posted = text.map(|text| Posted { id, digest: Digest::of_comment(&text).map(|digest| digest.0) });
        }
        // Without a record of one, a comment may still exist: the database may have been lost.
        let is_unsure = posted.is_none() && (draft.may_create || watch.judged.is_none() || watch.may_have_duplicate);
        let must_look = is_unsure || (watch.may_have_duplicate && verify == Verify::Yes);
        if must_look {
            if draft.may_create {
                c.api.ensure_writes_left()?;
            }
            let read_earlier =
                sync::take_comments(c, pr).filter(|_| watch.comment.is_none() && !watch.may_have_duplicate);
            posted = self.find_comment(pr, read_earlier.as_deref()).await?;
        }
        if must_look || posted != watch.comment {
            let posted = posted.clone();
            self.update_watch(pr, move |watch| {
                watch.comment = posted;
                watch.may_have_duplicate &= !must_look;
            })
            .await?;
        }
        if !draft.is_news(posted.as_ref(), self.edits) {
            return Ok(PublishOutcome::NothingToWrite);
        }
        c.api.ensure_writes_left()?;
        let now = sync::current_pull(c, pr).await?;
        if now.head != watch.head || now.pull.closed_at.is_some() || now.pull.has_label(&c.config().comment.mute_label)
        {
            return Ok(PublishOutcome::MovedOn);
        }
        let Some(id) = self.write_comment(pr, posted, comment).await? else {
            return Ok(PublishOutcome::NothingToWrite);
        };
        self.record_written(draft, Posted { id, digest: Some(comment.digest.0.clone()) }).await?;
        Ok(PublishOutcome::Wrote)
    }

    async fn record_written(&self, draft: &Draft, posted: Posted) -> Result<()> {
        let (pr, id, judgement) = (draft.watch.pr, posted.id, &draft.judgement);
        let (sha, report) = (judgement.facts.sha.clone(), serde_json::to_value(report::json::report(judgement))?);
        self.c
            .db(move |db| {
                db.store.atomically(|| {
                    db.store.watches().update(db.id, pr, |watch| watch.comment = Some(posted))?;
                    db.store.watches().save_published(db.id, &Published { pr, at: db.now, sha, report })
                })
            })
            .await?;
        self.worker.metrics.note_comment(&judgement.verdict);
        // Reading it back now makes every later look at it free. If that fails, one later look is not.
        let _ = self.c.api.comment_text(id).await;
        Ok(())
    }

    /// The oldest of the bot's reports. Any others are deleted.
    async fn find_comment(&self, pr: u32, read_earlier: Option<&[github::IssueComment]>) -> Result<Option<Posted>> {
        let (api, login) = (&self.c.api, self.c.api.login().await?);
        let comments = match read_earlier {
            Some(comments) => comments.to_vec(),
            None => api.comments_on(pr).await?,
        };
        let own = comments.into_iter().filter(|it| it.is_by(&login));
        let reports: Vec<Posted> =
            own.filter_map(|it| Some(Posted { id: it.id, digest: Some(Digest::of_comment(&it.body)?.0) })).collect();
        for extra in reports.iter().skip(1) {
            api.delete_comment(extra.id).await?;
        }
        Ok(reports.into_iter().next())
    }

    /// Until a write is known to have worked, the record says that the comment's text is not known. Nothing if the
    /// conversation takes no new comment.
    async fn write_comment(&self, pr: u32, mut existing: Option<Posted>, comment: &Comment) -> Result<Option<i64>> {
        let (api, mut tries) = (&self.c.api, 0);
        loop {
            if let Some(Posted { id, digest }) = existing.take() {
                self.update_watch(pr, move |watch| {
                    (watch.due, watch.comment) = (true, Some(Posted { id, digest: None }))
                })
                .await?;
                if digest.as_ref() == Some(&comment.digest.0) || api.edit_comment(id, &comment.body).await? {
                    return Ok(Some(id));
                }
            }
            tries += 1;
            let was_unsure = self.c.db(move |db| db.watch(pr)).await?.is_some_and(|watch| watch.may_have_duplicate);
            self.update_watch(pr, |watch| (watch.due, watch.comment, watch.may_have_duplicate) = (true, None, true))
                .await?;
            match api.create_comment(pr, &comment.body).await {
                Err(github::Error::NoAnswer { .. }) if tries < CREATE_TRIES => {
                    existing = self.find_comment(pr, None).await?
                }
                Err(github::Error::Forbidden(why)) if why.says("Commenting is disabled") || why.says("locked") => {
                    tracing::warn!(repo = %self.c.repo.name, pr, "no comment can be added: {}", why.message);
                    let refused = move |watch: &mut Watch| {
                        (watch.refuses_comments, watch.may_have_duplicate) = (true, was_unsure)
                    };
                    return self.update_watch(pr, refused).await.map(|()| None);
                }
                created => {
                    let id = created?;
                    let comment = Some(Posted { id, digest: None });
                    self.update_watch(pr, move |watch| {
                        (watch.comment, watch.may_have_duplicate) = (comment, was_unsure)
                    })
                    .await?;
                    return Ok(Some(id));
                }
            }
        }
    }

    async fn keep_checks(&self, draft: &Draft) -> Result<()> {
        for (slot, check) in draft.unwritten_checks() {
            self.write_check(&draft.watch, slot, check).await?;
        }
        Ok(())
    }

    /// One that could not be written stays unknown, and so is tried again.
    async fn write_check(&self, of: &Watch, slot: usize, check: &CheckRun) -> Result<()> {
        let (c, head) = (&self.c, of.head.clone());
        let passes = check.state == CheckState::Success;
        self.update_watch(of.pr, move |watch| {
            (watch.due, watch.checks[slot]) = (true, None);
            watch.has_passed_check |= passes;
        })
        .await?;
        let as_check_run = c.if_allowed(CHECK_RUNS, c.api.publish_check(check)).await?.is_some();
        let is_written = as_check_run
            || (c.if_allowed("writing commit statuses", c.api.publish_status(check)).await?.is_some()
                && !of.has_check_run);
        let digest = is_written.then(|| check.digest.clone());
        self.update_watch(of.pr, move |watch| {
            if watch.head == head {
                watch.checks[slot] = digest;
                watch.has_check_run |= as_check_run;
                watch.has_passed_check &= passes || !is_written || slot > 0;
            }
        })
        .await
    }
}
