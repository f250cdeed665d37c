//! The endpoint that lists workflows. A workflow is its file; its name can change.

use serde_json::json;

use super::exchange::{Call, Outcome, Refusal, not_found};
use super::shapes::{self, LONG_AGO, node};
use crate::repo::Repo;

pub fn list(repo: &Repo, call: &Call) -> Outcome {
    let all: Vec<_> = repo.workflows.iter().collect();
    let reply = call.page(&all, |(path, name)| {
        let object = json!({
            "name": name, "path": path, "state": "active", "created_at": LONG_AGO, "updated_at": LONG_AGO,
            "html_url": format!("{}/blob/{}/{path}", shapes::web_url(repo), repo.default_branch),
        });
        let id = shapes::id_of(path);
        node(id, &format!("{}/actions/workflows/{id}", shapes::api_url(call, repo)), "badge", object)
    });
    Ok(reply.counted("workflows", all.len()))
}

/// By its id or its file's name.
pub fn path_of<'a>(repo: &'a Repo, id: &str) -> Result<&'a str, Refusal> {
    let is_it = |path: &&String| id.parse() == Ok(shapes::id_of(path)) || path.rsplit('/').next() == Some(id);
    repo.workflows.keys().find(is_it).map(String::as_str).ok_or_else(not_found)
}
