//! What needs a person now in one repository: open breakages, and then the costliest flakes without an owner.

use anyhow::Result;
use askama::Template;

use super::branch::status_badge;
use super::breakages::BreakageCard;
use crate::health::{self, Flake};
use crate::query::branch::{self, BranchHealth, Stretch};
use crate::query::{flakes, rollup};
use crate::report::Markup;
use crate::report::branch::headline;
use crate::web::context::RepoContext;
use crate::web::words;

const MAX_BREAKAGES: usize = 3;
const MAX_FLAKES: usize = 5;

#[derive(Template)]
#[template(path = "pages/attention.html")]
pub struct Attention<'a> {
    v: &'a RepoContext<'a>,
    /// Of the default branch.
    health: Option<BranchHealth>,
    /// Each with its issue's number.
    flakes: Vec<(Flake, Option<u32>)>,
}

impl<'a> Attention<'a> {
    pub fn new(v: &'a RepoContext) -> Result<Self> {
        let (at, issues) = (v.present()?, flakes::issues(v.store, v.id)?);
        let ranked = rollup::stored_flakes(v.store, v.id)?.map(|ranking| ranking.items).unwrap_or_default();
        let without_owner = ranked.into_iter().filter_map(|flake| {
            let issue = issues.iter().find(|issue| issue.family == flake.family);
            health::needs_an_owner(&flake, issue, at).then(|| (flake, issue.map(|issue| issue.number)))
        });
        Ok(Self {
            v,
            flakes: without_owner.take(MAX_FLAKES).collect(),
            health: branch::health(&mut v.reader()?, Stretch::open_on(&v.repo.default_branch), at)?,
        })
    }

    pub fn is_broken(&self) -> bool {
        self.health.as_ref().is_some_and(|health| health.open().next().is_some())
    }
}
