//! Reads what became of each failure from the later results of the same job on the same change.

use crate::model::{Action, Attempt, Class, FollowUp, JobKey, Time, Trigger};

/// A failure's fate is read from this many results around it, which keeps a long series cheap.
const REACH: usize = 200;

/// One for each of `attempts`, which are in the order in which they ended.
pub fn follow_ups(key: &JobKey, attempts: &[Attempt], actions: &[Action]) -> Vec<FollowUp> {
    let follow_up = |(index, failed): (usize, &Attempt)| {
        if failed.passed {
            return FollowUp::default();
        }
        let (earlier, later) = (&attempts[index.saturating_sub(REACH)..index], &attempts[index + 1..]);
        FollowUp {
            corrected: correction(key, failed, actions),
            ..follow(failed, earlier, &later[..later.len().min(REACH)])
        }
    };
    attempts.iter().enumerate().map(follow_up).collect()
}

fn follow(failed: &Attempt, earlier: &[Attempt], later: &[Attempt]) -> FollowUp {
    let mut follow_up = FollowUp::default();
    let comparable = |other: &&Attempt| other.event == failed.event;
    // A scheduled run that starts to fail may have met something new, such as an expired certificate.
    let could_not_drift = |other: &Attempt| other.run == failed.run || failed.trigger != Trigger::Schedule;
    let passed_before = |other: &Attempt| other.passed && tests_the_same_code(failed, other) && could_not_drift(other);
    if earlier.iter().filter(comparable).any(passed_before) {
        follow_up.passed_unchanged = Some(failed.completed_at);
    }
    let mut failed_since: Option<Time> = None;
    for other in later.iter().filter(comparable).filter(|other| !is_namesake(failed, other)) {
        // Which diff a commit holds is known only from its push on.
        let known_at = [other.pushed_at, failed.pushed_at].into_iter().flatten().fold(other.completed_at, Time::max);
        let first = |time: &mut Option<Time>, at: Time| *time = Some(time.map_or(at, |before| before.min(at)));
        let same_diff = other.sha == failed.sha || (other.patch.is_some() && other.patch == failed.patch);
        let follows = other.sha == failed.sha || other.pushed_at > failed.pushed_at;
        if !other.passed {
            if follows && fails_alike(failed, other) {
                first(&mut failed_since, known_at);
                if other.sha == failed.sha {
                    first(&mut follow_up.failed_again, other.completed_at);
                }
            }
        } else if tests_the_same_code(failed, other) {
            first(&mut follow_up.passed_unchanged, other.completed_at);
        } else if same_diff && follows {
            first(&mut follow_up.passed_rebased, known_at);
        } else if follows && follow_up.mended.is_none_or(|mended| known_at < mended) {
            follow_up.mended = Some(known_at);
            follow_up.persisted = failed_since.is_some_and(|since| since <= known_at);
            follow_up.same_base = other.base.is_some() && other.base == failed.base;
        }
    }
    follow_up
}

/// Two jobs of one name in one attempt are different jobs.
fn is_namesake(a: &Attempt, b: &Attempt) -> bool {
    a.sha == b.sha && a.run.is_some() && a.run == b.run && a.number == b.number
}

/// A new run for a pull request merges it into a newer base, or was started by a new label or title. A re-run is neither.
fn tests_the_same_code(a: &Attempt, b: &Attempt) -> bool {
    let on_branch = a.trigger.tests_branch() && (a.trigger != Trigger::Unknown || a.pushed_at.is_none());
    a.sha == b.sha && !is_namesake(a, b) && (a.run == b.run || on_branch)
}

fn fails_alike(a: &Attempt, b: &Attempt) -> bool {
    let in_b = |signature| b.signatures.binary_search(signature).is_ok();
    a.signatures.is_empty() || b.signatures.is_empty() || a.signatures.iter().any(in_b)
}

fn correction(key: &JobKey, failed: &Attempt, actions: &[Action]) -> Option<(Time, bool)> {
    let corrections = actions.iter().filter(|action| action.sha == failed.sha).filter_map(|action| {
        let (class, _) = action.correction_of(key, Some(failed.completed_at))?;
        Some((action.at, class == Class::Real))
    });
    // The first stands as the outcome, so that a later word never rewrites the past.
    corrections.min()
}
