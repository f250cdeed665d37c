//! Reads a config file and reports its faults with their positions.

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

use super::Config;
use crate::model::Policy;
use crate::sanitize::clean_text;
use crate::scan::{RuleConfig, RuleError, Scanner};

pub const DEFAULTS: &str = include_str!("../../config/default.toml");
const MAX_BYTES: u64 = 4 << 20;

/// A config with its rules compiled.
#[derive(Clone)]
pub struct Settings {
    pub config: Config,
    pub scanner: Arc<Scanner>,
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
        let located = |error: toml::de::Error| anyhow!(describe(name, text, error.span(), error.message()));
        let mut table = DeTable::parse(text).map_err(located)?;
        let rule_spans = added_rule_spans(table.get_ref());
        fill_in(table.get_mut(), DeTable::parse(DEFAULTS)?.into_inner());
        let config = Config::deserialize(toml::de::Deserializer::from(table)).map_err(located)?;
        let scanner = Scanner::new(&config.rules).map_err(|errors| {
            let locate = |error: &RuleError| {
                let span = match error.add_index {
                    Some(index) => rule_spans.get(index).cloned(),
                    None => text.find(&error.rule).map(|at| at..at),
                };
                describe(name, text, span, &format!("rule `{}`: {}", error.rule, error.message))
            };
            anyhow!(errors.iter().map(locate).collect::<Vec<_>>().join("\n"))
        })?;
        Ok(Self { config, scanner: Arc::new(scanner) })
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

/// Adds the defaults that `table` lacks. The user's values keep their positions.
fn fill_in<'a>(table: &mut DeTable<'a>, defaults: DeTable<'a>) {
    for (key, default) in defaults {
        match (table.get_mut(key.get_ref().as_ref()).map(Spanned::get_mut), default) {
            (None, default) => drop(table.insert(key, default)),
            (Some(DeValue::Table(own)), default) => {
                if let DeValue::Table(inner) = default.into_inner() {
                    fill_in(own, inner);
                }
            }
            (Some(_), _) => {}
        }
    }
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
