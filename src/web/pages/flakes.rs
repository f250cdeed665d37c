//! The flakes worth fixing, from the stored roll-up.

use askama::Template;

use crate::health::Flake;
use crate::query::{Ranking, rollup};
use crate::report::Markup;
use crate::report::flakes::List;
use crate::web::chart::Trend;
use crate::web::context::RepoContext;
use crate::web::links::Tab;
use crate::web::paging::{Pager, Paging};
use crate::web::response::{Answer, Outcome};
use crate::web::words;

const PER_PAGE: usize = 25;
const PER_JSON_PAGE: usize = 100;

#[derive(Template)]
#[template(path = "pages/flakes.html")]
struct Flakes<'a> {
    v: &'a RepoContext<'a>,
    list: List<'a>,
    pager: Pager,
}

impl Flakes<'_> {
    fn trend(&self, flake: &Flake) -> Trend {
        Trend::new(&flake.trend, self.list.ranking.until)
    }
}

/// Until the first cycle has ended, an empty window.
fn ranking(v: &RepoContext) -> anyhow::Result<Ranking<Flake>> {
    let nothing = || Ranking { from: v.now, until: v.now, total: 0, items: Vec::new() };
    Ok(rollup::stored_flakes(v.store, v.id)?.unwrap_or_else(nothing))
}

fn list<'a>(v: &'a RepoContext, ranking: &'a Ranking<Flake>, paging: &Paging) -> List<'a> {
    List { repo: &v.repo, labels: &v.settings.config.verdicts.labels, ranking, slice: paging.slice() }
}

pub fn page(v: &RepoContext) -> Outcome {
    let (ranking, paging) = (ranking(v)?, Paging::new(v.params, PER_PAGE));
    let flakes = Flakes { v, list: list(v, &ranking, &paging), pager: paging.pager(ranking.items.len()) };
    Answer::page("Flakes", Tab::Flakes, &flakes)
}

pub fn json(v: &RepoContext) -> Outcome {
    Answer::json(&list(v, &ranking(v)?, &Paging::new(v.params, PER_JSON_PAGE)).json())
}
