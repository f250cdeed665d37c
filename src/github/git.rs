//! The repository, its commits and branches, and who may write to it.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use url::Url;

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
    has_issues: Option<bool>,
}

pub struct RepoInfo {
    pub repo: Repo,
    /// GitHub's id, which outlasts a rename.
    pub id: i64,
    pub has_issues: bool,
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
    date: Option<Time>,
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

/// A diff that takes too long is refused on every try, and is then simply not known.
pub(super) fn diff_if_any<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(Error::Refused(_)) => Ok(None),
        answer => optional(answer),
    }
}

pub struct CommitComparison {
    pub merge_base: Sha,
    /// Absent when GitHub cut the list of files, or gave none.
    pub diff: Option<Diff>,
}

#[derive(Clone, Default)]
pub struct Protection {
    /// Changes reach it by pull request. GitHub's `protected` is also true under a rule about names.
    pub is_lasting: bool,
    pub has_merge_queue: bool,
    /// Classic protection may have a merge queue too, which the API does not tell.
    pub has_classic: bool,
    pub required_checks: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct WireBranch {
    protected: bool,
    protection: Value,
}

pub struct CommitWalk<'a> {
    api: &'a Api,
    branch: &'a str,
    keep: Keep,
    next: Option<Url>,
    /// Those that have been listed and have not turned up on the line.
    listed: Vec<WireCommit>,
    /// The parent of the last commit given.
    wanted: Option<Sha>,
}

impl CommitWalk<'_> {
    /// The part of the line that one more request shows, newest first. Nothing after its end.
    pub async fn next_page(&mut self) -> Result<Option<Vec<Commit>>> {
        let Some(url) = self.next.take() else { return Ok(None) };
        let page = match self.api.page::<Vec<WireCommit>>(url, self.keep).await {
            // An empty repository is a conflict, and a deleted branch is not found.
            Err(Error::NotFound(_)) => return Ok(None),
            Err(Error::Refused(why)) if why.says("is empty") => return Ok(None),
            page => page?,
        };
        self.listed.extend(page.value);
        let mut line = Vec::new();
        // The list also holds the commits of merged branches, which never were this branch's tip.
        while let Some(index) = self.listed.iter().position(|it| self.wanted.as_ref().is_none_or(|sha| *sha == it.sha))
        {
            let wire = self.listed.remove(index);
            self.wanted = wire.parents.into_iter().next().map(|parent| parent.sha);
            line.push(Commit {
                pr: None,
                files: None,
                sha: wire.sha,
                branch: self.branch.to_owned(),
                at: wire.commit.committer.and_then(|committer| committer.date).unwrap_or_default(),
                parent: self.wanted.clone(),
                author: wire.author.map(|user| user.login).filter(|login| !login.is_empty()),
                message: wire.commit.message,
            });
            if self.wanted.is_none() {
                return Ok(Some(line));
            }
        }
        self.next = page.next;
        Ok(Some(line))
    }
}

impl Api {
    /// The repository under its present name, which later requests then use.
    pub async fn repository(&mut self) -> Result<RepoInfo> {
        let found: Option<WireRepo> = optional(self.get(self.url("", &[]), Keep::Yes).await)?;
        let repo = found
            .ok_or_else(|| Error::NotFound(refusal(format!("repository {}, or the token cannot see it", self.repo))))?;
        self.repo = repo.full_name.clone();
        let site = repo.html_url.strip_suffix(&format!("/{}", repo.full_name)).map(str::to_owned);
        Ok(RepoInfo {
            repo: Repo { name: repo.full_name, default_branch: repo.default_branch, private: Some(repo.private), site },
            id: repo.id,
            has_issues: repo.has_issues != Some(false),
        })
    }

    /// The first-parent line of `branch` from `tip` backwards.
    pub fn walk_commits<'a>(&'a self, branch: &'a str, tip: &str) -> CommitWalk<'a> {
        let next = Some(self.url("commits", &[("sha", tip), ("per_page", "100")]));
        let keep = if tip == branch { Keep::Yes } else { Keep::No };
        CommitWalk { api: self, branch, keep, next, listed: Vec::new(), wanted: None }
    }

    /// Nothing if the two have no commit in common, one is gone, or the diff takes GitHub too long.
    pub async fn compare(&self, base: &str, head: &str) -> Result<Option<CommitComparison>> {
        let url = self.url(&format!("compare/{base}...{head}"), &[("per_page", "1")]);
        Ok(diff_if_any(self.get(url, Keep::No).await)?.map(|wire: WireComparison| CommitComparison {
            merge_base: wire.merge_base_commit.sha,
            diff: (1..COMPARED_FILES).contains(&wire.files.len()).then(|| Diff::of(wire.files)),
        }))
    }

    /// From both the classic protection and the rulesets.
    pub async fn protection(&self, branch: &str) -> Result<Protection> {
        let rules = async {
            let mut url = self.url("rules/branches", &[("per_page", "100")]);
            // As one segment, since a bare slash in the name may lead to a 404 that looks like no rules.
            if let Ok(mut path) = url.path_segments_mut() {
                path.push(branch);
            }
            match self.list(url, Keep::Yes, |page: Vec<Value>| page).await {
                // A server without rulesets, and a plan without them, which says so.
                Err(Error::NotFound(_)) => Ok(None),
                Err(Error::Forbidden(why)) if why.says("Upgrade to GitHub") => Ok(Some(Vec::new())),
                rules => rules.map(Some),
            }
        };
        let classic = self.get::<WireBranch>(self.url(&format!("branches/{branch}"), &[]), Keep::Yes);
        let (classic, rules) = tokio::try_join!(classic, rules)?;
        let has_classic = classic.protection["enabled"] == true;
        // What protects it must then be a ruleset.
        if rules.is_none() && classic.protected && !has_classic {
            return Err(Error::NotFound(refusal(format!("rules for the protected branch {branch}"))));
        }
        let rules = rules.unwrap_or_default();
        let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
        let demanded = &classic.protection["required_status_checks"];
        let enforced = if demanded["enforcement_level"] == "off" { Vec::new() } else { items(&demanded["contexts"]) };
        let by_rules = rules.iter().flat_map(|rule| items(&rule["parameters"]["required_status_checks"]));
        let names = enforced.into_iter().chain(by_rules.map(|check| check["context"].clone()));
        let mut required_checks: Vec<String> = names.filter_map(|name| Some(name.as_str()?.to_owned())).collect();
        required_checks.sort();
        required_checks.dedup();
        let has_rule = |kind: &str| rules.iter().any(|rule| rule["type"] == kind);
        let is_lasting =
            has_classic || ["pull_request", "required_status_checks", "merge_queue"].into_iter().any(has_rule);
        Ok(Protection { is_lasting, has_merge_queue: has_rule("merge_queue"), has_classic, required_checks })
    }

    /// The first 300 paths that a commit changes; none if its diff takes too long.
    pub async fn commit_files(&self, sha: &Sha) -> Result<Vec<String>> {
        #[derive(Serialize, Deserialize)]
        struct Changed {
            #[serde(default)]
            files: Vec<WireFile>,
        }
        let found = diff_if_any(self.get::<Changed>(self.url(&format!("commits/{sha}"), &[]), Keep::No).await)?;
        Ok(found.map(|it| Diff::of(it.files).files).unwrap_or_default())
    }

    /// The login of a commit's author, if GitHub knows one.
    pub async fn commit_author(&self, sha: &Sha) -> Result<Option<String>> {
        #[derive(Serialize, Deserialize)]
        struct Authored {
            author: Option<User>,
        }
        let commit: Authored = self.get(self.url(&format!("commits/{sha}"), &[("per_page", "1")]), Keep::No).await?;
        Ok(commit.author.map(|user| user.login))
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

impl Api {
    /// The paths of all files on a branch; none if there are more than GitHub lists.
    pub async fn files_on(&self, branch: &str) -> Result<Vec<String>> {
        #[derive(Serialize, Deserialize)]
        struct Tree {
            tree: Vec<Node>,
            truncated: bool,
        }
        #[derive(Serialize, Deserialize)]
        struct Node {
            path: String,
            r#type: String,
        }
        let url = self.url(&format!("git/trees/{branch}"), &[("recursive", "1")]);
        let tree = optional(self.get::<Tree>(url, Keep::No).await)?.filter(|tree| !tree.truncated);
        Ok(tree.into_iter().flat_map(|it| it.tree).filter(|node| node.r#type == "blob").map(|node| node.path).collect())
    }
}
