//! A repository's health: its flakes, its branches' breakages, and what its CI costs. No network, database, clock or prose.
//!
//! What is a flake, an infrastructure fault, a gate or waived comes from `classify`, so a page never contradicts a
//! comment. A branch is read in steps: `streaks` finds each job's runs of one failure, `excuses` drops those that
//! `classify` excuses, `breakages` joins the rest across jobs, and `suspects` ranks the commits that may be to blame.

mod announcements;
mod breakages;
mod excuses;
mod flake_issues;
mod flakes;
mod narrowing;
mod owners;
mod removed_jobs;
mod shifts;
mod stats;
mod status;
mod streaks;
mod suspects;
#[cfg(test)]
mod tests;

pub use announcements::AnnouncedBreakage;
pub use breakages::{Breakage, End, Start, breakages, candidates};
pub use excuses::{Excused, apply_verdicts, excused, to_judge};
pub use flake_issues::{Lull, needs_an_owner};
pub use flakes::{FamilyFacts, Flake, FlakeDetail, RECENT, Variant, flake};
pub use narrowing::{Probe, ProbeJobs, probes};
pub use owners::code_owners;
pub use shifts::{Shift, ShiftKind};
pub use stats::{JobStats, Spread, Stats, StatsFacts, Week, job_shifts, stats};
pub use status::{BranchStatus, Cell, Row, Undecided, grid, status};
pub use streaks::streaks;
pub use suspects::{Suspect, rank_suspects};
