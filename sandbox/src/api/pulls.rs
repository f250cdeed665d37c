//! Endpoints for pull requests, and merging.

use serde_json::{Value, json};

use super::exchange::{Call, Outcome, Refusal, Reply, not_found, parse_id, refuse};
use super::shapes::{self, fill, node};
use super::{git, issues};
use crate::access::Kind;
use crate::counters::Effect;
use crate::job_output::stamp;
use crate::repo::{Pull, Repo};

const MAX_FILES: usize = 3000;

pub fn list(repo: &Repo, call: &Call) -> Outcome {
    // GitHub ignores a `head` filter that does not name the owner.
    let head = call.param("head").and_then(|head| head.split_once(':'));
    let mut found: Vec<_> = (repo.pulls.values())
        .filter(|pull| call.admits("base", &pull.target))
        .filter(|pull| head.is_none_or(|head| head == (head_owner(repo, pull), &pull.branch)))
        .map(|pull| &repo.issues[&pull.number])
        .collect();
    let usual_direction = if call.admits("sort", "created") { "desc" } else { "asc" };
    issues::select(&mut found, call, usual_direction);
    Ok(call.page(&found, |issue| summary(repo, call, &repo.pulls[&issue.number])))
}

pub fn get(repo: &Repo, call: &Call, number: &str) -> Outcome {
    let pull = find(repo, number)?;
    let mut object = fill(summary(repo, call, pull), "additions deletions review_comments", 0);
    object["changed_files"] = repo.files_of(pull.number).len().into();
    object["commits"] = repo.ahead(&repo.commits[&pull.base], &repo.commits[&pull.head]).len().into();
    object["comments"] = repo.issues[&pull.number].comments.len().into();
    object["merged"] = pull.merge_commit.is_some().into();
    object["maintainer_can_modify"] = false.into();
    // GitHub computes these in the background, so a client can never rely on them.
    object["mergeable_state"] = "unknown".into();
    Ok(Reply::ok(fill(object, "mergeable merged_by", Value::Null)))
}

pub fn files(repo: &Repo, call: &Call, number: &str) -> Outcome {
    git::check_diff_time(repo)?;
    let mut files = repo.files_of(find(repo, number)?.number);
    files.truncate(MAX_FILES);
    Ok(call.page(&files, |file| shapes::file(repo, file)))
}

pub fn of_commit(repo: &Repo, call: &Call, name: &str) -> Outcome {
    let commit = git::find(repo, name)?;
    let pull = commit.pull.map(|number| &repo.pulls[&number]).filter(|pull| {
        pull.merge_commit.as_ref() == Some(&commit.sha) || (pull.fork.is_none() && commit.tested_on.is_some())
    });
    Ok(call.page(pull.as_slice(), |pull| summary(repo, call, pull)))
}

/// It passes a merge queue by, as for a token that may.
pub fn merge(repo: &mut Repo, call: &Call, number: &str) -> Outcome {
    if find(repo, number)?.stack_base.is_some() {
        return Err(refuse(405, "A stacked pull request must be merged asynchronously"));
    }
    merge_now(repo, call, number)
}

/// The answer says `pending`, and the work is done by the time that anyone asks again.
pub fn merge_async(repo: &mut Repo, call: &Call, number: &str) -> Outcome {
    call.deny(&[Kind::ReadOnly])?;
    let pull = find(repo, number)?.clone();
    let (status, effect) = match repo.merge_queues.contains(pull.stack_base.as_ref().unwrap_or(&pull.target)) {
        true if repo.async_merges.contains(&(pull.number, "enqueued")) => {
            return Ok(Reply::ok(merge_status("enqueued")));
        }
        true if call.field("sha").is_some_and(|expected| expected != pull.head) => ("failed", None),
        true => {
            repo.enqueue(pull.number);
            ("enqueued", None)
        }
        false => merge_now(repo, call, number).map_or(("failed", None), |reply| ("merged", reply.effect)),
    };
    repo.async_merges.push((pull.number, status));
    let mut body = merge_status("pending");
    body["details"]["uuid"] = repo.async_merges.len().to_string().into();
    Ok(Reply { effect, ..Reply::new(202, Some(body)) })
}

pub fn merge_result(repo: &Repo, id: &str) -> Outcome {
    let (_, status) = repo.async_merges.get((parse_id(id)? as usize).wrapping_sub(1)).ok_or_else(not_found)?;
    Ok(Reply::ok(merge_status(status)))
}

fn merge_status(status: &str) -> Value {
    json!({"status": status, "details": {"message": format!("The merge request is {status}")}})
}

fn merge_now(repo: &mut Repo, call: &Call, number: &str) -> Outcome {
    call.deny(&[Kind::ReadOnly])?;
    let pull = find(repo, number)?;
    let (number, head) = (pull.number, pull.head.clone());
    if repo.issues[&number].closed_at.is_some() {
        return Err(refuse(405, "Pull Request is not mergeable"));
    }
    if call.field("sha").is_some_and(|expected| expected != head) {
        return Err(refuse(409, "Head branch was modified. Review and try the merge again."));
    }
    let unmet = repo.unmet_requirement(number).map(|name| format!("Required status check \"{name}\" has not passed."));
    let draft = pull.draft.then(|| "Pull Request is still a draft".to_owned());
    if let Some(reason) = pull.merge_refusal.clone().or(draft).or(unmet) {
        return Err(Refusal(405, reason));
    }
    let commit = repo.merge(number);
    let reply = Reply::ok(json!({"merged": true, "sha": commit, "message": "Pull Request successfully merged"}));
    Ok(Reply { effect: Some(Effect::Merged { pull: number, head, commit }), ..reply })
}

fn find<'a>(repo: &'a Repo, number: &str) -> Result<&'a Pull, Refusal> {
    repo.pulls.get(&parse_id(number)?).ok_or_else(not_found)
}

fn head_owner<'a>(repo: &'a Repo, pull: &'a Pull) -> &'a str {
    pull.fork.as_ref().and_then(|fork| fork.split('/').next()).unwrap_or(repo.owner())
}

fn summary(repo: &Repo, call: &Call, pull: &Pull) -> Value {
    let issue = &repo.issues[&pull.number];
    let url = format!("{}/pulls/{}", shapes::api_url(call, repo), pull.number);
    let side = |owner: &str, branch: &str, sha: &str, fork| {
        let mut side = json!({"label": format!("{owner}:{branch}"), "ref": branch, "sha": sha});
        (side["user"], side["repo"]) = (shapes::user(call, owner), shapes::repository(call, repo, fork));
        side
    };
    // An open pull request names its test merge here, which is no commit of any branch.
    let test_merge = || format!("{:.20}{:.20}", pull.base, pull.head);
    let mut object = issues::common_fields(repo, call, issue);
    object["head"] = side(head_owner(repo, pull), &pull.branch, &pull.head, pull.fork.as_deref());
    object["base"] = side(repo.owner(), &pull.target, &pull.base, None);
    object["draft"] = pull.draft.into();
    if let Some(base) = &pull.stack_base {
        object["stack"] = json!({"base": {"ref": base, "sha": repo.tip(base)}});
    }
    object["merged_at"] = pull.merge_commit.as_ref().and(issue.closed_at).map(stamp).into();
    object["merge_commit_sha"] = pull.merge_commit.clone().unwrap_or_else(test_merge).into();
    object["auto_merge"] = Value::Null;
    let links = "comments commits statuses html issue review_comments review_comment self";
    object["_links"] = fill(json!({}), links, json!({"href": url}));
    let links = "comments commits diff issue patch review_comment review_comments statuses";
    node(shapes::pull_id(repo, pull.number), &url, links, object)
}
