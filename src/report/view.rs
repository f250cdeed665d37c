//! Arranges a judgement for reading: jobs with one cause become one entry. Every string here is finished markup.

use rustc_hash::{FxHashMap, FxHashSet};

use super::phrases::{self, Phrasing};
use super::{Markup, one_line};
use crate::config::Config;
use crate::model::{
    Class, Execution, Failure, JobVerdict, Notice, Reason, Requester, Rerun, RerunOutcome, Sha, State, Status,
};
use crate::query::Judgement;

const MAX_NOTICES: usize = 12;
const EXCERPT_LINES: usize = 10;

/// How much a report spells out. A comment that is too long is rendered again with less.
#[derive(Clone, Copy)]
pub struct Detail {
    pub own_entries: usize,
    pub excused_entries: usize,
    /// How many of the first entries in each section have an excerpt.
    pub excerpts: usize,
    /// Failures, and job names, in one entry.
    pub per_entry: usize,
}

impl Detail {
    pub const ALL: Self =
        Self { own_entries: usize::MAX, excused_entries: usize::MAX, excerpts: usize::MAX, per_entry: 20 };
}

pub struct View {
    pub headline: String,
    pub status: Status,
    /// Everything passed, and nothing is missing.
    pub is_green: bool,
    pub commit: String,
    pub base: Option<String>,
    pub bases_differ: bool,
    pub branch: String,
    pub notices: Vec<String>,
    pub real: Section,
    pub unknown: Section,
    pub excused: Section,
    pub cancelled: Names,
    pub unapproved: Names,
    /// Excused, but GitHub will not merge without them.
    pub required: Names,
    /// The excused jobs that a re-run could turn green.
    pub worth_rerunning: Names,
    /// What keeps a commit with nothing but excused failures from merging.
    pub holds: String,
    pub retries: Vec<String>,
    pub queue: Option<Box<View>>,
}

#[derive(Default)]
pub struct Section {
    pub entries: Vec<Entry>,
    /// All its jobs, shown or not.
    pub jobs: usize,
    pub jobs_left_out: usize,
}

pub struct Entry {
    pub class: String,
    pub jobs: Names,
    pub url: Option<String>,
    pub lines: Vec<String>,
    pub more_lines: usize,
    pub excerpt: Option<String>,
    /// The gates that failed, and the legs that were cancelled, because of it.
    pub followers: Names,
    pub why: String,
    pub next_step: String,
}

/// Some jobs' names, and how many more there are.
#[derive(Default)]
pub struct Names {
    shown: Vec<String>,
    more: usize,
}

impl Names {
    fn of<'a>(markup: Markup, jobs: impl IntoIterator<Item = &'a Execution>, most: usize) -> Self {
        let mut jobs = jobs.into_iter();
        let shown = jobs.by_ref().take(most).map(|job| markup.link(markup.code(&job.key), job.url.as_ref())).collect();
        Self { shown, more: jobs.count() }
    }

    pub fn is_empty(&self) -> bool {
        self.shown.is_empty()
    }
}

impl std::fmt::Display for Names {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.shown.join(", "))?;
        if self.more > 0 { write!(f, " and {} more", self.more) } else { Ok(()) }
    }
}

impl View {
    pub fn new(judgement: &Judgement, config: &Config, markup: Markup, detail: Detail) -> Self {
        let (facts, verdict) = (&judgement.facts, &judgement.verdict);
        let phrasing = Phrasing { markup, repo: &facts.repo, config, on_pull: facts.change.is_some() };
        let followers: Vec<&JobVerdict> = verdict.jobs.iter().filter(|job| !job.caused_by.is_empty()).collect();
        let section = |holds: fn(Class) -> bool, most| {
            let own = verdict.failed().filter(|job| job.caused_by.is_empty() && job.class.is_some_and(holds));
            Section::new(phrasing, &own.collect::<Vec<_>>(), &followers, most, detail)
        };
        let names = |holds: &dyn Fn(&JobVerdict) -> bool| {
            Names::of(
                markup,
                verdict.jobs.iter().filter(|job| holds(job)).map(|job| job.job.as_ref()),
                detail.per_entry,
            )
        };
        // While jobs run, checks that have not reported yet are no news.
        let running = verdict.count(State::Pending) > 0;
        let worth_saying = |notice: &&Notice| !(running && matches!(notice, Notice::RequiredCheckMissing { .. }));
        let mut notices: Vec<&Notice> = verdict.notices.iter().filter(worth_saying).collect();
        notices.sort_by_key(|notice| !matches!(notice, Notice::IncompleteData));
        Self {
            headline: phrases::headline(verdict, phrasing.on_pull),
            status: verdict.status,
            is_green: verdict.status == Status::Passed && verdict.holds.is_empty(),
            commit: markup.commit(&facts.repo, &facts.sha),
            base: tested_base(judgement).map(|sha| markup.commit(&facts.repo, sha)),
            bases_differ: bases_differ(judgement),
            branch: markup.code(
                facts.change.as_ref().filter(|it| !it.pull.is_ghstack()).map_or(&facts.branch, |it| &it.pull.target),
            ),
            notices: notices
                .into_iter()
                .take(MAX_NOTICES)
                .map(|notice| phrasing.notice(notice, facts.completeness.gaps()))
                .collect(),
            real: section(|class| class == Class::Real, detail.own_entries),
            unknown: section(
                |class| class == Class::Unknown,
                detail.own_entries.min(detail.excused_entries.saturating_add(5)),
            ),
            excused: section(Class::is_excused, detail.excused_entries),
            cancelled: names(&|job| job.job.state == State::Cancelled && job.caused_by.is_empty()),
            unapproved: names(&|job| job.job.state == State::NeedsApproval),
            required: names(&|job| job.required && job.class.is_some_and(Class::is_excused)),
            worth_rerunning: names(&|job| {
                job.caused_by.is_empty() && matches!(job.class, Some(Class::Infra | Class::Flaky))
            }),
            holds: if verdict.status == Status::Unrelated { phrases::holds(&verdict.holds) } else { String::new() },
            retries: verdict
                .reruns
                .iter()
                .take(detail.per_entry)
                .map(|rerun| one_line(&Retry { m: markup, rerun }))
                .collect(),
            queue: judgement.queue.as_ref().map(|queue| Box::new(Self::new(queue, config, markup, detail))),
        }
    }
}

/// What the failed jobs were tested on top of, if that is one commit. Otherwise each job's evidence names its own.
pub fn tested_base(judgement: &Judgement) -> Option<&Sha> {
    let mut bases = judgement.verdict.failed().filter_map(|it| it.base.as_ref());
    let first = bases.next().or(judgement.facts.base.as_ref());
    first.filter(|first| bases.all(|other| other == *first))
}

fn bases_differ(judgement: &Judgement) -> bool {
    tested_base(judgement).is_none() && judgement.verdict.failed().any(|it| it.base.is_some())
}

impl Section {
    fn new(phrasing: Phrasing, jobs: &[&JobVerdict], followers: &[&JobVerdict], most: usize, detail: Detail) -> Self {
        let cause = |job: &JobVerdict| {
            let mut signatures: Vec<_> =
                job.failures.iter().map(|(failure, reason)| (failure.signature, *reason)).collect();
            signatures.sort_unstable();
            (job.reason, signatures)
        };
        let (mut groups, mut places) = (Vec::<Vec<&JobVerdict>>::new(), FxHashMap::default());
        for job in jobs {
            let place = *places.entry((cause(job), &job.base)).or_insert(groups.len());
            groups.resize_with(groups.len().max(place + 1), Vec::new);
            groups[place].push(job);
        }
        let shown = groups.iter().take(most).enumerate();
        let entries = shown
            .map(|(index, group)| Entry::new(phrasing, group, followers, index < detail.excerpts, detail.per_entry));
        let jobs_left_out = groups.iter().skip(most).map(Vec::len).sum();
        Self { entries: entries.collect(), jobs: jobs.len(), jobs_left_out }
    }
}

impl Entry {
    /// `group` is never empty.
    fn new(
        phrasing: Phrasing,
        group: &[&JobVerdict],
        followers: &[&JobVerdict],
        with_excerpt: bool,
        most: usize,
    ) -> Self {
        let (m, first) = (phrasing.markup, group[0]);
        let class = first.class.unwrap_or(Class::Unknown);
        let line = |(failure, reason): &(Failure, Reason)| {
            let aside =
                (reason.class() != class && !failure.is_generic()).then(|| format!(" ({})", m.class(reason.class())));
            format!("{}{}", failure_line(m, failure), aside.unwrap_or_default())
        };
        // Generic lines all say the same, and the excerpt has them.
        let telling = if first.failures.iter().all(|(failure, _)| failure.is_generic()) {
            first.failures.len().min(1)
        } else {
            first.failures.len()
        };
        let ids: FxHashSet<_> = group.iter().map(|cause| cause.job.id).collect();
        let follows = |job: &&&JobVerdict| job.caused_by.iter().any(|id| ids.contains(id));
        Self {
            class: m.class(class),
            jobs: Names::of(m, group.iter().map(|job| job.job.as_ref()), most),
            url: first.job.url.as_ref().map(|url| super::printable(url, 1_000)),
            lines: first.failures.iter().take(most.min(telling)).map(line).collect(),
            more_lines: telling.saturating_sub(most),
            excerpt: first.failures.first().filter(|_| with_excerpt).and_then(|(failure, _)| excerpt(m, failure)),
            followers: Names::of(m, followers.iter().filter(follows).map(|job| job.job.as_ref()), most),
            why: phrasing.why(first),
            next_step: phrasing.next_step(first),
        }
    }
}

/// The failing line, after the test's name or the position where the line lacks it.
pub fn failure_line(m: Markup, failure: &Failure) -> String {
    let shown = super::printable(failure.text.trim(), 200);
    match failure.test.as_deref().filter(|test| !shown.contains(crate::model::directives::name_and_class(test).0)) {
        Some(test) => format!("{}: {}", m.code(test), m.code(&failure.text)),
        None => match (&failure.file, failure.file_line) {
            (Some(file), Some(line))
                if failure.test.is_none() && !shown.contains(file.rsplit('/').next().unwrap_or(file)) =>
            {
                format!("{}: {}", m.code(format_args!("{file}:{line}")), m.code(&failure.text))
            }
            _ => m.code(&failure.text),
        },
    }
}

/// A few lines around the failing one; nothing if they would only repeat it.
pub fn excerpt(m: Markup, failure: &Failure) -> Option<String> {
    let main = usize::try_from(failure.line.saturating_sub(failure.excerpt[0])).unwrap_or(0);
    // As much as fits from the start, where the scanner puts what explains the line.
    let start = (main + 3).saturating_sub(EXCERPT_LINES).min(failure.context.len().saturating_sub(EXCERPT_LINES));
    let lines: Vec<String> =
        failure.context.iter().skip(start).take(EXCERPT_LINES).filter(|it| !it.trim().is_empty()).cloned().collect();
    (lines.len() > 1).then(|| m.block(&lines))
}

#[derive(askama::Template)]
#[template(path = "phrases/retry.txt")]
struct Retry<'a> {
    m: Markup,
    rerun: &'a Rerun,
}
