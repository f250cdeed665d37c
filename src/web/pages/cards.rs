//! The failed jobs of a report, a card for each group that failed alike: the failures with their excerpts, the
//! evidence, and how the job has been doing on the branch.

use anyhow::Result;
use askama::Template;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::health::Cell;
use crate::model::{Class, CommitCoverage, Execution, Failure, JobId, JobKey, JobVerdict, Results, Sha};
use crate::query::Judgement;
use crate::report::phrases::Phrasing;
use crate::report::{Markup, printable, view};
use crate::store::Reader;
use crate::web::context::RepoContext;
use crate::web::links::LogLink;
use crate::web::marks;
use crate::web::words::{self, Badge};

const STRIP_COMMITS: usize = 30;
/// Further cards, and further failures in a card, are folded away.
const OPEN_CARDS: usize = 4;
const OPEN_FAILURES: usize = 2;
const MAX_FAILURES: usize = 20;
const MAX_FOLLOWERS: usize = 10;
const MAX_LINE_CHARS: usize = 400;

/// Which of a commit's jobs have a stored log.
pub struct Logs<'a> {
    v: &'a RepoContext<'a>,
    stored: FxHashSet<(JobId, JobKey)>,
}

impl<'a> Logs<'a> {
    pub fn on(v: &'a RepoContext, sha: &Sha) -> Result<Self> {
        let with_log = v.store.jobs().unsuccessful_on(v.id, sha)?.into_iter().filter(|it| it.has_log);
        Ok(Self { v, stored: with_log.map(|it| (it.job, it.key)).collect() })
    }

    pub fn of(&self, job: &Execution) -> Option<LogLink> {
        let is_stored = self.stored.contains(&(job.id, JobKey::clone(&job.key)));
        is_stored.then(|| self.v.links.log(&job.sha, &job.key, job.id))
    }
}

/// A failure with the lines around it.
#[derive(Template)]
#[template(path = "pages/excerpt.html")]
pub struct Excerpt {
    /// Markup.
    line: String,
    /// Its class, where that is not the job's.
    aside: Option<Badge>,
    number: u64,
    context: Vec<(u64, String)>,
    log: Option<LogLink>,
    elsewhere: Option<String>,
    /// Markup.
    reproduce: Option<String>,
}

impl Excerpt {
    pub fn new(failure: &Failure, log: Option<LogLink>) -> Self {
        let lines = failure.context.iter().map(|line| printable(&line.replace('\t', "    "), MAX_LINE_CHARS));
        Self {
            line: view::failure_line(Markup::Html, failure),
            aside: None,
            number: failure.line,
            context: (failure.excerpt[0]..=u64::MAX).zip(lines).collect(),
            log: log.filter(|_| failure.line > 0),
            elsewhere: None,
            reproduce: failure.reproduce.as_deref().and_then(|command| Markup::Html.command(command)),
        }
    }
}

#[derive(Template)]
#[template(path = "pages/card.html")]
pub struct Card<'a> {
    v: &'a RepoContext<'a>,
    /// The first of the group, which speaks for all.
    verdict: &'a JobVerdict,
    others: Vec<(&'a Execution, Option<LogLink>)>,
    is_open: bool,
    badge: Badge,
    log: Option<LogLink>,
    excerpts: Vec<Excerpt>,
    /// Markup, like the next two.
    why: String,
    next_step: String,
    followers: Vec<String>,
    branch: &'a str,
    /// Newest first.
    strip: Vec<(Sha, Badge)>,
    base: Option<&'a Sha>,
}

impl Card<'_> {
    fn legend(&self) -> Vec<Badge> {
        marks::legend(self.strip.iter().map(|(_, mark)| *mark))
    }

    fn shows_base(&self) -> bool {
        self.strip.iter().any(|(sha, _)| self.is_base(sha))
    }

    fn is_base(&self, sha: &Sha) -> bool {
        self.base == Some(sha)
    }
}

fn strip_mark((results, coverage): (Results, CommitCoverage), verdict: &JobVerdict) -> (Sha, Badge) {
    let is_alike = verdict.failures.iter().any(|(it, _)| it.is_comparable() && results.compare(it).fails());
    let mark = if is_alike { marks::FAILED_ALIKE } else { marks::badge(Cell::of(&results, coverage)) };
    (results.sha, mark)
}

/// The jobs with failures of their own, gathered by their failures' families and reasons, in the verdict's order.
pub fn groups(judgement: &Judgement) -> Vec<Vec<&JobVerdict>> {
    let (mut groups, mut places) = (Vec::<Vec<&JobVerdict>>::new(), FxHashMap::default());
    for job in judgement.verdict.failed().filter(|job| job.caused_by.is_empty()) {
        let mut failures: Vec<_> = job.failures.iter().map(|(failure, reason)| (failure.family, *reason)).collect();
        failures.sort_unstable();
        let place = *places.entry((job.reason, failures, &job.base)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(job);
    }
    groups
}

pub fn cards<'a>(
    v: &'a RepoContext,
    reader: &mut Reader,
    judgement: &'a Judgement,
    groups: &[Vec<&'a JobVerdict>],
    logs: &Logs,
) -> Result<Vec<Card<'a>>> {
    let (facts, m) = (&judgement.facts, Markup::Html);
    let phrasing = Phrasing { markup: m, repo: &v.repo, config: &v.settings.config, on_pull: facts.change.is_some() };
    let line = reader.branch_line(&facts.branch, None, STRIP_COMMITS)?;
    let card = |(index, group): (usize, &Vec<&'a JobVerdict>)| {
        let verdict = group[0];
        let (class, log) = (verdict.class.unwrap_or(Class::Unknown), logs.of(&verdict.job));
        let excerpts = verdict.failures.iter().take(MAX_FAILURES).map(|(failure, reason)| Excerpt {
            aside: (reason.class() != class && !failure.is_generic()).then(|| Badge::of_class(reason.class())),
            elsewhere: (!failure.is_generic()).then(|| v.links.failure(failure.signature)),
            ..Excerpt::new(failure, log.clone())
        });
        let ids: FxHashSet<JobId> = group.iter().map(|it| it.job.id).collect();
        let followers = judgement.verdict.jobs.iter().filter(|it| it.caused_by.iter().any(|id| ids.contains(id)));
        let results = reader.results_along(&verdict.job.key, &line, facts.at)?;
        Ok(Card {
            v,
            verdict,
            others: group[1..].iter().map(|it| (it.job.as_ref(), logs.of(&it.job))).collect(),
            is_open: index < OPEN_CARDS,
            badge: Badge::of_class(class),
            excerpts: excerpts.collect(),
            log,
            why: phrasing.why(verdict)?,
            next_step: phrasing.next_step(verdict)?,
            followers: followers.take(MAX_FOLLOWERS).map(|other| m.code(&other.job.key)).collect(),
            branch: &facts.branch,
            strip: results.into_iter().map(|results| strip_mark(results, verdict)).collect(),
            base: verdict.job.base.as_ref().or(facts.base.as_ref()),
        })
    };
    groups.iter().enumerate().map(card).collect()
}
