//! Each tool's report of one failure gives one failure, with the right identity.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{EXIT, scan, step};

#[derive(Deserialize)]
pub struct Sample {
    test: Option<String>,
    file: Option<String>,
    pub log: String,
}

pub fn samples() -> BTreeMap<String, Sample> {
    toml::from_str(include_str!("tools.toml")).unwrap()
}

pub fn fill(template: &str, name: &str, value: &str, number: &str) -> String {
    template.replace("@NAME", name).replace("@VALUE", value).replace("@N", number)
}

#[test]
fn a_signature_follows_the_test_and_the_error_but_not_the_run() {
    let mut faults = Vec::new();
    for (tool, sample) in samples() {
        let run = |name, value, number| scan(step("check", &[&fill(&sample.log, name, value, number), EXIT]));
        let first = run("price", "5", "17");
        let [failure] = &first.failures[..] else {
            faults.push(format!("{tool}: not one failure: {:?}", super::texts(&first)));
            continue;
        };
        let expected = |field: &Option<String>| field.as_deref().map(|text| fill(text, "price", "5", "17"));
        let is_same = |other: crate::model::Scan| other.failures.iter().map(|f| f.signature).eq([failure.signature]);
        let checks = [
            ("test", failure.test == expected(&sample.test)),
            ("file", failure.file == expected(&sample.file)),
            ("is evidence", !failure.is_generic() && !first.incomplete),
            ("same on another run", is_same(run("price", "5", "42"))),
            ("differs by name", !is_same(run("total", "5", "17"))),
            ("differs by error", !is_same(run("price", "6", "17"))),
        ];
        let failed = checks.iter().filter(|(_, holds)| !holds);
        faults.extend(failed.map(|(check, _)| format!("{tool}: {check}: {:?} in {:?}", failure.test, failure.file)));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn a_second_failed_test_is_a_second_failure() {
    for (tool, sample) in samples().into_iter().filter(|(_, sample)| sample.test.is_some()) {
        let [first, second] = ["price", "total"].map(|name| fill(&sample.log, name, "5", "17"));
        let found = scan(step("check", &[&first, &second, EXIT]));
        assert_eq!((super::tests(&found).len(), found.incomplete), (2, false), "{tool}");
    }
}
