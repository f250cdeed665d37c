//! Finds out what has changed in a repository, from a few lists, so that nothing else need be asked for.

use anyhow::Result;

use super::Collector;
use crate::github::{IssueInfo, PullInfo, RunFilter, RunInfo};
use crate::model::{AsOf, Head, Issue, Pull, Span, Time};
use crate::sanitize::clean_text;
use crate::store::Watch;

/// Lists are read this far behind their cursors, for clocks that differ and records that appear late.
pub const OVERLAP: Span = Span::MINUTE.times(10);

impl Collector<'_> {
    pub async fn poll_pulls(&self) -> Result<()> {
        let now = self.now();
        let changed = match self.store.state().get::<Time>(self.id, "pulls_read")? {
            Some(cursor) => self.api.pulls_changed_since(cursor - OVERLAP).await?,
            None => {
                let mut open = self.api.open_pulls().await?;
                // Asking now is what makes the next cycle's question free.
                open.extend(self.api.pulls_changed_since(now).await?);
                open
            }
        };
        self.store.atomically(|| {
            for info in &changed {
                let is_forgotten = info.pull.closed_at.is_some_and(|closed| closed < self.horizon());
                if !is_forgotten || self.store.watches().get(self.id, info.pull.number)?.is_some() {
                    self.note_pull(info)?;
                }
            }
            self.store.state().set(self.id, "pulls_read", &now)
        })
    }

    /// Records a pull request as it is now, and marks it due if anything about it has changed.
    pub fn note_pull(&self, info: &PullInfo) -> Result<()> {
        let (store, id, number) = (self.store, self.id, info.pull.number);
        store.atomically(|| {
            let known = store.pulls().get(id, number, AsOf::Latest)?;
            let pull =
                Pull { title: clean_text(&info.pull.title), body: clean_text(&info.pull.body), ..info.pull.clone() };
            let edited = known.as_ref().is_none_or(|known| *known != Pull { at: known.at, ..pull.clone() });
            if edited {
                let at = known
                    .as_ref()
                    .map_or(info.created_at.min(self.now()), |known| self.now().max(known.at.unwrap_or_default()));
                store.pulls().save(id, &Pull { at: Some(at), ..pull })?;
            }
            if info.pull.closed_at.is_some() {
                return store.watches().remove(id, number);
            }

            let newest = store.pulls().newest_head(id, number, false, AsOf::Latest)?;
            if newest.as_ref().is_none_or(|head| head.sha != info.head) {
                let at = info.updated_at.min(self.now());
                let at = newest.map_or(at, |head| at.max(head.at + Span(1)));
                store.pulls().save_head(
                    id,
                    &Head { pr: number, sha: info.head.clone(), at, base: None, files: None, patch: None },
                    false,
                )?;
                store.fetches().note_stale(id, &info.head)?;
            }
            let before = store.watches().get(id, number)?;
            let mut watch = before.clone().unwrap_or_else(|| Watch::new(number, info.head.clone()));
            if watch.head != info.head {
                watch = Watch {
                    comment: watch.comment,
                    may_have_duplicate: watch.may_have_duplicate,
                    ..Watch::new(number, info.head.clone())
                };
            }
            watch.detailed &= known.is_some_and(|known| known.target == info.pull.target);
            watch.due |= edited;
            watch.seen_at = watch.seen_at.max(info.updated_at);
            if before.as_ref() == Some(&watch) { Ok(()) } else { store.watches().save(id, &watch) }
        })
    }

    /// New runs show in the list by creation; a re-run of an older one shows only while it is queued or running.
    pub async fn poll_runs(&self) -> Result<()> {
        let now = self.now();
        let earliest = now - self.config.comment.active_for;
        let cursor = self
            .store
            .state()
            .get::<Time>(self.id, "runs_read")?
            .map_or(earliest, |cursor| earliest.max(cursor - OVERLAP));
        let mut runs = Vec::new();
        for filter in [RunFilter::Since(cursor), RunFilter::Status("in_progress"), RunFilter::Status("queued")] {
            runs.extend(
                self.if_allowed(super::commit::ACTIONS, self.api.recent_runs(filter)).await?.unwrap_or_default(),
            );
        }
        self.store.atomically(|| {
            runs.iter().try_for_each(|run| self.note_run(run))?;
            self.store.state().set(self.id, "runs_read", &now)
        })
    }

    /// Marks a run's commit as behind if the run has moved. Runs are joined to pull requests by commit alone.
    pub fn note_run(&self, info: &RunInfo) -> Result<()> {
        let (store, id, sha) = (self.store, self.id, &info.run.sha);
        if store.jobs().run_version(id, sha, info.run.id)? == Some((info.attempt, info.updated_at))
            && info.run.conclusion.is_some()
        {
            return Ok(());
        }
        let mut pulls = store.pulls().with_head(id, sha)?;
        if let Some((pr, base)) = info.queue_entry().filter(|_| pulls.is_empty() && !info.fork) {
            let files = store.pulls().newest_head(id, pr, false, AsOf::Latest)?.and_then(|head| head.files);
            store.pulls().save_head(
                id,
                &Head { pr, sha: sha.clone(), at: info.run.at, base: Some(base), files, patch: None },
                true,
            )?;
            pulls.push(pr);
        }
        if !pulls.is_empty() || store.commits().get(id, sha, None)?.is_some() {
            store.fetches().note_stale(id, sha)?;
        }
        for pr in pulls {
            if let Some(watch) =
                store.watches().get(id, pr)?.filter(|it| it.head == *sha || info.queue_entry().is_some())
            {
                store.watches().save(id, &Watch { due: true, seen_at: watch.seen_at.max(info.updated_at), ..watch })?;
            }
        }
        Ok(())
    }

    pub async fn poll_issues(&self) -> Result<()> {
        let (now, labels) = (self.now(), self.config.verdicts.labels.watched());
        let cursor =
            self.store.state().get::<(Time, [String; 4])>(self.id, "issues_read")?.filter(|(_, read)| *read == labels);
        let read = async {
            let mut changed = Vec::new();
            for label in labels.iter().filter(|_| cursor.is_none()) {
                changed.extend(self.api.labelled_issues(label, now - self.config.verdicts.window).await?);
            }
            changed
                .extend(self.api.issues_changed_since(cursor.as_ref().map_or(now, |(read, _)| *read - OVERLAP)).await?);
            Ok(changed)
        };
        let Some(changed) = self.if_allowed("reading issues", read).await? else { return Ok(()) };
        let mut rights = std::collections::HashMap::new();
        for info in changed {
            self.note_issue(info, &mut rights).await?;
        }
        self.end_vanished_incidents().await?;
        self.store.state().set(self.id, "issues_read", &(now, labels))
    }

    /// An issue that was deleted or transferred is in no list of changes, and would block merges for ever.
    async fn end_vanished_incidents(&self) -> Result<()> {
        let label = &self.config.verdicts.labels.incident;
        let mut incidents = self.store.issues().open(self.id)?;
        incidents.retain(|issue| issue.labels.iter().any(|it| it.eq_ignore_ascii_case(label)));
        if incidents.is_empty() {
            return Ok(());
        }
        let open = self.api.open_issues(label).await?;
        for issue in incidents.into_iter().filter(|issue| open.iter().all(|it| it.issue.number != issue.number)) {
            let at = Some(self.now().max(issue.at.unwrap_or_default() + Span(1)));
            self.store.issues().save(self.id, &Issue { at, closed_at: at, ..issue })?;
        }
        Ok(())
    }

    async fn note_issue(&self, info: IssueInfo, rights: &mut std::collections::HashMap<String, bool>) -> Result<()> {
        let watched = self.config.verdicts.labels.watched();
        let mut issue =
            Issue { title: clean_text(&info.issue.title), body: clean_text(&info.issue.body), ..info.issue };
        let Some(known) = self.store.issues().get(self.id, issue.number)? else {
            let counts = issue.labels.iter().any(|label| watched.iter().any(|it| it.eq_ignore_ascii_case(label)));
            // When it was labelled is not known, so a replay gives it no credit for the time before its last change.
            issue.at = Some(if issue.closed_at.is_some() { issue.opened_at } else { info.updated_at.min(self.now()) });
            return if counts { self.store.issues().save(self.id, &issue) } else { Ok(()) };
        };
        (issue.at, issue.author_can_write) = (known.at, known.author_can_write);
        if issue == known {
            return Ok(());
        }
        // Rights matter only once the text differs from what was labelled.
        if let Some(author) = info.author.filter(|_| (&issue.title, &issue.body) != (&known.title, &known.body)) {
            if !rights.contains_key(&author) {
                let asked = self.if_allowed("asking who has write access", self.api.can_write(&author)).await?;
                rights.insert(author.clone(), asked.unwrap_or(false));
            }
            issue.author_can_write = rights[&author];
        }
        issue.at = Some(self.now().max(known.at.unwrap_or_default() + Span(1)));
        self.store.issues().save(self.id, &issue)
    }
}
