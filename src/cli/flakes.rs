//! `triager flakes`.

use std::num::NonZeroUsize;

use anyhow::Result;

use super::args::Format;
use super::output;
use super::setup::Setup;
use crate::report::flakes;
use crate::rollup;
use crate::store::Slice;

pub fn flakes(setup: &Setup, limit: NonZeroUsize) -> Result<()> {
    let store = setup.read_store()?;
    let id = setup.repo_in(&store)?;
    let ranking = store.reading(|| rollup::flakes_now(&store, id, &setup.settings, setup.clock.now()))?;
    let (repo, labels) = (store.repo(id)?, &setup.settings.config.verdicts.labels);
    let list = flakes::List { repo: &repo, labels, ranking: &ranking, slice: Slice { skip: 0, most: limit.get() } };
    output::print(&match setup.format {
        Format::Json => output::json_line(&list.json())?,
        format => list.text(format.markup()),
    })
}
