//! The repository, its commits and branches, and who may write to it.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::api::{Api, Keep};
use super::wire::{User, refusal};
use crate::http::{Error, Result, optional};
use crate::model::{Commit, Repo, RepoName, Sha, Time};

/// GitHub lists no more files than this in a comparison.
const COMPARED_FILES: usize = 300;

#[derive(Serialize, Deserialize)]
struct WireRepo {
    id: i64,
    full_name: RepoName,
    default_branch: String,
    private: bool,
    html_url: String,
}

#[derive(Serialize, Deserialize)]
struct Named {
    sha: Sha,
}

#[derive(Serialize, Deserialize)]
struct WireCommit {
    sha: Sha,
    parents: Vec<Named>,
    author: Option<User>,
    commit: GitCommit,
}

#[derive(Serialize, Deserialize)]
struct GitCommit {
    message: String,
    committer: Option<Dated>,
}

#[derive(Serialize, Deserialize)]
struct Dated {
    date: Time,
}

#[derive(Serialize, Deserialize)]
pub(super) struct WireFile {
    filename: String,
    previous_filename: Option<String>,
    sha: Option<String>,
    patch: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct WireComparison {
    merge_base_commit: Named,
    #[serde(default)]
    files: Vec<WireFile>,
}

/// What a change does.
pub struct Diff {
    /// A renamed file is here under both names.
    pub files: Vec<String>,
    /// Equal across pure rebases.
    pub patch: String,
}

impl Diff {
    pub(super) fn of(mut files: Vec<WireFile>) -> Self {
        files.sort_by(|a, b| a.filename.cmp(&b.filename));
        let mut hash = Sha256::new();
        for file in &files {
            // Context lines and line numbers move with the base. A binary or huge file has only its blob's id.
            let changes = file.patch.iter().flat_map(|patch| patch.lines()).filter(|line| line.starts_with(['+', '-']));
            let blob = file.sha.as_deref().filter(|_| file.patch.is_none());
            for part in [file.filename.as_str()].into_iter().chain(changes).chain(blob) {
                hash.update(part);
                hash.update([0]);
            }
        }
        let files =
            files.into_iter().flat_map(|file| [Some(file.filename), file.previous_filename]).flatten().collect();
        Self { files, patch: hex::encode(&hash.finalize()[..8]) }
    }
}

pub struct Comparison {
    pub merge_base: Sha,
    /// Absent when GitHub cut the list of files.
    pub diff: Option<Diff>,
}

#[derive(Default)]
pub struct Protection {
    pub protected: bool,
    pub required_checks: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct WireBranch {
    protected: bool,
    protection: Value,
}

impl Api {
    /// The repository under its present name, which later requests then use, and GitHub's id for it.
    pub async fn repository(&mut self) -> Result<(Repo, i64)> {
        let found: Option<WireRepo> = optional(self.get(self.url("", &[]), Keep::Yes).await)?;
        let repo = found
            .ok_or_else(|| Error::NotFound(refusal(format!("repository {}, or the token cannot see it", self.repo))))?;
        self.repo = repo.full_name.clone();
        let site = repo.html_url.strip_suffix(&format!("/{}", repo.full_name)).map(str::to_owned);
        Ok((
            Repo { name: repo.full_name, default_branch: repo.default_branch, private: Some(repo.private), site },
            repo.id,
        ))
    }

    /// The first-parent line of `branch` from `tip` backwards, newest first, up to and with the commit that is `enough`.
    pub async fn commits(
        &self,
        branch: &str,
        tip: &str,
        pages: usize,
        mut enough: impl FnMut(&Commit) -> bool,
    ) -> Result<Vec<Commit>> {
        let (mut listed, mut line, mut wanted) = (Vec::<WireCommit>::new(), Vec::<Commit>::new(), None::<Sha>);
        let keep = if tip == branch { Keep::Yes } else { Keep::No };
        let url = self.url("commits", &[("sha", tip), ("per_page", "100")]);
        let read = self.pages(url, keep, pages, |page: Vec<WireCommit>| {
            listed.extend(page);
            // The list also holds the commits of merged branches, which never were this branch's tip.
            while let Some(index) = listed.iter().position(|it| wanted.as_ref().is_none_or(|sha| *sha == it.sha)) {
                let wire = listed.remove(index);
                let commit = Commit {
                    sha: wire.sha,
                    branch: branch.to_owned(),
                    at: wire.commit.committer.map(|committer| committer.date).unwrap_or_default(),
                    parent: wire.parents.into_iter().next().map(|parent| parent.sha),
                    author: wire.author.map(|user| user.login).filter(|login| !login.is_empty()),
                    message: wire.commit.message,
                };
                wanted.clone_from(&commit.parent);
                let is_last = enough(&commit) || wanted.is_none();
                line.push(commit);
                if is_last {
                    return false;
                }
            }
            true
        });
        match read.await {
            // An empty repository is a conflict, and a deleted branch is not found.
            Err(Error::NotFound(_)) => Ok(line),
            Err(Error::Refused(why)) if why.says("is empty") => Ok(line),
            result => result.map(|_| line),
        }
    }

    /// Nothing if the two have no commit in common, or one is gone.
    pub async fn compare(&self, base: &str, head: &str) -> Result<Option<Comparison>> {
        let url = self.url(&format!("compare/{base}...{head}"), &[("per_page", "1")]);
        Ok(optional(self.get(url, Keep::No).await)?.map(|wire: WireComparison| Comparison {
            merge_base: wire.merge_base_commit.sha,
            diff: (wire.files.len() < COMPARED_FILES).then(|| Diff::of(wire.files)),
        }))
    }

    /// From both the classic protection and the rulesets.
    pub async fn protection(&self, branch: &str) -> Result<Protection> {
        let classic = optional(self.get(self.url(&format!("branches/{branch}"), &[]), Keep::Yes).await)?;
        let classic: WireBranch = classic.unwrap_or_default();
        let url = self.url(&format!("rules/branches/{branch}"), &[("per_page", "100")]);
        let rules: Vec<Value> = match self.list(url, Keep::Yes, |page| page).await {
            // Plans and servers without rulesets refuse the question.
            Err(error) if error.is_denied() => Vec::new(),
            rules => rules?,
        };
        let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
        let demanded = &classic.protection["required_status_checks"];
        let enforced = if demanded["enforcement_level"] == "off" { Vec::new() } else { items(&demanded["contexts"]) };
        let by_rules = rules.iter().flat_map(|rule| items(&rule["parameters"]["required_status_checks"]));
        let names = enforced.into_iter().chain(by_rules.map(|check| check["context"].clone()));
        let mut required_checks: Vec<String> = names.filter_map(|name| Some(name.as_str()?.to_owned())).collect();
        required_checks.sort();
        required_checks.dedup();
        Ok(Protection { protected: classic.protected, required_checks })
    }

    pub async fn can_write(&self, login: &str) -> Result<bool> {
        #[derive(Serialize, Deserialize)]
        struct Rights {
            permission: String,
        }
        let rights = optional(self.get(self.url(&format!("collaborators/{login}/permission"), &[]), Keep::No).await)?;
        Ok(rights.is_some_and(|rights: Rights| matches!(rights.permission.as_str(), "admin" | "maintain" | "write")))
    }
}
