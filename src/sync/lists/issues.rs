//! Follows the labelled issues: incidents, waivers and known failures.

use std::collections::HashMap;

use anyhow::Result;
use futures_util::future::try_join_all;

use crate::github::IssueInfo;
use crate::model::{Family, FlakeMarker, Gap, GapCause, Issue, Source, Span, Time};
use crate::sanitize::clean_text;
use crate::store::GapScope;
use crate::sync::context::SyncContext;
use crate::sync::errors::tolerate;
use crate::sync::freshness::{self, ISSUES_CURSOR, OVERLAP};
use crate::sync::records::Records;

/// Where the list has been read to, and for which labels.
type Cursor = (Time, [String; 4]);

/// An issue that is not seen may be an incident that blocks merges, so an error leaves a gap.
pub async fn poll_issues(c: &SyncContext) -> Result<()> {
    let _only_one = c.repository.issue_lock.lock().await;
    let gap = match c.has_issues && c.config().github.uses(Source::Issues) {
        true => tolerate("issues", read_issues(c).await)?
            .unwrap_or(Some(Gap { source: Source::Issues, cause: GapCause::Unavailable })),
        false => None,
    };
    c.db(move |db| freshness::note_read(db, GapScope::Repo, Source::Issues, gap)).await
}

async fn read_issues(c: &SyncContext) -> Result<Option<Gap>> {
    let (now, labels) = (c.now(), c.config().verdicts.labels.watched().map(str::to_owned));
    let cursor = c.db(|db| db.store.state().get::<Cursor>(db.id, ISSUES_CURSOR)).await?;
    let cursor = cursor.filter(|(_, read)| *read == labels).map(|(at, _)| at);
    let lists = async {
        let since = now - c.config().verdicts.window;
        let unread = if cursor.is_none() { &labels[..] } else { &[] };
        let by_label: Vec<_> = unread.iter().map(|label| c.api.labelled_issues(label, since)).collect();
        let changed = c.api.issues_changed_since(cursor.map_or(now, |read| read - OVERLAP));
        let (mut lists, changed) = tokio::try_join!(try_join_all(by_label), changed)?;
        lists.push(changed);
        Ok(lists)
    };
    let mut changed: Vec<IssueInfo> = match c.read(Source::Issues, lists).await? {
        Ok(lists) => lists.into_iter().flatten().collect(),
        Err(gap) => return Ok(Some(gap)),
    };
    changed.sort_by_key(|info| info.updated_at);
    for info in &mut changed {
        info.issue.flake = flake_of(c, info).await?;
    }
    let edited = c.db(|db| db.store.atomically(|| note_issues(db, changed))).await?;
    note_edited_issues(c, edited).await?;
    end_vanished_incidents(c).await?;
    c.db(move |db| db.store.state().set(db.id, ISSUES_CURSOR, &(now, labels))).await.map(|()| None)
}

/// The family that a labelled issue was filed for. Anyone can copy the marker, which a maintainer does not see, so
/// the author must be a bot or have write access.
async fn flake_of(c: &SyncContext, info: &IssueInfo) -> Result<Option<Family>> {
    let marker = FlakeMarker::read(&info.issue.body).filter(|_| !info.issue.labels.is_empty());
    let Some((marker, author)) = marker.zip(info.author.as_ref()) else { return Ok(None) };
    let is_trusted =
        author.ends_with("[bot]") || info.is_by(&c.api.login().await?) || can_write(c, author).await?.unwrap_or(false);
    Ok(is_trusted.then_some(marker.family))
}

/// An edit after labelling counts only if the author has write access.
async fn note_edited_issues(c: &SyncContext, edited: Vec<(Issue, String)>) -> Result<()> {
    let mut rights = HashMap::new();
    for (mut issue, author) in edited {
        issue.author_can_write = match rights.get(&author) {
            Some(known) => *known,
            None => can_write(c, &author).await?.unwrap_or(false),
        };
        rights.insert(author, issue.author_can_write);
        c.db(|db| save_version(db, issue)).await?;
    }
    Ok(())
}

/// Nothing if the token may not ask.
pub async fn can_write(c: &SyncContext, login: &str) -> Result<Option<bool>> {
    c.if_allowed("asking who has write access", c.api.can_write(login)).await
}

/// An issue that was deleted or transferred is in no list of changes, and would block merges for ever.
async fn end_vanished_incidents(c: &SyncContext) -> Result<()> {
    let label = &c.config().verdicts.labels.incident;
    let mut incidents = c.db(|db| db.store.issues().open(db.id)).await?;
    incidents.retain(|issue| issue.labels.iter().any(|it| it.eq_ignore_ascii_case(label)));
    if incidents.is_empty() {
        return Ok(());
    }
    let open = c.api.open_issues(label).await?;
    incidents.retain(|issue| open.iter().all(|it| it.issue.number != issue.number));
    for issue in incidents {
        // A list can leave out what is still there.
        if c.api.issue(issue.number).await?.is_none() {
            c.db(move |db| save_version(db, Issue { closed_at: Some(db.now), ..issue })).await?;
        }
    }
    Ok(())
}

/// Saves what is new, except the issues whose text was edited: those it returns, each with its author.
fn note_issues(db: &Records, changed: Vec<IssueInfo>) -> Result<Vec<(Issue, String)>> {
    let (watched, mut edited) = (db.config().verdicts.labels.watched(), HashMap::new());
    for info in changed {
        let mut issue =
            Issue { title: clean_text(&info.issue.title), body: clean_text(&info.issue.body), ..info.issue };
        let Some(known) = db.store.issues().get(db.id, issue.number)? else {
            // When it was labelled is not known, so a replay gives it no credit for the time before its last change.
            issue.at = Some(if issue.closed_at.is_some() { issue.opened_at } else { info.updated_at.min(db.now) });
            if issue.labels.iter().any(|label| watched.iter().any(|it| it.eq_ignore_ascii_case(label))) {
                db.store.issues().save(db.id, &issue)?;
            }
            continue;
        };
        (issue.at, issue.author_can_write) = (known.at, known.author_can_write);
        match info.author.filter(|_| (&issue.title, &issue.body) != (&known.title, &known.body)) {
            Some(author) => drop(edited.insert(issue.number, (issue, author))),
            None if issue != known => save_version(db, issue)?,
            None => {}
        }
    }
    Ok(edited.into_values().collect())
}

/// Saves an issue as the version after the one that it is dated as.
fn save_version(db: &Records, issue: Issue) -> Result<()> {
    let at = issue.at.map(|previous| previous + Span(1)).max(Some(db.now));
    db.store.issues().save(db.id, &Issue { at, ..issue })
}
