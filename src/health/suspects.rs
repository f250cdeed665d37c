//! Ranks the commits that may have caused a breakage.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::classify::ChangedFiles;
use crate::model::{BranchCommit, Commit, Execution, Failure, LandedPull};

/// A breakage's most telling failures, which are looked for in each suspect's files.
const MAX_LOCATED: usize = 50;

#[derive(Clone, Debug)]
pub struct Suspect {
    pub commit: Arc<Commit>,
    pub pr: Option<u32>,
    /// The file that holds a failure or its test, if it edits one.
    pub edits: Option<String>,
    /// The job in which its pull request had one of the failures.
    pub failed_on_pull: Option<Arc<Execution>>,
}

impl Suspect {
    pub(super) fn new(commit: &BranchCommit) -> Self {
        Self { commit: commit.commit.clone(), pr: commit.pr, edits: None, failed_on_pull: None }
    }
}

/// Puts those first that something points at. `suspects` come oldest first, and equals stay so: a pull request that was
/// tested on top of the culprit had the failure too.
pub fn rank_suspects(suspects: &mut [Suspect], failures: &[Failure], pulls: &FxHashMap<u32, LandedPull>) {
    let families: FxHashSet<_> = failures.iter().map(|failure| failure.family).collect();
    for suspect in suspects.iter_mut() {
        let pull = suspect.pr.and_then(|pr| pulls.get(&pr));
        let paths = suspect.commit.files.as_deref().or_else(|| pull?.files.as_deref());
        let files = ChangedFiles::new(paths.unwrap_or_default());
        suspect.edits = failures.iter().take(MAX_LOCATED).find_map(|failure| files.edited_test(failure)).cloned();
        let mut failed = pull.into_iter().flat_map(|pull| &pull.failed);
        suspect.failed_on_pull = failed.find(|job| job.families.iter().any(|it| families.contains(it))).cloned();
    }
    suspects.sort_by_key(|it| Reverse(usize::from(it.edits.is_some()) + usize::from(it.failed_on_pull.is_some())));
}
