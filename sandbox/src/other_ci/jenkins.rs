//! Jenkins: one status for a build of a multibranch project. A build of several jobs is a matrix.

use axum::response::Response;
use serde_json::{Value, json};

use super::build::{CiBuild, CiJob, CiState, JOB_SECONDS, find, timestamp};
use super::exchange::{Call, Hosts, json, text};
use crate::repo::Repo;

fn branch(build: &CiBuild) -> String {
    build.pull.map_or("main".to_owned(), |number| format!("PR-{number}"))
}

fn project_url(hosts: &Hosts, build: &CiBuild) -> String {
    format!("{}/job/acme/job/shop/job/{}", hosts.site, branch(build))
}

pub fn report(hosts: &Hosts, build: &CiBuild, repo: &mut Repo) {
    let context =
        format!("continuous-integration/jenkins/{}", if build.pull.is_some() { "pr-merge" } else { "branch" });
    let (state, description) = match build.state() {
        CiState::Running => ("pending", "This commit is being built"),
        CiState::Passed => ("success", "This commit looks good"),
        _ => ("error", "This commit cannot be built"),
    };
    build.post(
        repo,
        &context,
        state,
        description,
        format!("{}/{}/display/redirect", project_url(hosts, build), build.number),
    );
}

fn run(job: &CiJob, state: CiState, number: usize, url: String) -> Value {
    let result = match state {
        CiState::Running => None,
        CiState::Passed | CiState::SoftFailed => Some("SUCCESS"),
        CiState::Failed | CiState::Lost => Some("FAILURE"),
        CiState::Cancelled => Some("ABORTED"),
        CiState::LeftOut | CiState::Blocked | CiState::Approval => Some("NOT_BUILT"),
    };
    json!({
        "number": number, "url": url, "result": result, "building": result.is_none(),
        "actions": [{}, null, { "causes": job.cause.iter().map(|class| json!({ "_class": class })).collect::<Vec<_>>() }],
        "timestamp": (job.at - JOB_SECONDS) * 1000, "duration": JOB_SECONDS * 1000,
    })
}

fn console(build: &CiBuild, job: &CiJob) -> Option<String> {
    let merge = build
        .merge
        .iter()
        .map(|(base, _)| format!("Merging remotes/origin/main commit {base} into PR head commit {}\n", build.sha));
    let (merge, output) = (merge.collect::<String>(), job.output.as_ref()?);
    let end =
        if job.state == CiState::Lost { "Agent went offline during the build" } else { "script returned exit code 1" };
    let end = if job.state == CiState::Passed {
        "Finished: SUCCESS".to_owned()
    } else {
        format!("ERROR: {end}\nFinished: FAILURE")
    };
    let stamped: String = format!("{merge}+ make check\n{output}")
        .lines()
        .map(|line| format!("[{}] {line}\n", timestamp(job.at).replace('Z', ".120Z")))
        .collect();
    Some(format!(
        "Started by user Example\n[Pipeline] Start of Pipeline\n[Pipeline] stage\n[Pipeline] {{ (Test)\n[Pipeline] sh\n{stamped}\
         [Pipeline] }}\n[Pipeline] // stage\n[Pipeline] End of Pipeline\n{end}\n"
    ))
}

fn suites(job: &CiJob) -> Value {
    let failed = job.tests.iter().zip(["FAILED", "REGRESSION"].into_iter().cycle());
    let failed = failed.map(|((name, message), status)| json!({ "className": "shop", "name": name, "status": status, "errorDetails": message }));
    let cases: Vec<Value> = failed.chain([json!({ "className": "shop", "name": "adds", "status": "FIXED" })]).collect();
    json!({ "suites": [{ "cases": cases }] })
}

pub fn answer(builds: &[CiBuild], call: &Call) -> Option<Response> {
    let (name, configuration, number, rest) = match &call.path()[..] {
        ["job", "acme", "job", "shop", "job", name, part, number, rest @ ..] if part.contains('=') => {
            (*name, part.strip_prefix("suite="), *number, rest.to_vec())
        }
        ["job", "acme", "job", "shop", "job", name, number, rest @ ..] => (*name, None, *number, rest.to_vec()),
        _ => return None,
    };
    let build = find(builds, number).filter(|build| branch(build) == name)?;
    let job = build.jobs.iter().find(|job| configuration.is_none_or(|name| job.name == name))?;
    let (project, is_matrix) = (project_url(&call.hosts, build), build.jobs.len() > 1);
    let run_url = |name: &str, number: usize| format!("{project}/suite={name}/{number}/");
    match rest[..] {
        ["api", "json"] => {
            let mut body = run(job, build.state(), build.number, format!("{project}/{number}/"));
            if is_matrix {
                let own =
                    build.jobs.iter().map(|job| run(job, job.state, build.number, run_url(&job.name, build.number)));
                body["runs"] = own.chain([run(job, CiState::Failed, 0, run_url("retired", 0))]).collect();
            }
            json(body)
        }
        ["consoleText"] => text(console(build, job)?),
        ["testReport", "api", "json"] if build.jobs.iter().all(|job| job.tests.is_empty()) => None,
        ["testReport", "api", "json"] if is_matrix => {
            let child =
                |job: &CiJob| json!({ "child": { "url": run_url(&job.name, build.number) }, "result": suites(job) });
            json(json!({ "childReports": build.jobs.iter().map(child).collect::<Vec<_>>() }))
        }
        ["testReport", "api", "json"] => json(suites(job)),
        _ => None,
    }
}
