//! `triager flakes`.

use std::num::NonZeroUsize;

use anyhow::Result;

use super::args::Format;
use super::output;
use super::setup::Setup;
use crate::query::rollup;
use crate::report::flakes;
use crate::store::Slice;

pub fn flakes(setup: &Setup, limit: NonZeroUsize) -> Result<()> {
    let store = setup.read_store()?;
    let id = setup.repo_in(&store)?;
    let ranking = store.read_transaction(|| rollup::flakes_now(&store, id, &setup.settings, setup.clock.now()))?;
    let (repo, labels) = (store.repos().get(id)?, &setup.settings.config.verdicts.labels);
    let list = flakes::List { repo: &repo, labels, ranking: &ranking, slice: Slice { skip: 0, most: limit.get() } };
    output::print(&match setup.format {
        Format::Json => output::json_line(&list.json())?,
        format => list.text(format.markup()),
    })
}
