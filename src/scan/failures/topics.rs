//! Reads from a failure's own words what it is about, so that `classify` has no English to parse.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::model::{Failure, FailureKind, FailureTopic, has_word, words};
use crate::pattern::Pattern;
use crate::scan::text::closing_lines;
use crate::scan::text::script::Script;

/// A line that gives a job's result has few words besides the job's name.
const LONGEST_RESULT: usize = 24;

/// A pattern over text in lower case. It is made only once a text holds one of the fragments, which every match does.
struct Phrase {
    fragments: Vec<Finder<'static>>,
    pattern: Pattern,
}

impl Phrase {
    fn is_match(&self, lower: &str) -> bool {
        self.fragments.iter().any(|fragment| fragment.find(lower.as_bytes()).is_some()) && self.pattern.is_match(lower)
    }
}

fn any_of(fragments: &'static [&'static str], alternatives: &[&str]) -> Phrase {
    Phrase {
        fragments: fragments.iter().map(Finder::new).collect(),
        pattern: Pattern::built_in(&alternatives.join("|")),
    }
}

static TIMEOUT: LazyLock<Phrase> = LazyLock::new(|| {
    any_of(
        &["time", "dead", "hung", "hangs", "expired", "did not"],
        &[
            r"timed[ -]?out|time-?out(?:error|exception|expired)|(?:^|[:(] ?|a |test )timeout\b|deadline ?exceeded",
            r"exceeded (?:\w+ ){0,3}(?:timeout|time limit|execution time)|timeout (?:of \S+ )?(?:exceeded|reached|expired)",
            r"\b(?:deadlock|hung|hangs)\b|execution expired|did not (?:finish|complete) (?:with)?in\b",
        ],
    )
});

static CRASH: LazyLock<Phrase> = LazyLock::new(|| {
    any_of(
        &["crashed", "seg", "core d", "sig", "child p"],
        &[
            r"\bcrashed\b|segmentation fault|\bsegfault|core dumped|\bsig(?:segv|abrt|bus|ill|kill)\b|child process exceptions",
        ],
    )
});

static DEPENDENCIES: LazyLock<Phrase> = LazyLock::new(|| {
    let failed = r"(?:(?:could|can)(?: ?not|n't)|unable to|fail(?:ed|ure)(?: to)?|error)";
    let get = r"(?:download|fetch|resolv|retriev|obtain|transfer|pull|clon|locat|find|get|updat|install|select)\w*";
    let thing = r"(?:dependenc|packag|artifact|archive|repositor|module|plugin|crate|gem\b|source|image|version|requirement|pom\b|index|metadata|https?://)";
    any_of(
        &[
            "download",
            "fetch",
            "resol",
            "retriev",
            "obtain",
            "transfer",
            "pull",
            "clon",
            "locat",
            "find",
            "get",
            "updat",
            "install",
            "select",
            "no matching",
            "no_matching",
            "solution",
            "solving",
            "dependenc",
            "satisfied",
            "constraints",
            "e404",
            "unknown rev",
            "manifest",
            "checksum",
            "hash",
            "not found",
        ],
        &[
            &format!(r"{failed} (?:\w+ )?{get}.{{0,60}}{thing}|{thing}.{{0,60}}{failed} be {get}"),
            r"(?:while|error) (?:downloading|fetching|resolving)|(?:download|fetch|resolution)(?: \w+){0,3} (?:failed|timed out)",
            r"(?:bad|wrong|invalid) checksum|checksum mismatch|hash(?:es)? (?:sum )?(?:mismatch|do not match)|package\b.{0,40} not found",
            r"no (?:matching (?:distribution|package|version)|solution found)|version solving failed|unmet dependenc|non-resolvable",
            r"conflicting dependenc|(?:dependencies|constraints) (?:couldn't|could not|can't) be (?:met|satisfied)|can't be satisfied",
            r"\be(?:resolve|target|404)\b|err_pnpm_(?:fetch|no_matching)|unknown revision|manifest (?:unknown|for \S+ not found)",
        ],
    )
});

static MISSING_CREDENTIAL: LazyLock<Phrase> = LazyLock::new(|| {
    let credential = r"(?:token|secret|password|credentials?|(?:api|access|private|ssh|deploy|licen[cs]e)[ _-]?key)";
    let absent = r"(?:missing|empty|required|unset|undefined|not (?:set|found|defined|provided|supplied|specified))";
    any_of(
        &["token", "secret", "password", "credential", "key", "integration", "denied"],
        &[
            &format!(r"{credential}\b[ -~]{{0,30}}\b{absent}\b"),
            &format!(
                r"\b(?:{absent}|no|must (?:provide|set|specify)|(?:not|unable to) (?:load|locate|find|get))\b[ -~]{{0,40}}{credential}\b"
            ),
            &format!(r"keyerror: '\w*{credential}\w*'"),
            &format!(r"\bset the \w*{credential} environment variable"),
            r"not accessible by integration",
            r"permission to [!-~]+ denied to github-actions",
            r"denied: (?:installation not allowed|permission_denied: write)",
            r"actions_id_token_request_",
        ],
    )
});

static PULL_REQUEST: LazyLock<Phrase> = LazyLock::new(|| {
    let pull = r"\b(?:pull[ -]request|pr|merge request)s?\b";
    let part = r"\b(?:label(?:s|led|ed)?|title|description|body|milestone|assignees?|approvals?|draft|linked issue|checklist)\b";
    any_of(
        &[
            "label",
            "title",
            "description",
            "body",
            "milestone",
            "assignee",
            "approval",
            "draft",
            "linked",
            "checklist",
            "sign",
            "dco",
            "cla",
            "contributor",
        ],
        &[
            &format!(r"{pull}[ -~]{{0,80}}{part}|{part}[ -~]{{0,80}}{pull}"),
            r"\b(?:missing|requires?|needs?|required|add|no)\b[ -~]{0,40}\blabels?\b|\blabel (?:error|check)\b",
            r"signed-off-by|\bsign-?off\b|\bdco\b|\bcla\b|contributor licen[cs]e agreement",
        ],
    )
});

static GAVE_UP: LazyLock<Phrase> = LazyLock::new(|| {
    any_of(
        &["time", " up", "deadline", "exceeded", "did not", "never"],
        &[r"timed? ?out|g[ai]v(?:e|ing) up|deadline|exceeded|(?:did not|never) (?:finish|complete|report)"],
    )
});

static OTHER_JOBS: LazyLock<Phrase> = LazyLock::new(|| {
    let jobs = r"\b(?:jobs|needs\.[!-~]+|(?:required|dependent|upstream|needed|preceding|prerequisite) (?:job|check|workflow)s?)\b";
    let bad = r"\b(?:fail(?:ed|ure|ures)?|cancell?ed|unsuccessful|not (?:all )?(?:succe\w+|pass\w*|green))\b";
    any_of(
        &["job", "needs.", "check", "workflow"],
        &[&format!(r"{jobs}[ -~]{{0,80}}{bad}|{bad}[ -~]{{0,40}}{jobs}|\bnot all[ -~]{{0,30}}{jobs}")],
    )
});

static MISSING_ARTIFACT: LazyLock<Phrase> = LazyLock::new(|| {
    any_of(
        &["artifact"],
        &[
            r"\bartifacts?(?: named)?(?: \S+)? (?:was |were )?not found(?: for|\.?$)|unable to find an(?:y)? artifacts?\b",
            r"\bno (?:valid |matching )?artifacts? (?:were |was )?(?:found|match)|no matching workflow run found with any artifacts",
        ],
    )
});

/// Adds the topics that the failure's words show to those that its rule gave.
pub fn mark(failure: &mut Failure) {
    let said = [Some(&failure.text), failure.message.as_ref()].into_iter().flatten();
    let said = said.map(String::as_str).collect::<Vec<_>>().join("\n").to_ascii_lowercase();
    // A test's name and its diff may hold any word.
    let error = failure.message.as_deref().unwrap_or(&failure.text).lines().next().unwrap_or_default();
    let error = error.replace(failure.test.as_deref().unwrap_or("\n"), "").to_ascii_lowercase();
    let is_diagnostic = failure.file.is_some() && matches!(failure.kind, FailureKind::Lint | FailureKind::Build);
    let is_tool = failure.test.is_none() && !is_diagnostic;
    let found = [
        (FailureTopic::Timeout, !is_diagnostic && TIMEOUT.is_match(&error)),
        (FailureTopic::Crash, !is_diagnostic && CRASH.is_match(&error)),
        (FailureTopic::Dependencies, is_tool && failure.kind != FailureKind::Lint && DEPENDENCIES.is_match(&said)),
        (FailureTopic::MissingCredential, MISSING_CREDENTIAL.is_match(&said)),
        (
            FailureTopic::PullRequest,
            is_tool && failure.file.is_none() && failure.kind != FailureKind::Build && PULL_REQUEST.is_match(&said),
        ),
        (FailureTopic::GaveUp, is_tool && GAVE_UP.is_match(&said)),
        (
            FailureTopic::MissingArtifact,
            !failure.is_recognised() && said.lines().any(|it| MISSING_ARTIFACT.is_match(it)),
        ),
    ];
    failure.topics.extend(found.into_iter().filter(|(_, holds)| *holds).map(|(topic, _)| topic));
    if failure.is_about(FailureTopic::MissingArtifact) {
        // It reads the same whatever kept the artifact from being made.
        failure.tentative = true;
    }
}

/// Notes what a failure that no rule knows says about other jobs.
pub fn mark_gate(failure: &mut Failure, script: &Script) {
    if failure.is_recognised() {
        return;
    }
    let output = failure.context.iter().filter(|_| !failure.is_comparable());
    let lines: Vec<&String> = [&failure.text].into_iter().chain(output).collect();
    let states_result = |line: &&&String| {
        let says_result =
            has_word(line, &["failure", "cancelled"]) || (has_word(line, &["job"]) && has_word(line, &["failed"]));
        says_result && words(line).count() <= LONGEST_RESULT
    };
    let results: Vec<String> = lines.iter().filter(states_result).map(|line| (*line).clone()).collect();
    let is_about_jobs = |line: &&String| OTHER_JOBS.is_match(&line.to_ascii_lowercase());
    let is_silent =
        |said: &str| closing_lines::says_only_that_ci_failed(said) || OTHER_JOBS.is_match(&said.to_ascii_lowercase());
    if script.only_reports_results(&is_silent) || lines.iter().any(is_about_jobs) {
        failure.topics.insert(FailureTopic::OtherJobs);
    }
    failure.stated_results = results;
}

/// What a job that waits for something has said, which may name it. `names` are those of the job and its failed step.
pub fn awaited<'a>(failures: &'a [Failure], names: impl Iterator<Item = &'a str>) -> Option<String> {
    let said = failures.iter().take(5).flat_map(|it| [Some(&it.text), it.command.as_ref()]).flatten();
    let said = said.map(String::as_str).chain(names).collect::<Vec<_>>().join("\n");
    has_word(&said, &["wait", "waits", "waiting", "await", "poll", "polling"]).then_some(said)
}

/// Of an error's type, or the first row of its message.
pub fn says_time_ran_out(text: &str) -> bool {
    TIMEOUT.is_match(&text.to_lowercase())
}
