//! Whether a command that `triager run` wrapped may pass although it failed.
//!
//! A job that passes needs no further proof to merge, so this asks all that a merge would: the same checks on each
//! failure, and the same proof that the work was done. Of the excuses, only what maintainers have said counts.

use super::context::{CommitContext, JobContext};
use super::{checks, flakes, waivers, work};
use crate::model::directives::Directive;
use crate::model::{
    Evidence, Facts, Failure, Finding, Obstacle, Policy, Reason, Shortfall, Standing, WorkUnit, WrappedVerdict,
};

/// `facts.failed_jobs` holds the command as its only job.
pub fn wrapped(facts: &Facts, policy: &Policy) -> WrappedVerdict {
    let commit = CommitContext::new(facts, policy, facts.jobs.clone());
    let repo = facts.repo.as_ref().clone();
    let Some(cx) = facts.jobs.first().and_then(|job| commit.job(job)) else {
        let obstacle = Some(Obstacle::Shortfall(Shortfall::LogIncomplete));
        return WrappedVerdict { repo, standings: Vec::new(), obstacle };
    };
    let standings = cx.failed.scan.failures.iter().map(|failure| standing(cx, failure)).collect();
    let obstacle = match &facts.change {
        Some(change) if change.head.files.is_none() => Some(Obstacle::UnknownChange),
        _ if commit.edits_workflows => Some(Obstacle::WorkflowEdited),
        _ => work::shortfall(cx).or_else(|| unconfirmed_retry(cx)).map(Obstacle::Shortfall),
    };
    WrappedVerdict { repo, standings, obstacle }
}

fn standing(cx: JobContext, failure: &Failure) -> Standing {
    let own = checks::explain(cx, failure);
    if own.as_ref().is_some_and(|it| it.reason == Reason::ClaimsFix) {
        return Standing::ClaimsFix;
    }
    // A rule's or the base's excuse answers first, and may hide that the failure is a proven flake too.
    let is_excused = own.as_ref().is_some_and(|it| it.reason.class().is_excused());
    let flake = is_excused.then(|| flakes::known_from_history(cx, failure)).flatten();
    let findings = [own, flake, waivers::waived_job(cx)].into_iter().flatten();
    let excuse = findings.filter_map(|it| Some((excuse(&it)?, it.hold)));
    // A waiver needs no retry.
    let Some((standing, hold)) = excuse.max_by_key(|(standing, hold)| (hold.is_none(), standing.is_waived())) else {
        return quarantine_of_test(cx, failure).map_or(Standing::Unwaived, |issue| Standing::OtherError { issue });
    };
    match (cx.commit.change.edited_test(failure), hold) {
        (Some(path), _) => Standing::TestEdited { path: path.clone() },
        (None, Some(hold)) => Standing::Held { hold },
        (None, None) => standing,
    }
}

fn excuse(finding: &Finding) -> Option<Standing> {
    use Reason::{DisabledTest, KnownIssue, ProvenFlaky, UnstableJob, Waiver};
    Some(match (finding.reason, finding.evidence.first()) {
        (KnownIssue, Some(Evidence::Quarantine { issue, .. })) => Standing::Quarantined { issue: *issue },
        (KnownIssue | DisabledTest | UnstableJob, Some(Evidence::Issue { issue })) => {
            Standing::WaivedByIssue { issue: *issue }
        }
        (Waiver, Some(Evidence::Waiver { reason, .. })) => Standing::WaivedByConfig { reason: reason.clone() },
        (Waiver, Some(Evidence::WaiverLabel { label })) => Standing::WaivedByLabel { label: label.clone() },
        (ProvenFlaky, _) => Standing::ProvenFlake,
        _ => return None,
    })
}

/// An open quarantine whose title quotes the failure's test.
fn quarantine_of_test(cx: JobContext, failure: &Failure) -> Option<u32> {
    let (quoted, at) = (format!("`{}`", failure.test.as_ref()?), cx.facts.at);
    let mut open = cx.facts.directives.at(at).filter(|it| it.is_open(at));
    let is_other = |kind: &Directive| matches!(kind, Directive::Quarantine { family, .. } if *family != failure.family);
    open.find(|it| is_other(&it.kind) && it.title.contains(&quoted)).map(|it| it.issue)
}

/// A test that failed can print that it then passed. Only the runner's own count of failures shows that it did.
fn unconfirmed_retry(cx: JobContext) -> Option<Shortfall> {
    let scan = &cx.failed.scan;
    let steps = scan.outline.iter().flat_map(|outline| &outline.steps);
    let counted = steps.filter_map(|step| step.totals.get(&WorkUnit::Tests)).map(|tests| tests.failed).max();
    let is_confirmed = counted.is_some_and(|failed| (1..=scan.failures.len() as u64).contains(&failed));
    scan.flakes.first().filter(|_| !is_confirmed).map(|flake| Shortfall::OtherTrouble { line: flake.text.clone() })
}
