//! The title and the body of a pull request that reverts another.

use askama::Template;

use super::addresses::breakages_url;
use super::{Markup, notices, printable};
use crate::config::Config;
use crate::health::Breakage;
use crate::model::{Pull, Repo};

const MAX_TITLE_CHARS: usize = 200;

#[derive(Template)]
#[template(path = "revert.md", escape = "none")]
pub struct Text<'a> {
    pub repo: &'a Repo,
    pub config: &'a Config,
    pub pull: &'a Pull,
    pub by: &'a str,
    pub reason: &'a str,
    /// The open one of which it is a suspect.
    pub breakage: Option<&'a Breakage>,
}

/// The last line of the body, by which the revert of `pr` is found again.
pub fn marker(pr: u32) -> String {
    format!("<!-- triager:revert {pr} -->")
}

impl Text<'_> {
    pub fn title(&self) -> String {
        format!("Revert \"{}\"", printable(&self.pull.title, MAX_TITLE_CHARS))
    }

    pub fn body(&self) -> askama::Result<String> {
        Ok(format!("{}\n\n{}\n", self.render()?.trim(), marker(self.pull.number)))
    }

    /// To its page, or else to its job.
    fn link(&self, breakage: &Breakage) -> String {
        let page = breakages_url(self.config, &self.repo.name, &breakage.first_bad.sha);
        let url = page.or_else(|| breakage.jobs.first()?.url.clone());
        Markup::Markdown.link(Markup::Markdown.code(notices::name(breakage)), url.as_ref())
    }
}
