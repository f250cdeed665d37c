//! Finds, in one pass over many rows, the patterns whose keywords each holds.
//!
//! It may name a pattern that does not match, but never omits one that does. Every second gram, or group of four
//! bytes, is looked up in a table of hashes. A keyword enters a chain of successive samples for each of the two ways in
//! which it can lie, and is compared only where the text has a whole chain. Short keywords that open a row are looked up
//! once a row instead.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use rustc_hash::{FxHashMap, FxHashSet};

use super::keywords::{EDGE, Keywords, Symbol, fold, fold_word};
use super::swar::each;

const GRAM: usize = 4;
const STRIDE: usize = 2;
/// The lengths of chains. Each link has a bit in the table: a chain of `n` has `n` bits, from bit `n - 1` on.
const CHAINS: [usize; 3] = [4, 2, 1];
/// The table's bit for the opening of a row.
const OPENS: u8 = 1 << 7;
/// Samples that are tested at once.
const BLOCK: usize = 8;
/// The last chain may reach into the block after the text, whose last gram reaches further still.
const PADDING: usize = 3 * BLOCK * STRIDE;
/// Few grams of a log hit a table of this size by chance, and it stays in the processor's cache.
const HASH_BITS: u32 = 17;

/// So much of a keyword is compared. The pattern itself sees to the rest.
const COMPARED: usize = 16;

#[derive(Clone, Copy)]
struct Entry {
    bytes: u128,
    /// The bits of `bytes` that are in use.
    mask: u128,
    /// What the text must be before it is folded; 0 where that says no more.
    exact: u128,
    /// Where the chain starts, counted from the start of `bytes`.
    offset: i8,
    keyword: u32,
}

impl Entry {
    fn new(symbols: &[Symbol], keyword: u32) -> Self {
        let pack =
            |byte: fn(&Symbol) -> u8| symbols.iter().take(COMPARED).rfold(0, |all, it| all << 8 | u128::from(byte(it)));
        Self { bytes: pack(|it| it.folded), mask: pack(|_| u8::MAX), exact: pack(|it| it.exact), offset: 0, keyword }
    }
}

pub struct Prefilter {
    links: Vec<u8>,
    by_chain: FxHashMap<u64, Vec<Entry>>,
    /// By a row's first gram, or its first two bytes and two zeros.
    by_opening: FxHashMap<u32, Vec<Entry>>,
    /// Too short to be sampled.
    short: Vec<(Finder<'static>, u32)>,
    /// For each keyword, the patterns that have it. Many share one, which is then compared once.
    patterns: Vec<Vec<u32>>,
}

/// Space for a search, kept from one to the next.
#[derive(Default)]
pub struct Candidates {
    folded: Vec<u8>,
    links: Vec<u8>,
    found: Vec<Hit>,
}

/// A keyword in a text.
#[derive(Clone, Copy)]
pub struct Hit {
    /// A place in the keyword's row, or that of the line feed that ends the row.
    pub at: usize,
    keyword: u32,
}

impl Prefilter {
    /// Takes each pattern's keywords; a pattern with none is a candidate on every row.
    pub fn new(patterns: impl Iterator<Item = Option<Keywords>>) -> Self {
        let mut filter = Self {
            links: vec![0; 1 << HASH_BITS],
            by_chain: FxHashMap::default(),
            by_opening: FxHashMap::default(),
            short: Vec::new(),
            patterns: Vec::new(),
        };
        let mut numbers = FxHashMap::default();
        for (pattern, keywords) in (0..).zip(patterns) {
            for keyword in keywords.unwrap_or_else(|| vec![Vec::new()]) {
                let number = *numbers.entry(keyword).or_insert_with_key(|keyword| {
                    filter.add(keyword, filter.patterns.len() as u32);
                    filter.patterns.push(Vec::new());
                    filter.patterns.len() - 1
                });
                filter.patterns[number].push(pattern);
            }
        }
        filter
    }

    fn add(&mut self, symbols: &[Symbol], number: u32) {
        let (entry, keyword): (_, Vec<u8>) =
            (Entry::new(symbols, number), symbols.iter().map(|it| it.folded).collect());
        let any_byte = (b' '..=u8::MAX).chain([b'\t', EDGE]).filter(|&byte| fold(byte) == byte);
        let span = |chain: usize| GRAM + chain * STRIDE - 1;
        match *keyword {
            [EDGE, a] => any_byte.for_each(|any| self.open([a, any, 0, 0], entry)),
            [EDGE, a, b] => self.open([a, b, 0, 0], entry),
            [EDGE, a, b, c] => any_byte.for_each(|any| self.open([a, b, c, any], entry)),
            [EDGE, a, b, c, d, ..] if keyword.len() < span(CHAINS[0]) => self.open([a, b, c, d], entry),
            [] | [_] | [_, _] => self.short.push((Finder::new(&keyword).into_owned(), number)),
            [a, b, c] => any_byte.for_each(|any| {
                self.link(&[a, b, c, any], 1, entry);
                self.link(&[any, a, b, c], 1, Entry { offset: -1, ..entry });
            }),
            [_, b, c, d] => {
                self.link(&keyword, 1, entry);
                any_byte.for_each(|any| self.link(&[b, c, d, any], 1, Entry { offset: 1, ..entry }));
            }
            _ => {
                let chain = CHAINS.into_iter().find(|&chain| span(chain) <= keyword.len()).unwrap_or(1);
                let costs: Vec<_> = keyword.windows(GRAM).map(commonness).collect();
                let rarest = costs.windows(chain * STRIDE).enumerate().min_by_key(|(_, span)| span.iter().sum::<u32>());
                let start = rarest.map_or(0, |(start, _)| start);
                let skipped = (start + span(chain)).saturating_sub(COMPARED);
                let entry = Entry::new(&symbols[skipped..], number);
                for at in start..start + STRIDE {
                    self.link(&keyword[at..], chain, Entry { offset: (at - skipped) as i8, ..entry });
                }
            }
        }
    }

    fn open(&mut self, opening: [u8; GRAM], entry: Entry) {
        self.links[hash(gram(&opening))] |= OPENS;
        self.by_opening.entry(gram(&opening)).or_default().push(entry);
    }

    fn link(&mut self, bytes: &[u8], chain: usize, entry: Entry) {
        for link in 0..chain {
            self.links[hash(gram(&bytes[link * STRIDE..]))] |= 1 << (chain - 1 + link);
        }
        self.by_chain.entry(ends(bytes, chain)).or_default().push(entry);
    }

    /// The patterns that could match one row, in ascending order. `^` stands for the byte at `start`.
    pub fn search_row(&self, row: &str, start: usize, candidates: &mut Candidates) -> Vec<u32> {
        let mut patterns = Vec::new();
        self.list_patterns(self.search(row, [start].into_iter(), candidates), &mut patterns);
        patterns
    }

    /// Replaces `patterns` with those that have one of these keywords, in ascending order.
    pub fn list_patterns(&self, hits: &[Hit], patterns: &mut Vec<u32>) {
        patterns.clear();
        hits.iter().for_each(|hit| patterns.extend_from_slice(&self.patterns[hit.keyword as usize]));
        if hits.len() > 1 {
            patterns.sort_unstable();
            patterns.dedup();
        }
    }

    /// The keywords in rows that line feeds part, in order of place. `starts` says where `^` stands in each row.
    /// The byte before such a place is taken for an edge, so it must be part of no keyword that matters.
    pub fn search<'a>(
        &self,
        rows: &str,
        starts: impl Iterator<Item = usize> + Clone,
        candidates: &'a mut Candidates,
    ) -> &'a [Hit] {
        let Candidates { folded, links, found } = candidates;
        // Every byte moves up by one, to make room for the first edge.
        folded.clear();
        folded.push(EDGE);
        folded.extend_from_slice(rows.as_bytes());
        folded.extend_from_slice(&[EDGE; PADDING]);
        for word in folded.as_chunks_mut().0 {
            *word = fold_word(u64::from_le_bytes(*word)).to_le_bytes();
        }
        starts.clone().for_each(|start| folded[start] = EDGE);
        found.clear();

        self.sample(folded, links);
        for block in (0..rows.len() / STRIDE / BLOCK + 1).map(|index| index * BLOCK) {
            let Some(links) = links[block..].first_chunk() else { break };
            let mut chains = whole_chains(links);
            while chains != 0 {
                let bit = chains.trailing_zeros() as usize;
                let (at, chain) = ((block + bit / 8) * STRIDE, bit % 8 + 1);
                chains &= chains - 1;
                if let Some(entries) = self.by_chain.get(&ends(&folded[at..], chain)) {
                    confirm(entries, rows, folded, at, found);
                }
            }
        }
        for start in starts {
            let first = gram(&folded[start + 1..]);
            for opening in [first, first & u32::from(u16::MAX)] {
                if self.links[hash(opening)] & OPENS != 0
                    && let Some(entries) = self.by_opening.get(&opening)
                {
                    confirm(entries, rows, folded, start, found);
                }
            }
            for &(ref finder, keyword) in &self.short {
                let rest = &folded[start + 1..];
                if finder.find(&rest[..=memchr::memchr(EDGE, rest).unwrap_or(0)]).is_some() {
                    found.push(Hit { at: start, keyword });
                }
            }
        }
        found.sort_by_key(|hit| hit.at);
        found
    }

    /// Looks up every sample, in a loop with no branch that depends on the text.
    #[inline(never)]
    fn sample(&self, folded: &[u8], links: &mut Vec<u8>) {
        let table = &self.links[..1 << HASH_BITS];
        links.resize((folded.len() - GRAM) / (BLOCK * STRIDE) * BLOCK, 0);
        let (words, later_words) = (folded.as_chunks::<8>().0, folded[STRIDE..].as_chunks::<8>().0);
        for (links, (word, later)) in links.as_chunks_mut().0.iter_mut().zip(words.iter().zip(later_words)) {
            let (word, later) = (u64::from_le_bytes(*word), u64::from_le_bytes(*later));
            let link = |gram: u64| table[hash(gram as u32)];
            *links = [link(word), link(later), link(word >> u32::BITS), link(later >> u32::BITS)];
        }
    }
}

#[inline(always)]
fn confirm(entries: &[Entry], rows: &str, folded: &[u8], at: usize, found: &mut Vec<Hit>) {
    for entry in entries {
        let start = at.wrapping_add_signed(-isize::from(entry.offset));
        let Some(&text) = folded.get(start..).and_then(<[u8]>::first_chunk) else { continue };
        let is_exact = |(index, byte): (usize, u8)| {
            byte == 0 || rows.as_bytes().get((start + index).wrapping_sub(1)) == Some(&byte)
        };
        if u128::from_le_bytes(text) & entry.mask == entry.bytes
            && entry.exact.to_le_bytes().into_iter().enumerate().all(is_exact)
        {
            // In the rows as they were given, this is the gram's second byte, which is part of the keyword.
            found.push(Hit { at, keyword: entry.keyword });
        }
    }
}

/// One byte for each sample of a block, with the bit of the first link of each whole chain that starts there.
#[inline(always)]
fn whole_chains(links: &[u8; 2 * BLOCK]) -> u64 {
    let link = |link: usize| links[link..].first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes)) >> link;
    let (one, two) = (link(0), link(0) & link(1));
    one & each(1 << 0) | two & each(1 << 1) | two & link(2) & link(3) & each(1 << 3)
}

/// The first and last grams of a chain.
#[inline(always)]
fn ends(bytes: &[u8], chain: usize) -> u64 {
    u64::from(gram(bytes)) << u32::BITS | u64::from(gram(&bytes[(chain - 1) * STRIDE..]))
}

#[inline(always)]
fn gram(bytes: &[u8]) -> u32 {
    bytes.first_chunk::<GRAM>().map_or(0, |gram| u32::from_le_bytes(*gram))
}

#[inline(always)]
fn hash(gram: u32) -> usize {
    (gram.wrapping_mul(0x9e37_79b1) >> (u32::BITS - HASH_BITS)) as usize
}

/// Text that any build prints all the time. It guides the choice of grams, so it affects speed alone.
const COMMON_TEXT: &[u8] =
    b"0000 0000/0000.0000-0000:0000) 0000, 0000] ------ ====== ...... ______ running tests testing \
    building compiling downloading installing checking warning: error passed skipped finished using from the for \
    with not to of in is and https://github.com/ /home/runner/work/ java: cargo/ cache packages library name \
    version configuration concurrent process progress request server connection time found example internal \
    command file source target invoke valid could patch org.";

static COMMON_GRAMS: LazyLock<FxHashSet<u32>> =
    LazyLock::new(|| COMMON_TEXT.windows(GRAM).map(|bytes| fold_word(gram(bytes).into()) as u32).collect());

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
        b' ' | b'd' | b'p' | b'm' | b'u' => 4,
        _ if byte == fold(b'_') => 4,
        b'g' | b'b' | b'h' | b'f' | b':' => 3,
        b'v' | b'w' | b'k' | b'y' => 2,
        _ => 1,
    }
}
