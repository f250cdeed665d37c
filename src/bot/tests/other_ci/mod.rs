//! The real cycle against each simulated CI system.

mod meaning;
mod quirks;
mod retries;
mod trouble;

use std::ops::Deref;
use std::sync::Arc;

use serde_json::Value;
use triager_sandbox::CiSystem::{Azure, Buildkite, CircleCi, Jenkins, Prow};
use triager_sandbox::{CiBuild, CiJob, CiState, CiSystem, OtherCi, PERSONAL_TOKEN, Pr};

use super::{AUTHOR, Scene};
use crate::clock::Clock;
use crate::config::{Config, Settings};

struct Project {
    scene: Scene,
    ci: OtherCi,
    system: CiSystem,
}

impl Deref for Project {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}

impl Project {
    fn new(system: CiSystem) -> Self {
        Self::with(system, |_| ())
    }

    fn with(system: CiSystem, configure: impl FnOnce(&mut Config)) -> Self {
        let mut scene = Scene::with(PERSONAL_TOKEN, |_| ());
        let clock = scene.clock.clone();
        let ci = OtherCi::start(system, Arc::new(move || clock.now().0)).unwrap();
        scene.settings.config.ci = Settings::parse(&ci.config(), "the test").unwrap().config.ci;
        configure(&mut scene.settings.config);
        scene.restart();
        Self { scene, ci, system }
    }

    /// Pushes to the default branch.
    fn land(&self, jobs: impl IntoIterator<Item = CiJob>) -> String {
        let sha = self.shop().commit("main", "Tidy up");
        self.wait(30);
        self.ci.build_branch(&mut self.shop(), jobs);
        self.wait(10);
        sha
    }

    fn open(&self, jobs: impl IntoIterator<Item = CiJob>) -> u64 {
        let pr = self.shop().open(Pr::new("Change the cart"));
        self.build(pr, jobs);
        pr
    }

    fn build(&self, pr: u64, jobs: impl IntoIterator<Item = CiJob>) {
        self.wait(30);
        self.ci.build_pull(&mut self.shop(), pr, jobs);
        self.wait(10);
    }

    /// The status, and the class or else the state of each job that has not passed.
    #[track_caller]
    fn is(&self, pr: u64, status: &str, jobs: &[&str]) -> Value {
        let verdict = self.verdict(pr);
        let word = |job: &Value| job["class"].as_str().or(job["state"].as_str()).unwrap().to_owned();
        let found: Vec<String> = verdict["jobs"].as_array().unwrap().iter().map(word).collect();
        assert!(
            verdict["status"] == status && found == jobs,
            "{:?}: not {status} {jobs:?} but {verdict:#}",
            self.system
        );
        verdict
    }

    fn requests_with(&self, text: &str) -> usize {
        self.ci.world().requests.iter().filter(|(line, _)| line.contains(text)).count()
    }
}

/// The job `unit`, in which pytest reports these tests.
fn failing(tests: &[&str]) -> CiJob {
    failing_in("unit", tests)
}

fn failing_in(job: &str, tests: &[&str]) -> CiJob {
    let lines: String =
        tests.iter().map(|test| format!("FAILED tests/test_cart.py::{test} - assert 3 == 4\n")).collect();
    let count = tests.len();
    CiJob::failed(
        job,
        &format!("===== short test summary info =====\n{lines}===== {count} failed, 12 passed in 0.31s ====="),
    )
}

fn passing() -> CiJob {
    CiJob { output: Some("===== 13 passed in 0.31s =====".to_owned()), ..CiJob::passed("unit") }
}

async fn tells_inherited_from_new(system: CiSystem) {
    for others in [&[][..], &["lint", "docs"]] {
        let project = Project::new(system);
        let jobs = |tests| others.iter().map(|name| CiJob::passed(name)).chain([failing(tests)]);
        project.land(others.iter().map(|name| CiJob::passed(name)).chain([passing()]));
        project.land(jobs(&["test_a"]));
        let (inherited, own) = (project.open(jobs(&["test_a"])), project.open(jobs(&["test_a", "test_b"])));
        project.sync().await;
        let verdict = project.is(inherited, "unrelated", &["broken_base"]);
        assert_eq!(verdict["decision"], "allow", "{verdict:#}");
        assert_eq!(verdict["jobs"][0]["source"], format!("{system:?}").to_lowercase());
        assert!(verdict["jobs"][0]["url"].as_str().unwrap().starts_with(project.ci.url()));
        let verdict = project.is(own, "real", &["real"]);
        assert_eq!(verdict["jobs"][0]["failures"][0]["test"], "tests/test_cart.py::test_b");
        assert_eq!(verdict["jobs"][0]["failures"].as_array().unwrap().len(), 2);
        project.says(own, "test_b");

        // Nothing is asked or written twice.
        project.ci.world().requests.clear();
        assert_eq!(project.sync().await.written, 0);
        assert_eq!(project.ci.world().requests, []);
    }
}

#[tokio::test]
async fn azure_tells_an_inherited_failure_from_a_new_one() {
    tells_inherited_from_new(Azure).await;
}

#[tokio::test]
async fn buildkite_tells_an_inherited_failure_from_a_new_one() {
    tells_inherited_from_new(Buildkite).await;
}

#[tokio::test]
async fn circleci_tells_an_inherited_failure_from_a_new_one() {
    tells_inherited_from_new(CircleCi).await;
}

#[tokio::test]
async fn jenkins_tells_an_inherited_failure_from_a_new_one() {
    tells_inherited_from_new(Jenkins).await;
}

#[tokio::test]
async fn prow_tells_an_inherited_failure_from_a_new_one() {
    tells_inherited_from_new(Prow).await;
}
