//! Which executions count: the newest run of each workflow and event, and the newest attempt of each job in it.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{Evidence, Execution, Facts, JobVerdict, Policy, Reason, Run, Series, State, Trigger, Witness};

/// The jobs of `facts` are ordered by key and then by end, and so are these.
///
/// A skipped job supersedes nothing: a label or an edited title can start a run that skips whatever failed.
pub fn current_jobs(facts: &Facts) -> Vec<Arc<Execution>> {
    if !facts.change.as_ref().is_some_and(|change| change.is_shared) {
        return current_among(facts, &facts.jobs);
    }
    // Another pull request starts runs here too, so a run replaces only one that is known to have tested the same.
    let mut alike = BTreeMap::<_, Vec<Arc<Execution>>>::new();
    for job in &facts.jobs {
        let may_be_anothers = matches!(job.trigger, Trigger::PullMerge | Trigger::PullTarget | Trigger::Unknown);
        let tested = may_be_anothers.then(|| job.base.clone().ok_or(job.run));
        alike.entry(tested).or_default().push(job.clone());
    }
    let mut current: Vec<_> = alike.values().flat_map(|jobs| current_among(facts, jobs)).collect();
    current.sort_by(|a, b| (&a.key, a.completed_at).cmp(&(&b.key, b.completed_at)));
    current
}

fn current_among(facts: &Facts, jobs: &[Arc<Execution>]) -> Vec<Arc<Execution>> {
    let mut newest: FxHashMap<Series, (Option<i64>, u32)> = FxHashMap::default();
    let mut skipped: FxHashMap<(Series, Option<i64>), FxHashSet<&str>> = FxHashMap::default();
    for job in jobs {
        if job.state == State::Skipped {
            skipped.entry((job.series(), job.run)).or_default().insert(declared_name(&job.key.name));
        } else {
            let entry = newest.entry(job.series()).or_insert((job.run, job.attempt));
            *entry = (*entry).max((job.run, job.attempt));
        }
    }
    let counts = |job: &&Arc<Execution>| {
        let Some((run, attempt)) = newest.get(&job.series()) else { return true };
        let skipped_since = || {
            let mut names = skipped.get(&(job.series(), *run)).into_iter().flatten();
            job.state != State::Skipped && names.any(|name| is_declared_as(&job.key.name, name))
        };
        // A matrix that never expanded is replaced by its legs in a later attempt or run.
        let is_placeholder = job.key.name.contains("${{");
        match job.run.is_none() || job.run == *run {
            true => job.attempt >= *attempt || !is_placeholder,
            false => job.run < *run && !is_placeholder && skipped_since(),
        }
    };
    let mut current = Vec::new();
    for of_key in jobs.chunk_by(|a, b| a.key == b.key) {
        let mut executions: Vec<&Arc<Execution>> =
            of_key.iter().filter(counts).filter(|job| !is_superseded(facts, job)).collect();
        executions.sort_by_key(|job| (job.event.clone(), job.attempt));
        for of_event in executions.chunk_by(|a, b| a.event == b.event) {
            let last_run =
                of_event.iter().max_by_key(|job| (job.state != State::Skipped, job.run)).and_then(|job| job.run);
            let of_run: Vec<_> =
                of_event.iter().copied().filter(|job| job.run.is_none() || job.run == last_run).collect();
            current.extend(newest_attempts(&of_run).into_iter().cloned());
        }
    }
    drop_reported_again(&mut current);
    current
}

/// Counts a build once where both its status and its jobs are on record. A failed status gives way to the failed jobs
/// of the build that it links to, and jobs give way to a later status, which stands for a build whose jobs are not known.
fn drop_reported_again(current: &mut Vec<Arc<Execution>>) {
    let is_status = |job: &Execution| job.reported_as.is_empty() && !job.key.source.is_actions();
    let statuses: FxHashMap<String, Arc<Execution>> =
        current.iter().filter(|job| is_status(job)).map(|job| (job.key.name.clone(), job.clone())).collect();
    let mut explained = FxHashSet::default();
    current.retain(|job| {
        let named = || job.reported_as.iter().map(|name| statuses.get(name));
        let own = named().flatten().filter(|status| job.state == State::Failed && links_to(status, job));
        explained
            .extend(own.filter(|status| status.state == State::Failed).map(|status| (status.id, status.key.clone())));
        let is_later = |status: &Arc<Execution>| {
            let failed_alike = links_to(status, job) && status.state == State::Failed;
            !failed_alike && job.completed_at.is_some() && status.started_at.or(status.completed_at) > job.completed_at
        };
        job.reported_as.is_empty() || !named().all(|status| status.is_some_and(is_later))
    });
    current.retain(|job| !explained.contains(&(job.id, job.key.clone())));
}

/// A status that stands under its jobs' own system was kept on purpose, since they do not account for it.
fn links_to(status: &Execution, job: &Execution) -> bool {
    let rest = status.url.as_deref().zip(job.url.as_deref()).and_then(|(build, own)| own.strip_prefix(build));
    status.key.source != job.key.source
        && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '#', '?', '&']))
}

/// A skipped matrix or called workflow is reported once, under its name up to the first expression.
fn declared_name(name: &str) -> &str {
    name.split("${{").next().unwrap_or(name).trim_end_matches([' ', '('])
}

/// Whether a skipped job's record stands for the job called `name`.
pub fn stands_for(skipped: &Execution, name: &str) -> bool {
    is_declared_as(name, declared_name(&skipped.key.name))
}

fn is_declared_as(name: &str, declared: &str) -> bool {
    let goes_on = |rest: &str| declared.ends_with(char::is_alphanumeric) && rest.starts_with(char::is_alphanumeric);
    name.strip_prefix(declared).is_some_and(|rest| !goes_on(rest))
}

/// One run can hold several jobs of one name. An attempt replaces as many as it ran, failed ones first.
fn newest_attempts<'a>(executions: &[&'a Arc<Execution>]) -> Vec<&'a Arc<Execution>> {
    let mut compare: Vec<&Arc<Execution>> = Vec::new();
    for attempt in executions.chunk_by(|a, b| a.attempt == b.attempt) {
        compare.sort_by_key(|job| job.state);
        compare.drain(..attempt.len().min(compare.len()));
        // Systems without runs or attempts just run a job again, after the last execution has ended.
        let is_replaced = |job: &Execution| {
            let later = |other: &&Arc<Execution>| {
                other.id != job.id
                    && other.started_at.or(other.completed_at).is_none_or(|start| Some(start) > job.completed_at)
            };
            job.run.is_none() && job.completed_at.is_some() && attempt.iter().any(later)
        };
        compare.extend(attempt.iter().filter(|job| !is_replaced(job)));
    }
    compare
}

/// Whether a run's record belongs to the same workflow and event as a job. An unknown event matches any.
fn is_of(run: &Run, job: &Execution) -> bool {
    job.key.source.is_actions()
        && job.key.workflow == run.workflow
        && (run.event.is_none() || job.event.is_none() || run.event.as_deref() == job.event.as_deref())
}

/// Whether a newer run, which has no jobs yet or never will, takes the place of this job's.
fn is_superseded(facts: &Facts, job: &Execution) -> bool {
    facts
        .runs
        .iter()
        .filter(|run| may_supersede(run))
        .any(|run| is_of(run, job) && job.run.is_some_and(|own| own < run.id))
}

/// A run that ended well without a job has tested nothing.
fn may_supersede(run: &Run) -> bool {
    run.conclusion.is_none_or(|conclusion| conclusion.is_unsuccessful())
}

/// A run with no jobs, or with more still to come, stands as a job named after its workflow.
pub fn jobless_runs<'a>(facts: &'a Facts, policy: &'a Policy) -> impl Iterator<Item = JobVerdict> + 'a {
    let stands = |run: &&Run| {
        let own = || facts.jobs.iter().filter(|job| job.run == Some(run.id) && job.key.source.is_actions());
        let newer_run = |other: &Run| {
            other.workflow == run.workflow && other.event == run.event && other.id > run.id && may_supersede(other)
        };
        let superseded = facts.runs.iter().any(newer_run)
            || facts.jobs.iter().any(|job| is_of(run, job) && job.run > Some(run.id) && job.state != State::Skipped);
        let speaks_for_itself = match run.conclusion {
            Some(conclusion) => conclusion.is_unsuccessful() && own().next().is_none(),
            None => own().all(|job| job.state != State::Pending),
        };
        speaks_for_itself && !superseded
    };
    facts.runs.iter().filter(stands).map(|run| {
        let verdict = JobVerdict::unjudged(Arc::new(run.as_job(&facts.repo)));
        if verdict.job.state != State::Failed {
            return verdict;
        }
        let (reason, evidence) = broken_workflow(facts, policy, run);
        JobVerdict { class: Some(reason.class()), reason: Some(reason), evidence, ..verdict }
    })
}

fn broken_workflow(facts: &Facts, policy: &Policy, run: &Run) -> (Reason, Vec<Evidence>) {
    let files = facts.change.as_ref().and_then(|change| change.head.files.as_deref());
    let own = files.unwrap_or_default().iter().find(|path| Some(*path) == run.path.as_ref());
    // Another workflow file of its folder counts too, since one can call another.
    let folder = run.path.as_deref().and_then(|path| path.rsplit_once('/')).map_or("", |(folder, _)| folder);
    let may_be_called = |path: &&String| policy.is_workflow_file(path) && path.starts_with(folder);
    let edited = own.or_else(|| files?.iter().find(may_be_called));
    let on_base = facts.base_runs.iter().filter(|other| other.workflow == run.workflow).max_by_key(|other| other.id);
    match (edited, on_base.map(|run| run.as_job(&facts.repo)).filter(|job| job.state == State::Failed)) {
        (Some(path), _) => (Reason::BrokenWorkflow, vec![Evidence::EditsFile { path: path.clone() }]),
        (None, Some(job)) if files.is_some() => {
            (Reason::FailsOnBase, vec![Evidence::FailsOnBase { witness: Witness::from(&job), distance: 0 }])
        }
        (None, _) => (Reason::NoLog, Vec::new()),
    }
}
