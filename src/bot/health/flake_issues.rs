//! Keeps one issue for each flake: files it, edits it, closes it when the flake has gone and reopens it if it returns.
//!
//! The list of the bot's own issues is the only memory, so a lost database or a lost answer makes no second issue.

use anyhow::Result;
use tokio::sync::OnceCell;

use super::dry_run::DryRun;
use crate::github::{IssueChange, IssueInfo};
use crate::health::{self, Flake, FlakeDetail, Lull};
use crate::model::{Family, FlakeIssue, FlakeMarker, Issue, Span, Time};
use crate::query::flakes::{self, Period};
use crate::query::rollup;
use crate::report::flake_issue::{self, IssueText};
use crate::sync::{self, Records, SyncContext, tolerate};

/// One of the bot's issues.
struct Filed {
    info: IssueInfo,
    marker: FlakeMarker,
}

/// A flake as it stands now.
struct FlakeState {
    detail: FlakeDetail,
    /// The file that holds its test, from the repository's root.
    path: Option<String>,
    /// Present if enough runs have passed since it was last seen.
    gone: Option<Lull>,
    /// It has occurred on code that is newer than the closing of its issue.
    is_on_newer_code: bool,
}

struct Keeper<'a> {
    c: &'a SyncContext,
    dry_run: &'a DryRun,
    codeowners: OnceCell<String>,
}

fn flake_state(
    db: &Records,
    family: Family,
    reopened: Option<Time>,
    closed: Option<Time>,
) -> Result<Option<FlakeState>> {
    let period = Period::window(db.settings, db.now);
    let Some(detail) = flakes::one(db.store, db.id, db.settings, family, period)? else { return Ok(None) };
    let lull = flakes::lull(db.store, db.id, &detail, reopened, db.now)?;
    Ok(Some(FlakeState {
        path: flakes::path(db.store, db.id, &detail.failure)?,
        gone: (lull.chance() < db.config().flakes.close_below_chance.0).then_some(lull),
        is_on_newer_code: closed
            .map_or(Ok(false), |at| flakes::occurred_on_code_after(db.store, db.id, &detail, at))?,
        detail,
    }))
}

/// New rules give a flake a new family, and leave none of its occurrences in the old one.
fn present_families(db: &Records, markers: &[FlakeMarker], ranked: &[Flake]) -> Result<Vec<Family>> {
    let mut families: Vec<Family> = markers.iter().map(|marker| marker.family).collect();
    for (index, marker) in markers.iter().enumerate() {
        if db.store.failures().newest_of_family(db.id, marker.family, db.now)?.is_none() {
            let successor = ranked.iter().find(|it| it.test_key() == marker.test && !families.contains(&it.family));
            families[index] = successor.map_or(marker.family, |flake| flake.family);
        }
    }
    Ok(families)
}

pub async fn update(c: &SyncContext, dry_run: &DryRun) -> Result<()> {
    // A quarantine's issue is kept even where none are filed unasked, or the quarantine would never end.
    let (files, labels) = (c.config().flakes.file_issues, &c.config().verdicts.labels);
    let is_quarantine = |it: &Issue| it.closed_at.is_none() && it.labels.iter().any(|label| labels.waives(label));
    let labelled = if files { Vec::new() } else { c.db(|db| db.store.issues().labelled(db.id)).await? };
    let has_work = files || labelled.iter().any(|it| it.flake.is_some() && is_quarantine(it));
    // With part of the history, an issue's figures would shrink and its flake would seem to have gone.
    if !has_work || !c.has_issues || !c.db(sync::has_history).await? {
        return Ok(());
    }
    let _only_one = c.repository.filing_lock.lock().await;
    let stored = c.db(|db| Ok((flakes::issues(db.store, db.id)?, rollup::stored_flakes(db.store, db.id)?)));
    let (known, ranking) = stored.await?;
    let ranked = ranking.map(|ranking| ranking.items).unwrap_or_default();
    let mut listed = c.api.own_issues().await?;
    // A list can leave out what is still there.
    for missing in
        known.iter().filter(|known| listed.iter().all(|it| it.issue.number != known.number)).collect::<Vec<_>>()
    {
        listed.extend(c.api.issue(missing.number).await?);
    }
    let marked =
        listed.into_iter().filter_map(|info| Some(Filed { marker: FlakeMarker::read(&info.issue.body)?, info }));
    let filed: Vec<Filed> = marked.collect();
    let given = (filed.iter().map(|it| it.marker.clone()).collect::<Vec<_>>(), ranked.clone());
    let families = c.db_with(&given, |db, (markers, ranked)| present_families(db, markers, ranked)).await?;

    let (keeper, mut issues) = (Keeper { c, dry_run, codeowners: OnceCell::new() }, Vec::<FlakeIssue>::new());
    for (own, family) in filed.iter().zip(families) {
        if issues.iter().all(|issue| issue.family != family) {
            let (number, is_open) = (own.info.issue.number, own.info.issue.closed_at.is_none());
            let owners = known.iter().find(|it| it.number == number).map(|it| it.owners.clone()).unwrap_or_default();
            let last_seen = ranked.iter().find(|flake| flake.family == family).map(|flake| flake.last_seen);
            let may_change =
                if files { is_open || last_seen > own.info.issue.closed_at } else { is_quarantine(&own.info.issue) };
            let kept =
                if may_change { tolerate(format!("issue {number}"), keeper.keep(own, family).await)? } else { None };
            issues.push(kept.flatten().unwrap_or(FlakeIssue { number, family, is_open, owners }));
        }
    }
    let today = filed.iter().filter(|it| c.now() - it.info.issue.opened_at < Span::DAY).count();
    let most = if files { c.config().flakes.per_day.saturating_sub(today) } else { 0 };
    let filing = keeper.file_new(&ranked, most, &mut issues).await;
    c.db(move |db| flakes::note_issues(db.store, db.id, &issues)).await?;
    filing
}

impl Keeper<'_> {
    async fn owners(&self, state: &FlakeState) -> Result<Vec<String>> {
        let Some(path) = &state.path else { return Ok(Vec::new()) };
        let read = async || {
            let file = self.c.if_allowed("reading CODEOWNERS (Contents: read)", self.c.api.codeowners()).await?;
            anyhow::Ok(file.flatten().unwrap_or_default())
        };
        Ok(health::code_owners(self.codeowners.get_or_try_init(read).await?, path))
    }

    fn text<'a>(&'a self, state: &'a FlakeState, owners: &'a [String], gone: Option<Lull>) -> IssueText<'a> {
        IssueText { repo: &self.c.repo, config: self.c.config(), detail: &state.detail, owners, gone }
    }

    /// Nothing if its flake is not known, in which case the issue is left as it is.
    async fn keep(&self, Filed { info, marker }: &Filed, family: Family) -> Result<Option<FlakeIssue>> {
        let (c, issue, closed) = (self.c, &info.issue, info.issue.closed_at);
        let reopened = if closed.is_none() && marker.resolved { Some(c.now()) } else { marker.reopened };
        let Some(state) = c.query(move |db| flake_state(db, family, reopened, closed)).await? else { return Ok(None) };
        let has_returned =
            if marker.resolved { Some(state.detail.flake.last_seen) > closed } else { state.is_on_newer_code };
        let change = match closed {
            None if state.gone.is_some() => IssueChange::Close,
            None => IssueChange::BodyOnly,
            // A quarantine ends when its issue closes, so its label must not come back with it.
            Some(_) if has_returned => {
                let labels = &c.config().verdicts.labels;
                let kept: Vec<String> = issue.labels.iter().filter(|own| !labels.waives(own)).cloned().collect();
                IssueChange::Reopen((kept != issue.labels).then_some(kept))
            }
            Some(_) => return Ok(None),
        };
        let (owners, resolved) = (self.owners(&state).await?, change == IssueChange::Close);
        let text = self.text(&state, &owners, state.gone.filter(|_| resolved));
        let next =
            FlakeMarker { family, test: state.detail.flake.test_key(), resolved, reopened, digest: text.digest() };
        let mut is_open = closed.is_none();
        if next != *marker || change != IssueChange::BodyOnly {
            if c.config().post {
                c.api.edit_issue(issue.number, &text.body(&next)?, &change).await?;
                is_open = !resolved;
            } else {
                let verb = match change {
                    IssueChange::BodyOnly => "edit",
                    IssueChange::Close => "close",
                    IssueChange::Reopen(_) => "reopen",
                };
                self.dry_run.show_once(format!("{verb} {}#{}", c.repo.name, issue.number), &text.body(&next)?);
            }
        }
        let assignees: Vec<String> = info.assignees.iter().map(|login| format!("@{login}")).collect();
        let owners = if assignees.is_empty() { owners } else { assignees };
        Ok(Some(FlakeIssue { number: issue.number, family, is_open, owners }))
    }

    /// Files at most `most`, the costliest first.
    async fn file_new(&self, ranked: &[Flake], mut most: usize, issues: &mut Vec<FlakeIssue>) -> Result<()> {
        let (c, least) = (self.c, self.c.config().flakes.min_pull_requests);
        for flake in ranked.iter().filter(|flake| flake.pulls >= least) {
            let family = flake.family;
            if most == 0 || issues.iter().any(|it| it.family == family) || !health::needs_an_owner(flake, None, c.now())
            {
                continue;
            }
            let state = c.query(move |db| flake_state(db, family, None, None)).await?;
            let Some(state) = state.filter(|it| it.gone.is_none() && it.detail.flake.waived_by.is_none()) else {
                continue;
            };
            let owners = self.owners(&state).await?;
            let text = self.text(&state, &owners, None);
            let marker =
                FlakeMarker { family, test: flake.test_key(), resolved: false, reopened: None, digest: text.digest() };
            let (title, body) = (flake_issue::title(&state.detail.failure), text.body(&marker)?);
            most -= 1;
            if !c.config().post {
                self.dry_run.show_once(
                    format!("file an issue in {} for the flake {family}", c.repo.name),
                    &format!("{title}\n\n{body}"),
                );
                continue;
            }
            let created = c.if_allowed("filing issues (Issues: write)", c.api.create_issue(&title, &body)).await?;
            let Some(number) = created else { break };
            issues.push(FlakeIssue { number, family, is_open: true, owners });
        }
        Ok(())
    }
}
