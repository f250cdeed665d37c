//! What GitHub's words for events and endings mean. History files use them too, so the file reader and the clients
//! share this one reading.

use crate::model::{Interruption, Trigger};

/// The events whose runs test the commit that they name.
pub const GITHUB_EVENTS: [(&str, Trigger); 7] = [
    ("push", Trigger::Push),
    ("merge_group", Trigger::MergeQueue),
    ("pull_request", Trigger::PullMerge),
    ("pull_request_target", Trigger::PullTarget),
    ("schedule", Trigger::Schedule),
    ("workflow_dispatch", Trigger::OnDemand),
    ("dynamic", Trigger::OnDemand),
];
/// For other CI systems, which may test a pull request without merging it.
const PULL_HEAD: (&str, Trigger) = ("pull_request_head", Trigger::PullHead);

/// The first that an annotation holds decides: a job that waited too long for a runner is said to have timed out too.
const INTERRUPTIONS: [(&str, Interruption); 6] = [
    ("was not acquired by Runner", Interruption::NoRunner),
    ("while awaiting a runner", Interruption::NoRunner),
    ("has exceeded the maximum execution time", Interruption::TimedOut),
    ("The strategy configuration was canceled because", Interruption::FailFast),
    ("The job was canceled because", Interruption::FailFast),
    ("Canceling since a higher priority", Interruption::Superseded),
];

fn events() -> impl Iterator<Item = (&'static str, Trigger)> {
    GITHUB_EVENTS.into_iter().chain([PULL_HEAD])
}

pub fn trigger_of(event: Option<&str>) -> Trigger {
    event.map_or(Trigger::Unknown, |event| events().find(|it| it.0 == event).map_or(Trigger::Other, |it| it.1))
}

/// The event under which another CI system's jobs are recorded.
pub fn event_for(trigger: Trigger) -> Option<&'static str> {
    events().find(|it| it.1 == trigger).map(|it| it.0)
}

/// GitHub concludes all of these as `cancelled`, and only annotations tell them apart.
pub fn interruption_of(annotations: &[String]) -> Option<Interruption> {
    INTERRUPTIONS.into_iter().find(|(words, _)| annotations.iter().any(|it| it.contains(words))).map(|it| it.1)
}
