//! What `triager run` says of a command that failed: in the log, as annotations and in the step's summary.

use askama::Template;

use super::{Markup, count, one_line, phrases, printable};
use crate::model::{Obstacle, RUN_PREFIX, Repo, RunAlone, Standing, WrappedFailure, WrappedOutcome, set_aside_line};

/// GitHub keeps no more warnings of one step.
const MOST_ANNOTATIONS: usize = 10;
/// Of the failures that keep a command red.
const MOST_LISTED: usize = 20;
const LONGEST_LINE: usize = 2_000;

#[derive(Template)]
#[template(path = "phrases/standing.txt")]
struct StandingPhrase<'a> {
    m: Markup,
    repo: &'a Repo,
    failure: &'a WrappedFailure,
}

fn standing(m: Markup, outcome: &WrappedOutcome, failure: &WrappedFailure) -> askama::Result<String> {
    one_line(&StandingPhrase { m, repo: &outcome.repo, failure })
}

/// One of its own lines. GitHub's runner obeys `##[` anywhere in a line, and `::` at its start.
pub fn line(text: &str) -> String {
    format!("{RUN_PREFIX}{}\n", printable(text, LONGEST_LINE).replace("##[", "## ["))
}

pub fn stays_red(code: i32, why: &str) -> String {
    line(&format!("exit code {code} stands: {why}."))
}

/// `code` is the command's.
pub fn log(outcome: &WrappedOutcome, code: i32) -> askama::Result<String> {
    let (m, is_green, mut text) = (Markup::Terminal, outcome.is_green(), String::new());
    let mut failures: Vec<&WrappedFailure> = outcome.failures.iter().collect();
    failures.sort_by_key(|it| it.is_set_aside());
    for failure in failures.iter().take(if is_green { usize::MAX } else { MOST_LISTED }) {
        let name = m.code(&failure.name);
        let name = if is_green { set_aside_line(&name, failure.family) } else { name };
        text += &line(&format!("{name}: {}", standing(m, outcome, failure)?));
    }
    let standing = failures.iter().filter(|it| !it.is_set_aside()).count();
    let why = match &outcome.obstacle {
        _ if is_green => {
            return Ok(
                text + &line(&format!("exit code {code} becomes 0: the run is complete, and nothing else failed."))
            );
        }
        _ if standing > 0 => format!("{} of {} cannot be set aside", standing, count(failures.len(), "failure")),
        Some(Obstacle::Shortfall(shortfall)) => {
            format!("the run is not proven complete, since {}", phrases::shortfall(m, shortfall)?)
        }
        Some(Obstacle::UnknownChange) => "what the change edits is not known. On GitHub Actions pass GITHUB_TOKEN; \
            elsewhere name the change with --pr or --branch"
            .to_owned(),
        Some(Obstacle::WorkflowEdited) => "the change edits the workflows, so nothing is set aside".to_owned(),
        None => "the output names no failure".to_owned(),
    };
    Ok(text + &stays_red(code, &why))
}

/// Workflow commands, for a command that is let pass.
pub fn annotations(outcome: &WrappedOutcome) -> askama::Result<String> {
    let annotation = |failure: &WrappedFailure| {
        let m = Markup::Terminal;
        let text = format!("{}: {}", m.code(&failure.name), standing(m, outcome, failure)?);
        Ok(format!("::warning title=Set aside by triager::{}\n", text.replace('%', "%25")))
    };
    outcome.failures.iter().take(MOST_ANNOTATIONS).map(annotation).collect()
}

/// Markdown, for a command that is let pass.
pub fn summary(outcome: &WrappedOutcome) -> askama::Result<String> {
    let m = Markup::Markdown;
    let item = |it: &WrappedFailure| Ok(format!("- {}: {}\n", m.code(&it.name), standing(m, outcome, it)?));
    let items: String = outcome.failures.iter().map(item).collect::<askama::Result<_>>()?;
    Ok(format!("\n### triager set aside {}\n\n{items}\n", count(outcome.failures.len(), "failure")))
}
