//! Reads a config file and reports its faults with their positions.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::sections::{self, fill_in};
use super::{Config, RepoPattern};
use crate::model::{Policy, RepoName};
use crate::sanitize::clean_text;
use crate::scan::{RuleConfig, RuleError, Scanner};

pub const DEFAULTS: &str = include_str!("../../config/default.toml");
const MAX_BYTES: u64 = 4 << 20;

/// A config with its rules compiled.
#[derive(Clone)]
pub struct Settings {
    pub config: Config,
    pub scanner: Arc<Scanner>,
    /// The most specific first.
    pub sections: Arc<[RepoSection]>,
}

/// The settings of the repositories that one pattern matches.
#[derive(Clone)]
pub struct RepoSection {
    pub pattern: RepoPattern,
    pub scanner: Arc<Scanner>,
    config: Config,
    /// Only if the section says so itself, since `--post` stands in for the rest of the file.
    post: Option<bool>,
}

/// The part of a config that verdicts depend on, as a history file carries it.
#[derive(serde::Serialize)]
struct Judging<'a> {
    verdicts: &'a Policy,
    rules: &'a RuleConfig,
}

impl Settings {
    pub fn load(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| {
                let mut decoded = DecodeReaderBytesBuilder::new().strip_bom(true).build(file.take(MAX_BYTES + 1));
                decoded.read_to_end(&mut bytes)
            })
            .with_context(|| format!("cannot read the config file {name}"))?;
        ensure!(bytes.len() as u64 <= MAX_BYTES, "{name} is larger than the limit of 4 MiB for a config file");
        // A comment saved in a legacy encoding is no reason to refuse the file.
        let mut settings = Self::parse(&String::from_utf8_lossy(&bytes), &name)?;
        // A service's working directory is rarely where its config is.
        let key = &mut settings.config.github.private_key;
        *key = key.take().map(|key| path.parent().unwrap_or(path).join(key));
        Ok(settings)
    }

    /// `name` stands for the text in error messages.
    pub fn parse(text: &str, name: &str) -> Result<Self> {
        let mut table = DeTable::parse(text).map_err(|error| located(name, text, &error))?;
        let own = sections::take(table.get_mut())
            .map_err(|fault| anyhow!(describe(name, text, Some(fault.span), &fault.message)))?;
        fill_in(table.get_mut(), DeTable::parse(DEFAULTS)?.into_inner());
        let mut compiler = Compiler { name, text, scanners: Vec::new() };
        let (config, scanner) = compiler.compile(table.clone())?;
        let section = |(pattern, mut own): (RepoPattern, _)| {
            let own_table: &mut DeTable = Spanned::get_mut(&mut own);
            let sets_post = own_table.contains_key("post");
            fill_in(own_table, table.get_ref().clone());
            let (config, scanner) = compiler.compile(own)?;
            Ok(RepoSection { pattern, scanner, post: sets_post.then_some(config.post), config })
        };
        Ok(Self { config, scanner, sections: own.into_iter().map(section).collect::<Result<_>>()? })
    }

    /// Returns whether any repository would have been written to.
    pub fn forbid_posting(&mut self) -> bool {
        let would_post = self.config.post || self.sections.iter().any(|section| section.post == Some(true));
        self.config.post = false;
        self.sections =
            self.sections.iter().map(|section| RepoSection { post: Some(false), ..section.clone() }).collect();
        would_post
    }

    /// Whether some repository would send a message to the chat's webhook.
    pub fn posts_to_webhook(&self) -> bool {
        let sends = |config: &Config, post: bool| post && (config.notices.webhook || config.notices.digest);
        sends(&self.config, self.config.post)
            || self.sections.iter().any(|section| sends(&section.config, section.post.unwrap_or(self.config.post)))
    }

    pub fn for_repo(&self, name: &RepoName) -> Self {
        self.for_names(std::slice::from_ref(name))
    }

    /// One repository's settings: these, under its section if it has one. `names` are its present name and then its
    /// former ones, since a rename changes no setting.
    pub fn for_names(&self, names: &[RepoName]) -> Self {
        let own = |name| self.sections.iter().find(|section| section.pattern.matches(name));
        let Some(section) = names.iter().filter_map(own).min_by_key(|section| Reverse(section.pattern.specificity()))
        else {
            return Self { sections: Arc::default(), ..self.clone() };
        };
        // Flags may have changed what concerns the whole process.
        let Config { repos, post, db, server, ci, mut github, mut poll, web, .. } = self.config.clone();
        github.unused_sources.clone_from(&section.config.github.unused_sources);
        poll.junit_artifacts.clone_from(&section.config.poll.junit_artifacts);
        poll.ignored_checks.clone_from(&section.config.poll.ignored_checks);
        let post = section.post.unwrap_or(post);
        let config = Config { repos, post, db, server, ci, github, poll, web, ..section.config.clone() };
        Self { config, scanner: section.scanner.clone(), sections: Arc::default() }
    }

    /// The rules and the labels, as a config file. A client needs them to read a log as the daemon does.
    pub fn reading_text(&self) -> Result<String> {
        let rules = toml::to_string(&BTreeMap::from([("rules", &self.config.rules)]))?;
        let labels = BTreeMap::from([("labels", &self.config.verdicts.labels)]);
        Ok(toml::to_string(&BTreeMap::from([("verdicts", labels)]))? + &rules)
    }

    /// The keys that verdicts depend on, as a config file.
    pub fn judging_text(&self) -> Result<String> {
        Ok(toml::to_string(&Judging { verdicts: &self.config.verdicts, rules: &self.config.rules })?)
    }

    /// Takes over from `other` the keys that verdicts depend on, and no others.
    pub fn judge_like(&mut self, other: Self) {
        self.config.verdicts = other.config.verdicts;
        self.config.rules = other.config.rules;
        self.scanner = other.scanner;
    }
}

/// Turns the tables of one file into configs. Those with the same rules share a scanner.
struct Compiler<'a> {
    name: &'a str,
    text: &'a str,
    scanners: Vec<(RuleConfig, Arc<Scanner>)>,
}

impl Compiler<'_> {
    fn compile(&mut self, table: Spanned<DeTable<'_>>) -> Result<(Config, Arc<Scanner>)> {
        let (name, text, rule_spans) = (self.name, self.text, added_rule_spans(table.get_ref()));
        let config = Config::deserialize(toml::de::Deserializer::from(table)).map_err(|it| located(name, text, &it))?;
        if let Some((_, scanner)) = self.scanners.iter().find(|(rules, _)| *rules == config.rules) {
            return Ok((config, scanner.clone()));
        }
        let scanner = Arc::new(Scanner::new(&config.rules).map_err(|errors| {
            let locate = |error: &RuleError| {
                let span = match error.add_index {
                    Some(index) => rule_spans.get(index).cloned(),
                    None => text.find(&error.rule).map(|at| at..at),
                };
                describe(name, text, span, &format!("rule `{}`: {}", error.rule, error.message))
            };
            anyhow!(errors.iter().map(locate).collect::<Vec<_>>().join("\n"))
        })?);
        self.scanners.push((config.rules.clone(), scanner.clone()));
        Ok((config, scanner))
    }
}

fn located(name: &str, text: &str, error: &toml::de::Error) -> anyhow::Error {
    anyhow!(describe(name, text, error.span(), error.message()))
}

/// Where each of the user's rules is: its pattern, if it has one.
fn added_rule_spans(table: &DeTable<'_>) -> Vec<Range<usize>> {
    let added = table.get("rules").and_then(|rules| rules.get_ref().get("add")?.get_ref().as_array());
    let place = |rule: &Spanned<DeValue<'_>>| rule.get_ref().get("pattern").map_or(rule.span(), Spanned::span);
    added.map(|rules| rules.iter().map(place).collect()).unwrap_or_default()
}

fn describe(name: &str, text: &str, span: Option<Range<usize>>, message: &str) -> String {
    let place = span.and_then(|span| text.get(..span.start)).map(|before| {
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        format!(":{}:{column}", before.matches('\n').count() + 1)
    });
    clean_text(&format!("{name}{}: {}", place.unwrap_or_default(), message.trim_end()))
}
