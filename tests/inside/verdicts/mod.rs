//! Kinds of situation beyond those in `tests/cases`.

mod comparison;
mod decision;
mod flakes;
mod learning;
mod properties;
mod teaching;
