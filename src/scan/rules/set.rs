//! The rules in force: the built-in files with a user's changes, in the order in which they are tried.

use std::sync::{LazyLock, OnceLock};

use serde::Deserialize;
use wildmatch::WildMatch;

use super::spec::{RuleConfig, RuleError, RuleKind, RuleSpec};
use crate::pattern::{Pattern, Prefilter};
use crate::sanitize::secrets;
use crate::scan::text::network;
use crate::scan::text::signature;
use crate::scan::text::window::REACH;

/// Raise this whenever a change of code can change a signature, so that stored logs are scanned again.
const VERSION: u32 = 8;

macro_rules! rule_files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../config/rules/", $name, ".toml")))),*] };
}

/// Within a kind, earlier files win, so the rules for no tool in particular come last.
const FILES: [(&str, &str); 15] = rule_files!(
    "ci",
    "infra",
    "python",
    "rust",
    "go",
    "javascript",
    "jvm",
    "dotnet",
    "native",
    "ruby",
    "php",
    "scripting",
    "audit",
    "tools",
    "fallback"
);
const GROUP_NAMES: [&str; 25] = [
    "harmless",
    "nested",
    "target",
    "folder",
    "left",
    "root",
    "bystander",
    "not_failed",
    "test",
    "suite",
    "scope",
    "package",
    "file",
    "line",
    "column",
    "message",
    "cause",
    "source",
    "tests",
    "count",
    "part",
    "flaky",
    "retried",
    "attempt",
    "runs",
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RuleFile {
    rule: Vec<RuleSpec>,
}

static BUILT_IN: LazyLock<Result<Vec<RuleSpec>, RuleError>> = LazyLock::new(|| {
    let mut specs = Vec::new();
    for (name, text) in FILES {
        let fault = |error| RuleError { rule: format!("{name}.toml"), add_index: None, message: format!("{error}") };
        specs.extend(toml::from_str::<RuleFile>(text).map_err(fault)?.rule);
    }
    specs.sort_by_key(|spec| spec.kind);
    Ok(specs)
});

pub struct Rule {
    pub spec: RuleSpec,
    pub add_index: Option<usize>,
    pub pattern: Pattern,
    pub unless: Option<Pattern>,
    pub next: Option<Pattern>,
    pub previous: Option<Pattern>,
    pub command: Option<Pattern>,
    pub heading: Option<Pattern>,
    pub name_until: Option<Pattern>,
    pub until: Option<Pattern>,
    pub detail: Option<Pattern>,
    only_for: Vec<WildMatch>,
    not_for: Vec<WildMatch>,
}

impl Rule {
    fn new(spec: &RuleSpec, add_index: Option<usize>, config: &RuleConfig) -> Self {
        let pattern = |source: &String| Pattern::new(source, add_index.is_some());
        let disabled = config.disable_for.iter().filter(|entry| entry.rules.contains(&spec.id));
        let mut not_for: Vec<_> = disabled.flat_map(|entry| &entry.jobs).map(|glob| WildMatch::new(glob)).collect();
        if add_index.is_none() {
            let overrides = config.add.iter().filter(|added| added.id == spec.id);
            not_for.extend(overrides.flat_map(|added| &added.jobs).map(|glob| WildMatch::new(glob)));
        }
        Self {
            add_index,
            pattern: pattern(&spec.pattern),
            unless: spec.unless.as_ref().map(pattern),
            next: spec.next.as_ref().map(pattern),
            previous: spec.previous.as_ref().map(pattern),
            command: spec.command.as_ref().map(pattern),
            heading: spec.heading.as_ref().map(pattern),
            name_until: spec.name_until.as_ref().map(pattern),
            until: spec.until.as_ref().map(pattern),
            detail: spec.detail.as_ref().map(pattern),
            only_for: spec.jobs.iter().map(|glob| WildMatch::new(glob)).collect(),
            not_for,
            spec: spec.clone(),
        }
    }

    /// A glob may name the job with or without its workflow.
    #[inline]
    pub fn applies_to(&self, job: Option<&str>) -> bool {
        if job.is_none() || (self.only_for.is_empty() && self.not_for.is_empty()) {
            return self.only_for.is_empty();
        }
        let names_job = |globs: &[WildMatch]| {
            let names = job.into_iter().chain(job.and_then(|job| Some(job.split_once(" / ")?.1)));
            !globs.is_empty() && names.into_iter().any(|name| globs.iter().any(|glob| glob.matches(name)))
        };
        (self.only_for.is_empty() || names_job(&self.only_for)) && !names_job(&self.not_for)
    }

    fn ignores_by_opening(&self) -> bool {
        self.spec.kind == RuleKind::Ignore && self.spec.pattern.starts_with('^')
    }

    pub fn is_users_excuse(&self) -> bool {
        self.add_index.is_some() && matches!(self.spec.kind, RuleKind::Flaky | RuleKind::Infra)
    }

    /// Whether the rule takes a text that stands alone.
    pub fn matches(&self, text: &str) -> bool {
        self.pattern.is_match(text) && !self.unless.as_ref().is_some_and(|unless| unless.is_match(text))
    }

    pub fn error(&self, message: String) -> RuleError {
        RuleError { rule: self.spec.id.clone(), add_index: self.add_index, message }
    }

    /// Compiles every pattern, and lists what is wrong with the rule.
    pub fn faults(&self) -> Vec<RuleError> {
        let patterns = [
            ("pattern", Some(&self.pattern)),
            ("unless", self.unless.as_ref()),
            ("next", self.next.as_ref()),
            ("previous", self.previous.as_ref()),
            ("command", self.command.as_ref()),
            ("heading", self.heading.as_ref()),
            ("name_until", self.name_until.as_ref()),
            ("until", self.until.as_ref()),
            ("detail", self.detail.as_ref()),
        ];
        let mut faults = Vec::new();
        for (key, pattern) in patterns {
            match pattern.map(Pattern::validate) {
                Some(Err(error)) => faults.push(format!("`{key}` is not a valid pattern: {error}")),
                Some(Ok(names)) => {
                    let is_known = |name: &str| GROUP_NAMES.contains(&name.trim_end_matches(char::is_numeric));
                    faults.extend(names.iter().filter(|name| !is_known(name)).map(|name| {
                        format!("`{key}` has a group `{name}`; the known ones are {}", GROUP_NAMES.join(", "))
                    }));
                }
                None => {}
            }
        }
        let spec = &self.spec;
        let reads_block = spec.until.is_some() || spec.detail.is_some() || spec.message_rows > 0;
        let checks = [
            (spec.id.trim().is_empty(), "`id` is empty".to_owned()),
            (self.pattern.is_match(""), "`pattern` matches an empty line, so it says nothing".to_owned()),
            (spec.block > REACH, format!("`block` is more than {REACH}")),
            (reads_block && spec.block == 0, "`until`, `detail` and `message_rows` need a `block`".to_owned()),
        ];
        faults.extend(checks.into_iter().filter(|(is_faulty, _)| *is_faulty).map(|(_, fault)| fault));
        faults.into_iter().map(|message| self.error(message)).collect()
    }
}

#[derive(Default)]
pub struct RuleSet {
    pub rules: Vec<Rule>,
    pub hash: u64,
    /// The rule for a row that Actions marked as an error, where no other holds.
    pub flagged: Option<usize>,
    /// The rules that ignore a row for how it starts. Such rows are many, so only those that a rule takes are tested.
    pub ignores: Vec<usize>,
    prefilter: OnceLock<Prefilter>,
}

impl RuleSet {
    pub fn new(config: &RuleConfig) -> Result<Self, Vec<RuleError>> {
        let built_in = BUILT_IN.as_ref().map_err(|error| vec![error.clone()])?;
        let mut rules = Vec::new();
        let mut errors = Vec::new();
        for (index, spec) in config.add.iter().enumerate() {
            let rule = Rule::new(spec, Some(index), config);
            errors.extend(rule.faults());
            if config.add[..index].iter().any(|earlier| earlier.id == spec.id && earlier.jobs == spec.jobs) {
                errors.push(rule.error("an earlier rule has this id".to_owned()));
            }
            rules.push(rule);
        }
        for id in config.disable.iter().chain(config.disable_for.iter().flat_map(|entry| &entry.rules)) {
            if !built_in.iter().chain(&config.add).any(|spec| spec.id == *id) {
                let message = "cannot be disabled, because no rule has this id".to_owned();
                errors.push(RuleError { rule: id.clone(), add_index: None, message });
            }
        }
        if !errors.is_empty() {
            return Err(errors);
        }
        // A user's excuse waits for the rules that name tests, so that it can apply to a test as a whole.
        let is_new = |rule: &Rule| built_in.iter().all(|spec| spec.id != rule.spec.id);
        let mut excuses: Vec<_> = rules.extract_if(.., |rule| rule.is_users_excuse() && is_new(rule)).collect();
        for spec in built_in {
            if spec.kind > RuleKind::TestOutput {
                rules.append(&mut excuses);
            }
            // An override takes the built-in's place in the order, so that it shadows nothing new.
            let overrides: Vec<_> = rules.extract_if(.., |rule| rule.spec.id == spec.id).collect();
            let is_replaced = overrides.iter().any(|rule| rule.spec.jobs.is_empty());
            rules.extend(overrides);
            if !is_replaced {
                rules.push(Rule::new(spec, None, config));
            }
        }
        rules.retain(|rule| !config.disable.contains(&rule.spec.id));
        let flagged = rules.iter().position(|rule| rule.spec.id == "guess.error");
        let ignores = (0..rules.len()).filter(|&index| rules[index].ignores_by_opening()).collect();
        Ok(Self { rules, flagged, ignores, hash: hash(config), prefilter: OnceLock::new() })
    }

    /// What the prefilter numbers: the patterns of secrets, then those of the rules.
    #[cfg(test)]
    pub fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        secrets::PATTERNS.iter().chain(self.rules.iter().map(|rule| &rule.pattern))
    }

    pub fn prefilter(&self) -> &Prefilter {
        let keywords = |rule: &Rule| if rule.ignores_by_opening() { Some(Vec::new()) } else { rule.pattern.keywords() };
        let secrets = || secrets::PATTERNS.iter().map(Pattern::keywords);
        self.prefilter.get_or_init(|| Prefilter::new(secrets().chain(self.rules.iter().map(keywords))))
    }
}

fn hash(config: &RuleConfig) -> u64 {
    let mut config = config.clone();
    config.disable.sort();
    for spec in &mut config.add {
        (spec.matches, spec.rejects) = (Vec::new(), Vec::new());
    }
    let (version, config) = (VERSION.to_string(), serde_json::to_string(&config).unwrap_or_default());
    // A checkout on Windows may have changed the files' line endings.
    signature::digest(FILES.iter().flat_map(|(_, text)| text.lines()).chain([version.as_str(), config.as_str()]))
}

/// The rule that takes the blame off a failed test: a user's own, or one that says an outside host was unreachable.
pub fn excuse_for<'a>(rules: &'a RuleSet, text: &str, message: &[&str], job: Option<&str>) -> Option<&'a Rule> {
    let any = |test: &dyn Fn(&str) -> bool| message.iter().any(|row| test(row));
    let is_outside =
        any(&network::names_outside_host) && !any(&|row| network::is_assertion(row) || network::names_local_host(row));
    rules.rules.iter().filter(|rule| rule.applies_to(job)).find(|rule| match rule.spec.remote {
        true => is_outside && rule.spec.kind == RuleKind::Infra && any(&|row| rule.matches(row)),
        false => rule.is_users_excuse() && (rule.matches(text) || any(&|row| rule.matches(row))),
    })
}
