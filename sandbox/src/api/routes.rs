//! The table of endpoints. `None` means that no route matches, as opposed to a route that finds nothing.

use percent_encoding::percent_decode_str;
use serde_json::json;

use super::exchange::{Call, Outcome, Reply, not_found, refuse};
use super::{
    account, actions, checks, git, issue_writes, issues, owners, pull_writes, pulls, shapes, statuses, workflows,
};
use crate::access::Kind;
use crate::repo::Repo;
use crate::world::World;

pub fn route(world: &mut World, mut call: Call, path: &str) -> Option<Outcome> {
    call.canonical = format!("{}{path}", call.api);
    let segments: Vec<_> = path.split('/').skip(1).collect();
    Some(match (call.method.as_str(), segments.as_slice()) {
        (_, [.., ""]) => return None,
        ("GET", ["user"]) => account::user(&call),
        ("GET", ["app"]) => account::app(&call),
        ("GET", ["orgs", owner, "repos"]) => owners::of_organisation(world, &call, owner),
        ("GET", ["users", owner, "repos"]) => owners::of_user(world, &call, owner),
        ("GET", ["user", "repos"]) => owners::of_caller(world, &call),
        ("GET", ["installation", "repositories"]) => owners::of_installation(world, &call),
        ("GET", ["orgs" | "users", owner, "installation"]) => owners::installation(world, &call, owner),
        ("POST", ["graphql"]) if !call.api.ends_with(super::ENTERPRISE_PREFIX) => pull_writes::graphql(world, &call),
        ("GET", ["rate_limit"]) => account::rate_limit(world, &call),
        ("POST", ["app", "installations", id, "access_tokens"]) => account::access_token(world, &call, id),
        ("POST", ["app-manifests", code, "conversions"]) => account::convert_manifest(world, &call, code),
        (_, ["repos", owner, name, rest @ ..]) => {
            let name = format!("{owner}/{name}");
            let index = world.index_of(&name);
            let moved = index.is_some_and(|index| !world.repos[index].name.eq_ignore_ascii_case(&name));
            enter(index.map(|index| &mut world.repos[index]), call, rest, moved)?
        }
        (_, ["repositories", id, rest @ ..]) => {
            enter(world.repos.iter_mut().find(|repo| id.parse() == Ok(repo.id)), call, rest, false)?
        }
        _ => return None,
    })
}

fn enter(repo: Option<&mut Repo>, mut call: Call, rest: &[&str], moved: bool) -> Option<Outcome> {
    let Some(repo) = repo.filter(|repo| repo.is_visible_to(call.caller.kind)) else { return Some(Err(not_found())) };
    let tail: String = rest.iter().flat_map(|&segment| ["/", segment]).collect();
    call.canonical = format!("{}/repositories/{}{tail}", call.api, repo.id);
    if moved {
        return Some(Ok(redirect(&call)));
    }
    if call.caller.kind == Kind::AppJwt && rest != ["installation"] {
        return Some(Err(refuse(401, "Bad credentials")));
    }
    let decoded: Vec<_> = rest.iter().map(|segment| percent_decode_str(segment).decode_utf8_lossy()).collect();
    let segments: Vec<&str> = decoded.iter().map(AsRef::as_ref).collect();
    if call.method == "GET" {
        return read(repo, &call, &segments);
    }
    let pinned_time = repo.pinned_time.replace(call.now);
    let outcome = write(repo, &call, &segments);
    repo.pinned_time = pinned_time;
    outcome
}

fn redirect(call: &Call) -> Reply {
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(&call.query).finish();
    let location = if query.is_empty() { call.canonical.clone() } else { format!("{}?{query}", call.canonical) };
    let status = if call.method == "GET" { 301 } else { 307 };
    Reply::new(status, Some(json!({"message": "Moved Permanently", "url": location}))).header("location", location)
}

fn read(repo: &Repo, call: &Call, path: &[&str]) -> Option<Outcome> {
    Some(match path {
        [] => Ok(Reply::ok(shapes::repository(call, repo, None))),
        ["installation"] => account::installation(repo, call),
        ["collaborators", login, "permission"] => account::permission(repo, call, login),
        ["pulls"] => pulls::list(repo, call),
        ["pulls", number] => pulls::get(repo, call, number),
        ["pulls", number, "files"] => pulls::files(repo, call, number),
        ["commits"] => git::list_commits(repo, call),
        ["commits", name @ .., "pulls"] => pulls::of_commit(repo, call, &name.join("/")),
        ["commits", name @ .., "check-suites"] => checks::suites(repo, call, &name.join("/")),
        ["commits", name @ .., "check-runs"] => checks::of_commit(repo, call, &name.join("/")),
        ["commits", name @ .., "status"] => statuses::combined(repo, call, &name.join("/")),
        ["commits", name @ .., "statuses"] => statuses::history(repo, call, &name.join("/")),
        ["commits", name @ ..] => git::get_commit(repo, call, &name.join("/")),
        ["compare", range @ ..] => git::compare(repo, call, &range.join("/")),
        ["branches", name @ ..] if !name.is_empty() => git::branch(repo, call, &name.join("/")),
        ["rules", "branches", name @ ..] => git::rules(repo, call, &name.join("/")),
        ["actions", "workflows"] => workflows::list(repo, call),
        ["actions", "workflows", id, "runs"] => {
            workflows::path_of(repo, id).and_then(|path| actions::list_runs(repo, call, Some(path)))
        }
        ["actions", "runs"] => actions::list_runs(repo, call, None),
        ["actions", "runs", id] => actions::get_run(repo, call, id),
        ["actions", "runs", id, "jobs"] => actions::list_jobs(repo, call, id),
        ["actions", "runs", id, "artifacts"] => actions::list_artifacts(repo, call, id),
        ["actions", "artifacts", id, "zip"] => actions::artifact_zip(repo, call, id),
        ["actions", "jobs", id] => actions::get_job(repo, call, id),
        ["actions", "jobs", id, "logs"] => actions::job_log(repo, call, id),
        ["check-suites", id, "check-runs"] => checks::of_suite(repo, call, id),
        ["check-runs", id] => checks::get(repo, call, id),
        ["check-runs", id, "annotations"] => checks::annotations(repo, call, id),
        ["git", "trees", _] => issue_writes::tree(repo),
        ["contents", path @ ..] => issue_writes::contents(repo, &path.join("/")),
        ["issues"] => issues::list(repo, call),
        ["issues", "comments"] => issues::all_comments(repo, call),
        ["issues", "comments", id] => issues::get_comment(repo, call, id),
        ["issues", "comments", id, "reactions"] => issues::reactions(repo, call, id),
        ["issues", number] => issues::get(repo, call, number),
        ["issues", number, "comments"] => issues::comments(repo, call, number),
        ["issues", number, "events"] => issues::events(repo, call, number),
        ["pulls", _, "merge-async", id] => pulls::merge_result(repo, id),
        _ => return None,
    })
}

fn write(repo: &mut Repo, call: &Call, path: &[&str]) -> Option<Outcome> {
    Some(match (call.method.as_str(), path) {
        ("PUT", ["pulls", number, "merge"]) => pulls::merge(repo, call, number),
        ("PUT", ["pulls", number, "merge-async"]) => pulls::merge_async(repo, call, number),
        ("PUT", ["pulls", number, "update-branch"]) => pull_writes::update_branch(repo, call, number),
        ("POST", ["actions", "jobs", id, "rerun"]) => actions::rerun_job(repo, call, id),
        ("POST", ["actions", "runs", id, "rerun-failed-jobs"]) => actions::rerun_failed(repo, call, id),
        ("POST", ["actions", "runs", id, "rerun"]) => actions::rerun_all(repo, call, id),
        ("POST", ["check-runs"]) => checks::create(repo, call),
        ("PATCH", ["check-runs", id]) => checks::update(repo, call, id),
        ("POST", ["statuses", sha]) => statuses::create(repo, call, sha),
        ("POST", ["issues"]) => issue_writes::create(repo, call),
        ("PATCH", ["issues", number]) => issue_writes::update(repo, call, number),
        ("POST", ["issues", number, "comments"]) => issues::create_comment(repo, call, number),
        ("PATCH", ["issues", "comments", id]) => issues::update_comment(repo, call, id),
        ("DELETE", ["issues", "comments", id]) => issues::delete_comment(repo, call, id),
        ("POST", ["issues", "comments", id, "reactions"]) => issues::react(repo, call, id),
        _ => return None,
    })
}
