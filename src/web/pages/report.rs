//! The full report on a pull request or a commit: as a page, as JSON, and as the history file that it rests on.

use std::collections::BTreeSet;
use std::io::BufWriter;
use std::sync::Arc;

use anyhow::Result;
use askama::Template;
use flate2::Compression;
use flate2::write::GzEncoder;
use rustc_hash::{FxHashMap, FxHashSet};

use super::breakages::{self, BreakageCard};
use super::cards::{Card, StoredLogs, cards};
use crate::classify::current_jobs;
use crate::health::Cell;
use crate::history::{self, ExportScope};
use crate::model::{Artifact, Class, Commit, Decision, Execution, Head, Pull, State, Status, Time};
use crate::query::{self, Judgement};
use crate::report::view::{Detail, View, tested_base};
use crate::report::{Markup, json, phrases};
use crate::store::{Published, Reader, Subject};
use crate::web::context::RepoContext;
use crate::web::links::{LogLink, Tab};
use crate::web::marks;
use crate::web::paging::{Pager, Paging};
use crate::web::response::{PageAnswer, PageError, PageResult};
use crate::web::words::{self, Badge};

const CARDS_PER_PAGE: usize = 20;
const MAX_PUSHES: u32 = 30;
/// The breakages of a commit that is further back than this are shown as they stood then.
const BREAKAGE_REACH: usize = 30;

#[derive(Template)]
#[template(path = "pages/report.html")]
struct Report<'a> {
    v: &'a RepoContext<'a>,
    judgement: &'a Judgement,
    view: View<'a>,
    badge: Badge,
    pull: Option<&'a Pull>,
    commit: Option<Commit>,
    /// The page is a pull request's, and not that of one of its commits.
    is_pull_page: bool,
    /// The pull request's newest push, if that is another commit.
    newer: Option<Head>,
    /// Those of which a branch commit is a suspect.
    breakages: Vec<BreakageCard<'a>>,
    json: String,
    cards: Vec<Card<'a>>,
    pager: Pager,
    /// Those that have not passed, or not at once.
    notable_jobs: Vec<JobRow>,
    other_jobs: Vec<JobRow>,
    artifacts: Vec<Artifact>,
    pushes: Vec<PushRow>,
}

struct JobRow {
    now: AttemptRow,
    earlier: Vec<AttemptRow>,
}

struct AttemptRow {
    job: Arc<Execution>,
    badge: Badge,
    log: Option<LogLink>,
}

struct PushRow {
    head: Head,
    /// What was last published about it, and when.
    said: Option<(Badge, Time)>,
}

impl PushRow {
    fn new((head, published): (Head, Option<Published>)) -> Self {
        let status = |it: &Published| it.report["status"].as_str().and_then(|name| name.parse().ok());
        Self { head, said: published.map(|it| (Badge::of_status(status(&it)), it.at)) }
    }
}

fn job_rows(judgement: &Judgement, logs: &StoredLogs) -> [Vec<JobRow>; 2] {
    let (facts, verdicts) = (&judgement.facts, &judgement.verdict.jobs);
    let attempt = |job: &Arc<Execution>, class: Option<Class>| AttemptRow {
        job: job.clone(),
        badge: class.map_or(marks::badge(Cell::Ended(job.state)), |class| Badge::of_class_on(facts, class)),
        log: logs.of(job),
    };
    let current = current_jobs(facts);
    let quiet = current.iter().filter(|job| matches!(job.state, State::Passed | State::Skipped));
    let standing = verdicts.iter().map(|it| attempt(&it.job, it.class)).chain(quiet.map(|job| attempt(job, None)));
    let mut rows: Vec<JobRow> = standing.map(|now| JobRow { now, earlier: Vec::new() }).collect();
    let mut superseded = Vec::new();
    let is_current: FxHashSet<_> = current.iter().map(|job| (job.id, &job.key)).collect();
    let places: FxHashMap<_, _> =
        rows.iter().enumerate().rev().map(|(at, row)| (row.now.job.key.clone(), at)).collect();
    for job in facts.jobs.iter().filter(|job| !is_current.contains(&(job.id, &job.key))) {
        match places.get(&job.key).and_then(|at| rows.get_mut(*at)) {
            Some(row) => row.earlier.push(attempt(job, None)),
            None => superseded.push(JobRow {
                now: AttemptRow { badge: Badge::new("none", "–", "superseded"), ..attempt(job, None) },
                earlier: Vec::new(),
            }),
        }
    }
    let is_notable = |row: &JobRow| {
        !matches!(row.now.job.state, State::Passed | State::Skipped)
            || row.earlier.iter().any(|it| it.job.state == State::Failed)
    };
    let (notable, mut rest): (Vec<_>, Vec<_>) = rows.into_iter().partition(is_notable);
    rest.extend(superseded);
    [notable, rest]
}

impl Report<'_> {
    /// Markup.
    fn decision(&self) -> askama::Result<String> {
        let verdict = &self.judgement.verdict;
        Ok(match verdict.decision {
            Decision::Allow if self.view.blocked.is_some() => {
                "No failure is a reason to hold this change back.".to_owned()
            }
            Decision::Allow => "Nothing in CI speaks against merging.".to_owned(),
            Decision::Block => "Not safe to merge: this change is to blame for a failure.".to_owned(),
            Decision::Wait if verdict.holds.is_empty() => "Not yet safe to merge.".to_owned(),
            Decision::Wait => format!("Not yet safe to merge: {}.", phrases::holds_in_full(Markup::Html, verdict)?),
        })
    }

    /// Where the commit stands among the suspects of each breakage that has several.
    fn suspicions(&self) -> Vec<String> {
        let places = self.breakages.iter().filter_map(|card| card.place_of(&self.judgement.facts.sha));
        let sentence = |(place, all)| format!("Of {all} suspects, this commit is ranked number {}.", place + 1);
        let places: BTreeSet<_> = places.filter(|(_, all)| *all > 1).collect();
        places.into_iter().map(sentence).collect()
    }

    fn artifact_url(&self, artifact: &Artifact) -> String {
        self.v.repo.url(format_args!("actions/runs/{}/artifacts/{}", artifact.run, artifact.id))
    }

    fn url_on_site(&self) -> String {
        match self.pull.filter(|_| self.is_pull_page) {
            Some(pull) => self.v.repo.url(format_args!("pull/{}", pull.number)),
            None => self.v.repo.url(format_args!("commit/{}", self.judgement.facts.sha)),
        }
    }
}

fn page(v: &RepoContext, reader: &mut Reader, judgement: &Judgement, is_pull_page: bool) -> PageResult {
    let (facts, paging) = (&judgement.facts, Paging::new(v.params, CARDS_PER_PAGE));
    let pull = facts.change.as_ref().map(|change| &change.pull);
    let logs = StoredLogs::on(v, &facts.sha)?;
    let pushes =
        pull.map(|pull| v.store.watches().pushes(v.id, pull.number, MAX_PUSHES)).transpose()?.unwrap_or_default();
    let (title, json) = match pull.filter(|_| is_pull_page) {
        Some(pull) => (format!("#{} {}", pull.number, words::text(&pull.title)), format!("pull/{}", pull.number)),
        None => (format!("Commit {}", facts.sha.short()), format!("commit/{}", facts.sha)),
    };
    let mut view = View::new(judgement, &v.settings.config, Markup::Html, Detail::ALL)?;
    let entries: Vec<_> = [&mut view.real, &mut view.unknown, &mut view.excused]
        .into_iter()
        .flat_map(|it| it.entries.drain(..))
        .collect();
    let (pager, slice) = (paging.pager(entries.len())?, paging.slice());
    let newest = facts
        .change
        .as_ref()
        .filter(|it| !it.queued)
        .map(|it| v.store.pulls().newest_head(v.id, it.pull.number, false, facts.at));
    let newer = newest.transpose()?.flatten().filter(|head| head.sha != facts.sha);
    let commit = v.store.commits().get(v.id, &facts.sha, pull.is_none().then_some(&facts.branch))?;
    let troubled = commit.as_ref().filter(|_| pull.is_none() && view.status < Status::Unrelated);
    let mut health =
        troubled.map(|it| query::branch::breakages_on(reader, it, BREAKAGE_REACH, facts.at)).transpose()?.flatten();
    health
        .iter_mut()
        .for_each(|it| it.breakages.retain(|it| it.suspects.iter().any(|suspect| suspect.commit.sha == facts.sha)));
    let is_held = view.status == Status::Passed && !view.is_green;
    let [notable_jobs, other_jobs] = job_rows(judgement, &logs);
    let report = Report {
        v,
        judgement,
        badge: match (&newer, is_held) {
            (Some(_), _) => Badge::new("idle", "–", "superseded"),
            (None, true) => Badge::new("idle", "…", "incomplete"),
            (None, false) => Badge::of_status(Some(view.status)),
        },
        view,
        pull,
        commit,
        breakages: breakages::cards(v, reader, health.as_ref())?,
        is_pull_page,
        json: v.links.api(json),
        cards: cards(
            v,
            reader,
            facts,
            entries.into_iter().skip(slice.skip).take(slice.most),
            (&logs, newer.is_some()),
        )?,
        pager,
        newer,
        notable_jobs,
        other_jobs,
        artifacts: v.store.jobs().artifacts(v.id, &facts.sha)?,
        pushes: pushes.into_iter().map(PushRow::new).collect(),
    };
    PageAnswer::page(title, if pull.is_some() { Tab::Pulls } else { Tab::Branch }, &report)
}

fn judge_pull(v: &RepoContext, reader: &mut Reader) -> Result<Judgement, PageError> {
    let number: Option<u32> = v.params.part("number").parse().ok();
    let at = v.present()?;
    number.map(|number| query::pull(reader, number, at)).transpose()?.flatten().ok_or_else(|| {
        PageError::NotFound(format!(
            "No pull request {} is on record. A new one appears with the next cycle, within {}.",
            v.params.quoted("number"),
            v.settings.config.poll.interval.0.in_words()
        ))
    })
}

fn judge_commit(v: &RepoContext, reader: &mut Reader) -> Result<Judgement, PageError> {
    Ok(query::commit(reader, &Subject::Commit { sha: v.sha()?, on_branch: true }, v.present()?)?)
}

pub fn pull(v: &RepoContext) -> PageResult {
    let mut reader = v.reader()?;
    let judgement = judge_pull(v, &mut reader)?;
    page(v, &mut reader, &judgement, true)
}

pub fn commit(v: &RepoContext) -> PageResult {
    let mut reader = v.reader()?;
    let judgement = judge_commit(v, &mut reader)?;
    page(v, &mut reader, &judgement, false)
}

pub fn pull_json(v: &RepoContext) -> PageResult {
    let (judgement, config) = (judge_pull(v, &mut v.reader()?)?, &v.settings.config);
    let rendered = match v.params.field("render") {
        Some("markdown") => Some(crate::report::comment(&judgement, config)?.body),
        Some("text") => Some(anstream::adapter::strip_str(&crate::report::terminal(&judgement, config)?).to_string()),
        _ => None,
    };
    PageAnswer::json(&json::report(&judgement).with_rendered(rendered))
}

pub fn commit_json(v: &RepoContext) -> PageResult {
    PageAnswer::json(&json::report(&judge_commit(v, &mut v.reader()?)?))
}

pub fn history_file(v: &RepoContext) -> PageResult {
    let mut reader = v.reader()?;
    let number = judge_pull(v, &mut reader)?.facts.change.map_or(0, |change| change.pull.number);
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    let evidence = ExportScope::Evidence(reader.into_selection(), v.present()?);
    history::export(v.store, v.id, &v.settings, evidence, BufWriter::new(&mut packed))?;
    Ok(PageAnswer::Gzip { name: format!("pull-{number}.jsonl.gz"), bytes: packed.finish()? })
}
