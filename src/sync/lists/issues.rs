//! Follows the labelled issues: incidents, waivers and known failures.

use std::collections::{BTreeMap, HashSet};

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

/// Closed issues are many and excuse little, so their lists are compared only this often.
const CLOSED_COMPARED_EVERY: Span = Span::HOUR;
const CLOSED_KEY: &str = "closed_issues_compared";
/// A label's event and the change that it makes may be stamped this far apart.
const LABELLING_TAKES: Span = Span(1);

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
        let since = (now - c.config().verdicts.window).midnight();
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
    let newest: BTreeMap<u32, IssueInfo> = changed.into_iter().map(|it| (it.issue.number, it)).collect();
    let numbers: Vec<u32> = newest.keys().copied().collect();
    let known =
        c.db(move |db| numbers.into_iter().map(|it| db.store.issues().get(db.id, it)).collect::<Result<Vec<_>>>());
    for (info, known) in newest.into_values().zip(known.await?) {
        note_issue(c, info, known, cursor.is_none()).await?;
    }
    forget_vanished(c).await?;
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

/// Saves an issue if it counts, or has counted, and has changed.
async fn note_issue(c: &SyncContext, info: IssueInfo, known: Option<Issue>, is_first_reading: bool) -> Result<()> {
    let watched = c.config().verdicts.labels.watched();
    let counting = |issue: &Issue| watched.into_iter().filter(|label| has_label(issue, label)).collect::<Vec<_>>();
    let (title, body) = (clean_text(&info.issue.title), clean_text(&info.issue.body));
    let (mut issue, labels) = (Issue { title, body, ..info.issue.clone() }, counting(&info.issue));
    if known.is_none() && labels.is_empty() {
        return Ok(());
    }
    issue.flake = flake_of(c, &info).await?;
    let is_same_word = known.as_ref().is_some_and(|known| {
        let may_be_relabelled = known.may_be_edited
            && (is_first_reading || info.updated_at + OVERLAP + c.config().poll.interval.0 >= c.now());
        (&issue.title, &issue.body, &labels) == (&known.title, &known.body, &counting(known)) && !may_be_relabelled
    });
    match &known {
        Some(known) if is_same_word || labels.is_empty() => {
            (issue.author_can_write, issue.may_be_edited) = (known.author_can_write, known.may_be_edited);
        }
        _ => (issue.author_can_write, issue.may_be_edited) = vet(c, &info, &labels).await?,
    }
    match known {
        Some(known) if (Issue { at: known.at, ..issue.clone() }) == known => Ok(()),
        Some(known) => c.db(move |db| save_version(db, Issue { at: known.at, ..issue })).await,
        None => {
            // When it was labelled is not known, so a replay gives it no credit for the time before its last change.
            issue.at = Some(if issue.closed_at.is_some() { issue.opened_at } else { info.updated_at.min(c.now()) });
            c.db(move |db| db.store.issues().save(db.id, &issue)).await
        }
    }
}

/// Whether its author has write access, and whether one without it may have edited it since it was labelled. GitHub
/// dates no edit, so any later change may be one.
async fn vet(c: &SyncContext, info: &IssueInfo, labels: &[&str]) -> Result<(bool, bool)> {
    let author = info.author.as_deref().unwrap_or_default();
    if !author.is_empty() && can_write(c, author).await? == Some(true) {
        return Ok((true, false));
    }
    if author.ends_with("[bot]") || info.updated_at <= info.issue.opened_at {
        return Ok((false, false));
    }
    let labelled_at = c.api.labelled_at(info.issue.number, labels).await?;
    Ok((false, labelled_at.is_none_or(|at| at + LABELLING_TAKES < info.updated_at)))
}

fn has_label(issue: &Issue, label: &str) -> bool {
    issue.labels.iter().any(|own| own.eq_ignore_ascii_case(label))
}

/// Nothing if the token may not ask.
pub async fn can_write(c: &SyncContext, login: &str) -> Result<Option<bool>> {
    c.pass.rights.get(login.to_lowercase(), c.if_allowed("asking who has write access", c.api.can_write(login))).await
}

/// An issue that was deleted or transferred is in no list of changes, and would waive or block for ever.
async fn forget_vanished(c: &SyncContext) -> Result<()> {
    let read =
        |db: &Records| Ok((db.store.issues().labelled(db.id)?, db.store.state().get::<Time>(db.id, CLOSED_KEY)?));
    let ((mut stored, compared_at), now) = (c.db(read).await?, c.now());
    let since = (now - c.config().verdicts.window).midnight();
    let with_closed = compared_at.is_none_or(|at| now - at >= CLOSED_COMPARED_EVERY);
    stored.retain(|issue| issue.closed_at.is_none_or(|closed| with_closed && closed >= since));
    let (mut listed, mut expected) = (HashSet::new(), HashSet::new());
    for label in c.config().verdicts.labels.watched() {
        let own: Vec<&Issue> = stored.iter().filter(|issue| has_label(issue, label)).collect();
        expected.extend(own.iter().map(|issue| issue.number));
        if own.iter().any(|issue| issue.closed_at.is_none()) {
            listed.extend(c.api.open_issues(label).await?.into_iter().map(|it| it.issue.number));
        }
        if own.iter().any(|issue| issue.closed_at.is_some()) {
            listed.extend(c.api.closed_issues(label, since).await?.into_iter().map(|it| it.issue.number));
        }
    }
    for issue in stored.into_iter().filter(|it| expected.contains(&it.number) && !listed.contains(&it.number)) {
        // A list can leave out what is still there.
        match c.api.issue(issue.number).await? {
            Some(info) => note_issue(c, info, Some(issue), false).await?,
            None => {
                let closed_at = issue.closed_at.or(Some(now));
                c.db(move |db| save_version(db, Issue { closed_at, labels: Vec::new(), ..issue })).await?;
            }
        }
    }
    if with_closed { c.db(move |db| db.store.state().set(db.id, CLOSED_KEY, &now)).await } else { Ok(()) }
}

/// Saves an issue as the version after the one that it is dated as.
fn save_version(db: &Records, issue: Issue) -> Result<()> {
    let at = issue.at.map(|previous| previous + Span(1)).max(Some(db.now));
    db.store.issues().save(db.id, &Issue { at, ..issue })
}
