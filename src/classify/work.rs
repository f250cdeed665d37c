//! Whether an excused job did all its work: its script got to the end, it did what it does when it passes, and nothing
//! else is wrong.
//!
//! What is not shown holds the merge. What differs from the very run that gives the excuse takes the excuse away too.

use super::context::JobContext;
use super::last_lines::ComparedRuns;
use super::{baseline, values};
use crate::model::{
    AlikeRun, ClosingLine, Evidence, FailedJob, Failure, FailureKind, Finding, Hold, LineKey, Outline, Reason, Scan,
    ScriptProgress, Shortfall, StepOutline, Totals, TroubleKind, WorkUnit, is_script, words,
};

/// A run that gives an excuse and has more lines of trouble of its own than this shows that such lines come and go.
const MOST_CHANCE_LINES: usize = 5;
/// An edit of a test file explains the loss of so many tests. More may be a run that ended early.
const TESTS_DELETED_PER_FILE: u64 = 5;
const MOST_TESTS_DELETED: u64 = 20;

/// One failed step, with the runs that it is held against.
struct FailedStep<'a> {
    own: &'a StepOutline,
    passing: Option<&'a StepOutline>,
    /// The failed steps of others' runs that had one of its job's failures.
    alike_runs: Vec<&'a StepOutline>,
    /// The same step on the base, where that has all of this job's failures.
    on_base: Option<&'a StepOutline>,
    /// How many files that may hold tests the change edits.
    edited_test_files: u64,
    /// A script that it edits, and that the step may run.
    edited_script: Option<&'a String>,
    /// A test passed on a retry, and its failed tries may have been counted.
    has_retries: bool,
}

fn failed_steps(outline: &Outline) -> impl Iterator<Item = &StepOutline> {
    outline.steps.iter().filter(|step| step.progress.is_some())
}

fn steps(cx: JobContext<'_>) -> Vec<FailedStep<'_>> {
    let (failed, change) = (cx.failed, &cx.commit.change);
    let has_all = |it: &&AlikeRun| failed.scan.failures.iter().all(|failure| it.job.has(failure.signature));
    let base = base_run(cx).filter(|base| has_all(base) || is_unrecognised(&failed.scan));
    let step = |own| FailedStep {
        own,
        passing: failed.passing.as_ref().and_then(|passing| passing.outline.counterpart(own)),
        alike_runs: cx.alike_runs().filter_map(|it| it.scan.outline.as_ref()).flat_map(failed_steps).collect(),
        on_base: base.and_then(|base| base.scan.outline.as_ref()?.counterpart(own)),
        has_retries: !failed.scan.flakes.is_empty(),
        // A branch commit's files are not known.
        edited_test_files: change.files().iter().filter(|path| may_hold_tests(path)).count() as u64
            + u64::from(cx.facts.change.is_none()),
        edited_script: change.files().iter().find(|path| may_be_run(path, own.check.as_deref().unwrap_or_default())),
    };
    failed.scan.outline.iter().flat_map(failed_steps).map(step).collect()
}

fn base_run(cx: JobContext<'_>) -> Option<&AlikeRun> {
    cx.failed.alike_runs.iter().find(|it| it.is_base && it.job.key == cx.failed.job.key)
}

fn is_unrecognised(scan: &Scan) -> bool {
    !scan.failures.iter().any(Failure::is_recognised)
}

/// Whether a passing log could show a failure that no rule knows to be the base's.
pub fn may_be_as_on_base(cx: JobContext) -> bool {
    let has_all =
        |base: &AlikeRun| cx.failed.job.signatures.iter().any(|it| base.job.has(*it)) && is_unrecognised(&base.scan);
    is_unrecognised(&cx.failed.scan) && base_run(cx).is_some_and(has_all)
}

/// Where no rule knows the tool, the lines that were picked say little. But if all that the step prints beyond a
/// passing run is what it prints on the base, the failure is the base's.
pub fn same_output_as_base(cx: JobContext) -> Option<Finding> {
    let (scan, base) = (&cx.failed.scan, base_run(cx)?);
    let steps = Some(scan)
        .filter(|it| is_unrecognised(it) && is_unrecognised(&base.scan) && cx.failed.has_log)
        .map(|_| steps(cx))?;
    let said: Vec<Vec<&str>> = steps.iter().map(|step| step.runs().shared_with_base()).collect::<Option<_>>()?;
    let finding = baseline::fails_on_base(cx, base.scan.failures.first().filter(|_| !said.is_empty())?)?;
    let is_from_it = finding
        .evidence
        .iter()
        .any(|it| matches!(it, Evidence::FailsOnBase { witness, .. } if witness.job == base.job.id));
    let is_named =
        |path: &String| said.iter().flatten().any(|line| line.contains(path.rsplit('/').next().unwrap_or(path)));
    let hold = finding.hold.or(cx.commit.change.files().iter().any(is_named).then_some(Hold::TestEdited));
    is_from_it.then(|| finding.holding(hold))
}

fn may_hold_tests(path: &str) -> bool {
    let is_test = |word: &str| {
        let is_named = ["Test", "Tests", "Spec", "IT"].iter().any(|it| word.ends_with(it)) || word.starts_with("Test");
        is_named || ["test", "tests", "spec", "specs", "t", "cy", "e2e", "feature", "bats"].contains(&word)
    };
    // Rust keeps tests beside the code.
    words(path).any(is_test) || path.ends_with(".rs")
}

fn may_be_run(path: &str, command: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    is_script(name) || command.split([' ', '/']).any(|word| word == name)
}

/// What takes away the excuse of a job whose every failure has one.
pub fn unexplained(cx: JobContext) -> Option<Finding> {
    let shortfall = steps(cx).iter().find_map(|step| step.less_than_base().or_else(|| step.plain_trouble()))?;
    Some(Finding::new(Reason::Incomplete, [Evidence::Unexplained { shortfall }]))
}

/// The first thing that keeps an excused job from counting as one that ran its checks.
pub fn shortfall(cx: JobContext) -> Option<Shortfall> {
    let FailedJob { scan, has_log, interruption, skipped_checks, .. } = cx.failed;
    let Scan { failures, incomplete, stopped_early, outline, is_cut_off, .. } = scan.as_ref();
    let cuts_short = |kind| match kind {
        FailureKind::Build | FailureKind::Setup | FailureKind::Infra => true,
        FailureKind::Test | FailureKind::Lint | FailureKind::Error | FailureKind::Flaky => false,
        FailureKind::Guess | FailureKind::Generic => false,
    };
    // Such a failure is named after its file alone.
    let is_suite =
        |it: &&Failure| it.test.as_ref().zip(it.file.as_ref()).is_some_and(|(test, file)| file.ends_with(test));
    let (steps, suites) = (steps(cx), failures.iter().filter(is_suite).count());
    let is_unread = !*has_log || *incomplete || *is_cut_off || interruption.is_some();
    (is_unread.then_some(Shortfall::LogIncomplete))
        .or_else(|| failures.iter().any(|it| cuts_short(it.kind)).then_some(Shortfall::NotBuilt))
        .or_else(|| steps.is_empty().then_some(Shortfall::LogIncomplete))
        .or_else(|| steps.iter().find_map(FailedStep::left_out))
        .or_else(|| (suites > 0).then_some(Shortfall::NotLoaded { suites }))
        .or_else(|| step_left_out(cx, outline.as_ref()?))
        .or_else(|| skipped_checks.then_some(Shortfall::SkippedSteps))
        .or_else(|| stopped_early.then_some(Shortfall::StoppedEarly))
        .or_else(|| values::beyond_all_seen(cx))
        .or_else(|| steps.iter().find_map(|step| step.any_trouble().or_else(|| step.lacks_passing_run())))
}

/// A later step of the passing run that this one never began. Where the CI system lists the steps, its word counts.
fn step_left_out(cx: JobContext, own: &Outline) -> Option<Shortfall> {
    let passing = &cx.failed.passing.as_ref().filter(|_| !cx.failed.has_steps)?.outline;
    let failed = failed_steps(own).next()?;
    let later = passing.steps.iter().skip_while(|step| step.script != failed.script);
    let command = later.filter(|step| own.counterpart(step).is_none()).find_map(|step| step.check.clone())?;
    Some(Shortfall::NeverRan { command })
}

/// How many ran here and how many there, by a measure that both give, if it is fewer here.
fn fewer(own: Totals, usual: Totals) -> Option<(u64, u64)> {
    let (ended, listed) = (|it: Totals| it.passed + it.failed, |it: Totals| it.all.saturating_sub(it.skipped));
    let by_outcome = usual.passed > 0 && (own.passed > 0 || own.failed == 0 || own.all == 0);
    let measures = [
        by_outcome.then(|| (ended(own), ended(usual))),
        (usual.all > 0 && own.all > 0).then(|| (listed(own), listed(usual))),
        Some((ended(own).max(listed(own)), if usual.passed > 0 { usual.passed } else { listed(usual) })),
    ];
    measures.into_iter().flatten().find(|(ran, usual)| ran < usual)
}

impl<'a> FailedStep<'a> {
    fn lacks(step: &StepOutline, key: LineKey) -> bool {
        step.work.lacks(key) && step.output.lacks(key)
    }

    /// Whether the change may have deleted all that is missing.
    fn explains_loss(&self, of: WorkUnit, missing: u64) -> bool {
        missing
            <= match of {
                WorkUnit::Tests => (TESTS_DELETED_PER_FILE * self.edited_test_files).min(MOST_TESTS_DELETED),
                _ => self.edited_test_files,
            }
    }

    /// The first total that is lower than in `usual`, unless `may_shrink` by so much.
    fn lower_total(&self, usual: &StepOutline, may_shrink: impl Fn(WorkUnit, u64) -> bool) -> Option<Shortfall> {
        usual.totals.iter().find_map(|(&of, &usual)| {
            match fewer(self.own.totals.get(&of).copied().unwrap_or_default(), usual)? {
                (0, _) => Some(Shortfall::NoTotals { of }),
                (ran, usual) if may_shrink(of, usual - ran) && !matches!(of, WorkUnit::Tasks | WorkUnit::Packages) => {
                    None
                }
                (ran, usual) => Some(Shortfall::Fewer { ran, usual, of }),
            }
        })
    }

    /// The base had the same failures and went further, so something else stopped this run.
    fn less_than_base(&self) -> Option<Shortfall> {
        let base = self.on_base?;
        let failed = |step: &StepOutline| step.totals.get(&WorkUnit::Tests).map_or(0, |it| it.failed);
        let more = (failed(self.own) > failed(base) && failed(base) > 0 && !self.has_retries)
            .then(|| Shortfall::MoreFailed { failed: failed(self.own), on_base: failed(base) });
        let cut = || {
            let passing = self.passing.filter(|_| self.edited_test_files == 0)?;
            let mut lost = self.unreplaced(passing, false).filter(|(key, _)| base.work.has(*key));
            lost.next().map(|(_, line)| Shortfall::MissingOutput { line: line.clone() })
        };
        more.or_else(|| self.lower_total(base, |_, _| self.edited_test_files > 0)).or_else(cut)
    }

    fn runs(&self) -> ComparedRuns<'a, '_> {
        ComparedRuns { own: self.own, passing: self.passing, alike: &self.alike_runs, base: self.on_base }
    }

    fn left_out(&self) -> Option<Shortfall> {
        if let Some(ScriptProgress::Short(shortfall)) = &self.own.progress {
            return Some(shortfall.clone());
        }
        // A passing run shows nothing of a silent check that the change adds.
        if let Some(path) = self.edited_script.filter(|_| self.own.progress == Some(ScriptProgress::Opaque)) {
            return Some(Shortfall::MayNotHaveRun { command: path.clone() });
        }
        let passing = self.passing?;
        // A package that the change adds is not missed in any other way.
        let silent = |step: &StepOutline| step.announced.map_or(0, |it| it.all.saturating_sub(it.ended));
        if let Some(packages) = self.own.announced.filter(|_| silent(self.own) > silent(passing)) {
            return Some(Shortfall::Fewer { ran: packages.ended, usual: packages.all, of: WorkUnit::Packages });
        }
        // Tests may have been deleted, if the same failure kept none from running elsewhere.
        let is_whole = |other: &&StepOutline| {
            passing.totals.iter().all(|(of, usual)| other.totals.get(of).is_some_and(|it| fewer(*it, *usual).is_none()))
        };
        let may_shrink = self.edited_test_files > 0 && self.on_base.iter().any(is_whole);
        self.lower_total(passing, |of, missing| may_shrink && self.explains_loss(of, missing)).or_else(|| {
            let missing = self.unreplaced(passing, may_shrink).next().map(|(_, line)| line);
            missing.or_else(|| self.unreached(passing)).map(|line| Shortfall::MissingOutput { line: line.clone() })
        })
    }

    /// A line that closes the passing run, and that a hidden script did not get to.
    fn unreached(&self, passing: &'a StepOutline) -> Option<&'a String> {
        let keys = self.own.last_keys.as_ref()?;
        let is_missing = |line: &&ClosingLine| keys.iter().filter(|key| **key == line.key).count() < line.times;
        passing.closing.iter().rfind(is_missing).map(|line| &line.text)
    }

    /// The lines of the passing run that are missing here, with nothing in their place.
    fn unreplaced(&self, passing: &'a StepOutline, may_shrink: bool) -> impl Iterator<Item = (LineKey, &'a String)> {
        // A known tool's other output varies more than its totals and its list of work do.
        let is_known = self.own.progress == Some(ScriptProgress::KnownTool);
        let samples = [Some(&passing.work), (!is_known).then_some(&passing.output)].into_iter().flatten();
        let missing =
            samples.flat_map(|it| it.keys.iter().zip(&it.texts)).filter(|(key, _)| Self::lacks(self.own, **key));
        // A line that a run with the same failure has was not cut by that failure. It was renamed, if another has
        // taken its place.
        let was_reached = |key| self.alike_runs.iter().any(|other| other.work.has(key) || other.output.has(key));
        let is_new = move |key: &&LineKey| Self::lacks(passing, **key) && !was_reached(**key);
        let mut renamed = self.own.work.keys.iter().chain(&self.own.output.keys).filter(is_new);
        let may_be_deleted = may_shrink && !passing.totals.is_empty();
        let is_lost =
            move |(key, _): &(&LineKey, _)| !was_reached(**key) || !(may_be_deleted || renamed.next().is_some());
        missing.filter(is_lost).map(|(key, line)| (*key, line))
    }

    fn lacks_passing_run(&self) -> Option<Shortfall> {
        let shows_work = |it: &StepOutline| !it.work.is_empty() || !it.output.is_empty() || !it.totals.is_empty();
        let is_shown = match self.own.progress {
            Some(ScriptProgress::KnownTool) => true,
            Some(ScriptProgress::LastCommand) => self.passing.is_some(),
            Some(ScriptProgress::Opaque) => self.passing.is_some_and(shows_work),
            Some(ScriptProgress::Short(_)) | None => false,
        };
        (!is_shown).then_some(Shortfall::NoPassingLog)
    }

    fn others(&self) -> impl Iterator<Item = &StepOutline> {
        self.passing.into_iter().chain(self.alike_runs.iter().copied())
    }

    fn speaks_of(step: &StepOutline, key: LineKey) -> bool {
        step.known_trouble.contains(&key) || step.trouble.iter().any(|trouble| trouble.key == key)
    }

    /// The lines of trouble that no run which passed, or which gives the excuse, has.
    fn new_trouble(&self) -> impl Iterator<Item = (&String, TroubleKind)> {
        let lines = self.own.trouble.iter().filter(|it| !self.others().any(|other| Self::speaks_of(other, it.key)));
        let is_new = |word: &String| !self.others().any(|other| other.other_counts.contains_key(word));
        let counts = self.own.other_counts.iter().filter(move |(word, _)| is_new(word) && !self.alike_runs.is_empty());
        let lines = lines.filter(|it| it.kind != TroubleKind::Routine || !self.alike_runs.is_empty());
        (lines.map(|it| (&it.text, it.kind)))
            .chain(counts.map(|(_, line)| (line, TroubleKind::Stated)))
            .chain(self.runs().suspect_lines())
    }

    fn plain_trouble(&self) -> Option<Shortfall> {
        let is_quiet = |other: &&StepOutline| {
            let is_chance =
                |key| !Self::speaks_of(self.own, key) && !self.passing.is_some_and(|it| Self::speaks_of(it, key));
            !other.is_noisy && other.trouble.iter().filter(|it| is_chance(it.key)).count() <= MOST_CHANCE_LINES
        };
        let is_telling = !self.own.is_noisy && !self.alike_runs.is_empty() && self.alike_runs.iter().all(is_quiet);
        // A wrapper's closing lines name versions and modules, which change. Only a further one tells of a further failure.
        let routine = |step: &StepOutline| step.trouble.iter().filter(|it| it.kind == TroubleKind::Routine).count();
        let has_more = self.alike_runs.iter().all(|other| routine(other) < routine(self.own));
        let is_plain = |kind| kind == TroubleKind::Stated || (kind == TroubleKind::Routine && has_more);
        let (line, _) = self.new_trouble().find(|(_, kind)| is_telling && is_plain(*kind))?;
        Some(Shortfall::OtherTrouble { line: line.clone() })
    }

    fn any_trouble(&self) -> Option<Shortfall> {
        let line = self.new_trouble().next().map(|(line, _)| Shortfall::OtherTrouble { line: line.clone() });
        line.or(self.own.is_noisy.then_some(Shortfall::LogIncomplete))
    }
}
