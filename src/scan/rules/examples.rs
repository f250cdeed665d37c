//! Tools for whoever writes a rule: run the rules' own examples, and try a pattern on a log.

use std::io::{self, Read};

use super::apply;
use super::set::RuleSet;
use super::spec::RuleError;
use crate::pattern::{Pattern, Prefilter};
use crate::sanitize::secrets;
use crate::scan::text::window::Window;

const MOST_PROBE_MATCHES: usize = 100;

/// The result of running every rule on its examples.
#[derive(Debug, Default)]
pub struct RuleCheck {
    pub rules: usize,
    pub examples: usize,
    pub errors: Vec<RuleError>,
}

pub fn examples(set: &RuleSet) -> RuleCheck {
    let mut check = RuleCheck { rules: set.rules.len(), ..RuleCheck::default() };
    for (index, rule) in set.rules.iter().enumerate() {
        check.errors.extend(rule.faults());
        check.examples += rule.spec.matches.len() + rule.spec.rejects.len();
        for example in &rule.spec.matches {
            match winners(set, index, example) {
                winners if winners.contains(&index) => {}
                winners => check.errors.push(rule.error(match winners.first() {
                    Some(&other) => format!("`{}` comes first and takes {example:?}", set.rules[other].spec.id),
                    None => format!("does not match {example:?}"),
                })),
            }
        }
        let matched = rule.spec.rejects.iter().filter(|example| !winners(set, index, example).is_empty());
        check.errors.extend(matched.map(|example| rule.error(format!("must not match {example:?}"))));
    }
    check
}

/// For each row of `example` where the rule at `index` holds, the rule that gets the row.
fn winners(set: &RuleSet, index: usize, example: &str) -> Vec<usize> {
    let mut winners = Vec::new();
    // A user may mean to take rows from a built-in rule, so only rules of one origin compete.
    let is_rival = |other: usize| {
        let (rule, other) = (&set.rules[index], &set.rules[other]);
        rule.add_index.is_some() == other.add_index.is_some()
            && rule.spec.jobs == other.spec.jobs
            && (other.spec.command.is_none() || rule.spec.command.is_some())
    };
    // Reading from memory cannot fail.
    let _ = Window::slide(&mut example.as_bytes(), set.prefilter(), |window, at| {
        let mut holding: Vec<_> = window.candidates(at).chain(set.ignores.iter().copied()).collect();
        holding.retain(|&rule| apply::holds(&set.rules[rule], window, at));
        holding.sort_unstable();
        if holding.contains(&index) {
            winners.extend(holding.into_iter().find(|&other| is_rival(other)));
        }
    });
    winners
}

/// A pattern to try on logs before it becomes a rule.
pub struct TrialPattern {
    pattern: Pattern,
    prefilter: Prefilter,
}

impl TrialPattern {
    pub fn new(pattern: &str) -> Result<Self, regex::Error> {
        let pattern = Pattern::new(pattern, true);
        pattern.validate()?;
        let prefilter = Prefilter::new(secrets::PATTERNS.iter().chain([&pattern]).map(Pattern::keywords));
        Ok(Self { pattern, prefilter })
    }

    /// The first hundred matching lines in any step, each with its number and as a rule sees it.
    pub fn matches(&self, mut log: impl Read) -> io::Result<Vec<(u64, String)>> {
        let mut matches = Vec::new();
        Window::slide(&mut log, &self.prefilter, |window, at| {
            let is_wanted = matches.len() < MOST_PROBE_MATCHES && window.candidates(at).next().is_some();
            if is_wanted && !window.body(at).is_empty() && self.pattern.is_match(window.body(at)) {
                matches.push((window.line(at), window.body(at).to_owned()));
            }
        })?;
        Ok(matches)
    }
}
