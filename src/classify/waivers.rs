//! What maintainers have said does not count. A waiver covers only what it names.

use super::context::JobContext;
use crate::model::directives::{Directive, IssueDirective};
use crate::model::{Evidence, Failure, Finding, Hold, Reason, Span, Waiver};

pub fn waived_job(cx: JobContext) -> Option<Finding> {
    let (facts, key) = (cx.facts, &cx.failed.job.key);
    let unstable = facts.directives.at(facts.at).find(|directive| {
        let Directive::Unstable { job } = &directive.kind else { return false };
        let names_it =
            || cx.failed.history.shards.iter().any(|shard| cx.facts.directives.names(shard, |key| key.is_called(job)));
        directive.is_open(facts.at) && names_it() && !cx.commit.change.closes(directive.issue)
    });
    if let Some(directive) = unstable {
        return Some(by_issue(Reason::UnstableJob, directive));
    }
    let labelled = cx.policy.label_waivers.iter().find(|waiver| {
        facts.directives.names(key, |key| waiver.job.matches_job(key))
            && facts.change.as_ref().is_some_and(|change| change.pull.has_label(&waiver.label))
    });
    let by_label =
        labelled.map(|waiver| Finding::new(Reason::Waiver, [Evidence::WaiverLabel { label: waiver.label.clone() }]));
    by_label.or_else(|| configured(cx, |waiver| waiver.test.is_none()))
}

pub fn waived_test(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let (facts, test) = (cx.facts, failure.test.as_deref()?);
    let by_issue =
        facts.directives.at(facts.at).filter(|directive| disables(cx, directive, failure)).filter_map(|directive| {
            if directive.is_open(facts.at) {
                let hold = is_stale(cx, directive, failure).then_some(Hold::StaleWaiver);
                let hold = hold.or(has_a_namesake(cx, failure).then_some(Hold::AmbiguousWaiver));
                return Some(by_issue(Reason::DisabledTest, directive).holding(hold));
            }
            // The test was mended after this change's base was made, so the change cannot have the fix.
            (cx.failed.history.base_at? < directive.closed_at?).then(|| {
                by_issue(Reason::ClosedIssue, directive)
                    .holding(cx.commit.change.edited_test(failure).map(|_| Hold::TestEdited))
            })
        });
    let open_first = by_issue.max_by_key(|finding| finding.reason);
    open_first.or_else(|| configured(cx, |waiver| waiver.test.as_ref().is_some_and(|named| named.matches(test))))
}

/// Some runners name a test without its package or file, so an issue cannot say which of two it means.
fn has_a_namesake(cx: JobContext, failure: &Failure) -> bool {
    let mut failures = cx.failed.scan.failures.iter();
    failures
        .any(|other| other.test == failure.test && other.step == failure.step && other.signature != failure.signature)
}

/// The test has long been well, and now keeps failing with an error that its issue knows nothing of.
fn is_stale(cx: JobContext, directive: &IssueDirective, failure: &Failure) -> bool {
    let Directive::Disabled(disabled) = &directive.kind else { return false };
    let since = cx.facts.at - cx.policy.stale_waiver_after;
    let mut lately = cx.facts.past.occurrences_of(failure.family).iter().take_while(|it| it.at > since);
    directive.opened_at <= since
        && cx.repeats(failure) >= 2
        && !lately.any(|it| !cx.commit.change.is_own_work(&it.origin))
        && !disabled.quotes(failure)
}

/// What an incident's pattern matches is infrastructure; what a known issue's matches is waived.
pub fn described_in_an_issue(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let at = cx.facts.at;
    let mut describing = cx.facts.directives.at(at).filter(|directive| describes(cx, directive, failure));
    describing.find_map(|directive| match directive.kind {
        // A job that ran during an incident stays excused after it is over.
        Directive::Incident { .. } => {
            directive.is_open(cx.failed.job.started_at.unwrap_or(at)).then(|| by_issue(Reason::Incident, directive))
        }
        Directive::Quarantine { since, .. } => directive.is_open(at).then(|| {
            let days = ((at - since).0 / Span::DAY.0).max(0) as usize;
            Finding::new(Reason::KnownIssue, [Evidence::Quarantine { issue: directive.issue, since, days }])
        }),
        _ => directive.is_open(at).then(|| by_issue(Reason::KnownIssue, directive)),
    })
}

/// The issues, open or closed, that are about this failure or its job.
pub fn issues_about<'a>(cx: JobContext<'a>, failure: &'a Failure) -> impl Iterator<Item = u32> + 'a {
    let about = move |directive: &&IssueDirective| match &directive.kind {
        Directive::Unstable { job } => {
            cx.failed.history.shards.iter().any(|shard| cx.facts.directives.names(shard, |key| key.is_called(job)))
        }
        _ => disables(cx, directive, failure) || describes(cx, directive, failure),
    };
    cx.facts.directives.at(cx.facts.at).filter(about).map(|directive| directive.issue)
}

fn disables(cx: JobContext, directive: &IssueDirective, failure: &Failure) -> bool {
    let (Directive::Disabled(disabled), Some(test)) = (&directive.kind, &failure.test) else { return false };
    // Without its summary, pytest gives a test's name apart from its file.
    let names_in_full = |file: &String| disabled.names(&format!("{file}::{}", test.replace('.', "::")));
    (disabled.names(test) || failure.file.as_ref().is_some_and(names_in_full))
        && disabled.applies_to(&cx.failed.job.key)
}

fn describes(cx: JobContext, directive: &IssueDirective, failure: &Failure) -> bool {
    match &directive.kind {
        Directive::Incident { pattern: Some(pattern), .. } | Directive::KnownIssue(pattern) => {
            cx.facts.directives.names(&cx.failed.job.key, |key| pattern.matches(key, failure))
        }
        Directive::Quarantine { family, .. } => *family == failure.family,
        _ => false,
    }
}

fn by_issue(reason: Reason, directive: &IssueDirective) -> Finding {
    Finding::new(reason, [Evidence::Issue { issue: directive.issue }])
        .holding(directive.is_unverified.then_some(Hold::UnverifiedIssue))
}

fn configured(cx: JobContext, covers: impl Fn(&Waiver) -> bool) -> Option<Finding> {
    let holds = |waiver: &&Waiver| {
        cx.facts.at <= waiver.until.end()
            && cx.facts.directives.names(&cx.failed.job.key, |key| waiver.job.matches_job(key))
    };
    let waiver = cx.policy.waivers.iter().filter(holds).find(|waiver| covers(waiver))?;
    Some(Finding::new(
        Reason::Waiver,
        [Evidence::Waiver { reason: waiver.reason.clone(), until: Some(waiver.until.end()) }],
    ))
}
