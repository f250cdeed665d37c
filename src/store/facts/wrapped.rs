//! Gathers the facts for a command that `triager run` wrapped. Its job is still running, so nothing of it is stored.

use std::sync::Arc;

use anyhow::Result;

use super::Reader;
use super::cache::JobRow;
use crate::model::{
    Change, CiSystem, Completeness, Execution, Facts, FailedJob, FollowUp, Head, History, JobId, JobKey, LogCoverage,
    Outline, Past, Pull, Revision, Sha, State, Tested, Time, Trigger, WrappedRun,
};
use crate::store::columns::{JobKeyId, ShaId};

impl Reader<'_> {
    pub fn wrapped_facts(&mut self, run: WrappedRun, at: Time) -> Result<Facts> {
        let WrappedRun { workflow, job: name, tested, mut scan } = run;
        scan.outline.take_if(|outline| outline.version != Outline::VERSION);
        let sha: Sha = "wrapped".parse().map_err(anyhow::Error::msg)?;
        let key = Arc::new(JobKey { source: CiSystem::Actions, workflow, name });
        let comparable = || scan.failures.iter().filter(|failure| failure.is_comparable());
        let mut job = Execution {
            id: JobId(0),
            sha: sha.clone(),
            key: key.clone(),
            run: None,
            event: None,
            trigger: Trigger::Unknown,
            attempt: 1,
            state: State::Failed,
            started_at: Some(at),
            completed_at: Some(at),
            url: None,
            base: None,
            signatures: scan.failures.iter().map(|failure| failure.signature).collect(),
            families: comparable().map(|failure| failure.family).collect(),
            coverage: LogCoverage::Whole,
            reported_as: Vec::new(),
        };
        job.signatures.sort();
        job.families.sort();
        let (job, (branch, change)) = (Arc::new(job), self.change_under_test(tested, &sha, at)?);
        let mut facts = Facts {
            repo: self.repo.clone(),
            at,
            as_of: at,
            sha,
            branch,
            base: None,
            change,
            jobs: vec![job.clone()],
            runs: Vec::new(),
            base_runs: Vec::new(),
            failed_jobs: Vec::new(),
            past: Past::default(),
            relands: Vec::new(),
            directives: self.directives.clone(),
            actions: Vec::new(),
            required_checks: Vec::new(),
            expected_workflows: Vec::new(),
            snapshot: self.snapshot.clone(),
            completeness: Completeness::ReadInFull,
        };
        for failure in comparable() {
            self.add_occurrences(&mut facts.past, failure, None, at)?;
        }
        // Stored ids start at 1.
        let key_id = self.store.db.job_key_id(self.id, &key)?.unwrap_or(JobKeyId(0));
        let row = JobRow { job, sha: ShaId(0), key: key_id, failed_job: None, follow_up: FollowUp::default() };
        let mut failed = FailedJob {
            job: row.job.clone(),
            scan: Arc::new(scan),
            has_log: true,
            log_error: None,
            interruption: None,
            failed_step: None,
            skipped_checks: false,
            // The job's later steps are still to come.
            has_steps: true,
            alike_runs: Vec::new(),
            passing: None,
            unread_pass: None,
            history: Arc::new(History { shards: [key].into_iter().collect(), ..History::default() }),
            recent: Vec::new(),
            follow_up: FollowUp::default(),
        };
        self.add_other_runs(&facts, &row, &mut failed)?;
        facts.failed_jobs.push(failed);
        Ok(facts)
    }

    /// With the branch that it is on or leads to.
    fn change_under_test(&self, tested: Tested, sha: &Sha, at: Time) -> Result<(String, Option<Change>)> {
        let (pull, files) = match tested {
            Tested::Landed { branch } => return Ok((branch, None)),
            Tested::Change { pull, files } => (*pull, files),
            Tested::Unread(revision) => return self.change_under_test(self.on_record(revision, at)?, sha, at),
        };
        let head = Head { pr: pull.number, sha: sha.clone(), at, base: None, files, patch: None };
        let branch = pull.ruling_branch().to_owned();
        let (stack, heads) = Default::default();
        Ok((branch, Some(Change { pull, head, stack, queued: false, is_shared: false, heads })))
    }

    /// Only the very head counts: a push that has not been seen yet may edit anything.
    fn on_record(&self, Revision { pr, branch, heads }: Revision, at: Time) -> Result<Tested> {
        let pulls = self.store.pulls();
        if let Some(branch) = branch.filter(|_| pr.is_none())
            && !pulls.may_be_a_layer(self.id, &branch, at)?
        {
            return Ok(Tested::Landed { branch });
        }
        for sha in heads.iter().take(4) {
            if let Some(commit) = self.store.commits().get(self.id, sha, Some(&self.repo.default_branch))?
                && pr.is_none()
            {
                return Ok(Tested::Landed { branch: commit.branch });
            }
            let head = pr.map_or_else(|| pulls.head_with_sha(self.id, sha), |pr| pulls.head(self.id, pr, sha))?;
            if let Some(head) = head
                && let Some(pull) = pulls.get(self.id, head.pr, at)?
            {
                return Ok(Tested::Change { pull: Box::new(pull), files: head.files });
            }
        }
        let pull = Pull { number: pr.unwrap_or(0), target: self.repo.default_branch.clone(), ..Pull::default() };
        Ok(Tested::Change { pull: Box::new(pull), files: None })
    }
}
