//! The branch page.

use serde_json::json;

use super::{NOW, Past, pytest};
use crate::derive::scanner_hash;
use crate::store::Reader;
use crate::{query, report};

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
    let site = branch("pFFFp-FFF-").serve().await;
    let page = site.get("/acme/shop/branch/main").await;
    page.says("1 breakage is open").says("still failing ci / test").says("It began after c04, and no later than c06.");
    page.says("2 suspects, likeliest first c05c06").says("It was last seen on c08, 1 commit back");
    page.says("fixed ci / test").says("It began with c01. It is gone as of c04, after 3 results.");
    page.says("ci / test?✕✕✕?✓✕✕✕✓").says("? not fetched").says("Newest all-green commit: c04").lacks("did not run");

    site.get("/").await.says("broken main: 1 breakage is open. ✕ still failing ci / test").says("first c05c06");

    let json = site.get("/api/v1/acme/shop/branch/main").await.json();
    assert_eq!([&json["breakages"][0]["fixed_by"], &json["breakages"][1]["fixed_by"]], [&json!(null), &json!("c04")]);
    assert_eq!(site.get("/api/v1/acme/shop/branch/other").await.status, 404);
    site.get("/acme/shop/breakages/c02").await.says("It began with c01").lacks("c06");
    site.get("/acme/shop/breakages/c04").await.says("None.");
}

#[tokio::test]
async fn it_is_not_green_while_the_newest_commit_says_nothing() {
    let mut past = branch("prp");
    past.set("conclusion", "cancelled");
    let page = past.serve().await.get("/acme/shop/branch/main").await;
    page.says("jobs were cancelled on the newest commit").says("ci / test⊘↻✓").lacks("No job is failing");
    branch("p-").serve().await.get("/acme/shop/branch/main").await.says("results have not been fetched");
    branch("").serve().await.get("/acme/shop/branch/main").await.says("No commit has been fetched");
}

#[tokio::test]
async fn a_failure_that_the_base_has_links_to_its_breakage() {
    let mut past = branch("pFF");
    past.pull(7, "Add a cart").push(7, "head7").job("head7", "test", Some(&pytest("test_a")));
    let site = past.serve_with("[web]\npublic_url = 'https://triager.example.com'", None).await;
    site.get("/acme/shop/pull/7").await.links_to("../../../acme/shop/breakages/c02");
    site.get("/acme/shop/breakages/c02").await.says("still failing").says("The suspect c01");

    let (config, scanner) = (&site.settings.config, scanner_hash(&site.settings.scanner));
    let mut reader = Reader::new(&site.store, site.repo, &config.verdicts, scanner).unwrap();
    let comment = report::comment(&query::pull(&mut reader, 7, NOW).unwrap().unwrap(), config).unwrap().body;
    assert!(comment.contains("(https://triager.example.com/acme/shop/breakages/c02)"), "{comment}");
}

#[tokio::test]
async fn a_breakage_and_the_green_commit_are_found_beyond_the_grid() {
    let site = branch(&format!("pp{}", "F".repeat(40))).serve().await;
    let page = site.get("/acme/shop/branch/main").await;
    page.says("It began with c02. 40 results in a row").says("Newest all-green commit: c01").links_to("?from=c11");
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

#[tokio::test]
async fn a_commit_on_which_the_failing_job_did_not_run_is_not_green() {
    for (results, green) in
        [("pFF-", "c00"), ("p-FF", "c00"), ("pFF-p", "c04"), ("pFF-pFF-", "c04"), ("pFF------", "c08")]
    {
        let mut past = branch(results);
        (0..results.len()).for_each(|index| _ = past.job(&format!("c{index:02}"), "docs", None));
        let site = past.serve().await;
        site.get("/acme/shop/branch/main").await.says(&format!("Newest all-green commit: {green}"));
        assert_eq!(site.get("/api/v1/acme/shop/branch/main").await.json()["newest_green"], green, "{results}");
    }
}

#[tokio::test]
async fn a_commit_s_page_blames_no_more_than_its_breakage_does() {
    let site = branch("pppp--FF").serve().await;
    let page = site.get("/acme/shop/commit/c06").await;
    page.says("Of 3 suspects, this commit is ranked number 3")
        .says("likeliest first c04c05c06")
        .lacks("yours")
        .lacks("Fix it");
    site.get("/acme/shop/commit/c04").await.says("ranked number 1");
    branch("ppppF").serve().await.get("/acme/shop/commit/c04").await.says("Fix it, or revert this commit");
}

#[tokio::test]
async fn the_json_that_the_page_links_to_covers_the_same_commits_however_one_is_written() {
    let mut past = branch(&format!("pFFp{}", "p".repeat(30)));
    let site = past.commit("abcdef12").job("abcdef12", "test", None).commit("tip").serve().await;
    site.get("/acme/shop/branch/main").await.says("It began").links_to("branch/main?commits=100");
    site.get("/acme/shop/branch/main?commits=30").await.lacks("It began").links_to("branch/main?commits=30");
    let json = site.get("/api/v1/acme/shop/branch/main?commits=30").await.json();
    assert_eq!((&json["commits"], &json["breakages"]), (&json!(30), &json!([])));
    site.get("/acme/shop/branch/main?from=ABCDE").await.links_to("branch/main?commits=100&from=abcdef12");
    for (path, status) in
        [("commit/ABCD", 200), ("breakages/ABCD", 200), ("branch/main?from=a%20b", 404), ("branch/main?commits=0", 400)]
    {
        assert_eq!(site.get(&format!("/acme/shop/{path}")).await.status, status, "{path}");
    }
}
