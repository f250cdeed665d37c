//! The flakes that passing jobs hide.

use triager_sandbox::{Job, PERSONAL_TOKEN};

use super::{MAINTAINER, Scene, failing};
use crate::health::Flake;
use crate::model::Time;
use crate::query::flakes;

const RETRIED: &str = "=== rerun test summary info ===\nRERUN tests/test_cart.py::test_total\n\
    PASSED tests/test_cart.py::test_total\n=== 1 passed, 1 rerun in 0.08s ===";

fn scene() -> Scene {
    Scene::with(PERSONAL_TOKEN, |config| {
        config.flakes.passing_logs = 50;
        config.flakes.close_below_chance.0 = 0.5;
    })
}

impl Scene {
    fn land_passes(&self, count: usize, output: &str) {
        for _ in 0..count {
            self.land([Job::passed("test").output(output)]);
            self.wait(600);
        }
    }

    fn ranked_flakes(&self) -> Vec<Flake> {
        let now = Time(self.shop().now());
        flakes::rank(&self.store, self.id(), &self.settings, now).unwrap().items
    }
}

#[tokio::test]
async fn a_job_that_hides_a_retry_is_read_in_full_and_excuses_nothing() {
    let scene = scene();
    scene.land_passes(11, RETRIED);
    scene.land_passes(3, "=== 1 passed in 0.08s ===");
    for _ in 0..3 {
        scene.sync_later().await;
    }
    let [flake] = &scene.ranked_flakes()[..] else { panic!("{:?}", scene.ranked_flakes()) };
    assert_eq!((flake.failures, flake.in_passing_jobs, flake.runs, flake.pulls), (11, 11, 15, 0));
    let (pr, _) = scene.open([failing("test_total")]);
    scene.sync().await;
    assert_eq!(scene.decision(pr), "block");
}

#[tokio::test]
async fn a_job_that_hides_nothing_is_only_sampled() {
    let scene = scene();
    scene.land_passes(40, "=== 1 passed in 0.08s ===");
    scene.traffic();
    for _ in 0..3 {
        scene.sync_later().await;
    }
    assert!((8..20).contains(&scene.traffic().count("/logs")));
}

#[tokio::test]
async fn a_sampled_log_makes_nothing_be_judged_again_and_a_wanted_one_does() {
    let scene = Scene::with(PERSONAL_TOKEN, |config| config.flakes.passing_logs = 1);
    scene.land_passes(4, "=== 1 passed in 0.08s ===");
    scene.sync().await;
    let stamp = || scene.store.evidence_stamp(scene.id(), Time(scene.shop().now())).unwrap();
    let (before, _) = (stamp(), scene.traffic());
    scene.sync().await;
    assert_eq!((scene.traffic().count("/logs"), stamp()), (1, before));
    let pass = scene.store.passing_scans().wanted(scene.id(), &[], Time(0), 1).unwrap().remove(0);
    scene.store.outlines().save(scene.id(), (&pass.sha, &pass.key, pass.id), None).unwrap();
    assert_ne!(stamp(), before);
}

#[tokio::test]
async fn a_quarantine_lasts_while_its_failure_is_set_aside() {
    let scene = scene();
    scene.flake("test_total", 3);
    let (pr, _) = scene.open([failing("test_total")]);
    scene.sync_later().await;
    scene.command(pr, MAINTAINER, "/triager quarantine test_total Slow").await;
    let Flake { family, waived_by: Some(issue), .. } = scene.ranked_flakes().remove(0) else { panic!() };
    let is_open = || scene.shop().issues[&issue.into()].closed_at.is_none();
    scene.land_passes(12, &format!("triager run: set aside test_total (family {family}): quarantined by #{issue}."));
    scene.sync_later().await;
    assert!(is_open() && scene.ranked_flakes()[0].in_passing_jobs == 12);
    scene.land_passes(12, "=== 1 passed in 0.08s ===");
    scene.sync_later().await;
    assert!(!is_open());
}
