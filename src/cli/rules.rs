//! `triager rules check` and `triager rules try`.

use anyhow::{Context, Result};
use serde_json::json;

use super::args::Format;
use super::output;
use super::setup::Setup;
use crate::report::{count, printable};
use crate::scan::TrialPattern;
use crate::store::Store;

const LINES_SHOWN_PER_LOG: usize = 3;

pub fn check(setup: &Setup) -> Result<u8> {
    let (settings, mut checked) = (&setup.settings, setup.settings.scanner.check_examples());
    let mut scanners = std::collections::HashSet::from([settings.scanner.hash()]);
    for section in settings.sections.iter().filter(|section| scanners.insert(section.scanner.hash())) {
        checked.errors.extend(section.scanner.check_examples().errors.into_iter().map(|mut error| {
            error.message += &format!(" (in the section for {})", section.pattern);
            error
        }));
    }
    let text = if setup.format == Format::Json {
        let errors: Vec<_> =
            checked.errors.iter().map(|it| json!({ "rule": it.rule, "message": it.message })).collect();
        output::json_line(
            &json!({ "schema": 1, "rules": checked.rules, "examples": checked.examples, "errors": errors }),
        )?
    } else {
        let faults: String =
            checked.errors.iter().map(|it| printable(&format!("{}: {}", it.rule, it.message), 1_000) + "\n").collect();
        format!(
            "{faults}{}, {}, {}.\n",
            count(checked.rules, "rule"),
            count(checked.examples, "example"),
            count(checked.errors.len(), "fault")
        )
    };
    output::print(&text)?;
    Ok(u8::from(!checked.errors.is_empty()))
}

pub fn try_pattern(setup: &Setup, pattern: &str) -> Result<()> {
    let probe = TrialPattern::new(pattern).context("that is not a regular expression")?;
    let store = Store::open_read_only(setup.db())?;
    let logs = store.logs().all(setup.repo_in(&store)?)?;
    let mut matched = 0;
    for entry in &logs {
        let Some(log) = store.logs().get(entry.failed_job)? else { continue };
        let lines = probe.matches(log.unpack())?;
        if lines.is_empty() {
            continue;
        }
        matched += 1;
        output::print(&if setup.format == Format::Json {
            let lines: Vec<_> = lines.iter().map(|(line, text)| json!({ "line": line, "text": text })).collect();
            output::json_line(
                &json!({ "schema": 1, "job": entry.job, "name": entry.key.to_string(), "sha": entry.sha, "lines": lines }),
            )?
        } else {
            let shown = lines
                .iter()
                .take(LINES_SHOWN_PER_LOG)
                .map(|(line, text)| format!("  line {line}: {}\n", printable(text, 200)));
            let name = printable(&entry.key.to_string(), 200);
            format!(
                "{name}, job {} on {}: {}\n{}",
                entry.job,
                entry.sha.short(),
                count(lines.len(), "line"),
                shown.collect::<String>()
            )
        })?;
    }
    if setup.format != Format::Json {
        output::print(&format!("It matches in {matched} of {}.\n", count(logs.len(), "stored log")))?;
    }
    Ok(())
}
