//! The search over failures' text. People paste whole lines of a log, so it ranks near matches and wants no word.

use std::cmp::Reverse;

use anyhow::Result;
use rusqlite::{Row, params};
use rustc_hash::FxHashSet;

use super::columns::RepoId;
use super::db::Db;
use super::failures::{FAILURE_COLUMNS, read_failure};
use crate::model::{Failure, KnownFailure, words};

const MAX_WORDS: usize = 64;
/// A shorter start would match much of the index.
const MIN_PREFIX_CHARS: usize = 3;
/// The index's best, which are then ranked by their closeness and by how many of the words they have.
const CANDIDATES: u32 = 300;
/// Of the failures that the index lacks so far, the newest are searched one by one.
const MAX_UNINDEXED: u32 = 1_000;
/// Of one failure's message and excerpt.
const MAX_INDEXED_CHARS: usize = 4_000;

/// Of a row `g` of `signatures`.
const HAS_OCCURRED: &str = "EXISTS (SELECT 1 FROM occurrences WHERE repo = g.repo AND signature = g.signature)";

pub struct Match {
    pub failure: KnownFailure,
    /// How many of the query's words it has, and how many there are.
    pub words: (usize, usize),
    closeness: Closeness,
}

/// Where a failure has the query word for word, numbers too. The closest comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Closeness {
    SameLine,
    InLine,
    InDetails,
    Nowhere,
}

/// Its words in lower case, each between spaces.
fn spaced(text: &str) -> String {
    words(text).fold(" ".to_owned(), |all, word| all + &word.to_lowercase() + " ")
}

impl Closeness {
    fn of(query: &str, failure: &KnownFailure, details: &str) -> Self {
        let own = [&failure.text].into_iter().chain(&failure.test).map(|text| spaced(text));
        // A pasted line may start with a time, which the stored one lacks.
        let is_same = |own: &str| query.strip_suffix(own).is_some_and(|start| words(start).all(is_volatile));
        let closest = own.map(|own| match own {
            _ if is_same(&own) => Self::SameLine,
            _ if own.contains(query) => Self::InLine,
            _ => Self::Nowhere,
        });
        closest.chain(spaced(details).contains(query).then_some(Self::InDetails)).min().unwrap_or(Self::Nowhere)
    }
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
        let sql = "INSERT INTO signature_words (rowid, test, text, details)
            SELECT id, test, text, details FROM signatures WHERE id > ?";
        self.0.run(sql, [self.last_indexed()?]).map(drop)
    }

    fn last_indexed(&self) -> Result<i64> {
        Ok(self.0.value("SELECT rowid FROM signature_words ORDER BY rowid DESC LIMIT 1", [])?.unwrap_or(0))
    }

    /// Whether a search can miss failures that are on record.
    pub fn is_behind(&self, repo: RepoId) -> Result<bool> {
        let sql = "SELECT EXISTS (SELECT 1 FROM signatures WHERE id > ?2 AND +repo = ?1 LIMIT 1 OFFSET ?3)
            OR EXISTS (SELECT 1 FROM failed_jobs WHERE scanner IS NULL AND +repo = ?1)";
        Ok(self.0.value(sql, params![repo, self.last_indexed()?, MAX_UNINDEXED])?.unwrap_or(false))
    }

    /// The best first. Those with fewer than half as many of the words as the best are left out.
    pub fn find(&self, repo: RepoId, query: &str) -> Result<Vec<Match>> {
        let terms = terms(query);
        let Some(last) = terms.last() else { return Ok(Vec::new()) };
        // The last word may have been cut short. Each is quoted, so that nothing is read as the index's own syntax.
        let is_open = |term: &String| term == last && term.chars().count() >= MIN_PREFIX_CHARS;
        let phrases: Vec<_> =
            terms.iter().map(|it| format!("\"{it}\"{}", if is_open(it) { "*" } else { "" })).collect();
        let whole = spaced(query);
        let read = |row: &Row| {
            let (failure, details) = (read_failure(row)?, row.get::<_, String>("details")?);
            let text = [failure.test.as_deref().unwrap_or_default(), &failure.text, &details].join("\n").to_lowercase();
            let own: FxHashSet<&str> = words(&text).collect();
            let has = |term: &&String| {
                own.contains(term.as_str()) || (is_open(term) && own.iter().any(|word| word.starts_with(*term)))
            };
            let closeness = Closeness::of(&whole, &failure, &details);
            Ok(Match { words: (terms.iter().filter(has).count(), terms.len()), closeness, failure })
        };
        let indexed = format!(
            "SELECT {FAILURE_COLUMNS}, g.details FROM signature_words w CROSS JOIN signatures g ON g.id = w.rowid
            WHERE signature_words MATCH ? AND g.repo = ? AND {HAS_OCCURRED}
            ORDER BY bm25(signature_words, 4, 4, 1), w.rowid DESC LIMIT ?"
        );
        let unindexed = format!(
            "SELECT {FAILURE_COLUMNS}, g.details FROM signatures g WHERE id > ? AND +repo = ? AND {HAS_OCCURRED}
            ORDER BY id DESC LIMIT ?"
        );
        // Many failures may differ from the query only in their numbers, so the very line is asked for by itself.
        let line: Vec<&str> = words(&whole).skip_while(|word| is_volatile(word)).take(MAX_WORDS).collect();
        let mut found = self.0.all(&indexed, params![format!("\"{}\"", line.join(" ")), repo, CANDIDATES], read)?;
        found.extend(self.0.all(&indexed, params![phrases.join(" OR "), repo, CANDIDATES], read)?);
        found.extend(self.0.all(&unindexed, params![self.last_indexed()?, repo, MAX_UNINDEXED], read)?);
        let (best, mut seen) = (found.iter().map(|it| it.words.0).max().unwrap_or(0), FxHashSet::default());
        found.retain(|it| 2 * it.words.0 >= best.max(1) && seen.insert(it.failure.signature));
        found.sort_by_key(|it| (it.closeness, Reverse(it.words.0)));
        Ok(found)
    }
}
