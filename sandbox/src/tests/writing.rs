//! Comments, reactions, check runs and statuses, and their size limits.

use serde_json::json;

use super::{Site, column};
use crate::{Job, USER_LOGIN, WORKFLOW_TOKEN};

#[tokio::test]
async fn comments_are_limited_in_bytes_and_listed_by_last_change() {
    let site = Site::new();
    let number = site.shop().open("Change");
    let comment = |body: String| site.send("POST", "issues/1/comments", json!({"body": body}));
    comment("é".repeat(131_073)).await.assert_refused(422, "65536 characters");
    let first = comment("é".repeat(131_072)).await.json["id"].take();
    site.shop().comment(number, "dev-1", "Second");
    site.wait(10);
    site.send("PATCH", &format!("issues/comments/{first}"), json!({"body": "Edited"})).await;
    assert_eq!(column(&site.get("issues/comments?sort=updated").await.json, "body"), json!(["Second", "Edited"]));
    assert_eq!(column(&site.get("issues/comments?since=2027-01-15T08:00:05Z").await.json, "id"), json!([first]));
    assert_eq!(site.shop().comments_by(number, USER_LOGIN)[0].edits, 1);

    let reactions = format!("issues/comments/{first}/reactions");
    for status in [201, 200] {
        assert_eq!(site.send("POST", &reactions, json!({"content": "eyes"})).await.status, status);
    }
}

#[tokio::test]
async fn a_workflow_tokens_check_is_listed_as_a_job() {
    let mut site = Site::new();
    site.token = WORKFLOW_TOKEN.into();
    let number = site.shop().open("Change");
    let run = site.shop().ci(number, [Job::passed("test")]);
    let head = site.shop().head(number);
    let body = json!({"name": "triage", "head_sha": head, "details_url": "https://bot.example"});
    assert_ne!(site.send("POST", "check-runs", body.clone()).await.json["details_url"], body["details_url"]);
    let jobs = site.get(&format!("actions/runs/{run}/jobs")).await.json["jobs"].take();
    assert_eq!((column(&jobs, "name"), &jobs[1]["steps"]), (json!(["test", "triage"]), &json!([])));

    let second = site.send("POST", "check-runs", body).await.json["id"].take();
    let latest = site.get(&format!("commits/{head}/check-runs?check_name=triage")).await.json;
    assert_eq!(column(&latest["check_runs"], "id"), json!([second]));
}

#[tokio::test]
async fn check_output_is_limited_and_annotations_pile_up() {
    let mut site = Site::new();
    site.token = WORKFLOW_TOKEN.into();
    let sha = site.shop().commit("main", "Start");
    let id = site.send("POST", "check-runs", json!({"name": "triage", "head_sha": sha})).await.json["id"].take();
    let path = format!("check-runs/{id}");
    let note = json!({"path": "a.py", "start_line": 1, "end_line": 1, "annotation_level": "failure", "message": "no"});
    let output = |summary: &str, notes: usize| {
        let (text, notes) = ("é".repeat(40_000), vec![&note; notes]);
        json!({"output": {"title": "Title", "summary": summary, "text": text, "annotations": notes}})
    };
    site.send("PATCH", &path, json!({"status": "completed"})).await.assert_refused(422, "conclusion");
    site.send("PATCH", &path, output(&"é".repeat(32_768), 0)).await.assert_refused(422, "summary");
    site.send("PATCH", &path, output("Short", 51)).await.assert_refused(422, "annotations");
    site.send("PATCH", &path, output("Short", 50)).await;
    let kept = &site.send("PATCH", &path, output("Short", 50)).await.json["output"];
    assert_eq!((&kept["annotations_count"], kept["text"].as_str().unwrap().len()), (&json!(100), 65_534));
}

#[tokio::test]
async fn the_combined_status_keeps_the_latest_of_each_context() {
    let site = Site::new();
    let sha = site.shop().commit("main", "Start");
    site.shop().status(&sha, "build", "failure", "It broke");
    let path = format!("statuses/{sha}");
    let status = |description: String| json!({"context": "build", "state": "success", "description": description});
    site.send("POST", &path, status("x".repeat(141))).await.assert_refused(422, "140");
    site.send("POST", &path, status("Fixed".into())).await;
    assert_eq!(site.get("commits/main/status").await.json["state"], "success");
    assert_eq!(column(&site.get("commits/main/statuses").await.json, "state"), json!(["success", "failure"]));
}
