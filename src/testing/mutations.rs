//! Seeded mutations of good input, for the parsers. `TRIAGER_FUZZ=N` makes N times as many.

use fastrand::Rng;

const PIECES: [&str; 24] = [
    "\"",
    "'",
    "`",
    "(",
    ")",
    "#",
    "é",
    "😀",
    "\n",
    "\r",
    " ",
    "\u{a0}",
    "\0",
    "/",
    ":",
    ".",
    "-1",
    "0",
    "18446744073709551616",
    "9223372036854775807",
    "null",
    "[]",
    "9999-12-30T00:00:00Z",
    "-009000-01-01T00:00:00Z",
];

pub fn mutations(good: &str, count: u64) -> impl Iterator<Item = String> + '_ {
    let factor: u64 = std::env::var("TRIAGER_FUZZ").map_or(1, |factor| factor.parse().unwrap());
    (0..count * factor).map(move |seed| {
        let (mut random, mut text) = (Rng::with_seed(seed), good.chars().collect::<Vec<_>>());
        for _ in 0..random.usize(1..4) {
            let start = random.usize(..=text.len());
            // Replacing a whole word or number keeps more of the input well formed.
            let word = text[start..].iter().take_while(|c| c.is_alphanumeric()).count();
            let end = text.len().min(start + if random.bool() { word } else { random.usize(..4) });
            let other = random.usize(..=text.len());
            let copied: Vec<char> = text[other..].iter().take(random.usize(..20)).copied().collect();
            text.splice(
                start..end,
                if random.u8(..4) == 0 { copied } else { PIECES[random.usize(..PIECES.len())].chars().collect() },
            );
        }
        text.into_iter().collect()
    })
}
