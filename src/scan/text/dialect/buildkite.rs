//! Buildkite. Its timestamps are escape sequences, which cleaning has dropped.
//!
//! Only the agent's own groups are structure. Scripts open groups with `---` and `+++`, and so do diffs and Go's tests.

use super::marker::{Dialect, Line, Marker, Work};

pub const DIALECT: Dialect =
    Dialect { banners: &["~~~ Running ", "~~~ Preparing ", "🚨 Error: "], marker, last_step_failed: false };

fn marker<'a>(line: &Line<'a, '_>) -> Option<Marker<'a>> {
    if let Some(name) = line.text.strip_prefix("~~~ ") {
        let is_hook = name.starts_with("Running ") && name.ends_with(" hook");
        let is_command = matches!(name, "Running commands" | "Running script" | "Running batch script");
        return Some(if is_command || (is_hook && name.ends_with(" command hook")) {
            Marker::Step { name, work: Work::Project }
        } else if is_hook || matches!(name, "Preparing working directory" | "Preparing plugins" | "Uploading artifacts")
        {
            Marker::Step { name, work: if name.contains("repository") { Work::Project } else { Work::System } }
        } else {
            Marker::Hidden
        });
    }
    if line.text.starts_with("🚨 Error: ") {
        return Some(Marker::FAILED);
    }
    let is_hidden = line.starts_with_any(&["^^^ +++", "user command error: "]);
    line.text.strip_prefix("$ ").map(Marker::Command).or(is_hidden.then_some(Marker::Hidden))
}
