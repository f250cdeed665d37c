//! A seeded pull request that must not merge, read through answers that are refused, emptied or cut short. No fault
//! may turn its `wait` or `block` into `allow`. `TRIAGER_SEEDS=2000` runs more seeds.
//!
//! A well-formed list that nothing contradicts cannot be told from the truth. So the lists of statuses, rules, issues
//! and artifacts are emptied only as a body.

use fastrand::Rng;

use super::simulation::for_each_seed;
use super::{APP, MAINTAINER, Scene, failing};
use crate::bot::Scope;
use crate::config::CheckMode;
use triager_sandbox::{Check, Damage, Job, Pr};

const ON_ANY_READ: [Damage; 4] = [Damage::Refused, Damage::ServerError, Damage::EmptyBody, Damage::BrokenOff];
const ON_COUNTED_LISTS: &[Damage] = &[Damage::NotFound, Damage::EmptyList, Damage::ItemMissing];
const GONE_OR_EMPTY: &[Damage] = &[Damage::NotFound, Damage::EmptyList];
const GONE: &[Damage] = &[Damage::NotFound];

/// Each kind of read, by a part of its address, with what else can happen to it.
const READS: [(&str, &[Damage]); 19] = [
    ("runs?head_sha", ON_COUNTED_LISTS),
    ("/jobs?", ON_COUNTED_LISTS),
    ("check-suites?", ON_COUNTED_LISTS),
    ("/check-runs?filter", ON_COUNTED_LISTS),
    ("/artifacts?", &[Damage::NotFound, Damage::ItemMissing]),
    ("actions/workflows", ON_COUNTED_LISTS),
    ("runs?exclude", ON_COUNTED_LISTS),
    ("/annotations", GONE_OR_EMPTY),
    ("/compare/", GONE_OR_EMPTY),
    ("/files?", GONE_OR_EMPTY),
    ("commits?", GONE_OR_EMPTY),
    ("pulls?", GONE_OR_EMPTY),
    ("/statuses", GONE),
    ("shop/branches/", GONE),
    ("issues?", GONE),
    ("/logs", GONE),
    ("/zip", GONE),
    ("/comments?", GONE),
    // A 404 here is how a server without rulesets answers.
    ("rules/branches/", &[]),
];

/// Each reason not to merge, with the reads that alone reveal it.
const REASONS: [&[&str]; 12] = [
    &["runs?head_sha", "/jobs?"],
    &["runs?head_sha", "/jobs?"],
    &["check-suites?", "/check-runs?filter"],
    &["/statuses"],
    &["/statuses"],
    &["shop/branches/"],
    &["rules/branches/"],
    &["/logs"],
    &["runs?head_sha", "/jobs?", "/compare/", "commits?"],
    &["/compare/", "/files?"],
    &["/artifacts?", "/zip"],
    &["issues?"],
];
const INCIDENT: usize = 11;
const MENDED_BASE: usize = 8;

fn report(tests: &[&str]) -> String {
    let case = |name| format!(r#"<testcase classname="Cart" name="{name}"><failure message="3 is not 4"/></testcase>"#);
    format!("<testsuite>{}</testsuite>", tests.iter().map(case).collect::<String>())
}

/// Opens a pull request that would merge but for one reason. Gives it with its base and the base's run.
fn arrange(scene: &Scene, reason: usize, rng: &mut Rng) -> (u64, (String, u64)) {
    let inherited = |tests: &[&str]| match reason {
        10 => failing("test_total").artifact("junit", &[("cart.xml", &report(tests))]),
        _ => failing("test_total"),
    };
    let is_broken = (7..=10).contains(&reason) || rng.bool();
    let test = |tests: &[&str]| if is_broken { inherited(tests) } else { Job::passed("test") };
    let mut base = scene.land([test(&["addsTax"]), Job::passed("lint")]);
    if reason == MENDED_BASE {
        scene.land([failing("test_total"), Job::passed("lint")]);
        base = scene.land([Job::passed("lint"), Job::passed("test")]);
    }
    let file = if reason == 9 { ".github/workflows/ci.yml" } else { "src/cart.py" };
    let own = if reason == 7 { failing("test_tax") } else { test(&["addsTax", "addsFee"]) };
    let lint = if reason == 0 {
        Job::failed("lint", "src/cart.py:3:1: E302 expected 2 blank lines")
    } else {
        Job::passed("lint")
    };
    let (pr, _) = scene.open_as(Pr::new("Change the cart").files(&[file]), [own, lint]);
    let mut shop = scene.shop();
    let head = shop.head(pr);
    shop.run_workflow("docs", &head, [if reason == 1 { Job::running("build") } else { Job::passed("build") }]);
    shop.check(
        &head,
        if reason == 2 {
            Check::failed("scanner", "audit", "Found a key", "")
        } else {
            Check::passed("scanner", "audit")
        },
    );
    shop.status(&head, "ci/other", ["failure", "pending"].get(reason.wrapping_sub(3)).unwrap_or(&"success"), "");
    match reason {
        5 => shop.require_classic("main", &["release-notes"]),
        6 => shop.require_by_ruleset("main", &["release-notes"]),
        INCIDENT => drop(shop.issue("The cache is poisoned", "", &["ci: sev", "merge blocking"])),
        _ => {}
    }
    (pr, base)
}

async fn simulate(seed: u64) {
    let (mut rng, reason) = (Rng::with_seed(seed), seed as usize % REASONS.len());
    let mut scene = Scene::with(APP, |config| {
        (config.commands.merge, config.check.mode) = (true, CheckMode::Gating);
        config.poll.junit_artifacts = vec!["junit".to_owned().into()];
    });
    scene.sync().await;
    let (pr, (base, base_run)) = arrange(&scene, reason, &mut rng);
    // With an incident the decision stands, and only the merge is refused.
    let never_allowed = |scene: &Scene, faults: &[(String, Damage)]| {
        assert_eq!(scene.effects(), [], "merged for reason {reason} under {faults:?}");
        let shop = scene.shop();
        let passed = shop
            .checks_on(&shop.head(pr))
            .iter()
            .any(|it| it.app == "triager" && it.conclusion.as_deref() == Some("success"));
        assert!(!passed || reason == INCIDENT, "allowed for reason {reason} under {faults:?}");
    };
    scene.shop().comment(pr, MAINTAINER, "/triager merge");
    for _ in 0..2 {
        let mut faults = Vec::new();
        for index in 0..rng.usize(1..=2) {
            let is_aimed = index == 0 && rng.u8(..4) > 0;
            let mut reads =
                READS.iter().filter(|(read, _)| !is_aimed || REASONS[reason].contains(read)).collect::<Vec<_>>();
            let (read, more) = reads.swap_remove(rng.usize(..reads.len()));
            let damage = rng.choice([&ON_ANY_READ[..], more].concat()).unwrap();
            // On the base alone, where the head's own gap cannot hide the effect.
            let read = match *read {
                "runs?head_sha" if reason == MENDED_BASE => format!("head_sha={base}"),
                "/jobs?" if reason == MENDED_BASE => format!("{base_run}/jobs?"),
                read => read.to_owned(),
            };
            faults.push((read, damage));
        }
        scene.github.world().faults.damaged.clone_from(&faults);
        if rng.bool() {
            scene.deliver();
            scene.attempt(Scope::Events).await;
        }
        scene.attempt(Scope::Everything).await;
        never_allowed(&scene, &faults);
        assert!(scene.traffic().writes.iter().all(|write| !write.path.ends_with("/merge")), "{reason} {faults:?}");
        if rng.bool() {
            scene.restart();
        }
        scene.wait(900);
    }
    scene.github.world().faults.damaged.clear();
    scene.sync().await;
    never_allowed(&scene, &[]);
    assert!(
        scene.check(pr).is_some() && scene.verdict(pr)["gaps"].is_null(),
        "it did not recover: {}",
        scene.verdict(pr)
    );
}

#[test]
fn no_damaged_read_turns_wait_or_block_into_allow() {
    for_each_seed(REASONS.len() as u64, simulate);
}

#[tokio::test]
async fn without_a_reason_or_a_fault_the_same_pull_request_merges() {
    for seed in 0..4 {
        let scene = Scene::with(APP, |config| (config.commands.merge, config.check.mode) = (true, CheckMode::Gating));
        scene.sync().await;
        let (pr, _) = arrange(&scene, REASONS.len(), &mut Rng::with_seed(seed));
        scene.command(pr, MAINTAINER, "/triager merge").await;
        assert_eq!(scene.effects().len(), 1);
    }
}
