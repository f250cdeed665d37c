//! Which heads landed unchanged: a merged pull request's last push, and earlier pushes of the same diff.

use anyhow::Result;
use rusqlite::params;

use super::columns::{RepoId, ShaId};
use super::db::Db;
use super::pulls::Pulls;
use crate::model::{AsOf, Time};

/// Derives them again for every pull request that has a new push, or a new commit that names it.
pub(super) fn update(db: &Db) -> Result<()> {
    let sql = "SELECT h.repo, h.pr FROM unsettled u CROSS JOIN heads h ON h.sha = u.sha
        UNION SELECT c.repo, c.pr FROM unsettled u CROSS JOIN commits c ON c.sha = u.sha WHERE c.pr IS NOT NULL";
    for (repo, pr) in db.all(sql, [], |row| Ok((row.get(0)?, row.get(1)?)))? {
        update_pull(db, repo, pr)?;
    }
    Ok(())
}

fn update_pull(db: &Db, repo: RepoId, pr: u32) -> Result<()> {
    db.run(
        "DELETE FROM landed_heads WHERE sha IN (SELECT sha FROM heads WHERE repo = ? AND pr = ?)",
        params![repo, pr],
    )?;
    let sql = "SELECT at, sha FROM commits INDEXED BY commits_by_pull WHERE repo = ? AND pr = ? ORDER BY at";
    let mut landings: Vec<(Time, Option<ShaId>)> =
        db.all(sql, params![repo, pr], |row| Ok((row.get(0)?, row.get(1)?)))?;
    let pull = Pulls(db).get(repo, pr, AsOf::Latest)?;
    if landings.is_empty() {
        // A rebase leaves no commit that names the pull request.
        let merged = pull.as_ref().filter(|pull| pull.merged);
        landings.extend(merged.and_then(|pull| pull.closed_at.max(pull.at)).map(|at| (at, None)));
    }
    for (at, landing) in landings {
        let sql = "INSERT OR IGNORE INTO landed_heads SELECT h.sha, ?3, ?4 FROM heads h, (
                SELECT l.sha, l.patch FROM heads l JOIN shas s ON s.id = l.sha
                WHERE l.repo = ?1 AND l.pr = ?2 AND NOT l.queued AND l.at <= ?3 ORDER BY l.at DESC, s.sha DESC LIMIT 1) last
            WHERE h.repo = ?1 AND h.pr = ?2 AND NOT h.queued AND h.at <= ?3 AND (h.sha = last.sha OR h.patch = last.patch)";
        db.run(sql, params![repo, pr, at, landing])?;
    }
    Ok(())
}
