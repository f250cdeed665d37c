//! Finds, in one pass over a row, the patterns whose keywords it holds.
//!
//! It may name a pattern that does not match, but never omits one that does. Every second gram, or group of four
//! bytes, is tested against a table of hashes; each keyword enters two adjacent grams, so one of them is always sampled.
//! Keywords at the start of the row take a single look-up.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use rustc_hash::{FxHashMap, FxHashSet};

use super::keywords::{EDGE, Keywords, fold};

const GRAM: usize = 4;
const STRIDE: usize = 2;
/// Bytes sampled between two branches.
const BLOCK: usize = 16;
const FOLDED_AT_ONCE: usize = 64;
/// Enough to leave the table sparse: few grams of a log hit it by chance.
const HASH_BITS: u32 = 19;

#[derive(Clone, Copy)]
struct Entry {
    keyword: u32,
    /// Where the gram starts, counted from the keyword's start.
    offset: i32,
    /// The keyword's first eight bytes, and a mask of those that it has.
    start: u64,
    mask: u64,
}

pub struct Prefilter {
    /// Each with its pattern.
    keywords: Vec<(Vec<u8>, u32)>,
    sampled: Vec<bool>,
    by_gram: FxHashMap<u32, Vec<Entry>>,
    by_opening_gram: FxHashMap<u32, Vec<Entry>>,
    /// Keywords that open a row and are shorter than a gram.
    by_first_byte: Vec<Vec<Entry>>,
    /// Too short to be sampled.
    short: Vec<(Finder<'static>, u32)>,
}

/// Space for a search, kept from row to row.
#[derive(Default)]
pub struct Candidates {
    folded: Vec<u8>,
    found: Vec<u32>,
}

impl Prefilter {
    /// Takes each pattern's keywords; a pattern with none is a candidate on every row.
    pub fn new(patterns: impl Iterator<Item = Option<Keywords>>) -> Self {
        let mut filter = Self {
            keywords: Vec::new(),
            sampled: vec![false; 1 << HASH_BITS],
            by_gram: FxHashMap::default(),
            by_opening_gram: FxHashMap::default(),
            by_first_byte: vec![Vec::new(); 256],
            short: Vec::new(),
        };
        for (pattern, keywords) in (0..).zip(patterns) {
            match keywords {
                Some(keywords) => keywords.iter().for_each(|keyword| filter.add(keyword, pattern)),
                None => filter.add(&[], pattern),
            }
        }
        filter
    }

    fn add(&mut self, keyword: &[u8], pattern: u32) {
        let text = keyword.strip_prefix(&[EDGE]).unwrap_or(keyword);
        let pack = |byte: fn(u8) -> u8| text.iter().take(8).rev().fold(0, |word, &b| word << 8 | u64::from(byte(b)));
        let entry = Entry { keyword: self.keywords.len() as u32, offset: 0, start: pack(|b| b), mask: pack(|_| 0xff) };
        self.keywords.push((text.to_vec(), pattern));
        let any_byte = (b' '..=u8::MAX).chain([b'\t', EDGE]).filter(|&byte| fold(byte) == byte);
        match *keyword {
            [EDGE, a, b, c, d, ..] => self.by_opening_gram.entry(gram(&[a, b, c, d])).or_default().push(entry),
            [EDGE, first, ..] => self.by_first_byte[usize::from(first)].push(entry),
            [] | [_] | [_, _] => self.short.push((Finder::new(keyword).into_owned(), pattern)),
            [a, b, c] => any_byte.for_each(|any| {
                self.sample(&[a, b, c, any], entry);
                self.sample(&[any, a, b, c], Entry { offset: -1, ..entry });
            }),
            [_, b, c, d] => {
                self.sample(keyword, entry);
                any_byte.for_each(|any| self.sample(&[b, c, d, any], Entry { offset: 1, ..entry }));
            }
            _ => {
                let spans = keyword.windows(GRAM + STRIDE - 1).enumerate();
                let rarest = spans.min_by_key(|(_, span)| span.windows(GRAM).map(commonness).sum::<u32>());
                let start = rarest.map_or(0, |(start, _)| start);
                (start..start + STRIDE)
                    .for_each(|at| self.sample(&keyword[at..], Entry { offset: at as i32, ..entry }));
            }
        }
    }

    fn sample(&mut self, bytes: &[u8], entry: Entry) {
        self.sampled[hash(gram(bytes))] = true;
        self.by_gram.entry(gram(bytes)).or_default().push(entry);
    }

    /// The patterns that could match, in ascending order. `^` stands for the byte at `start`.
    pub fn search<'a>(&self, row: &str, start: usize, candidates: &'a mut Candidates) -> &'a [u32] {
        let Candidates { folded, found } = candidates;
        // Whole blocks are folded, because a loop over the odd bytes would cost as much again.
        let padded = row.len().next_multiple_of(FOLDED_AT_ONCE) + BLOCK;
        if folded.len() < padded {
            folded.resize(padded, EDGE);
        }
        let folded = &mut folded[..padded];
        folded[..row.len()].copy_from_slice(row.as_bytes());
        folded[row.len()..][..BLOCK].fill(EDGE);
        for block in folded.as_chunks_mut::<FOLDED_AT_ONCE>().0 {
            fold_block(block);
        }
        found.clear();
        for (finder, pattern) in &self.short {
            if finder.find(folded).is_some() {
                found.push(*pattern);
            }
        }

        self.confirm(&self.by_first_byte[usize::from(folded[start])], folded, start, found);
        if let Some(entries) = self.by_opening_gram.get(&gram(&folded[start..])) {
            self.confirm(entries, folded, start, found);
        }
        let sampled = &self.sampled[..1 << HASH_BITS];
        for block_start in (0..row.len()).step_by(BLOCK) {
            let Some(block) = folded[block_start..].first_chunk::<{ BLOCK + GRAM }>() else { break };
            let is_hit = |index: usize| u32::from(sampled[hash(gram(&block[index * STRIDE..]))]);
            let mut hits = (0..BLOCK / STRIDE).rev().fold(0, |hits, index| hits * 2 + is_hit(index));
            while hits != 0 {
                let at = block_start + hits.trailing_zeros() as usize * STRIDE;
                hits &= hits - 1;
                if let Some(entries) = self.by_gram.get(&gram(&folded[at..])) {
                    self.confirm(entries, folded, at, found);
                }
            }
        }
        if found.len() > 1 {
            found.sort_unstable();
            found.dedup();
        }
        found
    }

    #[inline(always)]
    fn confirm(&self, entries: &[Entry], folded: &[u8], at: usize, found: &mut Vec<u32>) {
        for entry in entries {
            let Some(text) = folded.get(at.wrapping_add_signed(-entry.offset as isize)..) else { continue };
            if text.first_chunk().is_some_and(|&start| u64::from_le_bytes(start) & entry.mask == entry.start) {
                let (keyword, pattern) = &self.keywords[entry.keyword as usize];
                if keyword.len() <= 8 || text.starts_with(keyword) {
                    found.push(*pattern);
                }
            }
        }
    }
}

fn gram(bytes: &[u8]) -> u32 {
    bytes.first_chunk::<GRAM>().map_or(0, |gram| u32::from_le_bytes(*gram))
}

fn hash(gram: u32) -> usize {
    (u64::from(gram).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - HASH_BITS)) as usize
}

/// Kept apart, since the compiler makes a few vector instructions of it only then.
#[inline(never)]
fn fold_block(block: &mut [u8; FOLDED_AT_ONCE]) {
    block.iter_mut().for_each(|byte| *byte = fold(*byte));
}

/// Folded text that any build prints all the time. It guides the choice of grams, so it affects speed alone.
const COMMON_TEXT: &[u8] =
    b"0000 0000/0000.0000-0000:0000) 0000, 0000] ------ ====== ...... ______ running tests testing \
    building compiling downloading installing checking warning: error passed skipped finished using from the for \
    with not to of in is and https://github.com/ /home/runner/work/ java: cargo/ cache packages library name \
    version configuration concurrent process progress request server connection time found example internal \
    command file source target invoke valid could patch org.";

static COMMON_GRAMS: LazyLock<FxHashSet<u32>> = LazyLock::new(|| COMMON_TEXT.windows(GRAM).map(gram).collect());

/// Roughly how often a gram occurs in logs.
fn commonness(bytes: &[u8]) -> u32 {
    let is_common = COMMON_GRAMS.contains(&gram(bytes)) || bytes.starts_with(b"000") || bytes.ends_with(b"000");
    bytes.iter().copied().map(commonness_of_byte).product::<u32>() + if is_common { 4000 } else { 0 }
}

fn commonness_of_byte(byte: u8) -> u32 {
    match byte {
        b'0' => 8,
        b'e' | b't' | b's' | b'/' | b'.' => 6,
        b'a' | b'o' | b'i' | b'n' | b'r' | b'c' | b'l' | b'-' => 5,
        b' ' | b'd' | b'p' | b'm' | b'u' | b'_' => 4,
        b'g' | b'b' | b'h' | b'f' | b':' => 3,
        b'v' | b'w' | b'k' | b'y' => 2,
        _ => 1,
    }
}
