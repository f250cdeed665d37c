//! The pull request comment, and the same report for a terminal.

use askama::Template;
use sha2::{Digest as _, Sha256};

use super::view::{Detail, View};
use super::{Markup, count};
use crate::config::Config;
use crate::model::{Evidence, State, Status};
use crate::query::Judgement;

/// Under GitHub's limits for a comment and for a check's summary, in characters and in bytes.
const MAX_BYTES: usize = 60_000;
const MARKER: &str = "<!-- triager:report ";

/// From most to least. What goes first is the excused failures' detail; the author's own failures go last.
const DETAILS: [Detail; 7] = [
    Detail { own_entries: 100, excused_entries: 100, excerpts: 10, per_entry: 10 },
    Detail { own_entries: 100, excused_entries: 10, excerpts: 5, per_entry: 4 },
    Detail { own_entries: 100, excused_entries: 0, excerpts: 1, per_entry: 1 },
    Detail { own_entries: 60, excused_entries: 0, excerpts: 1, per_entry: 1 },
    Detail { own_entries: 30, excused_entries: 0, excerpts: 1, per_entry: 1 },
    Detail { own_entries: 8, excused_entries: 0, excerpts: 0, per_entry: 1 },
    Detail { own_entries: 1, excused_entries: 0, excerpts: 0, per_entry: 1 },
];

/// What a comment says, without what merely drifts. It rides in the comment, so it outlives the database.
#[derive(Clone, Debug, PartialEq)]
pub struct Digest(pub String);

impl Digest {
    /// The digest of a comment that is one of the bot's reports. Only the last line counts: a log may quote a marker.
    pub fn of_comment(body: &str) -> Option<Self> {
        let marker = body.trim_end().lines().next_back()?;
        Some(Self(marker.strip_prefix(MARKER)?.strip_suffix(" -->")?.to_owned()))
    }

    /// Whether the two differ in more than the number of jobs running.
    pub fn differs_in_substance(&self, other: &Self) -> bool {
        self.substance() != other.substance()
    }

    pub fn substance(&self) -> &str {
        self.0.split('-').next().unwrap_or_default()
    }
}

pub struct Comment {
    pub body: String,
    pub digest: Digest,
}

#[derive(Template)]
#[template(path = "comment.md", escape = "none")]
struct CommentTemplate<'a> {
    view: &'a View<'a>,
    links: Vec<String>,
    config: &'a Config,
}

#[derive(Template)]
#[template(path = "terminal.txt")]
struct TerminalTemplate<'a> {
    m: Markup,
    view: &'a View<'a>,
    judgement: &'a Judgement,
}

pub fn terminal(judgement: &Judgement, config: &Config) -> askama::Result<String> {
    let view = View::new(judgement, config, Markup::Terminal, Detail::ALL)?;
    Ok(TerminalTemplate { m: Markup::Terminal, view: &view, judgement }.render()? + "\n")
}

pub fn comment(judgement: &Judgement, config: &Config) -> askama::Result<Comment> {
    let render = |judgement: &Judgement, detail| {
        let view = View::new(judgement, config, Markup::Markdown, detail)?;
        CommentTemplate { view: &view, links: links(judgement, config), config }.render()
    };
    let mut fitting = DETAILS
        .into_iter()
        .map(|detail| Ok((render(judgement, detail)?, detail)))
        .filter(|it: &askama::Result<(String, _)>| !it.as_ref().is_ok_and(|(text, _)| text.len() > MAX_BYTES));
    let headline = || Ok((super::phrases::headline(&judgement.verdict, true)?, DETAILS[DETAILS.len() - 1]));
    let (text, detail) = fitting.next().unwrap_or_else(headline)?;
    let substance = Sha256::digest(render(&without_drift(judgement), detail)?);
    let digest = Digest(format!("{}-{}", hex::encode(&substance[..8]), judgement.verdict.count(State::Pending)));
    Ok(Comment { body: format!("{text}\n\n{MARKER}{} -->\n", digest.0), digest })
}

/// The judgement without the counts and examples that move as history grows.
fn without_drift(judgement: &Judgement) -> Judgement {
    let mut verdict = judgement.verdict.clone();
    let mut seen_running = false;
    verdict.jobs.retain(|job| job.job.state != State::Pending || !std::mem::replace(&mut seen_running, true));
    for job in &mut verdict.jobs {
        job.evidence.retain(|evidence| {
            !matches!(
                evidence,
                Evidence::FlakeRate { .. }
                    | Evidence::Steadiness { .. }
                    | Evidence::FailsForOthers { .. }
                    | Evidence::AbsentForOthers { .. }
                    | Evidence::AbsentElsewhere { .. }
                    | Evidence::HappensToOthers { .. }
                    | Evidence::FailedSince { .. }
                    | Evidence::Flaked { .. }
                    | Evidence::Outage { .. }
                    | Evidence::Learned { .. }
            )
        });
    }
    let queue = judgement.queue.as_ref().map(|queue| Box::new(without_drift(queue)));
    Judgement { facts: judgement.facts.clone(), verdict, queue }
}

/// The address of a pull request's page, where the config gives one.
pub fn page_url(judgement: &Judgement, config: &Config) -> Option<String> {
    let pr = judgement.facts.change.as_ref()?.pull.number;
    Some(format!("{}/{}/pull/{pr}", config.web.public_url.as_ref()?.as_str(), judgement.facts.repo.name))
}

fn links(judgement: &Judgement, config: &Config) -> Vec<String> {
    let (m, facts) = (Markup::Markdown, &judgement.facts);
    let Some(pr) = facts.change.as_ref().map(|change| change.pull.number.to_string()) else { return Vec::new() };
    let fill = |text: &str| text.replace("{pr}", &pr).replace("{sha}", facts.sha.as_str());
    let configured = config.comment.links.iter().map(|link| m.link(m.configured(&fill(&link.title)), &fill(&link.url)));
    page_url(judgement, config).map(|url| m.link("Full report", &url)).into_iter().chain(configured).collect()
}
