//! The comment asks only for what would help.

use serde_json::json;

use crate::testing::*;

fn comment(scenario: &Scenario) -> String {
    crate::report::comment(&scenario.judge(), &scenario.settings.config).unwrap().body
}

#[test]
fn no_rerun_is_asked_for_while_the_base_is_broken_and_the_fix_is_named_outside_the_fold() {
    let mut scenario = Scenario::with_a_flake();
    scenario.main(&[Some(TAX)]);
    scenario.fail(&format!("{FEED}\n{TAX}"));
    let broken = comment(&scenario);
    assert!(!broken.contains("Re-run") && broken.contains("Wait for the base to be fixed"), "{broken}");
    let fix = scenario.main(&[None]).remove(0);
    let fixed = comment(&scenario);
    let unfolded = fixed.split("</details>").nth(1).unwrap();
    assert!(unfolded.contains(&format!("Rebase onto [`{}`]", &fix[..7])), "{fixed}");
}

#[test]
fn no_rerun_is_asked_for_while_one_is_going() {
    let mut scenario = Scenario::with_a_flake();
    let head = scenario.fail(FEED);
    assert!(comment(&scenario).contains("Re-run it"));
    let run = scenario.last("job")["run"].clone();
    scenario.add(json!({
        "type": "action", "kind": "retry", "pr": 7, "sha": head, "at": time(scenario.now), "run": run, "attempt": 1,
        "jobs": ["ci / test"],
    }));
    let going = comment(&scenario);
    assert!(!going.contains("Re-run it") && going.contains("Wait for the re-run"), "{going}");
}

#[test]
fn blame_that_rests_on_few_runs_offers_the_rerun_too() {
    for (runs, offers) in [(6, true), (60, false)] {
        let mut scenario = Scenario::new();
        scenario.main(&vec![None; runs]);
        scenario.fail(TAX);
        assert_eq!(comment(&scenario).contains("or re-run it"), offers);
    }
}
