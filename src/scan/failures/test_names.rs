//! Decides which mentions of tests are one test. Runners name a test in full in one place and briefly in another.
//!
//! A brief name joins one full name only, so two tests with the same last name stay two.

use rustc_hash::FxHashMap;

use crate::scan::rules::rule_match::RuleMatch;

/// The words of a test's id, whatever separates them.
pub fn words(test: &str) -> Vec<&str> {
    // Parameters may hold any punctuation, and `test[-1]` is not `test[1]`.
    let parameters = test.find('[').filter(|&at| at > 0 && test.ends_with(']')).unwrap_or(test.len());
    let (name, parameters) = test.split_at(parameters);
    let words = name.trim_end_matches("()").split(['.', ':', '/', '\\', '#', ' ', '$', '›']);
    words.chain([parameters]).filter(|word| !matches!(*word, "" | "py" | ">")).collect()
}

/// Whether one name is the other, or the other in brief.
pub fn agree(first: &[&str], second: &[&str]) -> bool {
    first.iter().rev().zip(second.iter().rev()).all(|(a, b)| a == b)
}

/// Tools print one path in full here and in brief there.
fn is_same_path(first: &str, second: &str) -> bool {
    let parts = |path| str::rsplit(path, '/').filter(|part| *part != ".");
    parts(first).zip(parts(second)).all(|(a, b)| a == b)
}

fn files_agree(first: &RuleMatch, second: &RuleMatch) -> bool {
    match (&first.file, &second.file) {
        (Some(a), Some(b)) => is_same_path(a, b),
        _ => true,
    }
}

/// Groups matches by test, each group led by its fullest name. `output` only joins groups, and founds none.
pub fn group<'a>(matches: &[&'a RuleMatch], output: impl Iterator<Item = &'a RuleMatch>) -> Vec<Vec<&'a RuleMatch>> {
    let named = |found: &'a RuleMatch| (found, words(found.test.as_deref().unwrap_or_default()));
    let mut mentions: Vec<_> = matches.iter().copied().map(named).collect();
    if mentions.is_empty() {
        return Vec::new();
    }
    mentions.sort_by_key(|(found, words)| (std::cmp::Reverse(words.len()), found.row));
    let founders = mentions.len();
    mentions.extend(output.map(named));

    let mut groups: Vec<(Vec<&str>, Vec<&RuleMatch>)> = Vec::new();
    let mut by_last_word: FxHashMap<&str, Vec<usize>> = FxHashMap::default();
    for (index, (found, words)) in mentions.into_iter().enumerate() {
        let namesakes = by_last_word.entry(words.last().copied().unwrap_or_default()).or_default();
        let fits = namesakes.iter().copied().filter(|&group| {
            let (full, members) = &groups[group];
            let is_same_rule = members[0].rule == found.rule;
            let scopes = members[0].package.as_ref().zip(found.package.as_ref());
            agree(full, &words)
                && scopes.is_none_or(|(a, b)| is_same_path(a, b))
                && (!is_same_rule || (members[0].test == found.test && files_agree(members[0], found)))
        });
        let best = fits.min_by_key(|&group| {
            let members = &groups[group].1;
            (!files_agree(members[0], found), members.iter().any(|member| member.rule == found.rule))
        });
        match best {
            Some(group) => groups[group].1.push(found),
            None if index < founders => {
                namesakes.push(groups.len());
                groups.push((words, vec![found]));
            }
            None => {}
        }
    }
    groups.into_iter().map(|(_, members)| members).collect()
}
