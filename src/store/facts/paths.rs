//! Finds a failure's files among the repository's, where its log did not show in which folder the tool ran.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;

use super::Reader;
use crate::model::{Facts, FailedJob, Failure, is_end_of_path};
use crate::scan;

/// Failures further down a job's list are not shown with their place.
const MOST_FAILURES: usize = 50;

impl Reader<'_> {
    pub(super) fn find_files(&self, facts: &Facts, failed: &mut FailedJob) -> Result<()> {
        if !self.store.files().listed(self.id)?.is_some_and(|(at, has_any)| has_any && at <= facts.at) {
            return Ok(());
        }
        let changed = facts.change.as_ref().and_then(|change| change.head.files.as_deref()).unwrap_or_default();
        for failure in Arc::make_mut(&mut failed.scan).failures.iter_mut().take(MOST_FAILURES) {
            self.find_file(failure, changed)?;
            if let Some(frame) = failure.frames.first_mut().filter(|frame| !frame.is_from_root) {
                let in_folder = failure.folder.as_ref().map(|folder| format!("{folder}/{}", frame.file));
                let found = in_folder.map(|path| self.only_file(&path, changed)).transpose()?.flatten();
                if let Some(path) = found.or(self.only_file(&frame.file, changed)?) {
                    (frame.file, frame.is_from_root) = (path, true);
                }
            }
        }
        Ok(())
    }

    fn find_file(&self, failure: &mut Failure, changed: &[String]) -> Result<()> {
        let Some(printed) = failure.file.clone().filter(|_| !failure.is_from_root) else { return Ok(()) };
        // A frame may give the package that the file's name lacks.
        let fuller = failure.frames.iter().map(|frame| &frame.file).find(|file| is_end_of_path(&printed, file));
        match self.only_file(fuller.unwrap_or(&printed), changed)? {
            Some(path) => scan::place_at(failure, path),
            None => failure.is_untraceable = true,
        }
        Ok(())
    }

    /// Either path may be the longer: tools print paths from a package, or from a container's root.
    fn only_file(&self, printed: &str, changed: &[String]) -> Result<Option<String>> {
        let printed = printed.trim_start_matches("../").trim_start_matches("./");
        let all = self.store.files().namesakes(self.id, printed)?.into_iter().chain(changed.iter().cloned());
        let fits =
            |path: &String| is_end_of_path(printed, path) || (path.contains('/') && is_end_of_path(path, printed));
        let mut found: BTreeSet<String> = all.filter(fits).collect();
        // With no sign of another folder, a tool ran at the root.
        Ok(found.take(printed).or_else(|| found.pop_first().filter(|_| found.is_empty())))
    }
}
