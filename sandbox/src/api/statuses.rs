//! Endpoints for commit statuses. Check runs never count towards them.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::exchange::{Call, Outcome, Reply, invalid, not_found};
use super::git;
use super::shapes::{self, node};
use crate::access::Kind;
use crate::job_output::stamp;
use crate::repo::{Repo, Status};

const MAX_DESCRIPTION_CHARS: usize = 140;
const MAX_PER_CONTEXT: usize = 1000;

pub fn combined(repo: &Repo, call: &Call, name: &str) -> Outcome {
    let commit = repo.resolve(name).ok_or_else(not_found)?;
    let mut contexts = HashSet::new();
    let latest: Vec<_> = commit.statuses.iter().rev().filter(|status| contexts.insert(&status.context)).collect();
    let any = |state: &str| latest.iter().any(|status| status.state == state);
    let state = if any("failure") || any("error") {
        "failure"
    } else if any("pending") || latest.is_empty() {
        "pending"
    } else {
        "success"
    };
    let mut reply = call.page(&latest, |status| status_json(call, status)).counted("statuses", latest.len());
    if let Some(body) = &mut reply.body {
        (body["state"], body["sha"], body["url"]) = (json!(state), json!(commit.sha), json!(call.canonical));
        body["commit_url"] = format!("{}/commits/{}", shapes::api_url(call, repo), commit.sha).into();
        body["repository"] = shapes::repository(call, repo, None);
    }
    Ok(reply)
}

pub fn history(repo: &Repo, call: &Call, name: &str) -> Outcome {
    let newest_first: Vec<_> = repo.resolve(name).ok_or_else(not_found)?.statuses.iter().rev().collect();
    Ok(call.page(&newest_first, |status| with_creator(call, status)))
}

pub fn create(repo: &mut Repo, call: &Call, sha: &str) -> Outcome {
    call.deny(&[Kind::ReadOnly])?;
    let commit = git::find(repo, sha)?;
    let status = Status {
        context: call.field("context").unwrap_or_else(|| "default".into()),
        state: call.required_field("state")?,
        description: call.field("description"),
        target_url: call.field("target_url"),
        creator: call.caller.login.clone(),
        ..Status::default()
    };
    if !["error", "failure", "pending", "success"].contains(&status.state.as_str()) {
        return Err(invalid("state is not included in the list"));
    }
    if status.description.as_ref().is_some_and(|text| text.chars().count() > MAX_DESCRIPTION_CHARS) {
        return Err(invalid("description is too long (maximum is 140 characters)"));
    }
    if commit.statuses.iter().filter(|known| known.context == status.context).count() >= MAX_PER_CONTEXT {
        return Err(invalid("This SHA and context has reached the maximum number of statuses."));
    }
    let status = repo.add_status(&commit.sha.clone(), status);
    Ok(Reply::created(with_creator(call, &status)))
}

/// The combined status does not say who reported.
fn status_json(call: &Call, status: &Status) -> Value {
    let object = json!({
        "context": status.context, "state": status.state, "description": status.description,
        "target_url": status.target_url, "avatar_url": null,
        "created_at": stamp(status.created_at), "updated_at": stamp(status.created_at),
    });
    node(status.id, &call.canonical, "", object)
}

fn with_creator(call: &Call, status: &Status) -> Value {
    shapes::fill(status_json(call, status), "creator", shapes::user(call, &status.creator))
}
