//! The search over failures' text. People paste whole lines of a log, so it ranks near matches and wants no word.

use std::cmp::Reverse;

use anyhow::Result;
use rusqlite::params;
use rustc_hash::FxHashSet;

use super::columns::RepoId;
use super::db::Db;
use super::failures::{FAILURE_COLUMNS, read_failure};
use crate::model::{Failure, KnownFailure, words};

const MAX_WORDS: usize = 64;
/// A shorter start would match much of the index.
const MIN_PREFIX_CHARS: usize = 3;
/// The index's best, which are then ranked by how many of the words they have.
const CANDIDATES: u32 = 300;
/// Of one failure's message and excerpt.
const MAX_INDEXED_CHARS: usize = 4_000;

pub struct Match {
    pub failure: KnownFailure,
    /// How many of the query's words it has, and how many there are.
    pub words: (usize, usize),
}

/// What is indexed besides a failure's test and its one line.
pub(super) fn details(failure: &Failure) -> String {
    let lines = failure.message.iter().chain(&failure.file).chain(&failure.context);
    lines.flat_map(|line| line.chars().chain(['\n'])).take(MAX_INDEXED_CHARS).collect()
}

/// Times, counts, ports and ids, which differ from one run to the next.
fn is_volatile(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_digit())
        || (word.len() >= 6
            && word.bytes().all(|byte| byte.is_ascii_hexdigit())
            && word.bytes().any(|it| it.is_ascii_digit()))
}

/// Distinct and in lower case. Volatile ones count only in a query that has no others.
fn terms(query: &str) -> Vec<String> {
    let (has_steady, mut seen) = (words(query).any(|word| !is_volatile(word)), FxHashSet::default());
    let wanted = words(query).filter(|word| !(has_steady && is_volatile(word))).map(str::to_lowercase);
    wanted.filter(|word| seen.insert(word.clone())).take(MAX_WORDS).collect()
}

pub struct Search<'a>(pub(super) &'a Db);

impl Search<'_> {
    /// Adds the failures that are new since the last call to the index.
    pub fn index(&self) -> Result<()> {
        let last: Option<i64> = self.0.value("SELECT rowid FROM signature_words ORDER BY rowid DESC LIMIT 1", [])?;
        let sql = "INSERT INTO signature_words (rowid, test, text, details)
            SELECT id, test, text, details FROM signatures WHERE id > ?";
        self.0.run(sql, [last.unwrap_or(0)]).map(drop)
    }

    /// The best first. Those with fewer than half as many of the words as the best are left out.
    pub fn find(&self, repo: RepoId, query: &str) -> Result<Vec<Match>> {
        let terms = terms(query);
        let Some(last) = terms.last() else { return Ok(Vec::new()) };
        // The last word may have been cut short. Each is quoted, so that nothing is read as the index's own syntax.
        let is_open = |term: &String| term == last && term.chars().count() >= MIN_PREFIX_CHARS;
        let phrases: Vec<_> =
            terms.iter().map(|it| format!("\"{it}\"{}", if is_open(it) { "*" } else { "" })).collect();
        let sql = format!(
            "SELECT {FAILURE_COLUMNS}, g.details FROM signature_words w CROSS JOIN signatures g ON g.id = w.rowid
            WHERE signature_words MATCH ? AND g.repo = ?
                AND EXISTS (SELECT 1 FROM occurrences WHERE repo = g.repo AND signature = g.signature)
            ORDER BY bm25(signature_words, 4, 4, 1), w.rowid DESC LIMIT ?"
        );
        let mut found = self.0.all(&sql, params![phrases.join(" OR "), repo, CANDIDATES], |row| {
            let (failure, details) = (read_failure(row)?, row.get::<_, String>("details")?);
            let text = [failure.test.as_deref().unwrap_or_default(), &failure.text, &details].join("\n").to_lowercase();
            let own: FxHashSet<&str> = words(&text).collect();
            let has = |term: &&String| {
                own.contains(term.as_str()) || (is_open(term) && own.iter().any(|word| word.starts_with(*term)))
            };
            Ok(Match { words: (terms.iter().filter(has).count(), terms.len()), failure })
        })?;
        found.sort_by_key(|it| Reverse(it.words.0));
        let best = found.first().map_or(0, |it| it.words.0);
        found.retain(|it| 2 * it.words.0 >= best);
        Ok(found)
    }
}
