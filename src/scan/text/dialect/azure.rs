//! Azure Pipelines: a section for each task, which echoes its script under a banner.

use super::marker::{Dialect, Line, Marker, Work};

pub const DIALECT: Dialect =
    Dialect { banners: &["##[section]Starting: ", "##[error]Bash exited"], marker, last_step_failed: false };

const OWN_STEPS: [&str; 6] =
    ["Initialize job", "Initialize containers", "Checkout ", "Stop Containers", "Post-job: ", "Finalize Job"];

fn marker<'a>(line: &Line<'a, '_>) -> Option<Marker<'a>> {
    let text = line.text;
    if line.flagged {
        let has_exited = text.contains(" exited with code '") || text.contains("' failed with exit code ");
        return (has_exited || text.starts_with("The operation was canceled")).then_some(Marker::FAILED);
    }
    if let Some(name) = text.strip_prefix("##[section]Starting: ") {
        let work = if OWN_STEPS.iter().any(|own| name.starts_with(own)) { Work::System } else { Work::Project };
        return Some(Marker::Step { name, work });
    }
    match text {
        "Script contents:" if (line.nearby)(-1) == "Generating script." => Some(Marker::Echo),
        _ if text.starts_with("====") && text.contains("= Starting Command Output =") => Some(Marker::EndOfEcho),
        _ if text.starts_with("##[warning]") => None,
        _ => (line.starts_with_any(&["##[", "[command]"]) || is_about_task(line)).then_some(Marker::Hidden),
    }
}

/// A task opens with a table such as `Description  : Fails the build if …`.
fn is_about_task(line: &Line) -> bool {
    line.text.get(13..15) == Some(": ")
        && line.starts_with_any(&["Task ", "Description ", "Version ", "Author ", "Help "])
}
