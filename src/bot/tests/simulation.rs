//! A seeded day in a small repository, with every fault at once, deletions, force-pushes and a wrong clock.
//! `TRIAGER_SEEDS=500` runs more seeds, and
//! `TRIAGER_FIRST_SEED` picks where they start.
//!
//! Once the faults stop, each comment must say what a new bot says that meets no fault, and each command must have
//! been carried out or answered, once.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use tokio::sync::oneshot;

use super::{APP, AUTHOR, MAINTAINER, SHOP, Scene, boot, failing};
use crate::bot::Scope;
use crate::config::CheckMode;
use crate::model::{ActionKind, Span};
use crate::report::Digest;
use triager_sandbox::{Effect, Faults, Job, PERSONAL_TOKEN, Pr, Repo};

const STEPS: usize = 8;
const MAX_OPEN: usize = 3;
const COMMANDS: [&str; 8] = [
    "retry",
    "retry",
    "merge",
    "merge -f The release is due",
    "mark test flaky Seen before",
    "refresh",
    "help",
    "typo",
];

/// A command, and how things stood when it was written.
#[derive(Clone, Debug)]
struct Given {
    id: u64,
    pr: u64,
    text: &'static str,
    at: i64,
    head: String,
    reruns: usize,
}

/// The people and the CI system.
struct Crowd {
    rng: Rng,
    given: Vec<Given>,
}

fn open_pulls(shop: &Repo) -> Vec<u64> {
    shop.pulls.keys().copied().filter(|pr| shop.issues[pr].closed_at.is_none()).collect()
}

fn reruns_on(shop: &Repo, pr: u64) -> usize {
    shop.runs.values().filter(|run| run.pull == Some(pr)).map(|run| run.attempts.len() - 1).sum()
}

impl Crowd {
    fn ending(&mut self) -> Job {
        match self.rng.u8(..7) {
            0 | 1 => Job::passed("test"),
            2 => Job::runner_lost("test"),
            3 => Job::runner_shut_down("test"),
            4 => failing("test_tax").late_log(200),
            _ => failing("test_total"),
        }
    }

    fn start_ci(&mut self, shop: &mut Repo, sha: &str) {
        let test = if self.rng.u8(..3) == 0 { Job::running("test") } else { self.ending() };
        shop.run(sha, [test, Job::passed("lint")]);
    }

    fn finish_ci(&mut self, shop: &mut Repo) {
        let mut unfinished: Vec<u64> =
            shop.runs.values().filter(|it| it.conclusion.is_none()).map(|it| it.id).collect();
        unfinished.sort_unstable();
        for run in unfinished {
            let job = self.ending();
            if shop.runs[&run].requested.is_some() { shop.rerun(run, [job]) } else { shop.finish(run, job) }
        }
    }

    fn act(&mut self, shop: &mut Repo) {
        let open = open_pulls(shop);
        let Some(pr) = self.rng.choice(open.iter().copied()).filter(|_| self.rng.usize(..MAX_OPEN) < open.len()) else {
            let pr = Pr::new(&format!("Change {}", shop.pulls.len())).branch(&format!("work-{}", shop.pulls.len()));
            let pr = shop.open(if self.rng.bool() { pr.fork() } else { pr });
            return self.start_ci(shop, &shop.head(pr));
        };
        let edit = format!("Edit {}", shop.commits.len());
        match self.rng.u8(..16) {
            12 => {
                let labels = &super::DEFAULTS.config.verdicts.labels;
                let waivers = [
                    ("UNSTABLE ci / test", &labels.unstable),
                    ("DISABLED tests/test_cart.py::test_total", &labels.disabled),
                ];
                let (title, label) = waivers[self.rng.usize(..2)];
                shop.issue(title, "", &[label]);
            }
            13 => {
                let issues: Vec<u64> =
                    shop.issues.keys().copied().filter(|number| !shop.pulls.contains_key(number)).collect();
                self.rng.choice(issues).into_iter().for_each(|issue| shop.delete_issue(issue));
            }
            14 => {
                let tip = &shop.commits[&shop.tip("main")];
                if let Some(parent) = tip.parent.clone().filter(|_| tip.pull.is_none()) {
                    shop.move_branch("main", &parent);
                }
            }
            15 => {
                // Those of open pull requests' heads stay, since commands are judged by them.
                let is_in_use = |sha: &String| open.iter().any(|pr| shop.head(*pr) == *sha);
                let ended = shop
                    .runs
                    .values()
                    .filter(|run| run.conclusion.is_some() && run.attempts.len() == 1 && !is_in_use(&run.sha));
                let mut runs: Vec<u64> = ended.map(|run| run.id).collect();
                runs.sort_unstable();
                self.rng.choice(runs).into_iter().for_each(|run| shop.delete_run(run));
            }
            0 => {
                let sha = shop.push(pr, edit.as_str());
                self.start_ci(shop, &sha);
            }
            1 => {
                let sha = shop.force_push(pr, edit.as_str());
                self.start_ci(shop, &sha);
            }
            2 => {
                let sha = shop.commit("main", edit.as_str());
                self.start_ci(shop, &sha);
            }
            3 => {
                let run = shop.commits[&shop.head(pr)].runs[0];
                if shop.runs[&run].conclusion.is_some() {
                    shop.rerun(run, [self.ending()]);
                }
            }
            4 => {
                let report = shop.comments_on(pr).find(|it| Digest::of_comment(&it.body).is_some()).map(|it| it.id);
                report.into_iter().for_each(|id| shop.delete_comment(id));
            }
            5..=7 => self.finish_ci(shop),
            _ => {
                let text = COMMANDS[self.rng.usize(..COMMANDS.len())];
                let id =
                    shop.comment(pr, if text == "retry" { AUTHOR } else { MAINTAINER }, &format!("/triager {text}"));
                self.given.push(Given {
                    id,
                    pr,
                    text,
                    at: shop.now(),
                    head: shop.head(pr),
                    reruns: reruns_on(shop, pr),
                });
            }
        }
    }
}

/// Runs a cycle during which the world may move, and the process may die.
async fn troubled_cycle(scene: &mut Scene, rng: &mut Rng, crowd: &Arc<Mutex<Crowd>>) {
    let mut deliveries = scene.github.world().take_deliveries();
    rng.shuffle(&mut deliveries);
    for delivery in deliveries.iter().filter(|_| rng.u8(..4) > 0) {
        scene.bot.events.deliver(delivery.event, &delivery.payload);
    }
    let (kill, killed) = oneshot::channel();
    let crowd = crowd.clone();
    scene.github.world().after(rng.usize(..40), move |world| crowd.lock().unwrap().act(world.repo(SHOP)));
    scene.github.world().after(rng.usize(..100), move |_| kill.send(()).unwrap_or_default());
    let scope = [Scope::Everything, Scope::Running, Scope::Events][rng.usize(..3)];
    let died = tokio::select! {
        biased;
        _ = killed => true,
        _ = scene.attempt(scope) => false,
    };
    scene.github.world().cancel_scheduled();
    if died {
        scene.restart();
    }
}

async fn simulate(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let mut scene = Scene::with(if seed.is_multiple_of(2) { APP } else { PERSONAL_TOKEN }, |config| {
        (config.commands.merge, config.retry.auto, config.poll.history) = (true, true, Span::DAY);
        config.check.mode = if seed.is_multiple_of(3) { CheckMode::Gating } else { CheckMode::Off };
    });
    let crowd = Arc::new(Mutex::new(Crowd { rng: rng.fork(), given: Vec::new() }));
    scene.sync().await;
    scene.github.world().faults =
        Faults { lost_answer: 0.25, bad_gateway: rng.f64() * 0.4, ..Faults::seeded(seed, 0.02) };
    for _ in 0..STEPS {
        for _ in 0..3 {
            scene.wait(rng.i64(1..200));
            crowd.lock().unwrap().act(&mut scene.shop());
        }
        scene.github.world().limits.hourly = (rng.u8(..8) == 0).then(|| rng.u32(30..200));
        scene.machine.skew.store([0, 30, -30, 660, -660, 3600, -3600][rng.usize(..7)], Ordering::SeqCst);
        troubled_cycle(&mut scene, &mut rng, &crowd).await;
        let pulls = open_pulls(&scene.shop());
        assert!(pulls.iter().all(|pr| scene.reports(*pr).len() <= 1), "a comment is doubled");
    }

    scene.github.world().faults = Faults::default();
    scene.github.world().limits.hourly = None;
    // Retries and merges start more work, so it takes a few cycles for all to come to rest.
    for round in 0.. {
        assert!(round < 8, "it never comes to rest");
        crowd.lock().unwrap().finish_ci(&mut scene.shop());
        // Long enough for a new quota, and for pushes that came and went to be looked for.
        scene.wait(3600);
        let effects = scene.effects().len();
        scene.sync().await;
        if scene.effects().len() == effects
            && scene.store.commands().open::<serde_json::Value>(scene.id()).unwrap().is_empty()
        {
            break;
        }
    }
    let given = crowd.lock().unwrap().given.clone();
    check_commands(&scene, &given);
    check_comments(&scene).await;
}

fn check_commands(scene: &Scene, given: &[Given]) {
    let (effects, actions) = (scene.effects(), scene.actions());
    for command in given {
        let replies = scene.replies(command.id);
        let own =
            || actions.iter().filter(|it| it.at.0 == command.at && u64::from(it.pr) == command.pr && it.by.is_some());
        let was_done = match command.text.split(' ').next().unwrap() {
            "retry" => reruns_on(&scene.shop(), command.pr) > command.reruns,
            "merge" => scene.shop().pulls[&command.pr].merge_commit.is_some(),
            "mark" => {
                own().any(|it| matches!(it.kind, ActionKind::Correction { .. }) && it.sha.as_str() == command.head)
            }
            "refresh" => true,
            _ => false,
        };
        assert!(
            scene.is_acknowledged(command.id) && (was_done || !replies.is_empty()),
            "lost: {command:?}\n{actions:?}"
        );
        assert!(replies.len() <= 1, "answered twice: {command:?}");
    }
    let shop = scene.shop();
    for effect in &effects {
        match effect {
            Effect::Merged { pull, head, .. } => {
                let asked = |it: &Given| it.pr == *pull && it.head == *head && it.text.starts_with("merge");
                assert!(given.iter().any(asked), "a stale head was merged: {effect:?}");
            }
            Effect::Rerun { run, .. } => {
                // Only one job ever fails, and it gets one automatic retry.
                let pr = shop.runs[run].pull.unwrap();
                let asked = given.iter().filter(|it| it.pr == pr && it.text == "retry").count();
                let done = effects.iter().filter(|it| matches!(it, Effect::Rerun { run: same, .. } if same == run));
                assert!(done.count() <= asked + 1, "re-run too often: {effect:?}");
                let recorded = |kind: &ActionKind| matches!(kind, ActionKind::Retry { run: same, .. } if *same == Some(*run as i64));
                assert!(actions.iter().any(|it| recorded(&it.kind)), "not recorded: {effect:?}");
            }
        }
    }
}

async fn check_comments(scene: &Scene) {
    let mut settings = scene.settings.clone();
    (settings.config.post, settings.config.db) = (false, scene.folder.path().join("fault-free.db"));
    let (bot, _, store, previews) = boot(&settings, scene.token, &scene.machine);
    // GitHub has no record of who asked for what.
    let id = store.repos().save(&scene.store.repos().get(scene.id()).unwrap(), scene.shop().id as i64, &[]).unwrap();
    scene.actions().iter().for_each(|action| store.pulls().save_action(id, action).unwrap());
    bot.cycle(Scope::Everything).await.unwrap();
    let pulls = open_pulls(&scene.shop());
    for pr in pulls {
        let (said, expected) = (scene.report(pr).body, previews.lock().unwrap()[&pr].clone());
        assert!(
            Digest::of_comment(&said) == Digest::of_comment(&expected),
            "#{pr} says:\n{said}\nand not:\n{expected}"
        );
    }
}

/// Runs `simulate` on this many seeds, unless the environment says otherwise.
pub fn for_each_seed(seeds: u64, simulate: impl AsyncFn(u64)) {
    let number = |name, usual: u64| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let first = number("TRIAGER_FIRST_SEED", 0);
    let fails = |seed: &u64| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| runtime.block_on(simulate(*seed))));
        outcome.inspect_err(|_| eprintln!("That was seed {seed}.")).is_err()
    };
    let failed: Vec<u64> = (first..first + number("TRIAGER_SEEDS", seeds)).filter(fails).collect();
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}

#[test]
fn faults_leave_no_trace() {
    for_each_seed(4, simulate);
}
