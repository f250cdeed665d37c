//! What a log or a test report says went wrong.
//!
//! These types are stored and exported as JSON, so a field may be added but never renamed.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Outline;

/// A 64-bit hash that is written as 16 hexadecimal digits.
macro_rules! hash_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(into = "String", try_from = "String")]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:016x}", self.0)
            }
        }

        impl FromStr for $name {
            type Err = std::num::ParseIntError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                u64::from_str_radix(text, 16).map(Self)
            }
        }

        impl From<$name> for String {
            fn from(hash: $name) -> Self {
                hash.to_string()
            }
        }

        impl TryFrom<String> for $name {
            type Error = std::num::ParseIntError;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                text.parse()
            }
        }
    };
}

hash_type! {
    /// The identity of a failure: its test and its whole error, less text that varies from run to run.
    /// Two signatures are comparable only when one scanner made both.
    Signature
}

hash_type! {
    /// The same test failing in the same way, whatever the numbers, ids and node names in its message.
    /// Failures with one signature have one family.
    Family
}

/// What sort of thing failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    /// A test failed.
    Test,
    /// A linter, formatter or type checker objected.
    Lint,
    /// Code did not compile or link.
    Build,
    /// Dependencies or tools could not be set up, through a fault of the project's own.
    Setup,
    /// Any other error of the code that a rule knows: a crash, an uncaught exception.
    Error,
    /// The runner, the network or a service failed.
    Infra,
    /// A user's rule says that this comes and goes.
    Flaky,
    /// No rule knows this line, but it states an error in the step that failed.
    Guess,
    /// Says only that something failed, so it is no evidence of a cause.
    #[default]
    Generic,
}

/// What a failure is about, as its rule or its own words show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureTopic {
    /// Time ran out, or something hung.
    Timeout,
    /// A process died, where an assertion or an error would have been reported.
    Crash,
    /// Dependencies could not be fetched or resolved.
    Dependencies,
    /// A credential is missing or empty, or the token may not write.
    MissingCredential,
    /// The pull request's own label, title, description, sign-off or approvals.
    PullRequest,
    /// The step stopped waiting for something.
    GaveUp,
    /// The step only reports that other jobs failed, or says nothing of its own.
    OtherJobs,
    /// What another job should have uploaded is not there.
    MissingArtifact,
}

/// A place in the project's own code that a stack trace passes through.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceFrame {
    /// Unless `is_from_root`, it may be absolute or only the end of a path. A JVM's package is given as folders.
    pub file: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_from_root: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
}

/// A number in an error's message.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quantity(pub f64, pub Unit);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    /// A whole number, which the signature covers.
    Count,
    /// A number with decimals.
    Fraction,
    Seconds,
    Bytes,
}

/// One thing that went wrong. All its text is masked and free of control codes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    /// The one line to show, counted from 1.
    pub line: u64,
    /// The inclusive range of lines worth reading.
    pub excerpt: [u64; 2],
    pub text: String,
    /// The text of the excerpt's lines; empty for failures far down the list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub context: Vec<String>,
    /// The lines that state the error, where the runner prints them far from the excerpt.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub report: Vec<String>,
    /// The test runner's own id of the test.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub test: Option<String>,
    /// The source file, with forward slashes: from the repository's root if `is_from_root`, else as the tool printed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_from_root: bool,
    /// The repository's files are known, and none of them, or more than one, can be `file`.
    #[serde(skip)]
    pub is_untraceable: bool,
    /// The folder of the repository in which the tool ran, where the log shows it and it is not the root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file_line: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file_column: Option<u32>,
    /// The error's own words, a few lines at most.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The exception's class, or the tool's code for the error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error_type: Option<String>,
    /// Innermost first, and those of the deepest cause before the others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub frames: Vec<SourceFrame>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub topics: BTreeSet<FailureTopic>,
    /// The first numbers of its message, less ids, dates and places.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<Quantity>,
    /// Short lines that give a result under some name, as `test: failure` does. The name may be a job's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stated_results: Vec<String>,
    /// The name of the step that printed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    /// The start of that step's script; absent, like `context`, for failures far down the list.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// The tool's own command to mend it, for a shell at the repository's root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
    /// Such a command that runs this test, or checks this file, alone, and changes nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reproduce: Option<String>,
    /// The line was chosen for where it stands, or because a passing run lacks it, and not for what it says.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tentative: bool,
    pub signature: Signature,
    #[serde(default)]
    pub family: Family,
    pub rule: String,
}

impl Failure {
    pub fn is_about(&self, topic: FailureTopic) -> bool {
        self.topics.contains(&topic)
    }

    pub fn is_generic(&self) -> bool {
        self.kind == FailureKind::Generic
    }

    /// Whether the same line in another job shows that both failed for one reason. A summary does not, and neither
    /// does a line that was chosen only for its position.
    pub fn is_comparable(&self) -> bool {
        !self.is_generic() && !self.tentative
    }

    /// The first line of its message, unless the failing line has that.
    pub fn error(&self) -> Option<&str> {
        self.message.as_deref()?.lines().next().map(str::trim).filter(|line| !self.text.contains(line))
    }

    /// The lines worth reading, as one text.
    pub fn excerpt_text(&self) -> Option<String> {
        let parts = [&self.report, &self.context].into_iter().filter(|lines| !lines.is_empty());
        Some(parts.map(|lines| lines.join("\n")).collect::<Vec<_>>().join("\n…\n")).filter(|text| !text.is_empty())
    }

    /// The one of `changed` in which the tool located the failure.
    pub fn located_in<'a>(&self, changed: &'a [String]) -> Option<&'a String> {
        let file = self.file.as_deref()?.trim_start_matches("../").trim_start_matches("./");
        changed.iter().find(|path| *path == file || (!self.is_from_root && may_be_one_file(path, file)))
    }

    /// Its file's path from the repository's root, as far as that can be told.
    pub fn repository_path<'a>(&'a self, changed: &'a [String]) -> Option<&'a str> {
        let relative =
            self.file.as_deref().map(|file| file.trim_start_matches("./")).filter(|path| may_be_source(path));
        let own = relative.filter(|_| !self.is_untraceable);
        own.filter(|_| self.is_from_root)
            .or(self.located_in(changed).map(String::as_str).filter(|_| !self.is_untraceable))
            .or(own)
    }

    /// Whether a rule recognised a cause here.
    pub fn is_recognised(&self) -> bool {
        !matches!(self.kind, FailureKind::Guess | FailureKind::Generic)
    }
}

/// Whether `short` is the last parts of `long`, or all of it.
pub fn is_end_of_path(short: &str, long: &str) -> bool {
    long.strip_suffix(short).is_some_and(|rest| rest.is_empty() || rest.ends_with('/'))
}

/// Either path may be the longer: tools print absolute paths, or paths relative to a package.
pub fn may_be_one_file(first: &str, second: &str) -> bool {
    is_end_of_path(first, second) || is_end_of_path(second, first)
}

/// Whether a path is relative, and is neither a dependency's nor one that a build writes.
pub fn may_be_source(path: &str) -> bool {
    const FOLDERS: [&str; 10] =
        ["", "..", "node_modules", "site-packages", ".venv", ".tox", "dist", "target", ".next", "generated-sources"];
    const ENDINGS: [&str; 5] = [".min.js", ".pb.go", "_pb2.py", ".g.dart", ".g.cs"];
    !path.contains(':')
        && path.split('/').all(|folder| !FOLDERS.contains(&folder))
        && ENDINGS.iter().all(|ending| !path.ends_with(ending))
}

/// The merge that the first checkout step of a job says it checked out. A log can claim anything.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkout {
    pub head: String,
    pub base: String,
}

/// All that was read from one job's log or test report.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scan {
    /// Most telling first, with distinct signatures. Generic ones appear only when there is nothing else.
    pub failures: Vec<Failure>,
    /// Tests that failed and then passed on the runner's own retry.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub flakes: Vec<Failure>,
    /// More failed than `failures` holds, so no comparison may excuse the job.
    pub incomplete: bool,
    /// The runner gave up after a failure, so some checks never ran. What did run was read in full.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stopped_early: bool,
    /// The step that failed, where the log names it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_step: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkout: Option<Checkout>,
    /// The job says that it waits for something, and this text may name it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub awaited: Option<String>,
    /// The log ends before the line with which its system ends a failed step.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_cut_off: bool,
    /// Made only on request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outline: Option<Outline>,
}
