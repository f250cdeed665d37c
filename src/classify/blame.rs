//! Evidence that points at the change itself.

use std::sync::{Arc, LazyLock};

use regex::Regex;

use super::baseline::{Comparison, clean_baseline, compare};
use super::{JobContext, waivers};
use crate::model::directives::name_and_class;
use crate::model::{
    Evidence, Execution, Facts, Failure, Finding, LogCoverage, Reason, Reland, Results, Signature, State,
};
use crate::model::{Occurrence, Sha};

static CLOSES: LazyLock<Regex> = LazyLock::new(|| {
    let reference = r"(?:([A-Za-z0-9_.-]+/[A-Za-z0-9_.-]+)?#|https?://[^/ ]+/([^/ ]+/[^/ ]+)/issues/)([0-9]+)";
    Regex::new(&format!(r"(?i-u:\b(?:clos(?:e|es|ed)|fix(?:es|ed)?|resolv(?:e|es|ed))):? +{reference}"))
        .expect("a fixed pattern")
});
const FIX_WORDS: [&str; 7] = ["fix", "fixes", "fixed", "deflake", "deflakes", "repair", "unbreak"];

/// What an earlier landing broke: failures that came with it and went with its revert.
pub fn broken_by(reland: &Reland) -> impl Iterator<Item = (&Arc<Execution>, Signature)> {
    let failed = reland.during.iter().flat_map(|results| &results.jobs).filter(|job| job.state == State::Failed);
    let read = failed.filter(|job| matches!(job.coverage, LogCoverage::Whole | LogCoverage::Partial));
    read.flat_map(|job| job.signatures.iter().map(move |signature| (job, *signature))).filter(|(job, signature)| {
        let fails_in = |commits: &[Results]| {
            let ran = |results: &&Results| {
                results.jobs.iter().any(|it| it.key == job.key && matches!(it.state, State::Passed | State::Failed))
            };
            commits.iter().find(ran).is_some_and(|results| results.jobs.iter().any(|it| it.has(*signature)))
        };
        let passed_meanwhile = (reland.during.iter().flat_map(|results| &results.jobs))
            .any(|other| other.key == job.key && other.state == State::Passed && other.sha == job.sha);
        !fails_in(&reland.before) && !fails_in(&reland.after) && !passed_meanwhile
    })
}

pub fn broke_it_last_time(cx: JobContext, failure: &Failure) -> Option<Finding> {
    cx.facts.relands.iter().find_map(|reland| {
        let (job, _) = broken_by(reland).find(|(_, signature)| *signature == failure.signature)?;
        let revert = Evidence::RevertedBy { sha: reland.revert.sha.clone() };
        Some(Finding::new(Reason::BrokeBefore, [Evidence::BrokeBefore { witness: job.as_ref().into() }, revert]))
    })
}

/// Whether the pull request says that it closes an issue of this repository.
pub fn claims_issue(facts: &Facts, issue: u32) -> bool {
    let texts = facts.change.iter().flat_map(|change| [&change.pull.title, &change.pull.body]);
    texts.flat_map(|text| CLOSES.captures_iter(text)).any(|claim| {
        let here = claim.get(1).or(claim.get(2)).is_none_or(|repo| facts.repo.name.is(repo.as_str()));
        here && claim[3].parse() == Ok(issue)
    })
}

pub fn claims_to_fix_it(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let pull = &cx.facts.change.as_ref()?.pull;
    if let Some(issue) = waivers::issues_about(cx, failure).find(|issue| claims_issue(cx.facts, *issue)) {
        return Some(Finding::new(Reason::ClaimsFix, [Evidence::ClaimsFix { issue: Some(issue) }]));
    }
    let (name, _) = name_and_class(failure.test.as_deref()?);
    let name = name.split('[').next().unwrap_or(name);
    // A name that is an ordinary word would be found in any title.
    let is_distinct = name.len() >= 6 && name.chars().skip(1).any(|c| !c.is_lowercase());
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let names_it = |line: &str| line.match_indices(name).any(|(at, _)| !line[at + name.len()..].starts_with(is_word));
    let says_fix = |line: &str, within: usize| {
        let mut words = line.split(|c| !is_word(c)).filter(|word| !word.is_empty()).take(within);
        words.any(|word| FIX_WORDS.iter().any(|fix| word.eq_ignore_ascii_case(fix)))
    };
    let claimed = (names_it(&pull.title) && says_fix(&pull.title, usize::MAX))
        || pull.body.lines().any(|line| names_it(line) && says_fix(line, 3));
    (is_distinct && claimed).then(|| Finding::new(Reason::ClaimsFix, [Evidence::ClaimsFix { issue: None }]))
}

/// Names the lowest pull request of the unbroken line of those that have the failure.
pub fn comes_from_lower_in_the_stack(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let below = cx.failed.history.below.iter().map(|(pr, results)| (*pr, compare(results, failure.signature)));
    let failing = below.take_while(|(_, compare)| !compare.is_clean()).filter_map(|(pr, compare)| match compare {
        Comparison::Fails(job) => Some(Evidence::FailsBelow { pr, witness: job.into() }),
        _ => None,
    });
    Some(Finding::new(Reason::LowerInStack, [failing.last()?]))
}

pub fn changed_files(facts: &Facts) -> &[String] {
    facts.change.as_ref().and_then(|change| change.head.files.as_deref()).unwrap_or_default()
}

/// The changed file that holds the failed test. Where the runner prints no file, one named like a part of the
/// test's id may.
pub fn edited_test<'a>(facts: &'a Facts, failure: &Failure) -> Option<&'a String> {
    failure.located_in(changed_files(facts)).or_else(|| {
        let test = failure.test.as_deref().filter(|_| failure.file.is_none())?;
        let plain = |text: &str| text.replace(['_', '-'], "").to_lowercase();
        let parts: Vec<String> =
            test.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '-').map(plain).collect();
        changed_files(facts).iter().find(|path| {
            let stem = plain(path.rsplit('/').next().and_then(|name| name.split('.').next()).unwrap_or_default());
            !["", "test", "tests", "main"].contains(&stem.as_str()) && parts.contains(&stem)
        })
    })
}

pub fn is_in_an_edited_file(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let edit = Evidence::EditsFile { path: failure.located_in(changed_files(cx.facts))?.clone() };
    Some(Finding::new(Reason::EditedFile, [edit].into_iter().chain(clean_baseline(cx, failure))))
}

/// How many times in a row this job has had the failure on this change: on attempts, and on earlier pushes.
pub fn repeats(cx: JobContext, signature: Signature) -> usize {
    let history = &cx.failed.history;
    let count = |jobs: &[Arc<Execution>]| {
        jobs.iter().filter(|job| job.has(signature) && history.shards.contains(&job.key)).count()
    };
    let earlier = history.pushes.iter().take_while(|push| !compare(&push.results, signature).is_clean());
    count(&cx.facts.jobs) + earlier.map(|push| count(&push.results.jobs)).sum::<usize>()
}

pub fn keeps_repeating(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let times = repeats(cx, failure.signature);
    let clean = clean_baseline(cx, failure).filter(|_| times >= cx.policy.min_repeats)?;
    Some(Finding::new(Reason::Repeats, [Evidence::Repeats { times }, clean]))
}

/// Whether a sighting comes from work that cannot vouch for this change: its own, its stack's or its author's.
pub fn is_own_work(cx: JobContext, occurrence: &Occurrence) -> bool {
    let (facts, origin) = (cx.facts, &occurrence.origin);
    let unplaced = origin.pr.is_none() && origin.branch.is_none();
    let Some(change) = &facts.change else { return unplaced || occurrence.job.sha == facts.sha };
    let is_own_head =
        |sha: &Sha| *sha == facts.sha || cx.failed.history.pushes.iter().any(|push| push.results.sha == *sha);
    unplaced
        || is_own_head(&occurrence.job.sha)
        || origin.base.as_ref().is_some_and(is_own_head)
        || origin.pr.is_some_and(|pr| pr == change.pull.number || change.stack.contains(&pr))
        || (origin.open && origin.author.is_some() && origin.author.as_deref() == change.pull.author.as_deref())
}
