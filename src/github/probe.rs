//! Asks whether the token may do something, without doing it.

use std::io::{Seek, SeekFrom};

use anyhow::Context;
use reqwest::Method;
use serde_json::{Value, json};

use super::api::{Api, Keep};
use super::runs::RunFilter;
use crate::http::{Error, Result};
use crate::model::{Conclusion, Time};

const SAMPLED_RUNS: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Right {
    ReadPulls,
    ReadContents,
    ReadActions,
    ReadChecks,
    ReadStatuses,
    ReadRules,
    ReadIssues,
    AskRights,
    WriteComments,
    WriteIssues,
    Rerun,
    WriteChecks,
    WriteStatuses,
    Merge,
}

impl Api {
    /// Nothing where GitHub does not tell without a write: it lists only an App's grants.
    pub async fn has_right(&self, right: Right, branch: &str) -> Result<Option<bool>> {
        let owner = self.repo.as_str().split('/').next().unwrap_or_default();
        let path = match right {
            Right::ReadPulls => "pulls".to_owned(),
            Right::ReadContents => "commits".to_owned(),
            Right::ReadActions => "actions/runs".to_owned(),
            Right::ReadChecks => format!("commits/{branch}/check-suites"),
            Right::ReadStatuses => format!("commits/{branch}/statuses"),
            Right::ReadRules => {
                return match self.protection(branch).await {
                    Err(Error::Forbidden(_)) => Ok(Some(false)),
                    Ok(_) | Err(Error::NotFound(_)) => Ok(Some(true)),
                    Err(error) => Err(error),
                };
            }
            Right::ReadIssues => "issues".to_owned(),
            Right::AskRights => format!("collaborators/{owner}/permission"),
            Right::WriteComments => return self.may_write("pull_requests").await,
            Right::WriteIssues => return self.may_write("issues").await,
            Right::Rerun => return self.may_write("actions").await,
            Right::WriteChecks => return self.may_write("checks").await,
            Right::WriteStatuses => return self.may_write("statuses").await,
            Right::Merge => return self.may_write("contents").await,
        };
        match self.get::<Value>(self.url(&path, &[("per_page", "1")]), Keep::No).await {
            Err(Error::Forbidden(_)) => Ok(Some(false)),
            Err(Error::NotFound(_)) if matches!(right, Right::ReadChecks | Right::ReadStatuses) => Ok(Some(false)),
            Ok(_) | Err(Error::NotFound(_) | Error::Refused(_)) => Ok(Some(true)),
            Err(error) => Err(error),
        }
    }

    async fn may_write(&self, permission: &str) -> Result<Option<bool>> {
        if let Some(app) = self.account.app() {
            let installation: Value = app.ask(Method::GET, &format!("repos/{}/installation", self.repo)).await?;
            return Ok(Some(installation["permissions"][permission] == "write"));
        }
        if self.login().await?.ends_with("[bot]") {
            return Ok(None);
        }
        // A person's token never writes checks, nor anything else that its owner may not.
        let repo: Value = self.get(self.url("", &[]), Keep::No).await?;
        let owner_may =
            repo["permissions"]["push"] != json!(false) || ["pull_requests", "issues"].contains(&permission);
        Ok((permission == "checks" || !owner_may).then_some(false))
    }

    /// Downloads the log of one recent job, and gives its length. Nothing if no job has one.
    pub async fn sample_log(&self) -> Result<Option<u64>> {
        let runs = self.recent_runs(RunFilter::Status("completed")).await?;
        for run in runs.iter().filter(|it| it.run.conclusion != Some(Conclusion::Skipped)).take(SAMPLED_RUNS) {
            let mut jobs = self.jobs(run).await?;
            jobs.retain(|it| it.has_steps);
            // A failed job's log is the kind that will be needed.
            jobs.sort_by_key(|it| it.job.conclusion != Some(Conclusion::Failure));
            let Some(first) = jobs.first() else { continue };
            if let Some(mut log) = self.log(first.job.id).await? {
                return Ok(Some(log.seek(SeekFrom::End(0)).context("cannot read a temporary file")?));
            }
        }
        Ok(None)
    }

    /// How many workflow runs were created since `since`.
    pub async fn count_runs(&self, since: Time) -> Result<i64> {
        let url = self.url("actions/runs", &[("created", &format!(">={since}")), ("per_page", "1")]);
        Ok(self.get::<Value>(url, Keep::No).await?["total_count"].as_i64().unwrap_or(0))
    }
}
