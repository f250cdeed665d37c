//! Gathers a whole stack trace: the files of the project's own that it passes through.

use std::sync::LazyLock;

use super::stack::{self, StackFrame};
use crate::model::SourceFrame;
use crate::pattern::Pattern;

const MOST_FRAMES: usize = 20;
/// Dependencies are told from the project only later, once the test's package is known.
const MOST_GATHERED: usize = 3 * MOST_FRAMES;

/// The forms that `stack` leaves alone, since they do not stand in a signature.
static OTHER_FRAME: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::built_in(concat!(
        // pytest, PHP, sanitizers and debuggers, Ruby without a method, Go when inlined.
        r"^(?P<file>[^\s:]+\.py):(?P<line>\d+):(?: in \S+| \w+)?$",
        r"|^(?:#\d+ )?(?P<file2>[^\s:(]+\.php)[:(](?P<line2>\d+)(?:\): |$)",
        r"|^#\d+ .* (?P<file3>[^\s:]+\.(?:c|cc|cpp|cxx|h|hh|hpp|m|mm|rs|swift|zig)):(?P<line3>\d+)(?::\d+)?(?: \(.*\))?$",
        r"|^(?:# |from )?(?P<file4>[^\s:]+\.(?:rb|go)):(?P<line4>\d+)$",
    ))
});

fn may_be_other_frame(body: &str) -> bool {
    let follows_a_file = |colon| [".py", ".php", ".rb", ".go"].iter().any(|ending| body[..colon].ends_with(ending));
    body.starts_with('#') || memchr::memchr_iter(b':', body.as_bytes()).any(follows_a_file)
}

/// Whether a row is a frame, of anybody's code.
pub fn is_frame(body: &str) -> bool {
    stack::may_be_frame(body) || (may_be_other_frame(body) && OTHER_FRAME.is_match(body))
}

pub fn own_frame(body: &str) -> Option<StackFrame> {
    let usual = stack::may_be_frame(body).then(|| StackFrame::own(body)).flatten();
    usual.or_else(|| may_be_other_frame(body).then(|| StackFrame::own_by(&OTHER_FRAME, body))?)
}

/// Innermost first, and those of the deepest cause before the others.
pub fn own_frames<'a>(rows: impl Iterator<Item = &'a str>) -> Vec<StackFrame> {
    let mut causes = vec![Vec::new()];
    for body in rows.take_while(|body| !stack::starts_thread_dump(body)) {
        if body.starts_with("Caused by") {
            causes.push(Vec::new());
        }
        let Some(frames) = causes.last_mut() else { break };
        // Python lists the innermost frame last, but first in the report of a crash.
        let is_reversed = || body.contains(".py:") || (stack::is_python_frame(body) && body.contains(", in "));
        if let Some(frame) = (frames.len() < MOST_FRAMES || is_reversed()).then(|| own_frame(body)).flatten() {
            frames.insert(if is_reversed() { 0 } else { frames.len() }, frame);
        }
    }
    causes.into_iter().rev().flatten().take(MOST_GATHERED).collect()
}

/// One frame for each file. On the JVM only the test's own organisation counts as the project.
pub fn distinct<'a>(trace: impl Iterator<Item = &'a StackFrame>, test: Option<&str>) -> Vec<SourceFrame> {
    let own = test.and_then(organisation);
    let mut frames: Vec<SourceFrame> = Vec::new();
    for frame in trace {
        let package = jvm_package(frame);
        let file = match package {
            Some(package) => format!("{}/{}", package.replace('.', "/"), frame.file),
            None => frame.file.trim_start_matches("./").to_owned(),
        };
        let is_foreign = package.zip(own).is_some_and(|(package, own)| !package.starts_with(own));
        if !is_foreign && frames.len() < MOST_FRAMES && frames.iter().all(|known| known.file != file) {
            frames.push(SourceFrame { file, is_from_root: false, line: frame.line });
        }
    }
    frames
}

fn jvm_package(frame: &StackFrame) -> Option<&str> {
    let is_jvm = [".java", ".kt", ".scala", ".groovy"].iter().any(|ending| frame.file.ends_with(ending));
    let class = frame.function.rsplit_once('.').filter(|_| is_jvm && !frame.file.contains('/'))?.0;
    Some(class.rsplit_once('.')?.0)
}

/// `com.acme` of `com.acme.menu.MenuTest.tax`. Foundations and forges hold many projects, so there it is one level more.
fn organisation(test: &str) -> Option<&str> {
    let is_shared = ["org.apache.", "org.eclipse.", "io.github.", "com.github."].iter().any(|it| test.starts_with(it));
    let is_domain = test.find('.').is_some_and(|length| length <= 3);
    let levels = usize::from(is_domain) + usize::from(is_shared);
    let start = &test[..test.match_indices('.').nth(levels)?.0];
    start.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'.').then_some(start)
}
