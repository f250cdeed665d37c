//! Tells a failure of the network from a failure of code that merely talks about one.

use std::sync::LazyLock;

use crate::pattern::Pattern;

static RESOLVER: LazyLock<Pattern> = LazyLock::new(|| Pattern::built_in(r"lookup \S+\.\S+ on \S+:53\b"));
static LOCAL: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::built_in(concat!(
        r#"(?i)localhost|\b127\.\d+\.\d+\.\d|\b0\.0\.0\.0|[\[ '"]::1\b|\w\.(?:test|invalid|local)(?:[:/'" ]|$)"#,
        // A name with no dot is a container that the job itself started.
        r#"|(?:https?://|host=['"]|ENOTFOUND |EAI_AGAIN |resolve host: |tcp: lookup |UnknownHostException: )"#,
        r#"[\w-]+(?:[:/'" ]|$)"#,
    ))
});
static OUTSIDE_HOST: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::built_in(
        r#"(?:https?://|(?:host(?:name)?|resolving|connect to)[=: ]+['"]?|ENOTFOUND |EAI_AGAIN |lookup |UnknownHostException: )[\w.-]+\.[a-z]{2,}"#,
    )
});
static ASSERTION: LazyLock<Pattern> =
    LazyLock::new(|| Pattern::built_in(r"(?i)assert|\bexpect|\bwant|mock|\bfake|simulat|did not raise"));
static FETCHING: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::built_in(concat!(
        r"(?i)download|upload|fetch|install|connect|network|request|resol[vu]|retriev|transfer|registry|repositor|",
        r"http|url|ssl|tls|socket|timed? ?out|proxy|clon[ei]|pull|push|remote|attempt|retr[yi]|unavailable|gaierror|",
        r"distribution|from versions|locate package|dependenc|custom build command|failed to (?:solve|copy|load)|\bgit\b",
    ))
});
static GIVING_UP: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::built_in(concat!(
        r"(?i)command|exit|process|packag|image|archive|gzip|\btar\b|checksum|status|\beof\b|reset|refused|\bi/?o|",
        r"setup|set up|job|step|build|cache|fatal: |caused by|abort",
    ))
});

static GONE: LazyLock<Pattern> = LazyLock::new(|| Pattern::built_in(r"(?:^|[ \[(=])4(?:04|10)\b"));
static SERVICE_FAULT: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::built_in(concat!(
        r"(?i)\b(?:50[0-4]|52\d|429|499)\b|timed? ?out|\breset\b|unavailable|unreachable|\bE(?:OF|CONN\w+|PIPE|AI_AGAIN)\b|",
        r"hang up|try again|temporar|throttl|rate.?limit|quota|server error|gateway|connection|network|\btls\b|stalled",
    ))
});
static WRONG_REQUEST: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::built_in(concat!(
        r"(?i)\b4(?:0[0-9]|1\d|22)\b|not (?:be )?found|no such|does(?: not|n't) exist|(?:unable to|not|n't) (?:locate|find)|",
        r"unknown|invalid|not valid|unsupported|not supported|required|denied|unauthori[sz]ed|forbidden|no files|conflict",
    ))
});

/// What an error of a step that only calls on a service says about whose fault it is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Unclear,
    /// The service did not answer, or answered that it has trouble.
    Service,
    /// The service answered, and the request was wrong.
    Request,
}

pub fn fault_in(text: &str) -> Fault {
    if WRONG_REQUEST.is_match(text) || names_local_host(text) {
        Fault::Request
    } else if SERVICE_FAULT.is_match(text) {
        Fault::Service
    } else {
        Fault::Unclear
    }
}

/// Whether `text` names this machine or a host that exists only in tests.
pub fn names_local_host(text: &str) -> bool {
    // The resolver is usually on loopback, whatever it was asked.
    LOCAL.is_match(text) && !RESOLVER.is_match(text)
}

/// The host of an address that `text` says is wrong or gone.
pub fn refused_by(text: &str) -> Option<&str> {
    let host = text.split_once("://")?.1.split(['/', ' ', ':', '"', '\'']).next()?;
    GONE.is_match(text).then_some(host)
}

pub fn is_assertion(text: &str) -> bool {
    ASSERTION.is_match(text)
}

pub fn names_outside_host(text: &str) -> bool {
    OUTSIDE_HOST.is_match(text)
}

/// Whether an error is about getting something from elsewhere.
pub fn is_about_fetching(text: &str) -> bool {
    FETCHING.is_match(text)
}

/// Whether an error that no rule knows well reads like something that an infrastructure error brings about.
pub fn may_be_consequence(text: &str) -> bool {
    (FETCHING.is_match(text) || GIVING_UP.is_match(text)) && !ASSERTION.is_match(text)
}

/// Whether an error is about a file that could not be written, which a full disk explains however early it came.
pub fn is_about_writing(text: &str) -> bool {
    text.contains("error while writing") || text.contains("error writing")
}
