//! Travis CI: a timer before each command, and a line after it that says how it ended.

use super::marker::{Dialect, LOOKAHEAD, Line, Marker};

pub const DIALECT: Dialect = Dialect {
    banners: &["travis_fold:", "travis_time:", "Using worker: ", "The command \""],
    marker,
    last_step_failed: false,
};

fn marker<'a>(line: &Line<'a, '_>) -> Option<Marker<'a>> {
    let text = line.text;
    if let Some(command) = text.strip_prefix("$ ") {
        let is_timed = (line.nearby)(-1).starts_with("travis_time:start");
        return Some(if is_timed { Marker::CommandStep { command, more_rows: 0 } } else { Marker::Command(command) });
    }
    if line.starts_with_any(&["travis_time:", "travis_fold:"]) {
        return Some(Marker::Hidden);
    }
    if line.starts_with_any(&["The job exceeded the maximum", "No output has been received in the last"]) {
        return Some(Marker::FAILED);
    }
    if !text.starts_with("The command \"") || (text.contains("Retrying") && !text.contains(" exited with ")) {
        return None;
    }
    // A command of several rows is quoted whole.
    let is_end = |row: &str| row.contains("\" exited with ") || row.contains("\" failed and exited");
    let (more_rows, end) =
        (0..LOOKAHEAD).map(|rows| (rows, (line.nearby)(rows as isize))).find(|(_, row)| is_end(row))?;
    Some(if end.ends_with(" 0.") { Marker::Passed { more_rows } } else { Marker::Failed { more_rows } })
}
