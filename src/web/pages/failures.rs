//! Failures by signature: the search, those that no rule knows, and everywhere that one of them occurred.

use anyhow::Result;
use askama::Template;

use super::cards::Excerpt;
use crate::model::{Failure, Signature, Time};
use crate::rollup;
use crate::store::{KnownFailure, Occurrence};
use crate::web::answer::{Answer, Outcome, Refusal};
use crate::web::links::{LogLink, Tab};
use crate::web::paging::{Pager, Paging};
use crate::web::visit::Visit;
use crate::web::words::{self, Badge};

const PER_PAGE: usize = 30;
const MAX_QUERY_CHARS: usize = 300;
/// Counting stops here.
const MAX_COUNT: u32 = 5_000;

#[derive(Template)]
#[template(path = "pages/failures.html")]
struct Failures<'a> {
    v: &'a Visit<'a>,
    query: &'a str,
    /// The window of the list of unrecognised failures, once there is one.
    window: Option<(Time, Time)>,
    rows: Vec<Row>,
    pager: Pager,
}

struct Row {
    failure: KnownFailure,
    jobs: String,
    last_seen: Time,
}

#[derive(Template)]
#[template(path = "pages/failure.html")]
struct OneFailure<'a> {
    v: &'a Visit<'a>,
    failure: KnownFailure,
    jobs: String,
    seen: Option<(Time, Time)>,
    example: Option<Excerpt>,
    places: Vec<Place>,
    pager: Pager,
}

struct Place {
    occurrence: Occurrence,
    sequel: Option<Badge>,
    log: Option<String>,
}

fn jobs_struck(v: &Visit, signature: Signature) -> Result<String> {
    let count = v.store.count_occurrences(v.id, signature, MAX_COUNT)?;
    Ok(format!("{count}{}", if count == MAX_COUNT { "+" } else { "" }))
}

pub fn list(v: &Visit) -> Outcome {
    let query: String = v.asked.field("q").unwrap_or_default().trim().chars().take(MAX_QUERY_CHARS).collect();
    let paging = Paging::new(v.asked, PER_PAGE);
    let failures = if query.is_empty() {
        let ranking = rollup::stored_unrecognised(v.store, v.id)?;
        let all = ranking.as_ref().map_or(&[][..], |ranking| &ranking.items);
        let row = |it: &rollup::Unrecognised| Row {
            failure: it.failure.clone(),
            jobs: it.jobs.to_string(),
            last_seen: it.last_seen,
        };
        let rows = paging.slice().of(all).iter().map(row).collect();
        let window = ranking.as_ref().map(|ranking| (ranking.from, ranking.until));
        Failures { v, query: &query, window, rows, pager: paging.pager(all.len()) }
    } else {
        let (found, pager) = paging.fetch(|slice| v.store.search_failures(v.id, &query, slice))?;
        let row = |failure: KnownFailure| {
            let (_, last_seen) = v.store.seen_between(v.id, failure.signature)?.unwrap_or_default();
            Ok(Row { jobs: jobs_struck(v, failure.signature)?, last_seen, failure })
        };
        Failures { v, query: &query, window: None, rows: found.into_iter().map(row).collect::<Result<_>>()?, pager }
    };
    Answer::page("Failures", Tab::Failures, &failures)
}

/// What became of it.
fn sequel(occurrence: &Occurrence) -> Option<Badge> {
    let sequel = &occurrence.sequel;
    let known = [
        (sequel.corrected.is_some_and(|(_, real)| real), Badge::new("bad", "✕", "marked real")),
        (sequel.corrected.is_some(), Badge::new("calm", "≈", "marked unrelated")),
        (occurrence.retried, Badge::new("warn", "↻", "passed on the runner's retry")),
        (sequel.passed_unchanged.is_some(), Badge::new("warn", "↻", "passed on a re-run")),
        (sequel.passed_rebased.is_some(), Badge::new("calm", "≈", "passed after a rebase")),
        (sequel.mended.is_some(), Badge::new("good", "✓", "passed on a new push")),
        (sequel.failed_again.is_some(), Badge::new("bad", "✕", "failed again")),
    ];
    known.into_iter().find_map(|(holds, badge)| holds.then_some(badge))
}

/// The failure as this job's log has it, and that log if it is still stored.
fn locate(v: &Visit, occurrence: &Occurrence) -> Result<(Option<Failure>, Option<LogLink>)> {
    let scan = v.store.scan(occurrence.trouble)?.map(|(read, _)| read.scan).unwrap_or_default();
    let failure = scan.failures.into_iter().chain(scan.flakes).find(|it| it.signature == occurrence.signature);
    Ok((failure, occurrence.has_log.then(|| v.links.log(&occurrence.sha, &occurrence.lane, occurrence.job))))
}

pub fn one(v: &Visit) -> Outcome {
    let signature: Option<Signature> = v.asked.part("signature").parse().ok();
    let Some(failure) = signature.map(|signature| v.store.known_failure(v.id, signature)).transpose()?.flatten() else {
        return Err(Refusal::NotFound(format!(
            "No failure {} is on record. Signatures change with the rules, so search for its text under Failures.",
            v.asked.quoted("signature")
        )));
    };
    let signature = failure.signature;
    let (found, pager) =
        Paging::new(v.asked, PER_PAGE).fetch(|slice| v.store.occurrences_of(v.id, signature, slice))?;
    let (mut places, mut example) = (Vec::new(), None);
    for occurrence in found {
        let (located, log) = locate(v, &occurrence)?;
        let line = located.as_ref().map_or(1, |failure| failure.line.max(1));
        places.push(Place { sequel: sequel(&occurrence), log: log.as_ref().map(|log| log.at(line)), occurrence });
        example = example.or_else(|| located.map(|failure| Excerpt::new(&failure, log)));
    }
    let title = words::text(failure.test.as_ref().unwrap_or(&failure.text));
    let (jobs, seen) = (jobs_struck(v, signature)?, v.store.seen_between(v.id, signature)?);
    Answer::page(title, Tab::Failures, &OneFailure { v, failure, jobs, seen, example, places, pager })
}
