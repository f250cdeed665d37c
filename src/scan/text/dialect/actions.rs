//! GitHub Actions, also as `gh run view --log` prints it.

use super::marker::{Dialect, LOOKAHEAD, Line, Marker, Work};

pub const DIALECT: Dialect = Dialect {
    banners: &["Current runner version", "##[group]", "##[error]", "##[section]Starting: Request a runner"],
    marker,
    last_step_failed: false,
};

fn marker<'a>(line: &Line<'a, '_>) -> Option<Marker<'a>> {
    if line.flagged {
        let ends = ["Process completed with exit code", "The operation was canceled", "The action "];
        return line.starts_with_any(&ends).then_some(Marker::FAILED);
    }
    let Some(command) = line.text.strip_prefix("##[") else {
        return match line.text {
            "Post job cleanup." | "Cleaning up orphan processes" => Some(Marker::PostJob),
            text if text.starts_with("Current runner version") && (line.nearby)(-1).is_empty() => {
                Some(Marker::Step { name: "Set up job", work: Work::System })
            }
            text if text.starts_with(crate::model::RUN_PREFIX) => Some(Marker::Remark),
            text => text.starts_with("[command]").then_some(Marker::Hidden),
        };
    };
    match command.split_once(']') {
        Some(("warning", _)) => None,
        Some(("endgroup", _)) => Some(Marker::EndOfEcho),
        // A container hook's header follows the step's own, and opens no step.
        Some(("group", name))
            if name.starts_with("Run '") && name.ends_with('\'') && (line.nearby)(1).starts_with("shell: ") =>
        {
            let end = (2..LOOKAHEAD).find(|&rows| (line.nearby)(rows as isize) == "##[endgroup]");
            Some(Marker::HiddenRows(end.unwrap_or(1)))
        }
        Some(("group", name)) => header(name, (line.nearby)(1)).or(Some(Marker::Hidden)),
        _ => Some(Marker::Hidden),
    }
}

/// A script can open a group called `Run tests` too. The runner follows its own with the script or the settings.
fn header<'a>(name: &'a str, next: &str) -> Option<Marker<'a>> {
    let command = name.strip_prefix("Run ")?.trim();
    let is_action = !command.contains(' ') && command.contains(['@', '/']);
    if next.starts_with("shell: ") || matches!(next, "with:" | "env:") || (is_action && next == "##[endgroup]") {
        return Some(Marker::EchoedStep { name, action: Some(command) });
    }
    // A secret may be masked in one of the two and not in the other.
    let start = command.split("***").next().unwrap_or_default();
    next.starts_with(start).then_some(Marker::EchoedStep { name, action: None })
}
