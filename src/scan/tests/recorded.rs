//! What real tools printed, in `tests/runners`, and the made-up logs and reports of `tests/samples`.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{SCANNER, scan, step};
use crate::model::{Class, Failure};
use crate::scan::scan_inputs;
use crate::testing::Scenario;

/// RSpec's totals count the example that called `exit` as run, so only the words that it printed tell of it.
const UNSEEN: [&str; 1] = ["rspec/hidden-exit"];

fn folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(name)
}

fn said(failure: &Failure) -> String {
    [&failure.test, &failure.file, &failure.message]
        .into_iter()
        .flatten()
        .fold(failure.text.clone(), |all, it| all + " " + it)
}

/// Whether a pull request with the log `head` is excused by a base with the log `base`.
fn is_inherited(head: &str, base: &str) -> bool {
    let mut scenario = Scenario::green();
    scenario.main(&[Some("")]);
    scenario.last("job")["log_text"] = base.into();
    scenario.fail("");
    scenario.last("job")["log_text"] = head.into();
    scenario.judge().verdict.jobs[0].class == Some(Class::BrokenBase)
}

#[test]
fn only_the_same_failure_of_each_runner_is_inherited_and_it_is_read_whole() {
    let (mut faults, mut tools) = (Vec::new(), 0);
    for tool in fs::read_dir(folder("runners")).unwrap().map(|entry| entry.unwrap().path()) {
        let about: Value = serde_json::from_slice(&fs::read(tool.join("about.json")).unwrap()).unwrap();
        let text = |key: &str| about[key].as_str().unwrap();
        let read = |variant: &str| {
            let output = fs::read_to_string(tool.join(format!("{variant}.log"))).ok()?;
            let exit = format!("##[error]Process completed with exit code {}.", about["exit_codes"][variant]);
            Some(step(text("command"), &[&output, &exit]))
        };
        let base = read("base").unwrap();
        let mut checks: Vec<_> = about["exit_codes"]
            .as_object()
            .unwrap()
            .keys()
            .filter_map(|variant| {
                Some((
                    variant.as_str(),
                    is_inherited(&read(variant)?, &base) == matches!(variant.as_str(), "base" | "same"),
                ))
            })
            .collect();
        let base = scan(base);
        let first = &base.failures[0];
        checks.extend([
            ("name and message", said(first).contains(text("a")) && said(first).contains(text("message"))),
            ("excerpt", first.context.iter().any(|line| line.contains(text("message")))),
            ("command", first.command.as_deref() == Some(text("command"))),
            ("stops early", base.stopped_early || about["stops_early"] != true),
            (
                "retried on the base",
                read("retried").is_none_or(|retried| scan(retried).failures.iter().all(|it| it.test != first.test)),
            ),
        ]);
        faults.extend(checks.iter().filter(|(_, holds)| !holds).map(|(check, _)| format!("{}/{check}", text("tool"))));
        tools += 1;
    }
    assert_eq!((faults, tools), (UNSEEN.map(str::to_owned).to_vec(), 40));
}

#[test]
fn each_sample_has_its_class_and_says_what_it_must() {
    for line in fs::read_to_string(folder("samples/expected.jsonl")).unwrap().lines() {
        let sample: Value = serde_json::from_str(line).unwrap();
        let list = |key: &str| sample[key].as_array().unwrap().iter().map(|text| text.as_str().unwrap());
        let path = folder("samples").join(sample["file"].as_str().unwrap());
        let found = scan_inputs(&SCANNER, &[path], None, &|_, _| ()).remove(0).1.unwrap();
        let is_said = |text: &str| found.failures.iter().any(|failure| said(failure).contains(text));
        let class = crate::classify::log_class(&found).name();
        assert!(
            list("class").any(|it| it == class) && list("shown").all(is_said) && !list("absent").any(is_said),
            "{line}\n{found:#?}"
        );
    }
}
