//! What is fetched to show that a job did its work, and where its files are.

use triager_sandbox::{Job, Pr};

use super::{Scene, failing};

fn passing(tests: usize) -> Job {
    Job::passed("test").step("Run pytest").output(&format!("{tests} passed in 0.3s"))
}

#[tokio::test]
async fn one_passing_log_serves_every_pull_request_that_an_excuse_would_clear() {
    for (tests, decision) in [(13, "allow"), (487, "wait")] {
        let scene = Scene::new();
        scene.land([passing(tests)]);
        scene.land([failing("test_total")]);
        scene.open([failing("test_other")]);
        scene.sync().await;
        assert_eq!(scene.traffic().count("/logs"), 2, "a failure that is not excused needs no passing log");
        for downloads in [2, 1] {
            let (pr, _) = scene.open([failing("test_total")]);
            scene.sync().await;
            assert_eq!(scene.verdict(pr)["decision"], decision);
            assert_eq!(scene.traffic().count("/logs"), downloads);
            assert_eq!(scene.report(pr).body.contains("13 of 487 tests ran"), decision == "wait");
        }
    }
}

#[tokio::test]
async fn the_first_comment_has_the_passing_log_although_only_history_gives_the_excuse() {
    let (scene, script) = (Scene::new(), |job: Job| job.step("Run ./test.sh"));
    for index in 0..9 {
        scene.land([script(if index % 4 == 1 { failing("test_total") } else { passing(13) })]);
        scene.wait(600);
    }
    let (pr, _) = scene.open_as(Pr::new("Reword the footer").by("dev-9"), [script(failing("test_total"))]);
    scene.sync().await;
    let verdict = scene.verdict(pr);
    assert_eq!([&verdict["jobs"][0]["reason"], &verdict["decision"]], ["proven_flaky", "allow"], "{verdict}");
}

#[tokio::test]
async fn a_log_that_ends_in_mid_step_is_fetched_again() {
    let scene = Scene::new();
    scene.land([failing("test_total")]);
    let (pr, _) = scene.open([failing("test_total").cut_off_log(300)]);
    scene.sync().await;
    assert_eq!(scene.verdict(pr)["jobs"][0]["reason"], "incomplete");
    scene.wait(900);
    scene.sync().await;
    assert_eq!(scene.verdict(pr)["jobs"][0]["reason"], "fails_on_base");
}

#[tokio::test]
async fn a_file_is_linked_only_where_the_repository_has_just_one_such() {
    for (paths, folder) in
        [(&["api/tests/test_cart.py"][..], Some("api")), (&["a/tests/test_cart.py", "b/tests/test_cart.py"], None)]
    {
        let scene = Scene::new();
        scene.shop().contents.extend(paths.iter().map(|path| ((*path).to_owned(), String::new())));
        scene.land([passing(13)]);
        let (pr, _) = scene.open([failing("test_total")]);
        scene.sync().await;
        let body = scene.report(pr).body;
        assert_eq!(body.contains("/blob/"), folder.is_some(), "{body}");
        assert_eq!(
            body.contains("(cd api &amp;&amp; pytest") || body.contains("(cd api && pytest"),
            folder.is_some(),
            "{body}"
        );
        assert_eq!(scene.traffic().count("git/trees"), 1);
    }
}

#[tokio::test]
async fn many_tests_with_one_error_are_one_entry() {
    let scene = Scene::new();
    let report = |test| {
        format!(
            "____ test_{test} ____\ntests/test_cart.py:{test}: \nE   KeyError: 'tax'\nshop/schema.py:544: KeyError\n"
        )
    };
    scene.land([passing(142)]);
    let summary = |test| format!("FAILED tests/test_cart.py::test_{test} - KeyError: 'tax'\n");
    let log: String = (1..=142).map(report).chain((1..=142).map(summary)).collect();
    let (pr, _) = scene.open([Job::failed("test", &format!("{log}142 failed in 3s")).step("Run pytest")]);
    scene.sync().await;
    for text in ["1 failure is yours", "142 tests, one error", "shop/schema.py:544"] {
        scene.says(pr, text);
    }
    assert!(scene.report(pr).body.lines().count() <= 25, "{}", scene.report(pr).body);
}
