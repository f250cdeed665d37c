//! The search, the failures that no rule knows, and where one failure occurred.

use super::{NOW, Past, pytest};
use crate::query::rollup;
use crate::{derive, history};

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
    page.says("cannot seed the ledger 2 jobs · last 4 days ago stockd: cannot open the vault 1 job").lacks("test_a");
}

#[tokio::test]
async fn the_search_ranks_near_matches_and_takes_any_text() {
    let site = failures(&[&pytest("test_cart_total"), &pytest("test_refund")]).serve().await;
    for query in ["cart", "CART_TOT", "%22cart%22+*+(", "NEAR(cart", "%1b[31mcart"] {
        site.get(&format!("/acme/shop/failures?q={query}")).await.says("test_cart_total").lacks("test_refund");
    }
    let page = site.get("/acme/shop/failures?q=assert+refund+nowhere").await;
    page.says("test_refund - assert 1 == 2 2 of 3 words · 1 job · last 4 days ago FAILED tests/test_a.py::test_cart");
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
    let file = site.folder.path().join("other.jsonl");
    std::fs::write(&file, other.records.iter().map(|record| format!("{record}\n")).collect::<String>()).unwrap();
    let vault = history::import(&site.store, &file).unwrap().repo;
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
