//! The comment and the terminal report.

use pulldown_cmark::{Event, Parser, Tag, TagEnd};
use serde_json::json;

use crate::model::Failure;
use crate::report::{self, Comment, Digest};
use crate::testing::*;

fn comment(scenario: &Scenario) -> Comment {
    report::comment(&scenario.judge(), &scenario.settings.config).unwrap()
}

fn mixed() -> Scenario {
    let links = "web.public_url = 'https://triager.example/'\ncomment.links = [{ title = 'Docs', url = 'https://docs.example/{pr}/{sha}' }]";
    let mut scenario = Scenario::with_a_flake().configured(&format!("poll.interval = '5m'\n{links}"));
    scenario.issue(90, "Runners are slow", "ci: sev", "");
    let (base, head) = (scenario.tip.clone().unwrap(), scenario.fail(FEED));
    for name in ["unit (linux)", "unit (macos)"] {
        scenario.job(&base, name, None);
        scenario.job(&head, name, Some(&format!("E       assert 3 == 4\n{CART}")));
    }
    scenario.job(&head, "fetch", Some(DNS));
    scenario.job(&head, "package", Some(""));
    scenario.job(&head, "slow", None)["conclusion"].take();
    scenario
}

#[test]
fn a_comment_and_its_terminal_form() {
    let scenario = mixed();
    insta::assert_snapshot!("comment", comment(&scenario).body);
    insta::assert_snapshot!(
        "terminal",
        anstream::adapter::strip_str(&report::terminal(&scenario.judge(), &scenario.settings.config).unwrap())
            .to_string()
    );
}

#[test]
fn a_drifting_rate_is_no_change_and_a_running_count_is_a_small_one() {
    let mut scenario = mixed();
    let first = comment(&scenario);
    assert_eq!(Digest::of_comment(&first.body), Some(first.digest.clone()));
    let head = scenario.last("head")["sha"].as_str().unwrap().to_owned();
    scenario.main(&[None; 8]);
    let drifted = comment(&scenario);
    assert!(drifted.body != first.body && drifted.digest == first.digest);
    scenario.job(&head, "slower", None)["conclusion"].take();
    let busier = comment(&scenario).digest;
    assert!(busier != first.digest && !busier.differs_in_substance(&first.digest));
    scenario.job(&head, "lint", Some(TAX));
    assert!(comment(&scenario).digest.differs_in_substance(&first.digest));
}

#[test]
fn it_is_not_green_before_ci_has_run_or_while_data_is_missing() {
    let mut scenario = Scenario::green();
    let head = scenario.open(7);
    let first_line = |scenario: &Scenario| comment(scenario).body.lines().next().unwrap().to_owned();
    assert_eq!(first_line(&scenario), "### ⏳ No CI job has run yet");
    scenario.job(&head, "test", None);
    assert_eq!(first_line(&scenario), "### ✅ The only job passed");
    scenario.add(json!({ "type": "gap", "sha": head }));
    assert_eq!(first_line(&scenario), "### ⏳ 1 job passed, but results are missing");
}

#[test]
fn a_long_comment_keeps_the_totals_and_the_author_s_own_failures() {
    let mut scenario = Scenario::new();
    let (base, head) = (scenario.commit("Base"), scenario.open(7));
    for index in 0..150 {
        let (name, output) =
            (format!("job-{index} {}", "é".repeat(150)), format!("FAILED t.py::test_{index} - {}", "ё".repeat(300)));
        scenario.job(&base, &name, (index >= 10).then_some(&output));
        scenario.job(&head, &name, Some(&output));
    }
    let body = comment(&scenario).body;
    assert!(body.len() < 65_535 && body.starts_with("### ❌ 10 failures are yours, 140 are not"));
    assert!((0..10).all(|index| body.contains(&format!("test_{index} "))));
    let fenced = report::json::fenced(&scenario.judge(), 20_000).unwrap();
    let json: serde_json::Value = serde_json::from_str(fenced.lines().nth(1).unwrap()).unwrap();
    assert!(fenced.len() <= 20_000 && json["decision"] == "block" && json["truncated"] == true);
}

/// The comment on one failure, after `edit` has set what the scanner found.
fn comment_on(edit: impl FnOnce(&mut Failure)) -> String {
    let mut scenario = Scenario::green();
    scenario.fail(CART);
    let mut judgement = scenario.judge();
    edit(&mut judgement.verdict.jobs[0].failures[0].0);
    report::comment(&judgement, &scenario.settings.config).unwrap().body
}

#[test]
fn a_place_is_a_link_only_where_the_file_is_the_repository_s() {
    for (file, link) in [
        ("tests/a b#.py", Some("/tests/a%20b%23.py#L14)")),
        ("cart.py", Some("/shop/cart.py#L14)")),
        ("dist/cart.js", None),
        ("CartTest.java", Some("/search?type=code&q=path%3ACartTest.java)")),
        ("/usr/lib/python3/json.py", None),
        ("node_modules/left/index.js", None),
        ("src/../../../../other/repo", None),
    ] {
        let body = comment_on(|failure| (failure.file, failure.file_line) = (Some(file.into()), Some(14)));
        let line = body.lines().find(|line| line.starts_with("- ")).unwrap();
        assert!(line.ends_with(link.unwrap_or(":14`")), "{line}");
    }
    let in_a_package = comment_on(|failure| failure.command = Some("cd api && pytest".into()));
    assert!(in_a_package.contains("q=path%3Atests%2Ftest_cart.py)"));
}

#[test]
fn a_failure_shows_its_step_its_message_and_a_command_that_is_whole() {
    let with_command = |command: &str| {
        comment_on(|failure| {
            (failure.command, failure.message) = (Some("make check".into()), Some("the total is short".into()));
            failure.reproduce = Some(command.into());
        })
    };
    let body = with_command("pytest 'a.py::test[`x`  y]'");
    assert!(body.contains("· step `Run pytest`, which ran `make check`") && body.contains("  the total is short\n"));
    assert!(body.contains("Reproduce: `` pytest 'a.py::test[`x`  y]' ``"));
    assert!(
        !with_command("pytest 'a\nb'").contains("Reproduce") && !with_command(&"x".repeat(2000)).contains("Reproduce")
    );
}

#[test]
fn no_line_starts_like_a_command_to_a_bot() {
    let body = comment_on(|failure| {
        failure.context = ["/lgtm", "  /approve", "\u{1}/hold", "@bors r+"].map(str::to_owned).into();
        (failure.command, failure.reproduce) = (Some("/retest\n/close".into()), None);
    });
    assert!(body.contains("/approve") && body.contains("/close"));
    assert!(!body.lines().any(|line| line.trim_start().starts_with(['/', '@'])), "{body}");
}

/// A job for each output, all of which passed on the base.
fn failing(outputs: impl IntoIterator<Item = String>) -> Scenario {
    let mut scenario = Scenario::new();
    let (base, head) = (scenario.commit("Base"), scenario.open(7));
    for (index, output) in outputs.into_iter().enumerate() {
        scenario.job(&base, &format!("leg-{index}-x"), None);
        scenario.job(&head, &format!("leg-{index}-x"), Some(&output));
    }
    scenario
}

#[test]
fn the_headline_counts_failures_and_not_jobs() {
    let headline = |outputs: Vec<String>| report::phrases::headline(&failing(outputs).judge().verdict, true).unwrap();
    assert_eq!(headline(vec![CART.to_owned(); 20]), "1 failure is yours (in 20 jobs)");
    assert_eq!(headline(vec![format!("{CART}\n{TAX}\n{FEED}")]), "3 failures are yours");
    assert_eq!(headline(vec![String::new(); 2]), "2 failures are undecided");
}

#[test]
fn a_failure_that_jobs_share_is_spelled_out_once() {
    let body = comment(&failing((0..30).map(|leg| format!("{CART}\nFAILED own.py::test_{leg} - boom")))).body;
    assert_eq!(body.matches("- `FAILED tests/test_cart.py").count(), 1);
    assert_eq!(body.matches("- 1 failure that a job above has too").count(), 29);
    assert!(body.contains("31 failures are yours") && body.contains("test_29"));
}

#[test]
fn an_incident_is_a_warning_only_beside_a_failure_or_if_it_blocks_merges() {
    for (output, blocks, warns) in [(None, false, false), (None, true, true), (Some(CART), false, true)] {
        let mut scenario = Scenario::green();
        let labels = if blocks { json!(["ci: sev", "merge blocking"]) } else { json!(["ci: sev"]) };
        scenario.issue(90, "Runners are slow", "", "")["labels"] = labels;
        let head = scenario.open(7);
        scenario.job(&head, "test", output);
        let body = comment(&scenario).body;
        assert!(body.contains("Runners are slow") && body.contains('⚠') == warns, "{body}");
    }
}

#[test]
fn a_required_job_is_worth_a_re_run_only_if_that_can_help() {
    for (output, advice) in [(TAX, "A re-run will not help"), (DNS, ". Re-run [`ci / test`]")] {
        let mut scenario = Scenario::new();
        scenario.main(&[Some(TAX)]);
        scenario.add(json!({ "type": "required_checks", "branch": "main", "at": time(START), "checks": ["test"] }));
        scenario.fail(output);
        assert!(comment(&scenario).body.contains(advice));
    }
}

#[test]
fn strangers_text_stays_inside_code() {
    for text in [
        "@EVIL #1",
        "`` EVIL ` [x](https://EVIL.example)",
        "```\n</details><img src=EVIL>\n# EVIL",
        "EVIL\\",
        "\u{1b}[2JEVIL\u{9b}\r- EVIL",
    ] {
        let mut scenario = Scenario::green();
        scenario.issue(90, text, "ci: sev", "");
        let head = scenario.open(7);
        scenario.job(&head, text, Some(&format!("{text}\n{CART} {text}\n{text}")))["url"] =
            format!("javascript:{text}").into();
        scenario.job(&head, "other", Some(DNS))["url"] = "https://ci.example/a)b c<d".into();
        let (body, mut in_block) = (comment(&scenario).body, false);
        for event in Parser::new(&body) {
            in_block = matches!(event, Event::Start(Tag::CodeBlock(_)))
                || (in_block && event != Event::End(TagEnd::CodeBlock));
            assert!(
                in_block || matches!(event, Event::Code(_)) || !format!("{event:?}").contains("EVIL"),
                "{event:?} in {body}"
            );
        }
        assert!(body.contains("(https://ci.example/a%29b%20c%3Cd)"));
        let terminal = report::terminal(&scenario.judge(), &scenario.settings.config).unwrap();
        assert!(!terminal.contains("\u{1b}[2J") && !terminal.contains(['\u{9b}', '\r']));
    }
}

#[test]
fn the_verdicts_page_explains_every_reason_and_hold() {
    use strum::IntoEnumIterator;
    let names = crate::model::Reason::iter().map(|it| it.name()).chain(crate::model::Hold::iter().map(|it| it.name()));
    for name in names {
        assert!(include_str!("../../docs/verdicts.md").contains(&format!("`{name}`")), "{name}");
    }
}

#[test]
fn a_log_lists_one_error_of_many_tests_once() {
    let failed = |test: usize| {
        format!(
            "ERROR: test_{test} (shop.Cart)\n{}\nTraceback (most recent call last):\n  File \"shop/tax.py\", line 9, in rate\nKeyError: 'tax'\n{}\n",
            "-".repeat(70),
            "=".repeat(70)
        )
    };
    let log: String = (0..9).map(failed).collect();
    let scan = crate::testing::DEFAULTS.scanner.scan_log(log.as_bytes(), Default::default()).unwrap();
    let text = super::log(super::Markup::Terminal, "-", crate::model::Class::Real, &scan, &[]).unwrap();
    assert_eq!(scan.failures.len(), 9);
    assert!(text.contains("(1 failure)") && text.contains("9 tests, one error"), "{text}");
}
