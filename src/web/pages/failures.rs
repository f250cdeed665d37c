//! Failures by signature: the search, those that no rule knows, and everywhere that one of them occurred.

use anyhow::Result;
use askama::Template;

use super::cards::FailureCard;
use crate::model::{Failure, KnownFailure, Signature, Time};
use crate::query::rollup;
use crate::query::unrecognised::Unrecognised;
use crate::sanitize::clean_text;
use crate::store::{Match, OccurrenceRow, Slice};
use crate::web::context::RepoContext;
use crate::web::links::{LogLink, Tab};
use crate::web::paging::{Pager, Paging};
use crate::web::response::{PageAnswer, PageError, PageResult};
use crate::web::words::{self, Badge};

const PER_PAGE: usize = 30;
const MAX_QUERY_CHARS: usize = 4_000;
/// Counting stops here.
const MAX_COUNT: u32 = 5_000;

#[derive(Template)]
#[template(path = "pages/failures.html")]
struct Failures<'a> {
    v: &'a RepoContext<'a>,
    query: &'a str,
    /// The window of the list of unrecognised failures, once there is one.
    window: Option<(Time, Time)>,
    /// The search may have missed failures.
    is_behind: bool,
    rows: Vec<Row>,
    pager: Pager,
}

struct Row {
    failure: KnownFailure,
    jobs: String,
    last_seen: Time,
    /// How many of the query's words it has, and of how many, unless that is all.
    near: Option<(usize, usize)>,
    /// What tells it from others with the same line: where it last occurred, and its file and message there.
    latest: Option<OccurrenceRow>,
    file: Option<String>,
    error: Option<String>,
}

impl Row {
    fn new(v: &RepoContext, failure: &KnownFailure, jobs: String, near: Option<(usize, usize)>) -> Result<Self> {
        let latest = v.store.failures().occurrences_of(v.id, failure.signature, Slice { skip: 0, most: 1 })?.pop();
        let located = latest.as_ref().map(|it| locate(v, it)).transpose()?.and_then(|(failure, _)| failure);
        let place = |it: &Failure| {
            Some(format!("{}{}", it.file.as_ref()?, it.file_line.map(|line| format!(":{line}")).unwrap_or_default()))
        };
        Ok(Self {
            failure: failure.clone(),
            jobs,
            last_seen: latest.as_ref().map_or(v.now, |it| it.at),
            near,
            latest,
            file: located.as_ref().and_then(place),
            error: located.as_ref().and_then(Failure::error).map(str::to_owned),
        })
    }
}

#[derive(Template)]
#[template(path = "pages/failure.html")]
struct OneFailure<'a> {
    v: &'a RepoContext<'a>,
    failure: KnownFailure,
    jobs: String,
    seen: Option<(Time, Time)>,
    example: Option<FailureCard<'a>>,
    places: Vec<Place>,
    pager: Pager,
}

struct Place {
    occurrence: OccurrenceRow,
    follow_up: Option<Badge>,
    log: Option<String>,
}

fn count_jobs(v: &RepoContext, signature: Signature) -> Result<String> {
    let count = v.store.failures().count_occurrences(v.id, signature, MAX_COUNT)?;
    Ok(format!("{count}{}", if count == MAX_COUNT { "+" } else { "" }))
}

pub fn list(v: &RepoContext) -> PageResult {
    let query: String = v.params.field("q").unwrap_or_default().trim().chars().take(MAX_QUERY_CHARS).collect();
    let paging = Paging::new(v.params, PER_PAGE);
    let failures = if query.is_empty() {
        let ranking = rollup::stored_unrecognised(v.store, v.id)?;
        let all = ranking.as_ref().map_or(&[][..], |ranking| &ranking.items);
        let row = |it: &Unrecognised| Row::new(v, &it.failure, it.jobs.to_string(), None);
        let rows = paging.slice().of(all).iter().map(row).collect::<Result<_>>()?;
        let window = ranking.as_ref().map(|ranking| (ranking.from, ranking.until));
        Failures { v, query: &query, window, is_behind: false, rows, pager: paging.pager(all.len())? }
    } else {
        let found = v.store.search().find(v.id, &clean_text(&query))?;
        let row = |Match { failure, words, .. }: &Match| {
            Row::new(v, failure, count_jobs(v, failure.signature)?, Some(*words).filter(|(has, of)| has < of))
        };
        let rows = paging.slice().of(&found).iter().map(row).collect::<Result<_>>()?;
        let is_behind = rollup::made_at(v.store, v.id)?.is_none() || v.store.search().is_behind(v.id)?;
        Failures { v, query: &query, window: None, is_behind, rows, pager: paging.pager(found.len())? }
    };
    PageAnswer::page("Failures", Tab::Failures, &failures)
}

/// What became of it.
fn follow_up(occurrence: &OccurrenceRow) -> Option<Badge> {
    let follow_up = &occurrence.follow_up;
    let known = [
        (follow_up.corrected.is_some_and(|(_, real)| real), Badge::new("bad", "✕", "marked real")),
        (follow_up.corrected.is_some(), Badge::new("calm", "≈", "marked unrelated")),
        (occurrence.retried, Badge::new("warn", "↻", "passed on the runner's retry")),
        (follow_up.passed_unchanged.is_some(), Badge::new("warn", "↻", "passed on a re-run")),
        (follow_up.passed_rebased.is_some(), Badge::new("calm", "≈", "passed after a rebase")),
        (follow_up.passed_landed.is_some(), Badge::new("calm", "≈", "passed once merged")),
        (follow_up.mended.is_some(), Badge::new("good", "✓", "passed on a new push")),
        (follow_up.failed_again.is_some(), Badge::new("bad", "✕", "failed again")),
    ];
    known.into_iter().find_map(|(holds, badge)| holds.then_some(badge))
}

/// The failure as this job's log has it, and that log if it is still stored.
fn locate(v: &RepoContext, occurrence: &OccurrenceRow) -> Result<(Option<Failure>, Option<LogLink>)> {
    let scan = v.store.scans().get(occurrence.failed_job)?.map(|(read, _)| read.scan).unwrap_or_default();
    let failure = scan.failures.into_iter().chain(scan.flakes).find(|it| it.signature == occurrence.signature);
    Ok((failure, occurrence.has_log.then(|| v.links.log(&occurrence.sha, &occurrence.key, occurrence.job))))
}

pub fn one(v: &RepoContext) -> PageResult {
    let signature: Option<Signature> = v.params.part("signature").parse().ok();
    let Some(failure) = signature.map(|signature| v.store.failures().get(v.id, signature)).transpose()?.flatten()
    else {
        return Err(PageError::NotFound(format!(
            "No failure {} is on record. Signatures change with the rules, so search for its text under Failures.",
            v.params.quoted("signature")
        )));
    };
    let signature = failure.signature;
    let (found, pager) =
        Paging::new(v.params, PER_PAGE).fetch(|slice| v.store.failures().occurrences_of(v.id, signature, slice))?;
    let (mut places, mut example) = (Vec::new(), None);
    for occurrence in found {
        let (located, log) = locate(v, &occurrence)?;
        let line = located.as_ref().map_or(1, |failure| failure.line.max(1));
        places.push(Place { follow_up: follow_up(&occurrence), log: log.as_ref().map(|log| log.at(line)), occurrence });
        example = example.or_else(|| located.map(|failure| (failure, log)));
    }
    let example = example.as_ref().map(|(failure, log)| FailureCard::alone(failure, log.clone()));
    let title = words::heading(&failure);
    let (jobs, seen) = (count_jobs(v, signature)?, v.store.failures().seen_between(v.id, signature)?);
    PageAnswer::page(title, Tab::Failures, &OneFailure { v, failure, jobs, seen, example, places, pager })
}
