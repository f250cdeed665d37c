//! Reads what became of each failure from the later results of the same job on the same change.

use crate::model::{Action, Attempt, Class, Deed, Lane, Sequel, Time};

/// A failure's fate is read from this many results around it, which keeps a long series cheap.
const REACH: usize = 200;

/// One for each of `attempts`, which are in the order in which they ended.
pub fn sequels(lane: &Lane, attempts: &[Attempt], actions: &[Action]) -> Vec<Sequel> {
    let sequel = |(index, failed): (usize, &Attempt)| {
        if failed.passed {
            return Sequel::default();
        }
        let (earlier, later) = (&attempts[index.saturating_sub(REACH)..index], &attempts[index + 1..]);
        Sequel {
            corrected: correction(lane, failed, actions),
            ..follow(failed, earlier, &later[..later.len().min(REACH)])
        }
    };
    attempts.iter().enumerate().map(sequel).collect()
}

fn follow(failed: &Attempt, earlier: &[Attempt], later: &[Attempt]) -> Sequel {
    let mut sequel = Sequel::default();
    let comparable = |other: &&Attempt| other.event == failed.event;
    if earlier.iter().filter(comparable).any(|other| other.passed && tests_the_same_code(failed, other)) {
        sequel.passed_unchanged = Some(failed.completed_at);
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
                    first(&mut sequel.failed_again, other.completed_at);
                }
            }
        } else if tests_the_same_code(failed, other) {
            first(&mut sequel.passed_unchanged, other.completed_at);
        } else if same_diff && follows {
            first(&mut sequel.passed_rebased, known_at);
        } else if follows && sequel.mended.is_none_or(|mended| known_at < mended) {
            sequel.mended = Some(known_at);
            sequel.persisted = failed_since.is_some_and(|since| since <= known_at);
            sequel.same_base = other.base.is_some() && other.base == failed.base;
        }
    }
    sequel
}

/// Two jobs of one name in one attempt are different jobs.
fn is_namesake(a: &Attempt, b: &Attempt) -> bool {
    a.sha == b.sha && a.run.is_some() && a.run == b.run && a.number == b.number
}

/// A new run for a pull request merges it into a newer base; a re-run does not.
fn tests_the_same_code(a: &Attempt, b: &Attempt) -> bool {
    let merges = a.event.as_deref().is_some_and(|event| event.starts_with("pull_request"));
    a.sha == b.sha && !is_namesake(a, b) && (a.run == b.run || !merges)
}

fn fails_alike(a: &Attempt, b: &Attempt) -> bool {
    a.signatures.is_empty() || b.signatures.is_empty() || a.signatures.iter().any(|it| b.signatures.contains(it))
}

fn correction(lane: &Lane, failed: &Attempt, actions: &[Action]) -> Option<(Time, bool)> {
    let after = actions.iter().filter(|action| action.sha == failed.sha && action.at >= failed.completed_at);
    let corrections = after.filter_map(|action| match &action.deed {
        Deed::Correction { job, class, .. } if lane.is_called(job) => Some((action.at, *class == Class::Real)),
        _ => None,
    });
    // The first stands as the outcome, so that a later word never rewrites the past.
    corrections.min()
}
