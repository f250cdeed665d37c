//! `triager flakes`.

use std::num::NonZeroUsize;

use anyhow::Result;

use super::args::Format;
use super::output;
use super::setup::Setup;
use crate::query;
use crate::report::flakes;
use crate::store::Slice;

pub fn flakes(setup: &Setup, limit: NonZeroUsize) -> Result<()> {
    let (store, id, settings) = setup.read_repo()?;
    // An imported history keeps its flakes however old it is.
    let until = store.repos().present(id, setup.clock.now())?;
    let ranking = store.read_transaction(|| query::flakes::rank(&store, id, &settings, until))?;
    let (repo, labels) = (store.repos().get(id)?, &settings.config.verdicts.labels);
    let (issues, as_of) = (query::flakes::issues(&store, id)?, query::flakes::as_of(&store, id, until)?);
    let slice = Slice { skip: 0, most: limit.get() };
    let list = flakes::List { repo: &repo, labels, ranking: &ranking, slice, issues, as_of };
    output::print(&match setup.format {
        Format::Json => output::json_line(&list.json())?,
        format => list.text(format.markup())?,
    })
}
