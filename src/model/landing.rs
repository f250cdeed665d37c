//! How changes land, are reverted and land again, as far as commit messages and titles tell.

use std::sync::LazyLock;

use regex::Regex;
use rustc_hash::FxHashMap;

use super::{Commit, Pull, RepoName, Sha, Time, has_word, words};

macro_rules! patterns {
    ($($name:ident = $pattern:literal;)*) => {$(
        static $name: LazyLock<Regex> = LazyLock::new(|| Regex::new($pattern).expect("a fixed pattern"));
    )*};
}

patterns! {
    RESOLVED = r"(?m)^Pull[ -]Request[ -]resolved:[ \t]*https?://[^/ ]+/([^/ ]+/[^/ ]+)/pull/([0-9]+)";
    MERGED = r"^Merge pull request #([0-9]+) ";
    SQUASHED = r" *\(#([0-9]+)\)$";
    DIFF = r"(?m)^Differential Revision:[^\n]*?(D[0-9]+)";
    REVERTS_COMMIT = r"(?:This reverts commit|Original commit changeset:) ([0-9a-f]{7,40})";
    REVERT_TITLE = r#"^(?i-u:revert|back out|backout):? +(?:"(.*)"|(D[0-9]+):? *(.*))"#;
    RELAND_TITLE = r"^(?i-u:[\[(]? *(?:re-?land|re-?apply|re-?submit)(?: of)?(?: *v?[0-9]\b)? *[\])]?)[: ] *(.*)";
    RELAND_REFERENCE = r"(?i-u:re-?land|re-?appl|re-?submi)[A-Za-z: ]{0,24}(?:#|https?://[^/ ]+/([^/ ]+/[^/ ]+)/pull/)([0-9]+)";
    ORIGINAL_DIFF = r"Original Phabricator Diff: (D[0-9]+)";
}

/// A landing that was taken back.
#[derive(Clone, Debug, PartialEq)]
pub struct Revert {
    pub sha: Sha,
    pub at: Time,
    pub landed: Sha,
    pub pr: Option<u32>,
    pub diff: Option<String>,
    /// The change's title without its revert and reland wrappers.
    pub title: String,
}

/// The ways in which a pull request can name an earlier landing of itself.
#[derive(Debug, Default, PartialEq)]
pub struct Identity {
    pub prs: Vec<u32>,
    pub diffs: Vec<String>,
    pub title: String,
    /// Abbreviated ids of the reverts that it undoes.
    pub undoes: Vec<String>,
}

/// The pull request that a commit landed: by a bot's trailer, a merge or a squash.
pub fn landed_pull(repo: &RepoName, message: &str) -> Option<u32> {
    if let Some(trailer) = RESOLVED.captures_iter(message).last() {
        // The title of a change imported from elsewhere carries that repository's number too.
        return repo.is(&trailer[1]).then(|| trailer[2].parse().ok()).flatten();
    }
    let subject = message.lines().next()?.trim();
    MERGED.captures(subject).or_else(|| SQUASHED.captures(subject))?[1].parse().ok()
}

/// A merge commit keeps the change's title below its own subject.
fn title_of(message: &str) -> &str {
    let mut lines = message.lines().map(str::trim).filter(|line| !line.is_empty());
    let subject = lines.next().unwrap_or_default();
    if MERGED.is_match(subject) { lines.next().unwrap_or(subject) } else { subject }
}

/// A title with its wrappers peeled off.
struct Peeled {
    title: String,
    /// How many of the wrappers were reverts. An odd count takes a change out; an even one puts it back.
    reverts: usize,
    prs: Vec<u32>,
    diff: Option<String>,
}

fn peel(title: &str) -> Peeled {
    let mut peeled = Peeled { title: String::new(), reverts: 0, prs: Vec::new(), diff: None };
    let mut rest = title.trim();
    let mut relanded = false;
    for _ in 0..16 {
        if let Some(squashed) = SQUASHED.captures(rest) {
            peeled.prs.extend(squashed[1].parse::<u32>());
            rest = &rest[..rest.len() - squashed[0].len()];
        } else if let Some(revert) = REVERT_TITLE.captures(rest) {
            peeled.reverts += usize::from(!relanded);
            peeled.diff = peeled.diff.or(revert.get(2).map(|id| id.as_str().to_owned()));
            rest = revert.get(1).or(revert.get(3)).map_or("", |inner| inner.as_str().trim());
        } else if let Some(inner) = RELAND_TITLE.captures(rest).and_then(|reland| reland.get(1)) {
            relanded = true;
            rest = inner.as_str().trim();
            rest = rest.strip_prefix('"').and_then(|quoted| quoted.strip_suffix('"')).unwrap_or(rest);
        } else {
            break;
        }
    }
    peeled.title = rest.to_lowercase();
    peeled
}

/// Pairs each revert among `commits`, which are oldest first, with the landing that it took back.
pub fn reverts(repo: &RepoName, commits: &[Commit]) -> Vec<Revert> {
    let mut landings: FxHashMap<(&str, String), Revert> = FxHashMap::default();
    let mut found = Vec::new();
    for commit in commits {
        let peeled = peel(title_of(&commit.message));
        let branch = commit.branch.as_str();
        let named: Vec<&str> =
            REVERTS_COMMIT.captures_iter(&commit.message).filter_map(|hit| Some(hit.get(1)?.as_str())).collect();
        // Only landings are indexed, so the revert of a revert finds nothing here and is a landing itself.
        let by_sha = named.iter().filter_map(|id| {
            landings.get(&(branch, format!("sha {}", &id[..7]))).filter(|it| it.landed.as_str().starts_with(id))
        });
        let mut undone: Vec<&Revert> = by_sha.collect();
        if undone.is_empty() && peeled.reverts % 2 == 1 {
            let keys = [peeled.diff.map(|id| format!("diff {id}")), Some(format!("title {}", peeled.title))];
            undone.extend(keys.into_iter().flatten().find_map(|key| landings.get(&(branch, key))));
        }
        if !undone.is_empty() || peeled.reverts % 2 == 1 {
            found.extend(undone.into_iter().map(|it| Revert { sha: commit.sha.clone(), at: commit.at, ..it.clone() }));
            continue;
        }
        let landing = Revert {
            sha: commit.sha.clone(),
            at: commit.at,
            landed: commit.sha.clone(),
            pr: landed_pull(repo, &commit.message),
            diff: DIFF.captures(&commit.message).map(|hit| hit[1].to_owned()),
            title: peeled.title,
        };
        let title = (!landing.title.is_empty()).then(|| format!("title {}", landing.title));
        let keys =
            [Some(format!("sha {}", commit.sha.short())), landing.diff.as_ref().map(|id| format!("diff {id}")), title];
        landings.extend(keys.into_iter().flatten().map(|key| ((branch, key), landing.clone())));
    }
    found
}

/// Nothing for a pull request that is itself a revert.
pub fn identity(repo: &RepoName, pull: &Pull) -> Option<Identity> {
    let peeled = peel(&pull.title);
    if peeled.reverts % 2 == 1 {
        return None;
    }
    let text = format!("{}\n{}", pull.title, pull.body);
    let firsts =
        |pattern: &Regex| pattern.captures_iter(&text).take(8).map(|hit| hit[1].to_owned()).collect::<Vec<_>>();
    let referred = (RELAND_REFERENCE.captures_iter(&text).take(8))
        .filter(|hit| hit.get(1).is_none_or(|named| repo.is(named.as_str())))
        .filter_map(|hit| hit[2].parse().ok());
    Some(Identity {
        prs: [pull.number].into_iter().chain(peeled.prs).chain(referred).collect(),
        diffs: [firsts(&DIFF), firsts(&ORIGINAL_DIFF)].concat(),
        title: peeled.title,
        undoes: firsts(&REVERTS_COMMIT),
    })
}

/// What a pull request that is a revert takes back.
#[derive(Debug, PartialEq)]
pub enum RevertTarget {
    /// Abbreviated ids.
    Commits(Vec<String>),
    Unnamed,
}

/// Nothing for a pull request that is no revert.
pub fn revert_target(pull: &Pull) -> Option<RevertTarget> {
    let named: Vec<String> = REVERTS_COMMIT.captures_iter(&pull.body).take(8).map(|hit| hit[1].to_owned()).collect();
    let says_so =
        words(&pull.title).take(3).any(|word| has_word(word, &["revert", "reverts", "backout", "rollback", "undo"]));
    let is_revert = peel(&pull.title).reverts % 2 == 1 || (says_so && peel(&pull.title).reverts == 0);
    if named.is_empty() { is_revert.then_some(RevertTarget::Unnamed) } else { Some(RevertTarget::Commits(named)) }
}
