//! The endpoint that updates a pull request's branch, and the one GraphQL mutation that is served.

use serde_json::json;

use super::exchange::{Call, Outcome, Reply, not_found, parse_id, refuse};
use super::shapes;
use crate::access::Kind;
use crate::repo::{Pr, Repo};
use crate::world::World;

/// GitHub adds a merge commit. Here the branch is rebased, which gives the same diff on the same base.
pub fn update_branch(repo: &mut Repo, call: &Call, number: &str) -> Outcome {
    call.deny(&[Kind::ReadOnly])?;
    let pull = repo.pulls.get(&parse_id(number)?).ok_or_else(not_found)?;
    if call.field("expected_head_sha").is_some_and(|expected| expected != pull.head) {
        return Err(refuse(422, "expected head sha didn't match current head ref."));
    }
    let (number, tip) = (pull.number, &repo.commits[&repo.tip(&pull.target)]);
    if repo.ancestry(&repo.commits[&pull.head]).any(|commit| commit.sha == tip.sha) {
        return Err(refuse(422, "There are no new commits on the base branch."));
    }
    repo.rebase(number);
    Ok(Reply::new(202, Some(json!({"message": "Updating pull request branch.", "url": call.canonical}))))
}

/// Its errors come with the status 200.
pub fn graphql(world: &mut World, call: &Call) -> Outcome {
    let error = |kind: &str, message: &str| {
        Ok(Reply::ok(json!({"data": {"revertPullRequest": null}, "errors": [{"type": kind, "message": message}]})))
    };
    if !call.field("query").is_some_and(|query| query.contains("revertPullRequest(input: $input)")) {
        return error("UNPROCESSABLE", "The stand-in knows only revertPullRequest");
    }
    let text = |name: &str| call.body["variables"]["input"][name].as_str().unwrap_or_default();
    let found = world.repos.iter_mut().filter(|repo| repo.is_visible_to(call.caller.kind)).find_map(|repo| {
        let is_it = |number: &u64| format!("N_{}", shapes::pull_id(repo, *number)) == text("pullRequestId");
        let number = repo.pulls.keys().copied().find(is_it)?;
        Some((repo, number))
    });
    let Some((repo, number)) = found else { return error("NOT_FOUND", "Could not resolve to a node") };
    if call.caller.kind == Kind::ReadOnly {
        return error("FORBIDDEN", "Resource not accessible by personal access token");
    }
    let pull = &repo.pulls[&number];
    if pull.merge_commit.is_none() {
        return error("UNPROCESSABLE", "The pull request is not merged");
    }
    let files = repo.files_of(number);
    let paths: Vec<&str> = files.iter().map(|file| file.path.as_str()).collect();
    let revert = Pr::new(text("title")).body(text("body")).by(&call.caller.login).target(&pull.target).files(&paths);
    let pinned_time = repo.pinned_time.replace(call.now);
    let opened = repo.open(revert);
    repo.pinned_time = pinned_time;
    Ok(Reply::ok(json!({"data": {"revertPullRequest": {"revertPullRequest": {"number": opened}}}})))
}
