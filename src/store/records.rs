//! Writes what was observed. Every write can be repeated without changing anything.

use anyhow::{Context, Result};
use rusqlite::{Row, params};
use serde::{Deserialize, Serialize};

use super::columns::{Json, LaneId, ShaId};
use super::{RepoId, Store, TroubleId};
use crate::model::{Action, Artifact, Commit, Conclusion, Head, Issue, Job, Lane, Pull, Repo, RepoName};
use crate::model::{RequiredChecks, Run, Sha, State, Time, landing, shards};
use crate::sanitize::clean_text;

const IMPORTED_UNTIL: &str = "imported_until";

/// The fields of a job that are kept only if it ended badly.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Details {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_step: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub annotations: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skipped_checks: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub log_is_summary: bool,
}

pub(super) const HEAD_COLUMNS: &str = "h.pr, (SELECT sha FROM shas WHERE id = h.sha), h.at,
    (SELECT sha FROM shas WHERE id = h.base), h.files, h.patch";

pub(super) fn read_head(row: &Row) -> rusqlite::Result<Head> {
    let files = row.get::<_, Option<Json<_>>>(4)?.map(|Json(files)| files);
    Ok(Head { pr: row.get(0)?, sha: row.get(1)?, at: row.get(2)?, base: row.get(3)?, files, patch: row.get(5)? })
}

pub(super) const COMMIT_COLUMNS: &str = "(SELECT sha FROM shas WHERE id = c.sha), c.branch, c.at,
    (SELECT sha FROM shas WHERE id = c.parent), c.author, c.message";

pub(super) fn read_commit(row: &Row) -> rusqlite::Result<Commit> {
    let (sha, branch, at) = (row.get(0)?, row.get(1)?, row.get(2)?);
    Ok(Commit { sha, branch, at, parent: row.get(3)?, author: row.get(4)?, message: row.get(5)? })
}

impl Store {
    /// A repository keeps its history across a rename, by GitHub's id.
    pub fn save_repo(&self, repo: &Repo, github_id: Option<i64>) -> Result<RepoId> {
        self.run("UPDATE OR IGNORE repos SET name = ? WHERE github_id = ?", params![repo.name, github_id])?;
        let sql = "INSERT INTO repos VALUES (NULL, ?1, ?2, ?3, ?4, ?5) ON CONFLICT (name) DO UPDATE
            SET github_id = coalesce(?2, github_id), default_branch = ?3, private = coalesce(?4, private),
                site = coalesce(?5, site)
            RETURNING id";
        let saved = self.value(sql, params![repo.name, github_id, repo.default_branch, repo.private, repo.site])?;
        saved.context("the repository was not saved")
    }

    pub fn repos(&self) -> Result<Vec<(RepoId, Repo)>> {
        self.all("SELECT id, name, default_branch, private, site FROM repos ORDER BY name", [], |row| {
            let repo = Repo { name: row.get(1)?, default_branch: row.get(2)?, private: row.get(3)?, site: row.get(4)? };
            Ok((row.get(0)?, repo))
        })
    }

    pub fn repo(&self, id: RepoId) -> Result<Repo> {
        self.repos()?.into_iter().find(|(own, _)| *own == id).map(|(_, repo)| repo).context("no such repository")
    }

    /// The moment that a repository's records describe: `now` if it is polled, else the end of what was imported.
    pub fn present(&self, repo: RepoId, now: Time) -> Result<Time> {
        let is_polled = self.value::<i64>("SELECT github_id FROM repos WHERE id = ?", [repo])?.is_some();
        Ok(self.state(repo, IMPORTED_UNTIL)?.filter(|_| !is_polled).unwrap_or(now))
    }

    pub fn note_imported_until(&self, repo: RepoId, latest: Time) -> Result<()> {
        self.set_state(
            repo,
            IMPORTED_UNTIL,
            &self.state(repo, IMPORTED_UNTIL)?.map_or(latest, |before| latest.max(before)),
        )
    }

    pub fn save_commit(&self, repo: RepoId, name: &RepoName, commit: &Commit) -> Result<()> {
        let (sha, parent) = (self.intern(repo, &commit.sha)?, self.intern_known(repo, commit.parent.as_ref())?);
        let landed = landing::landed_pull(name, &commit.message);
        let message = clean_text(&commit.message);
        let row = params![sha, commit.branch, repo, commit.at, parent, landed, commit.author, message];
        self.run("REPLACE INTO commits VALUES (?1, ?2, ?3, ?4, ?5, ?5, ?6, ?7, ?8)", row)?;
        self.unsettle(sha)
    }

    pub fn save_pull(&self, repo: RepoId, pull: &Pull) -> Result<()> {
        let pull = Pull { title: clean_text(&pull.title), body: clean_text(&pull.body), ..pull.clone() };
        let (at, branch) = (pull.at.unwrap_or(Time::DAWN), pull.branch.as_ref().filter(|_| !pull.fork));
        let row = params![repo, pull.number, at, branch, pull.author, pull.closed_at, Json(&pull)];
        self.run("REPLACE INTO pulls VALUES (?, ?, ?, ?, ?, ?, ?)", row).map(drop)
    }

    pub fn pull(&self, repo: RepoId, number: u32, at: Time) -> Result<Option<Pull>> {
        let sql = "SELECT record FROM pulls WHERE repo = ? AND number = ? AND at <= ? ORDER BY at DESC LIMIT 1";
        Ok(self.records(sql, params![repo, number, at])?.pop())
    }

    /// The open pull request, not from a fork, whose own branch this is.
    pub fn pull_from_branch(&self, repo: RepoId, branch: &str, at: Time) -> Result<Option<Pull>> {
        let sql = "SELECT DISTINCT number FROM pulls INDEXED BY pulls_by_branch
            WHERE repo = ? AND branch = ? AND at <= ? ORDER BY number DESC LIMIT 10";
        for number in self.column(sql, params![repo, branch, at])? {
            if let Some(pull) = self.pull(repo, number, at)?.filter(|it| it.closed_at.is_none_or(|closed| at < closed))
            {
                return Ok(Some(pull));
            }
        }
        Ok(None)
    }

    pub fn save_head(&self, repo: RepoId, head: &Head, queued: bool) -> Result<()> {
        let (sha, base) = (self.intern(repo, &head.sha)?, self.intern_known(repo, head.base.as_ref())?);
        let row = params![repo, head.pr, head.at, sha, queued, base, head.patch, head.files.as_ref().map(Json)];
        self.run("REPLACE INTO heads VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)?;
        self.unsettle(sha)
    }

    /// A pull request's newest push, or its newest commit in the merge queue.
    pub fn newest_head(&self, repo: RepoId, pr: u32, queued: bool, at: Time) -> Result<Option<Head>> {
        let sql = format!(
            "SELECT {HEAD_COLUMNS} FROM heads h WHERE repo = ? AND pr = ? AND queued = ? AND at <= ?
            ORDER BY at DESC, 2 DESC LIMIT 1"
        );
        self.one(&sql, params![repo, pr, queued, at], read_head)
    }

    /// `version` is the attempt and the time of the last change, by which the collector sees that a run has moved.
    pub fn save_run(&self, repo: RepoId, run: &Run, has_jobs: bool, version: Option<(u32, Time)>) -> Result<()> {
        let (sha, (attempt, updated_at)) = (self.intern(repo, &run.sha)?, version.unzip());
        let workflow = clean_text(&run.workflow);
        let row =
            params![sha, run.id, workflow, run.event, run.path, run.conclusion, run.at, has_jobs, attempt, updated_at];
        self.run("REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row).map(drop)
    }

    /// Returns the job's trouble if it ended badly. A job that has ended never goes back to running.
    pub fn save_job(&self, repo: RepoId, site: &Repo, job: &Job) -> Result<Option<TroubleId>> {
        let sha = self.intern(repo, &job.sha)?;
        let completed_at = job.conclusion.map(|_| job.completed_at.or(job.started_at).unwrap_or_default());
        let lane = self.intern_lane(repo, &job.lane(), completed_at.or(job.started_at).unwrap_or_default())?;
        let trouble = match completed_at.filter(|_| job.conclusion.is_some_and(Conclusion::is_trouble)) {
            Some(at) => self.save_trouble(repo, (sha, lane), at, job)?,
            None => None,
        };
        let derived = job.run.filter(|_| job.source.is_empty()).map(|run| site.job_url(run, job.id));
        let url = job.url.as_deref().filter(|url| Some(*url) != derived.as_deref()).map(clean_text);
        let event = job.event.as_deref().map(|name| self.intern_event(name)).transpose()?;
        let base = self.intern_known(repo, job.base.as_ref())?;
        self.run(
            "INSERT INTO jobs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13) ON CONFLICT DO UPDATE
            SET run = ?4, event = ?5, attempt = ?6, conclusion = ?7, started_at = ?8, completed_at = ?9, runner = ?10,
                url = ?11, base = coalesce(?12, base), trouble = ?13
            WHERE ?7 IS NOT NULL OR conclusion IS NULL",
            params![
                sha,
                lane,
                job.id,
                job.run,
                event,
                job.attempt,
                job.conclusion,
                job.started_at,
                completed_at,
                job.runner,
                url,
                base,
                trouble
            ],
        )?;
        if trouble.is_none() && completed_at.is_some() {
            self.run("DELETE FROM troubles WHERE sha = ? AND lane = ? AND job = ?", params![sha, lane, job.id])?;
        }
        self.unsettle(sha)?;
        Ok(trouble)
    }

    fn save_trouble(
        &self,
        repo: RepoId,
        (sha, lane): (ShaId, LaneId),
        at: Time,
        job: &Job,
    ) -> Result<Option<TroubleId>> {
        let details = Details {
            failed_step: job.failed_step.as_deref().map(clean_text),
            annotations: job.annotations.iter().map(|text| clean_text(text)).collect(),
            skipped_checks: job.skipped_checks,
            log_is_summary: job.log_is_summary,
        };
        let failed = State::of(job.conclusion, &job.annotations) == State::Failed;
        self.value(
            "INSERT INTO troubles (repo, sha, lane, job, at, failed, details) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
            ON CONFLICT DO UPDATE SET scanner = iif(at = ?5 AND details = ?7, scanner, NULL), at = ?5, failed = ?6,
                details = ?7
            RETURNING id",
            params![repo, sha, lane, job.id, at, failed, Json(details)],
        )
    }

    /// A job that waits can be renamed, or vanish, when it starts. `run` is absent for other CI systems' jobs.
    pub fn forget_running_jobs(&self, repo: RepoId, sha: &Sha, run: Option<i64>) -> Result<()> {
        let sql = "DELETE FROM jobs WHERE sha = ? AND run IS ? AND conclusion IS NULL";
        self.run(sql, params![self.sha_id(repo, sha)?, run]).map(drop)
    }

    /// For a check run that had ended and has been started again under its old id.
    pub fn forget_job(&self, repo: RepoId, job: &Job) -> Result<()> {
        let (sha, lane) = (self.intern(repo, &job.sha)?, self.intern_lane(repo, &job.lane(), Time::END)?);
        self.run("DELETE FROM troubles WHERE sha = ? AND lane = ? AND job = ?", params![sha, lane, job.id])?;
        self.run("DELETE FROM jobs WHERE sha = ? AND lane = ? AND id = ?", params![sha, lane, job.id]).map(drop)
    }

    pub fn save_issue(&self, repo: RepoId, issue: &Issue) -> Result<()> {
        let issue = Issue { title: clean_text(&issue.title), body: clean_text(&issue.body), ..issue.clone() };
        let row = params![repo, issue.number, issue.at.unwrap_or(Time::DAWN), Json(&issue)];
        self.run("REPLACE INTO issues VALUES (?, ?, ?, ?)", row).map(drop)
    }

    pub fn issue(&self, repo: RepoId, number: u32) -> Result<Option<Issue>> {
        let sql = "SELECT record FROM issues WHERE repo = ? AND number = ? ORDER BY at DESC LIMIT 1";
        Ok(self.records(sql, params![repo, number])?.pop())
    }

    pub fn save_required_checks(&self, repo: RepoId, required: &RequiredChecks) -> Result<()> {
        let row = params![repo, required.branch, required.at, Json(required)];
        self.run("REPLACE INTO required_checks VALUES (?, ?, ?, ?)", row).map(drop)
    }

    pub fn required_checks(&self, repo: RepoId, branch: &str, at: Time) -> Result<Vec<String>> {
        let sql =
            "SELECT record FROM required_checks WHERE repo = ? AND branch = ? AND at <= ? ORDER BY at DESC LIMIT 1";
        let newest: Option<RequiredChecks> = self.records(sql, params![repo, branch, at])?.pop();
        Ok(newest.map(|required| required.checks).unwrap_or_default())
    }

    pub fn save_action(&self, repo: RepoId, action: &Action) -> Result<()> {
        let sha = self.intern(repo, &action.sha)?;
        self.run("INSERT OR IGNORE INTO actions VALUES (?, ?, ?, ?)", params![repo, sha, action.at, Json(action)])?;
        self.unsettle(sha)
    }

    pub fn save_artifact(&self, repo: RepoId, artifact: &Artifact) -> Result<()> {
        let sha = self.intern(repo, &artifact.sha)?;
        let row = params![sha, artifact.id, artifact.run, clean_text(&artifact.name), artifact.bytes];
        self.run("REPLACE INTO artifacts VALUES (?, ?, ?, ?, ?)", row).map(drop)
    }

    pub(super) fn sha_id(&self, repo: RepoId, sha: &Sha) -> Result<Option<ShaId>> {
        self.value("SELECT id FROM shas WHERE repo = ? AND sha = ?", params![repo, sha])
    }

    pub(super) fn intern(&self, repo: RepoId, sha: &Sha) -> Result<ShaId> {
        if let Some(id) = self.sha_id(repo, sha)? {
            return Ok(id);
        }
        self.run("INSERT INTO shas VALUES (NULL, ?, ?)", params![repo, sha])?;
        Ok(ShaId(self.db.last_insert_rowid()))
    }

    fn intern_known(&self, repo: RepoId, sha: Option<&Sha>) -> Result<Option<ShaId>> {
        sha.map(|sha| self.intern(repo, sha)).transpose()
    }

    fn intern_event(&self, name: &str) -> Result<i64> {
        if let Some(id) = self.value("SELECT id FROM events WHERE name = ?", [name])? {
            return Ok(id);
        }
        self.run("INSERT INTO events VALUES (NULL, ?)", [name])?;
        Ok(self.db.last_insert_rowid())
    }

    fn intern_lane(&self, repo: RepoId, lane: &Lane, seen: Time) -> Result<LaneId> {
        let find = |workflow: &str, name: &str| {
            let sql = "SELECT id, first_seen FROM lanes WHERE repo = ? AND source = ? AND workflow = ? AND name = ?";
            self.one(sql, params![repo, lane.source, workflow, name], |row| Ok((row.get(0)?, row.get::<_, Time>(1)?)))
        };
        // Stored names are clean, so only a name that is not found needs cleaning.
        let (id, first_seen) = match find(&lane.workflow, &lane.name)? {
            Some(found) => found,
            None => {
                let (workflow, name) = (clean_text(&lane.workflow), clean_text(&lane.name));
                let row = params![repo, lane.source, workflow, name, shards::stem(&name), seen];
                self.run("INSERT OR IGNORE INTO lanes VALUES (NULL, ?, ?, ?, ?, ?, ?)", row)?;
                find(&workflow, &name)?.context("the job's name was not saved")?
            }
        };
        if seen < first_seen {
            self.run("UPDATE lanes SET first_seen = ? WHERE id = ?", params![seen, id])?;
        }
        Ok(id)
    }

    pub(super) fn unsettle(&self, sha: ShaId) -> Result<()> {
        self.run("INSERT OR IGNORE INTO unsettled VALUES (?)", [sha]).map(drop)
    }
}
