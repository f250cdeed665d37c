//! Endpoints that create and edit issues, and the one that serves a file's contents.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::exchange::{Call, Outcome, Refusal, Reply, invalid, not_found, refuse};
use super::issues::{find, issue_json};
use crate::access::Kind;
use crate::repo::Repo;

const MAX_TITLE_CHARS: usize = 256;
const MAX_BODY_CHARS: usize = 65_536;

fn check(repo: &Repo, call: &Call) -> Result<(), Refusal> {
    call.deny(&[Kind::ReadOnly, Kind::Anonymous])?;
    let is_longer = |name, most| call.field(name).is_some_and(|text| text.chars().count() > most);
    if !repo.has_issues {
        Err(refuse(410, "Issues are disabled for this repo"))
    } else if is_longer("title", MAX_TITLE_CHARS) || is_longer("body", MAX_BODY_CHARS) {
        Err(invalid("the title or the body is too long"))
    } else {
        Ok(())
    }
}

fn labels(call: &Call) -> Option<Vec<String>> {
    serde_json::from_value(call.body["labels"].clone()).ok()
}

pub fn create(repo: &mut Repo, call: &Call) -> Outcome {
    check(repo, call)?;
    let (title, body) = (call.required_field("title")?, call.field("body").unwrap_or_default());
    let number = repo.issue_by(&call.caller.login, &title, &body, labels(call).unwrap_or_default());
    Ok(Reply::created(issue_json(repo, call, &repo.issues[&number])))
}

pub fn update(repo: &mut Repo, call: &Call, number: &str) -> Outcome {
    check(repo, call)?;
    let (number, state) = find(repo, number).map(|issue| (issue.number, issue.state()))?;
    match call.field("state").as_deref() {
        Some("closed") if state == "open" => repo.close(number),
        Some("open") if state == "closed" => repo.reopen(number),
        None | Some("open" | "closed") => {}
        Some(_) => return Err(invalid("state is neither open nor closed")),
    }
    repo.edit(number, |issue| {
        issue.title = call.field("title").unwrap_or(issue.title.clone());
        issue.body = call.field("body").unwrap_or(issue.body.clone());
        issue.labels = labels(call).unwrap_or(issue.labels.clone());
    });
    Ok(Reply::ok(issue_json(repo, call, &repo.issues[&number])))
}

/// GitHub breaks the encoded text into lines.
pub fn contents(repo: &Repo, path: &str) -> Outcome {
    let text = repo.contents.get(path).ok_or_else(not_found)?;
    let content: String = text.as_bytes().chunks(45).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
    Ok(Reply::ok(json!({"type": "file", "encoding": "base64", "path": path, "size": text.len(), "content": content})))
}

pub fn tree(repo: &Repo) -> Outcome {
    let sha = "0".repeat(40);
    let files = repo.contents.keys().map(|path| json!({"path": path, "mode": "100644", "type": "blob", "sha": sha}));
    let tree: Vec<_> = files.collect();
    if tree.is_empty() {
        Err(not_found())
    } else {
        Ok(Reply::ok(json!({"sha": sha, "tree": tree, "truncated": false})))
    }
}
