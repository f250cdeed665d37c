//! The comment and the terminal report.

use pulldown_cmark::{Event, Parser, Tag, TagEnd};
use serde_json::json;

use super::story::*;
use crate::report::{self, Comment, Digest};

fn comment(story: &Story) -> Comment {
    report::comment(&story.judge(), &story.settings.config)
}

fn mixed() -> Story {
    let links = "web.public_url = 'https://triager.example/'\ncomment.links = [{ title = 'Docs', url = 'https://docs.example/{pr}/{sha}' }]";
    let mut story = Story::with_a_flake().configured(&format!("poll.interval = '5m'\n{links}"));
    story.issue(90, "Runners are slow", "ci: sev", "");
    let (base, head) = (story.tip.clone().unwrap(), story.fail(FEED));
    for name in ["unit (linux)", "unit (macos)"] {
        story.job(&base, name, None);
        story.job(&head, name, Some(&format!("E       assert 3 == 4\n{CART}")));
    }
    story.job(&head, "fetch", Some(DNS));
    story.job(&head, "package", Some(""));
    story.job(&head, "slow", None)["conclusion"].take();
    story
}

#[test]
fn a_comment_and_its_terminal_form() {
    let story = mixed();
    insta::assert_snapshot!("comment", comment(&story).body);
    insta::assert_snapshot!(
        "terminal",
        anstream::adapter::strip_str(&report::terminal(&story.judge(), &story.settings.config)).to_string()
    );
}

#[test]
fn a_drifting_rate_is_no_change_and_a_running_count_is_a_small_one() {
    let mut story = mixed();
    let first = comment(&story);
    assert_eq!(Digest::of_comment(&first.body), Some(first.digest.clone()));
    let head = story.last("head")["sha"].as_str().unwrap().to_owned();
    story.main(&[None, None]);
    let drifted = comment(&story);
    assert!(drifted.body != first.body && drifted.digest == first.digest);
    story.job(&head, "slower", None)["conclusion"].take();
    let busier = comment(&story).digest;
    assert!(busier != first.digest && !busier.differs_in_substance(&first.digest));
    story.job(&head, "lint", Some(TAX));
    assert!(comment(&story).digest.differs_in_substance(&first.digest));
}

#[test]
fn it_is_not_green_before_ci_has_run_or_while_data_is_missing() {
    let mut story = Story::green();
    let head = story.open(7);
    let first_line = |story: &Story| comment(story).body.lines().next().unwrap().to_owned();
    assert_eq!(first_line(&story), "### ⏳ No CI job has run yet");
    story.job(&head, "test", None);
    assert_eq!(first_line(&story), "### ✅ The only job passed");
    story.add(json!({ "type": "gap", "sha": head }));
    assert_eq!(first_line(&story), "### ⏳ 1 job passed, but results are missing");
}

#[test]
fn a_long_comment_keeps_the_totals_and_the_author_s_own_failures() {
    let mut story = Story::new();
    let (base, head) = (story.commit("Base"), story.open(7));
    for index in 0..150 {
        let (name, output) =
            (format!("job-{index} {}", "é".repeat(150)), format!("FAILED t.py::test_{index} - {}", "ё".repeat(300)));
        story.job(&base, &name, (index >= 10).then_some(&output));
        story.job(&head, &name, Some(&output));
    }
    let body = comment(&story).body;
    assert!(body.len() < 65_535 && body.starts_with("### ❌ 10 failures are yours, 140 are not"));
    assert!((0..10).all(|index| body.contains(&format!("test_{index} "))));
    let fenced = report::json::fenced(&story.judge(), 20_000);
    let json: serde_json::Value = serde_json::from_str(fenced.lines().nth(1).unwrap()).unwrap();
    assert!(fenced.len() <= 20_000 && json["decision"] == "block" && json["truncated"] == true);
}

#[test]
fn a_line_that_lacks_its_position_gets_it() {
    let mut story = Story::green();
    story.fail("error[E0425]: cannot find value `rate` in this scope\n  --> src/cart.rs:14:9");
    assert!(comment(&story).body.contains("- `src/cart.rs:14`: `` error[E0425]"));
}

#[test]
fn a_required_job_is_worth_a_re_run_only_if_that_can_help() {
    for (output, advice) in [(TAX, "A re-run will not help"), (DNS, ". Re-run [`ci / test`]")] {
        let mut story = Story::new();
        story.main(&[Some(TAX)]);
        story.add(json!({ "type": "required_checks", "branch": "main", "at": time(START), "checks": ["test"] }));
        story.fail(output);
        assert!(comment(&story).body.contains(advice));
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
        let mut story = Story::green();
        story.issue(90, text, "ci: sev", "");
        let head = story.open(7);
        story.job(&head, text, Some(&format!("{text}\n{CART} {text}\n{text}")))["url"] =
            format!("javascript:{text}").into();
        story.job(&head, "other", Some(DNS))["url"] = "https://ci.example/a)b c<d".into();
        let (body, mut in_block) = (comment(&story).body, false);
        for event in Parser::new(&body) {
            in_block = matches!(event, Event::Start(Tag::CodeBlock(_)))
                || (in_block && event != Event::End(TagEnd::CodeBlock));
            assert!(
                in_block || matches!(event, Event::Code(_)) || !format!("{event:?}").contains("EVIL"),
                "{event:?} in {body}"
            );
        }
        assert!(body.contains("(https://ci.example/a%29b%20c%3Cd)"));
        let terminal = report::terminal(&story.judge(), &story.settings.config);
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
