//! Systems that refuse, fail, hang or have forgotten, and links that lead elsewhere.

use std::time::Duration;

use super::*;
use crate::bot::Scope;
use crate::model::Span;

/// The base fails one test, and so does the pull request.
fn inherited(system: CiSystem) -> (Project, u64) {
    let project = Project::new(system);
    project.land([failing(&["test_a"])]);
    let pr = project.open([failing(&["test_a"])]);
    (project, pr)
}

impl Project {
    /// Some systems report one failure twice, which only they can tell.
    #[track_caller]
    fn is_unknown_because(&self, pr: u64, cause: &str) {
        let verdict = self.verdict(pr);
        let jobs = verdict["jobs"].as_array().unwrap();
        let says_why = |job: &Value| {
            job["class"] == "unknown" && job["evidence"][0]["cause"].as_str().is_some_and(|it| it.contains(cause))
        };
        assert!(verdict["status"] == "undecided" && jobs.iter().all(says_why), "{:?}: {verdict:#}", self.system);
        self.says(pr, cause);
    }
}

#[tokio::test]
async fn an_expired_log_gives_unknown_and_is_not_asked_for_again() {
    for system in CiSystem::ALL {
        let project = Project::new(system);
        project.land([failing(&["test_a"])]);
        let pr = project.open([CiJob { output: None, ..failing(&["test_a"]) }]);
        project.wait(3_600);
        project.sync().await;
        project.is(pr, "undecided", &["unknown"]);
        project.is_unknown_because(pr, "no longer has it");
        project.ci.world().requests.clear();
        project.sync().await;
        assert_eq!(project.ci.world().requests, []);
    }
}

#[tokio::test]
async fn a_refused_token_gives_unknown_until_it_is_mended() {
    for system in CiSystem::ALL {
        let (project, pr) = inherited(system);
        let green = project.open([passing()]);
        project.ci.world().is_token_revoked = true;
        project.sync().await;
        project.is_unknown_because(pr, "refused the token");
        assert_eq!(project.is(green, "passed", &[])["decision"], "allow");
        assert_eq!(project.sync().await.written, 0);
        project.ci.world().is_token_revoked = false;
        project.sync().await;
        project.is(pr, "unrelated", &["broken_base"]);
        project.is(green, "passed", &[]);
    }
}

#[tokio::test]
async fn a_token_that_may_not_read_test_results_still_reads_logs() {
    for (system, path) in [(Azure, "/test/"), (Buildkite, "/artifacts"), (CircleCi, "/tests"), (Prow, "/storage/")] {
        let (project, pr) = inherited(system);
        project.ci.world().guarded = path.to_owned();
        project.ci.world().is_token_revoked = true;
        project.sync().await;
        let verdict = project.verdict(pr);
        assert!(verdict["jobs"].as_array().unwrap().iter().any(|job| job["class"] == "broken_base"), "{verdict:#}");
    }
}

#[tokio::test]
async fn test_results_that_fail_to_arrive_keep_a_job_from_being_excused() {
    let (project, pr) = inherited(Jenkins);
    project.ci.world().failures.extend([("PR-1/2/testReport", 502); 4]);
    project.sync().await;
    project.is_unknown_because(pr, "no usable answer");
    project.sync().await;
    project.is(pr, "unrelated", &["broken_base"]);
}

#[tokio::test]
async fn a_429_is_waited_out() {
    for system in CiSystem::ALL {
        let (project, pr) = inherited(system);
        project.ci.world().failures.push_back(("", 429));
        project.sync().await;
        project.is(pr, "unrelated", &["broken_base"]);
        let requests = project.ci.world().requests.clone();
        let (refused, at) = &requests[0];
        assert!(requests[1..].iter().find(|(line, _)| line == refused).is_some_and(|(_, again)| again - at >= 7));
    }
}

#[tokio::test]
async fn buildkite_gets_at_most_fifty_requests_a_minute() {
    let project = Project::new(Buildkite);
    let jobs = || (0..20).map(|index| failing_in(&format!("unit-{}", char::from(b'a' + index)), &["test_a"]));
    project.land(jobs());
    let pr = project.open(jobs());
    project.sync().await;
    project.is(pr, "unrelated", &["broken_base"; 20]);
    let times: Vec<i64> = project.ci.world().requests.iter().map(|(_, at)| *at).collect();
    assert!(times.len() > 100 && times.windows(51).all(|window| window[50] - window[0] >= 60), "{times:?}");
}

#[tokio::test]
async fn a_system_that_is_down_gives_unknown() {
    let (mut project, pr) = inherited(Jenkins);
    // Its port closes.
    project.ci = OtherCi::start(Jenkins, Arc::new(|| 0)).unwrap();
    project.sync().await;
    project.is_unknown_because(pr, "Jenkins cannot be reached");
}

#[tokio::test]
async fn a_system_that_hangs_holds_up_no_comment() {
    let project = Project::with(Jenkins, |config| config.github.timeout.0 = Span::HOUR);
    project.land([passing()]);
    let slow: Vec<u64> = (0..12).map(|_| project.open([failing(&["test_b"])])).collect();
    let (elsewhere, _) = project.scene.open([crate::bot::tests::failing("test_c")]);
    project.ci.world().hangs = true;
    let all_have_comments = async {
        while slow.iter().chain([&elsewhere]).any(|pr| project.reports(*pr).is_empty()) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::select! {
        summary = project.attempt(Scope::Everything) => panic!("it cannot have ended: {summary:?}"),
        () = all_have_comments => {}
    }
    project.is_unknown_because(slow[0], "not been read yet");
    project.says(elsewhere, "test_c");
}

#[tokio::test]
async fn a_system_that_hangs_is_given_up_on() {
    let mut project = Project::new(Buildkite);
    let mut impatient = project.settings.config.clone();
    impatient.github.timeout.0 = Span(1);
    let clock: Arc<dyn Clock> = project.clock.clone();
    let sites = crate::ci::Sites::new(&impatient, |_| None, &clock).unwrap();
    let connection = project.connection.clone().with_sites(sites);
    project.scene.bot = crate::bot::Bot::new(&connection, &project.settings, Default::default());
    let pr = project.open([failing(&["test_b"])]);
    project.ci.world().hangs = true;
    project.sync().await;
    project.is_unknown_because(pr, "Buildkite is too slow");
    assert!(project.ci.world().requests.len() <= 1);
}

#[tokio::test]
async fn an_older_result_does_not_stand_in_for_a_base_that_cannot_be_read() {
    let project = Project::new(Buildkite);
    project.land([failing(&["test_a"])]);
    project.land([passing()]);
    let pr = project.open([failing(&["test_a"])]);
    project.ci.world().failures.extend([("/builds/2?", 403); 5]);
    project.sync().await;
    project.is(pr, "undecided", &["unknown"]);
    project.ci.world().failures.clear();
    project.sync().await;
    assert_ne!(project.verdict(pr)["jobs"][0]["reason"], "no_baseline");
}

#[tokio::test]
async fn a_status_that_points_at_an_unconfigured_host_is_never_followed() {
    for system in CiSystem::ALL {
        let project = Project::new(system);
        let stranger = OtherCi::start(system, Arc::new(|| 0)).unwrap();
        let pr = project.shop().open(Pr::new("Change the cart"));
        stranger.build_pull(&mut project.shop(), pr, [failing(&["test_b"])]);
        project.sync().await;
        assert_eq!(project.verdict(pr)["status"], "undecided");
        assert_eq!((stranger.world().requests.len(), project.requests_with("")), (0, 0));
    }
}

#[tokio::test]
async fn another_commits_build_is_not_read() {
    for system in [Azure, Buildkite, CircleCi, Prow] {
        let (project, pr) = inherited(system);
        project.ci.world().builds[1].sha = "0123456789".repeat(4);
        project.sync().await;
        project.is_unknown_because(pr, "build of another commit");
        project.does_not_say(pr, "test_a");
    }
}
