//! Tests that need the private modules of the library.

mod bot;
mod cases;
mod config;
mod fuzz;
mod history;
mod names;
mod report;
mod sandbox;
mod store;
mod story;
mod verdicts;
mod web;
