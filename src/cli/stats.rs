//! `triager stats`.

use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::Result;

use super::args::Format;
use super::setup::Setup;
use super::{files, output};
use crate::query::{self, replay};
use crate::{health, report};

pub fn stats(mut setup: Setup, history: Option<&Path>, weeks: Option<NonZeroUsize>, limit: NonZeroUsize) -> Result<()> {
    let (store, id) = files::file_or_database(&mut setup, history)?;
    let bar = output::progress_bar("Replaying");
    let stats = store.read_transaction(|| {
        let progress = |done, total| output::advance(&bar, done, total);
        let replayed = replay::so_far(&store, id, &setup.settings, usize::MAX, &progress)?;
        let facts = query::stats::facts(&store, id, &replayed, store.repos().present(id, setup.clock.now())?)?;
        Ok(health::stats(&facts, weeks.map_or(usize::MAX, NonZeroUsize::get)))
    })?;
    bar.finish_and_clear();
    let repo = store.repos().get(id)?;
    output::print(&match setup.format {
        Format::Json => output::json_line(&report::stats::json(&repo, &stats))?,
        format => report::stats::text(format.markup(), &repo, &stats, limit.get())?,
    })
}
