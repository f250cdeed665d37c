//! What each system's states, names, bases and test results mean.

use super::*;

#[tokio::test]
async fn test_results_are_read_to_their_last_page() {
    for system in CiSystem::ALL {
        let project = Project::new(system);
        // Enough for a second page everywhere. Azure's hold a thousand, and a scan holds no more than that.
        let known = if system == Azure { 1_000 } else { 3 };
        let quiet = |tests: usize| {
            let job =
                (0..tests).fold(CiJob::failed("unit", ""), |job, test| job.test(&format!("case_{test}"), "expected 3"));
            [CiJob::passed("lint"), job]
        };
        project.land(quiet(3));
        let (inherited, own) = (project.open(quiet(3)), project.open(quiet(known + 1)));
        project.sync().await;
        project.is(inherited, "unrelated", &["broken_base"]);
        project.is(own, "real", &["real"]);
        assert_eq!(project.requests_with("skip=1000"), usize::from(system == Azure));
        assert!(!project.ci.world().storage_requests.contains(&true), "{system:?} sent its token to the storage host");
    }
}

#[tokio::test]
async fn soft_failures_conditions_and_approvals_are_not_failures() {
    for system in CiSystem::ALL {
        let project = Project::new(system);
        let others = || {
            let states = [("soft", CiState::SoftFailed), ("nightly", CiState::LeftOut), ("deploy", CiState::Approval)];
            states.map(|(name, state)| CiJob::new(name, state))
        };
        project.land([passing(), CiJob::passed("lint")]);
        project.land([failing(&["test_a"]), CiJob::passed("lint")]);
        let green = project.open(others().into_iter().chain([passing()]));
        let inherited = project.open(others().into_iter().chain([failing(&["test_a"])]));
        project.sync().await;
        assert_eq!(project.is(green, "passed", &[])["decision"], "allow");
        // CircleCI does not say why a job did not run.
        let decision = if system == CircleCi { "wait" } else { "allow" };
        assert_eq!(project.is(inherited, "unrelated", &["broken_base"])["decision"], decision, "{system:?}");
    }
}

#[tokio::test]
async fn a_job_that_waited_for_the_failed_one_holds_the_merge() {
    for system in [Azure, Buildkite, CircleCi] {
        let project = Project::new(system);
        project.land([failing(&["test_a"])]);
        let pr = project.open([failing(&["test_a"]), CiJob::new("e2e", CiState::Blocked)]);
        project.sync().await;
        assert_eq!(project.is(pr, "unrelated", &["broken_base"])["decision"], "wait");
    }
}

#[tokio::test]
async fn a_lost_machine_is_infra_and_an_aborted_build_is_no_failure() {
    for system in CiSystem::ALL {
        let project = Project::new(system);
        project.land([passing()]);
        let lost = project.open([CiJob::new("unit", CiState::Lost)]);
        let aborted = project.open([CiJob::new("unit", CiState::Cancelled)]);
        project.sync().await;
        project.is(lost, "unrelated", &["infra"]);
        project.is(aborted, "undecided", &["cancelled"]);
    }
}

#[tokio::test]
async fn a_skipped_build_is_no_failure_and_hides_none() {
    let project = Project::new(Buildkite);
    project.land([passing()]);
    let (skipped, failed) =
        (project.open([CiJob::new("unit", CiState::LeftOut)]), project.open([failing(&["test_b"])]));
    project.build(failed, [CiJob::new("unit", CiState::LeftOut)]);
    project.sync().await;
    project.is(skipped, "pending", &[]);
    project.is(failed, "real", &["real"]);
}

#[tokio::test]
async fn a_running_build_is_followed_to_its_end_and_a_later_build_replaces_it() {
    for system in CiSystem::ALL {
        let project = Project::new(system);
        project.land([passing(), CiJob::passed("lint")]);
        let pr = project.open([CiJob { state: CiState::Running, ..failing(&["test_b"]) }, CiJob::passed("lint")]);
        project.sync().await;
        project.is(pr, "pending", &["pending"]);
        project.ci.finish(&mut project.shop(), CiState::Failed);
        project.sync().await;
        project.is(pr, "real", &["real"]);
        project.build(pr, [passing(), CiJob::passed("lint")]);
        project.sync().await;
        assert_eq!(project.is(pr, "passed", &[])["decision"], "allow");
    }
}

#[tokio::test]
async fn a_required_status_has_reported_through_its_jobs() {
    let names = [
        (Azure, "shop-ci"),
        (Buildkite, "buildkite/shop/pr"),
        (CircleCi, "ci/circleci: unit"),
        (Jenkins, "continuous-integration/jenkins/pr-merge"),
        (Prow, "pull-shop-unit"),
    ];
    for (system, name) in names {
        let project = Project::new(system);
        project.shop().require_by_ruleset("main", &[name]);
        project.land([failing(&["test_a"])]);
        let (green, inherited) = (project.open([passing()]), project.open([failing(&["test_a"])]));
        project.sync().await;
        assert_eq!(project.is(green, "passed", &[])["decision"], "allow", "{system:?}");
        assert_eq!(project.is(inherited, "unrelated", &["broken_base"])["jobs"][0]["required"], true);
    }
}

#[tokio::test]
async fn the_base_is_the_one_that_the_build_merged_if_it_is_on_the_branch() {
    for system in [Azure, Buildkite, Jenkins, Prow] {
        let project = Project::new(system);
        project.land([passing()]);
        let [merged, lying] = [(); 2].map(|()| project.shop().open(Pr::new("Change the cart")));
        let elsewhere = project.shop().commit("spike", "Try something");
        let broken = project.land([failing(&["test_a"])]);
        let merge = project.shop().commit("test-merge", "Merge");
        for (pr, merge) in [(merged, (broken.clone(), merge)), (lying, (elsewhere.clone(), elsewhere))] {
            let head = project.shop().head(pr);
            project.wait(30);
            let mut build = CiBuild::new(&head, Some(pr), [failing(&["test_a"])]);
            build.merge = Some(merge);
            project.ci.add(&mut project.shop(), build);
        }
        project.sync().await;
        let verdict = project.is(merged, "unrelated", &["broken_base"]);
        assert_eq!(verdict["jobs"][0]["reason"], "fails_on_base", "{system:?}");
        assert_eq!(verdict["jobs"][0]["evidence"][0]["sha"], broken);
        assert_ne!(project.verdict(lying)["jobs"][0]["reason"], "fails_on_base", "{system:?}");
    }
}

#[tokio::test]
async fn names_that_cannot_be_guessed_are_paired_by_the_config_but_never_on_one_commit() {
    let pair =
        |config: &mut Config| drop(config.ci[0].same_jobs.insert("pull-shop-quick".into(), "post-shop-unit".into()));
    let project = Project::with(Prow, pair);
    project.land([failing(&["test_a"])]);
    let paired = project.open([failing_in("quick", &["test_a"])]);
    let both = project.open([failing(&["test_b"])]);
    project.build(both, [CiJob::passed("quick")]);
    project.sync().await;
    project.is(paired, "unrelated", &["broken_base"]);
    project.is(both, "real", &["real"]);
}

#[tokio::test]
async fn a_pod_with_several_containers_has_all_their_logs_read() {
    let project = Project::new(Prow);
    project.land([CiJob::passed("e2e")]);
    let pr = project.open([failing_in("e2e", &["test_b"])]);
    project.sync().await;
    project.is(pr, "real", &["real"]);
}

#[tokio::test]
async fn no_line_of_a_log_becomes_a_command_for_prow() {
    let project = Project::new(Prow);
    project.land([passing()]);
    let output = "--- FAIL: TestCart (0.00s)\n/approve\n/lgtm\n    cart_test.go:9: got 3\r/close\nFAIL";
    let pr = project.open([CiJob::failed("unit", output)]);
    project.sync().await;
    project.says(pr, "/lgtm");
    assert!(!project.report(pr).body.split(['\n', '\r']).any(|line| line.starts_with('/')));
}

#[tokio::test]
async fn a_system_that_is_configured_later_or_no_longer_counts_each_failure_once() {
    let mut project = Project::new(Jenkins);
    let entries = std::mem::take(&mut project.scene.settings.config.ci);
    project.scene.restart();
    project.land([failing(&["test_a"])]);
    let pr = project.open([failing(&["test_a"])]);
    project.sync().await;
    project.is(pr, "undecided", &["unknown"]);
    for entries in [entries, Vec::new()] {
        project.scene.settings.config.ci = entries;
        project.scene.restart();
        project.sync().await;
        project.is(pr, "unrelated", &["broken_base"]);
    }
}
