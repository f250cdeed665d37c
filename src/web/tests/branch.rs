//! The branch page.

use super::{Past, pytest};

/// One commit for each letter, oldest first: the job passes, fails, fails and then passes on a re-run, or is absent.
fn branch(results: &str) -> Past {
    let (mut past, log) = (Past::new(), pytest("test_a"));
    for (index, result) in results.chars().enumerate() {
        let sha = format!("c{index:02}");
        past.commit(&sha);
        match result {
            'p' => past.job(&sha, "test", None),
            'F' => past.job(&sha, "test", Some(&log)),
            'r' => past.job(&sha, "test", Some(&log)).job(&sha, "test", None),
            _ => continue,
        };
    }
    past
}

#[tokio::test]
async fn it_shows_where_each_breakage_began_and_ended() {
    let page = branch("pFpF-FrFF-").serve().await.get("/acme/shop/branch/main").await;
    page.says("1 job failing").says("still failing ci / test began with c07 · 2 commits");
    page.says("fixed ci / test began with c03, ended with c06 · 2 commits")
        .lacks("with <a href=\"../../../acme/shop/commit/c01");
    page.says("ci / test·✕✕↻✕·✕✓✕✓").says("Newest all-green commit: c06");
}

#[tokio::test]
async fn a_breakage_and_the_green_commit_are_found_beyond_the_grid() {
    let site = branch(&format!("pp{}", "F".repeat(40))).serve().await;
    let page = site.get("/acme/shop/branch/main").await;
    page.says("began with c02 · 40 commits").says("Newest all-green commit: c01").links_to("?from=c11");
    site.get("/acme/shop/branch/main?from=c11").await.says("failing then").lacks("Older commits").lacks("commit/c12");
}

#[tokio::test]
async fn a_commit_with_a_job_running_or_cancelled_is_not_green() {
    let mut past = branch("ppp");
    past.job("c01", "slow", None).set("conclusion", "cancelled");
    past.job("c02", "slow", None).set("conclusion", ()).set("completed_at", ());
    past.serve().await.get("/acme/shop/branch/main").await.says("Newest all-green commit: c00");
    branch("FF").serve().await.get("/acme/shop/branch/main").await.says("No recent commit").says("at or before c00");
}

#[tokio::test]
async fn jobs_that_never_failed_are_folded_away() {
    let mut past = branch("pF");
    (0..199).for_each(|job| _ = past.job("c01", &format!("job {job}"), None));
    let page = past.serve().await.get("/acme/shop/branch/main").await;
    let (open, folded) = page.says("199 jobs that never failed").html().split_once("<details>").unwrap();
    assert_eq!([open, folded].map(|part| part.matches("scope=\"row\"").count()), [1, 199]);
}

#[tokio::test]
async fn it_follows_parents_past_a_force_push_and_time_across_a_gap() {
    let mut past = Past::new();
    past.commit("old").commit("kept").set("parent", "unseen").commit("dropped").commit("tip").set("parent", "kept");
    past.commit("side").set("branch", "release/1 #2");
    let site = past.serve().await;
    site.get("/acme/shop/branch/main").await.links_to("commit/tip").links_to("commit/old").lacks("dropped");
    site.get("/acme/shop/commit/side").await.links_to("branch/release/1%20%232?from=side");
    site.get("/acme/shop/branch/release/1%20%232").await.links_to("../../../../acme/shop/commit/side");
}
