//! How often the verdicts were right, from the stored roll-up, and where people overrode them.

use askama::Template;

use crate::judge::accuracy::Accuracy;
use crate::model::{Action, Deed};
use crate::report::phrases;
use crate::rollup;
use crate::web::answer::{Answer, Outcome};
use crate::web::chart::Shares;
use crate::web::links::Tab;
use crate::web::paging::{Pager, Paging};
use crate::web::visit::Visit;
use crate::web::words::{self, Badge};

const OVERRIDES_PER_PAGE: usize = 30;

#[derive(Template)]
#[template(path = "pages/accuracy.html")]
struct AccuracyPage<'a> {
    v: &'a Visit<'a>,
    accuracy: Accuracy,
    chart: Option<Shares>,
    overrides: Vec<Action>,
    pager: Pager,
}

pub fn page(v: &Visit) -> Outcome {
    let accuracy = rollup::stored_accuracy(v.store, v.id)?.unwrap_or_default();
    let (overrides, pager) = Paging::new(v.asked, OVERRIDES_PER_PAGE).fetch(|slice| v.store.overrides(v.id, slice))?;
    let chart = Shares::new(&accuracy.days);
    Answer::page("Accuracy", Tab::Accuracy, &AccuracyPage { v, accuracy, chart, overrides, pager })
}
