//! Turns a build into the records that every job has. Past this point a job is a job.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use sha2::{Digest, Sha256};

use super::build::{Build, BuildJob, BuildOutcome};
use super::report::Report;
use super::system::System;
use crate::history::vocabulary::event_for;
use crate::model::{CiSystem, Conclusion, Job, JobId, JobKey, Span, Time};
use crate::sanitize::clean_text;

/// The rule `infra.runner-lost` knows these words.
const MACHINE_LOST: &str = "The runner encountered an error while running the job";
/// A system's clock is believed back to this long before it first reported to GitHub.
const EARLIEST_START: Span = Span::DAY;

/// It fits in 52 bits, which every reader of JSON keeps exact.
pub fn id(system: &str, own_id: &str) -> JobId {
    let digest = Sha256::digest(format!("{system} {own_id}"));
    JobId(digest.iter().take(7).fold(0, |id, byte| id << 8 | i64::from(*byte)) >> 4)
}

#[derive(Clone, Copy)]
pub struct Naming<'a> {
    pub system: &'a dyn System,
    /// From a name on pull requests to the same job's or pipeline's name on the branch.
    pub same_jobs: &'a BTreeMap<String, String>,
}

impl Naming<'_> {
    fn own_key(self, pipeline: &str, name: &str) -> JobKey {
        let source = CiSystem::named(self.system.about().name);
        JobKey { source, workflow: clean_text(pipeline), name: clean_text(name) }
    }

    fn paired_key(self, pipeline: &str, name: &str) -> JobKey {
        let [pipeline, name] = [pipeline, name].map(|own| self.same_jobs.get(own).map_or(own, String::as_str));
        self.own_key(pipeline, self.system.paired_name(name))
    }
}

pub struct Conversion<'a> {
    pub build: &'a Build,
    /// Those that lead to the build, oldest first. Never empty.
    pub reports: &'a [&'a Report],
    pub names_of: &'a dyn Fn(&BuildJob) -> BTreeSet<String>,
    pub naming: Naming<'a>,
    pub now: Time,
}

impl Conversion<'_> {
    pub fn jobs(&self, stored: &[Job]) -> Vec<Job> {
        let build = self.build;
        let mut jobs: Vec<Job> = build.jobs.iter().filter_map(|job| self.job(job)).collect();
        let ids: HashSet<JobId> = jobs.iter().map(|job| job.id).collect();
        let Some(Job { source, event, .. }) = jobs.first().cloned() else { return jobs };
        let others: Vec<&Job> =
            stored.iter().filter(|it| it.source == source && it.event == event && !ids.contains(&it.id)).collect();
        if self.would_hide_another(&jobs, &others) {
            for (job, own) in jobs.iter_mut().zip(&build.jobs) {
                JobKey { workflow: job.workflow, name: job.name, .. } = self.naming.own_key(&build.pipeline, &own.name);
            }
        }
        let mut earlier: HashMap<JobKey, Vec<&Job>> = HashMap::new();
        others.into_iter().for_each(|job| earlier.entry(job.key()).or_default().push(job));
        // Where builds have no numbers, a later build's job is the next attempt.
        jobs.retain_mut(|job| {
            let Some(earlier) = earlier.get(&job.key()).filter(|_| job.run.is_none()) else { return true };
            let ended_before = |it: &&&Job| job.completed_at.is_none() || it.completed_at <= job.completed_at;
            let before = earlier.iter().filter(ended_before).filter_map(|it| it.attempt).max().unwrap_or(0);
            let kept = stored.iter().find(|it| it.id == job.id && it.conclusion.is_some()).and_then(|it| it.attempt);
            job.attempt = kept.or(job.attempt.map(|own| own + before));
            job.conclusion != Some(Conclusion::Skipped)
        });
        jobs
    }

    /// Two things that report on one commit under different names are not one job, whatever the pairing says.
    fn would_hide_another(&self, jobs: &[Job], others: &[&Job]) -> bool {
        let is_own = |name: &String| self.reports.iter().any(|report| report.name() == name);
        let mut strangers = others.iter().filter(|it| !it.reported_as.is_empty() && !it.reported_as.iter().any(is_own));
        strangers.any(|other| {
            jobs.iter().any(|job| job.workflow == other.workflow && (job.run.is_some() || job.name == other.name))
        })
    }

    fn job(&self, own: &BuildJob) -> Option<Job> {
        let (build, first, newest) = (self.build, &self.reports.first()?.job, &self.reports.last()?.job);
        let reported_at = |job: &Job| job.completed_at.or(job.started_at).unwrap_or(self.now).min(self.now);
        let earliest = first.started_at.unwrap_or(reported_at(first)) - EARLIEST_START;
        let believed = |time: Option<Time>| time.filter(|time| *time >= earliest).map(|time| time.min(self.now));
        let times = || build.jobs.iter().flat_map(|job| [job.started_at, job.ended_at]).filter_map(believed);
        let (conclusion, ended_at) = match self.outcome(own) {
            BuildOutcome::Running => (None, None),
            BuildOutcome::Passed => (Some(Conclusion::Success), own.ended_at),
            BuildOutcome::SoftFailed => (Some(Conclusion::Neutral), own.ended_at),
            BuildOutcome::Failed | BuildOutcome::MachineLost(_) => (Some(Conclusion::Failure), own.ended_at),
            BuildOutcome::TimedOut => (Some(Conclusion::TimedOut), own.ended_at),
            BuildOutcome::Cancelled => (Some(Conclusion::Cancelled), own.ended_at),
            BuildOutcome::Approval => (Some(Conclusion::ActionRequired), None),
            // A job that was skipped after a failed one began counts as having waited for it.
            BuildOutcome::LeftOut => {
                let start = times().min().unwrap_or(reported_at(first)).min(reported_at(first));
                (Some(Conclusion::Skipped), Some(start - Span(1)))
            }
            BuildOutcome::Blocked => (Some(Conclusion::Skipped), times().max().max(Some(reported_at(newest)))),
        };
        let (annotations, failed_step) = match &own.outcome {
            BuildOutcome::MachineLost(why) => (vec![format!("{MACHINE_LOST}: {why}")], None),
            _ => (own.errors.clone(), own.failed_step.clone()),
        };
        let key = self.naming.paired_key(&build.pipeline, &own.name);
        Some(Job {
            conclusion,
            started_at: believed(own.started_at),
            completed_at: conclusion.map(|_| believed(ended_at).unwrap_or(reported_at(newest))),
            run: build.number,
            event: event_for(build.trigger).map(str::to_owned),
            trigger: build.trigger,
            attempt: Some(own.earlier_attempts + 1),
            runner: own.machine.clone().filter(|name| !name.is_empty()),
            failed_step,
            skipped_checks: own.skipped_checks,
            annotations,
            url: own.url.clone().or_else(|| self.reports.last()?.link.clone()),
            reported_as: (self.names_of)(own).into_iter().collect(),
            ..Job::new(id(self.naming.system.about().name, &own.id), newest.sha.clone(), key)
        })
    }

    /// What a job that has not run amounts to depends on the rest of its build.
    fn outcome(&self, job: &BuildJob) -> BuildOutcome {
        let any = |test: fn(&BuildOutcome) -> bool| self.build.jobs.iter().any(|job| test(&job.outcome));
        let is_awaited = || {
            let names = (self.names_of)(job);
            self.reports.iter().any(|report| report.is_pending() && names.contains(report.name()))
        };
        match job.outcome {
            BuildOutcome::Blocked if any(|it| *it == BuildOutcome::Running) => BuildOutcome::Running,
            BuildOutcome::Blocked if !any(|it| it.is_failure() || *it == BuildOutcome::Cancelled) => {
                BuildOutcome::LeftOut
            }
            // An approval that GitHub is not waiting for, such as that of a deployment, holds nothing up.
            BuildOutcome::Approval if !is_awaited() || any(|it| *it == BuildOutcome::Running) => BuildOutcome::LeftOut,
            ref other => other.clone(),
        }
    }
}

impl Build {
    /// Whether its jobs account for what the report says. If not, the report stays beside them.
    pub fn explains(&self, report: &Report) -> bool {
        let any = |test: fn(&BuildOutcome) -> bool| self.jobs.iter().any(|job| test(&job.outcome));
        let ended_badly = any(|it| it.is_failure() || *it == BuildOutcome::Cancelled);
        match self.outcome {
            _ if self.jobs.is_empty() => false,
            BuildOutcome::Running => {
                any(|it| matches!(it, BuildOutcome::Running | BuildOutcome::Approval))
                    || !report.is_pending() && ended_badly
            }
            BuildOutcome::Failed | BuildOutcome::Cancelled => ended_badly,
            BuildOutcome::LeftOut => true,
            _ => !report.is_unsuccessful() || ended_badly || any(|it| *it == BuildOutcome::SoftFailed),
        }
    }

    /// Whether reading it again may show more, although its reports stay as they are.
    pub fn is_running(&self) -> bool {
        self.outcome == BuildOutcome::Running || self.jobs.iter().any(|job| job.outcome == BuildOutcome::Running)
    }
}
