//! JSON for the objects that many answers embed. Each has every field that GitHub's description requires; links that
//! no client follows get a plausible address only.

use serde_json::{Value, json};

use super::exchange::Call;
use crate::access::{APP_ID, APP_SLUG};
use crate::job_output::stamp;
use crate::repo::{Commit, File, Repo};

pub const WEB: &str = "https://github.example";
/// The creation time of things whose age does not matter.
pub const LONG_AGO: &str = "2020-01-01T00:00:00Z";

const USER_LINKS: &str = "avatar events followers following gists organizations received_events repos starred \
    subscriptions";
const REPO_LINKS: &str = "archive assignees blobs branches clone collaborators comments commits compare contents \
    contributors deployments downloads events forks git git_commits git_refs git_tags hooks issue_comment issue_events \
    issues keys labels languages merges milestones notifications pulls releases ssh stargazers statuses subscribers \
    subscription svn tags teams trees";
const REPO_COUNTS: &str = "forks forks_count network_count open_issues open_issues_count size stargazers_count \
    subscribers_count watchers watchers_count";
const REPO_FLAGS: &str = "archived disabled has_discussions has_downloads has_pages has_projects has_wiki";

/// Sets each of the space-separated `keys` to `value`.
pub fn fill(mut object: Value, keys: &str, value: impl Into<Value>) -> Value {
    let value = value.into();
    for key in keys.split(' ') {
        object[key] = value.clone();
    }
    object
}

/// Completes an object with its id, node id and address, and a `NAME_url` for each of the space-separated `links`.
pub fn node(id: u64, url: &str, links: &str, mut object: Value) -> Value {
    for name in links.split_whitespace() {
        object[format!("{name}_url")] = format!("{url}/{name}").into();
    }
    object["id"] = id.into();
    object["node_id"] = format!("N_{id}").into();
    object["url"] = url.into();
    object
}

/// A stable id for something that is known by name alone.
pub fn id_of(name: &str) -> u64 {
    name.bytes().fold(7, |id, byte| (id * 131 + u64::from(byte)) % 1_000_000_007)
}

pub fn api_url(call: &Call, repo: &Repo) -> String {
    format!("{}/repos/{}", call.api, repo.name)
}

pub fn web_url(repo: &Repo) -> String {
    format!("{WEB}/{}", repo.name)
}

pub fn user(call: &Call, login: &str) -> Value {
    let kind = if login.ends_with("[bot]") { "Bot" } else { "User" };
    let user = json!({
        "login": login, "type": kind, "site_admin": false, "gravatar_id": "", "html_url": format!("{WEB}/{login}"),
    });
    node(id_of(login), &format!("{}/users/{login}", call.api), USER_LINKS, user)
}

pub fn app(call: &Call, slug: &str) -> Value {
    let id = if slug == APP_SLUG { APP_ID } else { id_of(slug) };
    json!({
        "id": id, "node_id": format!("N_{id}"), "slug": slug, "name": slug, "owner": user(call, "app-maker"),
        "description": null, "external_url": format!("https://{slug}.example"),
        "html_url": format!("{WEB}/apps/{slug}"), "created_at": LONG_AGO, "updated_at": LONG_AGO,
        "permissions": {}, "events": [],
    })
}

/// The repository, or its fork of the given name.
pub fn repository(call: &Call, repo: &Repo, fork: Option<&str>) -> Value {
    let full_name = fork.unwrap_or(&repo.name);
    let (owner, name) = full_name.split_once('/').unwrap_or_default();
    let object = json!({
        "name": name, "full_name": full_name, "owner": user(call, owner), "private": repo.private,
        "fork": fork.is_some(), "default_branch": repo.default_branch, "has_issues": repo.has_issues,
        "html_url": format!("{WEB}/{full_name}"),
    });
    let object = fill(fill(object, REPO_COUNTS, 0), REPO_FLAGS, false);
    let object = fill(object, "description homepage language license mirror_url", Value::Null);
    let object = fill(object, "created_at pushed_at updated_at", LONG_AGO);
    node(fork.map_or(repo.id, id_of), &format!("{}/repos/{full_name}", call.api), REPO_LINKS, object)
}

pub fn labels(call: &Call, repo: &Repo, names: &[String]) -> Value {
    let label = |name: &String| {
        let label = json!({
            "name": name, "description": "", "color": "ededed", "default": false,
            "archived_at": null, "archived_by": null,
        });
        node(id_of(name), &format!("{}/labels/{}", api_url(call, repo), id_of(name)), "", label)
    };
    names.iter().map(label).collect()
}

fn signature(commit: &Commit) -> Value {
    json!({"name": commit.author, "email": format!("{}@mail.example", commit.author), "date": stamp(commit.at)})
}

pub fn commit(call: &Call, repo: &Repo, commit: &Commit) -> Value {
    let url = |sha: &str| format!("{}/commits/{sha}", api_url(call, repo));
    let parents: Vec<_> = commit.parent.iter().map(|sha| json!({"sha": sha, "url": url(sha)})).collect();
    let sha = &commit.sha;
    json!({
        "sha": sha, "node_id": format!("C_{sha}"), "url": url(sha), "comments_url": url(sha) + "/comments",
        "html_url": format!("{}/commit/{sha}", web_url(repo)), "parents": parents,
        "author": user(call, &commit.author), "committer": user(call, &commit.author),
        "commit": {
            "url": url(sha), "message": commit.message, "comment_count": 0, "tree": {"sha": sha, "url": url(sha)},
            "author": signature(commit), "committer": signature(commit),
        },
    })
}

/// The short form of a commit that runs and suites carry.
pub fn head_commit(commit: &Commit) -> Value {
    json!({
        "id": commit.sha, "tree_id": commit.sha, "message": commit.message, "timestamp": stamp(commit.at),
        "author": signature(commit), "committer": signature(commit),
    })
}

pub fn file(repo: &Repo, file: &File) -> Value {
    let count = |sign| file.patch.iter().flat_map(|patch| patch.lines()).filter(|line| line.starts_with(sign)).count();
    let mut object = json!({
        "filename": file.path, "sha": null, "status": "modified",
        "additions": count('+'), "deletions": count('-'), "changes": count('+') + count('-'),
    });
    if let Some(patch) = &file.patch {
        object["patch"] = json!(patch);
    }
    if let Some(previous) = &file.previous_path {
        (object["previous_filename"], object["status"]) = (json!(previous), json!("renamed"));
    }
    fill(object, "blob_url contents_url raw_url", format!("{}/blob/{}", web_url(repo), id_of(&file.path)))
}

/// The `pull_requests` of a run or check: empty for a fork, and always naming the pull request's present head.
pub fn linked_pulls(call: &Call, repo: &Repo, sha: &str) -> Value {
    let pull = repo.commits[sha].pull.map(|number| &repo.pulls[&number]).filter(|pull| {
        repo.commits[sha].tested_on.is_some() && pull.fork.is_none() && repo.issues[&pull.number].closed_at.is_none()
    });
    let Some(pull) = pull else { return json!([]) };
    let url = api_url(call, repo);
    let home = json!({"id": repo.id, "url": url, "name": repo.name.rsplit('/').next()});
    json!([{
        "id": pull_id(repo, pull.number), "number": pull.number, "url": format!("{url}/pulls/{}", pull.number),
        "head": {"ref": pull.branch, "sha": pull.head, "repo": home},
        "base": {"ref": pull.target, "sha": pull.base, "repo": home},
    }])
}

pub fn issue_id(repo: &Repo, number: u64) -> u64 {
    repo.id * 10_000_000 + number
}

/// A pull request's id differs from that of its issue.
pub fn pull_id(repo: &Repo, number: u64) -> u64 {
    issue_id(repo, number) + 5_000_000
}
