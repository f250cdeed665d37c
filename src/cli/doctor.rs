//! `triager doctor`: checks everything that the daemon will need, and says how to mend what is wrong.
//! It changes nothing, here or on GitHub.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::args::{Common, Format};
use super::output;
use super::setup::{Setup, runtime, secret};
use crate::bot::discovery;
use crate::config::{CheckMode, Config};
use crate::github::Right;
use crate::model::{RepoName, Source, Span};
use crate::report::{count, printable};
use crate::store::Store;
use crate::sync::{self, Connection, Sighting};

/// A rough count of the requests for each run, and for each cycle whatever happens.
const REQUESTS_PER_RUN: i64 = 5;
const REQUESTS_PER_CYCLE: i64 = 30;
/// The busiest hour beside the day's average.
const PEAK: i64 = 3;
/// The room that the database must have to grow into.
const ROOM_BYTES: usize = 16 << 20;

/// Checking all of an organisation's would spend its quota.
const SAMPLED_REPOS: usize = 3;

#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
enum Grade {
    Ok,
    Note,
    Fail,
}

#[derive(Default)]
struct Findings(Vec<(Grade, String)>);

impl Findings {
    fn add(&mut self, grade: Grade, text: impl Into<String>) {
        self.0.push((grade, text.into()));
    }

    fn check<T>(&mut self, what: &str, result: Result<T>) -> Option<T> {
        result.inspect_err(|error| self.add(Grade::Fail, format!("{what}: {error:#}"))).ok()
    }
}

pub fn doctor(common: &Common) -> Result<u8> {
    let mut findings = Findings::default();
    if let Some(setup) = findings.check("config", Setup::new(common)) {
        findings.add(Grade::Ok, "config");
        check_here(&setup, &mut findings);
        let connect = || setup.connect_to(Store::scratch()?, setup.credentials()?);
        let (repos, connection) = (findings.check("repository", setup.repos()), findings.check("token", connect()));
        if let Some((repos, connection)) = repos.zip(connection) {
            let (runtime, config) = (runtime()?, Config { repos, ..setup.settings.config.clone() });
            let served = findings.check("repositories", runtime.block_on(discovery::served(&connection, &config)));
            let (mut names, named) = (served.unwrap_or_default(), config.named_repos().count());
            if names.len() > named + SAMPLED_REPOS {
                let all = names.len();
                findings.add(Grade::Ok, format!("{all} repositories are served; of those that patterns found, the {SAMPLED_REPOS} last pushed to are checked"));
                names.truncate(named + SAMPLED_REPOS);
            }
            for name in &names {
                let checked = runtime.block_on(check_repo(&setup, &connection, name, &mut findings));
                findings.check(name.as_str(), checked);
            }
        }
    }
    for (grade, text) in &findings.0 {
        let word: &str = grade.into();
        output::print(&match common.format {
            Format::Json => output::json_line(&json!({ "schema": 1, "grade": word, "text": text }))?,
            _ => {
                let lines: Vec<String> = text.lines().map(|line| printable(line, 2_000)).collect();
                format!("{word:<5} {}\n", lines.join("\n      "))
            }
        })?;
    }
    Ok(u8::from(findings.0.iter().any(|(grade, _)| *grade == Grade::Fail)))
}

fn check_here(setup: &Setup, findings: &mut Findings) {
    let rules = setup.settings.scanner.check_examples();
    for error in &rules.errors {
        findings.add(Grade::Fail, format!("rule {}: {}. Mend its pattern or its example.", error.rule, error.message));
    }
    if rules.errors.is_empty() {
        findings.add(Grade::Ok, format!("{} match their examples", count(rules.rules, "rule")));
    }
    for waiver in setup.settings.config.verdicts.waivers.iter().filter(|waiver| waiver.until.end() < setup.clock.now())
    {
        findings.add(Grade::Note, format!("the waiver for {} has expired; remove it", waiver.job));
    }
    for name in setup.settings.config.ci.iter().filter_map(|entry| entry.token_env.as_ref()) {
        if secret(name).is_none() {
            findings.add(Grade::Fail, format!("{name}, which `token_env` names, is not set"));
        }
    }
    let (db, name) = (setup.db(), setup.db().display());
    if db.exists()
        && findings.check("database", Store::open_read_only(db).and_then(|store| store.check_pages())).is_none()
    {
        return;
    }
    match (try_writing_beside(db), db.exists()) {
        (Ok(()), true) => findings.add(Grade::Ok, format!("database {name}")),
        (Ok(()), false) => findings.add(Grade::Ok, format!("database {name} will be created on first use")),
        (Err(error), _) if error.kind() == std::io::ErrorKind::NotFound => {
            findings
                .add(Grade::Fail, format!("database {name} cannot be created; make its folder, or pass another --db"));
        }
        (Err(error), _) => {
            let mend = "Free some space on its disk, or pass another --db.";
            findings.add(
                Grade::Fail,
                format!("database {name} has no room to grow by {} MiB: {error}. {mend}", ROOM_BYTES >> 20),
            );
        }
    }
}

/// Writing is the only test that also meets quotas and read-only disks. The bytes are random, since a disk may compress.
fn try_writing_beside(db: &Path) -> std::io::Result<()> {
    let db = db.canonicalize().or_else(|_| std::path::absolute(db))?;
    let (mut file, mut bytes) = (tempfile::tempfile_in(db.parent().unwrap_or(&db))?, vec![0; ROOM_BYTES]);
    fastrand::fill(&mut bytes);
    file.write_all(&bytes).and_then(|()| file.sync_all())
}

/// Each right that the config calls for: its name on GitHub, what needs it, and how bad it is to lack it.
fn rights(config: &Config) -> Vec<(Right, &'static str, &'static str, Grade)> {
    let (commands, checks) = (config.commands.enabled, config.check.mode != CheckMode::Off);
    let uses = |source| config.github.uses(source);
    let all = [
        (true, Right::ReadPulls, "Pull requests: read", "everything", Grade::Fail),
        (true, Right::ReadContents, "Contents: read", "finding the base", Grade::Fail),
        (true, Right::ReadActions, "Actions: read", "jobs and logs", Grade::Fail),
        (
            uses(Source::CheckRuns),
            Right::ReadChecks,
            "Checks: read",
            r#"any `allow`, or list "check_runs" in github.unused_sources"#,
            Grade::Fail,
        ),
        (
            uses(Source::Statuses),
            Right::ReadStatuses,
            "Commit statuses: read",
            r#"any `allow`, or list "statuses" in github.unused_sources"#,
            Grade::Fail,
        ),
        (
            uses(Source::BranchRules),
            Right::ReadRules,
            "Metadata: read, for branch rules",
            r#"any `allow`, or list "branch_rules" in github.unused_sources"#,
            Grade::Fail,
        ),
        (
            uses(Source::Issues),
            Right::ReadIssues,
            "Issues: read",
            r#"any `allow`, or list "issues" in github.unused_sources"#,
            Grade::Fail,
        ),
        (
            true,
            Right::WriteComments,
            "Pull requests: write",
            "--post",
            if config.post { Grade::Fail } else { Grade::Note },
        ),
        (
            commands,
            Right::AskRights,
            "Metadata: read, with push access",
            "commands that need write access",
            Grade::Note,
        ),
        (
            commands || config.retry.auto || config.retry.narrow,
            Right::Rerun,
            "Actions: write",
            "retries",
            if config.retry.auto || config.retry.narrow { Grade::Fail } else { Grade::Note },
        ),
        (config.flakes.file_issues, Right::WriteIssues, "Issues: write", "flakes.file_issues", Grade::Fail),
        (checks, Right::WriteChecks, "Checks: write", "the check run (without it, a commit status)", Grade::Note),
        (checks, Right::WriteStatuses, "Commit statuses: write", "the commit status", Grade::Note),
        (commands && config.commands.merge, Right::Merge, "Contents: write", "/triager merge", Grade::Fail),
        (commands && config.commands.rebase, Right::Merge, "Contents: write", "/triager rebase", Grade::Fail),
        (commands && config.commands.revert, Right::Merge, "Contents: write", "/triager revert", Grade::Fail),
    ];
    all.into_iter().filter(|it| it.0).map(|(_, right, name, feature, grade)| (right, name, feature, grade)).collect()
}

async fn check_repo(setup: &Setup, connection: &Connection, name: &RepoName, findings: &mut Findings) -> Result<()> {
    let c = setup.sync_context(connection, name).await?;
    findings.add(Grade::Ok, format!("{name}: signed in as {}", c.api.login().await?));
    if !name.is(c.repo.name.as_str()) {
        findings.add(Grade::Note, format!("{name} is now called {}; update `repos`", c.repo.name));
    }
    for (right, permission, feature, grade) in rights(c.config()) {
        match c.api.has_right(right, &c.repo.default_branch).await? {
            Some(true) => findings.add(Grade::Ok, format!("{name}: {permission}")),
            Some(false) => {
                findings.add(grade, format!("{name}: the token lacks \"{permission}\". Grant it for {feature}."))
            }
            None => findings.add(
                Grade::Note,
                format!("{name}: GitHub does not tell whether the token has \"{permission}\", needed for {feature}"),
            ),
        }
    }
    match c.api.sample_log().await {
        Ok(Some(bytes)) => findings.add(Grade::Ok, format!("{name}: downloaded a log of {bytes} bytes")),
        Ok(None) => findings.add(Grade::Note, format!("{name}: no recent job has a log, so downloading one was not tried")),
        Err(error) => findings.add(
            Grade::Fail,
            format!("{name}: cannot download a log: {error}. Logs come from another host, which a firewall must let through."),
        ),
    }
    for sighting in findings.check("other CI systems", sync::survey_ci(&c).await).unwrap_or_default() {
        let (grade, text) = match sighting {
            Sighting::Configured { title, trouble: None } => (Grade::Ok, format!("read a build from {title}")),
            Sighting::Configured { trouble: Some(cause), .. } => {
                (Grade::Fail, format!("{cause}. Check its [[ci]] entry."))
            }
            Sighting::Unconfigured { title, lines } => (
                Grade::Note,
                format!(
                    "{title} reports here, and its logs are not read. Check these lines and add them:\n{}",
                    lines.trim_end()
                ),
            ),
        };
        findings.add(grade, format!("{name}: {text}"));
    }
    let runs = c.api.count_runs(c.now() - Span::DAY).await?;
    let needed = runs * REQUESTS_PER_RUN * PEAK / 24
        + REQUESTS_PER_CYCLE * Span::HOUR.0 / c.config().poll.interval.0.0.max(Span::MINUTE.0);
    let Some(quota) = c.api.quota() else {
        findings.add(Grade::Ok, format!("{name}: the server sets no quota"));
        return Ok(());
    };
    let ours = (quota.limit as f64 * (1.0 - c.config().github.quota_reserve.0)) as i64;
    let sums = format!(
        "{name}: {runs} runs in the last day need about {needed} requests in a busy hour, and the quota allows {ours}"
    );
    match needed <= ours {
        true => findings.add(Grade::Ok, sums),
        false => findings.add(Grade::Fail, format!("{sums}. Sign in as a GitHub App, whose quota is larger.")),
    }
    Ok(())
}
