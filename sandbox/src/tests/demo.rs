//! The demo project's shape and its story.

use std::collections::BTreeSet;

use super::{START, Site};
use crate::demo;

fn populated() -> Site {
    let site = Site::new();
    demo::populate(&mut site.sandbox.world(), START);
    site
}

#[test]
fn the_history_is_small_and_lies_in_the_past() {
    let site = populated();
    let shop = site.shop();
    assert_eq!(shop.ancestry(shop.resolve("main").unwrap()).count(), 91);
    assert_eq!(shop.pulls.keys().filter(|number| shop.issues[number].closed_at.is_none()).count(), 9);
    assert!(shop.runs.values().all(|run| run.created_at >= START - 30 * 86_400 && run.updated_at <= START));
    assert!(shop.issues.values().all(|issue| issue.updated_at <= START));
    assert_eq!(shop.tip("main"), populated().shop().tip("main"));
}

#[test]
fn each_flaky_test_passes_on_a_rerun_on_main_and_on_a_pull_request() {
    let site = populated();
    let shop = site.shop();
    for test in ["test_concurrent_checkout", "debounces typing", "evicts_oldest_quote"] {
        let passed_later =
            |run, name: &str| shop.current_jobs(run).any(|now| now.job.name == name && !now.job.ending.is_red());
        let events: BTreeSet<_> = (shop.jobs.values())
            .filter(|failed| failed.job.output.contains(test) && passed_later(failed.run, &failed.job.name))
            .map(|failed| shop.runs[&failed.run].event.as_str())
            .collect();
        assert_eq!(events, BTreeSet::from(["pull_request", "push"]), "{test}");
    }
}

#[tokio::test]
async fn an_author_asks_for_a_retry_and_it_passes() {
    let site = populated();
    demo::advance(&mut site.sandbox.world(), START);
    let command = site.shop().comments.values().next().unwrap().clone();
    assert_eq!(command.body, "/triager retry");
    let head = site.shop().head(command.issue);
    let run = site.shop().commits[&head].runs[0];
    assert_eq!(site.post(&format!("actions/runs/{run}/rerun-failed-jobs")).await.status, 201);

    demo::advance(&mut site.sandbox.world(), START + 60);
    assert_eq!(site.get(&format!("actions/runs/{run}")).await.json["conclusion"], "success");
    assert_eq!(site.shop().comments.len(), 2, "the retry and the quarantine are asked for once each");
}
