//! Masks the text that changes from run to run: times, ids, addresses, temporary folders and line numbers.
//!
//! Plain numbers stay, because `3 == 4` and `3 == 5` are different errors.

use std::sync::LazyLock;

use crate::model::{Quantity, Unit};
use crate::pattern::Pattern;

/// What may differ between runs even in the name of a test.
const IDS: &str = concat!(
    r#"(?:/tmp|/var/tmp|/var/folders|[\\/]Temp|/_temp)[\\/][^\s'":,)\]]*"#,
    r"|\b[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\b|\b0x[0-9a-fA-F]{7,}\b|@[0-9a-f]{6,8}\b|\(line \d+\)|#test_\d{4}_",
);
const CIRCUMSTANCES: &str = concat!(
    r"\d{4}[-/]\d\d[-/]\d\d[T _]\d\d[:-]\d\d[\d:.,Z+-]*|\b\d\d?:\d\d:\d\d[\d.,]*",
    r"|\b(?:\d+h)?(?:\d+m ?)?\d+(?:[.,]\d+)? ?(?:(?:[num]|µ)?s|secs?|(?:milli)?seconds?|millis|mins?|minutes?|[KMG]i?B)\b",
    r"|\b\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?\b|(?:localhost|\]):\d+|::\d{2,5}\b",
    r"|\.[A-Za-z]\w{0,9}(?::\[?\d+(?:[:,]\d+)*|\(\d+(?:,\d+)*\))",
    r"|(?i:\b(?:line|column|port|pid|process|thread|worker|goroutine|shard|attempt|seed|job|run|id)[ =:#_-]{0,2}\d+)",
    r"(?:(?:/| of )\d+)?| @ ?\d+$|==\d+==|\bgw\d+\b|\btmp\w{6,}|', \d{4,5}\)|^#\d+ |\[ ?\d+/\d+\]|' \(\d+\) ",
    r#"|(?:/home|/Users|/builds|/__w|/var/lib|/runner|\b[A-Z]:)[\\/][^\s'":]*[\\/]"#,
);

static IN_NAMES: LazyLock<Pattern> = LazyLock::new(|| Pattern::built_in(IDS));
static IN_MESSAGES: LazyLock<Pattern> = LazyLock::new(|| Pattern::built_in(&format!("{IDS}|{CIRCUMSTANCES}")));

/// A number this long in a test's message is a time or an id, not a value that the test expects.
pub const LONGEST_TEST_NUMBER: usize = 9;
const MOST_VALUES: usize = 24;
const SHORTEST_HEX_ID: usize = 8;
/// In the message of a tool, shorter numbers than in a test's are ids.
pub const LONGEST_TOOL_NUMBER: usize = SHORTEST_HEX_ID - 1;

/// A runner that shortens a message may cut through an id, which no mask would then know.
fn whole_words(message: &str) -> &str {
    message.strip_suffix("...").and_then(|cut| cut.rsplit_once(' ')).map_or(message, |(whole, _)| whole)
}

/// The directory of a checkout differs between runners, so of an absolute path only the end counts.
pub fn stable_path(path: &str) -> String {
    let is_absolute = path.starts_with('/') || path.get(1..3) == Some(":/");
    let start = if is_absolute { path.rmatch_indices('/').nth(1).map_or(0, |(at, _)| at + 1) } else { 0 };
    mask_hex_ids(path[start..].trim_start_matches("./"), usize::MAX)
}

pub fn mask_name(test: &str) -> String {
    replace(&IN_NAMES, test)
}

/// The words of a text, less those that hold a digit and single letters: what is left of `replica s2` or `member-a`
/// is the same on every node.
pub fn words(text: &str) -> impl Iterator<Item = &str> + Clone {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| word.len() > 1 && !word.contains(char::is_numeric))
}

/// A row of a message with `#` for all that varies, and for numbers of more digits than `longest_number`.
pub fn mask(text: &str, longest_number: usize) -> String {
    let masked = mask_hex_ids(&replace(&IN_MESSAGES, whole_words(text)), longest_number);
    let is_evenly_spaced = masked.bytes().all(|b| matches!(b, b' '..=b'~')) && !masked.contains("  ");
    if is_evenly_spaced { masked.trim().to_owned() } else { masked.split_whitespace().collect::<Vec<_>>().join(" ") }
}

/// The first numbers in the rows of a message, with the durations and sizes that [`mask`] hides.
pub fn values<'a>(rows: impl Iterator<Item = &'a str>, longest_number: usize) -> Vec<Quantity> {
    let mut values = Vec::new();
    for row in rows.filter(|row| row.contains(|c: char| c.is_ascii_digit())).take(MOST_VALUES) {
        let (row, mut done) = (whole_words(row), 0);
        for span in IN_MESSAGES.find_all(row).chain(std::iter::once(row.len()..row.len())) {
            let between = row.get(done..span.start).unwrap_or_default();
            let words = between.split(|c: char| !c.is_alphanumeric() && c != '.' && c != '_');
            values.extend(words.filter_map(|word| number(word.trim_end_matches('.'), longest_number)));
            values.extend(measure(&row[span.clone()]));
            done = span.end;
        }
    }
    values.truncate(MOST_VALUES);
    values
}

fn number(word: &str, longest_number: usize) -> Option<Quantity> {
    let (whole, unit) = word.split_once('.').map_or((word, Unit::Count), |(whole, _)| (whole, Unit::Fraction));
    let is_number = whole.len() <= longest_number && word.bytes().all(|b| b.is_ascii_digit() || b == b'.');
    is_number.then(|| Some(Quantity(rounded(word.parse().ok()?), unit)))?
}

/// So that a value is the same after a trip through JSON.
fn rounded(amount: f64) -> f64 {
    format!("{amount:.11e}").parse().unwrap_or(amount)
}

/// `1m30s` or `2.5 MB`.
fn measure(mut text: &str) -> Option<Quantity> {
    let mut sum = None;
    while !text.is_empty() {
        let (amount, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.' && c != ',')?);
        let (unit, rest) = rest.split_at(rest.find(|c: char| c.is_ascii_digit()).unwrap_or(rest.len()));
        let (factor, unit) = match unit.trim() {
            "h" => (3600.0, Unit::Seconds),
            "ns" => (1e-9, Unit::Seconds),
            "us" | "µs" => (1e-6, Unit::Seconds),
            unit if unit == "ms" || unit.starts_with("milli") => (1e-3, Unit::Seconds),
            unit if unit == "m" || unit.starts_with("min") => (60.0, Unit::Seconds),
            unit if unit == "s" || unit.starts_with("sec") => (1.0, Unit::Seconds),
            "KB" | "KiB" => (1e3, Unit::Bytes),
            "MB" | "MiB" => (1e6, Unit::Bytes),
            "GB" | "GiB" => (1e9, Unit::Bytes),
            _ => return None,
        };
        // A comma before three digits parts thousands.
        let is_grouped = amount.split_once(',').is_some_and(|(_, rest)| rest.len() == 3);
        let amount = amount.replace(',', if is_grouped { "" } else { "." }).parse::<f64>().ok()? * factor;
        (sum, text) = (Some(Quantity(rounded(amount + sum.map_or(0.0, |Quantity(before, _)| before)), unit)), rest);
    }
    sum.filter(|Quantity(amount, _)| amount.is_finite())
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
