//! A branch's health: its breakages with their suspects, and how its jobs have been doing.

use std::collections::hash_map::Entry;
use std::ops::Range;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::health::{self, BranchStatus, Breakage, Excused, Row, Start, Undecided};
use crate::model::{BranchFacts, Commit, Sha, Status, Time};
use crate::store::{Reader, Subject};

/// Breakages that ended within this many commits are reported, unless a reader asks for others.
pub const DEPTH: usize = 100;
/// How many commits are sieved for a green one, and how many that get through are judged.
const GREEN_REACH: usize = 500;
const GREEN_CANDIDATES: usize = 10;

/// The part of a branch that is asked about. An open breakage is found however long before it it began.
#[derive(Clone, Copy)]
pub struct Stretch<'a> {
    pub branch: &'a str,
    /// Its newest commit, if that is not the tip.
    pub from: Option<&'a Sha>,
    pub depth: usize,
}

impl<'a> Stretch<'a> {
    pub fn tip_of(branch: &'a str) -> Self {
        Self { branch, from: None, depth: DEPTH }
    }

    /// Enough to find the breakages that are open.
    pub fn open_on(branch: &'a str) -> Self {
        Self { branch, from: None, depth: 1 }
    }
}

pub struct BranchHealth {
    pub facts: BranchFacts,
    /// When its sources were last read.
    pub as_of: Time,
    pub status: BranchStatus,
    /// Open ones first, and otherwise the newest first.
    pub breakages: Vec<Breakage>,
    pub excused: Vec<Excused>,
    pub rows: Vec<Row>,
    /// The newest commit on which every job passed and that has no breakage. It is not looked for with [`Stretch::open_on`].
    pub green: Option<Commit>,
}

impl BranchHealth {
    pub fn open(&self) -> impl Iterator<Item = &Breakage> {
        self.breakages.iter().filter(|breakage| breakage.is_open())
    }

    /// The newest of the commits that were asked about.
    pub fn tip(&self) -> Option<&Commit> {
        self.facts.commits.last().map(|tip| tip.commit.as_ref())
    }
}

/// Nothing if no such commit of the branch is on record.
pub fn health(reader: &mut Reader, stretch: Stretch, at: Time) -> Result<Option<BranchHealth>> {
    reader.store().read_transaction(|| {
        let Some(facts) = reader.branch_facts(stretch.branch, stretch.from, stretch.depth, at)? else {
            return Ok(None);
        };
        let all = health::streaks(&facts, reader.policy());
        let mut streaks = health::candidates(&facts, &all);
        for (position, to_judge) in health::to_judge(&streaks) {
            let sha = facts.commits[position].commit.sha.clone();
            let mut of_commit = reader.facts(&Subject::Commit { sha, on_branch: true }, at)?;
            reader.add_failed_jobs(&mut of_commit, &to_judge.jobs)?;
            health::apply_verdicts(&mut streaks, &to_judge, &facts, &of_commit, reader.policy());
        }
        let mut excused = health::excused(&streaks);
        let (mut breakages, mut pulls) = (health::breakages(&facts, streaks), FxHashMap::default());
        let broken: FxHashSet<_> =
            breakages.iter().filter(|it| it.is_open()).flat_map(|it| &it.jobs).map(|job| &job.key).collect();
        excused.retain(|it| !broken.contains(&it.job.key));
        for breakage in &mut breakages {
            for suspect in &breakage.suspects {
                if let Some(Entry::Vacant(entry)) = suspect.pr.map(|pr| pulls.entry(pr)) {
                    let pull = reader.landed_pull(*entry.key(), suspect.commit.at, at)?;
                    entry.insert(pull);
                }
            }
            health::rank_suspects(&mut breakage.suspects, &breakage.failures, &pulls);
        }
        let rows = health::grid(&facts);
        let tip = facts.commits.last().map(|tip| reader.store().fetches().as_of(reader.repo_id(), &tip.commit.sha, at));
        let (as_of, is_outdated) = tip.transpose()?.unwrap_or((at, false));
        let status = match health::status(&facts, &rows, &breakages, &excused) {
            BranchStatus::Passed | BranchStatus::Excused if is_outdated => BranchStatus::Undecided(Undecided::Outdated),
            status => status,
        };
        let in_doubt =
            all.iter().flat_map(|it| it.in_doubt()).filter_map(|at| Some(&facts.commits.get(at)?.commit.sha));
        let green =
            if stretch.depth > 1 { newest_green(reader, stretch, &breakages, &in_doubt.collect(), at)? } else { None };
        Ok(Some(BranchHealth { facts, as_of, status, breakages, excused, rows, green }))
    })
}

/// The branch's health with only the breakages that one of its commits has or is suspected of. Each is followed to its
/// end, unless the commit is more than `reach` from the tip.
pub fn breakages_on(reader: &mut Reader, commit: &Commit, reach: usize, at: Time) -> Result<Option<BranchHealth>> {
    let line = reader.branch_line(&commit.branch, None, reach)?;
    let (from, depth) = match line.iter().position(|sha| *sha == commit.sha) {
        Some(age) => (None, age + 1),
        None => (Some(&commit.sha), 1),
    };
    let Some(mut found) = health(reader, Stretch { branch: &commit.branch, from, depth }, at)? else { return Ok(None) };
    let later = &line[..depth - 1];
    found.breakages.retain(|it| {
        let has_it = !later.contains(&it.first_bad.sha) && it.end.as_ref().is_none_or(|end| *end.sha() != commit.sha);
        has_it || it.suspects.iter().any(|suspect| suspect.commit.sha == commit.sha)
    });
    Ok(Some(found))
}

/// The places in `line`, which is newest first, of the commits that have a breakage or may have it.
fn places(breakage: &Breakage, line: &[Sha]) -> Range<usize> {
    let place = |sha: &Sha| line.iter().position(|own| own == sha).unwrap_or(line.len());
    let newest = breakage.end.as_ref().map_or(0, |end| place(end.sha()) + 1);
    match &breakage.start {
        Start::After { last_good, .. } => newest..place(last_good),
        Start::WithoutCommit(_) | Start::Unknown => newest..line.len(),
    }
}

/// A commit on which the failing job did not run is broken all the same.
fn newest_green(
    reader: &mut Reader,
    stretch: Stretch,
    breakages: &[Breakage],
    in_doubt: &FxHashSet<&Sha>,
    at: Time,
) -> Result<Option<Commit>> {
    let line = reader.branch_line(stretch.branch, stretch.from, GREEN_REACH)?;
    let broken: Vec<_> = breakages.iter().map(|breakage| places(breakage, &line)).collect();
    let mut judged = 0;
    for (age, sha) in line.iter().enumerate().filter(|(age, _)| !broken.iter().any(|range| range.contains(age))) {
        if judged < GREEN_CANDIDATES && !in_doubt.contains(sha) && reader.may_be_green(sha)? {
            judged += 1;
            let judgement = super::commit(reader, &Subject::Commit { sha: sha.clone(), on_branch: true }, at)?;
            let passed = judgement.verdict.status == Status::Passed && !judgement.facts.completeness.is_partial();
            // Breakages that ended before the stretch are not among those given.
            let then = Stretch { from: Some(sha), ..Stretch::open_on(stretch.branch) };
            if passed && (age < stretch.depth || health(reader, then, at)?.is_some_and(|it| it.open().next().is_none()))
            {
                return reader.store().commits().get(reader.repo_id(), sha, Some(stretch.branch));
            }
        }
    }
    Ok(None)
}

/// How well the suspects agreed with what people went on to revert. The serialised names are a contract.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RevertScore {
    /// The commits that took a landing back.
    pub reverts: usize,
    /// Those that landed while a breakage with suspects was open.
    pub during_breakage: usize,
    /// Of those, the ones that took back a suspect,
    pub named_a_suspect: usize,
    /// and the ones that took back the suspect that was ranked first.
    pub named_the_first: usize,
}

/// Asks for each revert how its branch stood just before, by what was known then.
pub fn score_reverts(reader: &mut Reader) -> Result<RevertScore> {
    let mut score = RevertScore::default();
    for (revert, undone) in reader.store().commits().reverts(reader.repo_id())? {
        score.reverts += 1;
        let line = reader.branch_line(&revert.branch, Some(&revert.sha), 2)?;
        let Some(parent) = line.get(1) else { continue };
        let stretch = Stretch { from: Some(parent), ..Stretch::open_on(&revert.branch) };
        let Some(before) = health(reader, stretch, revert.at)? else { continue };
        let rank = |it: &Breakage| it.suspects.iter().position(|suspect| undone.contains(&suspect.commit.sha));
        let best = before.open().filter_map(rank).min();
        score.during_breakage += usize::from(before.open().any(|it| !it.suspects.is_empty()));
        score.named_a_suspect += usize::from(best.is_some());
        score.named_the_first += usize::from(best == Some(0));
    }
    Ok(score)
}
