//! The second of the two questions that every check asks: can this change reach the failure?
//!
//! The answer decides between `real` and `unknown`, and can withhold an excuse. It never gives one.

use super::files::ChangedFiles;
use crate::model::{Failure, FailureKind, FailureTopic, Policy, has_word};

/// What is in one of these belongs to the package above it.
const SOURCE_FOLDERS: [&str; 7] = ["src", "lib", "test", "tests", "spec", "__tests__", "e2e"];
/// A text in one of these may be a test's input.
const TEST_FOLDERS: [&str; 9] =
    ["test", "tests", "spec", "testdata", "fixture", "fixtures", "snapshots", "resources", "golden"];

/// The closest first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach<'a> {
    /// The change edits the file that holds the failure or its test,
    Holds(&'a String),
    /// a file in its stack trace,
    Trace(&'a String),
    /// or one that the test is named after.
    Near(&'a String),
    /// Nothing speaks for it or against it.
    Possible,
    /// The failure is a time-out or a crash, and the change is confined to other packages.
    OtherPackage,
    /// The failure is a test's, and the change edits only prose.
    Prose,
}

impl<'a> Reach<'a> {
    pub fn of(changed: &ChangedFiles<'a>, extent: Extent, failure: &Failure) -> Self {
        if let Some(path) = changed.edited_test(failure) {
            Self::Holds(path)
        } else if let Some(path) = changed.in_trace(failure) {
            Self::Trace(path)
        } else if extent == Extent::Prose && (failure.kind == FailureKind::Test || is_abrupt(failure)) {
            Self::Prose
        } else if let Some(path) = changed.subject_of_test(failure) {
            Self::Near(path)
        } else if extent == Extent::Folders && is_abrupt(failure) && is_in_another_package(changed.paths(), failure) {
            Self::OtherPackage
        } else {
            Self::Possible
        }
    }

    /// The edited file that the failure itself points at.
    pub fn edited_path(self) -> Option<&'a String> {
        match self {
            Self::Holds(path) | Self::Trace(path) => Some(path),
            Self::Near(_) | Self::Possible | Self::OtherPackage | Self::Prose => None,
        }
    }
}

/// How far a change as a whole can have effect.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extent {
    Prose,
    /// It edits code in folders, and nothing that all of them share.
    Folders,
    /// It edits a file at the root, dependencies or workflows; or its files are not known.
    Anywhere,
}

impl Extent {
    pub fn of(policy: &Policy, paths: &[String]) -> Self {
        let is_shared =
            |path: &String| !path.contains('/') || policy.is_dependency_file(path) || policy.is_workflow_file(path);
        if paths.is_empty() || paths.iter().filter(|path| !is_prose(policy, path)).any(is_shared) {
            Self::Anywhere
        } else if paths.iter().all(|path| is_prose(policy, path)) {
            Self::Prose
        } else {
            Self::Folders
        }
    }
}

pub fn is_prose(policy: &Policy, path: &str) -> bool {
    let folders = path.rsplit_once('/').map_or("", |(folders, _)| folders);
    policy.prose_files.iter().any(|it| it.matches_path(path)) && !has_word(folders, &TEST_FOLDERS)
}

/// A time-out or a crash. Either is far more often the machine's doing than a failed assertion is.
pub fn is_abrupt(failure: &Failure) -> bool {
    failure.is_about(FailureTopic::Timeout) || failure.is_about(FailureTopic::Crash)
}

/// Only a failure whose path shows a package below the root is in one: `tests/test_cart.py` belongs to the whole project.
fn is_in_another_package(changed: &[String], failure: &Failure) -> bool {
    let Some((folder, _)) = failure.repository_path(&[]).and_then(|path| path.rsplit_once('/')) else { return false };
    let parts: Vec<&str> = folder.split('/').collect();
    let depth =
        parts.iter().position(|part| SOURCE_FOLDERS.contains(part)).unwrap_or(if parts.len() > 1 { 2 } else { 0 });
    depth > 0 && changed.iter().all(|path| !path.split('/').take(depth).eq(parts[..depth].iter().copied()))
}
