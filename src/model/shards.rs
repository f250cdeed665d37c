//! Which job names are shards of one job. `test (2, 4)` and `test (3, 4)` are; `test (java 8)` and
//! `test (java 11)` are platforms, and stay apart.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

const SHARD_WORDS: [&str; 10] =
    ["shard", "shards", "split", "part", "partition", "chunk", "group", "batch", "slice", "bucket"];

/// Whether a job could be a shard at all.
pub fn may_be_one(name: &str) -> bool {
    name.contains(|c: char| c.is_ascii_digit())
}

/// The name with its numbers blanked. Shards of one job have one stem.
pub fn stem(name: &str) -> String {
    let mut stem = String::new();
    let mut rest = 0;
    for digits in numbers(name) {
        stem.push_str(&name[rest..digits.start]);
        stem.push('#');
        rest = digits.end;
    }
    stem + &name[rest..]
}

/// Numbers the jobs among `names`, which all have one stem. Shards of one job get one number.
pub fn groups(names: &[&str]) -> Vec<usize> {
    let all: Vec<Vec<u64>> = names.iter().map(|name| values(name)).collect();
    let mut series = NumberRuns::new(&all);
    let mut found = FxHashMap::default();
    let group = |(name, own): (&&str, &Vec<u64>)| {
        let job = shard_numbers(name, own, &mut series).map(|varying| {
            let fixed: Vec<u64> = [&own[..varying.start], &own[varying.end..]].concat();
            (varying, fixed)
        });
        let next = found.len();
        *found.entry(job.ok_or_else(|| (*name).to_owned())).or_insert(next)
    };
    names.iter().zip(&all).map(group).collect()
}

/// Tells which of `names`, all with the stem of `name`, are shards of the same job. `name` itself always is.
pub fn same_job(name: &str, names: &[&str]) -> Vec<bool> {
    let groups = groups(&[&[name], names].concat());
    groups[1..].iter().map(|group| *group == groups[0]).collect()
}

/// Finds how far one of a name's numbers counts up from 1 among the names that agree with it in the others.
struct NumberRuns<'a> {
    all: FxHashSet<&'a [u64]>,
    lengths: FxHashMap<(usize, Vec<u64>), u64>,
}

impl<'a> NumberRuns<'a> {
    fn new(all: &'a [Vec<u64>]) -> Self {
        Self { all: all.iter().map(Vec::as_slice).collect(), lengths: FxHashMap::default() }
    }

    fn length(&mut self, own: &[u64], place: usize) -> u64 {
        let mut probe = own.to_vec();
        probe[place] = 1;
        *self.lengths.entry((place, probe.clone())).or_insert_with(|| {
            while self.all.contains(probe.as_slice()) {
                probe[place] += 1;
            }
            probe[place] - 1
        })
    }
}

/// The places, among the name's numbers, of the shard's index and of the count of shards if it is given.
fn shard_numbers(name: &str, own: &[u64], series: &mut NumberRuns) -> Option<Range<usize>> {
    let spans = numbers(name);
    let before = |place: usize| &name[..spans[place].start];
    let after = |place: usize| &name[spans[place].end..];
    let between = |place: usize| spans.get(place + 1).map(|next| &name[spans[place].end..next.start]);
    let is_matrix_value = |place: usize| {
        (before(place).ends_with('(') || before(place).ends_with(", ")) && after(place).starts_with([',', ')'])
    };
    // Bare numbers are shards only if they count up from 1, which versions do not.
    let mut counts_up_to = |place: usize, last: u64| last <= series.length(own, place);
    let is_pair = |place: usize| own.get(place + 1).is_some_and(|count| own[place] <= *count && *count > 1);
    let follows_shard_word = |place: usize| {
        let text = before(place).trim_end_matches([' ', '-', '_', '#', '=', ':', '(']);
        let word = text.rsplit(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
        SHARD_WORDS.iter().any(|known| word.eq_ignore_ascii_case(known))
    };

    let places = || 0..spans.len();
    let spelled_pair = places().find(|&place| {
        is_pair(place)
            && match between(place) {
                Some(" of " | "-of-" | "_of_") => true,
                Some("/") => follows_shard_word(place) || counts_up_to(place, own[place + 1]),
                Some(", ") => {
                    is_matrix_value(place) && is_matrix_value(place + 1) && counts_up_to(place, own[place + 1])
                }
                _ => false,
            }
    });
    spelled_pair.map(|place| place..place + 2).or_else(|| {
        let named = places().find(|&place| follows_shard_word(place));
        let bare = || places().rev().find(|&place| is_matrix_value(place) && counts_up_to(place, own[place].max(2)));
        named.or_else(bare).map(|place| place..place + 1)
    })
}

fn numbers(name: &str) -> Vec<Range<usize>> {
    let mut found: Vec<Range<usize>> = Vec::new();
    for (at, _) in name.bytes().enumerate().filter(|(_, byte)| byte.is_ascii_digit()) {
        match found.last_mut() {
            Some(last) if last.end == at => last.end += 1,
            _ => found.push(at..at + 1),
        }
    }
    found
}

fn values(name: &str) -> Vec<u64> {
    numbers(name).into_iter().map(|digits| name[digits].parse().unwrap_or(u64::MAX)).collect()
}
