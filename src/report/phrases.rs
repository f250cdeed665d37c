//! The sentences of a report. Each comes back as one line of the markup that was asked for.

use askama::Template;
use rustc_hash::FxHashSet;

use super::tally::{Attribution, FailureCounts};
use super::{Markup, count, listed, one_line};
use crate::config::Config;
use crate::model::{
    Class, CommitVerdict, Evidence, Hold, Input, JobVerdict, Notice, Reason, Repo, Sha, Shortfall, State, Status,
};
use crate::model::{Gap, Source};

/// A job that counts as steady on fewer runs than this is said to rest on few.
const FEW_RUNS: usize = 50;

#[derive(Clone, Copy)]
pub struct Phrasing<'a> {
    pub markup: Markup,
    pub repo: &'a Repo,
    pub config: &'a Config,
    /// On a branch there is no "your change".
    pub on_pull: bool,
}

#[derive(Template)]
#[template(path = "phrases/headline.txt")]
struct Headline {
    yours: usize,
    /// The jobs that have those.
    your_jobs: usize,
    unknown: usize,
    excused: usize,
    cancelled: usize,
    unapproved: usize,
    running: usize,
    passed: usize,
    status: Status,
    on_pull: bool,
    incomplete: bool,
}

/// The whole answer in plain text: "1 failure is yours, 3 are not, 12 jobs running".
pub fn headline(verdict: &CommitVerdict, on_pull: bool) -> askama::Result<String> {
    let tally = FailureCounts::new(verdict);
    let headline = Headline {
        yours: tally.of(Attribution::Yours).failures,
        your_jobs: tally.of(Attribution::Yours).jobs,
        unknown: tally.of(Attribution::Undecided).failures,
        excused: tally.of(Attribution::NotYours).failures,
        cancelled: verdict.count(State::Cancelled),
        unapproved: verdict.count(State::NeedsApproval),
        running: verdict.count(State::Pending),
        passed: verdict.passed,
        status: verdict.status,
        on_pull,
        incomplete: verdict
            .notices
            .iter()
            .any(|it| matches!(it, Notice::IncompleteData | Notice::RequiredCheckMissing { .. })),
    };
    Ok(headline.render()?.lines().map(str::trim).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", "))
}

#[derive(Template)]
#[template(path = "phrases/reason.txt")]
struct ReasonPhrase {
    reason: Reason,
}

#[derive(Template)]
#[template(path = "phrases/evidence.txt")]
struct EvidencePhrase<'a> {
    m: Markup,
    repo: &'a Repo,
    evidence: &'a Evidence,
}

#[derive(Template)]
#[template(path = "phrases/input.txt")]
struct InputPhrase {
    input: Input,
}

fn in_words(inputs: &[Input]) -> askama::Result<String> {
    listed(inputs.iter().map(|input| one_line(&InputPhrase { input: *input })))
}

#[derive(Template)]
#[template(path = "phrases/next_step.txt")]
struct NextStep<'a> {
    m: Markup,
    repo: &'a Repo,
    reason: Reason,
    fixed_by: Option<&'a Sha>,
    lower: Option<u32>,
    /// The usual advice for its reason is a re-run.
    asks_for_a_rerun: bool,
    /// One of its failures came with the base.
    inherits: bool,
    is_rerunning: bool,
    /// The blame rests on few runs.
    short_record: bool,
    /// The report quotes more of the log than one line.
    quotes_log: bool,
    /// GitHub will not merge while it is red.
    blocks_merge: bool,
    /// The job was free of the failure on the commit just before.
    is_only_suspect: bool,
    by_command: bool,
    /// How to re-run it in a system where no command can.
    by_hand: Option<&'static str>,
    on_pull: bool,
}

#[derive(Template)]
#[template(path = "phrases/notice.txt")]
struct NoticePhrase<'a> {
    m: Markup,
    repo: &'a Repo,
    notice: &'a Notice,
    /// The sources that the token may not read.
    refused: Vec<Source>,
    hint: &'a str,
}

#[derive(Template)]
#[template(path = "phrases/hold.txt")]
struct HoldPhrase {
    hold: Hold,
}

/// Why a commit may not merge yet, in plain text: "CI has not finished; some data is missing".
pub fn holds(holds: &[Hold]) -> askama::Result<String> {
    listed(holds.iter().map(|hold| one_line(&HoldPhrase { hold: *hold })))
}

#[derive(Template)]
#[template(path = "phrases/shortfall.txt")]
struct ShortfallPhrase<'a> {
    m: Markup,
    shortfall: &'a Shortfall,
}

pub(super) fn shortfall(m: Markup, shortfall: &Shortfall) -> askama::Result<String> {
    one_line(&ShortfallPhrase { m, shortfall })
}

/// The same as [`holds`], with the jobs behind each: "in `ci / test`, `pytest` never ran".
pub fn holds_in_full(m: Markup, verdict: &CommitVerdict) -> askama::Result<String> {
    const MOST_JOBS: usize = 3;
    let in_words = |hold: &Hold| match hold {
        Hold::NotChecked => {
            let short = verdict.jobs.iter().filter_map(|job| Some((&job.job.key, job.shortfall.as_ref()?)));
            listed(short.take(MOST_JOBS).map(|(job, it)| Ok(format!("in {}, {}", m.code(job), shortfall(m, it)?))))
        }
        // These are about the commit as a whole.
        Hold::Running | Hold::IncompleteData | Hold::WorkflowEdited => holds(&[*hold]),
        _ => {
            let mut jobs = verdict.held_jobs.iter().filter(|(own, _)| own == hold).map(|(_, job)| m.code(job));
            let mut names: Vec<String> = jobs.by_ref().take(MOST_JOBS).collect();
            names.extend(Some(jobs.count()).filter(|more| *more > 0).map(|more| format!("and {more} more")));
            let names = if names.is_empty() { String::new() } else { format!(" ({})", names.join(", ")) };
            Ok(holds(&[*hold])? + &names)
        }
    };
    listed(verdict.holds.iter().map(in_words))
}

/// What a reason means, in plain text.
pub fn reason(reason: Reason) -> askama::Result<String> {
    one_line(&ReasonPhrase { reason })
}

/// Whether the reason's own sentence would only announce this evidence.
fn says_it_all(evidence: &Evidence, reason: Reason) -> bool {
    matches!(
        (reason, evidence),
        (Reason::EditedFile, Evidence::EditsFile { .. } | Evidence::EditsTrace { .. })
            | (Reason::NewFailure, Evidence::PassesOnBase { .. })
            | (Reason::NoBaseline, Evidence::NoBaseline { .. })
            | (Reason::BaselineUnreadable, Evidence::BaseUnreadable { .. })
            | (Reason::FailsOnBase | Reason::FixedOnBase, Evidence::FailsOnBase { .. })
            | (Reason::FailsLater, Evidence::FailsLater { .. })
            | (Reason::FailsForOthers, Evidence::FailsForOthers { .. })
            | (Reason::Waiver, Evidence::Waiver { .. })
    )
}

impl Phrasing<'_> {
    /// Why a failed job has its class, with links to the evidence.
    pub fn why(self, verdict: &JobVerdict) -> askama::Result<String> {
        // Several failures each have a record, and sentences that begin with "it" cannot tell them apart.
        let mut kinds = FxHashSet::default();
        let is_record = |it: &Evidence| {
            matches!(
                it,
                Evidence::FlakeRate { .. }
                    | Evidence::Flaked { .. }
                    | Evidence::HappensToOthers { .. }
                    | Evidence::BrokenSince { .. }
            )
        };
        let cited = (verdict.evidence.iter().filter(|it| !is_record(it) || kinds.insert(std::mem::discriminant(*it))))
            .map(|evidence| one_line(&EvidencePhrase { m: self.markup, repo: self.repo, evidence }));
        let stated = verdict.reason.filter(|it| !verdict.evidence.first().is_some_and(|first| says_it_all(first, *it)));
        let mut sentences: Vec<String> = stated.map(reason).transpose()?.into_iter().collect();
        for sentence in cited {
            let sentence = sentence?;
            if !sentences.contains(&sentence) && sentences.len() < 7 {
                sentences.push(sentence);
            }
        }
        // A page has a link of its own, which needs no public address.
        let breakage = verdict.broken_commit().filter(|_| self.markup != Markup::Html);
        let url = breakage.and_then(|sha| super::addresses::breakages_url(self.config, &self.repo.name, sha));
        sentences.extend(url.map(|url| match self.markup {
            Markup::Terminal => format!("The breakage and its suspects: {url}"),
            m => format!("See {}.", m.link("the breakage and its suspects", &url)),
        }));
        Ok(sentences.join(" "))
    }

    pub fn next_step(self, verdict: &JobVerdict, blocks_merge: bool) -> askama::Result<String> {
        let (evidence, reason) = (|| verdict.evidence.iter(), verdict.reason.unwrap_or(Reason::NoLog));
        let (job, by_hand) = (&verdict.job, crate::ci::rerun_hint(&verdict.job.key.source));
        one_line(&NextStep {
            m: self.markup,
            repo: self.repo,
            reason,
            fixed_by: verdict.fixed_by(),
            asks_for_a_rerun: reason.asks_for_a_rerun(),
            inherits: verdict.has_inherited_failure(),
            is_rerunning: verdict.is_rerunning,
            short_record: reason == Reason::NewFailure
                && evidence().any(|it| matches!(it, Evidence::Steadiness { runs, .. } if *runs < FEW_RUNS)),
            lower: evidence().find_map(|it| if let Evidence::FailsBelow { pr, .. } = it { Some(*pr) } else { None }),
            quotes_log: verdict.failures.first().is_some_and(|(first, _)| !super::failure::excerpt(first).is_empty()),
            blocks_merge,
            is_only_suspect: evidence().any(|it| {
                matches!(
                    it,
                    Evidence::PassesOnBase { distance: 0, .. } | Evidence::FailsOtherwiseOnBase { distance: 0, .. }
                )
            }),
            on_pull: self.on_pull,
            by_command: self.on_pull
                && self.markup == Markup::Markdown
                && self.config.commands.enabled
                && (job.key.source.is_actions() || (!job.reported_as.is_empty() && by_hand.is_none())),
            by_hand,
        })
    }

    pub fn notice(self, notice: &Notice, gaps: &[Gap]) -> askama::Result<String> {
        let refused = gaps.iter().filter(|gap| !gap.is_temporary()).map(|gap| gap.source).collect();
        let hint = &self.config.comment.opt_in_hint;
        one_line(&NoticePhrase { m: self.markup, repo: self.repo, notice, refused, hint })
    }
}
