//! One breakage as a card, and the page of the breakages that a commit has.

use anyhow::Result;
use askama::Template;

use crate::health::{Breakage, End};
use crate::model::{Commit, Sha};
use crate::query::branch::{self, BranchHealth};
use crate::report::Markup;
use crate::report::branch::BreakageText;
use crate::store::{BRANCH_REACH, Reader};
use crate::web::context::RepoContext;
use crate::web::links::Tab;
use crate::web::response::{PageAnswer, PageError, PageResult};
use crate::web::words::{self, Badge};

/// Further suspects are folded away.
const OPEN_SUSPECTS: usize = 5;
const MAX_SUSPECTS: usize = 200;

#[derive(Template)]
#[template(path = "pages/breakage.html")]
pub struct BreakageCard<'a> {
    v: &'a RepoContext<'a>,
    badge: Badge,
    text: BreakageText<'a>,
    /// Markup.
    suspects: Vec<String>,
}

impl<'a> BreakageCard<'a> {
    /// Seen from an older commit than the tip, an open breakage may have ended since.
    pub fn new(v: &'a RepoContext, breakage: &'a Breakage, is_at_tip: bool) -> askama::Result<Self> {
        let badge = match breakage.end {
            Some(End::Fixed(_)) => Badge::new("good", "✓", "fixed"),
            Some(End::JobRemoved(_)) => Badge::new("idle", "–", "job removed"),
            None if !is_at_tip => Badge::new("bad", "✕", "failing then"),
            None if breakage.is_confirmed => Badge::new("bad", "✕", "still failing"),
            None => Badge::new("warn", "?", "failed once"),
        };
        let text = BreakageText { m: Markup::Html, repo: &v.repo, breakage };
        Ok(Self { v, badge, text, suspects: text.suspects(MAX_SUSPECTS)? })
    }

    /// A commit's place among the suspects, from 0, and how many there are.
    pub fn place_of(&self, sha: &Sha) -> Option<(usize, usize)> {
        let suspects = &self.text.breakage.suspects;
        Some((suspects.iter().position(|it| it.commit.sha == *sha)?, suspects.len()))
    }
}

pub fn cards<'a>(
    v: &'a RepoContext,
    reader: &Reader,
    health: Option<&'a BranchHealth>,
) -> Result<Vec<BreakageCard<'a>>> {
    let Some(health) = health else { return Ok(Vec::new()) };
    let is_at_tip = health.tip().map(|it| &it.sha) == reader.branch_line(&health.facts.branch, None, 1)?.first();
    health.breakages.iter().map(|it| Ok(BreakageCard::new(v, it, is_at_tip)?)).collect()
}

#[derive(Template)]
#[template(path = "pages/breakages.html")]
struct Breakages<'a> {
    v: &'a RepoContext<'a>,
    commit: &'a Commit,
    cards: Vec<BreakageCard<'a>>,
}

pub fn page(v: &RepoContext) -> PageResult {
    let sha = v.sha()?;
    let on_default = v.store.commits().get(v.id, &sha, Some(&v.repo.default_branch))?;
    let Some(commit) = on_default.map_or_else(|| v.store.commits().get(v.id, &sha, None), |it| Ok(Some(it)))? else {
        return Err(PageError::NotFound(format!("Commit {} is on no branch that is watched.", v.params.quoted("sha"))));
    };
    let mut reader = v.reader()?;
    let health = branch::breakages_on(&mut reader, &commit, BRANCH_REACH, v.present()?)?;
    let cards = cards(v, &reader, health.as_ref())?;
    PageAnswer::page(format!("Breakages on {}", sha.short()), Tab::Branch, &Breakages { v, commit: &commit, cards })
}
