//! The failed jobs of a report, a card for each of the view's entries. To what the comment says, it adds the log's
//! numbered lines and how the job has been doing on the branch.

use anyhow::Result;
use askama::Template;
use rustc_hash::FxHashSet;

use crate::health::Cell;
use crate::model::{Class, CommitCoverage, Execution, Facts, Failure, JobId, JobKey, JobVerdict, Results, Sha};
use crate::report::view::{self, Entry, Item};
use crate::report::{Markup, printable};
use crate::store::Reader;
use crate::web::context::RepoContext;
use crate::web::links::LogLink;
use crate::web::marks;
use crate::web::words::{self, Badge};

const STRIP_COMMITS: usize = 30;
/// Further cards, and further failures in a card, are folded away.
const OPEN_CARDS: usize = 4;
const OPEN_FAILURES: usize = 2;
const MAX_LINE_CHARS: usize = 400;

/// Which of a commit's jobs have a stored log.
pub struct StoredLogs<'a> {
    v: &'a RepoContext<'a>,
    stored: FxHashSet<(JobId, JobKey)>,
}

impl<'a> StoredLogs<'a> {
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
pub struct FailureCard<'a> {
    item: Item<'a>,
    /// Its class, where that is not the job's.
    aside: Option<Badge>,
    /// What explains it from elsewhere in the log.
    apart: Vec<String>,
    context: Vec<(u64, String)>,
    log: Option<LogLink>,
    elsewhere: Option<String>,
}

impl<'a> FailureCard<'a> {
    pub fn alone(failure: &'a Failure, log: Option<LogLink>) -> Self {
        Self::new(Item::alone(Markup::Html, failure), log)
    }

    fn new(item: Item<'a>, log: Option<LogLink>) -> Self {
        let (failure, shown) = (item.failure, |line: &str| printable(&line.replace('\t', "    "), MAX_LINE_CHARS));
        Self {
            item,
            aside: None,
            apart: view::apart(failure).into_iter().map(shown).collect(),
            context: (failure.excerpt[0]..=u64::MAX).zip(failure.context.iter().map(|line| shown(line))).collect(),
            log: log.filter(|_| failure.line > 0),
            elsewhere: None,
        }
    }
}

#[derive(Template)]
#[template(path = "pages/card.html")]
pub struct Card<'a> {
    v: &'a RepoContext<'a>,
    /// Its failures have become the excerpts.
    entry: Entry<'a>,
    /// The first of the entry's, which speaks for all.
    verdict: &'a JobVerdict,
    others: Vec<(&'a Execution, Option<LogLink>)>,
    is_open: bool,
    /// A newer push has taken the commit's place, so there is no next step.
    is_superseded: bool,
    badge: Badge,
    log: Option<LogLink>,
    excerpts: Vec<FailureCard<'a>>,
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

pub fn cards<'a>(
    v: &'a RepoContext,
    reader: &mut Reader,
    facts: &'a Facts,
    entries: impl Iterator<Item = Entry<'a>>,
    (logs, is_superseded): (&StoredLogs, bool),
) -> Result<Vec<Card<'a>>> {
    let line = reader.branch_line(&facts.branch, None, STRIP_COMMITS)?;
    let card = |(index, mut entry): (usize, Entry<'a>)| {
        let verdict = entry.verdicts[0];
        let log = logs.of(&verdict.job);
        let excerpts = entry.failures.drain(..).map(|item| FailureCard {
            aside: item.class.map(|class| Badge::of_class_on(facts, class)),
            elsewhere: (!item.failure.is_generic()).then(|| v.links.failure(item.failure.signature)),
            ..FailureCard::new(item, log.clone())
        });
        let results = reader.results_along(&verdict.job.key, &line, facts.at)?;
        Ok(Card {
            v,
            verdict,
            excerpts: excerpts.collect(),
            others: entry.verdicts[1..].iter().map(|it| (it.job.as_ref(), logs.of(&it.job))).collect(),
            entry,
            is_open: index < OPEN_CARDS,
            is_superseded,
            badge: Badge::of_class_on(facts, verdict.class.unwrap_or(Class::Unknown)),
            log,
            branch: &facts.branch,
            strip: results.into_iter().map(|results| strip_mark(results, verdict)).collect(),
            base: verdict.job.base.as_ref().or(facts.base.as_ref()),
        })
    };
    entries.enumerate().map(card).collect()
}
