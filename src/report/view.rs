//! Arranges a judgement for reading. Every string here is finished markup.

use std::collections::BTreeSet;

pub use super::entries::{Detail, Entry, Item};
use super::entries::{Names, ReportLayout, Section};
pub use super::failure::apart;
use super::phrases::{self, Phrasing};
use super::{Markup, one_line};
use crate::config::Config;
use crate::model::{Class, JobVerdict, Notice, Reason, Requester, Rerun, RerunOutcome, Sha, State, Status};
use crate::query::Judgement;

const MAX_NOTICES: usize = 12;

pub struct View<'a> {
    pub headline: String,
    pub status: Status,
    /// Everything passed, and nothing is missing.
    pub is_green: bool,
    pub commit: String,
    pub base: Option<String>,
    pub bases_differ: bool,
    pub branch: String,
    pub notices: Vec<Note>,
    pub real: Section<'a>,
    pub unknown: Section<'a>,
    pub excused: Section<'a>,
    pub cancelled: Names,
    pub unapproved: Names,
    /// That GitHub will not merge without some excused jobs, and what to do about it.
    pub blocked: Option<String>,
    /// The commits that mend what the excused jobs inherited.
    pub fixes: Vec<String>,
    /// What keeps a commit without an unexcused failure from merging.
    pub holds: String,
    pub retries: Vec<String>,
    pub queue: Option<Box<View<'a>>>,
}

pub struct Note {
    text: String,
    pub is_warning: bool,
}

impl std::fmt::Display for Note {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

impl<'a> View<'a> {
    pub fn new(judgement: &'a Judgement, config: &'a Config, markup: Markup, detail: Detail) -> askama::Result<Self> {
        let (facts, verdict) = (&judgement.facts, &judgement.verdict);
        let phrasing = Phrasing { markup, repo: &facts.repo, config, on_pull: facts.change.is_some() };
        let followers = verdict.jobs.iter().filter(|job| !job.caused_by.is_empty()).collect();
        let layout = ReportLayout { phrasing, facts, followers, detail };
        let section = |holds: fn(Class) -> bool, most| {
            let own = verdict.failed().filter(|job| job.caused_by.is_empty() && job.class.is_some_and(holds));
            layout.section(&own.collect::<Vec<_>>(), most)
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
        let has_failed = judgement.queue.is_some() || verdict.failed().next().is_some();
        let excused = verdict.failed().filter(|job| phrasing.on_pull && job.class.is_some_and(Class::is_excused));
        let fixes: BTreeSet<&Sha> = excused.filter_map(JobVerdict::fixed_by).collect();
        let blocked = Blocked {
            required: names(&|job| job.required && job.class.is_some_and(Class::is_excused)),
            worth_rerunning: names(&|job| {
                let would_help = !job.has_inherited_failure() && !job.is_rerunning;
                would_help && job.caused_by.is_empty() && matches!(job.class, Some(Class::Infra | Class::Flaky))
            }),
            is_rerunning: verdict.jobs.iter().any(|job| job.is_rerunning),
            inherits: verdict
                .failed()
                .any(|job| job.has_inherited_failure() || job.reason == Some(Reason::ClosedIssue)),
        };
        Ok(Self {
            headline: phrases::headline(verdict, phrasing.on_pull)?,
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
                .map(|notice| {
                    Ok(Note {
                        text: phrasing.notice(notice, facts.completeness.gaps())?,
                        is_warning: has_failed || !matches!(notice, Notice::Incident { blocks_merges: false, .. }),
                    })
                })
                .collect::<askama::Result<_>>()?,
            real: section(|class| class == Class::Real, detail.own_entries)?,
            unknown: section(
                |class| class == Class::Unknown,
                detail.own_entries.min(detail.excused_entries.saturating_add(5)),
            )?,
            excused: section(Class::is_excused, detail.excused_entries)?,
            cancelled: names(&|job| job.job.state == State::Cancelled && job.caused_by.is_empty()),
            unapproved: names(&|job| job.job.state == State::NeedsApproval),
            blocked: (!blocked.required.is_empty()).then(|| one_line(&blocked)).transpose()?,
            fixes: fixes.into_iter().take(detail.per_entry).map(|sha| markup.commit(&facts.repo, sha)).collect(),
            holds: if verdict.status >= Status::Unrelated {
                phrases::holds_in_full(markup, verdict)?
            } else {
                String::new()
            },
            retries: verdict
                .reruns
                .iter()
                .take(detail.per_entry)
                .map(|rerun| one_line(&Retry { m: markup, rerun }))
                .collect::<askama::Result<_>>()?,
            queue: judgement.queue.as_ref().map(|it| Self::new(it, config, markup, detail)).transpose()?.map(Box::new),
        })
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

#[derive(askama::Template)]
#[template(path = "phrases/retry.txt")]
struct Retry<'a> {
    m: Markup,
    rerun: &'a Rerun,
}

#[derive(askama::Template)]
#[template(path = "phrases/blocked.txt")]
struct Blocked {
    required: Names,
    /// The excused jobs that a re-run could turn green.
    worth_rerunning: Names,
    is_rerunning: bool,
    /// A failure came with the base.
    inherits: bool,
}
