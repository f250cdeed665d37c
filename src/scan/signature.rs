//! The identity of a failure: a hash of its text with everything masked that changes from run to run.
//!
//! Plain numbers stay, because `3 == 4` and `3 == 5` are different errors.

use std::sync::LazyLock;

use sha2::{Digest, Sha256};

use crate::model::{Family, Signature};
use crate::sanitize::pattern::Pattern;

/// What may differ between runs even in the name of a test.
const IDS: &str = concat!(
    r#"(?:/tmp|/var/tmp|/var/folders|[\\/]Temp|/_temp)[\\/][^\s'":,)\]]*"#,
    r"|\b[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\b|\b0x[0-9a-fA-F]{7,}\b|@[0-9a-f]{6,8}\b",
);
const CIRCUMSTANCES: &str = concat!(
    r"\d{4}[-/]\d\d[-/]\d\d[T _]\d\d[:-]\d\d[\d:.,Z+-]*|\b\d\d?:\d\d:\d\d[\d.,]*",
    r"|\b(?:\d+h)?(?:\d+m ?)?\d+(?:[.,]\d+)? ?(?:(?:[num]|µ)?s|secs?|(?:milli)?seconds?|millis|mins?|minutes?|[KMG]i?B)\b",
    r"|\b\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?\b|(?:localhost|\]):\d+|::\d{2,5}\b",
    r"|\.[A-Za-z]\w{0,9}(?::\[?\d+(?:[:,]\d+)*|\(\d+(?:,\d+)*\))",
    r"|(?i:\b(?:line|column|port|pid|process|thread|worker|goroutine|shard|attempt|seed|job|run|id)[ =:#_-]{0,2}\d+)",
    r"(?:(?:/| of )\d+)?|==\d+==|\bgw\d+\b|\btmp\w{6,}|', \d{4,5}\)|^#\d+ |\[ ?\d+/\d+\]|' \(\d+\) ",
    r#"|(?:/home|/Users|/builds|/__w|/var/lib|/runner|\b[A-Z]:)[\\/][^\s'":]*[\\/]"#,
);

static IN_NAMES: LazyLock<Pattern> = LazyLock::new(|| Pattern::built_in(IDS));
static IN_MESSAGES: LazyLock<Pattern> = LazyLock::new(|| Pattern::built_in(&format!("{IDS}|{CIRCUMSTANCES}")));

/// A number this long in a test's message is a time or an id, not a value that the test expects.
const LONGEST_TEST_NUMBER: usize = 9;
const SHORTEST_HEX_ID: usize = 8;

/// A hash that is the same on every platform and in every release.
pub fn digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> u64 {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update(part);
        hasher.update([0]);
    }
    hasher.finalize().iter().take(8).fold(0, |hash, &byte| hash << 8 | u64::from(byte))
}

/// The signature of a failed test. Neither the order of `messages` nor a repeat matters.
pub fn of_test<'a>(test: &str, file: Option<&str>, messages: impl Iterator<Item = &'a String>) -> Signature {
    let mut messages: Vec<_> = messages.map(|message| mask(whole_words(message), LONGEST_TEST_NUMBER)).collect();
    messages.sort_unstable();
    messages.dedup();
    let (test, file) = (replace(&IN_NAMES, test), file.map(stable_path).unwrap_or_default());
    Signature(digest([&test, &file].into_iter().chain(&messages).map(String::as_str)))
}

/// The signature of any other failure.
pub fn of_error(file: Option<&str>, message: &str) -> Signature {
    let file = file.map(stable_path).unwrap_or_default();
    Signature(digest([file.as_str(), &mask(message, SHORTEST_HEX_ID - 1)]))
}

/// The family of a failure: its test, and the words of its message that hold no digit.
pub fn family<'a>(test: Option<&str>, messages: impl Iterator<Item = &'a String>) -> Family {
    let is_word = |word: &&str| word.len() > 1 && !word.contains(char::is_numeric);
    let words =
        |row: &String| mask(row, 0).split(|c: char| !c.is_alphanumeric()).filter(is_word).collect::<Vec<_>>().join(" ");
    let rows: std::collections::BTreeSet<_> = messages.map(words).collect();
    Family(digest(test.into_iter().chain(rows.iter().map(String::as_str))))
}

/// The signature of the same diagnostic at a further position in its file.
pub fn repeated(first: Signature, ordinal: usize) -> Signature {
    Signature(digest([first.to_string().as_str(), &ordinal.to_string()]))
}

/// A runner that shortens a message may cut through an id, which no mask would then know.
fn whole_words(message: &str) -> &str {
    message.strip_suffix("...").and_then(|cut| cut.rsplit_once(' ')).map_or(message, |(whole, _)| whole)
}

/// The directory of a checkout differs between runners, so of an absolute path only the end counts.
fn stable_path(path: &str) -> String {
    let is_absolute = path.starts_with('/') || path.get(1..3) == Some(":/");
    let start = if is_absolute { path.rmatch_indices('/').nth(1).map_or(0, |(at, _)| at + 1) } else { 0 };
    mask_hex_ids(path[start..].trim_start_matches("./"), usize::MAX)
}

fn mask(text: &str, longest_number: usize) -> String {
    let masked = mask_hex_ids(&replace(&IN_MESSAGES, text), longest_number);
    let is_evenly_spaced = masked.bytes().all(|b| matches!(b, b' '..=b'~')) && !masked.contains("  ");
    if is_evenly_spaced { masked.trim().to_owned() } else { masked.split_whitespace().collect::<Vec<_>>().join(" ") }
}

fn replace(pattern: &Pattern, text: &str) -> String {
    // Whatever is masked holds one of these, and many messages hold none.
    let may_vary = text.bytes().any(|b| matches!(b, b'0'..=b'9' | b'/' | b'\\' | b'@')) || text.contains("tmp");
    may_vary.then(|| pattern.replace(text, "#")).flatten().unwrap_or_else(|| text.to_owned())
}

fn mask_hex_ids(text: &str, longest_number: usize) -> String {
    let mut masked = String::with_capacity(text.len());
    let is_gap = |c: char| !c.is_ascii_alphanumeric();
    let mut run = 0;
    let has_long_run = text.bytes().any(|b| {
        run = if b.is_ascii_hexdigit() { run + 1 } else { 0 };
        run >= SHORTEST_HEX_ID.min(longest_number.saturating_add(1))
    });
    if !has_long_run {
        return masked + text;
    }
    for piece in text.split_inclusive(is_gap) {
        let word = piece.trim_end_matches(is_gap);
        let is_id = if word.bytes().all(|b| b.is_ascii_digit()) {
            word.len() > longest_number
        } else {
            word.len() >= SHORTEST_HEX_ID && word.bytes().all(|b| b.is_ascii_hexdigit())
        };
        masked.push_str(if is_id { "#" } else { word });
        masked.push_str(&piece[word.len()..]);
    }
    masked
}
