//! The built-in rules hold to their examples, and a user can change them.

use super::{NO_DNS, SCANNER, TEST_FAILED, kinds};
use crate::model::FailureKind::{self, Flaky, Generic, Guess, Infra, Lint, Test};
use crate::scan::{LogContext, RuleConfig, Scanner, TrialPattern};

fn scanner(config: &str) -> Scanner {
    Scanner::new(&toml::from_str(config).unwrap()).unwrap()
}

fn found(scanner: &Scanner, log: &str, job: Option<&str>) -> Vec<FailureKind> {
    kinds(&scanner.scan_log(log.as_bytes(), LogContext { job, ..Default::default() }).unwrap())
}

#[test]
fn every_built_in_rule_has_examples_of_both_sorts_and_passes_them() {
    let check = SCANNER.check_examples();
    assert_eq!(check.errors, []);
    let mut ids = std::collections::HashSet::new();
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/config/rules")).unwrap() {
        let table: toml::Table = std::fs::read_to_string(file.unwrap().path()).unwrap().parse().unwrap();
        for rule in table["rule"].as_array().unwrap() {
            assert!(["matches", "rejects"].iter().all(|key| !rule[*key].as_array().unwrap().is_empty()), "{rule}");
            assert!(ids.insert(rule["id"].to_string()), "{rule}");
        }
    }
    assert_eq!(ids.len(), check.rules);
}

#[test]
fn a_user_s_rule_comes_first_and_may_be_for_some_jobs() {
    let scanner = scanner("[[add]]\nid = 'gpu'\nkind = 'flaky'\npattern = 'GPU fell off'\njobs = ['gpu *']");
    let log = "Error: GPU fell off the bus";
    assert_eq!(found(&scanner, log, Some("ci / gpu (2)")), [Flaky]);
    assert_eq!(found(&scanner, log, Some("ci / unit")), [Guess]);
    assert_eq!(found(&scanner, log, None), [Guess]);
}

#[test]
fn a_user_s_excuse_applies_to_the_test_whose_error_it_matches() {
    let scanner = scanner("[[add]]\nid = 'gpu'\nkind = 'flaky'\npattern = 'GPU fell off'");
    let log = format!("FAILED t.py::test_gpu - OSError: GPU fell off\n{TEST_FAILED}\n== 2 failed in 1s ==");
    let scan = scanner.scan_log(log.as_bytes(), Default::default()).unwrap();
    assert_eq!((kinds(&scan), scan.incomplete), (vec![Test, Flaky], false));
    assert_eq!(scan.failures[1].test.as_deref(), Some("t.py::test_gpu"));
}

#[test]
fn a_built_in_rule_can_be_overridden_or_disabled() {
    let overridden = scanner("[[add]]\nid = 'pytest.failed'\nkind = 'lint'\npattern = '^FAILED '\njobs = ['docs']");
    assert_eq!(found(&overridden, TEST_FAILED, Some("ci / docs")), [Lint]);
    assert_eq!(found(&overridden, TEST_FAILED, Some("ci / unit")), [Test]);

    let disabled = scanner("disable = ['infra.dns', 'guess.wording']");
    assert_eq!(found(&disabled, NO_DNS, None), [Generic]);
    let for_some = scanner("[[disable_for]]\nrules = ['infra.dns']\njobs = ['ci / resolver*']");
    assert_eq!(found(&for_some, NO_DNS, Some("ci / resolver")), [Guess]);
    assert_eq!(found(&for_some, NO_DNS, Some("ci / unit")), [Infra]);
}

#[test]
fn every_fault_of_a_configuration_is_reported_at_once() {
    let config = "disable = ['nothing']\nadd = [\
        { id = 'a', kind = 'infra', pattern = '(' }, { id = 'b', kind = 'infra', pattern = '.*' },\
        { id = 'c', kind = 'test', pattern = '(?P<name>x)' }, { id = 'c', kind = 'test', pattern = 'x' }]";
    let errors = Scanner::new(&toml::from_str(config).unwrap()).err().unwrap();
    let places: Vec<_> = errors.iter().map(|error| (error.rule.as_str(), error.add_index)).collect();
    assert_eq!(places, [("a", Some(0)), ("b", Some(1)), ("c", Some(2)), ("c", Some(3)), ("nothing", None)]);
    assert!(toml::from_str::<RuleConfig>("disabled = []").is_err());
}

#[test]
fn a_wrong_example_is_reported() {
    let check =
        scanner("add = [{ id = 'a', kind = 'infra', pattern = 'kettle', matches = ['pot'], rejects = ['a kettle'] }]")
            .check_examples();
    let messages: Vec<_> = check.errors.iter().map(|error| error.message.as_str()).collect();
    assert_eq!(messages, ["does not match \"pot\"", "must not match \"a kettle\""]);
}

#[test]
fn a_configuration_survives_json_and_toml_and_decides_the_hash() {
    let config: RuleConfig = toml::from_str("add = [{ id = 'a', kind = 'infra', pattern = 'kettle' }]").unwrap();
    assert_eq!(serde_json::from_str::<RuleConfig>(&serde_json::to_string(&config).unwrap()).unwrap(), config);
    assert_eq!(toml::from_str::<RuleConfig>(&toml::to_string(&config).unwrap()).unwrap(), config);
    let hash = Scanner::new(&config).unwrap().hash();
    assert_ne!(hash, SCANNER.hash());
    assert_eq!(hash, scanner("add = [{ id = 'a', kind = 'infra', pattern = 'kettle', matches = ['kettle'] }]").hash());
}

#[test]
fn a_probe_sees_rows_as_rules_do() {
    let log = "first\n2026-01-05T09:00:00.1234567Z ##[error]  \x1b[1mKettle token=abcdefgh\n";
    assert_eq!(
        TrialPattern::new("^Kettle").unwrap().matches(log.as_bytes()).unwrap(),
        [(2, "Kettle token=***".to_owned())]
    );
    assert_eq!(TrialPattern::new("a").unwrap().matches("a\n".repeat(500).as_bytes()).unwrap().len(), 100);
    assert!(TrialPattern::new("(").is_err());
}
