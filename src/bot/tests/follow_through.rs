//! `/triager quarantine`, `rebase` and `revert`. Each takes effect once, whichever answer is lost.

use triager_sandbox::{Job, PERSONAL_TOKEN, Pr};

use super::{AUTHOR, MAINTAINER, Scene, failing};
use crate::bot::Scope;

const QUARANTINE: &str = "/triager quarantine test_total It times out on busy runners";

fn scene() -> Scene {
    Scene::with(PERSONAL_TOKEN, |config| {
        (config.commands.rebase, config.commands.revert, config.notices.comment) = (true, true, true);
    })
}

/// A pull request that inherits a failure from its base.
async fn inheriting(scene: &Scene) -> u64 {
    scene.land([failing("test_total")]);
    let (pr, _) = scene.open([failing("test_total")]);
    scene.sync().await;
    pr
}

impl Scene {
    /// The writes that end in `lost` take effect without an answer, and the bot restarts after each try.
    async fn command_with_restarts(&mut self, pr: u64, by: &str, text: &str, lost: &[&str]) -> u64 {
        self.wait(10);
        let command = self.shop().comment(pr, by, text);
        self.github.world().faults.lose_answers_to = lost.iter().map(|it| it.to_string()).collect();
        for _ in 0..=lost.len() {
            self.attempt(Scope::Everything).await;
            self.restart();
            self.wait(10);
        }
        self.sync().await;
        assert!(self.github.world().faults.lose_answers_to.is_empty());
        command
    }

    fn titled(&self, start: &str) -> Vec<u64> {
        self.shop().issues.values().filter(|it| it.title.starts_with(start)).map(|it| it.number).collect()
    }
}

#[tokio::test]
async fn a_quarantine_files_one_issue_and_says_why_once() {
    for lost in [&[][..], &["/issues", "/issues/2", "/issues/2/comments", "/issues/1/comments"]] {
        let mut scene = scene();
        let pr = inheriting(&scene).await;
        let command = scene.command_with_restarts(pr, MAINTAINER, QUARANTINE, lost).await;
        let [issue] = scene.titled("Flaky test")[..] else { panic!("{:?}", scene.titled("Flaky")) };
        scene.answered(command, &format!("#{issue}"));
        let notes: Vec<String> = scene.shop().comments_on(issue).map(|it| it.body.clone()).collect();
        assert!(notes.len() == 1 && notes[0].contains("It times out on busy runners"), "{notes:?}");
        scene.says(pr, "uarantined");
    }
}

#[tokio::test]
async fn a_quarantine_that_has_ended_starts_again_on_its_issue() {
    let scene = scene();
    let pr = inheriting(&scene).await;
    scene.command(pr, MAINTAINER, QUARANTINE).await;
    let issue = scene.titled("Flaky test")[0];
    scene.wait(60);
    scene.shop().close(issue);
    scene.sync().await;
    scene.does_not_say(pr, "uarantined");
    scene.wait(60);
    scene.answered(scene.command(pr, MAINTAINER, QUARANTINE).await, &format!("#{issue}"));
    scene.wait(60);
    scene.command(pr, MAINTAINER, "/triager refresh").await;
    scene.says(pr, "uarantined");
    assert_eq!(scene.titled("Flaky test"), [issue]);
}

#[tokio::test]
async fn a_quarantine_says_why_it_is_refused() {
    let scene = scene();
    scene.land([Job::passed("test")]);
    let (own, _) = scene.open_as(Pr::new("Break it").files(&["tests/test_cart.py"]), [failing("test_tax")]);
    let pr = inheriting(&scene).await;
    for (pr, by, text, reply) in [
        (pr, AUTHOR, QUARANTINE, "needs write access"),
        (pr, MAINTAINER, "/triager quarantine test_total", "quarantine TEST REASON"),
        (pr, MAINTAINER, "/triager quarantine total Slow", "::test_total`"),
        (pr, MAINTAINER, "/triager mark tset flaky Slow", "`ci / test`"),
        (own, MAINTAINER, "/triager quarantine `test_tax` Slow", "this change's own"),
    ] {
        scene.answered(scene.command(pr, by, text).await, reply);
    }
    assert!(scene.titled("Flaky").is_empty());
}

#[tokio::test]
async fn both_are_off_until_a_key_switches_them_on() {
    let scene = Scene::new();
    let pr = inheriting(&scene).await;
    scene.answered(scene.command(pr, MAINTAINER, "/triager rebase").await, "commands.rebase");
    scene.answered(scene.command(pr, MAINTAINER, "/triager revert Broken").await, "commands.revert");
}

#[tokio::test]
async fn a_rebase_is_offered_pinned_and_done_once() {
    for lost in [&[][..], &["/update-branch"]] {
        let mut scene = scene();
        let pr = inheriting(&scene).await;
        scene.does_not_say(pr, "/triager rebase");
        scene.land([Job::passed("test")]);
        scene.sync().await;
        scene.says(pr, "`/triager rebase`");
        let head = scene.shop().head(pr);
        let command = scene.command_with_restarts(pr, AUTHOR, "/triager rebase", lost).await;
        let mut writes = scene.traffic().writes;
        writes.retain(|write| write.path.ends_with("/update-branch"));
        assert!(writes.len() == 1 && writes[0].body["expected_head_sha"] == head);
        assert!(scene.shop().head(pr) != head && scene.replies(command).is_empty());
    }
}

#[tokio::test]
async fn a_rebase_leaves_a_later_push_and_the_branches_of_others_alone() {
    let scene = scene();
    let pr = inheriting(&scene).await;
    scene.land([Job::passed("test")]);
    scene.answered(scene.command(pr, "dev-9", "/triager rebase").await, "Only the author");
    let command = scene.shop().comment(pr, MAINTAINER, "/triager rebase");
    scene.wait(10);
    let head = scene.shop().push(pr, "More");
    scene.shop().commit_mut(&head).author = "dev-9".into();
    scene.shop().ci(pr, [Job::passed("test")]);
    scene.sync().await;
    scene.answered(command, "timestamps do not show");
    scene.answered(scene.command(pr, AUTHOR, "/triager rebase").await, "needs write access");
    assert_eq!(scene.shop().head(pr), head);
}

#[tokio::test]
async fn a_revert_is_offered_and_opened_once_and_pushes_nothing() {
    for lost in [&[][..], &["/graphql", "/issues/1/comments"]] {
        let mut scene = scene();
        scene.land([Job::passed("test")]);
        let (pr, _) = scene.open([Job::passed("test")]);
        scene.sync().await;
        scene.answered(scene.command(pr, MAINTAINER, "/triager revert Too soon").await, "not merged");
        let landed = scene.shop().merge(pr);
        scene.shop().run(&landed, [failing("test_total")]);
        scene.wait(60);
        let (tip, _) = scene.land([failing("test_total")]);
        scene.sync().await;
        assert!(scene.shop().comments_on(pr).any(|it| it.body.contains("`/triager revert REASON`")));
        scene.answered(scene.command(pr, AUTHOR, "/triager revert Sorry").await, "needs write access");
        let command = scene.command_with_restarts(pr, MAINTAINER, "/triager revert It broke @totals", lost).await;
        let again = scene.command(pr, MAINTAINER, "/triager revert Still broken").await;
        let [revert] = scene.titled("Revert")[..] else { panic!("{:?}", scene.titled("Revert")) };
        [command, again].into_iter().for_each(|it| scene.answered(it, &format!("#{revert}")));
        let body = scene.shop().issues[&revert].body.clone();
        assert!(body.contains("`It broke @totals`") && body.contains("test_total`]("), "{body}");
        assert_eq!(scene.shop().tip("main"), tip);
    }
}
