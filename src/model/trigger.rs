//! What started a run, and so what its jobs tested.

/// Set by whoever reads a run from a service or a file. The numbers are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::FromRepr, strum::EnumIter)]
#[repr(u8)]
pub enum Trigger {
    /// The source does not say, so the job tested whatever its commit is.
    #[default]
    Unknown = 0,
    Push = 1,
    Schedule = 2,
    MergeQueue = 3,
    /// A pull request, merged into its target's tip of that time.
    PullMerge = 4,
    /// A pull request's head as it is.
    PullHead = 5,
    /// A pull request, under its target's workflow and with its target's secrets.
    PullTarget = 6,
    /// A person or the service, with inputs of their choice.
    OnDemand = 7,
    /// Anything else, such as a comment. It names a commit only because it must name something.
    Other = 8,
}

impl Trigger {
    /// Whether it tests a branch as it is, and not a pull request that shares the commit or code of its own choice.
    pub fn tests_branch(self) -> bool {
        matches!(self, Self::Unknown | Self::Push | Self::Schedule | Self::MergeQueue)
    }

    pub fn is_for_a_pull(self) -> bool {
        matches!(self, Self::PullMerge | Self::PullHead | Self::PullTarget)
    }

    /// Whether its runs come of new code, so that another on the same commit is a re-run.
    pub fn is_of_a_push(self) -> bool {
        !self.is_repeating() && self != Self::Other
    }

    /// Whether its runs can come again and again on one commit.
    pub fn is_repeating(self) -> bool {
        matches!(self, Self::Schedule | Self::OnDemand)
    }
}
