//! Merges on command. What is merged is always the head that the maintainer saw, or nothing.

use anyhow::Result;

use super::invocation::{Invocation, MergePlan, Stage};
use crate::classify;
use crate::config::CheckMode;
use crate::github::{self, MergeProgress, PullInfo, RunFilter};
use crate::model::{ActionKind, Class, Decision, Gap, Hold, Source, State, Trigger};
use crate::query::Judgement;
use crate::report::Reply;
use crate::sync::commands::Merge;
use crate::sync::{self, Records, SyncContext, freshness, stops_everything};

pub async fn begin(c: &SyncContext, invocation: &Invocation, info: &PullInfo, how: &Merge) -> Result<Stage> {
    let (pr, at) = (invocation.pr, invocation.at);
    let retargeted =
        c.db(move |db| db.store.pulls().get(db.id, pr, at)).await?.is_some_and(|then| then.target != info.pull.target);
    Ok(if info.pull.is_ghstack() || sync::pull_below(c, &info.pull).await?.is_some() {
        Stage::Replying(Reply::Stacked)
    } else if retargeted || !head_came_first(c, invocation, info).await? {
        Stage::Replying(Reply::HeadUnsure)
    } else {
        Stage::Merging(MergePlan {
            sha: info.head.clone(),
            target: info.pull.target.clone(),
            how: how.clone(),
            sent_over: None,
            pending: None,
        })
    })
}

/// A commit's own date is whatever its author says, so only times that GitHub stamped count. Every push starts a
/// run, even one back to an older commit: the branch's newest run must be for this head, and older than the comment.
pub async fn head_came_first(c: &SyncContext, invocation: &Invocation, info: &PullInfo) -> Result<bool> {
    let branch = info.pull.branch.as_deref().unwrap_or_default();
    let mut runs = c.api.recent_runs(RunFilter::Branch(branch)).await?;
    runs.retain(|run| {
        run.fork == info.pull.fork
            && run.owner == info.head_owner
            && (run.is_for_a_pull() || run.run.trigger == Trigger::Push)
    });
    if let Some(newest) = runs.iter().max_by_key(|run| run.run.id) {
        return Ok(newest.run.sha == info.head && newest.run.at < invocation.at);
    }
    // Without runs, a push shows only in the pull request's own time of change, which the comment set.
    Ok(info.updated_at <= invocation.at
        && c.api.first_suite_at(&info.head).await?.is_some_and(|pushed| pushed < invocation.at))
}

pub async fn resume(c: &SyncContext, invocation: &mut Invocation, mut plan: MergePlan) -> Result<Stage> {
    if let Some(id) = plan.pending.take() {
        let progress = c.api.merge_progress(invocation.pr, &id).await?;
        return follow(c, invocation, plan, progress).await;
    }
    let (pr, info) = (invocation.pr, sync::current_pull(c, invocation.pr).await?);
    if info.pull.closed_at.is_some() {
        return if info.merged && plan.sent_over.is_some() {
            merged(c, invocation, plan).await
        } else {
            Ok(Stage::Replying(Reply::Closed))
        };
    }
    if info.head != plan.sha || info.pull.target != plan.target {
        return Ok(Stage::Replying(Reply::HeadMoved));
    }
    if !c.config().commands.merge {
        return Ok(Stage::Replying(Reply::MergingIsOff));
    }
    // A plain merge would pass a merge queue by, if the token may, so not even force goes ahead without the rules.
    let rules = match sync::read_rules(c, info.pull.ruling_branch()).await? {
        Ok(rules) => rules,
        Err(gap) if gap.is_temporary() => return Ok(invocation.stage.clone()),
        Err(_) => return Ok(Stage::Replying(Reply::RulesUnknown)),
    };
    // GitHub would take along the layers below, which nobody has judged for this.
    if info.pull.stack_base.is_some() && sync::pull_below(c, &info.pull).await?.is_some() {
        return Ok(Stage::Replying(Reply::Stacked));
    }
    let afresh = async {
        sync::poll_issues(c).await?;
        invocation.judge_afresh(c).await
    };
    let judgement = match afresh.await {
        // Force is for when things are broken, and needs the verdict only for the record.
        Err(error) if matches!(plan.how, Merge::Forced(_)) && !stops_everything(&error) => {
            invocation.judge_stored(c).await?
        }
        judgement => judgement?,
    };
    if let Some(obstacle) = obstacle(c, invocation, &plan, &judgement)? {
        return Ok(obstacle);
    }

    // GitHub may require the bot's own check, which must first catch up with this verdict.
    let is_gated = c.config().check.mode == CheckMode::Gating && plan.how == Merge::WhenSafe;
    if is_gated && !c.db(move |db| freshness::is_published(db, pr)).await? {
        return c.db(move |db| db.store.watches().mark_due(db.id, pr)).await.map(|()| invocation.stage.clone());
    }

    let not_green = judgement
        .verdict
        .jobs
        .iter()
        .map(|it| format!("{} ({})", it.job.key, it.class.map_or(it.job.state.name(), Class::name)));
    plan.sent_over = Some(not_green.collect());
    invocation.advance(c, Stage::Merging(plan.clone())).await?;
    let method = c.config().commands.merge_method;
    let is_plain = !rules.has_merge_queue && info.pull.stack_base.is_none();
    let is_surely_plain = is_plain && !rules.has_classic && c.config().github.uses(Source::BranchRules);
    let asked = match if is_surely_plain { None } else { Some(c.api.merge_or_enqueue(pr, &plan.sha, method).await) } {
        // An older Enterprise Server has only the plain merge.
        Some(asked) if !(is_plain && matches!(asked, Err(github::Error::NotFound(_)))) => asked,
        _ => c.api.merge(pr, &plan.sha, method).await.map(|()| Some(MergeProgress::Merged)),
    };
    match asked {
        Ok(Some(progress)) => follow(c, invocation, plan, progress).await,
        Ok(None) => Ok(Stage::Merging(plan)),
        Err(github::Error::Refused(why) | github::Error::Forbidden(why)) => {
            Ok(Stage::Replying(Reply::GitHubRefused(why.message)))
        }
        Err(github::Error::NotFound(_)) => {
            Ok(Stage::Replying(Reply::GitHubRefused("the token may not merge".to_owned())))
        }
        Err(error) => Err(error.into()),
    }
}

async fn follow(c: &SyncContext, invocation: &Invocation, plan: MergePlan, progress: MergeProgress) -> Result<Stage> {
    match progress {
        MergeProgress::Pending(id) => Ok(Stage::Merging(MergePlan { pending: Some(id), ..plan })),
        MergeProgress::Merged => merged(c, invocation, plan).await,
        MergeProgress::Enqueued => c
            .db_with(invocation, |db, invocation| record_force(db, invocation, plan))
            .await
            .map(|()| Stage::Replying(Reply::Enqueued)),
        MergeProgress::Failed(why) => Ok(Stage::Replying(Reply::GitHubRefused(why))),
    }
}

fn record_force(db: &Records, invocation: &Invocation, plan: MergePlan) -> Result<()> {
    let Merge::Forced(reason) = plan.how else { return Ok(()) };
    invocation.record(db, plan.sha, ActionKind::ForcedMerge { reason, overrode: plan.sent_over.unwrap_or_default() })
}

/// What happens instead of merging: a reply, or the same stage again to wait.
fn obstacle(
    c: &SyncContext,
    invocation: &Invocation,
    plan: &MergePlan,
    judgement: &Judgement,
) -> Result<Option<Stage>> {
    let verdict = match plan.how {
        Merge::Forced(_) => return Ok(None),
        Merge::WhenSafe => judgement.verdict.clone(),
        Merge::IgnoringPresentFailures => {
            classify::setting_aside(&judgement.facts, &c.config().verdicts, &judgement.verdict, invocation.at)
        }
    };
    let may_yet_change = verdict.count(State::Pending) > 0
        || verdict.holds.iter().any(|hold| matches!(hold, Hold::Running | Hold::UsualCiMissing))
        || judgement.facts.completeness.gaps().iter().any(Gap::is_temporary);
    let reply = match verdict.decision {
        Decision::Block => {
            let real = verdict.failed().filter(|it| it.class == Some(Class::Real));
            Reply::RealFailures(real.take(10).map(|it| it.job.key.to_string()).collect())
        }
        _ if may_yet_change => return Ok(Some(invocation.stage.clone())),
        Decision::Wait => Reply::held(&verdict)?,
        Decision::Allow => return Ok(None),
    };
    Ok(Some(Stage::Replying(reply)))
}

async fn merged(c: &SyncContext, invocation: &Invocation, plan: MergePlan) -> Result<Stage> {
    tracing::info!(repo = %c.repo.name, pr = invocation.pr, sha = %plan.sha, "merged");
    c.db_with(invocation, |db, invocation| {
        record_force(db, invocation, plan)?;
        db.store.watches().remove(db.id, invocation.pr).map(|()| Stage::Done)
    })
    .await
}
