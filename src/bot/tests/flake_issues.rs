//! The life of a flake's issue, through the real cycle.

use triager_sandbox::{Issue, Job, PERSONAL_TOKEN, Pr, USER_LOGIN};

use super::{APP, Scene, failing};
use crate::config::Config;
use crate::model::{Family, FlakeMarker};

const HOUR: i64 = 3_600;

fn filing(config: &mut Config) {
    config.flakes.file_issues = true;
    // So that a few passes show that a flake has gone.
    config.flakes.close_below_chance.0 = 0.5;
}

impl Scene {
    /// Pull requests by as many authors, each of which fails so and passes on a re-run.
    pub(super) fn flake(&self, test: &str, pulls: usize) {
        for author in 0..pulls {
            let (pr, run) = self.open_as(Pr::new("Change").by(&format!("dev-{}", 10 + author)), [failing(test)]);
            self.wait(600);
            self.shop().rerun(run, [Job::passed("test")]);
            self.shop().close(pr);
            self.wait(600);
        }
    }

    /// A cycle after long enough for the history and the ranking of flakes to catch up.
    pub(super) async fn sync_later(&self) {
        self.wait(2 * HOUR);
        self.sync().await;
        self.wait(10);
    }

    fn flake_issues(&self) -> Vec<Issue> {
        self.shop().issues.values().filter(|it| it.title.starts_with("Flaky")).cloned().collect()
    }

    #[track_caller]
    fn flake_issue(&self) -> Issue {
        let mut issues = self.flake_issues();
        assert_eq!(issues.len(), 1, "{issues:#?}");
        issues.remove(0)
    }

    fn pass(&self, commits: usize) {
        (0..commits).for_each(|_| _ = self.land([Job::passed("test")]));
    }
}

#[tokio::test]
async fn one_issue_outlives_the_database_and_is_closed_and_reopened() {
    let mut scene = Scene::with(APP, filing);
    scene.shop().contents.insert("docs/CODEOWNERS".into(), "* @all\n/tests/ @acme/qa qa@example.com\n".into());
    scene.flake("test_total", 2);
    scene.sync_later().await;
    assert!(scene.flake_issues().is_empty());
    scene.flake("test_total", 1);
    scene.sync_later().await;
    let filed = scene.flake_issue();
    assert_eq!((&*filed.title, &filed.labels[..]), ("Flaky test: `tests/test_cart.py::test_total`", &[][..]));
    insta::assert_snapshot!(filed.body.split("<!-- triager:flake").next().unwrap());

    scene.lose_database();
    scene.pass(1);
    scene.traffic();
    scene.sync_later().await;
    assert_eq!((scene.flake_issue().body, scene.traffic().writes), (filed.body, Vec::new()));
    scene.flake("test_total", 1);
    scene.sync_later().await;
    assert!(scene.flake_issue().body.contains("**Pull requests failed:** 4"));

    scene.pass(4);
    scene.sync_later().await;
    assert_eq!(scene.flake_issue().state(), "open");
    scene.pass(2);
    scene.sync_later().await;
    assert!(scene.flake_issue().closed_at.is_some() && scene.flake_issue().body.contains("passed 7 times"));

    scene.lose_database();
    scene.sync_later().await;
    assert_eq!(scene.flake_issue().state(), "closed");
    scene.flake("test_total", 1);
    scene.sync_later().await;
    assert!(scene.flake_issue().closed_at.is_none() && !scene.flake_issue().body.contains("This flake has gone"));
}

#[tokio::test]
async fn what_a_person_closes_or_reopens_stays_so_until_there_is_news() {
    let scene = Scene::with(PERSONAL_TOKEN, filing);
    scene.flake("test_total", 3);
    scene.sync_later().await;
    let number = scene.flake_issue().number;
    scene.shop().close(number);
    scene.wait(60);
    scene.flake("test_total", 1);
    scene.sync_later().await;
    assert_eq!(scene.flake_issue().state(), "closed");
    scene.pass(1);
    scene.flake("test_total", 1);
    scene.sync_later().await;
    assert_eq!(scene.flake_issue().state(), "open");

    scene.pass(6);
    scene.sync_later().await;
    assert_eq!(scene.flake_issue().state(), "closed");
    scene.shop().reopen(number);
    scene.sync_later().await;
    scene.sync_later().await;
    assert_eq!(scene.flake_issue().state(), "open");
}

#[tokio::test]
async fn only_a_maintainers_label_on_the_bots_own_issue_quarantines_and_it_does_not_return() {
    let scene = Scene::with(PERSONAL_TOKEN, filing);
    scene.flake("test_total", 3);
    scene.sync_later().await;
    let filed = scene.flake_issue();
    let forged = scene.shop().issue_by("stranger", "DISABLED test_harmless", &filed.body, vec!["skipped".into()]);
    let (pr, _) = scene.open([failing("test_total")]);
    scene.sync_later().await;
    assert_eq!(scene.verdict(pr)["jobs"][0]["class"], "flaky");

    scene.shop().label(filed.number, "skipped");
    scene.sync_later().await;
    scene.says(pr, "quarantined in");
    assert!(scene.flake_issue().body.contains("**Quarantined** since"));
    assert_eq!(scene.shop().issues[&forged].body, filed.body);

    scene.shop().close(filed.number);
    scene.wait(60);
    scene.pass(1);
    scene.flake("test_total", 1);
    scene.sync_later().await;
    scene.sync_later().await;
    assert_eq!((scene.flake_issue().state(), scene.flake_issue().labels), ("open", Vec::new()));
    assert_eq!(scene.verdict(pr)["jobs"][0]["class"], "flaky");
}

#[tokio::test]
async fn a_few_are_filed_a_day_and_a_dry_run_files_none() {
    let mut scene = Scene::with(PERSONAL_TOKEN, |config| {
        (config.flakes.file_issues, config.flakes.min_pull_requests, config.flakes.per_day) = (true, 1, 1);
        config.post = false;
    });
    scene.flake("test_tax", 1);
    scene.flake("test_total", 2);
    let shown = scene.restart_with(None);
    scene.sync_later().await;
    scene.sync_later().await;
    assert!(
        matches!(&shown.lock().unwrap()[..], [only] if only.contains("test_total")) && scene.flake_issues().is_empty()
    );

    scene.settings.config.post = true;
    for _ in 0..2 {
        scene.lose_database();
        scene.sync_later().await;
        assert!(scene.flake_issue().title.contains("test_total"));
    }
    scene.wait(24 * HOUR);
    scene.sync_later().await;
    assert_eq!(scene.flake_issues().iter().map(|it| it.author.as_str()).collect::<Vec<_>>(), [USER_LOGIN; 2]);
}

#[tokio::test]
async fn an_issue_follows_its_flake_into_a_new_family() {
    let scene = Scene::with(PERSONAL_TOKEN, filing);
    scene.flake("test_total", 3);
    scene.sync_later().await;
    let filed = scene.flake_issue();
    let marker = FlakeMarker::read(&filed.body).unwrap();
    let under_old_rules = FlakeMarker { family: Family(1), ..marker.clone() };
    scene.shop().edit(filed.number, |issue| issue.body = format!("Old text\r\n\r\n{under_old_rules}\r\nA note"));
    scene.sync_later().await;
    assert_eq!(FlakeMarker::read(&scene.flake_issue().body), Some(marker));
}
