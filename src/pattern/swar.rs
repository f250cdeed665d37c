//! Tests on eight bytes at once, in one machine word. A build that favours size makes no vector instructions.
//!
//! Each test gives a word with the high bit of every byte for which it holds.

use std::ops::RangeInclusive;

const HIGH_BITS: u64 = each(0x80);

pub const fn each(byte: u8) -> u64 {
    u64::from_le_bytes([byte; 8])
}

#[inline(always)]
pub fn beyond_ascii(word: u64) -> u64 {
    word & HIGH_BITS
}

/// The range lies within ASCII.
#[inline(always)]
pub fn within(word: u64, range: RangeInclusive<u8>) -> u64 {
    // With the high bits cleared, no sum carries into the next byte.
    let at_least = |byte: u8| (word & !HIGH_BITS) + each(0x80 - byte);
    let from = if *range.start() == 0 { HIGH_BITS } else { at_least(*range.start()) };
    from & !(at_least(*range.end() + 1) | word) & HIGH_BITS
}

/// The place of the first byte for which a test holds. It must not hold for a space.
#[inline(always)]
pub fn position(bytes: &[u8], test: impl Fn(u64) -> u64) -> Option<usize> {
    let (words, tail) = bytes.as_chunks();
    let place = |index: usize, found: u64| index * 8 + found.trailing_zeros() as usize / 8;
    for (index, word) in words.iter().enumerate() {
        let found = test(u64::from_le_bytes(*word));
        if found != 0 {
            return Some(place(index, found));
        }
    }
    Some(test(padded(tail))).filter(|found| *found != 0).map(|found| place(words.len(), found))
}

/// How many bytes it holds for.
#[inline(always)]
pub fn count(bytes: &[u8], test: impl Fn(u64) -> u64) -> usize {
    let (words, tail) = bytes.as_chunks();
    let in_word = |word: u64| ((test(word) >> 7).wrapping_mul(each(1)) >> 56) as usize;
    words.iter().map(|word| in_word(u64::from_le_bytes(*word))).sum::<usize>() + in_word(padded(tail))
}

fn padded(tail: &[u8]) -> u64 {
    tail.iter().rfold(each(b' '), |word, byte| word << 8 | u64::from(*byte))
}

#[cfg(test)]
#[test]
fn every_byte_is_tested_whatever_its_neighbours_are() {
    for (byte, other) in (0..=u8::MAX).flat_map(|byte| [0, b'9', 0x7f, 0xff].map(|other| (byte, other))) {
        let bytes = [other, byte, other, other, other, other, other, byte];
        for range in [0..=0x1f, b'0'..=b'9', 0x7f..=0x7f] {
            let expected = bytes.map(|it| u8::from(range.contains(&it)) << 7);
            assert_eq!(within(u64::from_le_bytes(bytes), range).to_le_bytes(), expected, "{bytes:?}");
        }
    }
}
