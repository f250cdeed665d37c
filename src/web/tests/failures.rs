//! The search, the failures that no rule knows, and where one failure occurred.

use super::{NOW, Past, pytest};
use crate::derive;
use crate::query::rollup;

fn failures(logs: &[&str]) -> Past {
    let mut past = Past::new();
    for (index, log) in logs.iter().enumerate() {
        let sha = format!("c{index:02}");
        past.commit(&sha).job(&sha, "test", Some(log));
    }
    past
}

fn in_house(line: &str) -> String {
    format!("Seeding\n{line}\n##[error]Process completed with exit code 1.\n")
}

#[tokio::test]
async fn failures_that_no_rule_knows_are_listed_by_frequency() {
    let (rare, common) = (in_house("stockd: cannot open the vault"), in_house("stockd: cannot seed the ledger"));
    let page = failures(&[&common, &common, &rare, &pytest("test_a")]).serve().await.get("/acme/shop/failures").await;
    page.says("seed the ledger ci / test · main c01 2 jobs · last 4 days ago stockd: cannot open the vault")
        .lacks("test_a");
}

#[tokio::test]
async fn the_search_ranks_near_matches_and_takes_any_text() {
    let site = failures(&[&pytest("test_cart_total"), &pytest("test_refund")]).serve().await;
    for query in ["cart", "CART_TOT", "%22cart%22+*+(", "NEAR(cart", "%1b[31mcart"] {
        site.get(&format!("/acme/shop/failures?q={query}")).await.says("test_cart_total").lacks("test_refund");
    }
    let page = site.get("/acme/shop/failures?q=assert+refund+nowhere").await;
    page.says("tests/test_a.py · ci / test · main c01 2 of 3 words · 1 job · last 4 days ago FAILED tests/test_a.py::test_cart");
    for query in ["OR", "%22", "%00", "NEAR(", "%25", "%ff", "%E2%92%B6"] {
        site.get(&format!("/acme/shop/failures?q={query}")).await.says("No failure has any of these words");
    }
}

#[tokio::test]
async fn the_search_finds_a_line_of_the_message_pasted_from_another_run() {
    let log = "thread 'ledger::posts' panicked at src/ledger.rs:9:5:\nthe vault at 10.0.0.7:8200 refused lease 9f3a77c1\n\
        test ledger::posts ... FAILED\ntest result: FAILED. 0 passed; 1 failed\n";
    let site = failures(&[log, &pytest("test_the_lease")]).serve().await;
    let pasted = "2027-03-01T10:15:02.1234567Z+the+vault+at+10.0.0.9:8201+refused+lease+c0ffee42";
    let page = site.get(&format!("/acme/shop/failures?q={pasted}")).await;
    page.says("ledger::posts").lacks(" words ·").lacks("test_the_lease");
}

#[tokio::test]
async fn the_search_keeps_to_its_repository_and_forgets_with_the_history() {
    let site = failures(&[&pytest("test_cart")]).serve().await;
    site.store
        .retention()
        .forget_before(site.repo, crate::store::Horizons { logs: NOW, history: NOW, keep_imported: false }, NOW)
        .unwrap();
    let mut other = failures(&[&pytest("test_secret")]);
    other.records[0]["name"] = "acme/vault".into();
    let vault = site.import(&other);
    derive::update(&site.store, &site.settings.scanner).unwrap();
    rollup::refresh(&site.store, vault, &site.settings, NOW).unwrap();

    site.get("/acme/vault/failures?q=secret").await.says("test_secret");
    site.get("/acme/vault/failures?q=cart").await.says("No failure has");
    site.get("/acme/shop/failures?q=assert").await.says("No failure has");
}

#[tokio::test]
async fn a_failure_lists_everywhere_that_it_occurred() {
    let log = pytest("test_a");
    let site = failures(&[log.as_str(); 31]).flake(7, &log).serve().await;
    let report = site.get("/api/v1/acme/shop/commit/c00").await.json();
    let path = format!("/acme/shop/failure/{}", report["jobs"][0]["failures"][0]["signature"].as_str().unwrap());
    let page = site.get(&path).await;
    page.says("Jobs struck32").says("#7 head7 ci / test ↻ passed on a re-run").says("main c30");
    page.links_to("commit/c30/log/62?line=3#L3").links_to("?page=2").lacks("commit/c01");
    site.get(&format!("{path}?page=2")).await.says("main c01").says("main c00").lacks("page=3");
}

#[tokio::test]
async fn the_search_finds_a_line_that_states_no_error_and_puts_the_very_line_first() {
    let mut logs: Vec<String> =
        (1..9).map(|count| pytest("test_a").replace("1 == 2", &format!("{count} == 9"))).collect();
    logs.push(in_house("Added an index on the ledger"));
    let site = failures(&logs.iter().map(String::as_str).collect::<Vec<_>>()).serve().await;
    let marked = site.get("/api/v1/acme/shop/commit/c08").await.json()["jobs"][0]["failures"][0].clone();
    assert_eq!(marked["generic"], true);
    let path = format!("/acme/shop/failures?q={}", marked["text"].as_str().unwrap());
    site.get(&path).await.links_to("commit/c08").lacks("still being read");
    site.get("/acme/shop/failures").await.says("There are none");
    for count in [2, 5] {
        let pasted = format!("2027-03-01T10:15:02Z FAILED tests/test_a.py::test_a - assert {count} == 9");
        let page = site.get(&format!("/acme/shop/failures?q={pasted}")).await;
        page.says(&format!("The nearest failures FAILED tests/test_a.py::test_a - assert {count} == 9"));
    }
}

#[tokio::test]
async fn the_search_finds_what_is_not_indexed_yet_and_says_when_logs_are_unread() {
    let (site, later) = (Past::new().serve().await, failures(&[&pytest("test_cart")]));
    site.import(&later);
    site.get("/acme/shop/failures?q=cart").await.says("still being read").lacks("No failure has");
    derive::update(&site.store, &site.settings.scanner).unwrap();
    site.get("/acme/shop/failures?q=cart").await.says("test_cart").lacks("still being read");
}
