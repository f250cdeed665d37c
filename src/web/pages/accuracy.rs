//! How often the verdicts were right, from the stored roll-up, and where people overrode them.

use askama::Template;

use crate::model::{Action, ActionKind, Reason};
use crate::query::accuracy::Accuracy;
use crate::query::rollup;
use crate::report::phrases;
use crate::web::chart::Shares;
use crate::web::context::RepoContext;
use crate::web::links::Tab;
use crate::web::paging::{Pager, Paging};
use crate::web::response::{Answer, Outcome};
use crate::web::words::{self, Badge};

const OVERRIDES_PER_PAGE: usize = 30;

#[derive(Template)]
#[template(path = "pages/accuracy.html")]
struct AccuracyPage<'a> {
    v: &'a RepoContext<'a>,
    accuracy: Accuracy,
    chart: Option<Shares>,
    overrides: Vec<Action>,
    pager: Pager,
}

pub fn page(v: &RepoContext) -> Outcome {
    let accuracy = rollup::stored_accuracy(v.store, v.id)?.unwrap_or_default();
    let (overrides, pager) =
        Paging::new(v.params, OVERRIDES_PER_PAGE).fetch(|slice| v.store.pulls().overrides(v.id, slice))?;
    let chart = Shares::new(&accuracy.days);
    Answer::page("Accuracy", Tab::Accuracy, &AccuracyPage { v, accuracy, chart, overrides, pager })
}
