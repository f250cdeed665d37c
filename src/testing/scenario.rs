//! Writes small histories, and judges them as `classify --history` does.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::config::Settings;
use crate::derive::{self, scanner_hash};
use crate::history::{self, Imported};
use crate::model::{Example, Reason, Time};
use crate::query::{self, Judgement, replay};
use crate::store::{Reader, Store};

pub static DEFAULTS: LazyLock<Settings> = LazyLock::new(|| Settings::parse("", "defaults").unwrap());
/// 2026-03-02T00:00:00Z.
pub const START: i64 = 1_772_409_600;
pub const HOUR: i64 = 3600;

pub const TAX: &str = "FAILED tests/test_tax.py::TestTax::test_rounding - assert 0.31 == 0.3";
pub const CART: &str = "FAILED tests/test_cart.py::TestCart::test_total - assert 3 == 4";
pub const FEED: &str = "FAILED tests/test_feed.py::TestFeed::test_reconnect - TimeoutError: no heartbeat after 5.0s";
pub const DNS: &str = "curl: (6) Could not resolve host: downloads.example.com";

pub fn time(seconds: i64) -> String {
    Time(seconds).to_string()
}

#[derive(Clone)]
pub struct Scenario {
    pub records: Vec<Value>,
    pub now: i64,
    pub settings: Settings,
    pub tip: Option<String>,
    count: i64,
}

impl Scenario {
    pub fn new() -> Self {
        let records = vec![json!({ "type": "repo", "name": "acme/shop", "default_branch": "main" })];
        Self { records, now: START, settings: DEFAULTS.clone(), tip: None, count: 0 }
    }

    /// One commit on main, on which `test` passed.
    pub fn green() -> Self {
        let mut scenario = Self::new();
        scenario.main(&[None]);
        scenario
    }

    pub fn configured(self, toml: &str) -> Self {
        let parsed = Settings::parse(toml, "test.toml").unwrap();
        let scanner = if parsed.config.rules == DEFAULTS.config.rules {
            DEFAULTS.scanner.clone()
        } else {
            parsed.scanner.clone()
        };
        Self { settings: Settings { scanner, ..parsed }, ..self }
    }

    pub fn add(&mut self, record: Value) -> &mut Value {
        self.records.push(record);
        self.records.last_mut().unwrap()
    }

    fn next_sha(&mut self) -> String {
        (self.count, self.now) = (self.count + 1, self.now + HOUR);
        format!("{:07x}{:033x}", self.count * 7919, self.count)
    }

    pub fn commit(&mut self, message: &str) -> String {
        let sha = self.next_sha();
        let (parent, author) = (self.tip.replace(sha.clone()), format!("dev-{}", 100 + self.count));
        self.add(json!({ "type": "commit", "sha": sha, "branch": "main", "at": time(self.now), "parent": parent, "author": author, "message": message }));
        sha
    }

    /// A commit on main for each result of the job `test`.
    pub fn main(&mut self, results: &[Option<&str>]) -> Vec<String> {
        let commit = |result: &Option<&str>| {
            let sha = self.commit(&format!("Change {}", self.count));
            self.job(&sha, "test", *result);
            sha
        };
        results.iter().map(commit).collect()
    }

    /// Opens a pull request by `dev-N` on the tip, and returns its head.
    pub fn open(&mut self, pr: u32) -> String {
        self.add(json!({ "type": "pr", "number": pr, "target": "main", "author": format!("dev-{pr}"), "title": format!("Topic {pr}") }));
        self.push(pr)
    }

    pub fn push(&mut self, pr: u32) -> String {
        let sha = self.next_sha();
        self.add(json!({ "type": "head", "pr": pr, "sha": sha, "at": time(self.now), "base": self.tip, "files": ["shop/cart.py"], "patch": sha }));
        sha
    }

    /// The latest record of a type.
    pub fn last(&mut self, kind: &str) -> &mut Value {
        self.records.iter_mut().rfind(|record| record["type"] == kind).unwrap()
    }

    /// A job that passed, or that failed with this output. The same name on the same commit is a re-run.
    pub fn job(&mut self, sha: &str, name: &str, output: Option<&str>) -> &mut Value {
        let attempt =
            1 + self.records.iter().rev().take(200).filter(|it| it["sha"] == sha && it["name"] == name).count();
        (self.count, self.now) = (self.count + 1, self.now + 30);
        let mut job = json!({
            "type": "job", "id": self.count, "sha": sha, "workflow": "ci", "name": name, "attempt": attempt, "conclusion": "success",
            "run": i64::from_str_radix(&sha[..7], 16).unwrap(), "started_at": time(self.now - 600), "completed_at": time(self.now),
        });
        if let Some(output) = output {
            job["conclusion"] = "failure".into();
            job["failed_step"] = "Run pytest".into();
            job["log_text"] =
                format!("##[group]Run pytest\npytest\nshell: /bin/sh\n##[endgroup]\n{output}\n##[error]Process completed with exit code 1.\n")
                    .into();
        }
        self.add(job)
    }

    /// Opens pull request 7, on which `test` fails so.
    pub fn fail(&mut self, output: &str) -> String {
        let head = self.open(7);
        self.job(&head, "test", Some(output));
        head
    }

    /// Forty commits on main, on four of which `FEED` failed and then passed.
    pub fn with_a_flake() -> Self {
        let mut scenario = Self::new();
        for index in 0..40 {
            let sha = scenario.commit("Change");
            if index % 10 == 5 {
                scenario.job(&sha, "test", Some(FEED));
            }
            scenario.job(&sha, "test", None);
        }
        scenario
    }

    pub fn issue(&mut self, number: u32, title: &str, label: &str, body: &str) -> &mut Value {
        self.add(json!({ "type": "issue", "number": number, "title": title, "labels": [label], "body": body, "opened_at": time(START) }))
    }

    /// The same history, `seconds` later.
    pub fn shifted(&self, seconds: i64) -> Self {
        let mut shifted = self.clone();
        for value in shifted.records.iter_mut().flat_map(|record| record.as_object_mut().unwrap().values_mut()) {
            if let Some(at) = value.as_str().and_then(|text| text.parse::<Time>().ok()) {
                *value = time(at.0 + seconds).into();
            }
        }
        shifted
    }

    pub fn text(&self) -> String {
        self.records.iter().map(|record| format!("{record}\n")).collect()
    }

    pub fn load(&self) -> (Store, Imported) {
        load(self.text().as_bytes(), &self.settings)
    }

    pub fn judge(&self) -> Judgement {
        let (store, imported) = self.load();
        replay::learn_all(&store, imported.repo, &self.settings, imported.latest).unwrap();
        judge_pull(&store, &imported, &self.settings, 7)
    }

    /// Of the worst job on pull request 7.
    pub fn reason(&self) -> Reason {
        self.judge().verdict.jobs[0].reason.unwrap()
    }

    pub fn backtest(&self) -> Vec<Example> {
        let (store, imported) = self.load();
        replay::backtest(&store, imported.repo, &self.settings, &|_, _| ()).unwrap().examples
    }
}

pub fn import(store: &Store, bytes: &[u8]) -> anyhow::Result<Imported> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("history.jsonl");
    std::fs::write(&path, bytes).unwrap();
    history::import(store, &path)
}

pub fn load(bytes: &[u8], settings: &Settings) -> (Store, Imported) {
    let store = Store::scratch().unwrap();
    let imported = import(&store, bytes).unwrap();
    derive::update(&store, &settings.scanner).unwrap();
    (store, imported)
}

pub fn judge_pull(store: &Store, imported: &Imported, settings: &Settings, pr: u32) -> Judgement {
    let mut reader =
        Reader::new(store, imported.repo, &settings.config.verdicts, scanner_hash(&settings.scanner)).unwrap();
    query::pull(&mut reader, pr, imported.latest).unwrap().unwrap()
}

pub fn as_json(judgement: &Judgement) -> Value {
    serde_json::to_value(crate::report::json::report(judgement)).unwrap()
}

/// The report on pull request 7 after a trip through `export --pr`.
pub fn via_export(store: &Store, imported: &Imported, settings: &Settings) -> Value {
    let (mut file, evidence) =
        (Vec::new(), history::ExportScope::evidence(store, imported.repo, settings, 7, imported.latest).unwrap());
    history::export(store, imported.repo, settings, evidence, &mut file).unwrap();
    let (store, imported) = load(&file, settings);
    as_json(&judge_pull(&store, &imported, settings, 7))
}
