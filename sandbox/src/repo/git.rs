//! Commits and branches. Every commit has at most one parent, because merges squash.

use std::collections::BTreeMap;
use std::iter;

use serde_json::json;
use sha2::{Digest, Sha256};

use super::{Repo, Series, Status};

/// An App that opens a check suite on every commit and never runs anything in it.
const IDLE_APP: &str = "idle-app";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    pub path: String,
    pub previous_path: Option<String>,
    /// `None` for a binary or very large file.
    pub patch: Option<String>,
}

/// What a commit is to hold. A bare message converts into one.
#[derive(Clone, Debug)]
pub struct Change {
    pub message: String,
    pub author: Option<String>,
    pub files: Vec<File>,
}

impl Change {
    pub fn new(message: &str) -> Self {
        Self { message: message.to_owned(), author: None, files: Vec::new() }
    }

    pub fn by(self, author: &str) -> Self {
        Self { author: Some(author.to_owned()), ..self }
    }

    /// Touches these paths, with patches made from the message.
    pub fn files(self, paths: &[&str]) -> Self {
        let patch = format!("@@ -1,0 +2 @@\n+# {}", self.message.lines().next().unwrap_or_default());
        paths.iter().fold(self, |change, path| change.patch(path, Some(&patch)))
    }

    pub fn patch(mut self, path: &str, patch: Option<&str>) -> Self {
        self.files.push(File { path: path.to_owned(), previous_path: None, patch: patch.map(str::to_owned) });
        self
    }

    pub fn renames(mut self, from: &str, to: &str) -> Self {
        self.files.push(File { path: to.to_owned(), previous_path: Some(from.to_owned()), patch: None });
        self
    }
}

impl From<&str> for Change {
    fn from(message: &str) -> Self {
        Self::new(message)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Commit {
    pub sha: String,
    pub parent: Option<String>,
    pub author: String,
    pub message: String,
    /// The commit date, which an author can set freely. Suites and runs carry the true time of the push.
    pub at: i64,
    pub files: Vec<File>,
    /// The branch that it was pushed to.
    pub branch: String,
    /// The pull request that it was pushed to, queued for or landed by.
    pub pull: Option<u64>,
    /// For a pull request's head: the tip of its target when it was pushed.
    pub tested_on: Option<String>,
    pub runs: Vec<u64>,
    pub suites: Vec<u64>,
    pub statuses: Vec<Status>,
    depth: usize,
}

impl Repo {
    /// Pushes a commit and gives its SHA. A new branch starts from the default one.
    pub fn commit(&mut self, branch: &str, change: impl Into<Change>) -> String {
        let parent = self.branches.get(branch).or_else(|| self.branches.get(&self.default_branch)).cloned();
        let sha = self.add_commit(parent, branch, change.into());
        self.move_branch(branch, &sha);
        sha
    }

    /// Pushes a commit that undoes `sha` on its branch, with git's usual message.
    pub fn revert(&mut self, sha: &str) -> String {
        let Commit { message, branch, files, .. } = self.commits[sha].clone();
        let subject = message.lines().next().unwrap_or_default();
        let paths: Vec<_> = files.iter().map(|file| file.path.as_str()).collect();
        self.commit(&branch, Change::new(&format!("Revert \"{subject}\"\n\nThis reverts commit {sha}.")).files(&paths))
    }

    /// Points a branch at any commit, as a force-push does.
    pub fn move_branch(&mut self, branch: &str, sha: &str) {
        let before = self.branches.insert(branch.to_owned(), sha.to_owned()).unwrap_or_else(|| "0".repeat(40));
        self.deliver("push", |_| json!({"ref": format!("refs/heads/{branch}"), "before": before, "after": sha}));
    }

    pub fn tip(&self, branch: &str) -> String {
        self.branches[branch].clone()
    }

    /// Finds a commit by its full SHA or by a branch name.
    pub fn resolve(&self, name: &str) -> Option<&Commit> {
        let branch = name.trim_start_matches("refs/").trim_start_matches("heads/");
        self.commits.get(self.branches.get(branch).map_or(name, String::as_str))
    }

    /// The commit and its ancestors, newest first.
    pub fn ancestry<'a>(&'a self, commit: &'a Commit) -> impl Iterator<Item = &'a Commit> {
        iter::successors(Some(commit), |commit| self.parent_of(commit))
    }

    pub fn merge_base<'a>(&'a self, mut one: &'a Commit, mut other: &'a Commit) -> Option<&'a Commit> {
        while one.sha != other.sha {
            if one.depth >= other.depth {
                one = self.parent_of(one)?;
            } else {
                other = self.parent_of(other)?;
            }
        }
        Some(one)
    }

    /// The commits that `head` has and `base` lacks, oldest first.
    pub fn ahead<'a>(&'a self, base: &'a Commit, head: &'a Commit) -> Vec<&'a Commit> {
        let shared = self.merge_base(base, head).map_or(0, |commit| commit.depth);
        let mut commits: Vec<_> = self.ancestry(head).take(head.depth - shared).collect();
        commits.reverse();
        commits
    }

    /// What `head` changes since its merge base with `base`, ordered by path.
    pub fn diff(&self, base: &Commit, head: &Commit) -> Vec<File> {
        let mut files = BTreeMap::<&str, File>::new();
        for file in self.ahead(base, head).into_iter().flat_map(|commit| &commit.files) {
            let append = |known: &mut File| {
                known.patch = known.patch.take().zip(file.patch.as_ref()).map(|(old, new)| format!("{old}\n{new}"));
            };
            files.entry(&file.path).and_modify(append).or_insert_with(|| file.clone());
        }
        files.into_values().collect()
    }

    pub(super) fn add_commit(&mut self, parent: Option<String>, branch: &str, change: Change) -> String {
        let sha = hex::encode(&Sha256::digest(self.next_id(Series::Commit).to_be_bytes())[..20]);
        let commit = Commit {
            sha: sha.clone(),
            depth: parent.as_ref().map_or(0, |parent| self.commits[parent].depth) + 1,
            parent,
            author: change.author.unwrap_or_else(|| "dev-1".into()),
            message: change.message,
            at: self.now(),
            files: change.files,
            branch: branch.to_owned(),
            ..Commit::default()
        };
        self.commits.insert(sha.clone(), commit);
        self.add_suite(&sha, IDLE_APP, None);
        sha
    }

    pub fn commit_mut(&mut self, sha: &str) -> &mut Commit {
        self.commits.get_mut(sha).expect("the commit exists")
    }

    fn parent_of(&self, commit: &Commit) -> Option<&Commit> {
        self.commits.get(commit.parent.as_ref()?)
    }
}
