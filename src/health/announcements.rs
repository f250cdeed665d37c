//! Recognises a breakage that has been announced, although its suspects narrow and its failures come and go.

use serde::{Deserialize, Serialize};

use super::breakages::{Breakage, Start};
use crate::model::{BranchFacts, Family, Sha};

/// Enough to know a breakage by.
const MAX_SYMPTOMS: usize = 1_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AnnouncedBreakage {
    first_bad: Sha,
    /// Sorted.
    symptoms: Vec<Family>,
}

impl AnnouncedBreakage {
    pub fn new(breakage: &Breakage) -> Self {
        Self { first_bad: breakage.first_bad.sha.clone(), symptoms: Vec::new() }
    }

    /// Takes in the breakage's present failures.
    pub fn add(&mut self, breakage: &Breakage) {
        self.symptoms.extend(breakage.symptoms());
        self.symptoms.sort_unstable();
        self.symptoms.dedup();
        self.symptoms.truncate(MAX_SYMPTOMS);
    }

    /// What one commit broke is one announcement, even as more of its jobs end. A failure that came back after a
    /// pass is another.
    pub fn is_of(&self, breakage: &Breakage, facts: &BranchFacts) -> bool {
        let position = |sha: &Sha| facts.commits.iter().position(|it| it.commit.sha == *sha);
        let is_alike = || breakage.symptoms().iter().any(|symptom| self.symptoms.binary_search(symptom).is_ok());
        let began_together = breakage.first_bad.sha == self.first_bad;
        match &breakage.start {
            Start::After { last_good, .. } => {
                began_together || (position(last_good) < position(&self.first_bad) && is_alike())
            }
            Start::WithoutCommit(_) => is_alike(),
            Start::Unknown => began_together || is_alike(),
        }
    }
}
