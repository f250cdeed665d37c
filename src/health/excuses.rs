//! Sets aside the streaks that are no breakage, by the verdicts on the jobs in which each began and was last seen.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::streaks::{Streak, StreakVerdict, Symptom};
use crate::classify;
use crate::model::{BranchFacts, Class, Execution, Facts, Failure, Family, JobVerdict, Occurrence, Policy, Reason};

/// A job whose newest result is a failure that is no breakage.
#[derive(Clone, Debug)]
pub struct Excused {
    pub job: Arc<Execution>,
    pub class: Class,
}

/// One commit's part in judging the streaks.
#[derive(Default)]
pub struct ToJudge {
    pub jobs: Vec<Arc<Execution>>,
    streaks: Vec<usize>,
}

/// The executions whose verdicts are needed, by commit, oldest first.
pub fn to_judge(streaks: &[Streak]) -> BTreeMap<usize, ToJudge> {
    let mut commits = BTreeMap::<usize, ToJudge>::new();
    for (index, streak) in streaks.iter().enumerate() {
        for (position, job) in [(streak.first, &streak.first_job), (streak.last, &streak.last_jobs[0])] {
            let commit = commits.entry(position).or_default();
            commit.jobs.push(job.clone());
            commit.streaks.extend((commit.streaks.last() != Some(&index)).then_some(index));
        }
    }
    for commit in commits.values_mut() {
        commit.jobs.sort_by(|a, b| (&a.key, a.id).cmp(&(&b.key, b.id)));
        commit.jobs.dedup_by(|a, b| Arc::ptr_eq(a, b));
    }
    commits
}

/// A verdict, with each family's worst reason.
struct Reasons<'a> {
    verdict: &'a JobVerdict,
    by_family: FxHashMap<Family, &'a (Failure, Reason)>,
}

impl<'a> Reasons<'a> {
    fn new(verdict: &'a JobVerdict) -> Self {
        Self { verdict, by_family: verdict.failures.iter().rev().map(|it| (it.0.family, it)).collect() }
    }
}

/// `facts` are those of one of the commits of [`to_judge`], and hold its jobs. Commits must come oldest first.
pub fn apply_verdicts(streaks: &mut [Streak], commit: &ToJudge, branch: &BranchFacts, facts: &Facts, policy: &Policy) {
    let verdicts = classify::failed_jobs(facts, policy);
    let reasons: FxHashMap<_, _> =
        verdicts.iter().map(|it| ((it.job.id, it.job.key.as_ref()), Reasons::new(it))).collect();
    let positions: FxHashMap<_, _> = branch.commits.iter().enumerate().map(|(at, it)| (&it.commit.sha, at)).collect();
    for index in &commit.streaks {
        let streak = &mut streaks[*index];
        let is_first = streak.first_job.sha == facts.sha;
        let job = if is_first { &streak.first_job } else { &streak.last_jobs[0] };
        let Some(Reasons { verdict, by_family }) = reasons.get(&(job.id, job.key.as_ref())) else { continue };
        let (failure, reason) = match &streak.symptom {
            Symptom::Failure(family) => by_family.get(family).map(|(failure, reason)| (failure, *reason)).unzip(),
            Symptom::Unread(_) => (None, verdict.reason),
        };
        let Some(reason) = reason else { continue };
        let own = streak.relapse.as_ref().map_or(streak.first, |(position, _)| *position)..=streak.last;
        let is_own = |it: &Occurrence| positions.get(&it.job.sha).is_some_and(|position| own.contains(position));
        let is_chance = || match failure {
            Some(failure) => classify::is_chance(facts, policy, (failure, reason), streak.times, is_own),
            None => streak.times == 1,
        };
        let has_lasted = || {
            let span = streak.last_jobs[0].completed_at.zip(streak.first_job.completed_at);
            span.is_some_and(|(last, first)| last - first > policy.outage_max_age)
        };
        streak.verdict = match (reason, reason.class()) {
            (Reason::FollowsOthers, _) => StreakVerdict::Gate,
            // What goes on after the outage or the incident is over has to be mended like any breakage.
            (Reason::Outage | Reason::Incident, _) if streak.last_jobs[0].sha != facts.sha && has_lasted() => continue,
            (_, class @ (Class::Infra | Class::Waived)) => StreakVerdict::Excused(class),
            (_, Class::Flaky) if is_first && is_chance() => StreakVerdict::Excused(Class::Flaky),
            (_, Class::Real) if is_first => StreakVerdict::Real,
            _ => continue,
        };
    }
}

/// Each job once, with the worst of its excuses.
pub fn excused(streaks: &[Streak]) -> Vec<Excused> {
    let mut jobs = BTreeMap::new();
    for streak in streaks.iter().filter(|streak| streak.end.is_none()) {
        if let StreakVerdict::Excused(class) = streak.verdict {
            let known = jobs.entry(&streak.job).or_insert(Excused { job: streak.last_jobs[0].clone(), class });
            known.class = known.class.min(class);
        }
    }
    jobs.into_values().collect()
}
