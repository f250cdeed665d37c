//! The part of the past that bears on a failure is fetched before the first comment, within a budget.

use super::{START, Scene, failing};
use crate::http::Priority;
use crate::sync::{self, HistoryReach, Repository, SyncContext, Unexplained};
use triager_sandbox::{Job, Pr};

/// Collects one pull request and its witnesses, as `classify` does.
async fn look_at(scene: &Scene, pr: u64, budget: u64) -> HistoryReach {
    let repository = Repository::new(&scene.connection, scene.settings.config.only_repo().unwrap(), &scene.settings);
    let c = SyncContext::open(&repository, Priority::Urgent).await.unwrap();
    let info = sync::current_pull(&c, pr as u32).await.unwrap();
    let unexplained: Vec<Unexplained> = sync::collect_pull(&c, pr as u32).await.unwrap();
    let reach = sync::collect_witnesses(&c, unexplained.into_iter().collect(), Some(&info.pull), budget).await.unwrap();
    c.db(|db| crate::derive::update_follow_ups(db.store)).await.map(|()| reach).unwrap()
}

fn is_stored(scene: &Scene, sha: &str) -> bool {
    !scene.store.jobs().on(scene.id(), &sha.parse().unwrap()).unwrap().is_empty()
}

#[tokio::test]
async fn other_authors_open_and_merged_come_with_their_bases_and_no_other_workflow() {
    let scene = Scene::new();
    let base = scene.shop().tip("main");
    let (open, _) = scene.open_as(Pr::new("One").by("dev-2").fork(), [failing("test_total")]);
    let (merged, _) = scene.open_as(Pr::new("Two").by("dev-3"), [Job::passed("test")]);
    let heads = [open, merged].map(|pr| scene.shop().head(pr));
    let docs = scene.shop().run_workflow("docs", &heads[0], [Job::passed("build")]);
    let (pr, _) = scene.open([failing("test_total")]);
    let earlier = scene.shop().head(pr);
    scene.shop().push(pr, "More");
    scene.shop().ci(pr, [failing("test_total")]);
    let later = scene.shop().merge(merged);
    scene.shop().run(&later, [Job::passed("test")]);
    assert!(look_at(&scene, pr, 200).await == HistoryReach::Whole);
    for (head, author) in heads.iter().zip(["dev-2", "dev-3"]) {
        let stored = scene.store.pulls().head_with_sha(scene.id(), &head.parse().unwrap()).unwrap().unwrap();
        let pull = scene.store.pulls().get(scene.id(), stored.pr, crate::model::AsOf::Latest).unwrap().unwrap();
        assert_eq!((stored.base.unwrap().as_str(), pull.author.as_deref()), (base.as_str(), Some(author)));
    }
    assert!(heads.iter().chain([&later, &earlier]).all(|sha| is_stored(&scene, sha)));
    assert_eq!(scene.traffic().count(&format!("runs/{docs}/")), 0);
}

#[tokio::test]
async fn a_budget_cuts_off_the_oldest_and_leaves_no_holes() {
    let scene = Scene::new();
    let commits: Vec<String> = (0..90)
        .map(|index| {
            let mut shop = scene.shop();
            let sha = shop.at(START + index).commit("main", "Tidy up");
            shop.run(&sha, [Job::passed("test")]);
            shop.live();
            sha
        })
        .collect();
    scene.wait(100);
    let (pr, _) = scene.open([failing("test_total")]);
    assert!(look_at(&scene, pr, 40).await == HistoryReach::Partial);
    let stored: Vec<bool> = commits.iter().map(|sha| is_stored(&scene, sha)).collect();
    assert!(stored.is_sorted() && !stored[20] && stored[60], "{stored:?}");
    assert!(look_at(&scene, pr, 100).await == HistoryReach::Whole, "a second look goes on from there");
    assert!(is_stored(&scene, &commits[0]));
}
