//! Which executions count: the newest run of each workflow and event, and the newest attempt of each job in it.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::model::{
    CiSystem, Evidence, Execution, Facts, JobId, JobKey, JobVerdict, LogCoverage, Reason, Run, State, Witness,
};

type Series<'a> = (&'a CiSystem, &'a str, Option<&'a str>);

fn series(job: &Execution) -> Series<'_> {
    (&job.key.source, &job.key.workflow, job.event.as_deref())
}

/// The jobs of `facts` are ordered by lane and then by end, and so are these.
pub fn current_jobs(facts: &Facts) -> Vec<Arc<Execution>> {
    let jobs = &facts.jobs;
    let mut newest: FxHashMap<Series, (Option<i64>, u32)> = FxHashMap::default();
    for job in jobs {
        let entry = newest.entry(series(job)).or_insert((job.run, job.attempt));
        *entry = (*entry).max((job.run, job.attempt));
    }
    let counts = |job: &&Arc<Execution>| {
        newest.get(&series(job)).is_some_and(|(run, attempt)| {
            // A matrix that never expanded is replaced by its legs in a later attempt.
            (job.run.is_none() || job.run == *run) && (job.attempt >= *attempt || !job.key.name.contains("${{"))
        })
    };
    let mut current = Vec::new();
    for key in jobs.chunk_by(|a, b| a.key == b.key) {
        let mut executions: Vec<&Arc<Execution>> =
            key.iter().filter(counts).filter(|job| !is_superseded(facts, job)).collect();
        executions.sort_by_key(|job| (job.event.clone(), job.attempt));
        for of_event in executions.chunk_by(|a, b| a.event == b.event) {
            current.extend(newest_attempts(of_event).into_iter().cloned());
        }
    }
    current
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
    facts.runs.iter().any(|run| is_of(run, job) && job.run.is_some_and(|own| own < run.id))
}

/// A run with no jobs, or with more still to come, stands as a job named after its workflow.
pub fn jobless_runs(facts: &Facts) -> impl Iterator<Item = JobVerdict> + '_ {
    let stands = |run: &&Run| {
        let own = || facts.jobs.iter().filter(|job| job.run == Some(run.id) && job.key.source.is_actions());
        let newer_run = |other: &Run| other.workflow == run.workflow && other.event == run.event && other.id > run.id;
        let superseded =
            facts.runs.iter().any(newer_run) || facts.jobs.iter().any(|job| is_of(run, job) && job.run > Some(run.id));
        let speaks_for_itself = match run.conclusion {
            Some(conclusion) => conclusion.is_unsuccessful() && own().next().is_none(),
            None => own().all(|job| job.state != State::Pending),
        };
        speaks_for_itself && !superseded
    };
    facts.runs.iter().filter(stands).map(|run| {
        let verdict = JobVerdict::unjudged(Arc::new(as_job(facts, run)));
        if verdict.job.state != State::Failed {
            return verdict;
        }
        let (reason, evidence) = broken_workflow(facts, run);
        JobVerdict { class: Some(reason.class()), reason: Some(reason), evidence, ..verdict }
    })
}

fn broken_workflow(facts: &Facts, run: &Run) -> (Reason, Vec<Evidence>) {
    let files = facts.change.as_ref().and_then(|change| change.head.files.as_deref());
    let mut workflows = files.unwrap_or_default().iter().filter(|path| path.starts_with(".github/workflows/"));
    // Another workflow file counts too, since one can call another.
    let edited = workflows.clone().find(|path| Some(*path) == run.path.as_ref()).or_else(|| workflows.next());
    let on_base = facts.base_runs.iter().filter(|other| other.workflow == run.workflow).max_by_key(|other| other.id);
    match (edited, on_base.map(|run| as_job(facts, run)).filter(|job| job.state == State::Failed)) {
        (Some(path), _) => (Reason::BrokenWorkflow, vec![Evidence::EditsFile { path: path.clone() }]),
        (None, Some(job)) if files.is_some() => {
            (Reason::FailsOnBase, vec![Evidence::FailsOnBase { witness: Witness::from(&job), distance: 0 }])
        }
        (None, _) => (Reason::NoLog, Vec::new()),
    }
}

fn as_job(facts: &Facts, run: &Run) -> Execution {
    Execution {
        id: JobId(run.id),
        sha: run.sha.clone(),
        key: Arc::new(JobKey { source: CiSystem::Actions, workflow: run.workflow.clone(), name: run.workflow.clone() }),
        run: Some(run.id),
        event: run.event.as_deref().map(Arc::from),
        attempt: 1,
        state: State::of(run.conclusion, &[]),
        started_at: Some(run.at),
        completed_at: run.conclusion.map(|_| run.at),
        url: Some(facts.repo.url(format_args!("actions/runs/{}", run.id))),
        base: None,
        signatures: Vec::new(),
        coverage: LogCoverage::Nothing,
    }
}
