//! The failed jobs of a report. Jobs with one cause become one entry, and a failure is spelled out once, however many
//! jobs have it. Every string here is finished markup.

use rustc_hash::{FxHashMap, FxHashSet};

use super::phrases::Phrasing;
use super::tally::FailureIdentity;
use super::{Markup, failure, printable};
use crate::model::{Class, Execution, Facts, Failure, JobVerdict, Reason};

const SCRIPT_LINES: usize = 10;

/// How much a report spells out. A comment that is too long is rendered again with less.
#[derive(Clone, Copy)]
pub struct Detail {
    pub own_entries: usize,
    pub excused_entries: usize,
    /// How many of the first entries in each section quote the log.
    pub excerpts: usize,
    /// Failures, and job names, in one entry.
    pub per_entry: usize,
}

impl Detail {
    pub const ALL: Self =
        Self { own_entries: usize::MAX, excused_entries: usize::MAX, excerpts: usize::MAX, per_entry: 20 };

    /// How many of an entry's failures have a whole excerpt. The rest have their message.
    fn excerpts_per_entry(self) -> usize {
        self.per_entry.div_ceil(4)
    }
}

#[derive(Default)]
pub struct Section<'a> {
    pub entries: Vec<Entry<'a>>,
    /// All its jobs, shown or not.
    pub jobs: usize,
    pub jobs_left_out: usize,
}

pub struct Entry<'a> {
    /// Never empty. The first speaks for all.
    pub verdicts: Vec<&'a JobVerdict>,
    pub class: String,
    pub is_excused: bool,
    pub jobs: Names,
    pub url: Option<String>,
    pub step: Option<Step>,
    pub failures: Vec<Item<'a>>,
    pub more_failures: usize,
    /// Its failures that an earlier entry has too.
    pub failures_above: usize,
    /// The gates that failed, and the legs that were cancelled, because of it.
    pub followers: Names,
    pub why: String,
    pub next_step: String,
}

pub struct Step {
    pub name: String,
    /// What it ran, if that is one line and its name does not say so.
    pub command: Option<String>,
    /// A longer script, if no failure has a command of its own.
    pub script: Option<String>,
}

pub struct Item<'a> {
    pub failure: &'a Failure,
    pub line: String,
    pub place: Option<String>,
    /// Where in the project's code the error was raised.
    pub frame: Option<String>,
    /// How many tests or places have this one error, if several do.
    pub alike: Option<String>,
    /// Its step and its class, each where that is not the entry's.
    pub step: Option<String>,
    pub class: Option<Class>,
    pub quote: Option<String>,
    pub reproduce: Option<String>,
    pub fix: Option<String>,
}

impl<'a> Item<'a> {
    /// A failure outside any report.
    pub fn alone(m: Markup, failure: &'a Failure) -> Self {
        let [reproduce, fix] = [&failure.reproduce, &failure.fix].map(|it| m.command(it.as_ref()?));
        let line = failure::line_with_position(m, failure);
        Self {
            failure,
            line,
            place: None,
            frame: None,
            alike: None,
            step: None,
            class: None,
            quote: None,
            reproduce,
            fix,
        }
    }
}

/// Some jobs' names, and how many more there are.
#[derive(Default)]
pub struct Names {
    shown: Vec<String>,
    more: usize,
}

impl Names {
    pub fn of<'a>(markup: Markup, jobs: impl IntoIterator<Item = &'a Execution>, most: usize) -> Self {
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

/// What all the sections of one report share.
pub struct ReportLayout<'a> {
    pub phrasing: Phrasing<'a>,
    pub facts: &'a Facts,
    pub followers: Vec<&'a JobVerdict>,
    pub detail: Detail,
}

impl<'a> ReportLayout<'a> {
    pub fn section(&self, jobs: &[&'a JobVerdict], most: usize) -> askama::Result<Section<'a>> {
        let (mut groups, mut places) = (Vec::<Vec<&JobVerdict>>::new(), FxHashMap::default());
        for job in jobs {
            let mut cause: Vec<_> =
                job.failures.iter().map(|(it, reason)| (FailureIdentity::from(it), *reason)).collect();
            cause.sort_unstable();
            cause.dedup();
            let place = *places.entry((job.reason, cause, &job.base)).or_insert(groups.len());
            groups.resize_with(groups.len().max(place + 1), Vec::new);
            groups[place].push(job);
        }
        let mut listed = FxHashSet::default();
        let shown = groups.iter().take(most).enumerate();
        let entries = shown.map(|(index, group)| self.entry(group, &mut listed, index < self.detail.excerpts));
        let jobs_left_out = groups.iter().skip(most).map(Vec::len).sum();
        Ok(Section { entries: entries.collect::<askama::Result<_>>()?, jobs: jobs.len(), jobs_left_out })
    }

    /// `group` is never empty.
    fn entry(
        &self,
        group: &[&'a JobVerdict],
        listed: &mut FxHashSet<FailureIdentity<'a>>,
        quotes: bool,
    ) -> askama::Result<Entry<'a>> {
        let (m, first, most) = (self.phrasing.markup, group[0], self.detail.per_entry);
        let class = first.class.unwrap_or(Class::Unknown);
        // Generic lines all say the same, and the excerpt has them.
        let telling = if first.failures.iter().all(|(it, _)| it.is_generic()) { 1 } else { usize::MAX };
        let (above, own): (Vec<_>, Vec<_>) =
            first.failures.iter().take(telling).partition(|(it, _)| it.is_comparable() && listed.contains(&it.into()));
        let mut counts = FxHashMap::<_, usize>::default();
        let is_first = |(failure, _): &&'a (Failure, Reason)| {
            *counts.entry(FailureIdentity::from(failure)).and_modify(|it| *it += 1).or_insert(1) == 1
        };
        let own: Vec<_> = own.into_iter().filter(is_first).collect();
        listed.extend(own.iter().map(|(it, _)| FailureIdentity::from(it)));
        let shown = &own[..most.min(own.len())];
        let ids: FxHashSet<_> = group.iter().map(|cause| cause.job.id).collect();
        let followers = self.followers.iter().filter(|job| job.caused_by.iter().any(|id| ids.contains(id)));
        let blocks_merge = group.iter().chain(followers.clone()).any(|job| job.required);
        Ok(Entry {
            verdicts: group.to_vec(),
            class: m.class(class),
            is_excused: class.is_excused(),
            jobs: Names::of(m, group.iter().map(|job| job.job.as_ref()), most),
            url: first.job.url.as_ref().map(|url| printable(url, 1_000)),
            step: self.step(first, quotes).filter(|_| !class.is_excused()),
            failures: self.items(shown, &counts, first, quotes),
            more_failures: own.len() - shown.len(),
            failures_above: above.iter().map(|(it, _)| FailureIdentity::from(it)).collect::<FxHashSet<_>>().len(),
            followers: Names::of(m, followers.map(|job| job.job.as_ref()), most),
            why: self.phrasing.why(first)?,
            next_step: self.phrasing.next_step(first, blocks_merge)?,
        })
    }

    fn step(&self, job: &JobVerdict, quotes: bool) -> Option<Step> {
        let (m, first) = (self.phrasing.markup, job.failures.first().map(|(failure, _)| failure));
        let failed = self.facts.failed_jobs.iter().find(|it| it.job.id == job.job.id && it.job.key == job.job.key);
        let in_log = first.and_then(|failure| failure.step.as_ref());
        // The CI system has the name that the workflow gives a step; a log often has only its first line.
        let is_the_failed_step = in_log.is_none() || in_log == failed.and_then(|it| it.scan.failed_step.as_ref());
        let name = failed.and_then(|it| it.failed_step.as_ref()).filter(|_| is_the_failed_step).or(in_log)?;
        let lines = first.iter().flat_map(|failure| &failure.command).flat_map(|script| script.lines());
        let mut lines: Vec<&str> = lines.filter(|line| !line.trim().is_empty()).take(SCRIPT_LINES + 1).collect();
        if let Some(beyond) = lines.get_mut(SCRIPT_LINES) {
            *beyond = "…";
        }
        let needs_script = quotes && lines.len() > 1 && first.is_some_and(|failure| failure.reproduce.is_none());
        Some(Step {
            name: m.code(name),
            command: lines.first().filter(|only| lines.len() == 1 && !name.contains(only.trim())).map(|it| m.code(it)),
            script: needs_script.then(|| m.block(&lines)),
        })
    }

    fn items(
        &self,
        failures: &[&'a (Failure, Reason)],
        counts: &FxHashMap<FailureIdentity<'a>, usize>,
        job: &JobVerdict,
        quotes: bool,
    ) -> Vec<Item<'a>> {
        let (m, class) = (self.phrasing.markup, job.class.unwrap_or(Class::Unknown));
        let step = job.failures.first().and_then(|(failure, _)| failure.step.as_ref());
        let (mut quoted, mut commands) = (FxHashSet::default(), FxHashSet::default());
        let mut excerpts = if class.is_excused() { 1 } else { self.detail.excerpts_per_entry() };
        let mut items = Vec::new();
        for (failure, reason) in failures {
            let may_be_own = !class.is_excused() && !reason.class().is_excused();
            let is_news = |lines: &Vec<&str>| lines.iter().any(|line| !quoted.contains(line.trim()));
            let (message, excerpt) = (failure::message(failure), failure::excerpt(failure));
            let repeats_a_message = !message.is_empty() && !is_news(&message);
            let lines = if quotes && excerpts > 0 && !repeats_a_message && is_news(&excerpt) {
                excerpts -= 1;
                excerpt
            } else if quotes && may_be_own && is_news(&message) {
                message.clone()
            } else {
                Vec::new()
            };
            // An excerpt holds the message, though not always as whole lines.
            quoted.extend(lines.iter().chain(message.iter().filter(|_| !lines.is_empty())).map(|line| line.trim()));
            let reproduce = failure.reproduce.as_deref().filter(|command| may_be_own && commands.insert(*command));
            let fix = failure.fix.as_deref().filter(|command| may_be_own && commands.insert(*command));
            let alike = counts.get(&failure.into()).filter(|count| **count > 1);
            items.push(Item {
                failure,
                frame: failure::innermost_frame(m, self.facts, failure).filter(|_| may_be_own),
                alike: alike.map(|count| failure::alike(failure, *count)),
                fix: fix.and_then(|command| m.command(command)),
                line: failure::line(m, failure),
                place: failure::place(m, self.facts, failure),
                step: failure.step.as_ref().filter(|own| may_be_own && Some(*own) != step).map(|own| m.code(own)),
                class: (reason.class() != class && !failure.is_generic()).then(|| reason.class()),
                quote: (!lines.is_empty()).then(|| m.nested_block(&lines)),
                reproduce: reproduce.and_then(|command| m.command(command)),
            });
        }
        items
    }
}
