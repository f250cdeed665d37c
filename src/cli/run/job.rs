//! What the flags and the `GITHUB_*` variables say of the job, and what GitHub adds to that.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::cli::args::RunArgs;
use crate::cli::checkout;
use crate::cli::setup::secret as variable;
use crate::model::{Pull, Revision, Sha, Tested};
use crate::sync::SyncContext;

/// The events whose jobs run on the commit and the branch that the variables name. Others often check out something else.
const DIRECT_EVENTS: [&str; 4] = ["push", "schedule", "workflow_dispatch", "release"];

pub struct RunningJob {
    pub workflow: String,
    pub name: String,
    pub revision: Revision,
    /// The messages of the commits that were pushed.
    messages: String,
}

impl RunningJob {
    pub fn read(flags: &RunArgs) -> Result<Self> {
        let event = match variable("GITHUB_EVENT_PATH") {
            Some(path) => {
                let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(&path)?)?);
                read().with_context(|| format!("cannot read the event in {path}"))?
            }
            None => Value::Null,
        };
        let commits = event["commits"].as_array().into_iter().flatten().chain([&event["head_commit"]]);
        Ok(Self {
            workflow: variable("GITHUB_WORKFLOW").unwrap_or_default(),
            name: flags.job.clone().or_else(|| variable("GITHUB_JOB")).unwrap_or_default(),
            revision: revision(flags, &event),
            messages: commits.filter_map(|commit| commit["message"].as_str()).collect::<Vec<_>>().join("\n"),
        })
    }

    /// `GITHUB_JOB` is the job's key in its file, and the same for all legs of a matrix. Its runner tells which it is.
    pub async fn learn_name(&mut self, c: &SyncContext) -> Option<()> {
        let (run, runner) = (variable("GITHUB_RUN_ID")?.parse().ok()?, variable("RUNNER_NAME")?);
        let mut jobs = c.api.jobs(&c.api.run(run).await.ok()?).await.ok()?;
        jobs.retain(|it| it.job.conclusion.is_none() && it.job.runner.as_ref() == Some(&runner));
        self.name = jobs.pop().filter(|_| jobs.is_empty())?.job.name;
        Some(())
    }

    pub async fn tested(&self, c: &SyncContext) -> Result<Tested> {
        let (Revision { pr, branch, heads }, default) = (&self.revision, &c.repo.default_branch);
        let info = match (pr, branch) {
            (Some(pr), _) => Some(c.api.pull(*pr).await?),
            (None, Some(branch)) if branch == default || c.api.protection(branch).await?.is_lasting => {
                return Ok(Tested::Landed { branch: branch.clone() });
            }
            (None, Some(branch)) => {
                let from_it = c.api.pulls_from(c.repo.name.owner(), branch).await?;
                from_it.into_iter().find(|info| info.pull.closed_at.is_none())
            }
            (None, None) => None,
        };
        let mut files = None;
        if let Some(info) = &info {
            files = c.api.pull_diff(info.pull.number).await?.map(|diff| diff.files);
            if heads.is_empty() || heads.contains(&info.head) {
                return Ok(Tested::Change { pull: Box::new(info.pull.clone()), files });
            }
        }
        let pull = info.map_or_else(|| self.push_as_pull(default), |info| info.pull);
        // The job runs on an earlier push, or on one that has no pull request.
        let compared = match heads.first() {
            Some(head) => c.api.compare(c.repo.merge_target(&pull), head.as_str()).await?,
            None => None,
        };
        if pull.number == 0 && compared.as_ref().is_some_and(|it| heads.first() == Some(&it.merge_base)) {
            return Ok(Tested::Landed { branch: default.clone() });
        }
        // GitHub may no longer have an earlier push, or never have had a merge that another CI system made.
        let files = compared.map_or(files, |it| it.diff.map(|diff| diff.files));
        Ok(Tested::Change { pull: Box::new(pull), files })
    }

    fn push_as_pull(&self, target: &str) -> Pull {
        let title = self.messages.lines().next().unwrap_or_default().to_owned();
        Pull { target: target.to_owned(), title, body: self.messages.clone(), ..Pull::default() }
    }
}

fn revision(flags: &RunArgs, event: &Value) -> Revision {
    let reference = variable("GITHUB_REF").unwrap_or_default();
    let in_reference = || {
        let queued = || Some(reference.strip_prefix("refs/heads/gh-readonly-queue/")?.rsplit_once("/pr-")?.1);
        reference.strip_prefix("refs/pull/").or_else(queued)?.split(['/', '-']).next()?.parse().ok()
    };
    let in_event = event["pull_request"]["number"].as_u64().and_then(|number| number.try_into().ok());
    let pr = flags.pr.or(in_event).or_else(in_reference);
    let is_direct = variable("GITHUB_EVENT_NAME").is_none_or(|name| DIRECT_EVENTS.contains(&name.as_str()));
    let named = reference.strip_prefix("refs/heads/").filter(|_| is_direct && pr.is_none()).map(str::to_owned);
    let heads: Vec<Sha> = match event["pull_request"]["head"]["sha"].as_str() {
        Some(head) => head.parse().into_iter().collect(),
        None => {
            let given = variable("GITHUB_SHA").filter(|_| is_direct || pr.is_some()).and_then(|sha| sha.parse().ok());
            let merged = checkout::merged_head().filter(|_| pr.is_some());
            [given, checkout::head(), merged].into_iter().flatten().collect()
        }
    };
    Revision { pr, branch: flags.branch.clone().or(named), heads }
}
