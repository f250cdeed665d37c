//! What `git` and `gh` know about where the user is.

use std::process::{Command, Stdio};

use url::Url;

use crate::model::{RepoName, Sha};

fn ask(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program).args(arguments).stdin(Stdio::null()).stderr(Stdio::null()).output().ok()?;
    let answer = String::from_utf8(output.stdout).ok().filter(|_| output.status.success())?;
    Some(answer.trim().to_owned()).filter(|answer| !answer.is_empty())
}

/// From an address like `git@HOST:OWNER/REPO.git` or `https://HOST/OWNER/REPO`. A local path names none.
fn remote(name: &str) -> Option<RepoName> {
    let address = ask("git", &["config", "--get", &format!("remote.{name}.url")])
        .filter(|it| it.contains(':') && !it.starts_with("file:"))?;
    let mut parts = address.trim_end_matches('/').trim_end_matches(".git").rsplit(['/', ':']);
    let (repo, owner) = (parts.next()?, parts.next()?);
    format!("{owner}/{repo}").parse().ok()
}

/// The repository that pull requests go to, which in a fork's checkout is not the fork.
pub fn repo() -> Option<RepoName> {
    remote("upstream").or_else(|| remote("origin")).or_else(|| remote(ask("git", &["remote"])?.lines().next()?))
}

pub struct Branch {
    /// Its name on the remote.
    pub name: String,
    /// The owners of the repositories that it may have been pushed to, the likeliest first.
    pub owners: Vec<String>,
}

pub fn branch() -> Option<Branch> {
    let local = ask("git", &["symbolic-ref", "--short", "HEAD"])?;
    let setting = |key: &str| ask("git", &["config", "--get", &format!("branch.{local}.{key}")]);
    let remotes = [setting("pushRemote"), setting("remote"), Some("origin".to_owned())];
    let mut owners: Vec<String> = remotes
        .iter()
        .flatten()
        .filter_map(|name| Some(remote(name)?.as_str().split('/').next()?.to_owned()))
        .collect();
    owners.dedup();
    Some(Branch { name: local, owners })
}

pub fn head() -> Option<Sha> {
    ask("git", &["rev-parse", "HEAD"])?.parse().ok()
}

/// What was merged, if HEAD is a merge. A shallow clone still has its id.
pub fn merged_head() -> Option<Sha> {
    let commit = ask("git", &["cat-file", "commit", "HEAD"])?;
    commit
        .lines()
        .take_while(|line| !line.is_empty())
        .filter_map(|line| line.strip_prefix("parent "))
        .nth(1)?
        .parse()
        .ok()
}

/// `gh`'s token for the site behind this API, and never another site's.
pub fn gh_token(api: &Url) -> Option<String> {
    let host = api.host_str()?;
    ask("gh", &["auth", "token", "--hostname", host.strip_prefix("api.").unwrap_or(host)])
}
