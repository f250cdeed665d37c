//! The format of a rule, the same in `config/rules` and in a user's configuration. `docs/rules.md` is its manual.

use serde::{Deserialize, Serialize};

use crate::model::{Failure, FailureKind, FailureTopic};

/// The `[rules]` table of a user's configuration.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RuleConfig {
    /// Ids of rules that are off everywhere.
    pub disable: Vec<String>,
    pub disable_for: Vec<DisabledFor>,
    /// Tried before the built-in rules. One with a built-in's id takes its place.
    pub add: Vec<RuleSpec>,
}

/// Rules that are off for some jobs only.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DisabledFor {
    pub rules: Vec<String>,
    pub jobs: Vec<String>,
}

/// A fault in one rule.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("rule `{rule}`: {message}")]
pub struct RuleError {
    pub rule: String,
    /// The rule's place in [`RuleConfig::add`], if it is there.
    pub add_index: Option<usize>,
    pub message: String,
}

/// What a match means. Built-in rules are tried in this order of kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RuleKind {
    /// The step runs its whole command again, so what it printed before did not fail the job.
    Attempt,
    /// The row names the folder in which a tool runs, or has just run, or that of the checkout.
    Folder,
    /// The row is harmless, whatever other rules would say.
    Ignore,
    Test,
    /// Output of a test, which counts only if another rule finds that the test failed.
    TestOutput,
    Lint,
    Flaky,
    /// Another attempt follows, so the infrastructure error just before was not the end.
    Retry,
    Infra,
    Generic,
    Build,
    Setup,
    Error,
    /// Worth showing when nothing states an error, but no evidence.
    Warning,
    Guess,
}

impl RuleKind {
    pub fn failure_kind(self) -> FailureKind {
        match self {
            Self::Test | Self::TestOutput => FailureKind::Test,
            Self::Lint => FailureKind::Lint,
            Self::Flaky => FailureKind::Flaky,
            Self::Infra => FailureKind::Infra,
            Self::Build => FailureKind::Build,
            Self::Setup => FailureKind::Setup,
            Self::Error => FailureKind::Error,
            Self::Guess => FailureKind::Guess,
            Self::Attempt | Self::Folder | Self::Ignore | Self::Retry | Self::Generic | Self::Warning => {
                FailureKind::Generic
            }
        }
    }
}

/// How sure a match is to be a reason why its step failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Strength {
    /// Always reported.
    #[default]
    Cause,
    /// Reported unless an infrastructure error explains it. Of kind `infra`: only near the end of the step.
    Symptom,
    /// Passing runs print this too, so it yields to causes.
    Hint,
}

/// What a row says about a run of a test runner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunEvent {
    /// The runner has started, and will print its totals unless it dies.
    Start,
    /// These are its totals.
    End,
    /// The process was killed.
    Killed,
    /// A stage of the step begins, such as a command of a Dockerfile.
    Stage,
    /// That stage has passed, so nothing that it printed failed the step.
    StagePassed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RuleSpec {
    pub id: String,
    pub kind: RuleKind,
    #[serde(default)]
    pub strength: Strength,
    pub pattern: String,
    /// The row must not match this.
    pub unless: Option<String>,
    /// One of the next three rows must match this.
    pub next: Option<String>,
    /// The row before must match this.
    pub previous: Option<String>,
    /// The step's script, or a command that it echoed, must match this.
    pub command: Option<String>,
    /// The nearest earlier row that matches this lends its groups.
    pub heading: Option<String>,
    /// The test's name runs on to the row that matches this.
    pub name_until: Option<String>,
    /// How many rows after the match may belong to it.
    #[serde(default)]
    pub block: usize,
    /// The block is the rows that are indented more than the match. There `until` starts a part to pass over.
    #[serde(default)]
    pub indented: bool,
    /// The block quotes the failure, so no other failure is sought in it.
    #[serde(default)]
    pub encloses: bool,
    /// The block ends before a row that matches this.
    pub until: Option<String>,
    /// Every row of the block that matches this lends its groups.
    pub detail: Option<String>,
    /// How many rows of the block, stack frames and quoted source aside, are the error message.
    #[serde(default)]
    pub message_rows: usize,
    /// What goes between the groups `suite` and `test`; a full stop by default.
    pub join: Option<String>,
    /// The error is about another host, so it does not count where the row names a local one.
    #[serde(default)]
    pub remote: bool,
    /// The row says that the tool stopped reporting.
    #[serde(default)]
    pub incomplete: bool,
    /// The row says that the remaining checks were not run.
    #[serde(default)]
    pub stops_early: bool,
    /// The row repeats a failure that is usually reported in full elsewhere, and counts only if it is not.
    #[serde(default)]
    pub restates: bool,
    /// Matches on rows that follow one another share the block of the last.
    #[serde(default)]
    pub stacks: bool,
    pub run: Option<RunEvent>,
    /// What the failure is about, where its words may not show it.
    pub topic: Option<FailureTopic>,
    #[serde(default)]
    pub jobs: Vec<String>,
    #[serde(default)]
    pub matches: Vec<String>,
    #[serde(default)]
    pub rejects: Vec<String>,
}

impl RuleSpec {
    /// `failure` as one that this rule found.
    pub(in crate::scan) fn claim(&self, failure: Failure) -> Failure {
        let topics = self.topic.into_iter().collect();
        Failure { kind: self.kind.failure_kind(), rule: self.id.clone(), topics, ..failure }
    }

    /// Whether the rule is for rows that merely sound like errors.
    pub(in crate::scan) fn is_vague(&self) -> bool {
        self.kind == RuleKind::Guess && self.strength == Strength::Hint
    }
}
