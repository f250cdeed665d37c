//! Decides which mentions of tests are one test. Runners name a test in full in one place and briefly in another.
//!
//! A brief name joins one full name only, so two tests with the same last name stay two.

use rustc_hash::FxHashMap;

use crate::scan::rules::rule_match::Finding;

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

fn files_agree(first: &Finding, second: &Finding) -> bool {
    match (&first.file, &second.file) {
        (Some(a), Some(b)) => is_same_path(a, b),
        _ => true,
    }
}

/// Groups findings by test, each group led by its fullest name. `output` only joins groups, and founds none.
pub fn group<'a>(findings: &[&'a Finding], output: impl Iterator<Item = &'a Finding>) -> Vec<Vec<&'a Finding>> {
    let named = |finding: &'a Finding| (finding, words(finding.test.as_deref().unwrap_or_default()));
    let mut mentions: Vec<_> = findings.iter().copied().map(named).collect();
    if mentions.is_empty() {
        return Vec::new();
    }
    mentions.sort_by_key(|(finding, words)| (std::cmp::Reverse(words.len()), finding.row));
    let founders = mentions.len();
    mentions.extend(output.map(named));

    let mut groups: Vec<(Vec<&str>, Vec<&Finding>)> = Vec::new();
    let mut by_last_word: FxHashMap<&str, Vec<usize>> = FxHashMap::default();
    for (index, (finding, words)) in mentions.into_iter().enumerate() {
        let namesakes = by_last_word.entry(words.last().copied().unwrap_or_default()).or_default();
        let fits = namesakes.iter().copied().filter(|&group| {
            let (full, members) = &groups[group];
            let is_same_rule = members[0].rule == finding.rule;
            let scopes = members[0].package.as_ref().zip(finding.package.as_ref());
            agree(full, &words)
                && scopes.is_none_or(|(a, b)| is_same_path(a, b))
                && (!is_same_rule || (members[0].test == finding.test && files_agree(members[0], finding)))
        });
        let best = fits.min_by_key(|&group| {
            let members = &groups[group].1;
            (!files_agree(members[0], finding), members.iter().any(|member| member.rule == finding.rule))
        });
        match best {
            Some(group) => groups[group].1.push(finding),
            None if index < founders => {
                namesakes.push(groups.len());
                groups.push((words, vec![finding]));
            }
            None => {}
        }
    }
    groups.into_iter().map(|(_, members)| members).collect()
}
