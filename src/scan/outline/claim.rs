//! What the rules have made of a row.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    Nothing,
    /// It is part of a failure's report.
    Failure,
    /// It says that something failed, and not what.
    Routine,
}
