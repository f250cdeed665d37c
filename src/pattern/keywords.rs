//! Derives from a pattern a few keywords, one of which is in every row that the pattern matches.
//!
//! Keywords are folded: one case of letters, every digit as `0`, few bytes beyond ASCII, and [`EDGE`] for the
//! start or end of the row. So `:\d+: [A-Z]\d` has keywords although it holds no word.

use regex_syntax::hir::{Class, Hir, HirKind, Look};

pub type Keywords = Vec<Vec<u8>>;

/// Stands for `^` and `$`. No row holds this byte.
pub const EDGE: u8 = b'\n';
/// The fewer bytes there are, the fewer ways to go on from a short keyword.
const KEPT_BEYOND_ASCII: u8 = 0x8f;
const MOST_KEYWORDS: usize = 64;
const ONE_SHORT: usize = 4;
const LARGEST_CLASS: usize = 40;
/// A keyword of this length is rare enough; beyond it, fewer keywords are better than longer ones.
const LONG_ENOUGH: usize = 12;
/// Stack frames and build tools open thousands of rows so, and almost any other keyword is better.
const COMMON_OPENINGS: [&[u8]; 2] = [b"\nat ", b"\n> task "];

#[inline]
pub fn fold(byte: u8) -> u8 {
    // Masks make half as many vector instructions as choices do.
    let bits_if = |holds: bool, bits: u8| u8::from(holds).wrapping_neg() & bits;
    let cleared = bits_if(byte.is_ascii_digit(), 0x0f) | bits_if(!byte.is_ascii(), !KEPT_BEYOND_ASCII);
    (byte | bits_if(byte.is_ascii_uppercase(), 0x20)) & !cleared
}

/// `None` if the pattern can match without any fixed text.
pub fn required(pattern: &Hir) -> Option<Keywords> {
    let mut keywords = best(pattern, empty());
    keywords.sort_unstable();
    // A keyword that begins with another adds nothing.
    keywords.dedup_by(|longer, shorter| longer.starts_with(shorter));
    Some(keywords).filter(|keywords| keywords.iter().all(|word| word.iter().any(|&b| b != EDGE)))
}

fn empty() -> Keywords {
    vec![Vec::new()]
}

/// The best keywords for `pattern`, given that one of `run` comes right before it.
fn best(pattern: &Hir, mut run: Keywords) -> Keywords {
    let mut parts = Vec::new();
    flatten(pattern, &mut parts);
    let mut chosen = empty();
    let mut offer = |keywords: Keywords| {
        if worth(&keywords) > worth(&chosen) {
            chosen = keywords;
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
                run = exact(&repeated.sub).unwrap_or_else(empty);
            }
            _ => {}
        }
        offer(before);
    }
    offer(run);
    chosen
}

/// Keywords one byte short of what the prefilter samples cheaply, each with every byte that `class` allows next.
fn lengthened(keywords: &Keywords, class: &Hir) -> Keywords {
    match class.kind() {
        HirKind::Class(Class::Bytes(class))
            if keywords.iter().all(|word| word.len() == ONE_SHORT && word[0] != EDGE) =>
        {
            let next = class.iter().flat_map(|range| range.start()..=range.end()).map(fold);
            next.flat_map(|byte| keywords.iter().map(move |word| [word.as_slice(), &[byte]].concat())).collect()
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
    // The start of a row is one place among a hundred, so it is worth several letters.
    // Digits are everywhere, so several are worth no more than one.
    let letters = |word: &Vec<u8>| word.iter().filter(|&&b| b != b'0').count() + usize::from(word.contains(&b'0'));
    let is_opening = |word: &Vec<u8>| word.first() == Some(&EDGE) && word[1..].iter().any(|&b| b != b'0');
    let length = |word: &Vec<u8>| match COMMON_OPENINGS.contains(&word.as_slice()) {
        true => ONE_SHORT,
        false => letters(word) + if is_opening(word) { 3 } else { 0 },
    };
    let shortest = keywords.iter().map(length).min().unwrap_or(0).min(LONG_ENOUGH);
    (shortest * 16).saturating_sub(keywords.len().min(12))
}

/// Everything that `pattern` matches, if that is little.
fn exact(pattern: &Hir) -> Option<Keywords> {
    match pattern.kind() {
        HirKind::Look(Look::Start | Look::End) => Some(vec![vec![EDGE]]),
        HirKind::Empty | HirKind::Look(_) => Some(empty()),
        HirKind::Literal(literal) => Some(vec![literal.0.iter().copied().map(fold).collect()]),
        HirKind::Class(Class::Bytes(class)) => {
            letters(class.iter().flat_map(|range| range.start()..=range.end()).map(|byte| vec![fold(byte)]))
        }
        HirKind::Class(Class::Unicode(class)) => letters(
            class
                .iter()
                .flat_map(|range| range.start()..=range.end())
                .map(|c| c.to_string().bytes().map(fold).collect()),
        ),
        HirKind::Capture(group) => exact(&group.sub),
        HirKind::Concat(parts) => parts.iter().try_fold(empty(), |run, part| product(&run, &exact(part)?)),
        HirKind::Alternation(branches) => {
            let texts = distinct(branches.iter().map(exact).collect::<Option<Vec<_>>>()?.concat());
            (texts.len() <= MOST_KEYWORDS).then_some(texts)
        }
        HirKind::Repetition(repeated) => match (repeated.min, repeated.max?) {
            (min, max) if max <= 8 => {
                let once = exact(&repeated.sub)?;
                let times = |count| (0..count).try_fold(empty(), |run, _| product(&run, &once));
                Some((min..=max).map(times).collect::<Option<Vec<_>>>()?.concat())
            }
            _ => None,
        },
    }
}

fn letters(members: impl Iterator<Item = Vec<u8>>) -> Option<Keywords> {
    let letters: Keywords = members.take(LARGEST_CLASS + 1).collect();
    (letters.len() <= LARGEST_CLASS).then(|| distinct(letters))
}

/// Folding makes many alike.
fn distinct(mut keywords: Keywords) -> Keywords {
    keywords.sort_unstable();
    keywords.dedup();
    keywords
}

fn product(firsts: &Keywords, seconds: &Keywords) -> Option<Keywords> {
    let is_long = seconds.len() > 1 && firsts.iter().all(|first| first.len() >= LONG_ENOUGH);
    (!is_long && firsts.len() * seconds.len() <= MOST_KEYWORDS).then(|| {
        let join = |first: &[u8], second: &[u8]| {
            // `^^` and `$$` are one edge.
            let repeated = usize::from(first.last() == Some(&EDGE) && second.first() == Some(&EDGE));
            [first, &second[repeated..]].concat()
        };
        firsts.iter().flat_map(|first| seconds.iter().map(move |second| join(first, second))).collect()
    })
}
