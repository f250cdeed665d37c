//! One failed job on a report: its failures with their excerpts, the evidence, and how it has been doing on the branch.

use anyhow::Result;
use askama::Template;
use rustc_hash::FxHashSet;

use crate::model::{Class, Execution, Failure, JobId, JobKey, JobVerdict, Results, Sha};
use crate::query::Judgement;
use crate::report::phrases::Phrasing;
use crate::report::{Markup, printable, view};
use crate::store::Reader;
use crate::web::context::RepoContext;
use crate::web::links::LogLink;
use crate::web::marks::{Mark, legend};
use crate::web::words::{self, Badge};

const STRIP_COMMITS: usize = 30;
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
        }
    }
}

#[derive(Template)]
#[template(path = "pages/card.html")]
pub struct Card<'a> {
    v: &'a RepoContext<'a>,
    verdict: &'a JobVerdict,
    badge: Badge,
    log: Option<LogLink>,
    excerpts: Vec<Excerpt>,
    /// Markup, like the next two.
    why: String,
    next_step: String,
    followers: Vec<String>,
    branch: &'a str,
    /// Newest first.
    strip: Vec<(Sha, Mark)>,
    base: Option<&'a Sha>,
}

impl Card<'_> {
    fn legend(&self) -> Vec<Badge> {
        legend(self.strip.iter().map(|(_, mark)| *mark))
    }

    fn shows_base(&self) -> bool {
        self.strip.iter().any(|(sha, _)| self.is_base(sha))
    }

    fn is_base(&self, sha: &Sha) -> bool {
        self.base == Some(sha)
    }
}

fn strip_mark(results: Results, verdict: &JobVerdict) -> (Sha, Mark) {
    let causes = || verdict.failures.iter().filter(|(failure, _)| !failure.is_generic());
    let is_alike = results.jobs.iter().any(|job| causes().any(|(failure, _)| job.has(failure.signature)));
    let mark = Mark::of(&results.jobs);
    (results.sha, if mark == Mark::FAILED && is_alike { Mark::FailedAlike } else { mark })
}

pub fn cards<'a>(
    v: &'a RepoContext,
    reader: &mut Reader,
    judgement: &'a Judgement,
    jobs: &[&'a JobVerdict],
    logs: &Logs,
) -> Result<Vec<Card<'a>>> {
    let (facts, m) = (&judgement.facts, Markup::Html);
    let phrasing = Phrasing { markup: m, repo: &v.repo, config: &v.settings.config, on_pull: facts.change.is_some() };
    let line = reader.branch_line(&facts.branch, None, STRIP_COMMITS)?;
    let card = |&verdict: &&'a JobVerdict| {
        let (class, log) = (verdict.class.unwrap_or(Class::Unknown), logs.of(&verdict.job));
        let excerpts = verdict.failures.iter().take(MAX_FAILURES).map(|(failure, reason)| Excerpt {
            aside: (reason.class() != class && !failure.is_generic()).then(|| Badge::of_class(reason.class())),
            elsewhere: (!failure.is_generic()).then(|| v.links.failure(failure.signature)),
            ..Excerpt::new(failure, log.clone())
        });
        let followers = judgement.verdict.jobs.iter().filter(|other| other.caused_by.contains(&verdict.job.id));
        let results = reader.results_along(&verdict.job.key, &line, v.now)?;
        Ok(Card {
            v,
            verdict,
            badge: Badge::of_class(class),
            excerpts: excerpts.collect(),
            log,
            why: phrasing.why(verdict),
            next_step: phrasing.next_step(verdict),
            followers: followers.take(MAX_FOLLOWERS).map(|other| m.code(&other.job.key)).collect(),
            branch: &facts.branch,
            strip: results.into_iter().map(|results| strip_mark(results, verdict)).collect(),
            base: verdict.base.as_ref().or(facts.base.as_ref()),
        })
    };
    jobs.iter().map(card).collect()
}
