//! What must hold in any history.

use fastrand::Rng;
use serde_json::Value;

use crate::model::Decision;
use crate::testing::*;

const SEEDS: u64 = 80;
const UNEXPLAINED: &str = "FAILED tests/test_new.py::test_never_seen - KeyError: 'rate'";

fn output(random: &mut Rng) -> Option<String> {
    let lines: Vec<&str> = [TAX, FEED, DNS, "Error: seat was turned down", "exit status 2"]
        .into_iter()
        .filter(|_| random.u8(..4) == 0)
        .collect();
    random.bool().then(|| lines.join("\n"))
}

fn run_ci(scenario: &mut Scenario, sha: &str, random: &mut Rng) {
    for name in ["test", "lint", "all checks passed"] {
        for _ in 0..random.usize(1..3) {
            let (output, started) = (output(random), time(scenario.now + 1));
            scenario.job(sha, name, output.as_deref())["started_at"] = started.into();
        }
    }
}

fn random_scenario(random: &mut Rng) -> (Scenario, String) {
    let mut scenario = Scenario::green();
    if random.bool() {
        scenario.issue(90, "DISABLED test_reconnect (__main__.TestFeed)", "skipped", "");
    }
    for _ in 0..random.usize(2..9) {
        let sha = if random.bool() { scenario.commit("Change") } else { scenario.open(random.u32(10..14)) };
        run_ci(&mut scenario, &sha, random);
    }
    let head = scenario.open(7);
    run_ci(&mut scenario, &head, random);
    (scenario, head)
}

#[test]
fn more_failures_or_less_log_never_turn_blame_into_an_excuse() {
    let mut blocking = 0;
    for seed in 0..SEEDS {
        let mut random = Rng::with_seed(seed);
        let (scenario, _) = random_scenario(&mut random);
        let before = scenario.judge().verdict;
        let Some(victim) = random.choice(before.failed().collect::<Vec<_>>()) else { continue };
        let add_failure = |job: &mut Value| {
            job["log_text"] =
                job["log_text"].as_str().unwrap().replace("##[error]", &format!("{UNEXPLAINED}\n##[error]")).into()
        };
        let remove_log = |job: &mut Value| drop(job["log_text"].take());
        for worsen in [&add_failure as &dyn Fn(&mut Value), &remove_log] {
            let mut worse = scenario.clone();
            worsen(worse.records.iter_mut().find(|it| it["type"] == "job" && it["id"] == victim.job.id.0).unwrap());
            let after = worse.judge().verdict;
            let class = after.jobs.iter().find(|it| it.job.id == victim.job.id).unwrap().class.unwrap();
            assert!(!class.is_excused() && after.decision != Decision::Allow, "seed {seed}: {class:?}");
        }
        blocking += usize::from(!victim.class.unwrap().is_excused());
    }
    assert!(blocking > 20);
}

#[test]
fn neither_the_order_of_records_nor_an_export_changes_a_report() {
    for seed in 0..SEEDS {
        let mut random = Rng::with_seed(seed);
        let (mut scenario, _) = random_scenario(&mut random);
        let report = as_json(&scenario.judge());
        random.shuffle(&mut scenario.records);
        assert_eq!(as_json(&scenario.judge()), report, "seed {seed}");
        let (store, imported) = scenario.load();
        assert_eq!(via_export(&store, &imported, &scenario.settings), report, "seed {seed}");
    }
}

#[test]
fn shifting_every_date_changes_no_verdict() {
    for seed in 0..SEEDS / 2 {
        let mut random = Rng::with_seed(seed);
        let (scenario, _) = random_scenario(&mut random);
        let verdicts = |scenario: &Scenario| {
            let replayed: Vec<_> = scenario.backtest().into_iter().map(|example| example.replay).collect();
            let mut report = as_json(&scenario.judge());
            report["as_of"].take();
            (report, replayed)
        };
        assert_eq!(
            verdicts(&scenario.shifted(random.i64(-400 * 24 * HOUR..400 * 24 * HOUR))),
            verdicts(&scenario),
            "seed {seed}"
        );
    }
}

#[test]
fn no_number_of_unmerged_pull_requests_lets_an_author_excuse_their_own_failure() {
    for seed in 0..SEEDS / 2 {
        let (mut random, mut scenario) = (Rng::with_seed(seed), Scenario::new());
        scenario.commit("Base");
        if random.bool() {
            scenario.main(&[None; 3]);
        }
        for pr in 10..10 + random.u32(1..25) {
            scenario.now += random.i64(0..30) * HOUR;
            let mut head = scenario.open(pr);
            (scenario.last("pr")["author"], scenario.last("pr")["closed_at"]) =
                ("dev-7".into(), random.bool().then(|| time(scenario.now + HOUR)).into());
            for _ in 0..random.usize(1..4) {
                scenario.job(&head, "test", (random.u8(..3) > 0).then_some(UNEXPLAINED));
                head = if random.u8(..4) == 0 { scenario.push(pr) } else { head };
            }
        }
        scenario.fail(UNEXPLAINED);
        let class = scenario.judge().verdict.jobs[0].class.unwrap();
        assert!(!class.is_excused(), "seed {seed}: {class:?}");
    }
}
