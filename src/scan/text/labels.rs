//! Learns the labels that a wrapper puts before every row of a tool's output: a service, a package, a task or a clock.
//!
//! A start of a row is taken for a label once several rows close together have it. Where tools start their own rows
//! that way too, as with `name:`, it must also have stood alone, in place of an empty line.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

/// A label is also removed from so many rows before the one that proved it.
pub const LOOKBACK: usize = 32;
const LONGEST_LABEL: usize = 64;
const SIGHTINGS_NEEDED: u8 = 3;
const WIDEST_GAP: usize = 8;
const MOST_LABELS: usize = 32;
/// These tell what a row is, not who printed it, so rules need them. So do words in capitals.
const LEVELS: [&str; 14] = [
    "error", "warning", "warn", "info", "debug", "fatal", "note", "help", "hint", "success", "remote", "stderr",
    "stdout", "pipeline",
];

/// What may be a label.
#[derive(Clone, Copy)]
pub struct Label<'a> {
    /// Equal for the rows of one task, and for all readings of one clock.
    pub key: u64,
    /// The rest of the row, with its indentation.
    pub output: &'a str,
    pub is_ambiguous: bool,
}

impl<'a> Label<'a> {
    #[inline(always)]
    pub fn of(body: &'a str) -> Option<Self> {
        // By far the commonest starts: a level such as `[INFO]`, and a sentence.
        if matches!(
            body.as_bytes(),
            [] | [b'[', b'A'..=b'Z', b'A'..=b'Z', ..] | [b'A'..=b'Z', b'a'..=b'z', b'a'..=b'z', b'a'..=b'z', ..]
        ) {
            return None;
        }
        let start = &body.as_bytes()[..body.len().min(LONGEST_LABEL)];
        let word = memchr::memchr(b' ', start).or((body.len() <= LONGEST_LABEL).then_some(body.len()))?;
        let may_be_label = match (&start[..word], &start[word..]) {
            ([b'[' | b'0'..=b'9' | b'+', ..] | [.., b':'] | [b'.'], _) | (_, [_, b' ' | b'|', ..]) => true,
            ([b'A'..=b'S', _, _], [_, b'0'..=b'3', ..]) => true,
            (name, [_, b'a'..=b'z', ..]) => name.contains(&b'/'),
            _ => false,
        };
        let may_be_clock = !start[0].is_ascii_lowercase();
        may_be_label.then(|| may_be_clock.then(|| Self::clock(body)).flatten().or_else(|| Self::name(body, word)))?
    }

    fn new(body: &'a str, length: usize, key: &str, is_ambiguous: bool) -> Option<Self> {
        let rest = &body[length..];
        let output = if rest.is_empty() { rest } else { rest.strip_prefix(' ')? };
        Some(Self { key: FxBuildHasher.hash_one(key), output, is_ambiguous })
    }

    /// `[  12.5s]`, `[03:07]`, `0.512`, `1m02s`, `2026-01-05 09:00:00` or `Jan 05 09:00:00`.
    fn clock(body: &'a str) -> Option<Self> {
        let run = |text: &str, others: &[u8]| {
            text.bytes().take(LONGEST_LABEL).take_while(|b| b.is_ascii_digit() || others.contains(b)).count()
        };
        let is_time = |text: &str| text.contains(['.', ':', 's']) && text.contains(|c: char| c.is_ascii_digit());
        if let Some(inside) = body.strip_prefix('[') {
            let (time, rest) = inside.split_at(run(inside, b" .,:+-/hms"));
            return (is_time(time) && rest.starts_with(']')).then(|| Self::new(body, time.len() + 2, "[0]", false))?;
        }
        let elapsed = &body[..run(body, b".+hms")];
        if is_time(elapsed) && elapsed.matches('.').count() <= 1 && !elapsed.starts_with(['.', 'h', 'm', 's']) {
            return Self::new(body, elapsed.len(), "0", false);
        }
        let date = if body.get(3..4) == Some(" ") { 6 } else { run(body, b"-/") };
        let time = body.get(date..)?.strip_prefix(' ')?;
        let time = &time[..run(time, b".,:")];
        (time.matches(':').count() == 2).then(|| Self::new(body, date + 1 + time.len(), "0 0", true))?
    }

    /// `[name]`, `[name]:`, `name |`, `name:`, `package:task:` or `folder/package task:`.
    fn name(body: &'a str, word: usize) -> Option<Self> {
        let (first, rest) = body.split_at(word);
        let bracketed = first.trim_end_matches(':').strip_prefix('[').and_then(|name| name.strip_suffix(']'));
        let (name, length, is_ambiguous) = if let Some(name) = bracketed {
            // Playwright starts a test's name with its project.
            (name, word, rest.starts_with(" ›"))
        } else if let Some(name) = first.strip_suffix(':') {
            let is_task = name.contains(':') && !name.contains("::") && !name.contains('.');
            (name, word, !(is_task || name.starts_with('@') || name.bytes().all(|b| b.is_ascii_digit())))
        } else if let Some(after) = rest.trim_ascii_start().strip_prefix('|') {
            (first, body.len() - after.len(), !first.contains(char::is_alphabetic))
        } else {
            let task = rest.strip_prefix(' ')?.split(' ').next()?;
            if !task.ends_with(':') || first.contains(':') || !(first.contains('/') || first == ".") {
                return None;
            }
            (first, word + 1 + task.len(), false)
        };
        let is_name = || {
            name.bytes().any(|b| b.is_ascii_alphanumeric())
                && name
                    .bytes()
                    .all(|b| b.is_ascii_alphanumeric() || matches!(b, b'@' | b'/' | b'-' | b'_' | b'.' | b':' | b'#'))
        };
        let is_level =
            || name.bytes().all(|b| b.is_ascii_uppercase()) || LEVELS.iter().any(|it| name.eq_ignore_ascii_case(it));
        // A line number before a bar is quoted source, and its empty lines would pass for proof.
        let is_source = body[..length].ends_with('|') && is_ambiguous;
        (!is_source && !is_level() && is_name()).then(|| Self::new(body, length, &body[..length], is_ambiguous))?
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LabelStanding {
    Unproven,
    /// Proven by this row, so the rows just before may have it too.
    JustProven,
    Proven,
}

#[derive(Clone, Copy, Default)]
struct Seen {
    key: u64,
    last_row: usize,
    sightings: u8,
    stood_alone: bool,
    is_proven: bool,
}

/// The labels of recent rows.
#[derive(Default)]
pub struct RowLabels {
    seen: Vec<Seen>,
}

impl RowLabels {
    pub fn note(&mut self, label: Label, row: usize) -> LabelStanding {
        let fresh = Seen { key: label.key, last_row: row, ..Seen::default() };
        let index = self.seen.iter().position(|seen| seen.key == label.key).unwrap_or_else(|| {
            if self.seen.len() == MOST_LABELS {
                let oldest = (0..MOST_LABELS).min_by_key(|&index| self.seen[index].last_row).unwrap_or_default();
                self.seen.swap_remove(oldest);
            }
            self.seen.push(fresh);
            self.seen.len() - 1
        });
        let seen = &mut self.seen[index];
        if !seen.is_proven && row - seen.last_row > WIDEST_GAP {
            *seen = fresh;
        }
        seen.last_row = row;
        if seen.is_proven {
            return LabelStanding::Proven;
        }
        // A heading that is printed again and again is no label, so only rows with output count.
        seen.sightings = seen.sightings.saturating_add(u8::from(!label.output.is_empty() || !label.is_ambiguous));
        seen.stood_alone |= label.output.is_empty();
        seen.is_proven = seen.sightings >= SIGHTINGS_NEEDED && (seen.stood_alone || !label.is_ambiguous);
        if seen.is_proven { LabelStanding::JustProven } else { LabelStanding::Unproven }
    }
}
