//! Finds, in one pass over a row, the patterns whose keywords it holds.
//!
//! It may name a pattern that does not match, but never omits one that does. Keywords at the start of the row are
//! looked up by their first byte. For the others, every second group of four bytes is tested against a table of
//! hashes; each keyword enters two adjacent groups, so one of them is always sampled.

use super::keywords::{EDGE, Keywords, fold};

const GRAM: usize = 4;
const STRIDE: usize = 2;
const HASH_BITS: u32 = 16;

struct Entry {
    keyword: Vec<u8>,
    /// Where in the keyword the hashed group starts.
    offset: usize,
    pattern: u32,
}

pub struct Prefilter {
    always: Vec<u32>,
    by_first_byte: Vec<Vec<Entry>>,
    /// One more than an index into `buckets`, or 0.
    slots: Box<[u16; 1 << HASH_BITS]>,
    buckets: Vec<Vec<Entry>>,
    /// Too short to be sampled.
    short: Vec<(memchr::memmem::Finder<'static>, u32)>,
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
            always: Vec::new(),
            by_first_byte: (0..=u8::MAX).map(|_| Vec::new()).collect(),
            slots: Box::new([0; 1 << HASH_BITS]),
            buckets: Vec::new(),
            short: Vec::new(),
        };
        for (pattern, keywords) in (0..).zip(patterns) {
            match keywords {
                Some(keywords) => keywords.into_iter().for_each(|keyword| filter.add(keyword, pattern)),
                None => filter.always.push(pattern),
            }
        }
        filter
    }

    fn add(&mut self, keyword: Vec<u8>, pattern: u32) {
        if let [EDGE, first, ..] = keyword[..] {
            self.by_first_byte[usize::from(first)].push(Entry { keyword: keyword[1..].to_vec(), offset: 0, pattern });
            return;
        }
        let spans = keyword.windows(GRAM + STRIDE - 1).enumerate();
        let rarest = spans.min_by_key(|(_, span)| span.iter().map(|&byte| commonness(byte)).sum::<u32>());
        let Some((start, _)) = rarest.filter(|_| self.buckets.len() + STRIDE < usize::from(u16::MAX)) else {
            self.short.push((memchr::memmem::Finder::new(&keyword).into_owned(), pattern));
            return;
        };
        for offset in start..start + STRIDE {
            let slot = &mut self.slots[hash(&keyword[offset..])];
            if *slot == 0 {
                self.buckets.push(Vec::new());
                *slot = self.buckets.len() as u16;
            }
            self.buckets[usize::from(*slot) - 1].push(Entry { keyword: keyword.clone(), offset, pattern });
        }
    }

    /// The patterns that could match, in ascending order. `^` stands for the byte at `start`.
    pub fn search<'a>(&self, row: &str, start: usize, candidates: &'a mut Candidates) -> &'a [u32] {
        let Candidates { folded, found } = candidates;
        folded.clear();
        folded.extend(row.bytes().map(fold));
        folded.push(EDGE);
        found.clear();
        found.extend_from_slice(&self.always);

        let body = &folded[start..];
        let anchored = self.by_first_byte[usize::from(body[0])].iter();
        found.extend(anchored.filter(|entry| opens_with(body, &entry.keyword)).map(|entry| entry.pattern));
        found.extend(self.short.iter().filter(|(finder, _)| finder.find(folded).is_some()).map(|(_, pattern)| pattern));
        let mut at = 0;
        while let Some(gram) = folded.get(at..at + GRAM) {
            let slot = self.slots[hash(gram)];
            if slot != 0 {
                self.confirm(slot, folded, at, found);
            }
            at += STRIDE;
        }
        if found.len() > 1 {
            found.sort_unstable();
            found.dedup();
        }
        found
    }

    #[inline(never)]
    fn confirm(&self, slot: u16, folded: &[u8], at: usize, found: &mut Vec<u32>) {
        for entry in &self.buckets[usize::from(slot) - 1] {
            if at.checked_sub(entry.offset).is_some_and(|start| opens_with(&folded[start..], &entry.keyword)) {
                found.push(entry.pattern);
            }
        }
    }
}

/// Nearly every comparison fails, and the last byte usually shows it without a call.
fn opens_with(text: &[u8], keyword: &[u8]) -> bool {
    text.get(..keyword.len()).is_some_and(|start| start.last() == keyword.last() && start == keyword)
}

fn hash(bytes: &[u8]) -> usize {
    let gram = bytes.first_chunk::<GRAM>().map_or(0, |gram| u32::from_le_bytes(*gram));
    (gram.wrapping_mul(0x9e37_79b1) >> (32 - HASH_BITS)) as usize
}

/// Roughly how often a folded byte occurs in logs.
fn commonness(byte: u8) -> u32 {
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
