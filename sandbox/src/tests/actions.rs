//! Runs, jobs, logs, artifacts and re-runs.

use std::io::{Cursor, read_to_string};

use serde_json::json;

use super::{START, Site, answer, column};
use crate::{Effect, Job, Pr};

#[tokio::test]
async fn a_forks_main_passes_for_the_default_branch() {
    let site = Site::new();
    let fork = site.shop().open(Pr::new("Fork").by("dev-9").fork());
    let own = site.shop().open("Own");
    site.shop().ci(fork, [Job::passed("test")]);
    let run = site.shop().ci(own, [Job::passed("test")]);
    let newer_head = site.shop().push(own, "More");

    let listed = &site.get("actions/runs?branch=main").await.json["workflow_runs"][0];
    assert_eq!(listed["head_repository"]["full_name"], "dev-9/shop");
    assert_eq!(listed["pull_requests"], json!([]));
    assert_eq!(site.get(&format!("commits/{}/pulls", listed["head_sha"].as_str().unwrap())).await.json, json!([]));
    assert_eq!(site.get("actions/runs?branch=main&event=push").await.json["total_count"], 0);
    assert_eq!(site.get(&format!("actions/runs/{run}")).await.json["pull_requests"][0]["head"]["sha"], newer_head);
}

#[tokio::test]
async fn a_filtered_list_ends_at_a_thousand_runs() {
    let site = Site::new();
    let sha = site.shop().commit("main", "Start");
    for second in 0..1001 {
        site.shop().at(START + second).run(&sha, [Job::passed("test")]);
    }
    for (filter, length) in [("", 1), ("&status=success", 0)] {
        let page = site.get(&format!("actions/runs?per_page=100&page=11{filter}")).await.json;
        assert_eq!((page["workflow_runs"].as_array().unwrap().len(), &page["total_count"]), (length, &json!(1001)));
    }
    for (period, count) in [
        ("2027-01-15T08:00:10Z..2027-01-15T08:00:19Z", 10),
        ("%3C2027-01-15T08:00:10Z", 10),
        ("%3E%3D2027-01-15T08:16:40Z", 1),
        ("2027-01-15", 1001),
        ("%3E2027-01-15", 0),
        ("2027-01-16..2027-01-14", 0),
    ] {
        let page = site.get(&format!("actions/runs?per_page=1&created={period}")).await;
        assert_eq!(page.json["total_count"], count, "{period}");
    }
}

#[tokio::test]
async fn a_large_page_of_jobs_is_a_bad_gateway() {
    let site = Site::new();
    let number = site.shop().open("Change");
    let run = site.shop().ci(number, (0..90).map(|shard| Job::passed(&format!("test ({shard})"))));
    assert_eq!(site.get(&format!("actions/runs/{run}/jobs?per_page=100")).await.status, 502);
    assert_eq!(site.get(&format!("actions/runs/{run}/jobs?per_page=80")).await.json["total_count"], 90);
}

#[tokio::test]
async fn a_log_names_the_tested_base_and_lies_behind_a_redirect() {
    let site = Site::new();
    let old = site.shop().commit("main", "Old");
    let base = site.shop().commit("main", "New");
    let number = site.shop().open(Pr::new("Change").branched_at(&old));
    let run = site.shop().ci(number, [Job::failed("test", "boom")]);
    let head = site.shop().head(number);
    let path = format!("actions/jobs/{}/logs", site.shop().job_id(run, "test"));

    let log = site.download(&path).await;
    assert!(log.text().starts_with("\u{feff}2027-01-15T08:00:00.0000137Z "));
    assert!(log.text().contains(&format!(" Merge {head} into {base}\n")) && log.text().contains("Z boom\n"));
    assert_eq!(site.get(&format!("compare/main...{head}")).await.json["merge_base_commit"]["sha"], old);

    let redirect = site.get(&path).await;
    site.get(redirect.header("location")).await.assert_refused(403, "AuthenticationFailed");
    site.wait(61);
    assert_eq!(answer(site.client.get(redirect.header("location"))).await.status, 403);
}

#[tokio::test]
async fn logs_can_be_late_expired_or_missing() {
    let site = Site::new();
    let number = site.shop().open("Change");
    let failed = |name| Job::failed(name, "boom");
    let run = site.shop().ci(number, [failed("a").late_log(30), failed("b").expired_log(), failed("c").missing_log()]);
    let [late, expired, missing] =
        ["a", "b", "c"].map(|name| format!("actions/jobs/{}/logs", site.shop().job_id(run, name)));
    assert_eq!((site.get(&late).await.status, site.get(&expired).await.status), (404, 410));
    site.download(&missing).await.assert_refused(404, "BlobNotFound");
    site.wait(30);
    assert_eq!(site.download(&late).await.status, 200);
}

#[tokio::test]
async fn only_annotations_tell_endings_apart() {
    let site = Site::new();
    let number = site.shop().open("Change");
    for (job, conclusion, steps, log, annotation) in [
        (Job::timed_out("j"), "cancelled", 5, 302, "exceeded the maximum execution time"),
        (Job::fail_fast("j"), "cancelled", 5, 302, "strategy configuration was canceled"),
        (Job::no_runner("j"), "cancelled", 0, 404, "not acquired by Runner"),
        (Job::runner_lost("j"), "failure", 4, 404, "lost communication"),
        (Job::billing_blocked("j"), "failure", 0, 404, "was not started because"),
    ] {
        let run = site.shop().ci(number, [job]);
        let id = site.shop().job_id(run, "j");
        let job = site.get(&format!("actions/jobs/{id}")).await.json;
        assert_eq!((&job["conclusion"], job["steps"].as_array().unwrap().len()), (&json!(conclusion), steps));
        assert!(!column(&job["steps"], "conclusion").to_string().contains("failure"));
        assert_eq!(site.get(&format!("actions/jobs/{id}/logs")).await.status, log);
        assert!(site.get(&format!("check-runs/{id}/annotations")).await.text().contains(annotation));
    }
}

#[tokio::test]
async fn a_gate_waits_for_the_rest_of_its_run() {
    let site = Site::new();
    let number = site.shop().open("Change");
    let run = site.shop().ci(number, [Job::running("test"), Job::gate("gate")]);
    assert_eq!(site.get("actions/runs?status=in_progress").await.json["total_count"], 1);
    site.shop().finish(run, Job::failed("test", "boom").artifact("report", &[("junit.xml", "<testsuite/>")]));
    assert_eq!(site.get("actions/runs?status=in_progress").await.json["total_count"], 0);
    let jobs = site.get(&format!("actions/runs/{run}/jobs")).await.json;
    assert_eq!(column(&jobs["jobs"], "conclusion"), json!(["failure", "failure"]));

    let artifacts = site.get(&format!("actions/runs/{run}/artifacts")).await.json;
    let zip = site.download(artifacts["artifacts"][0]["archive_download_url"].as_str().unwrap()).await;
    let mut archive = zip::ZipArchive::new(Cursor::new(zip.bytes)).unwrap();
    assert_eq!(read_to_string(archive.by_name("junit.xml").unwrap()).unwrap(), "<testsuite/>");
}

#[tokio::test]
async fn a_rerun_is_queued_first_and_then_copies_the_other_jobs() {
    let site = Site::new();
    let number = site.shop().open("Change");
    let run = site.shop().ci(number, [Job::failed("a", "boom"), Job::failed("b", "boom")]);
    let [a, b] = ["a", "b"].map(|name| format!("actions/jobs/{}/rerun", site.shop().job_id(run, name)));
    assert_eq!(site.post(&a).await.status, 201);
    site.post(&b).await.assert_refused(403, "already running");
    let queued = site.get(&format!("actions/runs/{run}")).await.json;
    assert_eq!((&queued["status"], &queued["run_attempt"]), (&json!("queued"), &json!(1)));
    assert_eq!(site.get(&format!("actions/runs/{run}/jobs")).await.json["jobs"], json!([]));

    site.wait(60);
    site.shop().pass_reruns();
    let jobs = site.get(&format!("actions/runs/{run}/jobs?filter=all")).await.json["jobs"].take();
    assert_eq!(column(&jobs, "conclusion"), json!(["failure", "failure", "success", "failure"]));
    let (original, copy) = (&jobs[1], &jobs[3]);
    assert!(copy["id"] != original["id"] && copy["started_at"] == original["started_at"]);
    assert_eq!(copy["created_at"], "2027-01-15T08:01:00Z");

    site.post(&b).await.assert_refused(403, "Only jobs from the current attempt");
    site.wait(31 * 86_400);
    site.post(&format!("actions/runs/{run}/rerun-failed-jobs")).await.assert_refused(403, "over a month ago");
    let sha = site.shop().head(number);
    assert_eq!(site.sandbox.world().counters.effects(), [Effect::Rerun { run, sha, jobs: vec!["a".into()] }]);
}

#[tokio::test]
async fn some_runs_have_no_jobs_and_one_suite_never_starts() {
    let site = Site::new();
    let number = site.shop().open("Change");
    let head = site.shop().head(number);
    site.shop().needs_approval("ci", &head);
    site.shop().startup_failure("docs", &head);
    let suites = site.get(&format!("commits/{head}/check-suites")).await.json;
    assert_eq!(column(&suites["check_suites"], "conclusion"), json!([null, "action_required", "startup_failure"]));
    assert_eq!(site.get(&format!("commits/{head}/check-runs")).await.json["total_count"], 0);
    assert_eq!(site.get(&format!("commits/{head}/status")).await.json["state"], "pending");
}
