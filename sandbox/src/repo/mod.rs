//! One repository's state, and the methods that change it as people and CI would.
//!
//! Fields are public to read. Change them through the methods, which keep the indexes and queue the webhooks.
//! Each kind of id has its own series, so what a client writes never shifts the id of a commit, run or job.

mod checks;
mod git;
mod issues;
mod pulls;
mod runs;
mod webhooks;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::json;

use super::world::Clock;
pub use checks::{Annotation, Check, Status, Suite};
pub use git::{Change, Commit, File};
pub use issues::{Comment, Issue, Reaction};
pub use pulls::{Pr, Pull};
pub use runs::{Artifact, Execution, Run, Workflow};
pub use webhooks::Delivery;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Series {
    Commit,
    Run,
    Job,
    Artifact,
    Suite,
    Check,
    Status,
    Comment,
    Reaction,
    Delivery,
}

pub struct Repo {
    pub id: u64,
    /// `OWNER/NAME`.
    pub name: String,
    pub former_names: Vec<String>,
    pub private: bool,
    /// It shows only in the lists of repositories.
    pub archived: bool,
    pub app_installed: bool,
    pub default_branch: String,
    /// Login to role: `admin`, `maintain`, `write`, `triage` or `read`.
    pub roles: HashMap<String, String>,
    /// Branch to the checks that classic protection requires.
    pub classic_checks: HashMap<String, Vec<String>>,
    /// Branch to the checks that a ruleset requires.
    pub ruleset_checks: HashMap<String, Vec<String>>,
    /// The branches that are merged into only through a queue.
    pub merge_queues: BTreeSet<String>,
    /// A ruleset about names covers every branch, which makes each `protected`.
    pub has_naming_rule: bool,
    /// The numbers of the issues that were deleted or transferred.
    pub deleted_issues: BTreeSet<u64>,
    /// Merges in the background, each with its pull request and how it ended.
    pub async_merges: Vec<(u64, &'static str)>,
    /// Comparing commits and listing a pull request's files take too long, on every try.
    pub slow_diffs: bool,
    pub has_issues: bool,
    /// Each workflow's present name, by its path.
    pub workflows: BTreeMap<String, String>,
    /// The files of the default branch that a client may read, by path.
    pub contents: HashMap<String, String>,
    pub branches: BTreeMap<String, String>,
    pub commits: HashMap<String, Commit>,
    /// Issues and pull requests alike, by number.
    pub issues: BTreeMap<u64, Issue>,
    pub pulls: BTreeMap<u64, Pull>,
    pub comments: BTreeMap<u64, Comment>,
    pub runs: HashMap<u64, Run>,
    pub jobs: HashMap<u64, Execution>,
    pub artifacts: HashMap<u64, Artifact>,
    pub suites: HashMap<u64, Suite>,
    pub checks: BTreeMap<u64, Check>,
    /// Whether changes queue deliveries. Switch it off to build a large world quickly.
    pub webhooks: bool,
    pub deliveries: Vec<Delivery>,
    pub(super) runs_by_creation: BTreeSet<(i64, u64)>,
    pub(super) unfinished_runs: BTreeSet<(i64, u64)>,
    pub(super) pinned_time: Option<i64>,
    last_ids: HashMap<Series, u64>,
    clock: Clock,
}

impl Repo {
    pub(super) fn new(id: u64, name: &str, clock: Clock) -> Self {
        Self {
            id,
            name: name.to_owned(),
            former_names: Vec::new(),
            private: false,
            archived: false,
            app_installed: true,
            default_branch: "main".into(),
            roles: HashMap::new(),
            classic_checks: HashMap::new(),
            ruleset_checks: HashMap::new(),
            merge_queues: BTreeSet::new(),
            has_naming_rule: false,
            deleted_issues: BTreeSet::new(),
            async_merges: Vec::new(),
            slow_diffs: false,
            has_issues: true,
            workflows: BTreeMap::new(),
            contents: HashMap::new(),
            branches: BTreeMap::new(),
            commits: HashMap::new(),
            issues: BTreeMap::new(),
            pulls: BTreeMap::new(),
            comments: BTreeMap::new(),
            runs: HashMap::new(),
            jobs: HashMap::new(),
            artifacts: HashMap::new(),
            suites: HashMap::new(),
            checks: BTreeMap::new(),
            webhooks: true,
            deliveries: Vec::new(),
            runs_by_creation: BTreeSet::new(),
            unfinished_runs: BTreeSet::new(),
            pinned_time: None,
            last_ids: HashMap::new(),
            clock,
        }
    }

    pub(super) fn is_visible_to(&self, kind: crate::access::Kind) -> bool {
        use crate::access::Kind;
        match kind {
            Kind::Anonymous | Kind::ReadOnly => !self.private,
            Kind::Installation => !self.private || self.app_installed,
            _ => true,
        }
    }

    /// Dates all further changes at `time`, until [`Repo::live`]. Requests always go by the clock.
    pub fn at(&mut self, time: i64) -> &mut Self {
        self.pinned_time = Some(time);
        self
    }

    /// Dates further changes by the clock again.
    pub fn live(&mut self) -> &mut Self {
        self.pinned_time = None;
        self
    }

    pub fn now(&self) -> i64 {
        self.pinned_time.unwrap_or_else(|| (self.clock)())
    }

    pub fn owner(&self) -> &str {
        self.name.split('/').next().unwrap_or_default()
    }

    /// The old name redirects from now on.
    pub fn rename(&mut self, name: &str) {
        self.former_names.push(std::mem::replace(&mut self.name, name.to_owned()));
        self.deliver("repository", |_| json!({"action": "renamed"}));
    }

    pub fn grant(&mut self, login: &str, role: &str) {
        self.roles.insert(login.to_owned(), role.to_owned());
    }

    pub fn require_classic(&mut self, branch: &str, checks: &[&str]) {
        self.classic_checks.insert(branch.to_owned(), owned(checks));
    }

    pub fn require_by_ruleset(&mut self, branch: &str, checks: &[&str]) {
        self.ruleset_checks.insert(branch.to_owned(), owned(checks));
    }

    /// Ids exceed 32 bits, and are distinct across series and repositories.
    fn next_id(&mut self, series: Series) -> u64 {
        let first = (series as u64 + 1) * 10_000_000_000 + self.id * 100_000_000;
        let last = self.last_ids.entry(series).or_insert(first);
        *last += 1;
        *last
    }
}

fn owned(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|&text| text.to_owned()).collect()
}
