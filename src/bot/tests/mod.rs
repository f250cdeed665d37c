//! The real bot against the simulated GitHub, on a clock that moves only when it is told to.

mod breakages;
mod checks;
mod collecting;
mod commands;
mod comment;
mod damaged_reads;
mod deletions;
mod flake_issues;
mod follow_through;
mod freshness;
mod hidden_flakes;
mod identity;
mod merging;
mod other_ci;
mod outputs;
mod parallel;
mod quota;
mod recovery;
mod retries;
mod service;
mod sharing;
mod sign_in;
mod simulation;
mod sources;
mod traps;
mod upkeep;
mod witnesses;

use std::collections::BTreeMap;
use std::ops::DerefMut;
use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock, Mutex};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tempfile::TempDir;

use crate::bot::update::Summary;
use crate::bot::{Bot, Outlets, Scope};
use crate::ci::Sites;
use crate::clock::{Clock, ServerClock};
use crate::config::{Config, Settings};
use crate::derive::scanner_hash;
use crate::github::Credentials;
use crate::model::Action;
use crate::query;
use crate::report::{self, Digest};
use crate::store::{Reader, RepoId, Store};
use crate::sync::Connection;
use crate::testing::network::{ManualClock, SkewedClock, host};
use triager_sandbox::{APP_ID, CI_TOKEN, Comment, Counters, Effect, Job, PERSONAL_TOKEN, Pr, Repo, Sandbox};

/// 2027-01-15T08:00:00Z.
const START: i64 = 1_800_000_000;
const SHOP: &str = "acme/shop";
const MAINTAINER: &str = "maintainer-1";
const AUTHOR: &str = "dev-1";
/// In place of a token: sign in as the App.
const APP: &str = "";

static DEFAULTS: LazyLock<Settings> = LazyLock::new(|| Settings::parse("repos = ['acme/shop']", "the test").unwrap());

const APP_KEY: &[u8] = include_bytes!("../../../sandbox/src/tests/throwaway-key.der");

fn pem(label: &str, der: &[u8]) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der))
}

/// A repository whose default branch is green, and a bot that posts to it.
struct Scene {
    github: Sandbox,
    /// GitHub's.
    clock: Arc<ManualClock>,
    /// That of the bot's machine.
    machine: Arc<SkewedClock>,
    settings: Settings,
    token: &'static str,
    folder: TempDir,
    bot: Bot,
    connection: Connection,
    outlets: Outlets,
    /// A second connection to the bot's database.
    store: Store,
    /// What a dry run last showed for each pull request.
    previews: Previews,
}

type Previews = Arc<Mutex<BTreeMap<u64, String>>>;

fn boot(settings: &Settings, token: &str, machine: &Arc<SkewedClock>) -> (Bot, Connection, Store, Previews) {
    let clock = Arc::new(ServerClock::new(machine.clone()));
    let credentials = if token == APP {
        Credentials::app(APP_ID, pem("RSA PRIVATE KEY", APP_KEY).as_bytes())
    } else {
        Credentials::token(token)
    };
    let store = Store::open(&settings.config.db).unwrap();
    let connection = Connection::new(store, &settings.config.github, credentials.unwrap(), clock.clone()).unwrap();
    let sites = Sites::new(&settings.config, |_| Some(CI_TOKEN.to_owned()), &(clock.clone() as Arc<dyn Clock>));
    let connection = connection.with_sites(sites.unwrap());
    let (store, previews) = (Store::open(&settings.config.db).unwrap(), Previews::default());
    let shown = previews.clone();
    let bot = Bot::new(
        &connection,
        settings,
        Outlets {
            preview: Arc::new(move |_, judgement, body| {
                shown
                    .lock()
                    .unwrap()
                    .insert(judgement.facts.change.as_ref().unwrap().pull.number.into(), body.to_owned());
            }),
            ..Outlets::default()
        },
    );
    (bot, connection, store, previews)
}

impl Scene {
    fn new() -> Self {
        Self::with(PERSONAL_TOKEN, |_| ())
    }

    fn with(token: &'static str, configure: impl FnOnce(&mut Config)) -> Self {
        let clock = Arc::new(ManualClock(START.into()));
        let shared = clock.clone();
        let github = Sandbox::start(Arc::new(move || shared.now().0)).unwrap();
        github.world().access.app_public_key =
            (token == APP).then(|| ring::rsa::KeyPair::from_der(APP_KEY).unwrap().public().as_ref().to_vec());
        let (mut settings, folder) = (DEFAULTS.clone(), TempDir::new().unwrap());
        settings.config.post = true;
        // Tests count requests, and most are not about passing jobs.
        settings.config.flakes.passing_logs = 0;
        settings.config.db = folder.path().join("triager.db");
        settings.config.github.api_url.0 = github.url().parse().unwrap();
        configure(&mut settings.config);
        let machine = Arc::new(SkewedClock { right: clock.clone(), skew: 0.into() });
        let (bot, connection, store, previews) = boot(&settings, token, &machine);
        let scene = Self {
            github,
            clock,
            machine,
            settings,
            token,
            folder,
            bot,
            connection,
            outlets: Outlets::default(),
            store,
            previews,
        };
        scene.shop().grant(MAINTAINER, "write");
        scene.land([Job::passed("test"), Job::passed("lint")]);
        scene
    }

    fn restart(&mut self) {
        (self.bot, self.connection, self.store, self.previews) = boot(&self.settings, self.token, &self.machine);
    }

    /// Restarts the bot with these keys and sections in place of the ones that it had.
    fn configure(&mut self, text: &str) {
        let mut settings = Settings::parse(text, "the test").unwrap();
        let Config { db, github, post, .. } = self.settings.config.clone();
        (settings.config.db, settings.config.github, settings.config.post) = (db, github, post);
        self.settings = settings;
        self.restart();
    }

    fn decision(&self, pr: u64) -> String {
        self.verdict(pr)["decision"].as_str().unwrap().to_owned()
    }

    fn lose_database(&mut self) {
        self.settings.config.db = self.folder.path().join(format!("{}.db", self.clock.now().0));
        self.restart();
    }

    fn shop(&self) -> impl DerefMut<Target = Repo> {
        self.github.repo(SHOP)
    }

    fn wait(&self, seconds: i64) {
        self.clock.0.fetch_add(seconds, Ordering::SeqCst);
    }

    /// Pushes to the default branch, and gives the commit and its run.
    fn land(&self, jobs: impl IntoIterator<Item = Job>) -> (String, u64) {
        let sha = self.shop().commit("main", "Tidy up");
        let run = self.shop().run(&sha, jobs);
        self.wait(10);
        (sha, run)
    }

    /// Gives the pull request and its run.
    fn open(&self, jobs: impl IntoIterator<Item = Job>) -> (u64, u64) {
        self.open_as(Pr::new("Change the cart"), jobs)
    }

    fn open_as(&self, pr: Pr, jobs: impl IntoIterator<Item = Job>) -> (u64, u64) {
        let pr = self.shop().open(pr);
        let run = self.shop().ci(pr, jobs);
        self.wait(10);
        (pr, run)
    }

    /// A cycle, a minute on, that may go wrong.
    async fn attempt(&self, scope: Scope) -> Summary {
        self.wait(60);
        self.bot.cycle(scope).await.unwrap()
    }

    async fn cycle(&self, scope: Scope) -> Summary {
        let summary = self.attempt(scope).await;
        assert!(summary.faults.is_empty() && summary.unserved == 0, "{summary:?}");
        summary
    }

    async fn sync(&self) -> Summary {
        self.cycle(Scope::Everything).await
    }

    /// The bot's reports, which start with a heading where the tests' forgeries do not.
    fn reports(&self, pr: u64) -> Vec<Comment> {
        let is_report = |it: &&Comment| it.body.starts_with("###") && Digest::of_comment(&it.body).is_some();
        self.shop().comments_on(pr).filter(is_report).cloned().collect()
    }

    #[track_caller]
    fn report(&self, pr: u64) -> Comment {
        let mut reports = self.reports(pr);
        assert_eq!(reports.len(), 1, "{reports:#?}");
        reports.remove(0)
    }

    #[track_caller]
    fn says(&self, pr: u64, text: &str) {
        let body = self.report(pr).body;
        assert!(body.contains(text), "no {text:?} in:\n{body}");
    }

    #[track_caller]
    fn does_not_say(&self, pr: u64, text: &str) {
        let body = self.report(pr).body;
        assert!(!body.contains(text), "{text:?} in:\n{body}");
    }

    /// The report's JSON, from the database as it stands.
    fn verdict(&self, pr: u64) -> serde_json::Value {
        let (policy, scanner) = (&self.settings.config.verdicts, scanner_hash(&self.settings.scanner));
        let mut reader = Reader::new(&self.store, self.id(), policy, scanner).unwrap();
        let judgement = query::pull(&mut reader, pr as u32, self.clock.now()).unwrap().unwrap();
        serde_json::to_value(report::json::report(&judgement)).unwrap()
    }

    /// The conclusion, or else the status, of the bot's newest check run on a pull request's head.
    fn check(&self, pr: u64) -> Option<String> {
        let shop = self.shop();
        let own = shop.checks_on(&shop.head(pr)).into_iter().rfind(|check| check.app == "triager")?;
        Some(own.conclusion.unwrap_or(own.status))
    }

    fn replies(&self, command: u64) -> Vec<String> {
        let marker = format!("<!-- triager:reply {command}.");
        let shop = self.shop();
        let on_pulls = shop.comments.values().filter(|it| shop.pulls.contains_key(&it.issue));
        on_pulls.filter(|it| it.body.contains(&marker)).map(|it| it.body.clone()).collect()
    }

    /// Writes a command, and runs the refresh that finds it.
    async fn command(&self, pr: u64, by: &str, text: &str) -> u64 {
        self.wait(10);
        let id = self.shop().comment(pr, by, text);
        self.cycle(Scope::Running).await;
        id
    }

    #[track_caller]
    fn answered(&self, command: u64, text: &str) {
        let replies = self.replies(command);
        assert!(matches!(&replies[..], [only] if only.contains(text)), "not {text:?} but {replies:?}");
        assert!(self.is_acknowledged(command));
    }

    /// Hands over the webhooks that GitHub has queued.
    fn deliver(&self) {
        let deliveries = self.github.world().take_deliveries();
        deliveries.iter().for_each(|it| self.bot.events.deliver(it.event, &it.payload));
    }

    fn is_acknowledged(&self, command: u64) -> bool {
        !self.shop().comments[&command].reactions.is_empty()
    }

    fn effects(&self) -> Vec<Effect> {
        self.github.world().counters.effects()
    }

    /// What was asked of GitHub since the last call.
    fn traffic(&self) -> Counters {
        std::mem::take(&mut self.github.world().counters)
    }

    fn id(&self) -> RepoId {
        self.store.repos().all().unwrap()[0].0
    }

    fn actions(&self) -> Vec<Action> {
        let db = rusqlite::Connection::open(&self.settings.config.db).unwrap();
        let mut query = db.prepare("SELECT record FROM actions ORDER BY at").unwrap();
        let records = query.query_map([], |row| row.get::<_, String>(0)).unwrap();
        records.map(|record| serde_json::from_str(&record.unwrap()).unwrap()).collect()
    }
}

/// The job `test`, in which pytest reports one failure.
fn failing(test: &str) -> Job {
    let output = format!(
        "=========================== short test summary info ============================\n\
         FAILED tests/test_cart.py::{test} - assert 3 == 4\n\
         ========================= 1 failed, 12 passed in 0.31s ========================="
    );
    Job::failed("test", &output).step("Run pytest")
}
