//! Masks tokens, keys and credentials in a row of text.
//!
//! Masking never lengthens a row, and masking twice changes nothing more.

use std::borrow::Cow;
use std::sync::LazyLock;

use super::pattern::{Candidates, Pattern, Prefilter};

const MASK: &str = "***";
/// Rows of a PEM key are 64 characters long, but for the last.
const SHORTEST_KEY_ROW: usize = 4;

/// In each, the group that matched is the secret, and is at least as long as the mask.
const SOURCES: [&str; 11] = [
    r"PRIVATE KEY(?: BLOCK)?-----((?:\\[rn]|[ A-Za-z0-9+/=]){16,})?",
    r"(gh[pousr]_[A-Za-z0-9_.-]{20,}|github_pat_\w{20,}|gl(?:pat|cbt|ptt|dt|rt)-[\w.-]{16,})",
    r"\b((?:AKIA|ASIA)[A-Z0-9]{16}\b|AIza[\w-]{30,}|ya29\.[\w.-]{20,}|dckr_pat_[\w-]{16,}|pypi-Ag[\w-]{30,})",
    r"\b(xox[abeprs]-[\w-]{10,}|[sr]k_(?:live|test)_\w{16,}|npm_[A-Za-z0-9]{36}|hf_[A-Za-z0-9]{30,})",
    r"\b(sk-(?:ant-|proj-)[\w-]{20,}|sk-\w{20}T3BlbkFJ\w{20})|hooks\.slack\.com/services/([\w/]{16,})",
    r"\b(eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*)",
    r#"://(?:([^\s/@:"']*:[^\s/"']{2,}|[^\s/@:"']+:[^\s/"'])|([\w-]{16,}))@"#,
    r#"(?i)authorization["']?[:=] ?["']?(?:basic|bearer|token) ([\w.+/=~-]{6,})|\bbearer ([\w.+/=~-]{20,})"#,
    r"(?i)[?&](?:sig|signature|x-amz-signature|x-amz-credential|x-goog-signature|key)=([\w.%+/=~-]{12,})",
    concat!(
        r"(?i)(?:password|passwd|passphrase|secret|token|api[_-]?key|(?:access|secret|private|account)[_-]?key)",
        r#"(?:=["']?([^\s"'&;,()<>\[\]{}$=][^\s"'&;,()<>]{5,})|["']?(?:: ?| = )["']([^\s"']{8,})["']"#,
        r#"|: ([\w.+/=~-]{16,}|[^\s"']*[a-z][^\s"']*\d[^\s"']{2,})$)"#,
    ),
    r#"--(?:password|token|api-key) ([^\s"'$<-][^\s"']{5,})"#,
];
const KEY_HEADER: usize = 0;
/// Logs are full of URLs, and a quick look for `@` spares most of them the pattern.
const URL_CREDENTIALS: usize = 6;

pub static PATTERNS: LazyLock<[Pattern; SOURCES.len()]> = LazyLock::new(|| SOURCES.map(Pattern::built_in));
static PREFILTER: LazyLock<Prefilter> = LazyLock::new(|| Prefilter::new(PATTERNS.iter().map(Pattern::keywords)));

/// Masks the rows of one text, in order: a private key spans several.
#[derive(Default)]
pub struct Masker {
    in_key: bool,
    candidates: Candidates,
}

impl Masker {
    pub fn mask<'a>(&mut self, row: &'a str) -> Cow<'a, str> {
        let candidates = PREFILTER.search_row(row, 0, &mut self.candidates);
        self.mask_with(row, &candidates)
    }

    /// Whether the next row may be part of a private key, and so a secret whatever it holds.
    pub fn is_in_key(&self) -> bool {
        self.in_key
    }

    /// For a caller whose own prefilter has found which of [`PATTERNS`] could match.
    #[inline]
    pub fn mask_with<'a>(&mut self, row: &'a str, candidates: &[u32]) -> Cow<'a, str> {
        if candidates.is_empty() && !self.in_key { Cow::Borrowed(row) } else { self.mask_closely(row, candidates) }
    }

    fn mask_closely<'a>(&mut self, row: &'a str, candidates: &[u32]) -> Cow<'a, str> {
        let mut row = Cow::Borrowed(row);
        if self.in_key {
            let (before, last_word) = row.split_at(row.rfind([' ', '\t']).map_or(0, |at| at + 1));
            let is_base64 = last_word.bytes().all(|b| b.is_ascii_alphanumeric() || b"+/=".contains(&b));
            if is_base64 && last_word.len() >= SHORTEST_KEY_ROW {
                row = Cow::Owned(format!("{before}{MASK}"));
            } else {
                // An encrypted key has headers and an empty row before its body.
                self.in_key = row.contains("Proc-Type:") || row.contains("DEK-Info:") || before.is_empty();
                self.in_key &= !row.contains("-----END") && last_word != MASK;
            }
        }
        for &index in candidates {
            if index as usize == URL_CREDENTIALS && memchr::memchr(b'@', row.as_bytes()).is_none() {
                continue;
            }
            if index as usize == KEY_HEADER && row.contains("-----BEGIN") && PATTERNS[KEY_HEADER].is_match(&row) {
                self.in_key = !row.contains("-----END");
            }
            if let Some(masked) = PATTERNS[index as usize].replace(&row, MASK) {
                row = Cow::Owned(masked);
            }
        }
        row
    }
}
