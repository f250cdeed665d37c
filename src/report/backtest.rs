//! The backtest's summary, by which a maintainer decides whether to let the bot post. The page has the same words.

use std::collections::BTreeMap;

use askama::Template;
use serde::Serialize;

use super::table::table;
use super::{Markup, count, one_line, percent};
use crate::model::{Class, JobId, Policy, Reason, Repo, RepoName, Sha, Time};
use crate::query::accuracy::{Accuracy, ErrorRate, Mistake, Moment, Score};
use crate::query::branch::RevertScore;
use crate::query::readiness::{self, Readiness, ShortOfGate};

/// Of each kind, in prose.
const MAX_MISTAKES: usize = 5;
pub const OUTCOMES: &str = "A failure turned out unrelated if it passed on a re-run or after a pure rebase, or landed \
    unchanged and left the branch free of it; real if it recurred more often than it does for others.";

#[derive(Template)]
#[template(path = "backtest.txt")]
struct BacktestTemplate<'a> {
    m: Markup,
    repo: &'a Repo,
    accuracy: &'a Accuracy,
    reasons: String,
    advice: String,
}

#[derive(Template)]
#[template(path = "phrases/readiness.txt")]
struct ReadinessPhrase {
    m: Markup,
    readiness: Readiness,
    /// The blames that a new push mended, if the advice rests on their being right.
    mended: Option<usize>,
}

/// How one of the two answers that authors get has fared.
pub struct AnswerRecord {
    pub name: &'static str,
    pub of: fn(&Score) -> ErrorRate,
    /// Once all of a commit's jobs had ended.
    pub record: ErrorRate,
    /// When the job itself ended.
    early: ErrorRate,
    /// How often it was given, with or without a known outcome.
    given: usize,
    /// How many of those without one passed on a new diff, where that speaks for the answer.
    mended: usize,
}

impl AnswerRecord {
    /// What follows its name, in plain text.
    pub fn sentence(&self) -> String {
        let times =
            |ErrorRate { known, wrong }| format!("{wrong} of {} ({})", count(known, "time"), percent(wrong, known));
        let main = match (self.record.known, self.given - self.record.known) {
            (0, 0) => "was never said.".to_owned(),
            (0, given) => format!("was said {}, with no outcome known yet.", count(given, "time")),
            (_, 0) => format!("was wrong {}.", times(self.record)),
            (_, rest) => format!("was wrong {}; for {rest} more, no outcome is known.", times(self.record)),
        };
        let early = (self.early.wrong > self.record.wrong).then(|| times(self.early));
        let mended = (self.mended > 0)
            .then(|| format!(" A new push mended {} of those, as it would a real failure.", self.mended));
        main + &mended.unwrap_or_default()
            + &early.map(|it| format!(" While other jobs were still running it was wrong {it}.")).unwrap_or_default()
    }
}

pub fn answers(accuracy: &Accuracy) -> [AnswerRecord; 2] {
    let answer = |name, of: fn(&Score) -> ErrorRate, holds: fn(Class) -> bool, mended| {
        let reasons = accuracy.when_settled.reasons.iter().filter(|(reason, _)| holds(reason.class()));
        let (record, early) = (of(&accuracy.when_settled.overall), of(&accuracy.when_ended.overall));
        AnswerRecord {
            name,
            mended,
            of,
            record,
            early,
            given: reasons.map(|(_, (jobs, _))| jobs).sum::<usize>().max(record.known),
        }
    };
    [
        answer(
            "“Yours”",
            Score::blames,
            |class| class == Class::Real,
            accuracy.when_settled.overall.blamed_then_mended,
        ),
        answer("“Not yours”", Score::excuses, Class::is_excused, 0),
    ]
}

/// How much it left undecided, in plain text.
pub fn coverage(accuracy: &Accuracy) -> String {
    let it = &accuracy.when_settled.overall;
    let kinds = [
        (it.unrelated, "unrelated", it.unrelated_excused, "excused", it.unrelated_unknown),
        (it.real, "real", it.real_blamed, "blamed", it.real_unknown),
    ];
    let sentences = kinds.into_iter().filter(|(all, ..)| *all > 0).map(|(all, kind, right, verb, unknown)| {
        let (right, unknown) = (percent(right, all), percent(unknown, all));
        format!("Of {} that turned out {kind}, it {verb} {right} and left {unknown} undecided.", count(all, "failure"))
    });
    sentences.collect::<Vec<_>>().join(" ")
}

pub fn mistakes(accuracy: &Accuracy) -> [(&'static str, &[Mistake]); 2] {
    [("Worst wrong excuses", &accuracy.mistakes), ("Worst wrong blames", &accuracy.wrong_blames)]
}

/// Markup.
pub fn what_happened(m: Markup, repo: &Repo, mistake: &Mistake) -> String {
    match (mistake.class, &mistake.reverted_by, mistake.corrected) {
        (Class::Real, _, true) => "blamed, then corrected by a maintainer".to_owned(),
        (Class::Real, _, false) => "blamed, but the same diff passed".to_owned(),
        (_, Some(revert), _) => format!("excused, merged, then reverted in {}", m.commit(repo, revert)),
        (_, None, true) => "excused, then marked real by a maintainer".to_owned(),
        (_, None, false) => "excused, but it kept failing".to_owned(),
    }
}

/// One sentence of markup.
pub fn advice(m: Markup, score: &Score, policy: &Policy) -> askama::Result<String> {
    let readiness = Readiness::of(score, policy);
    let rests_on_them = Readiness::of(&Score { blamed_then_mended: 0, ..*score }, policy) != readiness;
    one_line(&ReadinessPhrase { m, readiness, mended: rests_on_them.then_some(score.blamed_then_mended) })
}

fn limit(share: &f64) -> String {
    format!("{}%", (share * 1e4).round() / 100.0)
}

fn share(part: usize, whole: usize) -> String {
    format!("{} ({part} of {whole})", percent(part, whole))
}

pub fn text(m: Markup, repo: &Repo, accuracy: &Accuracy, policy: &Policy) -> askama::Result<String> {
    let rows = accuracy.when_settled.reasons.iter().map(|(reason, (jobs, own))| {
        let class = if *reason == Reason::FollowsOthers { "not scored" } else { super::class_name(reason.class()) };
        let counts = [*jobs, own.unrelated, own.real, jobs - own.known()].map(|count| count.to_string());
        [format!("{} ({class})", reason.name())].into_iter().chain(counts).collect()
    });
    let reasons = table(m, &["Reason", "Jobs", "Unrelated", "Real", "Not known"], rows);
    let advice = advice(m, &accuracy.when_settled.overall, policy)?;
    Ok(BacktestTemplate { m, repo, accuracy, reasons, advice }.render()? + "\n")
}

/// What `backtest --summary` prints. Fields may be added; none is ever renamed or dropped.
#[derive(Serialize)]
pub struct SummaryJson<'a> {
    schema: u32,
    repo: &'a RepoName,
    from: Option<Time>,
    until: Option<Time>,
    failed_jobs: usize,
    readiness: &'static str,
    when_ended: MomentJson,
    when_settled: MomentJson,
    wrong_excuses: Vec<MistakeJson<'a>>,
    wrong_blames: Vec<MistakeJson<'a>>,
    reverts: RevertScore,
}

#[derive(Serialize)]
struct MomentJson {
    blames: ErrorRate,
    excuses: ErrorRate,
    unrelated: OutcomeJson,
    real: OutcomeJson,
    classes: BTreeMap<Class, usize>,
    reasons: BTreeMap<Reason, ReasonJson>,
}

/// The verdicts on the failures that turned out one way. Each share is null where there are none.
#[derive(Serialize)]
struct OutcomeJson {
    jobs: usize,
    excused: usize,
    blamed: usize,
    unknown: usize,
    excused_share: Option<f64>,
    blamed_share: Option<f64>,
    unknown_share: Option<f64>,
}

#[derive(Serialize)]
struct ReasonJson {
    jobs: usize,
    unrelated: usize,
    real: usize,
}

#[derive(Serialize)]
struct MistakeJson<'a> {
    job: JobId,
    name: &'a str,
    sha: &'a Sha,
    pr: Option<u32>,
    at: Time,
    class: Class,
    reason: Reason,
    url: String,
}

pub fn summary<'a>(repo: &'a Repo, accuracy: &'a Accuracy, policy: &Policy) -> SummaryJson<'a> {
    let outcome = |jobs: usize, excused: usize, blamed: usize, unknown: usize| {
        let of = |part: usize| (jobs > 0).then(|| part as f64 / jobs as f64);
        OutcomeJson {
            jobs,
            excused,
            blamed,
            unknown,
            excused_share: of(excused),
            blamed_share: of(blamed),
            unknown_share: of(unknown),
        }
    };
    let moment = |Moment { classes, overall: it, reasons }: &Moment| MomentJson {
        blames: it.blames(),
        excuses: it.excuses(),
        unrelated: outcome(it.unrelated, it.unrelated_excused, it.unrelated_blamed, it.unrelated_unknown),
        real: outcome(it.real, it.real_excused, it.real_blamed, it.real_unknown),
        classes: classes.clone(),
        reasons: (reasons.iter())
            .map(|(reason, (jobs, own))| {
                (*reason, ReasonJson { jobs: *jobs, unrelated: own.unrelated, real: own.real })
            })
            .collect(),
    };
    let mistake = |it: &'a Mistake| {
        let Mistake { job, pr, at, class, reason, .. } = *it;
        MistakeJson { job, name: &it.name, sha: &it.sha, pr, at, class, reason, url: it.link(repo) }
    };
    let (from, until) = accuracy.span.unzip();
    SummaryJson {
        schema: 1,
        repo: &repo.name,
        from,
        until,
        failed_jobs: accuracy.failed_jobs,
        readiness: match Readiness::of(&accuracy.when_settled.overall, policy) {
            Readiness::TooFewOutcomes { .. } => "too_few_outcomes",
            Readiness::WrongBlames(_) | Readiness::WrongExcuses(_) => "not_ready",
            Readiness::Comment(_) => "comment",
            Readiness::Gate => "gate",
        },
        when_ended: moment(&accuracy.when_ended),
        when_settled: moment(&accuracy.when_settled),
        wrong_excuses: accuracy.mistakes.iter().map(mistake).collect(),
        wrong_blames: accuracy.wrong_blames.iter().map(mistake).collect(),
        reverts: accuracy.reverts,
    }
}
