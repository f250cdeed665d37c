//! Derives from a pattern a few keywords, one of which is in every row that the pattern matches.
//!
//! Keywords are sought in folded text: one case of letters and brackets, every digit as `0`, few bytes beyond ASCII, and [`EDGE`] for
//! the start or end of the row. So `:\d+: [A-Z]\d` has keywords although it holds no word.

use regex_syntax::hir::{Class, Hir, HirKind, Look};

use super::swar;

pub type Keywords = Vec<Vec<Symbol>>;

/// One byte of a keyword.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Symbol {
    pub folded: u8,
    /// The byte itself, if no other that folds alike will do; else 0.
    pub exact: u8,
}

impl Symbol {
    const EDGE: Self = Self { folded: EDGE, exact: 0 };

    fn of(byte: u8) -> Self {
        Self { folded: fold(byte), exact: byte }
    }
}

/// Stands for `^` and `$`. No row holds this byte.
pub const EDGE: u8 = b'\n';
/// The fewer bytes there are, the fewer ways to go on from a short keyword.
const KEPT_BEYOND_ASCII: u8 = 0x8f;
const MOST_KEYWORDS: usize = 64;
const ONE_SHORT: usize = 4;
const LARGEST_CLASS: usize = 40;
/// A keyword of this length is rare enough; beyond it, fewer keywords are better than longer ones.
const LONG_ENOUGH: usize = 12;
/// Of a longer repetition, so many times count.
const MOST_TIMES: u32 = 8;
/// Logs have these in thousands of rows, so almost any other keyword is better. They affect speed alone.
const COMMON: [&[u8]; 12] = [
    b"\nat ",
    b"\n> task ",
    b"\n--> ",
    b"\n[warning] ",
    b"\n[info] ",
    b"http://",
    b"https://",
    b".py::",
    b"time elapsed: ",
    b"tests run: ",
    b": warning: ",
    b"[gw",
];

pub fn fold(byte: u8) -> u8 {
    fold_word(byte.into()) as u8
}

#[inline(always)]
pub fn fold_word(word: u64) -> u64 {
    let (digits, others) = (swar::within(word, b'0'..=b'9'), swar::beyond_ascii(word));
    let cleared = (digits >> 7) * 0x0f + (others >> 7) * u64::from(!KEPT_BEYOND_ASCII);
    // This also makes `[` into `{`, and the like, which costs less than to tell them from letters.
    (word | word >> 1 & swar::each(0x20)) & !cleared
}

/// `None` if the pattern can match without any fixed text.
pub fn required(pattern: &Hir) -> Option<Keywords> {
    let mut keywords = best(pattern, empty());
    keywords.sort_unstable();
    // A keyword that begins with another adds nothing.
    keywords.dedup_by(|longer, shorter| longer.starts_with(shorter));
    Some(keywords).filter(|keywords| keywords.iter().all(|word| word.iter().any(|it| it.folded != EDGE)))
}

fn empty() -> Keywords {
    vec![Vec::new()]
}

/// The best keywords for `pattern`, given that one of `run` comes right before it.
fn best(pattern: &Hir, mut run: Keywords) -> Keywords {
    let mut parts = Vec::new();
    flatten(pattern, &mut parts);
    let mut chosen = (0, empty());
    let mut offer = |keywords: Keywords| {
        let worth = worth(&keywords);
        if worth > chosen.0 {
            chosen = (worth, keywords);
        }
    };
    for part in parts {
        if let Some(texts) = exact(part) {
            match product(&run, &texts) {
                Some(longer) => run = longer,
                None => offer(std::mem::replace(&mut run, texts)),
            }
            continue;
        }
        let before = std::mem::replace(&mut run, empty());
        match part.kind() {
            HirKind::Alternation(branches) => {
                offer(branches.iter().flat_map(|branch| best(branch, before.clone())).collect());
            }
            HirKind::Repetition(repeated) if repeated.min > 0 => {
                offer(best(&repeated.sub, before.clone()));
                offer(lengthened(&before, &repeated.sub));
                let least = exact(&repeated.sub).and_then(|once| times(&once, repeated.min.min(MOST_TIMES)));
                offer(least.as_ref().and_then(|least| product(&before, least)).unwrap_or_else(empty));
                run = least.unwrap_or_else(empty);
            }
            _ => {}
        }
        offer(before);
    }
    offer(run);
    chosen.1
}

/// Keywords one byte short of what the prefilter samples cheaply, each with every byte that `class` allows next.
fn lengthened(keywords: &Keywords, class: &Hir) -> Keywords {
    match class.kind() {
        HirKind::Class(Class::Bytes(class))
            if keywords.iter().all(|word| word.len() == ONE_SHORT && word[0].folded != EDGE) =>
        {
            let next = class.iter().flat_map(|range| range.start()..=range.end()).map(|byte| vec![Symbol::of(byte)]);
            let next = merged(next.collect());
            next.iter().flat_map(|next| keywords.iter().map(move |word| [&word[..], next].concat())).collect()
        }
        _ => empty(),
    }
}

fn flatten<'a>(pattern: &'a Hir, parts: &mut Vec<&'a Hir>) {
    match pattern.kind() {
        HirKind::Concat(all) => all.iter().for_each(|part| flatten(part, parts)),
        HirKind::Capture(group) => flatten(&group.sub, parts),
        _ => parts.push(pattern),
    }
}

fn worth(keywords: &Keywords) -> usize {
    let shortest = keywords.iter().map(|word| rarity(word)).min().unwrap_or(0).min(LONG_ENOUGH);
    (shortest * 16).saturating_sub(keywords.len().min(12))
}

/// In letters.
fn rarity(word: &[Symbol]) -> usize {
    let is_part_of =
        |text: &&[u8]| text.windows(word.len()).any(|part| word.iter().zip(part).all(|(a, b)| a.folded == fold(*b)));
    // Digits are everywhere, so several are worth no more than one. The start of a row is one place among a hundred.
    let is_any_digit = |it: &&Symbol| it.folded == b'0' && it.exact == 0;
    let digits = word.iter().filter(is_any_digit).count();
    let is_opening = word.first() == Some(&Symbol::EDGE) && word[1..].iter().any(|it| it.folded != b'0');
    let length = word.len() - digits + digits.min(1) + if is_opening { 2 } else { 0 };
    if length > 3 && COMMON.iter().any(is_part_of) { 3 } else { length }
}

fn times(once: &Keywords, count: u32) -> Option<Keywords> {
    (0..count).try_fold(empty(), |run, _| product(&run, once))
}

/// Everything that `pattern` matches, if that is little.
fn exact(pattern: &Hir) -> Option<Keywords> {
    match pattern.kind() {
        HirKind::Look(Look::Start | Look::End) => Some(vec![vec![Symbol::EDGE]]),
        HirKind::Empty | HirKind::Look(_) => Some(empty()),
        HirKind::Literal(literal) => Some(vec![literal.0.iter().copied().map(Symbol::of).collect()]),
        HirKind::Class(Class::Bytes(class)) => {
            letters(class.iter().flat_map(|range| range.start()..=range.end()).map(|byte| vec![Symbol::of(byte)]))
        }
        HirKind::Class(Class::Unicode(class)) => letters(
            class
                .iter()
                .flat_map(|range| range.start()..=range.end())
                .map(|c| c.to_string().bytes().map(Symbol::of).collect()),
        ),
        HirKind::Capture(group) => exact(&group.sub),
        HirKind::Concat(parts) => parts.iter().try_fold(empty(), |run, part| product(&run, &exact(part)?)),
        HirKind::Alternation(branches) => {
            let texts = merged(branches.iter().map(exact).collect::<Option<Vec<_>>>()?.concat());
            (texts.len() <= MOST_KEYWORDS).then_some(texts)
        }
        HirKind::Repetition(repeated) => match (repeated.min, repeated.max?) {
            (min, max) if max <= MOST_TIMES => {
                let once = exact(&repeated.sub)?;
                Some((min..=max).map(|count| times(&once, count)).collect::<Option<Vec<_>>>()?.concat())
            }
            _ => None,
        },
    }
}

fn letters(members: impl Iterator<Item = Vec<Symbol>>) -> Option<Keywords> {
    let letters: Keywords = members.take(LARGEST_CLASS + 1).collect();
    (letters.len() <= LARGEST_CLASS).then(|| merged(letters))
}

/// One keyword for all that fold alike, exact only where they all agree.
fn merged(mut keywords: Keywords) -> Keywords {
    fn folded(word: &[Symbol]) -> impl Iterator<Item = u8> {
        word.iter().map(|it| it.folded)
    }
    keywords.sort_unstable_by(|a, b| folded(a).cmp(folded(b)));
    keywords.dedup_by(|other, kept| {
        let is_alike = folded(other).eq(folded(kept));
        let differing = kept.iter_mut().zip(other.iter()).filter(|(a, b)| is_alike && a.exact != b.exact);
        differing.for_each(|(kept, _)| kept.exact = 0);
        is_alike
    });
    keywords
}

fn product(firsts: &Keywords, seconds: &Keywords) -> Option<Keywords> {
    let is_long = seconds.len() > 1 && firsts.iter().all(|first| first.len() >= LONG_ENOUGH);
    (!is_long && firsts.len() * seconds.len() <= MOST_KEYWORDS).then(|| {
        let join = |first: &[Symbol], second: &[Symbol]| {
            // `^^` and `$$` are one edge.
            let repeated = usize::from(first.last() == Some(&Symbol::EDGE) && second.first() == Some(&Symbol::EDGE));
            [first, &second[repeated..]].concat()
        };
        firsts.iter().flat_map(|first| seconds.iter().map(move |second| join(first, second))).collect()
    })
}
