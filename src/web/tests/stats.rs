//! What CI costs: the sums, the page, and their agreement with the backtest and with a history file.

use std::collections::BTreeMap;
use std::io::BufRead;

use serde_json::{Value, json};

use super::{NOW, Past, START, pytest};
use crate::history::{self, ExportScope};
use crate::model::{Span, Time};
use crate::query::{accuracy, replay, rollup, stats};
use crate::report::{self, Markup};
use crate::store::{Horizons, RepoId, Store};
use crate::testing::{self, CART, DEFAULTS, DNS, FEED, HOUR, Scenario, TAX, time};
use crate::{derive, health};

fn computed(store: &Store, repo: RepoId, until: Time) -> health::Stats {
    let replayed = replay::so_far(store, repo, &DEFAULTS, usize::MAX, &|_, _| ()).unwrap();
    health::stats(&stats::facts(store, repo, &replayed, until).unwrap(), usize::MAX)
}

fn json_of(store: &Store, repo: RepoId, until: Time) -> Value {
    serde_json::to_value(report::stats::json(&store.repos().get(repo).unwrap(), &computed(store, repo, until))).unwrap()
}

fn stats_of(scenario: &Scenario) -> Value {
    let (store, imported) = scenario.load();
    json_of(&store, imported.repo, imported.latest)
}

#[test]
fn time_is_lost_once_in_failures_that_are_not_the_change_s_and_in_their_reruns() {
    let lost = |results: &[Option<&str>]| {
        let mut scenario = Scenario::green();
        let head = scenario.open(7);
        results.iter().for_each(|result| _ = scenario.job(&head, "test", *result));
        let stats = stats_of(&scenario);
        assert_eq!(stats["weeks"][0]["seconds_lost"], stats["jobs"][0]["seconds_lost"]);
        (
            stats["jobs"][0]["seconds_lost"].as_i64().unwrap() / 600,
            stats["weeks"][0]["pull_requests_hurt"].as_i64().unwrap(),
        )
    };
    assert_eq!(lost(&[None, None]), (0, 0));
    assert_eq!(lost(&[Some(CART)]), (0, 0));
    assert_eq!(lost(&[Some(CART), Some(CART)]), (0, 0));
    assert_eq!(lost(&[Some(DNS)]), (1, 1));
    assert_eq!(lost(&[Some(DNS), Some(CART)]), (2, 1));
    assert_eq!(lost(&[Some(&format!("{FEED}\n{TAX}")), None]), (2, 1));
    assert_eq!(lost(&[Some(FEED), Some(FEED), None, None]), (3, 1));
}

#[test]
fn a_start_that_cannot_be_right_is_no_duration() {
    for start in ["0001-01-01T00:00:00Z", "1970-01-01T00:00:00Z"] {
        let mut scenario = Scenario::green();
        scenario.fail(DNS);
        scenario.last("job")["started_at"] = start.into();
        let week = &stats_of(&scenario)["weeks"][0];
        assert_eq!((&week["failed"], &week["seconds_lost"]), (&1.into(), &0.into()), "{start}");
    }
}

#[test]
fn the_next_night_s_run_is_no_rerun_and_a_new_build_of_a_push_is() {
    for (event, lost) in [("schedule", 600), ("push", 1_200)] {
        let mut scenario = Scenario::new();
        let sha = scenario.commit("Change");
        for (run, result) in [Some(DNS), None].into_iter().enumerate() {
            let job = scenario.job(&sha, "test", result);
            (job["event"], job["run"], job["attempt"]) = (event.into(), run.into(), 1.into());
        }
        assert_eq!(stats_of(&scenario)["jobs"][0]["seconds_lost"], lost, "{event}");
    }
}

#[test]
fn the_branch_is_red_from_a_failure_to_the_next_pass_however_many_jobs_fail() {
    let mut scenario = Scenario::green();
    scenario.now += 6 * 24 * HOUR + 20 * HOUR;
    let mut ends = Vec::new();
    for result in [Some(CART), Some(CART), Some(CART), None] {
        let sha = scenario.commit("Change");
        ends.push(scenario.now + 30);
        ["test", "other"].iter().for_each(|name| _ = scenario.job(&sha, name, result));
    }
    // A job that fails and is then removed does not keep the branch red for ever.
    scenario.now += 7 * 24 * HOUR;
    let sha = scenario.commit("Change");
    scenario.job(&sha, "retired", Some(TAX));
    scenario.main(&[None]);
    scenario.now += 10 * 24 * HOUR;
    scenario.main(&[None]);
    let (stats, monday) = (stats_of(&scenario), testing::START + 7 * 24 * HOUR);
    let red: Vec<_> =
        stats["weeks"].as_array().unwrap().iter().map(|week| week["seconds_red"].as_i64().unwrap()).collect();
    assert_eq!(red, [monday - ends[0], ends[3] + 30 - monday, HOUR, 0]);
}

#[test]
fn a_push_is_answered_by_its_last_result_and_a_wait_is_known_only_where_it_was_recorded() {
    let mut scenario = Scenario::new();
    let head = scenario.open(7);
    scenario.now += 900;
    let queued = time(scenario.now - 600 - 15);
    scenario.job(&head, "test", None)["queued_at"] = queued.into();
    scenario.job(&head, "lint", None);
    for conclusion in [json!("cancelled"), json!(null)] {
        let head = scenario.push(7);
        scenario.job(&head, "lint", None);
        scenario.job(&head, "test", None)["conclusion"] = conclusion;
    }
    let stats = stats_of(&scenario);
    let week = &stats["weeks"][0];
    assert_eq!(json!([week["runs"], week["median_feedback_seconds"], week["seconds_red"]]), json!([4, 960, null]));
    let waits = stats["jobs"].as_array().unwrap().iter().map(|job| json!([job["job"], job["median_wait_seconds"]]));
    assert_eq!(waits.collect::<Value>(), json!([["ci / lint", null], ["ci / test", 45]]));
}

#[tokio::test]
async fn the_page_and_its_json_show_a_job_that_got_slower_and_since_when() {
    let mut past = Past::new();
    for index in 0..30 {
        let sha = format!("c{index:02}");
        let started = past.commit(&sha).at() - Span::MINUTE.times(if index < 18 { 5 } else { 9 });
        past.job(&sha, "build", None).set("started_at", started.to_string());
    }
    let site = past.flake(1, &pytest("test_a")).pull(2, "Fine").push(2, "fine").job("fine", "test", None).serve().await;
    let page = site.get("/acme/shop/stats").await;
    page.says("ci / build takes 9 min, up from 5 min, since 2027-01-15, around the commits c17..c18.");
    page.says("ci / build ▲ slower").says("ci / test33.3% flaky 10 min").says("not their own 50%");
    let json = site.get("/api/v1/acme/shop/stats").await.json();
    assert_eq!(json, json_of(&site.store, site.repo, NOW));
    assert_eq!(json["jobs"][1]["changes"][0]["first_bad"], "c18");
    site.get("/acme/shop/stats?weeks=4").await.links_to("api/v1/acme/shop/stats?weeks=4");
    assert_eq!(site.get("/acme/shop/stats?weeks=5").await.says("one of 4, 12, 52").status, 400);
    Past::new().serve().await.get("/acme/shop/stats").await.says("No job has been counted");

    let (repo, stats) = (site.store.repos().get(site.repo).unwrap(), computed(&site.store, site.repo, NOW));
    insta::assert_snapshot!(report::stats::text(Markup::Markdown, &repo, &stats, 20).unwrap());
}

#[tokio::test]
async fn saved_weeks_follow_jobs_that_arrive_late_are_renamed_or_are_forgotten() {
    let mut past = Past::new();
    let site = past.flake(1, &pytest("test_a")).serve().await;
    let shown = async || {
        derive::update(&site.store, &site.settings.scanner).unwrap();
        rollup::refresh(&site.store, site.repo, &site.settings, NOW + Span::WEEK.times(3)).unwrap();
        let jobs = site.get("/api/v1/acme/shop/stats").await.json()["jobs"].clone();
        jobs.as_array().unwrap().iter().map(|job| json!([job["job"], job["runs"]])).collect::<Value>()
    };
    assert_eq!(shown().await, json!([["ci / test", 2]]));
    site.import(past.flake(2, &pytest("test_a")));
    assert_eq!(shown().await, json!([["ci / test", 4]]));
    site.store.workflows().rename(site.repo, &[("ci".to_owned(), "checks".to_owned())]).unwrap();
    assert_eq!(shown().await, json!([["checks / test", 4]]));
    let horizons = Horizons { logs: START, history: START + Span::HOUR, keep_imported: false };
    site.store.retention().forget_before(site.repo, horizons, NOW).unwrap();
    assert_eq!(shown().await, json!([["checks / test", 2]]));
}

#[tokio::test]
async fn the_page_has_the_backtest_s_figures_for_fresh_failures_and_after_an_export() {
    let mut past = Past::new();
    let site = past.commit("base").job("base", "test", None).flake(1, &pytest("test_a")).serve().await;
    past.pull(2, "A race").push(2, "head2").job("head2", "test", Some(&pytest("test_a")));
    past.set("completed_at", (NOW - Span::MINUTE).to_string());
    past.add(json!({
        "type": "action", "kind": "correction", "pr": 2, "sha": "head2", "at": NOW, "job": "test", "class": "real", "reason": "",
    }));
    site.import(&past);
    derive::update(&site.store, &site.settings.scanner).unwrap();
    rollup::refresh_if_due(&site.store, site.repo, &site.settings, NOW, NOW).unwrap();
    let replayed = replay::backtest(&site.store, site.repo, &site.settings, &|_, _| ()).unwrap();
    let expected = accuracy::of(&site.store, site.repo, &replayed).unwrap();
    assert_eq!(expected.mistakes.len(), 1);
    assert_eq!(rollup::stored_accuracy(&site.store, site.repo).unwrap().as_ref(), Some(&expected));

    let mut file = Vec::new();
    history::export(&site.store, site.repo, &site.settings, ExportScope::Everything, &mut file).unwrap();
    let (copy, imported) = testing::load(&file, &site.settings);
    rollup::refresh(&copy, imported.repo, &site.settings, imported.latest).unwrap();
    assert_eq!(rollup::stored_accuracy(&copy, imported.repo).unwrap(), Some(expected));
}

#[test]
fn hindsight_clears_a_head_that_left_the_branch_green_and_confirms_a_last_repeat() {
    let score = |scenario: &Scenario| {
        let (store, imported) = scenario.load();
        let examples = scenario.backtest().into_iter().filter(|it| it.replay.pr.is_some()).collect::<Vec<_>>();
        let score = accuracy::accuracy(&store.repos().get(imported.repo).unwrap(), &examples, &[]).when_settled.overall;
        (score.unrelated, score.real)
    };
    for (is_reverted, days, next, expected) in
        [(false, 0, None, (1, 0)), (false, 0, Some(CART), (0, 0)), (true, 0, None, (0, 0)), (false, 9, None, (0, 0))]
    {
        let mut scenario = Scenario::green();
        scenario.fail(CART);
        let landed = scenario.commit("Topic 7 (#7)");
        if is_reverted {
            scenario.commit(&format!("Revert \"Topic 7 (#7)\"\n\nThis reverts commit {landed}."));
        }
        scenario.now += days * 24 * HOUR;
        scenario.main(&[next]);
        assert_eq!(score(&scenario), expected, "{is_reverted} {days} {next:?}");
    }
    let mut scenario = Scenario::green();
    let head = scenario.fail(CART);
    scenario.job(&head, "test", Some(CART));
    let mended = scenario.push(7);
    scenario.job(&mended, "test", None);
    assert_eq!(score(&scenario), (0, 2));
}

#[test]
fn a_new_failure_that_the_branch_keeps_turns_out_real() {
    let outcomes = |results: &[Option<&str>]| {
        let mut scenario = Scenario::green();
        scenario.main(results);
        scenario.backtest().iter().map(|it| it.job.follow_up.outcome().is_some()).collect::<Vec<_>>()
    };
    assert_eq!(outcomes(&[Some(CART), Some(CART), None]), [true, false]);
    assert_eq!(outcomes(&[Some(CART), None, Some(CART), Some(CART)]), [false; 3], "it had come and gone before");
}

#[test]
fn a_common_flake_turns_out_real_only_if_it_repeats_beyond_chance() {
    for (output, times, is_real) in [(FEED, 2, false), (FEED, 4, true), (CART, 2, true)] {
        let mut scenario = Scenario::with_a_flake();
        let head = scenario.fail(output);
        (1..times).for_each(|_| _ = scenario.job(&head, "test", Some(output)));
        let first = scenario.backtest().into_iter().find(|it| it.replay.pr.is_some()).unwrap();
        assert_eq!(first.job.follow_up.outcome(), is_real.then_some(crate::model::Outcome::Real), "{output} {times}");
    }
}

#[test]
fn the_backtest_s_advice_follows_its_figures() {
    let advice = |[wrong_blames, right_blames, mended, wrong_excuses, right_excuses]: [usize; 5]| {
        let score = accuracy::Score {
            unrelated_blamed: wrong_blames,
            real_blamed: right_blames,
            blamed_then_mended: mended,
            real_excused: wrong_excuses,
            unrelated_excused: right_excuses,
            real: right_blames + wrong_excuses,
            ..Default::default()
        };
        report::backtest::advice(Markup::Markdown, &score, &DEFAULTS.config.verdicts).unwrap()
    };
    for (figures, expected) in [
        ([0, 0, 0, 0, 0], "no verdict has a known outcome"),
        ([0, 9, 90, 0, 20], "only 29 verdicts have"),
        ([18, 13, 0, 0, 100], "**Not ready to comment:** “yours” was wrong 18 of 31"),
        (
            [18, 13, 90, 0, 100],
            "if the 90 blames that a new push mended were right, but not to gate, which takes 50 failures",
        ),
        ([0, 60, 0, 5, 20], "**Not ready to comment:** “not yours” was wrong 5 of 25"),
        ([0, 60, 0, 3, 97], "at most 2% of the time, and it was 3 of 100"),
        ([0, 60, 0, 0, 10], "takes 50 verdicts “not yours” with a known outcome, and there are 10."),
        ([2, 60, 0, 2, 98], "**Ready to gate:**"),
    ] {
        assert!(advice(figures).contains(expected), "{figures:?}: {}", advice(figures));
    }
}

/// Sums a history's job records without any of the product's code, and holds the product's figures against them.
fn assert_agrees(records: &[Value], stats: &Value) {
    let second = |at: &Value| at.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    let is_run = |it: &&Value| it["type"] == "job" && (it["conclusion"] == "success" || it["conclusion"] == "failure");
    let name =
        |job: &Value| ["workflow", "name"].iter().filter_map(|it| job[it].as_str()).collect::<Vec<_>>().join(" / ");
    let mut on_commit = BTreeMap::<_, Vec<&Value>>::new();
    records
        .iter()
        .filter(is_run)
        .for_each(|job| on_commit.entry((name(job), job["sha"].as_str())).or_default().push(job));

    // Runs, failures, and the least and the most that can have been lost.
    let (mut sums, mut lengths) = (BTreeMap::<String, [i64; 4]>::new(), BTreeMap::<&str, Vec<i64>>::new());
    for ((name, _), runs) in &mut on_commit {
        runs.sort_by_key(|job| second(&job["completed_at"]));
        let failed: Vec<bool> = runs.iter().map(|job| job["conclusion"] == "failure").collect();
        for (at, job) in runs.iter().enumerate() {
            let length = second(&job["completed_at"]) - second(&job["started_at"]);
            let may_be_lost = failed[at] || (at > 0 && failed[at - 1]);
            let counts = [
                1,
                failed[at].into(),
                length * i64::from(may_be_lost && failed.contains(&false)),
                length * i64::from(may_be_lost),
            ];
            let day: jiff::civil::Date = job["completed_at"].as_str().unwrap()[..10].parse().unwrap();
            let monday = day - jiff::Span::new().days(day.weekday().to_monday_zero_offset());
            for key in [name.clone(), monday.to_string()] {
                sums.entry(key).or_default().iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
            }
            lengths.entry(name).or_default().push(length);
        }
    }
    let rows = |list: &str| stats[list].as_array().unwrap().iter().filter(|row| row["runs"] != 0);
    assert_eq!(rows("weeks").count() + rows("jobs").count(), sums.len());
    for row in rows("weeks").chain(rows("jobs")) {
        let key = row["job"].as_str().or(row["from"].as_str()).unwrap();
        let [runs, failed, least, most] = sums[key];
        assert_eq!([&row["runs"], &row["failed"]], [runs, failed], "{key}");
        assert!((least..=most).contains(&row["seconds_lost"].as_i64().unwrap()), "{least} to {most}: {row}");
        if let Some(all) = lengths.get_mut(key) {
            all.sort_unstable();
            assert_eq!(row["median_seconds"], (all[(all.len() - 1) / 2] + all[all.len() / 2]) / 2, "{key}");
            assert_eq!(row["p95_seconds"], all[(all.len() as f64 * 0.95).ceil() as usize - 1], "{key}");
        }
    }
    let lost = |list: &str| rows(list).map(|row| row["seconds_lost"].as_i64().unwrap()).collect::<Vec<_>>();
    assert_eq!(lost("weeks").iter().sum::<i64>(), lost("jobs").iter().sum::<i64>());
    assert!(lost("jobs").iter().rev().is_sorted());
}

#[test]
fn the_figures_agree_with_sums_of_the_records() {
    let (mut scenario, mut random) = (Scenario::green(), fastrand::Rng::with_seed(7));
    for pr in 1..60 {
        scenario.now += random.i64(0..24 * HOUR);
        let head = scenario.open(pr);
        for name in ["test", "lint"] {
            let results = [&[None][..], &[None, None], &[Some(FEED), None], &[Some(DNS), Some(FEED), None]];
            for result in random.choice(results).unwrap() {
                let started = time(scenario.now - random.i64(0..900));
                scenario.job(&head, name, *result)["started_at"] = started.into();
            }
        }
    }
    assert_agrees(&scenario.records, &stats_of(&scenario));
}

#[test]
#[ignore = "needs a gzipped history in TRIAGER_HISTORY, and its `stats --format json` in TRIAGER_STATS"]
fn the_figures_agree_with_sums_of_a_real_history() {
    let open = |name| std::fs::File::open(std::env::var(name).unwrap()).unwrap();
    let lines = std::io::BufReader::new(flate2::read::MultiGzDecoder::new(open("TRIAGER_HISTORY"))).lines();
    let records: Vec<Value> = lines.map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect();
    assert_agrees(&records, &serde_json::from_reader(open("TRIAGER_STATS")).unwrap());
}
