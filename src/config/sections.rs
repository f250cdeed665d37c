//! The `[repo."OWNER/REPO"]` sections of a config file, each of which lies over the rest of the file.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::repos::RepoPattern;

/// What a section may set. The rest concerns the whole process.
const KEYS: [&str; 12] = [
    "post",
    "verdicts",
    "comment",
    "check",
    "retry",
    "commands",
    "notices",
    "flakes",
    "rules",
    "poll.junit_artifacts",
    "poll.ignored_checks",
    "github.unused_sources",
];

const MAX_SECTIONS: usize = 1_000;

pub struct ConfigFault {
    pub span: Range<usize>,
    pub message: String,
}

/// Takes the sections out of a file. The most specific comes first, and each is filled in from those whose patterns
/// cover it.
pub fn take<'a>(file: &mut DeTable<'a>) -> Result<Vec<(RepoPattern, Spanned<DeTable<'a>>)>, ConfigFault> {
    let Some(all) = file.remove("repo") else { return Ok(Vec::new()) };
    let mut sections: Vec<(RepoPattern, Spanned<DeTable>)> = Vec::new();
    let mut seen = HashSet::new();
    for (name, section) in table(all)?.into_inner() {
        let fault = |message| ConfigFault { span: name.span(), message };
        let (pattern, section) = (name.get_ref().parse::<RepoPattern>().map_err(fault)?, table(section)?);
        if sections.len() == MAX_SECTIONS {
            return Err(fault(format!("there may be {MAX_SECTIONS} sections; a pattern can stand for many")));
        }
        if !seen.insert(pattern.to_string().to_lowercase()) {
            return Err(fault(format!("there are two sections for {pattern}")));
        }
        check_keys(section.get_ref(), "")?;
        sections.push((pattern, section));
    }
    sections.sort_by_key(|(pattern, section)| (Reverse(pattern.specificity()), section.span().start));
    let patterns: Vec<_> = sections.iter().filter(|(pattern, _)| pattern.named().is_none()).cloned().collect();
    for (pattern, section) in &mut sections {
        for (_, wider) in patterns.iter().filter(|(other, _)| other.matches(pattern)) {
            fill_in(section.get_mut(), wider.get_ref().clone());
        }
    }
    Ok(sections)
}

fn table(value: Spanned<DeValue<'_>>) -> Result<Spanned<DeTable<'_>>, ConfigFault> {
    let span = value.span();
    match value.into_inner() {
        DeValue::Table(table) => Ok(Spanned::new(span, table)),
        _ => Err(ConfigFault { span, message: r#"expected a section like [repo."OWNER/REPO"]"#.to_owned() }),
    }
}

fn check_keys(table: &DeTable<'_>, prefix: &str) -> Result<(), ConfigFault> {
    for (key, value) in table {
        let path = format!("{prefix}{}", key.get_ref());
        match value.get_ref() {
            _ if KEYS.contains(&path.as_str()) => {}
            DeValue::Table(inner) => check_keys(inner, &format!("{path}."))?,
            _ => {
                let message = format!("`{path}` cannot be set for one repository; these can: {}", KEYS.join(", "));
                return Err(ConfigFault { span: key.span(), message });
            }
        }
    }
    Ok(())
}

/// Adds the defaults that `table` lacks. The user's values keep their positions.
pub fn fill_in<'a>(table: &mut DeTable<'a>, defaults: DeTable<'a>) {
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
