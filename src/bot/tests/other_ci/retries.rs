//! Re-runs, where a system can run the same commit again.

use super::*;

impl Project {
    fn writes(&self) -> usize {
        self.ci.world().requests.iter().filter(|(line, _)| !line.starts_with("GET")).count()
    }
}

#[tokio::test]
async fn a_command_reruns_the_failed_jobs_once() {
    for system in [Azure, Buildkite, CircleCi] {
        let project = Project::new(system);
        project.land([passing(), CiJob::passed("lint")]);
        let pr = project.open([CiJob::new("unit", CiState::Lost), CiJob::passed("lint")]);
        project.sync().await;
        project.says(pr, "/triager retry");
        let command = project.command(pr, AUTHOR, "/triager retry").await;
        project.sync().await;
        assert_eq!((project.writes(), project.replies(command)), (1, Vec::new()), "{system:?}");
        project.ci.finish(&mut project.shop(), CiState::Passed);
        project.sync().await;
        project.is(pr, "passed", &[]);
        project.says(pr, "and passed");
        project.says(pr, AUTHOR);
    }
}

#[tokio::test]
async fn a_rerun_waits_for_the_end_of_the_build_where_it_must() {
    for system in [Azure, CircleCi] {
        let project = Project::new(system);
        let pr = project.open([failing(&["test_b"]), CiJob::new("lint", CiState::Running)]);
        project.sync().await;
        project.command(pr, AUTHOR, "/triager retry").await;
        assert_eq!(project.writes(), 0);
        project.ci.finish(&mut project.shop(), CiState::Passed);
        project.sync().await;
        assert_eq!(project.writes(), 1);
    }
}

#[tokio::test]
async fn an_automatic_retry_gives_a_lost_job_one_more_chance() {
    for system in [Azure, Buildkite, CircleCi] {
        let project = Project::with(system, |config| config.retry.auto = true);
        project.land([passing()]);
        let pr = project.open([CiJob::new("unit", CiState::Lost)]);
        project.sync().await;
        project.sync().await;
        assert_eq!(project.writes(), 1, "{system:?}");
        project.ci.finish(&mut project.shop(), CiState::Lost);
        project.sync().await;
        project.sync().await;
        project.is(pr, "unrelated", &["infra"]);
        assert_eq!(project.writes(), 1, "{system:?}");
    }
}

#[tokio::test]
async fn prow_is_asked_in_a_comment() {
    let project = Project::new(Prow);
    let pr = project.open([CiJob::new("unit", CiState::Lost), CiJob::passed("lint")]);
    project.sync().await;
    project.command(pr, AUTHOR, "/triager retry").await;
    project.sync().await;
    let asked: Vec<String> =
        project.shop().comments_on(pr).map(|it| it.body.clone()).filter(|it| it.starts_with("/test")).collect();
    assert_eq!(asked, ["/test pull-shop-unit"]);
}

#[tokio::test]
async fn jenkins_cannot_rerun_a_commit_so_the_reader_is_told_how() {
    let project = Project::with(Jenkins, |config| config.retry.auto = true);
    let pr = project.open([CiJob::new("unit", CiState::Lost)]);
    project.sync().await;
    project.says(pr, "Build Now");
    project.does_not_say(pr, "/triager retry");
    let command = project.command(pr, AUTHOR, "/triager retry").await;
    project.answered(command, "Build Now");
    assert_eq!(project.writes(), 0);
}

#[tokio::test]
async fn a_refusal_is_passed_on_and_a_lost_answer_is_not_sent_again() {
    for (code, cause) in [(403, "refused the token"), (502, "no usable answer")] {
        let project = Project::new(CircleCi);
        let pr = project.open([failing(&["test_b"])]);
        project.sync().await;
        project.ci.world().failures.push_back(("/rerun", code));
        let command = project.command(pr, AUTHOR, "/triager retry").await;
        project.sync().await;
        project.answered(command, cause);
        assert_eq!(project.writes(), 1);
    }
}
