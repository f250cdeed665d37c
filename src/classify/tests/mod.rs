//! Verdicts on small histories: those in `tests/cases`, and further kinds of situation.

mod cases;
mod comparison;
mod decision;
mod directives;
mod flakes;
mod learning;
mod properties;
mod steadiness;
mod witnesses;
