//! Each of `tests/cases` is a small history with the outcome that is right for it.

use serde_json::Value;

use crate::testing::{DEFAULTS, as_json, judge_pull, load, via_export};

fn cases() -> Vec<(String, String, Value)> {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases")).unwrap();
    let histories = folder.map(|entry| entry.unwrap().path()).filter(|path| path.extension().unwrap() == "jsonl");
    let read = |path: std::path::PathBuf| {
        let expected = serde_json::from_slice(&std::fs::read(path.with_extension("expect.json")).unwrap()).unwrap();
        (path.file_stem().unwrap().display().to_string(), std::fs::read_to_string(&path).unwrap(), expected)
    };
    let mut cases: Vec<_> = histories.map(read).collect();
    cases.sort_by(|a, b| a.0.cmp(&b.0));
    cases
}

fn report(history: &str) -> Value {
    let (store, imported) = load(history.as_bytes(), &DEFAULTS);
    as_json(&judge_pull(&store, &imported, &DEFAULTS, 7))
}

#[test]
fn every_case_has_its_outcome() {
    for (name, history, expected) in cases() {
        let report = report(&history);
        let jobs = report["jobs"].as_array().unwrap();
        let job = |full: &str| {
            let is_it = |job: &&Value| {
                format!("{} / {}", job["workflow"].as_str().unwrap(), job["name"].as_str().unwrap()) == full
            };
            jobs.iter().find(is_it).unwrap_or_else(|| panic!("{name}: no job {full}"))
        };
        let among = |allowed: &Value, found: &Value| {
            assert!(allowed.as_array().unwrap().contains(found), "{name}: {found} not in {allowed}")
        };
        let entries = |key: &str| expected[key].as_object().cloned().unwrap_or_default();
        among(&expected["status"], &report["status"]);
        among(&expected["decision"], &report["decision"]);
        assert_eq!(jobs.len(), entries("jobs").len(), "{name}");
        for (full, allowed) in entries("jobs") {
            among(&allowed, &job(&full)[if job(&full)["state"] == "failed" { "class" } else { "state" }]);
        }
        for (full, fields) in entries("cites") {
            let cites = |item: &Value| fields.as_object().unwrap().iter().all(|(key, value)| item[key] == *value);
            assert!(job(&full)["evidence"].as_array().unwrap().iter().any(cites), "{name}: no evidence with {fields}");
        }
        for (full, causes) in entries("caused_by") {
            let ids: Vec<Value> =
                causes.as_array().unwrap().iter().map(|cause| job(cause.as_str().unwrap())["id"].clone()).collect();
            assert_eq!(job(&full)["caused_by"], Value::from(ids), "{name}");
        }
    }
}

/// Many cases accept several outcomes. This pins the actual one, and shows a case that has gone missing.
#[test]
fn every_case_keeps_its_reasons_and_holds() {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let line = |(name, history, _): (String, String, Value)| {
        let report = report(&history);
        let jobs = report["jobs"].as_array().unwrap().iter();
        let mut reasons: Vec<_> =
            jobs.map(|job| text(&job[if job["reason"].is_null() { "state" } else { "reason" }])).collect();
        reasons.dedup();
        let holds: Vec<_> = report["holds"].as_array().unwrap().iter().map(text).collect();
        format!("{name}: [{}] {} [{}]\n", reasons.join(", "), text(&report["decision"]), holds.join(", "))
    };
    insta::assert_snapshot!("cases", cases().into_iter().map(line).collect::<String>());
}

#[test]
fn the_order_of_records_does_not_matter() {
    let mut random = fastrand::Rng::with_seed(1);
    for (name, history, _) in cases() {
        let mut lines: Vec<&str> = history.lines().collect();
        random.shuffle(&mut lines);
        assert_eq!(report(&lines.join("\n")), report(&history), "{name}");
    }
}

#[test]
fn the_export_of_one_pull_request_gives_the_same_report() {
    for (name, history, _) in cases() {
        let (store, imported) = load(history.as_bytes(), &DEFAULTS);
        assert_eq!(
            via_export(&store, &imported, &DEFAULTS),
            as_json(&judge_pull(&store, &imported, &DEFAULTS, 7)),
            "{name}"
        );
    }
}
