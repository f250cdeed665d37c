//! What the bot's own check says about a verdict.

use crate::config::{CheckMode, Config};
use crate::github::{Annotation, CheckRun, CheckState};
use crate::model::{Class, Decision, Hold};
use crate::query::Judgement;
use crate::report::{self, Comment, phrases};

const CHECK_TEXT_BYTES: usize = 65_000;

pub fn check_run(config: &Config, judgement: &Judgement, comment: &Comment, pr: u32) -> anyhow::Result<CheckRun> {
    let (facts, verdict) = (&judgement.facts, &judgement.verdict);
    let state = match (config.check.mode, verdict.decision) {
        (_, Decision::Allow) => CheckState::Success,
        (CheckMode::Gating, Decision::Block) => CheckState::Failure,
        (CheckMode::Gating, Decision::Wait) if verdict.holds.contains(&Hold::Running) => CheckState::Running,
        (CheckMode::Gating, Decision::Wait) => CheckState::Waiting,
        _ => CheckState::Neutral,
    };
    let real = verdict.failed().flat_map(|job| &job.failures).filter(|(_, reason)| reason.class() == Class::Real);
    let changed = facts.change.as_ref().and_then(|change| change.head.files.as_deref()).unwrap_or_default();
    let mut annotations: Vec<Annotation> = Vec::new();
    for (failure, _) in real {
        let place = failure.repository_path(changed).zip(failure.file_line);
        let annotation = place.map(|(path, line)| Annotation {
            path: path.to_owned(),
            line: line.max(1),
            message: failure.text.clone(),
        });
        if let Some(annotation) = annotation.filter(|annotation| !annotations.contains(annotation)) {
            annotations.push(annotation);
        }
    }
    Ok(CheckRun {
        name: config.check.name.clone(),
        sha: facts.sha.clone(),
        digest: format!("{}-{state:?}-{}", comment.digest.substance(), verdict.decision.name()),
        state,
        url: report::page_url(judgement, config).unwrap_or_else(|| facts.repo.url(format_args!("pull/{pr}"))),
        title: phrases::headline(verdict, true)?,
        summary: comment.body.clone(),
        text: report::json::fenced(judgement, CHECK_TEXT_BYTES)?,
        annotations,
    })
}
