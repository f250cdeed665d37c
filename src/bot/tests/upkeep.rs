//! The past and the file: filling in history, forgetting it, and a disk with no room.

use super::{START, Scene, failing};
use crate::bot::Scope;
use crate::model::Span;
use triager_sandbox::{Job, PERSONAL_TOKEN, Pr};

/// A pull request, closed this long before the start, whose job failed and then passed. Gives its head.
fn past_flake(scene: &Scene, age: i64) -> String {
    let mut shop = scene.shop();
    let pr = shop.at(START - age).open(Pr::new(&format!("Change {age}")).by(&format!("dev-{age}")));
    let run = shop.ci(pr, [failing("test_total")]);
    shop.at(START - age + 60).rerun(run, [Job::passed("test")]);
    shop.close(pr);
    shop.live().head(pr)
}

fn jobs_on(scene: &Scene, sha: &str) -> usize {
    scene.store.jobs().on(scene.id(), &sha.parse().unwrap()).unwrap().len()
}

#[tokio::test]
async fn history_is_read_in_windows_under_the_cap_and_resumes_after_a_restart() {
    let mut scene = Scene::new();
    let [newer, hidden, too_old] = [3_600, 9_000, 15 * 86_400].map(|age| past_flake(&scene, age));
    let elsewhere = scene.shop().commit("scratch", "Busy");
    for second in 0..1_050 {
        scene.shop().at(START - 8_000 + second).run_without_jobs("greet", &elsewhere, "skipped");
    }
    scene.shop().live();
    scene.wait(2 * 86_400);
    scene.settings.config.poll.history = Span::DAY.times(3);
    scene.restart();
    scene.github.world().before(&format!("head_sha={hidden}"), |world| world.limits.blocked_until = world.now() + 600);
    scene.sync().await;
    assert_eq!([&newer, &hidden].map(|sha| jobs_on(&scene, sha)), [2, 0]);
    scene.restart();
    scene.wait(900);
    scene.sync().await;
    assert_eq!([&newer, &hidden, &too_old].map(|sha| jobs_on(&scene, sha)), [2, 2, 0]);
    assert_eq!(scene.traffic().downloads, 2);
}

#[tokio::test]
async fn a_run_that_an_error_kept_out_of_the_history_is_fetched_later() {
    let scene = Scene::new();
    let [bad, good] = [3_600, 7_200].map(|age| past_flake(&scene, age));
    let has_base = |sha: &String| {
        let head = scene.store.pulls().head_with_sha(scene.id(), &sha.parse().unwrap()).unwrap();
        head.is_some_and(|head| head.base.is_some())
    };
    scene.github.world().faults.fail(&format!("...{bad}"));
    scene.sync().await;
    assert_eq!([&bad, &good].map(has_base), [false, true]);
    scene.github.world().faults.failing.clear();
    scene.sync().await;
    assert_eq!((has_base(&bad), jobs_on(&scene, &bad)), (true, 2));
}

#[tokio::test]
async fn the_first_comment_already_knows_a_small_repositorys_flakes() {
    let scene = Scene::new();
    for day in 1..=3 {
        past_flake(&scene, day * 86_400);
    }
    let (pr, _) = scene.open([failing("test_total")]);
    scene.sync().await;
    scene.says(pr, "comes and goes");
    assert_eq!(scene.report(pr).edits, 0);
}

#[tokio::test]
async fn a_full_disk_is_a_clear_error_and_loses_nothing() {
    let mut scene = Scene::new();
    scene.sync().await;
    let pulls: Vec<u64> = (0..20).map(|_| scene.open([failing("test_total")]).0).collect();
    let forbid_growth = |store: &crate::store::Store| {
        store.forbid_growth();
        Ok(())
    };
    scene.connection.store.run(forbid_growth).await.unwrap();
    let error = format!("{:#}", scene.bot.cycle(Scope::Everything).await.unwrap_err());
    assert!(error.contains("cannot use the database") && error.contains("disk is full"), "{error}");
    scene.restart();
    scene.sync().await;
    pulls.iter().for_each(|pr| scene.says(*pr, "1 failure is yours"));
}

#[tokio::test]
async fn retention_stops_the_database_growing() {
    let scene = Scene::with(PERSONAL_TOKEN, |config| {
        (config.retention.logs, config.retention.history.0, config.poll.history) =
            (Span::DAY, Span::DAY.times(3), Span::DAY);
    });
    let db = rusqlite::Connection::open(&scene.settings.config.db).unwrap();
    let mut tables = db.prepare("SELECT name FROM pragma_table_list WHERE type IN ('table', 'virtual')").unwrap();
    let tables: Vec<String> = tables.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
    let rows = |table| {
        (table, db.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get::<_, i64>(0)).unwrap())
    };
    let mut sizes = Vec::new();
    for day in 0..14 {
        scene.land([Job::passed("test")]);
        let (pr, _) = scene.open([failing(&format!("test_{}", "x".repeat(day + 1)))]);
        scene.sync().await;
        scene.command(pr, super::AUTHOR, "/triager retry").await;
        scene.shop().pass_reruns();
        scene.shop().close(pr);
        scene.wait(86_400);
        sizes.push(tables.iter().map(rows).collect::<Vec<_>>());
    }
    assert_eq!(sizes[13], sizes[9]);
}
