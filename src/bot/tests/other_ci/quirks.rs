//! What only one of the systems does.

use triager_sandbox::CiSystem::{Azure, Buildkite, CircleCi, Jenkins, Prow};
use triager_sandbox::{CiJob, CiState};

use super::{Project, failing, passing};

#[tokio::test]
async fn circleci_is_read_by_either_form_of_link_and_with_each_steps_command() {
    for (has_old_links, command, decision) in
        [(true, "pytest", "allow"), (false, "pytest", "allow"), (false, "./run-tests --fail-fast", "wait")]
    {
        let project = Project::new(CircleCi);
        project.ci.world().has_old_links = has_old_links;
        let job = || [CiJob { command: command.into(), ..failing(&["test_a"]) }];
        project.land([CiJob { command: command.into(), ..passing() }]);
        project.land(job());
        let pr = project.open(job());
        if has_old_links {
            // Such a link leads to the log without the newer API.
            project.ci.world().guarded = "/v2/".to_owned();
            project.ci.world().is_token_revoked = true;
            project.sync().await;
            assert!(project.verdict(pr)["jobs"].as_array().unwrap().iter().any(|job| job["class"] == "broken_base"));
            continue;
        }
        project.sync().await;
        let verdict = project.is(pr, "unrelated", &["broken_base"]);
        assert_eq!(verdict["decision"], decision, "{verdict:#}");
        assert!(verdict["jobs"][0]["url"].as_str().unwrap().contains("/workflow/"));
    }
}

#[tokio::test]
async fn tide_is_no_job_unless_the_config_says_so() {
    for (ignored, status, jobs) in [(true, "passed", &[][..]), (false, "pending", &["pending"])] {
        let project = Project::with(Prow, |config| config.poll.ignored_checks.retain(|_| ignored));
        let pr = project.open([passing()]);
        project.sync().await;
        project.is(pr, status, jobs);
    }
}

#[tokio::test]
async fn each_system_has_its_own_words_for_a_fault_of_the_machine() {
    for (system, state, cause, class) in [
        (Prow, CiState::Lost, "Job pod reached max revivals (3) after being stopped unexpectedly (evicted)", "infra"),
        (Prow, CiState::Lost, "Terminal error: the image cannot be pulled", "infra"),
        (Buildkite, CiState::Lost, "stack_error", "infra"),
        (Buildkite, CiState::Lost, "process_run_error", "infra"),
        (Jenkins, CiState::Cancelled, "steps.ExecutorStepExecution$RemovedNodeCause", "infra"),
        (Jenkins, CiState::Cancelled, "jenkins.model.CauseOfInterruption$UserInterruption", "cancelled"),
    ] {
        let project = Project::new(system);
        project.land([passing()]);
        let pr = project.open([CiJob::new("unit", state).because(cause)]);
        project.sync().await;
        project.is(pr, if class == "infra" { "unrelated" } else { "undecided" }, &[class]);
    }
}

#[tokio::test]
async fn a_jenkins_build_that_timed_out_has_failed() {
    let project = Project::new(Jenkins);
    let pr =
        project.open([CiJob::new("unit", CiState::Cancelled).because("steps.TimeoutStepExecution$ExceededTimeout")]);
    project.sync().await;
    assert_eq!(project.verdict(pr)["jobs"][0]["state"], "failed");
}

#[tokio::test]
async fn a_build_that_azure_refused_with_a_redirect_is_read_once_the_token_is_mended() {
    let project = Project::new(Azure);
    project.land([passing()]);
    project.ci.world().is_token_revoked = true;
    let pr = project.open([failing(&["test_a"])]);
    project.sync().await;
    project.says(pr, "refused the token");
    project.ci.world().is_token_revoked = false;
    project.sync().await;
    project.is(pr, "real", &["real"]);
}

#[tokio::test]
async fn test_results_that_are_refused_for_good_leave_the_log_to_be_judged_alone() {
    for system in [Azure, Buildkite] {
        let project = Project::new(system);
        {
            let mut world = project.ci.world();
            (world.has_own_bucket, world.guarded, world.is_token_revoked) = (true, "/test/runs".into(), true);
        }
        let job = || [failing(&["test_a"]).test("test_a", "assert 3 == 4")];
        project.land(job());
        let pr = project.open(job());
        project.sync().await;
        project.is(pr, "unrelated", &["broken_base"]);
        project.ci.world().requests.clear();
        project.sync().await;
        assert_eq!(project.ci.world().requests, [], "{system:?}");
    }
}
