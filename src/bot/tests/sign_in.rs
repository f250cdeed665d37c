//! Each kind of token, where it may go, and repositories that are several, renamed or missing.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::http::{StatusCode, Uri, header};
use axum::response::IntoResponse;

use super::{APP, Scene, failing, host};
use crate::bot::Scope;
use triager_sandbox::{APP_LOGIN, FINE_GRAINED_TOKEN, Job, PERSONAL_TOKEN, USER_LOGIN, WORKFLOW_LOGIN, WORKFLOW_TOKEN};

#[tokio::test]
async fn each_kind_of_token_keeps_one_comment() {
    for (token, login) in [(APP, APP_LOGIN), (WORKFLOW_TOKEN, WORKFLOW_LOGIN), (FINE_GRAINED_TOKEN, USER_LOGIN)] {
        let mut scene = Scene::with(token, |_| ());
        let (pr, _) = scene.open([failing("test_total")]);
        scene.sync().await;
        scene.lose_database();
        scene.sync().await;
        scene.says(pr, "1 failure is yours");
        assert_eq!(scene.report(pr).author, login);
    }
}

#[tokio::test]
async fn an_installation_token_is_renewed_before_it_expires_and_when_it_is_revoked() {
    let scene = Scene::with(APP, |_| ());
    for (pause, issued) in [(0, 1), (1800, 1), (1500, 2)] {
        scene.wait(pause);
        scene.sync().await;
        assert_eq!(scene.github.world().access.issued, issued);
    }
    scene.github.world().access.revoke_installation_tokens();
    scene.sync().await;
    assert_eq!(scene.github.world().access.issued, 3);
}

#[tokio::test]
async fn a_rejected_token_ends_the_daemon_at_its_start() {
    let error = Scene::with("wrong", |_| ()).bot.run(|| ()).await.unwrap_err();
    assert!(format!("{error:#}").contains("rejected the credentials"), "{error:#}");
}

#[tokio::test]
async fn enterprise_server_has_a_prefix_and_no_limits() {
    let scene = Scene::with(APP, |config| config.github.api_url.0.set_path("/api/v3"));
    scene.github.world().require_prefix = true;
    scene.github.world().limits.enabled = false;
    let (pr, _) =
        scene.open((0..80).map(|shard| Job::passed(&format!("lint ({shard})"))).chain([failing("test_total")]));
    scene.sync().await;
    scene.says(pr, "test_total");
}

#[tokio::test]
async fn a_renamed_repository_keeps_its_history_and_its_comments() {
    for token in [PERSONAL_TOKEN, APP] {
        let mut scene = Scene::with(token, |_| ());
        let (pr, run) = scene.open([failing("test_total")]);
        scene.sync().await;
        scene.shop().rename("acme/store");
        scene.sync().await;
        scene.restart();
        scene.shop().rerun(run, [Job::passed("test")]);
        scene.sync().await;
        scene.says(pr, "acme/store/commit");
        scene.says(pr, "passed");
        assert_eq!((scene.store.repos().all().unwrap().len(), scene.traffic().downloads), (1, 1));
    }
}

#[tokio::test]
async fn one_bad_repository_stops_no_other() {
    let scene = Scene::with(PERSONAL_TOKEN, |config| {
        config.repos = ["acme/gone", "acme/shop", "acme/tools"].map(|name| name.parse().unwrap()).into();
    });
    scene.open([failing("test_total")]);
    scene.github.repo("acme/tools").open("Sharpen");
    scene.wait(3600);
    let summary = scene.attempt(Scope::Everything).await;
    assert_eq!(summary.written, 2);
    assert!(matches!(&summary.faults[..], [only] if format!("{only:#}").contains("no repository acme/gone")));
    assert_eq!(
        scene.bot.metrics.health(crate::clock::Clock::now(&*scene.clock), crate::model::Span::MINUTE),
        crate::bot::Liveness::Working
    );
}

#[tokio::test]
async fn neither_a_redirect_nor_a_link_leads_the_token_to_another_host() {
    let visits = Arc::new(AtomicUsize::new(0));
    let counted = visits.clone();
    let elsewhere = host(Router::new().fallback(async move || _ = counted.fetch_add(1, Ordering::SeqCst))).await;
    let api = host(Router::new().fallback(async move |uri: Uri| {
        match uri.path() {
            "/repos/acme/moved" => (StatusCode::MOVED_PERMANENTLY, [(header::LOCATION, elsewhere)]).into_response(),
            "/repos/acme/shop" => {
                r#"{"id": 1, "full_name": "acme/shop", "default_branch": "main", "private": false, "html_url": ""}"#
                    .into_response()
            }
            _ => ([(header::LINK, format!("<{elsewhere}/more>; rel=\"next\""))], "[]").into_response(),
        }
    }))
    .await;
    let scene = Scene::with(PERSONAL_TOKEN, |config| {
        config.github.api_url.0 = api.parse().unwrap();
        config.repos.push("acme/moved".parse().unwrap());
    });
    let faults = scene.attempt(Scope::Everything).await.faults;
    assert!(faults.len() == 2 && faults.iter().all(|it| format!("{it:#}").contains("leads away")), "{faults:?}");
    assert_eq!(visits.load(Ordering::SeqCst), 0);
}

#[tokio::test]
async fn an_app_serves_the_repositories_that_it_is_installed_on_and_keeps_them_if_the_list_fails() {
    let scene = Scene::with(APP, |config| config.repos = vec!["acme/*".parse().unwrap()]);
    scene.github.repo("acme/uninstalled").app_installed = false;
    let (pr, _) = scene.open([failing("test_total")]);
    scene.sync().await;
    scene.says(pr, "1 failure is yours");
    assert!(!scene.traffic().lines.iter().any(|line| line.contains("uninstalled")));
    scene.github.world().faults.failing.push("installation/repositories".to_owned());
    let (later, _) = scene.open([failing("test_total")]);
    assert_eq!(scene.attempt(Scope::Everything).await.faults.len(), 1);
    scene.says(later, "1 failure is yours");
}
