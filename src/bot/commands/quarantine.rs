//! Quarantines a failure on command, by filing or labelling its issue. The issue is the only record, so a second try
//! finds what the first has done.

use anyhow::Result;

use super::invocation::{Invocation, Stage};
use crate::github::{self, IssueChange};
use crate::model::directives::Directive;
use crate::model::{Class, Failure, FlakeIssue, FlakeMarker, JobKey, Reason, can_be_about};
use crate::query::{Judgement, flakes};
use crate::report::{self, RefusedName, Reply, flake_issue};
use crate::sync::commands::{name_and_reason, reason};
use crate::sync::{self, SyncContext};

/// A failure that a comment can name.
struct Nameable<'a> {
    job: &'a JobKey,
    failure: &'a Failure,
    reason: Reason,
}

impl Nameable<'_> {
    fn name(&self) -> String {
        self.failure.test.clone().unwrap_or_else(|| self.failure.family.to_string())
    }

    /// By its family, its test's id, or the last parts of that.
    fn is_called(&self, name: &str) -> bool {
        let is_end = |test: &String| {
            test.strip_suffix(name).is_some_and(|rest| !rest.ends_with(|c: char| c.is_alphanumeric() || c == '_'))
        };
        !name.is_empty() && (self.failure.family.to_string() == name || self.failure.test.iter().any(is_end))
    }
}

fn nameable<'a>(judgement: &'a Judgement, invocation: &Invocation) -> Vec<Nameable<'a>> {
    let jobs = judgement.verdict.failed().filter(|it| can_be_about(invocation.at, it.job.completed_at));
    let all = jobs.flat_map(|it| {
        it.failures.iter().map(|(failure, reason)| Nameable { job: &it.job.key, failure, reason: *reason })
    });
    all.filter(|it| it.failure.is_comparable()).collect()
}

/// The failure that `arguments` start with, and the reason that follows.
fn choose<'a>(all: &'a [Nameable<'a>], arguments: &str) -> Result<(&'a Nameable<'a>, String), Reply> {
    // An id may hold spaces.
    let whole = all.iter().filter_map(|it| {
        let test = it.failure.test.as_deref()?;
        Some((test, arguments.strip_prefix(test).filter(|rest| rest.is_empty() || rest.starts_with(' '))?))
    });
    let (name, why) = whole.max_by_key(|(test, _)| test.len()).unwrap_or_else(|| name_and_reason(arguments));
    let mut named: Vec<_> = all.iter().filter(|it| it.is_called(name)).collect();
    if named.iter().any(|it| it.name() == name) {
        named.retain(|it| it.name() == name);
    }
    let Some(first) = named.first().copied() else {
        let others = all.iter().filter(|it| it.reason.class() != Class::Real);
        return Err(Reply::NoSuchFailure(RefusedName::new(name, others.map(Nameable::name))));
    };
    if named.iter().any(|it| it.failure.family != first.failure.family) {
        let is_one_test = named.iter().all(|it| it.name() == first.name());
        let name_of = |it: &&Nameable| if is_one_test { it.failure.family.to_string() } else { it.name() };
        return Err(Reply::AmbiguousFailure(RefusedName::new(name, named.iter().map(name_of))));
    }
    if named.iter().any(|it| it.reason.class() == Class::Real) {
        return Err(Reply::OwnFailure(first.name()));
    }
    Ok((first, reason(why).ok_or(Reply::QuarantineUsage)?))
}

pub async fn begin(c: &SyncContext, invocation: &Invocation, arguments: &str) -> Result<Stage> {
    if !c.has_issues {
        return Ok(Stage::Replying(Reply::IssuesAreOff));
    }
    sync::poll_issues(c).await?;
    let judgement = invocation.judge_afresh(c).await?;
    let all = nameable(&judgement, invocation);
    let (chosen, why) = match choose(&all, arguments) {
        Ok(choice) => choice,
        Err(reply) => return Ok(Stage::Replying(reply)),
    };
    let (facts, failure) = (&judgement.facts, chosen.failure);
    let mut quarantine = None;
    for directive in facts.directives.at(facts.at).filter(|it| it.is_open(facts.at)) {
        match &directive.kind {
            Directive::Quarantine { family, .. } if *family == failure.family => quarantine = Some(directive.issue),
            Directive::Disabled(it) if failure.test.iter().any(|test| it.names(test)) && it.applies_to(chosen.job) => {
                return Ok(Stage::Replying(Reply::AlreadyWaived(directive.issue)));
            }
            _ => {}
        }
    }
    let labelled = match quarantine {
        Some(issue) => Ok(Some(issue)),
        None => file_and_label(c, failure).await,
    };
    let issue = match labelled.map_err(anyhow::Error::downcast) {
        Ok(Some(issue)) => issue,
        Ok(None) => return Ok(Stage::Replying(Reply::NotLabelled)),
        Err(Ok(github::Error::Refused(why) | github::Error::Forbidden(why))) => {
            return Ok(Stage::Replying(Reply::GitHubRefused(why.message)));
        }
        Err(Ok(github::Error::NotFound(_))) => {
            return Ok(Stage::Replying(Reply::GitHubRefused("the token may not write issues".to_owned())));
        }
        Err(error) => return Err(error.map_or_else(|other| other, anyhow::Error::from)),
    };
    let note =
        Reply::QuarantineReason { by: invocation.by.clone().unwrap_or_default(), pr: invocation.pr, reason: why };
    invocation.comment_once(c, issue, &note).await?;
    c.db_with(invocation, |db, invocation| db.store.watches().mark_due(db.id, invocation.pr)).await?;
    Ok(Stage::Replying(Reply::Quarantined { name: report::printable(&chosen.name(), 500), issue }))
}

/// Nothing if the label did not stay: GitHub drops it without a word for a token that may not label.
async fn file_and_label(c: &SyncContext, failure: &Failure) -> Result<Option<u32>> {
    let _only_one = c.repository.filing_lock.lock().await;
    let (family, labels) = (failure.family, &c.config().verdicts.labels);
    let marked = c.api.own_issues().await?.into_iter().filter_map(|it| Some((FlakeMarker::read(&it.issue.body)?, it)));
    let (number, body, mut kept) = match marked.into_iter().find(|(marker, _)| marker.family == family) {
        Some((_, info)) => {
            let issue = info.issue;
            let kept: Vec<String> = issue.labels.iter().filter(|it| !labels.waives(it)).cloned().collect();
            // A quarantine ends with its issue, and only a label that is put on afresh starts another.
            if issue.closed_at.is_some() || kept != issue.labels {
                c.api.edit_issue(issue.number, &issue.body, &IssueChange::Reopen(Some(kept.clone()))).await?;
                sync::poll_issues(c).await?;
            }
            (issue.number, issue.body, kept)
        }
        None => {
            let body = flake_issue::first_body(failure, c.config())?;
            (c.api.create_issue(&flake_issue::title(failure), &body).await?, body, Vec::new())
        }
    };
    kept.push(labels.disabled.clone());
    c.api.edit_issue(number, &body, &IssueChange::Reopen(Some(kept))).await?;
    sync::poll_issues(c).await?;
    c.db(move |db| {
        let mut issues = flakes::issues(db.store, db.id)?;
        let owners = issues.extract_if(.., |it| it.family == family).last().map(|it| it.owners).unwrap_or_default();
        issues.push(FlakeIssue { number, family, is_open: true, owners });
        flakes::note_issues(db.store, db.id, &issues)
    })
    .await?;
    let has_label = c.api.issue(number).await?.is_some_and(|it| it.issue.labels.iter().any(|own| labels.waives(own)));
    Ok(has_label.then_some(number))
}
