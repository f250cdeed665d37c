//! Jobs that fail, or are cancelled, only because others failed.
//!
//! A gate is a short job that starts after the failed ones end, and whose failed step runs no check of its own. Its
//! name is no evidence.

use std::sync::{Arc, LazyLock};

use regex::Regex;
use rustc_hash::FxHashMap;

use super::context::JobContext;
use super::current::current_jobs;
use crate::model::{Execution, Facts, JobId, Policy, State, has_word, words};

/// How a CI system words a job's result.
const RESULTS: [&str; 4] = ["success", "failure", "cancelled", "skipped"];

static ABOUT_JOBS: LazyLock<Regex> = LazyLock::new(|| {
    let jobs = r"\b(?:jobs|needs\.[!-~]+|(?:required|dependent|upstream|needed|preceding|prerequisite) (?:job|check|workflow)s?)\b";
    let bad = r"\b(?:fail(?:ed|ure|ures)?|cancell?ed|unsuccessful|not (?:all )?(?:succe\w+|pass\w*|green))\b";
    Regex::new(&format!(r"(?i-u:{jobs}[ -~]{{0,80}}{bad}|{bad}[ -~]{{0,40}}{jobs}|\bnot all[ -~]{{0,30}}{jobs})"))
        .expect("a fixed pattern")
});
static QUOTED: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#""[^"]*"|'[^']*'"#).expect("a fixed pattern"));

fn is_listed(policy: &Policy, job: &Execution) -> bool {
    policy.gates.iter().any(|pattern| pattern.matches_job(&job.key))
}

fn is_short(policy: &Policy, job: &Execution) -> bool {
    job.duration().is_some_and(|length| length <= policy.gate_max_duration)
}

/// The jobs whose failure could have made this one fail, if it is a gate.
pub fn possible_causes(facts: &Facts, policy: &Policy, gate: &Execution) -> Vec<Arc<Execution>> {
    if is_listed(policy, gate) || is_short(policy, gate) {
        causes(&current_jobs(facts), policy, gate)
    } else {
        Vec::new()
    }
}

fn causes(current: &[Arc<Execution>], policy: &Policy, gate: &Execution) -> Vec<Arc<Execution>> {
    // A listed gate may wait for the others while it runs, and from another workflow.
    let listed = is_listed(policy, gate);
    let came_first = |job: &&Arc<Execution>| {
        let in_time = if listed { job.completed_at <= gate.completed_at } else { job.completed_at <= gate.started_at };
        matches!(job.state, State::Failed | State::Cancelled) && in_time && job.completed_at < gate.completed_at
    };
    let same_run = |job: &Arc<Execution>| job.run == gate.run && job.key.workflow == gate.key.workflow;
    let (near, far): (Vec<_>, Vec<_>) = current.iter().filter(came_first).cloned().partition(same_run);
    if near.is_empty() && listed { far } else { near }
}

/// If the job is a gate, the jobs that it reports on; they may be none. Its own text is the same whatever failed, so
/// it is never compared with anything.
pub fn gate_causes(cx: JobContext) -> Option<Vec<Arc<Execution>>> {
    let (failed, listed) = (cx.failed, is_listed(cx.policy, &cx.failed.job));
    let has_own_cause = failed.scan.failures.iter().any(|failure| failure.is_recognised());
    if !failed.has_log || failed.timed_out() || has_own_cause || !(listed || is_short(cx.policy, &failed.job)) {
        return None;
    }
    let causes = causes(&cx.commit.current, cx.policy, &failed.job);
    let is_about_jobs = |line: &str| ABOUT_JOBS.is_match(line) || causes.iter().any(|job| gives_result_of(line, job));
    let runs_nothing = |script: &str| only_tests_results(script) && !failed.scan.incomplete;
    let only_reports = failed.scan.failures.iter().all(|failure| {
        let script = failure.command.as_deref().or_else(|| failed.failed_step.as_deref()?.strip_prefix("Run "));
        let output = || [&failure.text].into_iter().chain(&failure.context).filter(|_| !failure.is_comparable());
        script.is_some_and(runs_nothing) || is_about_jobs(&failure.text) || output().any(|line| is_about_jobs(line))
    });
    (listed || (only_reports && !failed.scan.failures.is_empty())).then_some(causes)
}

/// Whether a line gives a job's result under its name, as in `test: failure` or `job test failed`.
fn gives_result_of(line: &str, job: &Execution) -> bool {
    let says_result =
        has_word(line, &["failure", "cancelled"]) || (has_word(line, &["job"]) && has_word(line, &["failed"]));
    let name = job.key.matrix();
    let is_terse = words(line).count() <= words(name).count() + 6;
    says_result && is_terse && words(name).all(|word| has_word(line, &[word]))
}

/// Whether a shell script does nothing but print, exit, and test values that are other jobs' results.
fn only_tests_results(script: &str) -> bool {
    let has_results = has_word(script, &RESULTS) || has_word(script, &["needs"]);
    let compares_constants = has_word(script, &["true", "false"]) && !script.contains('$');
    let is_comment = |line: &&str| line.trim_start().starts_with('#');
    let code = script.lines().filter(|line| !is_comment(line)).collect::<Vec<_>>().join("\n");
    let substitutes = code.contains('`')
        || code.split("$(").skip(1).any(|inner| !inner.starts_with("echo") && !inner.starts_with("jq"));
    let code = QUOTED.replace_all(&code, "_").replace("\\\n", " ").replace(">&", ">");
    let is_harmless = |command: &str| {
        let keywords = ["if", "then", "else", "elif", "fi", "do", "done", "esac", "{", "}", "!"];
        let mut parts = command.split_whitespace().skip_while(|part| keywords.contains(part));
        match parts.next() {
            None | Some("exit" | "echo" | "printf" | "true" | "false" | "set") => true,
            Some("[" | "[[" | "test") => {
                let tests_a_file = parts.any(|part| ["-e", "-f", "-d", "-s", "-x", "-r", "-nt", "-ot"].contains(&part));
                (has_results || compares_constants) && !tests_a_file
            }
            Some("_" | "for" | "jq") => has_results && !command.contains(".json"),
            Some(assignment) => has_results && assignment.contains('=') && parts.next().is_none(),
        }
    };
    !substitutes && code.split(['\n', ';', '&', '|']).all(is_harmless)
}

/// A run, its workflow, and one of its matrices or else all its jobs.
type Group<'a> = (Option<i64>, &'a str, Option<&'a str>);

/// The failed jobs of a commit, to find those that made fail-fast cancel a leg.
pub struct FailFast<'a>(FxHashMap<Group<'a>, Vec<&'a Execution>>);

impl<'a> FailFast<'a> {
    pub fn new(failed: impl Iterator<Item = &'a Execution>) -> Self {
        let mut index = FxHashMap::<_, Vec<_>>::default();
        for job in failed {
            for matrix in [Some(job.key.matrix()), None] {
                index.entry((job.run, job.key.workflow.as_str(), matrix)).or_default().push(job);
            }
        }
        Self(index)
    }

    pub fn causes(&self, cancelled: &'a Execution) -> Vec<JobId> {
        let of = |matrix| self.0.get(&(cancelled.run, cancelled.key.workflow.as_str(), matrix));
        match of(Some(cancelled.key.matrix())) {
            Some(legs) => legs.iter().map(|job| job.id).collect(),
            // Legs can have names of their own.
            None => of(None)
                .into_iter()
                .flatten()
                .filter(|it| it.completed_at <= cancelled.completed_at)
                .map(|it| it.id)
                .collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::only_tests_results;

    #[test]
    fn a_script_is_a_gate_only_if_it_checks_nothing_of_its_own() {
        for (script, is_gate) in [
            ("exit 1", true),
            ("echo \"::error::CI is red; see above\" >&2\nexit 1", true),
            ("if [[ \"failure\" != \"success\" || \"success\" != \"success\" ]]; then\n  exit 1\nfi", true),
            ("jq --exit-status 'all(.result == \"success\")' <<< '{\"test\": {\"result\": \"failure\"}}'", true),
            ("# Fail if anything did\nresult=\"cancelled\"\ntest \"$result\" = success", true),
            ("git diff --quiet || exit 1", false),
            ("test -f dist/app.js", false),
            ("[ -s report.txt ] && echo success", false),
            ("[ \"$(git status --porcelain)\" = \"\" ] || { echo failure; exit 1; }", false),
            ("[ \"$COVERAGE\" -ge 80 ]", false),
            ("jq -e '.status == \"success\"' report.json", false),
            ("./ci/check.sh", false),
        ] {
            assert_eq!(only_tests_results(script), is_gate, "{script}");
        }
    }
}
