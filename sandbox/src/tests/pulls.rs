//! Pull requests, stacks, merging, issues and the deliveries that they cause.

use serde_json::json;

use super::{Site, column};
use crate::{Effect, Job, Pr};

#[tokio::test]
async fn lists_sort_and_filter_as_github_does() {
    let site = Site::new();
    site.shop().open(Pr::new("One").branch("one").labels(&["unstable"]));
    site.shop().open("Two");
    site.shop().issue("Three", "", &["unstable"]);
    site.wait(10);
    site.shop().push(1, "More");
    for (path, numbers) in [
        ("pulls", json!([2, 1])),
        ("pulls?sort=updated", json!([2, 1])),
        ("pulls?sort=updated&direction=desc", json!([1, 2])),
        ("pulls?head=acme:one", json!([1])),
        ("pulls?state=closed", json!([])),
        ("issues?labels=unstable", json!([3, 1])),
        ("issues?since=2027-01-15T08:00:10Z", json!([1])),
    ] {
        assert_eq!(column(&site.get(path).await.json, "number"), numbers, "{path}");
    }
}

#[tokio::test]
async fn a_rebase_keeps_the_diff_and_a_push_changes_it() {
    let site = Site::new();
    let number = site.shop().open(Pr::new("Change").files(&["a.py"]));
    let before = site.get("pulls/1/files").await.json;
    site.shop().commit("main", "Unrelated");
    assert_eq!(site.get("compare/main...change-1").await.json["status"], "diverged");
    site.shop().rebase(number);
    let comparison = site.get("compare/main...change-1").await.json;
    assert_eq!((&comparison["status"], &comparison["files"]), (&json!("ahead"), &before));
    site.shop().push(number, "More");
    assert_ne!(site.get("pulls/1/files").await.json[0]["patch"], before[0]["patch"]);
    assert_eq!(site.get("compare/main...change-1?per_page=1&page=2").await.json.get("files"), None);
}

#[tokio::test]
async fn stacks_target_what_is_below_them() {
    let site = Site::new();
    site.shop().ghstack([Pr::new("Low").files(&["a.py"]), Pr::new("High").files(&["b.py"])]);
    let high = site.get("pulls/2").await.json;
    assert_eq!(high["base"]["ref"], "gh/dev-1/2/base");
    assert!(high["body"].as_str().unwrap().contains("* __->__ #2\n* #1\n"));
    assert_eq!(column(&site.get("pulls/2/files").await.json, "filename"), json!(["b.py"]));
    let whole = site.get("compare/main...gh/dev-1/2/head").await.json;
    assert_eq!(column(&whole["files"], "filename"), json!(["a.py", "b.py"]));

    let low = site.shop().open("Plain");
    let high = site.shop().open(Pr::new("On top").on_top_of(low));
    assert_eq!(site.get(&format!("pulls/{high}")).await.json["base"]["sha"], site.shop().head(low));
}

#[tokio::test]
async fn a_queue_run_has_a_commit_of_its_own() {
    let site = Site::new();
    let number = site.shop().open("Change");
    let queued = site.shop().enqueue(number);
    site.shop().run(&queued, [Job::failed("test", "boom")]);
    let run = &site.get("actions/runs?event=merge_group").await.json["workflow_runs"][0];
    assert_eq!(run["head_branch"], format!("gh-readonly-queue/main/pr-1-{}", site.shop().tip("main")));
    assert_ne!(run["head_sha"], site.shop().head(number));
}

#[tokio::test]
async fn a_merge_needs_the_right_head_and_the_required_checks() {
    let site = Site::new();
    let number = site.shop().open("Change");
    let stale = site.shop().head(number);
    let head = site.shop().push(number, "More");
    let merge = |sha: &str| site.send("PUT", "pulls/1/merge", json!({"sha": sha}));
    merge(&stale).await.assert_refused(409, "Head branch was modified");
    site.shop().require_by_ruleset("main", &["test"]);
    merge(&head).await.assert_refused(405, "Required status check");
    site.shop().ci(number, [Job::passed("test")]);
    site.shop().refuse_merge(number, "A review is required");
    merge(&head).await.assert_refused(405, "A review is required");
    site.shop().pull_mut(number).merge_refusal = None;
    assert_eq!(merge(&head).await.status, 200);
    merge(&head).await.assert_refused(405, "not mergeable");

    assert_eq!(site.get("commits").await.json[0]["commit"]["message"], "Change (#1)");
    let commit = site.shop().tip("main");
    assert_eq!(site.sandbox.world().counters.effects(), [Effect::Merged { pull: number, head, commit }]);
}

#[test]
fn changes_queue_deliveries() {
    let site = Site::new();
    site.shop().commit("main", "Start");
    let number = site.shop().open(Pr::new("Change").fork());
    site.shop().ci(number, [Job::passed("test")]);
    site.shop().comment(number, "dev-1", "Hello");
    let deliveries = site.sandbox.world().take_deliveries();
    let events: Vec<_> = deliveries.iter().map(|delivery| delivery.event).collect();
    assert_eq!(events, ["push", "pull_request", "workflow_run", "workflow_job", "workflow_run", "issue_comment"]);
    assert_eq!(deliveries[3].payload["workflow_job"]["head_sha"], site.shop().head(number));
    assert!(site.sandbox.world().take_deliveries().is_empty());
}
