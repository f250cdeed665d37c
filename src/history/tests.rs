//! History files: faults, encodings, and the trip out and back in.

use std::io::Write;

use serde_json::json;

use crate::history::{self, ExportScope, Imported};
use crate::model::Reason;
use crate::store::Store;
use crate::testing::*;

fn exported(store: &Store, imported: &Imported) -> String {
    crate::derive::update(store, &DEFAULTS.scanner).unwrap();
    let mut file = Vec::new();
    history::export(store, imported.repo, &DEFAULTS, ExportScope::Everything, &mut file).unwrap();
    String::from_utf8(file).unwrap()
}

fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<&str> = text.lines().collect();
    lines.sort_unstable();
    lines
}

fn scenario() -> Scenario {
    let mut scenario = Scenario::with_a_flake();
    scenario.issue(90, "UNSTABLE ci / docs", "unstable", "");
    let head = scenario.fail(FEED);
    scenario.add(
        json!({ "type": "queue_entry", "pr": 7, "sha": "queued", "at": time(scenario.now), "base": scenario.tip }),
    );
    scenario.add(json!({ "type": "artifact", "id": 1, "sha": head, "run": 2, "name": "junit", "bytes": 3 }));
    scenario
}

#[test]
fn a_bad_record_is_named_by_its_line_and_nothing_is_imported() {
    for (record, cause) in [
        (r#"{"type":"job","id":"x","sha":"a","name":"n"}"#, "`id`: invalid type"),
        (r#"{"type":"commit","sha":"a","branch":"main","at":"yesterday"}"#, "`at`: \"yesterday\" is not a time"),
        (r#"{"type":"head","pr":1,"at":"2026-01-01T00:00:00Z"}"#, "missing field `sha`"),
        (r#"{"type":"repo","name":"other/repo","default_branch":"main"}"#, "a second repository"),
        (r#"{"type":"repo","name":"acme/shop","default_branch":"main","version":2}"#, "format 2 needs a newer triager"),
        (r#"{"type":"job","id":1,"#, "not one JSON object"),
        ("[", "a JSON array"),
    ] {
        let store = Store::scratch().unwrap();
        let fault =
            import(&store, format!("{}\n{record}\n", Scenario::green().text()).as_bytes()).unwrap_err().to_string();
        assert!(fault.contains(&format!("history.jsonl, line 5: {cause}")), "{fault}");
        assert_eq!(store.repos().all().unwrap(), []);
    }
}

#[test]
fn importing_twice_changes_nothing() {
    let (store, imported) = scenario().load();
    let once = exported(&store, &imported);
    import(&store, scenario().text().as_bytes()).unwrap();
    assert_eq!(exported(&store, &imported), once);
}

#[test]
fn an_export_comes_back_whole() {
    let (store, imported) = scenario().load();
    let file = exported(&store, &imported);
    let (store, imported) = load(file.as_bytes(), &DEFAULTS);
    assert_eq!(sorted(&exported(&store, &imported)), sorted(&file));
    assert_eq!(as_json(&judge_pull(&store, &imported, &DEFAULTS, 7)), as_json(&scenario().judge()));
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let text = format!("\u{feff}{}", scenario().text().replace('\n', "\r\n\r\n"));
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(text.as_bytes()).unwrap();
    for bytes in
        [text.as_bytes().to_vec(), text.encode_utf16().flat_map(u16::to_le_bytes).collect(), gzip.finish().unwrap()]
    {
        let (store, imported) = load(&bytes, &DEFAULTS);
        assert_eq!(judge_pull(&store, &imported, &DEFAULTS, 7).verdict.jobs[0].reason, Some(Reason::ProvenFlaky));
    }
}

#[test]
fn a_missing_log_file_and_an_unknown_type_are_warnings() {
    let mut scenario = Scenario::green();
    scenario.fail(CART);
    scenario.last("job")["log_text"].take();
    scenario.last("job")["log"] = "gone.log".into();
    scenario.add(json!({ "type": "jobs" }));
    assert_eq!(scenario.load().1.warnings.len(), 2);
    assert_eq!(scenario.reason(), Reason::NoLog);
}

#[test]
fn secrets_do_not_reach_the_database() {
    let token = format!("ghp_{}", "a1B2".repeat(9));
    let mut scenario = Scenario::green();
    scenario.commit(&format!("Use {token}"));
    scenario.issue(90, &token, "skipped", &token);
    scenario.fail(&format!("{CART} {token}"));
    scenario.last("job")["annotations"] = json!([token]);
    scenario.last("pr")["body"] = token.clone().into();
    let (store, imported) = scenario.load();
    assert!(!exported(&store, &imported).contains(&token));
}

#[test]
fn the_file_of_the_first_release_opens() {
    let (store, imported) = load(include_bytes!("../../tests/releases/history-1.jsonl.gz"), &DEFAULTS);
    crate::store::tests::assert_holds_the_first_release(&store, imported.repo, imported.latest);
}

#[test]
fn a_conclusion_that_is_not_known_is_never_a_pass() {
    let mut scenario = Scenario::green();
    let head = scenario.open(7);
    scenario.job(&head, "test", None)["conclusion"] = "sucess".into();
    assert_eq!(scenario.reason(), Reason::NoLog);
}

#[test]
fn a_history_file_is_judged_or_refused_by_name() {
    let mut scenario = Scenario::new();
    scenario.main(&[None, Some(TAX)]);
    scenario.issue(90, "DISABLED test_a (m.C)", "skipped", "Platforms: mac");
    scenario.fail(TAX);
    for text in mutations(&scenario.text(), 150) {
        let store = Store::scratch().unwrap();
        match import(&store, text.as_bytes()) {
            Err(fault) => assert!(fault.to_string().contains("history.jsonl"), "{fault:#}\n{text}"),
            Ok(imported) => {
                crate::derive::update(&store, &DEFAULTS.scanner).unwrap();
                let replayed =
                    crate::query::replay::backtest(&store, imported.repo, &DEFAULTS, &|_, _| ()).unwrap().examples;
                assert!(replayed.len() <= text.matches("\"job\"").count(), "{text}");
            }
        }
    }
}

fn github_repo(name: &str, private: bool) -> crate::model::Repo {
    crate::model::Repo {
        name: name.parse().unwrap(),
        default_branch: "main".into(),
        private: Some(private),
        site: None,
    }
}

fn import_records(store: &Store, records: &[serde_json::Value]) -> anyhow::Result<Imported> {
    import(store, records.iter().map(|record| format!("{record}\n")).collect::<String>().as_bytes())
}

#[test]
fn a_file_neither_makes_a_repository_public_nor_puts_a_private_one_in_its_place() {
    let store = Store::scratch().unwrap();
    let repo = |name: &str, private, id: Option<i64>| {
        [json!({ "type": "repo", "name": name, "default_branch": "dev", "private": private, "github_id": id })]
    };
    let polled = store.repos().save(&github_repo("acme/polled", true), 1, &[]).unwrap();
    import_records(&store, &repo("acme/polled", false, None)).unwrap();
    assert_eq!(store.repos().get(polled).unwrap(), github_repo("acme/polled", true));
    let imported = import_records(&store, &repo("acme/old", true, None)).unwrap().repo;
    import_records(&store, &repo("acme/old", false, None)).unwrap();
    assert_eq!(store.repos().get(imported).unwrap().private, Some(true));
    assert_ne!(store.repos().save(&github_repo("acme/old", false), 2, &[]).unwrap(), imported);
    for (id, cause) in [(None, "the file is private"), (Some(3), "another repository")] {
        let fault = import_records(&store, &repo("acme/old", true, id)).unwrap_err().to_string();
        assert!(fault.contains(cause), "{fault}");
    }
}

#[test]
fn a_job_counts_under_a_short_or_capital_id_and_a_former_name() {
    let (store, sha) = (Store::scratch().unwrap(), "abcdef12".repeat(5));
    let id = store.repos().save(&github_repo("acme/shop", false), 1, &["acme/store".parse().unwrap()]).unwrap();
    let repo = json!({ "type": "repo", "name": "acme/store", "default_branch": "main" });
    let job = |id: u8, sha: &str| json!({ "type": "job", "id": id, "sha": sha, "name": "test", "conclusion": null, "completed_at": null });
    import_records(&store, &[repo.clone(), job(1, &sha.to_uppercase()), job(2, "ABCDEF1")]).unwrap();
    assert_eq!(store.jobs().on(id, &sha.parse().unwrap()).unwrap().len(), 2);
    let fault = import_records(&store, &[repo, job(3, "1234567")]).unwrap_err().to_string();
    assert!(fault.contains("line 2: 1234567 is the start of no single known commit"), "{fault}");
}

#[test]
fn a_long_log_travels_in_parts_in_any_order() {
    let (store, copy) = (Store::scratch().unwrap(), Store::scratch().unwrap());
    let job = json!({ "type": "job", "id": 1, "sha": "a", "name": "test", "conclusion": "failure", "completed_at": time(START), "log_text": "x" });
    let imported =
        import_records(&store, &[json!({ "type": "repo", "name": "acme/shop", "default_branch": "main" }), job])
            .unwrap();
    let log = crate::store::PackedLog::pack(format!("{}\n", "-".repeat(1023)).repeat(17 << 10).as_bytes()).unwrap();
    store.logs().save(store.logs().all(imported.repo).unwrap()[0].failed_job, &log).unwrap();
    let mut file = Vec::new();
    history::export(&store, imported.repo, &DEFAULTS, ExportScope::Everything, &mut file).unwrap();
    let lines: Vec<&str> = str::from_utf8(&file).unwrap().lines().rev().collect();
    assert!(file.len() < 1 << 20 && lines[0].contains("log_part"));
    let again = import(&copy, lines.join("\n").as_bytes()).unwrap();
    let stored = copy.logs().get(copy.logs().all(again.repo).unwrap()[0].failed_job).unwrap().unwrap();
    assert!(stored.into_gzip() == log.into_gzip());
    let fault = import(&Store::scratch().unwrap(), lines[1..].join("\n").as_bytes()).unwrap_err().to_string();
    assert!(fault.contains("its log has 1 parts"), "{fault}");
}

#[test]
fn endless_blank_lines_are_refused() {
    let fault = import(&Store::scratch().unwrap(), "\n".repeat(200_000).as_bytes()).unwrap_err().to_string();
    assert!(fault.contains("100,000 blank lines"), "{fault}");
}
