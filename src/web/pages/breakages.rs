//! One breakage as a card, and the page of the breakages that a commit has.

use askama::Template;

use crate::health::{Breakage, End};
use crate::model::Commit;
use crate::query::branch;
use crate::report::Markup;
use crate::report::branch::BreakageText;
use crate::web::context::RepoContext;
use crate::web::links::Tab;
use crate::web::response::{Answer, Outcome, PageError};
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
}

#[derive(Template)]
#[template(path = "pages/breakages.html")]
struct Breakages<'a> {
    v: &'a RepoContext<'a>,
    commit: &'a Commit,
    cards: Vec<BreakageCard<'a>>,
}

pub fn page(v: &RepoContext) -> Outcome {
    let sha = v.sha()?;
    let on_default = v.store.commits().get(v.id, &sha, Some(&v.repo.default_branch))?;
    let Some(commit) = on_default.map_or_else(|| v.store.commits().get(v.id, &sha, None), |it| Ok(Some(it)))? else {
        return Err(PageError::NotFound(format!("Commit {} is on no branch that is watched.", v.params.quoted("sha"))));
    };
    let mut reader = v.reader()?;
    let health = branch::breakages_on(&mut reader, &commit, v.present()?)?;
    let tip = reader.branch_line(&commit.branch, None, 1)?;
    let is_at_tip = health.as_ref().and_then(|it| it.tip()).map(|it| &it.sha) == tip.first();
    let cards = health.iter().flat_map(|it| &it.breakages).map(|it| BreakageCard::new(v, it, is_at_tip));
    let cards = cards.collect::<askama::Result<_>>()?;
    Answer::page(format!("Breakages on {}", sha.short()), Tab::Branch, &Breakages { v, commit: &commit, cards })
}
