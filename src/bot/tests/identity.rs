//! A repository is known by GitHub's id, and a workflow by its file, whatever they are called.

use triager_sandbox::{Job, Pr, Workflow};

use super::{SHOP, Scene, failing};

#[tokio::test]
async fn a_new_repository_inherits_nothing_from_the_one_that_had_its_name() {
    let scene = Scene::new();
    scene.shop().private = true;
    scene.shop().issue("UNSTABLE ci / test", "", &[&super::DEFAULTS.config.verdicts.labels.unstable]);
    scene.open([failing("test_secret")]);
    scene.sync().await;
    let old = scene.id();
    scene.github.world().replace_repo(SHOP);
    scene.land([Job::passed("test")]);
    let (pr, _) = scene.open([failing("test_total")]);
    scene.sync().await;
    let (repos, new) = (scene.store.repos(), scene.id());
    assert!(
        new != old && repos.get(new).unwrap().private == Some(false) && repos.get(old).unwrap().private == Some(true)
    );
    assert_eq!((scene.decision(pr), scene.store.logs().all(new).unwrap().len()), ("block".into(), 1));
}

#[tokio::test]
async fn a_renamed_repository_keeps_its_section_even_with_a_new_database() {
    let mut scene = Scene::new();
    scene.configure("repos = ['acme/*']\n[repo.'acme/shop']\npost = false");
    let (pr, _) = scene.open([failing("test_total")]);
    scene.sync().await;
    scene.shop().rename("acme/store");
    for _ in 0..2 {
        scene.previews.lock().unwrap().clear();
        scene.sync().await;
        assert!(scene.reports(pr).is_empty() && scene.previews.lock().unwrap().contains_key(&pr));
        scene.lose_database();
    }
}

#[tokio::test]
async fn a_renamed_workflow_keeps_its_waivers() {
    let mut scene = Scene::new();
    scene.configure(
        "repos = ['acme/shop']\nverdicts.waivers = [{ job = 'ci / lint', until = 2030-01-01, reason = 'New' }]",
    );
    scene.shop().issue("UNSTABLE ci / test", "", &[&super::DEFAULTS.config.verdicts.labels.unstable]);
    scene.sync().await;
    let pr = scene.shop().open(Pr::new("Change the cart"));
    let head = scene.shop().head(pr);
    scene.shop().run_workflow(
        Workflow::new("Checks").file("ci"),
        &head,
        [failing("test_total"), Job::failed("lint", "error: no")],
    );
    scene.sync().await;
    let verdict = scene.verdict(pr);
    assert!(verdict["jobs"][0]["workflow"] == "Checks" && verdict["status"] == "unrelated", "{verdict:#}");
}
