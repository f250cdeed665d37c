//! Pull requests. Title, body, labels and state live in the [`Issue`](super::Issue) of the same number.

use serde_json::json;

use super::{Change, File, Repo, owned};

#[derive(Clone, Debug)]
pub struct Pull {
    pub number: u64,
    pub head: String,
    pub branch: String,
    pub target: String,
    /// What GitHub reports as `base.sha`. It lags: only opening and force-pushing move it.
    pub base: String,
    /// The fork's `OWNER/NAME`.
    pub fork: Option<String>,
    /// For a layer of one of GitHub's own stacks: the branch under them all.
    pub stack_base: Option<String>,
    pub draft: bool,
    pub merge_commit: Option<String>,
    /// Merging is a 405 with this message.
    pub merge_refusal: Option<String>,
}

/// A pull request to open. A bare title converts into one.
#[derive(Clone, Debug)]
pub struct Pr {
    change: Change,
    body: String,
    labels: Vec<String>,
    branch: Option<String>,
    target: Option<String>,
    below: Option<u64>,
    start: Option<String>,
    fork: bool,
    draft: bool,
}

impl Pr {
    /// By `dev-1`, from the tip of the default branch, changing `src/change.txt`.
    pub fn new(title: &str) -> Self {
        Self {
            change: Change::new(title),
            body: String::new(),
            labels: Vec::new(),
            branch: None,
            target: None,
            below: None,
            start: None,
            fork: false,
            draft: false,
        }
    }

    pub fn by(self, author: &str) -> Self {
        Self { change: self.change.by(author), ..self }
    }

    pub fn files(self, paths: &[&str]) -> Self {
        Self { change: self.change.files(paths), ..self }
    }

    pub fn patch(self, path: &str, patch: Option<&str>) -> Self {
        Self { change: self.change.patch(path, patch), ..self }
    }

    pub fn body(self, body: &str) -> Self {
        Self { body: body.to_owned(), ..self }
    }

    pub fn labels(self, labels: &[&str]) -> Self {
        Self { labels: owned(labels), ..self }
    }

    pub fn branch(self, branch: &str) -> Self {
        Self { branch: Some(branch.to_owned()), ..self }
    }

    pub fn target(self, branch: &str) -> Self {
        Self { target: Some(branch.to_owned()), ..self }
    }

    /// Targets the branch of another pull request: a plain stack.
    pub fn on_top_of(self, number: u64) -> Self {
        Self { below: Some(number), ..self }
    }

    /// Branches off an older commit, so that the merge base is not the base that CI tests.
    pub fn branched_at(self, sha: &str) -> Self {
        Self { start: Some(sha.to_owned()), ..self }
    }

    /// Comes from the author's fork, by default from a branch named like the default one.
    pub fn fork(self) -> Self {
        Self { fork: true, ..self }
    }

    pub fn draft(self) -> Self {
        Self { draft: true, ..self }
    }

    fn author(&self) -> String {
        self.change.author.clone().unwrap_or_else(|| "dev-1".into())
    }
}

impl From<&str> for Pr {
    fn from(title: &str) -> Self {
        Self::new(title)
    }
}

impl Repo {
    /// Opens a pull request and gives its number. A missing target branch is created.
    pub fn open(&mut self, pr: impl Into<Pr>) -> u64 {
        let pr = pr.into();
        let author = pr.author();
        let below = pr.below.map(|number| self.pulls[&number].branch.clone());
        let target = below.or(pr.target).unwrap_or_else(|| self.default_branch.clone());
        let base = self.tip_or_first_commit(&target);
        let number = self.add_issue(&author, &pr.change.message, &pr.body, pr.labels);
        let usual_branch = if pr.fork { self.default_branch.clone() } else { format!("change-{number}") };
        let start = pr.start.unwrap_or_else(|| base.clone());
        let pull = Pull {
            number,
            head: start.clone(),
            branch: pr.branch.unwrap_or(usual_branch),
            target,
            base,
            fork: pr.fork.then(|| self.name.replacen(self.owner(), &author, 1)),
            draft: pr.draft,
            stack_base: None,
            merge_commit: None,
            merge_refusal: None,
        };
        self.pulls.insert(number, pull);
        let change = if pr.change.files.is_empty() { pr.change.files(&["src/change.txt"]) } else { pr.change };
        self.set_head(number, start, change);
        self.announce(number, "opened");
        number
    }

    /// Opens another pull request from the branch of this one, into `target`.
    pub fn open_again(&mut self, number: u64, target: &str) -> u64 {
        let issue = self.issues[&number].clone();
        let again = self.add_issue(&issue.author, &issue.title, "", Vec::new());
        let pull =
            Pull { number: again, target: target.to_owned(), base: self.tip(target), ..self.pulls[&number].clone() };
        self.pulls.insert(again, pull);
        self.announce(again, "opened");
        again
    }

    /// Opens a ghstack, bottom first. Each entry targets a branch of its own that holds the changes below it.
    pub fn ghstack(&mut self, stack: impl IntoIterator<Item = Pr>) -> Vec<u64> {
        let trunk = self.tip_or_first_commit(&self.default_branch.clone());
        let (mut numbers, mut below) = (Vec::new(), Vec::new());
        for pr in stack {
            let prefix = format!("gh/{}/{}", pr.author(), self.issues.len() + 1);
            let target = format!("{prefix}/base");
            let base = if below.is_empty() {
                trunk.clone()
            } else {
                let change = Change { files: below.clone(), ..Change::new("Update base\n\n[ghstack-poisoned]") };
                self.add_commit(Some(trunk.clone()), &target, change)
            };
            self.move_branch(&target, &base);
            let number = self.open(pr.target(&target).branch(&format!("{prefix}/head")));
            below.extend(self.files_of(number));
            numbers.push(number);
        }
        for &own in &numbers {
            let entry = |&number: &u64| format!("* {}#{number}\n", if number == own { "__->__ " } else { "" });
            let list: String = numbers.iter().rev().map(entry).collect();
            let heading = "Stack from [ghstack](https://github.example/ghstack) (oldest at bottom):";
            self.issue_mut(own).body.insert_str(0, &format!("{heading}\n{list}\n"));
        }
        numbers
    }

    pub fn head(&self, number: u64) -> String {
        self.pulls[&number].head.clone()
    }

    /// Adds a commit and gives the new head. A change without files edits the pull request's files again.
    pub fn push(&mut self, number: u64, change: impl Into<Change>) -> String {
        let change = self.with_files(number, change.into());
        let head = self.set_head(number, self.head(number), change);
        self.announce(number, "synchronize");
        head
    }

    /// Replaces all commits by one on the target's tip, and gives the new head.
    pub fn force_push(&mut self, number: u64, change: impl Into<Change>) -> String {
        let change = self.with_files(number, change.into());
        let base = self.tip(&self.pulls[&number].target);
        self.pull_mut(number).base.clone_from(&base);
        let head = self.set_head(number, base, change);
        self.announce(number, "synchronize");
        head
    }

    /// A force-push that leaves the diff exactly as it was.
    pub fn rebase(&mut self, number: u64) -> String {
        self.force_push(number, self.squashed(number))
    }

    /// Squashes the pull request onto its target, closes it and gives the new commit.
    pub fn merge(&mut self, number: u64) -> String {
        let sha = self.commit(&self.pulls[&number].target.clone(), self.squashed(number));
        self.commit_mut(&sha).pull = Some(number);
        self.pull_mut(number).merge_commit = Some(sha.clone());
        self.close(number);
        sha
    }

    pub fn refuse_merge(&mut self, number: u64, reason: &str) {
        self.pull_mut(number).merge_refusal = Some(reason.to_owned());
    }

    /// Puts the pull request in the merge queue and gives the queue's commit. Runs on it are `merge_group` runs.
    pub fn enqueue(&mut self, number: u64) -> String {
        let target = &self.pulls[&number].target;
        let base = self.tip(target);
        let branch = format!("gh-readonly-queue/{target}/pr-{number}-{base}");
        let sha = self.add_commit(Some(base.clone()), &branch, self.squashed(number));
        self.commit_mut(&sha).pull = Some(number);
        self.move_branch(&branch, &sha);
        let group = json!({"head_sha": sha, "head_ref": format!("refs/heads/{branch}"), "base_sha": base});
        self.deliver("merge_group", |_| json!({"action": "checks_requested", "merge_group": group}));
        sha
    }

    pub fn files_of(&self, number: u64) -> Vec<File> {
        let pull = &self.pulls[&number];
        self.diff(&self.commits[&pull.base], &self.commits[&pull.head])
    }

    pub fn pull_mut(&mut self, number: u64) -> &mut Pull {
        self.pulls.get_mut(&number).expect("the pull request exists")
    }

    fn tip_or_first_commit(&mut self, branch: &str) -> String {
        self.branches.get(branch).cloned().unwrap_or_else(|| self.commit(branch, "Start the branch"))
    }

    fn squashed(&self, number: u64) -> Change {
        let issue = &self.issues[&number];
        let message = format!("{} (#{number})", issue.title);
        Change { message, author: Some(issue.author.clone()), files: self.files_of(number) }
    }

    fn with_files(&self, number: u64, change: Change) -> Change {
        if !change.files.is_empty() {
            return change;
        }
        self.files_of(number).iter().fold(change, |change, file| change.files(&[&file.path]))
    }

    fn set_head(&mut self, number: u64, parent: String, mut change: Change) -> String {
        let Pull { branch, target, fork, .. } = self.pulls[&number].clone();
        change.author.get_or_insert_with(|| self.issues[&number].author.clone());
        let sha = self.add_commit(Some(parent), &branch, change);
        let tested_on = self.tip(&target);
        let commit = self.commit_mut(&sha);
        (commit.pull, commit.tested_on) = (Some(number), Some(tested_on));
        self.pull_mut(number).head.clone_from(&sha);
        if fork.is_none() {
            self.move_branch(&branch, &sha);
        }
        sha
    }
}
