//! Checks the answers of every route against GitHub's OpenAPI description.

use std::path::Path;

use serde_json::{Value, json};

use super::{START, Site, app_claims, unsigned_jwt};
use crate::{Check, Job, Pr, WORKFLOW_TOKEN};

struct Spec(Value);

impl Spec {
    fn load() -> Option<Self> {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/github/spec/openapi-subset.json");
        Some(Self(serde_json::from_slice(&std::fs::read(path).ok()?).unwrap()))
    }

    /// The operation whose template matches the path with the fewest placeholders.
    fn operation(&self, method: &str, path: &str) -> &Value {
        let segments: Vec<_> = path.split('?').next().unwrap().split('/').collect();
        let fits = |template: &str| {
            template.split('/').count() == segments.len()
                && template.split('/').zip(&segments).all(|(part, segment)| part.starts_with('{') || part == *segment)
        };
        let candidates = self.0["paths"].as_object().unwrap().iter().filter(|(template, _)| fits(template));
        let (_, item) = candidates.min_by_key(|(template, _)| template.matches('{').count()).expect(path);
        &item[method.to_lowercase()]
    }

    fn violations(&self, schema: &Value, value: &Value, place: &str) -> Vec<String> {
        if let Some(reference) = schema["$ref"].as_str() {
            return self.violations(self.0.pointer(&reference[1..]).unwrap(), value, place);
        }
        if value.is_null() && schema["nullable"] == true {
            return Vec::new();
        }
        let list = |key: &str| schema[key].as_array().map_or(&[][..], Vec::as_slice);
        let mut found: Vec<_> = list("allOf").iter().flat_map(|part| self.violations(part, value, place)).collect();
        let fits = |choice: &Value| self.violations(choice, value, place).is_empty();
        let right_type = match schema["type"].as_str() {
            Some("object") => value.is_object(),
            Some("array") => value.is_array(),
            Some("string") if schema["format"] == "date-time" => {
                value.as_str().is_some_and(|text| text.parse::<jiff::Timestamp>().is_ok())
            }
            Some("string") => value.is_string(),
            Some("integer") => value.is_i64(),
            Some("number") => value.is_number(),
            Some("boolean") => value.is_boolean(),
            _ => true,
        };
        if !right_type
            || !(list("enum").is_empty() || list("enum").contains(value))
            || ![list("oneOf"), list("anyOf")].iter().all(|choices| choices.is_empty() || choices.iter().any(fits))
        {
            found.push(format!("{place} cannot be {value}"));
        }
        let missing = list("required").iter().filter(|key| value.get(key.as_str().unwrap()).is_none());
        found.extend(missing.map(|key| format!("{place} lacks {key}")));
        for (key, field) in value.as_object().into_iter().flatten() {
            found.extend(self.violations(&schema["properties"][key], field, &format!("{place}.{key}")));
        }
        for element in value.as_array().into_iter().flatten() {
            found.extend(self.violations(&schema["items"], element, &format!("{place}[]")));
        }
        found
    }

    async fn check(&self, site: &Site, method: &str, path: &str, body: Value) -> Value {
        let path = if path.starts_with('/') { path.to_owned() } else { format!("/repos/acme/shop/{path}") };
        let answer = site.send(method, &path, body).await;
        let described = &self.operation(method, &path)["responses"][answer.status.to_string()];
        assert!(answer.status < 400 && described.is_object(), "{method} {path}: {} {}", answer.status, answer.text());
        assert_ne!(answer.json, json!([]), "an empty answer to {path} proves nothing");
        let schema = &described["content"]["application/json"]["schema"];
        assert_eq!(self.violations(schema, &answer.json, ""), [""; 0], "{method} {path}");
        answer.json
    }
}

/// Builds a world with something in every list, and gives the paths to read with a comment and a run to write to.
fn arrange(site: &Site) -> (Vec<String>, u64, [u64; 2]) {
    let mut shop = site.shop();
    let base = shop.commit("main", "Start");
    let number = shop.open(Pr::new("Change").labels(&["bug"]).body("Why").files(&["a.py"]).patch("b.png", None));
    let (fork, landed) = (shop.open(Pr::new("From a fork").fork()), shop.open("Landed"));
    shop.merge(landed);
    let issue = shop.issue("Outage", "", &["ci: sev"]);
    let head = shop.head(number);
    let failed = Job::failed("test", "boom").artifact("report", &[("junit.xml", "<testsuite/>")]);
    let run = shop.ci(number, [failed, Job::skipped("docs"), Job::runner_lost("arm"), Job::no_runner("mac")]);
    let other_run = shop.ci(fork, [Job::failed("test", "boom")]);
    shop.run_workflow("slow", &head, [Job::running("long"), Job::queued("later")]);
    shop.needs_approval("deploy", &head);
    shop.startup_failure("broken", &head);
    let check =
        shop.check(&head, Check::failed("linter", "style", "1 problem", "See below").annotation("a.py", 3, "no"));
    shop.status(&head, "other/build", "failure", "It broke");
    shop.require_classic("release", &["test"]);
    shop.require_by_ruleset("release", &["test"]);
    shop.commit("release", "Cut the release");
    let comment = shop.comment(number, "dev-1", "Hello");
    shop.react(comment, "dev-2", "heart");
    let (job, suite, artifact) = (shop.job_id(run, "test"), shop.runs[&run].suite, shop.runs[&run].artifacts[0]);
    let paths = format!(
        "/user /rate_limit /repos/acme/shop pulls?state=all pulls/{number} pulls/{fork} pulls/{landed} \
         pulls/{number}/files commits commits/{head} commits/{head}/pulls compare/{base}...{head} branches/release \
         branches/main rules/branches/release actions/workflows actions/workflows/ci.yml/runs \
         actions/runs actions/runs/{run} actions/runs/{run}/jobs \
         actions/runs/{run}/artifacts actions/artifacts/{artifact}/zip actions/jobs/{job} actions/jobs/{job}/logs \
         commits/{head}/check-suites check-suites/{suite}/check-runs commits/{head}/check-runs check-runs/{check} \
         check-runs/{check}/annotations check-runs/{job}/annotations commits/{head}/status commits/{head}/statuses \
         issues?state=all issues/{issue} issues/{number}/comments issues/comments issues/comments/{comment} \
         issues/comments/{comment}/reactions collaborators/dev-1/permission"
    );
    (paths.split(' ').map(str::to_owned).collect(), comment, [job, other_run])
}

#[tokio::test]
async fn every_route_answers_as_described() {
    let Some(spec) = Spec::load() else {
        return eprintln!("skipped: there is no ../shared/github/spec/openapi-subset.json");
    };
    let mut site = Site::new();
    let (paths, comment, [job, run]) = arrange(&site);
    for path in paths {
        spec.check(&site, "GET", &path, Value::Null).await;
    }

    site.token = WORKFLOW_TOKEN.into();
    let head = site.shop().head(1);
    let check = spec.check(&site, "POST", "check-runs", json!({"name": "triage", "head_sha": head})).await;
    let text = json!({"body": "Text"});
    for (method, path, body) in [
        ("PATCH", format!("check-runs/{}", check["id"]), json!({"conclusion": "neutral"})),
        ("GET", format!("actions/jobs/{}", check["id"]), Value::Null),
        ("POST", "issues/1/comments".into(), text.clone()),
        ("PATCH", format!("issues/comments/{comment}"), text),
        ("POST", format!("issues/comments/{comment}/reactions"), json!({"content": "eyes"})),
        ("DELETE", format!("issues/comments/{comment}"), Value::Null),
        ("POST", format!("actions/jobs/{job}/rerun"), Value::Null),
        ("POST", format!("actions/runs/{run}/rerun-failed-jobs"), Value::Null),
        ("PUT", "pulls/1/merge".into(), json!({"sha": head})),
    ] {
        spec.check(&site, method, &path, body).await;
    }

    // The description has this answer's schema, but not its operation.
    let status = site.send("POST", &format!("statuses/{head}"), json!({"state": "success"})).await;
    let schema = json!({"$ref": "#/components/schemas/status"});
    assert_eq!(spec.violations(&schema, &status.json, ""), [""; 0]);
    assert!(spec.violations(&schema, &json!({"id": "7"}), "").contains(&".id cannot be \"7\"".to_owned()));

    site.token = unsigned_jwt(&app_claims(START, START + 60));
    spec.check(&site, "GET", "/app", Value::Null).await;
    let installation = spec.check(&site, "GET", "installation", Value::Null).await;
    spec.check(&site, "POST", &format!("/app/installations/{}/access_tokens", installation["id"]), Value::Null).await;
}
