//! Which comments are commands, and the commands that neither re-run nor merge.

use super::{AUTHOR, MAINTAINER, Scene, failing};
use crate::bot::Scope;
use crate::model::{ActionKind, Class};
use crate::sync::commands::{Command, commands};
use triager_sandbox::{Job, PERSONAL_TOKEN, READ_ONLY_TOKEN, USER_LOGIN};

async fn red_pull(scene: &Scene) -> u64 {
    let (pr, _) = scene.open([failing("test_total")]);
    scene.sync().await;
    pr
}

#[tokio::test]
async fn help_lists_what_is_switched_on() {
    for merge in [false, true] {
        let scene = Scene::with(PERSONAL_TOKEN, |config| config.commands.merge = merge);
        let help = scene.command(red_pull(&scene).await, "stranger", "/triager help").await;
        scene.answered(help, "/triager retry");
        assert_eq!(scene.replies(help)[0].contains("/triager merge -f"), merge);
        // Its own answer lists commands, and is none.
        scene.sync().await;
        assert_eq!(scene.shop().comments.len(), 3);
    }
}

#[tokio::test]
async fn typos_and_missing_rights_get_one_short_reply() {
    let scene = Scene::new();
    let pr = red_pull(&scene).await;
    for (by, text, reply) in [
        (AUTHOR, "/triager retyr\n/triager rtry", "There is no command `retyr`"),
        (MAINTAINER, "/triager mark test flaky", "Write it as `/triager mark"),
        (MAINTAINER, "/triager mark test waived Because", "Write it as `/triager mark"),
        (MAINTAINER, "/triager mark lint flaky Because", "No job called `lint`"),
        (MAINTAINER, "/triager merge -f", "needs its reason"),
        (MAINTAINER, "/triager merge", "switched off"),
        (AUTHOR, "/triager mark test flaky Trust me", "needs write access"),
        ("stranger", "/triager retry", "Only the author"),
    ] {
        scene.answered(scene.command(pr, by, text).await, reply);
    }
    scene.shop().close(pr);
    scene.answered(scene.command(pr, AUTHOR, "/triager retry").await, "is closed");
    assert!(scene.effects().is_empty() && scene.actions().is_empty());
}

#[tokio::test]
async fn rights_that_cannot_be_asked_for_are_not_assumed() {
    let scene = Scene::with(READ_ONLY_TOKEN, |_| ());
    let pr = red_pull(&scene).await;
    scene.answered(scene.command(pr, MAINTAINER, "/triager mark test flaky Known").await, "ask who has write access");
}

#[tokio::test]
async fn refresh_judges_again_but_not_twice_in_a_row() {
    let scene = Scene::new();
    let (pr, run) = scene.open([failing("test_total")]);
    scene.wait(3600);
    scene.shop().commit("main", "Unrelated");
    scene.sync().await;
    // Another CI system's result shows in no list.
    let sha = scene.shop().runs[&run].sha.clone();
    scene.shop().status(&sha, "docs", "pending", "Building");
    let first = scene.command(pr, "stranger", "/triager refresh").await;
    scene.says(pr, "1 job running");
    assert!(scene.is_acknowledged(first) && scene.replies(first).is_empty());
    scene.answered(scene.command(pr, "stranger", "/triager refresh").await, "a moment ago");
}

#[tokio::test]
async fn a_mark_corrects_this_head_only() {
    let scene = Scene::new();
    let pr = red_pull(&scene).await;
    scene.command(pr, MAINTAINER, "/triager mark ci / test infra The cache was down").await;
    scene.says(pr, "1 failure is not yours");
    scene.says(pr, "`maintainer-1` wrote `The cache was down`");
    assert!(
        matches!(&scene.actions()[..], [only] if matches!(only.kind, ActionKind::Correction { class: Class::Infra, .. }))
    );
    scene.shop().push(pr, "Try again");
    scene.shop().ci(pr, [failing("test_total")]);
    scene.sync().await;
    scene.does_not_say(pr, "The cache was down");
}

#[tokio::test]
async fn a_mark_names_one_job_that_had_already_failed() {
    let scene = Scene::new();
    let (pr, run) = scene.open([failing("test_total"), Job::running("lint")]);
    let sha = scene.shop().head(pr);
    scene.shop().run_workflow("nightly", &sha, [failing("test_total")]);
    scene.sync().await;
    scene.answered(scene.command(pr, MAINTAINER, "/triager mark test flaky Known").await, "Several failed jobs");
    let early = scene.shop().comment(pr, MAINTAINER, "/triager mark lint flaky Known");
    scene.wait(5);
    scene.shop().finish(run, Job::failed("lint", "error: unused import"));
    scene.sync().await;
    scene.answered(early, "No job called `lint`");
}

#[tokio::test]
async fn a_mark_does_not_excuse_a_push_that_failed_in_the_same_second() {
    let scene = Scene::new();
    let pr = red_pull(&scene).await;
    scene.wait(10);
    let mark = scene.shop().comment(pr, MAINTAINER, "/triager mark test flaky Known");
    scene.shop().push(pr, "Try again");
    scene.shop().ci(pr, [failing("test_tax")]);
    scene.sync().await;
    assert_eq!(scene.actions(), []);
    scene.answered(mark, "No job called `test`");
}

#[tokio::test]
async fn what_only_looks_like_a_command_is_ignored() {
    let scene = Scene::new();
    let (pr, _) = scene.open([failing("test_total")]);
    let issue = scene.shop().issue("Not a pull request", "", &[]);
    scene.shop().comment(pr, MAINTAINER, "/triager help");
    scene.sync().await;
    for text in [
        "> /triager help",
        "> Earlier:\n/triager help",
        "```\n/triager help\n```",
        "~~~sh\r\n/triager help\r\n",
        "    /triager help",
        "`/triager help`",
        "<!--\n/triager help\n-->",
        "Try /triager help",
        "/triagers help",
        "@somebody retest this please",
    ] {
        scene.shop().comment(pr, MAINTAINER, text);
    }
    scene.shop().comment(pr, "other[bot]", "/triager help");
    scene.shop().comment(issue, MAINTAINER, "/triager help");
    let edited = scene.shop().comment(pr, MAINTAINER, "Looks good");
    scene.wait(5);
    scene.shop().edit_comment(edited, "/triager help");
    scene.traffic();
    scene.sync().await;
    assert_eq!(scene.traffic().writes, []);
}

#[test]
fn any_text_is_read_without_a_panic_and_holds_no_command_once_quoted() {
    let pieces = [
        "/triager ",
        "/triager mark ",
        "/triager merge ",
        "@bot retest this please",
        "-f",
        "flaky",
        "retry",
        " ",
        "\u{a0}",
        "\n",
        "\r\n",
        "\r",
        "\t",
        "`",
        "```",
        "\"",
        "'",
        "> ",
        "<!--",
        "-->",
        "<b>",
        "é",
        "İ",
        "\0",
        "- ",
    ];
    let (mut rng, mut found) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..5_000 {
        let text: String = (0..rng.usize(..14)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
        found += commands(&text, "bot").len();
        let (quoted, fenced) = (format!("> {}", text.replace('\n', "\n> ")), format!("~~~\n{text}\n~~~"));
        assert!(commands(&quoted, "bot").is_empty() && commands(&fenced, "bot").is_empty(), "{text:?}");
    }
    assert!(found > 500);
    assert_eq!(commands(&format!("/triager mark a{}b", " ".repeat(262_000)), "bot").len(), 1);
}

#[tokio::test]
async fn a_command_written_during_the_first_cycle_counts() {
    let scene = Scene::new();
    let (pr, _) = scene.open([failing("test_total")]);
    scene.github.world().before("/logs", move |world| _ = world.repo(super::SHOP).comment(pr, AUTHOR, "/triager help"));
    scene.sync().await;
    assert!(scene.shop().comments_by(pr, USER_LOGIN).iter().any(|it| it.body.contains("Shows this list")));
}

#[tokio::test]
async fn a_command_runs_once_across_a_restart_a_restored_backup_and_a_lost_database() {
    let mut scene = Scene::new();
    let pr = red_pull(&scene).await;
    let backup = scene.folder.path().join("backup.db");
    scene.store.back_up(&backup).unwrap();
    scene.command(pr, AUTHOR, "/triager retry").await;
    let run = scene.shop().requested_reruns()[0];
    scene.shop().rerun(run, [failing("test_total")]);
    scene.restart();
    scene.sync().await;
    scene.settings.config.db = backup;
    scene.restart();
    scene.sync().await;
    scene.lose_database();
    scene.sync().await;
    scene.sync().await;
    assert_eq!(scene.effects().len(), 1);
}

#[tokio::test]
async fn a_reply_whose_answer_was_lost_is_not_repeated() {
    let scene = Scene::new();
    let pr = red_pull(&scene).await;
    scene.github.world().before("POST /repos/acme/shop/issues/1/comments", |world| world.faults.lose_next_answers = 1);
    let help = scene.command(pr, AUTHOR, "/triager help").await;
    scene.sync().await;
    scene.answered(help, "Shows this list");
}

#[tokio::test]
async fn one_command_that_cannot_be_read_holds_up_no_other_and_is_not_lost() {
    let scene = Scene::new();
    let pr = red_pull(&scene).await;
    let stuck = scene.shop().comment(pr, AUTHOR, "/triager help");
    scene.github.world().faults.fail(&format!("comments/{stuck}/reactions"));
    scene.answered(scene.command(pr, AUTHOR, "/triager help").await, "Shows this list");
    scene.wait(3600);
    for _ in 0..60 {
        scene.shop().comment(pr, AUTHOR, "Chatter");
    }
    scene.wait(3600);
    scene.cycle(Scope::Running).await;
    scene.github.world().faults.failing.clear();
    scene.cycle(Scope::Running).await;
    scene.answered(stuck, "Shows this list");
}

#[tokio::test]
async fn nothing_is_written_without_post() {
    let scene = Scene::with(PERSONAL_TOKEN, |config| {
        (config.post, config.retry.auto, config.commands.merge) = (false, true, true);
        config.check.mode = crate::config::CheckMode::Gating;
    });
    let (pr, _) = scene.open([Job::runner_lost("test")]);
    scene.sync().await;
    scene.command(pr, MAINTAINER, "/triager help\n/triager retry\n/triager merge -f Now").await;
    scene.sync().await;
    assert_eq!(scene.traffic().writes, []);
    assert!(scene.previews.lock().unwrap()[&pr].contains("not yours"));
}

#[tokio::test]
async fn commands_can_be_switched_off() {
    let scene = Scene::with(PERSONAL_TOKEN, |config| config.commands.enabled = false);
    let help = scene.command(red_pull(&scene).await, AUTHOR, "/triager help").await;
    assert!(!scene.is_acknowledged(help) && scene.replies(help).is_empty());
}

#[test]
fn a_command_may_follow_the_bot_s_login_but_talk_to_a_person_is_none() {
    assert_eq!(commands("@Triager retry", "triager[bot]"), [Command::Retry]);
    assert_eq!(commands("@dev-1 refresh", "dev-1"), [Command::Refresh]);
    assert!(matches!(commands("@triager rety", "triager[bot]")[..], [Command::Invalid(_)]));
    assert_eq!(commands("@dev-1 can you look at this?", "dev-1"), []);
}
