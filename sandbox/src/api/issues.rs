//! Endpoints for issues, comments and reactions. Lists of issues include pull requests.

use serde_json::{Value, json};

use super::exchange::{Call, Outcome, Refusal, Reply, invalid, not_found, parse_id, refuse};
use super::shapes::{self, node};
use crate::access::Kind;
use crate::job_output::stamp;
use crate::repo::{Comment, Issue, Reaction, Repo};

const MAX_COMMENT_BYTES: usize = 262_144;
const MAX_COMMENTS: usize = 2500;
const MAX_OFFSET: usize = 10_000;
const REACTIONS: [&str; 8] = ["+1", "-1", "laugh", "confused", "heart", "hooray", "rocket", "eyes"];

pub fn list(repo: &Repo, call: &Call) -> Outcome {
    if !repo.has_issues {
        return Err(refuse(410, "Issues are disabled for this repo"));
    }
    if call.offset() >= MAX_OFFSET {
        return Err(refuse(422, "Pagination with the page parameter is not supported for large datasets"));
    }
    let since = call.time_param("since")?.unwrap_or(i64::MIN);
    let wanted: Vec<_> = call.param("labels").unwrap_or_default().split(',').filter(|name| !name.is_empty()).collect();
    let mut found: Vec<_> = (repo.issues.values())
        .filter(|issue| issue.updated_at >= since && call.admits("creator", &issue.author))
        .filter(|issue| wanted.iter().all(|name| issue.labels.iter().any(|label| label.eq_ignore_ascii_case(name))))
        .collect();
    select(&mut found, call, "desc");
    Ok(call.page(&found, |issue| issue_json(repo, call, issue)))
}

/// Applies the parameters `state`, `sort` and `direction`.
pub fn select(issues: &mut Vec<&Issue>, call: &Call, usual_direction: &str) {
    let state = call.param("state").unwrap_or("open");
    issues.retain(|issue| state == "all" || state == issue.state());
    let by_update = call.param("sort") == Some("updated");
    issues.sort_by_key(|issue| if by_update { issue.updated_at } else { issue.created_at });
    if call.param("direction").unwrap_or(usual_direction) == "desc" {
        issues.reverse();
    }
}

pub fn get(repo: &Repo, call: &Call, number: &str) -> Outcome {
    Ok(Reply::ok(issue_json(repo, call, find(repo, number)?)))
}

pub fn events(repo: &Repo, call: &Call, number: &str) -> Outcome {
    let event =
        |(name, at): &(String, i64)| json!({"event": "labeled", "label": {"name": name}, "created_at": stamp(*at)});
    Ok(call.page(&find(repo, number)?.labellings, event))
}

pub fn comments(repo: &Repo, call: &Call, number: &str) -> Outcome {
    let found = updated_since(call, repo.comments_on(find(repo, number)?.number))?;
    Ok(call.page(&found, |comment| comment_json(repo, call, comment)))
}

pub fn all_comments(repo: &Repo, call: &Call) -> Outcome {
    let mut found = updated_since(call, repo.comments.values())?;
    // Without `sort`, GitHub ignores `direction`.
    if let Some(sort) = call.param("sort") {
        found.sort_by_key(|comment| if sort == "updated" { comment.updated_at } else { comment.created_at });
        if call.param("direction") == Some("desc") {
            found.reverse();
        }
    }
    Ok(call.page(&found, |comment| comment_json(repo, call, comment)))
}

pub fn get_comment(repo: &Repo, call: &Call, id: &str) -> Outcome {
    Ok(Reply::ok(comment_json(repo, call, find_comment(repo, id)?)))
}

pub fn create_comment(repo: &mut Repo, call: &Call, number: &str) -> Outcome {
    let issue = find(repo, number)?;
    if issue.comments.len() >= MAX_COMMENTS {
        return Err(refuse(403, "Commenting is disabled on issues with more than 2500 comments"));
    }
    let id = repo.comment(issue.number, &call.caller.login, &comment_body(call)?);
    Ok(Reply::created(comment_json(repo, call, &repo.comments[&id])))
}

pub fn update_comment(repo: &mut Repo, call: &Call, id: &str) -> Outcome {
    let id = changeable_comment(repo, call, id)?;
    repo.edit_comment(id, &comment_body(call)?);
    Ok(Reply::ok(comment_json(repo, call, &repo.comments[&id])))
}

pub fn delete_comment(repo: &mut Repo, call: &Call, id: &str) -> Outcome {
    repo.delete_comment(changeable_comment(repo, call, id)?);
    Ok(Reply::new(204, None))
}

pub fn reactions(repo: &Repo, call: &Call, id: &str) -> Outcome {
    let all = find_comment(repo, id)?.reactions.iter();
    let found: Vec<_> = all.filter(|reaction| call.admits("content", &reaction.content)).collect();
    Ok(call.page(&found, |reaction| reaction_json(call, reaction)))
}

pub fn react(repo: &mut Repo, call: &Call, id: &str) -> Outcome {
    let id = find_comment(repo, id)?.id;
    let content = call.required_field("content")?;
    if !REACTIONS.contains(&content.as_str()) {
        return Err(invalid("content is not a reaction"));
    }
    let (reaction, is_new) = repo.react(id, &call.caller.login, &content);
    Ok(Reply::new(if is_new { 201 } else { 200 }, Some(reaction_json(call, &reaction))))
}

pub fn find<'a>(repo: &'a Repo, number: &str) -> Result<&'a Issue, Refusal> {
    let number = parse_id(number)?;
    repo.issues.get(&number).ok_or_else(|| {
        if repo.deleted_issues.contains(&number) { refuse(410, "This issue was deleted") } else { not_found() }
    })
}

fn find_comment<'a>(repo: &'a Repo, id: &str) -> Result<&'a Comment, Refusal> {
    repo.comments.get(&parse_id(id)?).ok_or_else(not_found)
}

/// Write access is enough to change anybody's comment.
fn changeable_comment(repo: &Repo, call: &Call, id: &str) -> Result<u64, Refusal> {
    let comment = find_comment(repo, id)?;
    if comment.author != call.caller.login {
        call.deny(&[Kind::ReadOnly])?;
    }
    Ok(comment.id)
}

fn comment_body(call: &Call) -> Result<String, Refusal> {
    let body = call.required_field("body")?;
    if body.len() > MAX_COMMENT_BYTES {
        return Err(invalid("Body is too long (maximum is 65536 characters)"));
    }
    Ok(body)
}

fn updated_since<'a>(call: &Call, comments: impl Iterator<Item = &'a Comment>) -> Result<Vec<&'a Comment>, Refusal> {
    let since = call.time_param("since")?.unwrap_or(i64::MIN);
    Ok(comments.filter(|comment| comment.updated_at >= since).collect())
}

fn page_url(repo: &Repo, number: u64) -> String {
    let kind = if repo.pulls.contains_key(&number) { "pull" } else { "issues" };
    format!("{}/{kind}/{number}", shapes::web_url(repo))
}

/// The fields that an issue and a pull request share. The association says nothing about rights, as on GitHub.
pub fn common_fields(repo: &Repo, call: &Call, issue: &Issue) -> Value {
    json!({
        "number": issue.number, "title": issue.title, "body": Some(&issue.body).filter(|body| !body.is_empty()),
        "state": issue.state(), "user": shapes::user(call, &issue.author), "author_association": "CONTRIBUTOR",
        "labels": shapes::labels(call, repo, &issue.labels), "html_url": page_url(repo, issue.number),
        "created_at": stamp(issue.created_at), "updated_at": stamp(issue.updated_at),
        "closed_at": issue.closed_at.map(stamp), "locked": false, "assignee": null, "milestone": null,
    })
}

pub fn issue_json(repo: &Repo, call: &Call, issue: &Issue) -> Value {
    let home = shapes::api_url(call, repo);
    let mut object = common_fields(repo, call, issue);
    object["comments"] = issue.comments.len().into();
    object["assignees"] = issue.assignees.iter().map(|login| shapes::user(call, login)).collect();
    object["repository_url"] = home.as_str().into();
    if repo.pulls.contains_key(&issue.number) {
        let link = json!({"url": format!("{home}/pulls/{}", issue.number)});
        object["pull_request"] = shapes::fill(link, "html_url diff_url patch_url", page_url(repo, issue.number));
    }
    let url = format!("{home}/issues/{}", issue.number);
    node(shapes::issue_id(repo, issue.number), &url, "comments events labels", object)
}

fn comment_json(repo: &Repo, call: &Call, comment: &Comment) -> Value {
    let issues = shapes::api_url(call, repo) + "/issues";
    let url = format!("{issues}/comments/{}", comment.id);
    let mut tally = json!({"url": format!("{url}/reactions"), "total_count": comment.reactions.len()});
    for content in REACTIONS {
        tally[content] = comment.reactions.iter().filter(|reaction| reaction.content == content).count().into();
    }
    let object = json!({
        "body": comment.body, "user": shapes::user(call, &comment.author), "author_association": "CONTRIBUTOR",
        "issue_url": format!("{issues}/{}", comment.issue), "reactions": tally,
        "html_url": format!("{}#issuecomment-{}", page_url(repo, comment.issue), comment.id),
        "created_at": stamp(comment.created_at), "updated_at": stamp(comment.updated_at),
    });
    node(comment.id, &url, "", object)
}

fn reaction_json(call: &Call, reaction: &Reaction) -> Value {
    json!({
        "id": reaction.id, "node_id": format!("N_{}", reaction.id), "content": reaction.content,
        "user": shapes::user(call, &reaction.author), "created_at": stamp(reaction.created_at),
    })
}
