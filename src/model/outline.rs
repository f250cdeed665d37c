//! What a job did, in brief, so that a failed run can be held against a passing one and against the run that excuses it.
//!
//! Lines are kept as short hashes. These types are stored and exported as JSON.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// A hash of a line, less what varies from run to run.
pub type LineKey = u32;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outline {
    /// Outlines of different versions are not compared.
    pub version: u32,
    pub steps: Vec<StepOutline>,
}

impl Outline {
    /// Raise this whenever a change of code can change a key or a total.
    pub const VERSION: u32 = 3;

    /// The step that runs the same script as `step`.
    pub fn counterpart(&self, step: &StepOutline) -> Option<&StepOutline> {
        self.steps.iter().find(|own| own.script == step.script)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StepOutline {
    /// The same for each run of one script.
    pub script: LineKey,
    /// The first command of a script that may check something.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
    /// How far its script got, if it failed the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<ScriptProgress>,
    /// The lines that report on a task, package, suite or test, whatever the result. Only a passing run has their text.
    #[serde(skip_serializing_if = "LineSample::is_empty")]
    pub work: LineSample,
    /// The other lines, by their words.
    #[serde(skip_serializing_if = "LineSample::is_empty")]
    pub output: LineSample,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub totals: BTreeMap<WorkUnit, Totals>,
    /// What else its totals count, such as `obsolete`, with the line that does.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub other_counts: BTreeMap<String, String>,
    /// The lines that speak of trouble and are part of a failure, or that a passing run prints.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub known_trouble: BTreeSet<LineKey>,
    /// The other lines that speak of trouble.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub trouble: Vec<TroubleLine>,
    /// There were more of those than are kept.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_noisy: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub announced: Option<Announced>,
    /// How a passing run ends.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub closing: Vec<ClosingLine>,
    /// The keys of a failed run's last lines, if its last command is a script that the log does not show.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_keys: Option<Vec<LineKey>>,
    /// Rules know the tools of all its failures, so `last_lines` has only one line of each shape.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_read_in_full: bool,
    /// The last lines that no rule has read, with their numbers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub last_lines: Vec<ExactLine>,
}

impl StepOutline {
    pub const MOST_LAST_LINES: usize = 1000;
}

/// Lines by their keys. Of too many the lowest keys are kept, so that two logs keep the same lines.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LineSample {
    /// Sorted.
    pub keys: Vec<LineKey>,
    /// In the same order, or empty.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub texts: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_partial: bool,
}

impl LineSample {
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub fn has(&self, key: LineKey) -> bool {
        self.keys.binary_search(&key).is_ok()
    }

    /// Whether the log is known not to have such a line.
    pub fn lacks(&self, key: LineKey) -> bool {
        !(self.has(key) || (self.is_partial && self.keys.last().is_some_and(|last| key > *last)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum WorkUnit {
    Tests,
    Suites,
    Files,
    Packages,
    Tasks,
}

impl WorkUnit {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// The sums of all that a step's tools counted of one thing. Zero where they gave no such number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    pub passed: u64,
    pub failed: u64,
    pub skipped: u64,
    pub all: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClosingLine {
    pub key: LineKey,
    /// How many of the last lines have that key.
    pub times: usize,
    pub text: String,
}

/// The packages that a task runner said it would go through. One with no such task gives no result.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Announced {
    pub all: u64,
    pub ended: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TroubleLine {
    pub key: LineKey,
    pub kind: TroubleKind,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TroubleKind {
    Stated,
    /// A tool's or a wrapper's word that something failed, which any failure brings.
    Routine,
    /// It may as well be the name of a test.
    Doubtful,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExactLine {
    pub key: LineKey,
    /// A hash of its first word, which tells what sort of line it is.
    pub opening: LineKey,
    /// A hash of its words, less names and numbers.
    pub shape: LineKey,
    /// Hashes of its opening with its second word and with its last, where a tool may give a result.
    pub marks: [LineKey; 2],
    pub sort: LineSort,
    /// It says more than that something failed.
    pub is_specific: bool,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub text: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LineSort {
    Pass,
    /// It has the form in which linters report: a warning, or a line that opens with a file.
    Finding,
    #[default]
    Other,
}

/// How far the script of a failed step is known to have got.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ScriptProgress {
    /// Its last command is one known tool, or a task runner that accounts for every task.
    KnownTool,
    /// Its last command ran, but only a passing run can show what all that does.
    LastCommand,
    /// The same, and it takes some output of that run to tell.
    Opaque,
    Short(Shortfall),
}

/// Why an excused job is not shown to have done all its work. The serialised names are a contract.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Shortfall {
    NeverRan {
        command: String,
    },
    MayNotHaveRun {
        command: String,
    },
    /// The script would have noted its failure and gone on, and it prints nothing.
    MayHaveFailed {
        command: String,
    },
    Fewer {
        ran: u64,
        usual: u64,
        of: WorkUnit,
    },
    /// The tool counts more failures than it does on the base, though the same are listed.
    MoreFailed {
        failed: u64,
        on_base: u64,
    },
    NotLoaded {
        suites: usize,
    },
    NoTotals {
        of: WorkUnit,
    },
    /// A passing run prints this line.
    MissingOutput {
        line: String,
    },
    OtherTrouble {
        line: String,
    },
    /// A number in a failure's message is far from all that were seen with its excuse.
    OtherValue {
        value: String,
        seen: String,
    },
    StoppedEarly,
    NotBuilt,
    SkippedSteps,
    /// The log is missing, cut off or too long to tell.
    LogIncomplete,
    NoPassingLog,
}

impl Shortfall {
    /// Whether another passing log could show that nothing is missing after all.
    pub fn rests_on_a_passing_log(&self) -> bool {
        use Shortfall::*;
        matches!(self, Fewer { .. } | NoTotals { .. } | MissingOutput { .. } | OtherTrouble { .. } | NoPassingLog)
    }
}
