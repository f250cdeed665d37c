//! The ranking of flakes, and when roll-ups are made.

use serde_json::{Value, json};

use super::{NOW, Past, START, pytest};
use crate::model::{Family, FlakeIssue, Span, Time};
use crate::query::rollup;
use crate::report::{Markup, flakes::List};
use crate::store::Slice;

const UNKNOWN_ERROR: &str = "Seeding\nerror: the ledger is behind its manifest\n";

fn flaky_past() -> Past {
    let mut past = Past::new();
    past.commit("base").job("base", "test", None);
    past.flake(1, &pytest("test_rare")).flake(2, &pytest("test_rare")).flake(3, &pytest("test_once"));
    past.flake(4, &pytest("test_often")).flake(5, &pytest("test_often")).flake(6, &pytest("test_often"));
    for pr in [7, 8] {
        let [first, second] = ["a", "b"].map(|push| format!("{push}{pr}"));
        past.pull(pr, "A mistake").push(pr, &first).job(&first, "test", Some(&pytest("test_real")));
        past.push(pr, &second).job(&second, "test", None);
    }
    past
}

#[tokio::test]
async fn flakes_are_ranked_by_harm_and_real_failures_are_left_out() {
    let site = flaky_past().serve().await;
    let list = site.get("/api/v1/acme/shop/flakes").await.json();
    let figures = |it: &Value| json!([it["test"], it["pull_requests"], it["seconds_lost"], it["failures"], it["runs"]]);
    assert_eq!(
        list["flakes"].as_array().unwrap().iter().map(figures).collect::<Vec<_>>(),
        [
            json!(["tests/test_a.py::test_often", 3, 900, 3, 17]),
            json!(["tests/test_a.py::test_rare", 2, 600, 2, 17]),
            json!(["tests/test_a.py::test_once", 1, 300, 1, 17])
        ]
    );
    let first = &list["flakes"][0];
    assert_eq!([&first["first_seen"], &first["last_seen"]], ["2027-01-15T10:50:00Z", "2027-01-15T12:10:00Z"]);
    assert_eq!(first["trend"].as_array().unwrap()[84..], [3, 0, 0, 0, 0, 0]);
    site.get("/acme/shop/flakes").await.says("17.6% 3 of 17 runs").says("15 min").says("2027-01-15: 3");
    assert_eq!(site.get("/api/v1/acme/shop/flakes?page=2").await.json()["flakes"], json!([]));

    let ranking = crate::query::flakes::rank(&site.store, site.repo, &site.settings, NOW).unwrap();
    let (repo, labels) = (site.store.repos().get(site.repo).unwrap(), &site.settings.config.verdicts.labels);
    let text = List {
        repo: &repo,
        labels,
        ranking: &ranking,
        slice: Slice { skip: 0, most: 1 },
        issues: Vec::new(),
        as_of: NOW,
    }
    .text(Markup::Terminal)
    .unwrap();
    assert_eq!(
        anstream::adapter::strip_str(&text).to_string(),
        "acme/shop: 3 flakes from 2026-01-20 to 2027-01-20.\n\n1. tests/test_a.py::test_often\n   \
        3 pull requests hurt, 15 min of CI lost, 17.6% of runs (3 of 17).\n   \
        Seen from 2027-01-15 to 2027-01-15 in ci / test.\n\n2 more not listed.\n"
    );
}

#[tokio::test]
async fn the_ready_issue_waives_the_flake_once_it_is_filed() {
    for (log, reason) in [(pytest("test_a[x: 1]").as_str(), "disabled_test"), (UNKNOWN_ERROR, "known_issue")] {
        let mut past = Past::new();
        past.commit("base").job("base", "test", None).flake(1, log).flake(2, log);
        let issue = past.serve().await.get("/api/v1/acme/shop/flakes").await.json()["flakes"][0]["issue"].clone();
        past.add(json!({
            "type": "issue", "number": 50, "opened_at": past.at(),
            "title": issue["title"], "body": issue["body"], "labels": [issue["label"]],
        }));
        let site = past.pull(3, "Later").push(3, "head3").job("head3", "test", Some(log)).serve().await;
        assert_eq!(site.get("/api/v1/acme/shop/pull/3").await.json()["jobs"][0]["reason"], reason, "{issue}");
        site.get("/acme/shop/flakes").await.says("Already waived by #50");
    }
}

#[tokio::test]
async fn roll_ups_are_made_hourly_or_when_the_history_grows_and_never_by_a_page() {
    let site = flaky_past().serve().await;
    let made_at = |now: Time, history_from: Time| {
        rollup::refresh_if_due(&site.store, site.repo, &site.settings, now, history_from).unwrap();
        rollup::stored_flakes(&site.store, site.repo).unwrap().unwrap().until
    };
    let (soon, earlier) = (NOW + Span::MINUTE, NOW - Span::DAY);
    assert_eq!(made_at(soon, NOW), NOW);
    assert_eq!(made_at(soon, earlier), soon);
    assert_eq!(made_at(NOW + Span::HOUR, earlier), soon);
    assert_eq!(made_at(soon + Span::HOUR, earlier), soon + Span::HOUR);

    rollup::refresh(&site.store, site.repo, &site.settings, NOW - Span::DAY.times(100)).unwrap();
    site.get("/acme/shop/flakes").await.says("test_often");

    site.store.state().set(site.repo, "rollup_flakes", &"another version's").unwrap();
    site.get("/acme/shop/flakes").await.says("when the first cycle has ended").lacks("test_often");
}

#[tokio::test]
async fn accuracy_shows_the_replay_its_mistakes_and_the_overrides() {
    let mut past = flaky_past();
    past.pull(9, "A race").push(9, "head9").job("head9", "test", Some(&pytest("test_often")));
    let action =
        json!({"type": "action", "pr": 9, "sha": "head9", "at": past.at(), "by": "lead", "reason": "a true race"});
    past.add(action.clone()).set("kind", "correction").set("job", "ci / test").set("class", "real");
    past.add(action.clone()).set("kind", "forced_merge").set("overrode", json!(["ci / test"]));
    past.add(action).set("kind", "retry").set("run", 1).set("attempt", 1).set("jobs", json!([])).set("by", "retrier");
    let page = past.serve().await.get("/acme/shop/accuracy").await;
    page.says("9 failed jobs").says("“Not yours” was wrong 1 of 4 times (25.0%)").says("Too few outcomes to decide");
    page.says("“Yours” was wrong 1 of 1 time").says("ci / test on #1: blamed, but the same diff passed");
    page.says("ci / test on #9: excused, then marked real").says("lead marked ci / test as ✕ yours");
    page.says("lead forced the merge past ci / test").lacks("retrier");
    Past::new().serve().await.get("/acme/shop/accuracy").await.says("No failed job has been replayed");
}

#[tokio::test]
async fn the_reader_chooses_the_period_and_an_old_history_keeps_its_flakes() {
    let site = flaky_past().serve().await;
    let page = site.get("/acme/shop/flakes?days=7&until=2027-01-16").await;
    page.says("3 failures came and went on unchanged code from 2027-01-09 to 2027-01-16").says("2027-01-15: 3");
    page.says("Jan 9, 2027Failures per dayJan 16, 2027").links_to("flakes?days=7&until=2027-01-16");
    site.get("/acme/shop/flakes?days=2").await.says("No failure with a readable error came and went");
    assert_eq!(site.get("/api/v1/acme/shop/flakes?until=2027-01-14").await.json()["total"], 0);
    for query in ["days=0", "days=x", "days=99999", "until=yesterday", "until=2027-02-30"] {
        assert_eq!(site.get(&format!("/acme/shop/flakes?{query}")).await.says("A period is written").status, 400);
    }
    rollup::refresh(&site.store, site.repo, &site.settings, NOW + Span::DAY.times(800)).unwrap();
    site.get("/acme/shop/flakes").await.says("to 2027-01-15").says("test_often");
}

#[tokio::test]
async fn each_flake_has_a_page_and_the_overview_lists_those_without_an_owner() {
    let mut past = flaky_past();
    past.flake(9, &pytest("test_often").replace("1 == 2", "1 == 3"));
    let site = past.serve().await;
    let list = site.get("/api/v1/acme/shop/flakes").await.json();
    let families: Vec<Family> =
        (0..3).map(|at| list["flakes"][at]["family"].as_str().unwrap().parse().unwrap()).collect();
    let path = format!("/acme/shop/flake/{}", families[0]);
    let page = site.get(&path).await;
    page.says("Pull requests hurt4").says("assert 1 == 2 3 times").says("assert 1 == 3 1 time");
    page.says("ci / test21.1% · 4 of 19 runs").says("#9 head9 ci / test ↻ also passed").says("DISABLED tests/");
    assert_eq!(site.get("/acme/shop/flake/0000000000000001").await.says("No flake").status, 404);
    site.get("/").await.says("in the last 30 days tests/test_a.py::test_often 4 pull requests hurt").links_to(&path);

    let issue = |at: usize, is_open, owners: &[&str]| FlakeIssue {
        number: 70 + at as u32,
        family: families[at],
        is_open,
        owners: owners.iter().map(|it| it.to_string()).collect(),
    };
    let issues = [issue(0, true, &["@acme/cart"]), issue(1, true, &[]), issue(2, false, &[])];
    crate::query::flakes::note_issues(&site.store, site.repo, &issues).unwrap();
    site.get("/")
        .await
        .says("test_rare 2 pull requests hurt · 10 min lost · #71")
        .lacks("test_often")
        .lacks("test_once");
    site.get(&path).await.says("Its issue, #70, is open and belongs to @acme/cart.").says("To quarantine it");
}

#[tokio::test]
async fn a_quarantine_covers_one_family_shows_its_age_and_ends_with_its_issue() {
    let often = pytest("test_often");
    let family = flaky_past().serve().await.get("/api/v1/acme/shop/flakes").await.json()["flakes"][0]["family"].clone();
    let version = |labels: &[&str], days: i64, is_closed: bool| {
        let at = START - Span::DAY.times(days);
        json!({
            "type": "issue", "number": 50, "opened_at": START - Span::DAY.times(30), "at": at, "labels": labels,
            "title": "DISABLED tests/test_a.py::test_often", "flake": family, "closed_at": is_closed.then_some(at),
        })
    };
    let (filed, labelled) = (version(&[], 30, false), version(&["skipped"], 12, false));
    let (closed, reopened) = (version(&["skipped"], 5, true), version(&["skipped"], 2, false));
    let versions = [filed, labelled, closed, reopened];
    let other_error = often.replace("assert 1 == 2", "KeyError: 'price'");
    for (count, log, class) in [
        (1, &often, "flaky"),
        (2, &often, "waived"),
        (2, &other_error, "unknown"),
        (3, &often, "flaky"),
        (4, &often, "flaky"),
    ] {
        let mut past = flaky_past();
        past.records.extend_from_slice(&versions[..count]);
        let site = past.pull(20, "Later").push(20, "later").job("later", "test", Some(log)).serve().await;
        assert_eq!(site.get("/api/v1/acme/shop/pull/20").await.json()["jobs"][0]["class"], class, "{count} versions");
        if class == "waived" {
            site.get("/acme/shop/pull/20").await.says("quarantined in #50 since 2027-01-03, for 12 days");
            site.get("/acme/shop/flakes").await.says("Quarantined 17 days ago in #50");
        }
    }
}

#[tokio::test]
async fn the_infrastructure_is_no_flake_and_an_unstable_job_needs_no_owner() {
    let mut past = flaky_past();
    past.flake(9, crate::testing::DNS);
    past.add(json!({"type": "issue", "number": 50, "opened_at": START, "title": "UNSTABLE ci / test", "labels": ["unstable"]}));
    let site = past.serve().await;
    site.get("/acme/shop/flakes").await.says("Already waived by #50").lacks("Could not resolve");
    site.get("/").await.lacks("without an owner");
}

#[tokio::test]
async fn a_flake_that_has_stopped_comes_last_and_keeps_its_page() {
    let mut past = flaky_past();
    let is_often = |it: &&mut Value| ["head4", "head5", "head6"].iter().any(|sha| it["sha"] == *sha);
    for record in past.records.iter_mut().filter(is_often) {
        for field in ["at", "started_at", "completed_at"] {
            let earlier = record[field].as_str().map(|at| at.parse::<Time>().unwrap() - Span::DAY.times(270));
            record[field] = json!(earlier);
        }
    }
    let site = past.serve().await;
    let page = site.get("/acme/shop/flakes").await;
    page.says("1. tests/test_a.py::test_rareFAILED tests/test_a.py::test_rare - assert 1 == 2");
    page.says("3. tests/test_a.py::test_often – stopped").says("3 0 in 30 days").says("It has no issue and no owner");
    let family = rollup::stored_flakes(&site.store, site.repo).unwrap().unwrap().items[2].family;
    let page = site.get(&format!("/acme/shop/flake/{family}?days=7")).await;
    assert_eq!(
        page.says("test_often").says("It did not flake from 2027-01-0").says("last occurred on 2026-04").status,
        200
    );
}

#[tokio::test]
async fn two_flakes_in_one_job_share_its_time() {
    let mut past = Past::new();
    past.commit("base")
        .job("base", "test", None)
        .flake(1, &(pytest("test_a") + "FAILED tests/test_b.py::test_b - KeyError: 1\n"));
    let list = past.serve().await.get("/api/v1/acme/shop/flakes").await.json();
    assert_eq!([&list["flakes"][0]["seconds_lost"], &list["flakes"][1]["seconds_lost"]], [150, 150]);
}

#[tokio::test]
async fn jobs_that_flake_without_an_error_are_listed() {
    let mut past = Past::new();
    past.flake(1, "").flake(2, "");
    past.serve().await.get("/acme/shop/flakes").await.says("without a readable error").says("ci / test2 times");
}

#[tokio::test]
async fn a_flake_that_only_a_rebase_shows_is_listed() {
    let mut past = Past::new();
    past.commit("base").job("base", "test", None).pull(1, "A change").push(1, "before");
    past.job("before", "test", Some(&pytest("test_a"))).commit("newer").job("newer", "test", None);
    past.push(1, "after").set("patch", "before").job("after", "test", None);
    past.serve().await.get("/acme/shop/flakes").await.says("1. tests/test_a.py::test_a");
}
