//! What maintainers say through labelled issues, read once into dated directives.
//!
//! Anyone can open or edit an issue; only the label is a maintainer's word. So the text that counts is the text
//! that was labelled, unless the issue's author has write access.

use std::sync::OnceLock;

use regex::{Regex, RegexBuilder};
use regex_syntax::hir::{Hir, HirKind};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::{Failure, Family, Glob, Issue, JobKey, Labels, Notice, Time, steady_words, words};

/// A shorter error pattern matches too much to be trusted.
const MIN_PATTERN_LENGTH: usize = 8;

#[derive(Debug, Default)]
pub struct IssueDirectives {
    directives: Vec<IssueDirective>,
    renames: Vec<WorkflowRename>,
}

/// A waiver that names a workflow as it was called before still covers it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkflowRename {
    pub from: String,
    pub to: String,
}

/// What one issue said during one stretch of time.
#[derive(Debug)]
pub struct IssueDirective {
    pub issue: u32,
    pub title: String,
    pub kind: Directive,
    /// Its author has no write access, and may have edited it since it was labelled.
    pub is_unverified: bool,
    pub opened_at: Time,
    pub closed_at: Option<Time>,
    from: Time,
    /// When the next version of the issue took its place.
    until: Option<Time>,
}

#[derive(Debug)]
pub enum Directive {
    Incident {
        blocks_merges: bool,
        pattern: Option<ErrorPattern>,
    },
    KnownIssue(ErrorPattern),
    Unstable {
        job: String,
    },
    Disabled(DisabledTest),
    /// One of the bot's own issues, which a maintainer labelled at `since`.
    Quarantine {
        family: Family,
        since: Time,
    },
}

impl IssueDirective {
    pub fn is_open(&self, at: Time) -> bool {
        self.closed_at.is_none_or(|closed| at < closed)
    }
}

impl IssueDirectives {
    /// `versions` are ordered by number and then by date.
    pub fn new(versions: &[Issue], labels: &Labels, renames: Vec<WorkflowRename>) -> Self {
        let mut directives = Vec::new();
        for versions in versions.chunk_by(|a, b| a.number == b.number) {
            for label in labels.watched() {
                let mut labelled: Option<&Issue> = None;
                let mut was_closed = false;
                for (index, version) in versions.iter().enumerate() {
                    let is_replaced = |first: &&Issue| first.may_be_edited && !version.may_be_edited;
                    labelled = has_label(version, label)
                        .then(|| labelled.filter(|first| !is_replaced(first)).unwrap_or(version));
                    was_closed = labelled.is_some() && (was_closed || version.closed_at.is_some());
                    let Some(first) = labelled else { continue };
                    let text = if version.author_can_write { version } else { first };
                    let kind = match version
                        .flake
                        .filter(|_| [&labels.disabled, &labels.known_issue].iter().any(|it| *it == label))
                    {
                        // A quarantine ends with its issue, and reopening that does not bring it back.
                        Some(_) if was_closed && version.closed_at.is_none() => None,
                        Some(family) => Some(Directive::Quarantine { family, since: valid_from(first) }),
                        None => read_directive(label, labels, text, version),
                    };
                    directives.extend(kind.map(|kind| IssueDirective {
                        issue: version.number,
                        title: text.title.clone(),
                        kind,
                        is_unverified: text.may_be_edited,
                        opened_at: version.opened_at,
                        closed_at: version.closed_at,
                        from: valid_from(version),
                        until: versions.get(index + 1).and_then(|next| next.at),
                    }));
                }
            }
        }
        Self { directives, renames }
    }

    /// Whether `is_named` holds for a job, under its workflow's present name or a former one.
    pub fn names(&self, key: &JobKey, is_named: impl Fn(&JobKey) -> bool) -> bool {
        let mut renames = self.renames.iter().filter(|it| key.source.is_actions() && it.to == key.workflow);
        is_named(key) || renames.any(|it| is_named(&JobKey { workflow: it.from.clone(), ..key.clone() }))
    }

    /// The incidents that were open at `at`, those that block merges first.
    pub fn incidents(&self, at: Time) -> Vec<Notice> {
        let open = self.at(at).filter(|directive| directive.is_open(at));
        let notice = |directive: &IssueDirective| match directive.kind {
            Directive::Incident { blocks_merges, .. } => {
                Some(Notice::Incident { issue: directive.issue, title: directive.title.clone(), blocks_merges })
            }
            _ => None,
        };
        let mut notices: Vec<Notice> = open.filter_map(notice).collect();
        notices.sort_by_key(|notice| !matches!(notice, Notice::Incident { blocks_merges: true, .. }));
        notices
    }

    /// Those that stood at `at`, closed ones too.
    pub fn at(&self, at: Time) -> impl Iterator<Item = &IssueDirective> {
        self.directives
            .iter()
            .filter(move |directive| directive.from <= at && directive.until.is_none_or(|until| at < until))
    }
}

fn valid_from(version: &Issue) -> Time {
    version.at.map_or(version.opened_at, |at| at.max(version.opened_at))
}

fn has_label(issue: &Issue, label: &str) -> bool {
    issue.labels.iter().any(|own| own.eq_ignore_ascii_case(label))
}

fn read_directive(label: &str, labels: &Labels, text: &Issue, current: &Issue) -> Option<Directive> {
    let named = |word: &str| text.title.trim().strip_prefix(word).map(str::trim).filter(|name| !name.is_empty());
    if label == labels.incident {
        let blocks_merges = has_label(current, &labels.merge_blocking);
        Some(Directive::Incident { blocks_merges, pattern: ErrorPattern::read(&text.body) })
    } else if label == labels.unstable {
        Some(Directive::Unstable { job: named("UNSTABLE ")?.to_owned() })
    } else if label == labels.disabled {
        Some(Directive::Disabled(DisabledTest::read(named("DISABLED ")?, &text.body)))
    } else {
        ErrorPattern::read(&text.body).map(Directive::KnownIssue)
    }
}

/// The value of a `Name: value` line, which may be bold, a list item or in backticks.
fn field<'a>(body: &'a str, name: &str) -> Option<&'a str> {
    body.lines().find_map(|line| {
        let (key, value) = line.split_once(':')?;
        let value = value.strip_prefix("**").unwrap_or(value).trim();
        let value = value.strip_prefix('`').and_then(|quoted| quoted.strip_suffix('`')).unwrap_or(value);
        (key.trim_matches([' ', '*', '-']).eq_ignore_ascii_case(name) && !value.is_empty()).then_some(value)
    })
}

/// An error pattern, perhaps for some jobs only.
#[derive(Debug)]
pub struct ErrorPattern {
    source: String,
    /// Every match has this text. Compiling is slow, so it waits until a failure has it.
    required: String,
    /// Nothing if it is too large, or matches almost anything.
    error: OnceLock<Option<Regex>>,
    job: Option<Glob>,
}

impl ErrorPattern {
    fn read(body: &str) -> Option<Self> {
        let written = field(body, "Error pattern").filter(|pattern| pattern.len() >= MIN_PATTERN_LENGTH)?;
        let between_slashes = written.strip_prefix('/').and_then(|rest| rest.strip_suffix('/'));
        let source = between_slashes.map_or_else(|| regex::escape(written), str::to_owned);
        let required = required_text(&regex_syntax::parse(&source).ok()?).to_owned();
        Some(Self {
            source,
            required,
            error: OnceLock::new(),
            job: field(body, "Job pattern").map(|job| job.to_owned().into()),
        })
    }

    fn is_in(&self, text: &str) -> bool {
        let compile = || {
            let error = RegexBuilder::new(&self.source).size_limit(1 << 20).build().ok()?;
            (!["", "error", "FAILED", "x 0"].iter().any(|text| error.is_match(text))).then_some(error)
        };
        text.contains(&self.required)
            && self.error.get_or_init(compile).as_ref().is_some_and(|error| error.is_match(text))
    }

    pub fn matches(&self, key: &JobKey, failure: &Failure) -> bool {
        !failure.is_generic()
            && self.job.as_ref().is_none_or(|job| job.matches_job(key))
            && [&failure.text].into_iter().chain(&failure.message).any(|text| self.is_in(text))
    }
}

fn required_text(pattern: &Hir) -> &str {
    match pattern.kind() {
        HirKind::Literal(literal) => std::str::from_utf8(&literal.0).unwrap_or_default(),
        HirKind::Capture(group) => required_text(&group.sub),
        HirKind::Concat(parts) => parts.iter().map(required_text).max_by_key(|text| text.len()).unwrap_or_default(),
        _ => "",
    }
}

#[derive(Debug)]
pub struct DisabledTest {
    id: String,
    /// From `name (module.Class)`.
    name_and_class: Option<(String, String)>,
    platforms: Vec<String>,
    body: String,
}

impl DisabledTest {
    fn read(id: &str, body: &str) -> Self {
        let platforms = field(body, "Platforms").unwrap_or_default().split(',');
        Self {
            id: id.to_owned(),
            body: body.to_owned(),
            name_and_class: unittest_form(id).map(|(name, class)| (name.to_owned(), class.to_owned())),
            platforms: platforms.map(|name| name.trim().to_lowercase()).filter(|name| !name.is_empty()).collect(),
        }
    }

    pub fn names(&self, test: &str) -> bool {
        test == self.id
            || self.name_and_class.as_ref().is_some_and(|(name, class)| {
                test.contains(name.as_str()) && name_and_class(test) == (name.as_str(), Some(class.as_str()))
            })
    }

    /// Whether the issue quotes a failure's error: all the words of its first line, numbers aside.
    pub fn quotes(&self, failure: &Failure) -> bool {
        let error = failure.message.as_deref().and_then(|message| message.lines().next()).unwrap_or(&failure.text);
        let quoted: FxHashSet<&str> = words(&self.body).chain(words(&self.id)).collect();
        steady_words(error).all(|word| quoted.contains(word))
    }

    pub fn applies_to(&self, key: &JobKey) -> bool {
        let job = key.to_string().to_lowercase();
        let words: Vec<&str> = words(&job).collect();
        let is_named = |name: &str| {
            words.iter().any(|word| *word == name || word.trim_end_matches(|c: char| c.is_ascii_digit()) == name)
                || (name.contains(|c: char| !c.is_alphanumeric()) && job.contains(name))
        };
        self.platforms.is_empty()
            || self.platforms.iter().any(|platform| match platform.as_str() {
                "mac" | "macos" | "osx" | "darwin" => ["mac", "macos", "osx", "darwin"].into_iter().any(is_named),
                "win" | "windows" => ["win", "windows"].into_iter().any(is_named),
                "linux" => ["linux", "ubuntu", "debian"].into_iter().any(is_named),
                other => is_named(other),
            })
    }
}

/// `name (module.Class)`, or `name (module.Class.name)` as newer Pythons print it.
fn unittest_form(id: &str) -> Option<(&str, &str)> {
    let (name, place) = id.strip_suffix(')')?.split_once(" (")?;
    let class = place.rsplit('.').find(|part| *part != name)?;
    (!name.contains(' ') && !place.contains(' ')).then_some((name, class))
}

/// The last part of a test's id and the part before it, whichever runner wrote the id.
pub fn name_and_class(test: &str) -> (&str, Option<&str>) {
    if let Some((name, class)) = unittest_form(test) {
        return (name, Some(class));
    }
    let separator = ["::", " › ", " > ", "#", "."].into_iter().find(|separator| test.contains(separator));
    let Some((place, name)) = separator.and_then(|separator| test.rsplit_once(separator)) else {
        return (test, None);
    };
    (name.trim_end_matches("()"), place.rsplit([':', '.', ' ', '\\']).next())
}
