//! The title and the body of the issue that the bot keeps for one flake.

use askama::Template;

use super::flakes::duration;
use super::{Markup, count, failure, percent, printable};
use crate::config::Config;
use crate::health::{FlakeDetail, Lull};
use crate::model::{Failure, Family, FlakeMarker, Repo, stable_hash};

/// With its prefix and backticks, within GitHub's 256.
const MAX_TITLE_CHARS: usize = 180;
const MAX_JOBS: usize = 5;
const MAX_RUNS: usize = 10;

#[derive(Template)]
#[template(path = "flake_issue.md", escape = "none")]
pub struct IssueText<'a> {
    pub repo: &'a Repo,
    pub config: &'a Config,
    pub detail: &'a FlakeDetail,
    /// From CODEOWNERS.
    pub owners: &'a [String],
    /// What shows that it has gone, if the issue is being closed.
    pub gone: Option<Lull>,
}

#[derive(Template)]
#[template(path = "flake_issue_first.md", escape = "none")]
struct FirstText<'a> {
    failure: &'a Failure,
    config: &'a Config,
}

pub fn title(failure: &Failure) -> String {
    let (kind, name) = failure.test.as_ref().map_or(("failure", &failure.text), |test| ("test", test));
    format!("Flaky {kind}: {}", Markup::Markdown.code(printable(&name.trim().replace('`', "'"), MAX_TITLE_CHARS)))
}

/// For an issue that is filed on command. The next cycle adds the figures.
pub fn first_body(failure: &Failure, config: &Config) -> askama::Result<String> {
    let (family, test) = (failure.family, FlakeMarker::test_key(failure.test.as_deref(), &failure.text));
    let marker = FlakeMarker { family, test, resolved: false, reopened: None, digest: Family::default() };
    Ok(format!("{}\n\n{marker}\n", FirstText { failure, config }.render()?))
}

impl IssueText<'_> {
    pub fn body(&self, marker: &FlakeMarker) -> askama::Result<String> {
        Ok(format!("{}\n\n{marker}\n", self.render()?))
    }

    /// It leaves out the count of runs, which would have the issue edited in every cycle.
    pub fn digest(&self) -> Family {
        let flake = &self.detail.flake;
        let said =
            format!("{:?}", (flake.failures, flake.pulls, flake.last_seen, flake.quarantined_since, self.owners));
        Family(stable_hash(0, [said.as_str(), self.page().as_deref().unwrap_or_default()]))
    }

    fn page(&self) -> Option<String> {
        let site = self.config.web.public_url.as_ref()?.as_str();
        Some(format!("{site}/{}/flake/{}", self.repo.name, self.detail.flake.family))
    }

    /// Users and teams are mentioned. Anything else, such as an e-mail address, stays text.
    fn mentions(&self) -> String {
        let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-_/.".contains(c));
        let mention = |owner: &String| match owner.strip_prefix('@').filter(|name| is_name(name)) {
            Some(_) => owner.clone(),
            None => Markup::Markdown.code(owner),
        };
        self.owners.iter().map(mention).collect::<Vec<_>>().join(", ")
    }
}
