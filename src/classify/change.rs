//! What the change under test edits, what it says of itself, and whose work is not independent of it.

use std::sync::LazyLock;

use regex::Regex;
use rustc_hash::FxHashSet;

use super::files::ChangedFiles;
use super::reach::{Extent, Reach, is_prose};
use crate::model::directives::name_and_class;
use crate::model::landing::{self, RevertTarget};
use crate::model::{Facts, Failure, FailureKind, Occurrence, Origin, Policy, Results, Time, has_word, words};

static CLOSES: LazyLock<Regex> = LazyLock::new(|| {
    let reference = r"(?:([A-Za-z0-9_.-]+/[A-Za-z0-9_.-]+)?#|https?://[^/ ]+/([^/ ]+/[^/ ]+)/issues/)([0-9]+)";
    Regex::new(&format!(r"(?i-u:\b(?:clos(?:e|es|ed)|fix(?:es|ed)?|resolv(?:e|es|ed))):? +{reference}"))
        .expect("a fixed pattern")
});
const FIX_WORDS: [&str; 12] = [
    "fix", "fixes", "fixed", "hotfix", "deflake", "deflakes", "repair", "repairs", "unbreak", "unbreaks", "mend",
    "mends",
];
/// What a change calls a broken branch, besides its name.
const BREAKAGE_WORDS: [&str; 12] =
    ["trunk", "ci", "build", "builds", "breakage", "broken", "broke", "red", "failing", "tests", "lint", "nightly"];
/// A line of a description claims a fix only if it opens with one.
const CLAIM_WITHIN_WORDS: usize = 3;

pub struct ChangeIndex<'a> {
    facts: &'a Facts,
    changed: ChangedFiles<'a>,
    extent: Extent,
    edits_dependencies: bool,
    closed_issues: FxHashSet<u32>,
    /// The title and the lines of the description in which it says that it fixes something.
    claims: String,
    says_it_fixes_the_branch: bool,
    reverts: Option<RevertTarget>,
}

impl<'a> ChangeIndex<'a> {
    pub fn new(facts: &'a Facts, policy: &Policy) -> Self {
        let pull = facts.change.as_ref().map(|change| &change.pull);
        let (title, body) = pull.map_or(("", ""), |pull| (&pull.title, &pull.body));
        let is_here = |repo: Option<regex::Match>| repo.is_none_or(|repo| facts.repo.name.is(repo.as_str()));
        let closed = CLOSES.captures_iter(title).chain(CLOSES.captures_iter(body));
        let opens_with_a_fix =
            |line: &&str| words(line).take(CLAIM_WITHIN_WORDS).any(|word| has_word(word, &FIX_WORDS));
        let in_title = Some(title).filter(|title| has_word(title, &FIX_WORDS));
        let claims = in_title.into_iter().chain(body.lines().filter(opens_with_a_fix)).collect::<Vec<_>>().join("\n");
        let files = facts.change.as_ref().and_then(|change| change.head.files.as_deref()).unwrap_or_default();
        Self {
            facts,
            changed: ChangedFiles::new(files),
            extent: Extent::of(policy, files),
            edits_dependencies: files.iter().any(|path| policy.is_dependency_file(path)),
            closed_issues: closed.filter(|it| is_here(it.get(1).or(it.get(2)))).flat_map(|it| it[3].parse()).collect(),
            says_it_fixes_the_branch: has_word(&claims, &BREAKAGE_WORDS)
                || words(&facts.branch).all(|word| has_word(&claims, &[word]))
                || has_word(title, &["unbreak", "unbreaks"])
                || (has_word(title, &["green"]) && has_word(title, &["ci", "trunk", "again", &facts.branch])),
            claims,
            reverts: pull.and_then(landing::revert_target),
        }
    }

    pub fn files(&self) -> &'a [String] {
        self.changed.paths()
    }

    pub fn author(&self) -> Option<&'a str> {
        self.facts.change.as_ref().and_then(|change| change.pull.author.as_deref())
    }

    pub fn edited_file(&self, failure: &Failure) -> Option<&'a String> {
        self.changed.edited_file(failure)
    }

    pub fn edited_test(&self, failure: &Failure) -> Option<&'a String> {
        self.changed.edited_test(failure)
    }

    pub fn edits_dependencies(&self) -> bool {
        self.edits_dependencies
    }

    pub fn reach(&self, failure: &Failure) -> Reach<'a> {
        Reach::of(&self.changed, self.extent, failure)
    }

    /// Whether another change that has this failure may have caused it itself, and so is no witness: it edits the file
    /// that holds the failure, or both it and this one edit the dependencies.
    pub fn may_share_a_cause(&self, policy: &Policy, other: &Origin, failure: &Failure) -> bool {
        let Some(theirs) = other.files.as_deref() else { return false };
        ChangedFiles::any_holds(theirs, failure)
            || (self.edits_dependencies && theirs.iter().any(|path| policy.is_dependency_file(path)))
    }

    /// From when on the branch holds this change, so that others' failures may be its doing. For a pull request that is
    /// told by its own landing among `occurrences`.
    pub fn landed_at(&self, occurrences: &[Occurrence]) -> Option<Time> {
        let Some(change) = &self.facts.change else {
            return self.facts.jobs.iter().filter_map(|job| job.started_at.or(job.completed_at)).min();
        };
        let is_landing = |it: &&Occurrence| it.origin.branch.is_some() && it.origin.pr == Some(change.pull.number);
        let merged = change.pull.closed_at.filter(|_| change.pull.merged);
        occurrences.iter().filter(is_landing).map(|it| it.at).chain(merged).min()
    }

    /// Whether the pull request says that it closes an issue of this repository.
    pub fn closes(&self, issue: u32) -> bool {
        self.closed_issues.contains(&issue)
    }

    pub fn says_it_fixes_the_test(&self, failure: &Failure) -> bool {
        let Some(test) = failure.test.as_deref().filter(|_| !self.claims.is_empty()) else { return false };
        let name = name_and_class(test).0.split('[').next().unwrap_or_default();
        // A name that is an ordinary word would be found in any title.
        let is_distinct = name.len() >= 6 && name.chars().skip(1).any(|c| !c.is_lowercase());
        let goes_on = |rest: &str| rest.starts_with(|c: char| c.is_alphanumeric() || c == '_');
        is_distinct && self.claims.match_indices(name).any(|(at, _)| !goes_on(&self.claims[at + name.len()..]))
    }

    /// Whether it says that it mends the branch, or reverts a commit that may have broken it. `ancestors` lead back
    /// from the base.
    pub fn says_it_fixes_the_breakage(&self, failure: &Failure, ancestors: &[Results]) -> bool {
        self.says_it_fixes_the_branch
            || self.reverts.as_ref().is_some_and(|target| match target {
                RevertTarget::Unnamed => true,
                RevertTarget::Commits(ids) => {
                    let last_good = ancestors.iter().position(|results| results.compare(failure).is_clean());
                    let is_reverted = |it: &Results| ids.iter().any(|id| it.sha.as_str().starts_with(id));
                    last_good.is_none_or(|last_good| ancestors[..last_good].iter().any(is_reverted))
                }
            })
    }

    /// Whether a commit cannot vouch for this change: it is its own, its stack's, or its author's and has not landed.
    pub fn is_own_work(&self, origin: &Origin) -> bool {
        let unplaced = origin.pr.is_none() && origin.branch.is_none();
        let Some(change) = &self.facts.change else { return unplaced };
        unplaced
            || origin.base.as_ref().is_some_and(|base| change.heads.contains(base))
            || origin.pr.is_some_and(|pr| pr == change.pull.number || change.stack.contains(&pr))
            || (self.is_by_its_author(origin) && !origin.is_innocent())
    }

    pub fn is_by_its_author(&self, origin: &Origin) -> bool {
        origin.author.as_deref().zip(self.author()).is_some_and(|(theirs, own)| theirs.eq_ignore_ascii_case(own))
    }

    /// Whether this change and all of `others` edit one file of code.
    pub fn shares_an_edit_with_all(&self, policy: &Policy, others: &[&Occurrence]) -> bool {
        let mut shared: FxHashSet<&String> = self.files().iter().collect();
        for other in others {
            shared =
                other.origin.files.iter().flat_map(|files| files.iter()).filter(|it| shared.contains(it)).collect();
        }
        !others.is_empty() && shared.iter().any(|path| !is_prose(policy, path))
    }
}

/// Whether a tool gives this failure for the same code every time, so that chance cannot explain it.
pub fn is_deterministic(failure: &Failure) -> bool {
    matches!(failure.kind, FailureKind::Lint | FailureKind::Build)
}
