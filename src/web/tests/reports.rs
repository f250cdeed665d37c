//! The overview, the reports on pull requests and commits, and logs.

use serde_json::{Value, json};

use super::{NOW, Past, pytest};
use crate::bot::LastCycle;
use crate::config::Settings;
use crate::github::Quota;
use crate::model::{Span, Status};
use crate::store::{Reader, RepoId, Store, Watch};
use crate::{derive, history, query, report};

/// The failed job has the id 5.
fn failing_pull(log: &str) -> Past {
    let mut past = Past::new();
    past.commit("base").job("base", "test", None).pull(7, "Add a cart").push(7, "head7").job(
        "head7",
        "test",
        Some(log),
    );
    past
}

fn report_json(store: &Store, repo: RepoId, settings: &Settings) -> Value {
    let scanner = derive::scanner_hash(&settings.scanner);
    let mut reader = Reader::new(store, repo, &settings.config.verdicts, scanner).unwrap();
    serde_json::to_value(report::json::report(
        &query::pull(&mut reader, 7, store.repos().present(repo, NOW).unwrap()).unwrap().unwrap(),
    ))
    .unwrap()
}

#[tokio::test]
async fn the_overview_counts_and_pages_open_pull_requests() {
    let incident = json!({"type": "issue", "number": 900, "title": "Runners are down", "labels": ["ci: sev"], "opened_at": super::START});
    let site = Past::new().add(incident).serve().await;
    for pr in 1..=60 {
        let status = Some(if pr == 3 { Status::Real } else { Status::Passed });
        site.store.watches().save(site.repo, &Watch { status, ..Watch::new(pr, "head".parse().unwrap()) }).unwrap();
    }
    let quota = Some(Quota { limit: 5_000, remaining: 4_321, reset: NOW });
    let cycle = LastCycle { at: NOW - Span::HOUR, quota, unserved: 0 };
    site.store.state().set(site.repo, LastCycle::KEY, &cycle).unwrap();

    let overview = site.get("/").await;
    overview.says("Runners are down").says("1 hour ago").says("4321 of 5000").says("yours 1 ✓ passed 59");
    overview.says("yours #3").says("All 60 open").links_to("./acme/shop/pull/3");
    site.get("/acme/shop?status=passed").await.lacks("pull/3\"").links_to("?status=passed&page=2");
    let last = site.get("/acme/shop?status=passed&page=2").await;
    assert_eq!(last.lacks("page=3").html().matches("/pull/").count(), 9);
    site.get("/acme/shop?status=passed&page=3").await.says("The list ends before").links_to("?status=passed&page=1");
    site.import(Past::new().pull(3, "Mine").pull(4, "Theirs"));
    site.get("/acme/shop").await.links_to("acme/shop?author=dev-3");
    site.get("/acme/shop?author=@DEV-3").await.says("#3 Mine").lacks("pull/4\"");
}

#[tokio::test]
async fn a_pull_request_shows_its_failures_attempts_pushes_and_artifacts() {
    let mut past = failing_pull(&pytest("test_old"));
    past.add(json!({"type": "published", "pr": 7, "sha": "head7", "at": past.at(), "report": {"status": "real"}}));
    past.push(7, "newer7").job("newer7", "test", Some(&pytest("test_total"))).job("newer7", "lint", Some("oops"));
    past.job("newer7", "lint", None);
    past.add(json!({"type": "artifact", "id": 3, "sha": "newer7", "run": 1, "name": "coverage", "bytes": 2_500}));
    let site = past.serve().await;
    let page = site.get("/acme/shop/pull/7").await;
    page.says("Add a cart #7").says("1 failure is yours").says("test_total").says("The job passed on the base");
    page.links_to("../../../acme/shop/commit/newer7/log/8?line=3#L3").says("the base is outlined");
    page.says("ci / lint Attempt 1: failed").links_to("commit/newer7/log/9#failure");
    page.says("Reproduce: pytest tests/test_a.py::test_total");
    page.says("coverage2.5 kB").says("as ✕ yours").links_to("commit/head7");
    site.get("/acme/shop/commit/head").await.says("Commit head7").says("test_old");
    site.get("/acme/shop/commit/head7")
        .await
        .says("A newer push has replaced this one")
        .lacks("Fix it")
        .lacks("to merge");
}

#[tokio::test]
async fn the_json_and_the_history_file_give_the_same_report() {
    let site = failing_pull(&pytest("test_total")).serve().await;
    let expected = report_json(&site.store, site.repo, &site.settings);
    assert_eq!(expected["status"], "real");
    assert_eq!(site.get("/api/v1/ACME/Shop/pull/7").await.json(), expected);
    assert_eq!(site.get("/api/v1/acme/shop/commit/head7").await.json(), expected);

    let (file, copy) = (site.folder.path().join("pull-7.jsonl.gz"), Store::scratch().unwrap());
    std::fs::write(&file, site.get("/acme/shop/pull/7/history.jsonl.gz").await.bytes).unwrap();
    let repo = history::import(&copy, &file).unwrap().repo;
    derive::update(&copy, &site.settings.scanner).unwrap();
    let mut again = report_json(&copy, repo, &site.settings);
    again["as_of"] = expected["as_of"].clone();
    assert_eq!(again, expected);
}

#[tokio::test]
async fn many_failed_jobs_are_grouped_by_failure_folded_and_paged() {
    let mut past = failing_pull(&pytest("test_total"));
    for (job, letter) in ('a'..='x').enumerate() {
        past.job("head7", &format!("alike {job}"), Some(&pytest("test_total")));
        past.job("head7", &format!("other {job}"), Some(&pytest(&format!("test_{letter}"))));
    }
    let site = past.serve().await;
    for (path, cards) in [("/acme/shop/pull/7", 20), ("/acme/shop/pull/7?page=2", 6), ("/acme/shop/pull/7?page=x", 20)]
    {
        assert_eq!(site.get(path).await.html().matches("<article").count(), cards, "{path}");
    }
    let page = site.get("/acme/shop/pull/7").await;
    page.says("23 more jobs that failed alike").says("49 jobs that did not pass at once");
    assert_eq!(page.html().matches("<details open>").count(), 4);
}

#[tokio::test]
async fn a_long_log_is_shown_a_window_at_a_time() {
    let noise = |lines: std::ops::Range<u32>| lines.map(|line| format!("step {line}\n")).collect::<String>();
    let log = noise(1..1_998) + &pytest("test_total") + &noise(2_001..3_001);
    let site = failing_pull(&log).serve().await;
    let page = site.get("/acme/shop/commit/head7/log/5").await;
    assert_eq!(page.html().matches("<div id=\"L").count(), 500);
    assert!(page.html().contains("<div id=\"L2000\" class=\"hit\">"));
    page.says("1750step 1750").links_to("log/5?from=1250").links_to("log/5?from=2250");
    site.get("/acme/shop/commit/head7/log/5?line=3").await.says("3step 3").lacks("Earlier lines");
    site.get("/acme/shop/commit/head7/log/5?from=2501").await.says("3000step 3000").lacks("Later lines");
    site.get(&format!("/acme/shop/commit/head7/log/5?from={}", u64::MAX)).await.says("The log ends before");
    assert_eq!(site.get("/acme/shop/commit/head7/log/5/log.gz").await.unpacked(), log);
}

#[tokio::test]
async fn two_systems_may_use_one_job_id() {
    let mut past = failing_pull("error: from the first");
    past.job("head7", "other", Some("error: from the second")).set("id", 5).set("source", "other ci");
    let site = past.serve().await;
    site.get("/acme/shop/pull/7").await.links_to("log/5?source=other%20ci#failure");
    site.get("/acme/shop/commit/head7/log/5").await.says("from the first");
    site.get("/acme/shop/commit/head7/log/5?source=other%20ci").await.says("from the second");
}

#[tokio::test]
async fn unknown_ids_are_a_helpful_404() {
    let site = failing_pull("oops").commit("base2").serve().await;
    for (path, words) in [
        ("/acme/shop/pull/8", "appears with the next cycle"),
        ("/acme/shop/pull/99999999999999999999", "No pull request"),
        ("/acme/shop/pull/8/history.jsonl.gz", "No pull request"),
        ("/acme/shop/commit/bas", "No single commit"),
        ("/acme/shop/commit/a%20b", "No single commit"),
        ("/acme/shop/commit/base/log/2", "Only the logs of failed jobs"),
        ("/acme/shop/branch/release/1", "The default branch is watched"),
        ("/acme/shop/failure/xyz", "search for its text"),
        ("/acme/other/flakes", "no such repository"),
        ("/acme/%ff/flakes", "no such repository"),
        ("/a/b/c/d/e", "no page at this address"),
    ] {
        assert_eq!(site.get(path).await.says(words).status, 404, "{path}");
    }
    let missing = site.get("/api/v1/acme/shop/pull/8").await;
    assert_eq!(missing.status, 404);
    assert!(missing.json()["error"].as_str().unwrap().starts_with("No pull request “8”"));
}

#[tokio::test]
async fn strangers_text_stays_text_on_every_page() {
    const TEXT: &str = "\"'><marquee>\u{202e}";
    let log = format!("{}error: {TEXT}\n", pytest(&format!("test_a[{TEXT}]")));
    let mut past = Past::new();
    for sha in ["one", "two"] {
        past.commit(sha).set("message", TEXT).set("author", TEXT).job(sha, TEXT, Some(&log));
    }
    past.flake(1, &log).flake(2, &log).pull(7, TEXT).set("author", TEXT).push(7, "head7");
    past.job("head7", TEXT, Some(&log)).set("id", 99).set("url", "javascript:alert(1)");
    past.add(json!({"type": "artifact", "id": 3, "sha": "head7", "run": 1, "name": TEXT, "bytes": 1}));
    past.add(json!({"type": "issue", "number": 9, "title": TEXT, "labels": ["ci: sev"], "opened_at": past.at()}));
    past.add(json!({"type": "action", "pr": 7, "sha": "head7", "at": past.at(), "by": TEXT, "kind": "forced_merge", "reason": TEXT, "overrode": [TEXT]}));
    let site = past.serve().await;
    site.store.watches().save(site.repo, &Watch::new(7, "head7".parse().unwrap())).unwrap();
    let flakes = site.get("/api/v1/acme/shop/flakes").await.json();
    let failure = format!("/failure/{}", flakes["flakes"][0]["signature"].as_str().unwrap());
    let flake = format!("/flake/{}", flakes["flakes"][0]["family"].as_str().unwrap());
    site.get("/").await.says("marquee").lacks("<marquee").lacks("\"'>").lacks("\u{202e}");
    let pages = [
        "",
        &flake,
        "/breakages/two",
        "/pull/7",
        "/commit/two",
        "/commit/head7/log/99",
        "/branch/main",
        "/flakes",
        "/accuracy",
        "/stats",
        &failure,
    ];
    for path in pages.into_iter().chain(["/failures?q=%22%3E%3Cmarquee%3E", "/pull/%3Cmarquee%3E"]) {
        let page = site.get(&format!("/acme/shop{path}")).await;
        page.says("marquee").lacks("<marquee").lacks("\"'>").lacks("\u{202e}").lacks("javascript:");
        page.lacks("<script").lacks(" style=");
    }
}

#[tokio::test]
async fn a_trailing_slash_leads_to_the_same_page() {
    let site = failing_pull(&pytest("test_total")).serve().await;
    for path in ["/acme/shop", "/acme/shop/pull/7", "/acme/shop/branch/main", "/api/v1/acme/shop/pull/7", "/healthz"] {
        for slashes in ["/", "//"] {
            let answer = site.request(&format!("{path}{slashes}?page=1")).send().await.unwrap();
            assert_eq!(
                (answer.status().as_u16(), answer.url().as_str()),
                (200, &*format!("{}{path}?page=1", site.url))
            );
        }
    }
}

#[tokio::test]
async fn the_page_says_all_that_the_comment_does() {
    let step = |script: &str, output: &str| {
        format!(
            "##[group]Run {script}\n{script}\nshell: /bin/sh\n##[endgroup]\n{output}\n##[error]Process completed with exit code 1.\n"
        )
    };
    let noise: String = (0..60).map(|line| format!("captured {line}\n")).collect();
    let far = format!(
        "=== FAILURES ===\n___ test_total ___\n>   total()\nE   ValueError: no such currency\nE   tried: EUR, USD\n\n\
        tests/test_a.py:9: ValueError\n--- Captured stdout call ---\n{noise}=== short test summary info ===\n\
        FAILED tests/test_a.py::test_total\n=== 1 failed in 1.2s ==="
    );
    let mut past = failing_pull(&step("pytest -q", &far));
    past.set("failed_step", "Unit tests");
    let unformatted = step("ruff format --check .", "Would reformat: shop/cart.py\n1 file would be reformatted");
    let site = past.job("head7", "format", Some(&unformatted)).serve().await;
    let page = site.get("/acme/shop/pull/7").await;
    page.says("In step Unit tests, which ran pytest -q").says("tried: EUR, USD").says("Fix: ruff format");
}

#[tokio::test]
async fn a_hold_names_its_job_and_a_required_job_is_not_nothing_to_do() {
    let site = failing_pull(crate::testing::DNS).serve().await;
    site.get("/acme/shop/pull/7").await.says("has tested nothing (ci / test).");

    let mut past = failing_pull(&pytest("test_total"));
    past.add(json!({"type": "issue", "number": 9, "title": "UNSTABLE ci / test", "labels": ["unstable"], "opened_at": super::START}));
    past.serve().await.get("/acme/shop/pull/7").await.says("does not count");
    past.add(json!({"type": "required_checks", "branch": "main", "at": super::START, "checks": ["test"]}));
    let page = past.serve().await.get("/acme/shop/pull/7").await;
    page.says("GitHub will still block the merge")
        .says("or a maintainer's override")
        .lacks("does not count")
        .lacks("Nothing in CI");
}

#[tokio::test]
async fn an_imported_history_lists_its_open_pull_requests() {
    let site = Past::with_privacy(Some(false)).commit("base").flake(7, &pytest("test_a")).serve().await;
    site.get("/acme/shop").await.says("not judged").links_to("pull/7").lacks("No open pull request");
}
