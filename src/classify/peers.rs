//! Other authors' pull requests near this base as a baseline, for when the base itself cannot speak.

use rustc_hash::FxHashSet;

use super::baseline::is_absent_below;
use super::context::JobContext;
use crate::model::{Comparison, Evidence, Execution, Failure, Finding, Peer, Reason};

/// The pull request and the author of a peer that is somebody else's work.
fn other_author<'a>(cx: JobContext, peer: &'a Peer) -> Option<(u32, &'a str)> {
    let (change, origin) = (&cx.commit.change, &peer.origin);
    let author =
        origin.author.as_deref().filter(|it| change.author().is_none_or(|own| !own.eq_ignore_ascii_case(it)))?;
    Some((origin.pr?, author)).filter(|_| origin.branch.is_none() && !change.is_own_work(origin))
}

/// Enough other authors fail alike around the time of this job, and nobody passes between them.
pub fn fails_for_others(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let history = &cx.failed.history;
    let fails_below = history.below.iter().any(|(_, results)| results.compare(failure).fails());
    if cx.facts.past.occurrences_of(failure.family).is_empty() || fails_below || is_absent_below(cx, failure) {
        return None;
    }
    let (before, after) =
        history.peers.split_at(history.peers.partition_point(|it| Some(it.at) <= cx.failed.job.completed_at));
    let is_not_clean = |peer: &&Peer| !peer.results.compare(failure).is_clean();
    let streak = before.iter().rev().take_while(is_not_clean).chain(after.iter().take_while(is_not_clean));
    let (mut authors, mut nearest) = (FxHashSet::default(), None);
    for peer in streak {
        if let (Some((pr, author)), Comparison::Fails(job)) = (other_author(cx, peer), peer.results.compare(failure))
            && !cx.commit.change.may_share_a_cause(cx.policy, &peer.origin, failure)
        {
            authors.insert(author.to_lowercase());
            nearest = nearest.or(Some((pr, job)));
        }
    }
    let (pr, job) = nearest.filter(|_| authors.len() >= cx.policy.peer_authors.max(1))?;
    let evidence = Evidence::FailsForOthers { pr, witness: job.into(), authors: authors.len() };
    Some(Finding::new(Reason::FailsForOthers, [evidence]))
}

/// What shows that the failure is absent without the change: the nearest other pull request, or else an earlier push
/// of this one that passed.
pub fn clean_witness<'a>(cx: JobContext<'a>, failure: &Failure) -> Option<(&'a Execution, Evidence)> {
    let (history, end) = (&cx.failed.history, cx.failed.job.completed_at?);
    let told = || {
        let others = history.peers.iter().filter_map(|peer| Some((peer, other_author(cx, peer)?.0)));
        others.map(|(peer, pr)| (peer, pr, peer.results.compare(failure))).filter(|it| it.2.is_clean() || it.2.fails())
    };
    let apart = |peer: &Peer| (peer.at - end).0.abs();
    // The failure may have come with a commit or with time, so the nearest by either measure must be free of it.
    let by_base = told().min_by_key(|(peer, ..)| (peer.distance, apart(peer)));
    let by_time = told().min_by_key(|(peer, ..)| apart(peer));
    match by_base.zip(by_time) {
        Some(((.., Comparison::Fails(_)), _) | (_, (.., Comparison::Fails(_)))) => None,
        Some(((_, pr, Comparison::Passes(job) | Comparison::FailsOtherwise(job)), _)) => {
            Some((job, Evidence::AbsentForOthers { pr, witness: job.into() }))
        }
        _ => {
            let near = history.pushes.iter().filter(|push| push.near_base || push.same_base);
            near.filter(|push| !push.same_diff).find_map(|push| match push.results.compare(failure) {
                Comparison::Passes(job) => Some((job, Evidence::PassedEarlierPush { witness: job.into() })),
                _ => None,
            })
        }
    }
}
