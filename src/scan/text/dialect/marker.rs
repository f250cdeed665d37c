//! The interface of a dialect: from a row to what it says about the job's steps.

/// How many rows before and after its own a dialect may look at.
pub const LOOKAHEAD: usize = 60;

pub struct Dialect {
    /// Starts of rows that only this system prints, two bytes long at least.
    pub banners: &'static [&'static str],
    pub marker: for<'a> fn(&Line<'a, '_>) -> Option<Marker<'a>>,
    /// The system runs no further step after a failure, and does not say of each step how it ended.
    pub last_step_failed: bool,
}

/// A row without its timestamp, and its neighbours.
pub struct Line<'a, 'b> {
    /// With its indentation.
    pub text: &'a str,
    /// `##[error]` stood before it.
    pub flagged: bool,
    /// The row at a distance of up to [`LOOKAHEAD`], without indentation; empty outside the log.
    pub nearby: &'b dyn Fn(isize) -> &'a str,
}

impl Line<'_, '_> {
    #[inline(always)]
    pub fn starts_with_any(&self, starts: &[&str]) -> bool {
        starts
            .iter()
            .any(|start| self.text.as_bytes().first() == start.as_bytes().first() && self.text.starts_with(start))
    }
}

/// Whose code a step runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Work {
    #[default]
    Project,
    /// The CI system's own: preparing the machine, moving caches and artifacts.
    System,
}

/// A row that tells where the job is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marker<'a> {
    /// A step begins.
    Step {
        name: &'a str,
        work: Work,
    },
    /// A step begins, and the rows up to [`Self::EndOfEcho`] repeat its script, or the settings of its `action`.
    EchoedStep {
        name: &'a str,
        action: Option<&'a str>,
    },
    /// The rows up to [`Self::EndOfEcho`] repeat the script of the step that has begun.
    Echo,
    EndOfEcho,
    /// A step begins that runs this command. The notice takes so many further rows.
    CommandStep {
        command: &'a str,
        more_rows: usize,
    },
    /// The step goes on to this command, so the one before has passed or was allowed to fail.
    NextCommand(&'a str),
    /// The same for a named stage.
    NextStage(&'a str),
    /// A command is echoed.
    Command(&'a str),
    /// The step has passed. The notice takes so many further rows.
    Passed {
        more_rows: usize,
    },
    /// The step has failed, and others may follow. The notice takes so many further rows.
    Failed {
        more_rows: usize,
    },
    /// The steps' own clean-up begins, which counts only if nothing has failed yet.
    PostJob,
    /// What follows is clean-up.
    CleanUp,
    /// The job's last word, which comes after its clean-up.
    JobEnded,
    /// A line of `triager run`, which follows its command's output.
    Remark,
    /// Bookkeeping that says nothing.
    Hidden,
    /// The same, on so many further rows.
    HiddenRows(usize),
}

impl Marker<'_> {
    pub const FAILED: Self = Self::Failed { more_rows: 0 };

    /// Whether one tool's message cannot run on past this row.
    pub fn ends_output(self) -> bool {
        !matches!(self, Self::Hidden | Self::HiddenRows(_) | Self::EndOfEcho | Self::Command(_))
    }
}
