//! Verdicts on small histories: those in `tests/cases`, and further kinds of situation.

mod cases;
mod comparison;
mod decision;
mod directives;
mod flakes;
mod frequency;
mod learning;
mod next_step;
mod properties;
mod reach;
mod steadiness;
mod witnesses;
mod work;
mod wrapped;
