//! Simulated CI systems other than Actions. Each serves the same builds in its own shapes, on two loopback ports (its
//! API and its storage), and reports them to a simulated repository in its own way.

mod azure;
mod build;
mod buildkite;
mod circleci;
mod exchange;
mod jenkins;
mod prow;

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::Router;
use axum::body::Bytes;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};

pub use self::build::{CiBuild, CiJob, CiState};
use self::exchange::{Call, Hosts, status};
use crate::repo::Repo;
use crate::server::{Background, bind};

pub const CI_TOKEN: &str = "robot:ci-secret-7f3a";
/// [`CI_TOKEN`] as Basic credentials.
const BASIC_TOKEN: &str = "Basic cm9ib3Q6Y2ktc2VjcmV0LTdmM2E=";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CiSystem {
    Azure,
    Buildkite,
    CircleCi,
    Jenkins,
    Prow,
}

impl CiSystem {
    pub const ALL: [Self; 5] = [Self::Azure, Self::Buildkite, Self::CircleCi, Self::Jenkins, Self::Prow];

    fn is_signed_in(self, call: &Call) -> bool {
        match self {
            Self::Azure | Self::Jenkins => call.header("authorization") == Some(BASIC_TOKEN),
            Self::Buildkite | Self::Prow => call.header("authorization") == Some(&format!("Bearer {CI_TOKEN}")),
            Self::CircleCi => call.header("circle-token") == Some(CI_TOKEN),
        }
    }
}

#[derive(Default)]
pub struct CiWorld {
    /// A build's number is its place here, from 1.
    pub builds: Vec<CiBuild>,
    /// Without the token, only requests whose path holds this text are refused. Empty: all are.
    pub guarded: String,
    /// Refuses even the right token.
    pub is_token_revoked: bool,
    /// The next requests whose path holds the text get this status instead of their answer.
    pub failures: VecDeque<(&'static str, u16)>,
    /// CircleCI's links name the project and the job's number, as they once did.
    pub has_old_links: bool,
    /// Buildkite's artifacts are in a private bucket of the customer's, whose addresses it does not sign.
    pub has_own_bucket: bool,
    /// No request is ever answered.
    pub hangs: bool,
    /// `METHOD /path?query` of each request to the API, and when it came.
    pub requests: Vec<(String, i64)>,
    /// For each request to the storage host, whether it carried credentials.
    pub storage_requests: Vec<bool>,
}

/// A running simulated CI system. It stops when dropped.
pub struct OtherCi {
    system: CiSystem,
    hosts: Hosts,
    world: Arc<Mutex<CiWorld>>,
    _server: Background,
}

fn lock(world: &Mutex<CiWorld>) -> MutexGuard<'_, CiWorld> {
    world.lock().unwrap_or_else(PoisonError::into_inner)
}

impl OtherCi {
    pub fn start(system: CiSystem, clock: crate::Clock) -> io::Result<Self> {
        let ((api, site), (blobs, storage)) = (bind()?, bind()?);
        let (hosts, world) = (Hosts { site, storage, has_old_links: false }, Arc::new(Mutex::new(CiWorld::default())));
        let router = |answer: fn(CiSystem, &mut CiWorld, &Call) -> Response| {
            let (world, hosts, clock) = (world.clone(), hosts.clone(), clock.clone());
            Router::new().fallback(move |request: Parts, body: Bytes| async move {
                let (response, hangs) = {
                    let mut world = lock(&world);
                    (answer(system, &mut world, &Call::new(&hosts, &request, &body, clock())), world.hangs)
                };
                if hangs { std::future::pending().await } else { response }
            })
        };
        let server = Background::start(vec![(api, router(answer)), (blobs, router(answer_storage))])?;
        Ok(Self { system, hosts, world, _server: server })
    }

    /// What its links start with, which is also where its API is.
    pub fn url(&self) -> &str {
        &self.hosts.site
    }

    /// Its `[[ci]]` entry, whose token is [`CI_TOKEN`] in the variable `CI_TOKEN`.
    pub fn config(&self) -> String {
        let (name, url) = (format!("{:?}", self.system).to_lowercase(), self.url());
        let api = if self.system == CiSystem::CircleCi { "/api" } else { "" };
        format!("[[ci]]\nsystem = '{name}'\nurl = '{url}'\napi_url = '{url}{api}'\ntoken_env = 'CI_TOKEN'\n")
    }

    pub fn world(&self) -> MutexGuard<'_, CiWorld> {
        lock(&self.world)
    }

    /// Builds the tip of the default branch, and gives the build's number.
    pub fn build_branch(&self, repo: &mut Repo, jobs: impl IntoIterator<Item = CiJob>) -> usize {
        self.add(repo, CiBuild::new(&repo.tip(&repo.default_branch), None, jobs))
    }

    pub fn build_pull(&self, repo: &mut Repo, pull: u64, jobs: impl IntoIterator<Item = CiJob>) -> usize {
        self.add(repo, CiBuild::new(&repo.head(pull), Some(pull), jobs))
    }

    pub fn add(&self, repo: &mut Repo, mut build: CiBuild) -> usize {
        let number = self.world().builds.len() + 1;
        build.number = number;
        build.jobs.iter_mut().for_each(|job| job.at = repo.now());
        self.world().builds.push(build);
        self.report(repo, number);
        number
    }

    /// Ends the jobs that are running, re-runs too.
    pub fn finish(&self, repo: &mut Repo, state: CiState) {
        let mut changed = Vec::new();
        for build in &mut self.world().builds {
            for job in build.jobs.iter_mut().filter(|job| job.state == CiState::Running) {
                (job.state, job.at) = (state, repo.now());
                changed.push(build.number);
            }
        }
        changed.dedup();
        changed.into_iter().for_each(|number| self.report(repo, number));
    }

    /// Tells the repository how a build stands.
    pub fn report(&self, repo: &mut Repo, number: usize) {
        let report = match self.system {
            CiSystem::Azure => azure::report,
            CiSystem::Buildkite => buildkite::report,
            CiSystem::CircleCi => circleci::report,
            CiSystem::Jenkins => jenkins::report,
            CiSystem::Prow => prow::report,
        };
        let world = self.world();
        report(&Hosts { has_old_links: world.has_old_links, ..self.hosts.clone() }, &world.builds[number - 1], repo);
    }
}

fn answer(system: CiSystem, world: &mut CiWorld, call: &Call) -> Response {
    world.requests.push((call.line.clone(), call.now));
    if let Some((_, code)) = world.failures.pop_front_if(|(text, _)| call.line.contains(*text)) {
        let wait = if system == CiSystem::Buildkite { "ratelimit-user-reset" } else { "retry-after" };
        return if code == 429 { ([(wait, "7")], status(code)).into_response() } else { status(code) };
    }
    if call.line.contains(&world.guarded) && (world.is_token_revoked || !system.is_signed_in(call)) {
        return if system == CiSystem::Azure {
            (StatusCode::FOUND, [("location", format!("{}/_signin?realm=dev", call.hosts.storage))]).into_response()
        } else {
            status(401)
        };
    }
    let builds = &mut world.builds;
    let answer = match system {
        CiSystem::Azure => azure::answer(builds, call),
        CiSystem::Buildkite => buildkite::answer(builds, call, world.has_own_bucket),
        CiSystem::CircleCi => circleci::answer(builds, call),
        CiSystem::Jenkins => jenkins::answer(builds, call),
        CiSystem::Prow => prow::answer(builds, call),
    };
    answer.unwrap_or_else(|| status(404))
}

fn answer_storage(system: CiSystem, world: &mut CiWorld, call: &Call) -> Response {
    world.storage_requests.push(call.header("authorization").or(call.header("circle-token")).is_some());
    if system == CiSystem::Azure {
        return (StatusCode::NON_AUTHORITATIVE_INFORMATION, "<html>Sign in</html>").into_response();
    }
    let answer = if system == CiSystem::CircleCi { circleci::answer_storage } else { buildkite::answer_storage };
    answer(&world.builds, call).unwrap_or_else(|| status(404))
}
