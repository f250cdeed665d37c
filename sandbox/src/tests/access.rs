//! Tokens, the App, rights, renames and the headers that every request needs.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use serde_json::json;

use super::{START, Site, answer, app_claims, unsigned_jwt};
use crate::{APP_LOGIN, FINE_GRAINED_TOKEN, READ_ONLY_TOKEN, USER_LOGIN, WORKFLOW_TOKEN};

#[tokio::test]
async fn malformed_requests_are_refused() {
    let mut site = Site::new();
    answer(site.client.get(site.sandbox.url() + "/user")).await.assert_refused(403, "User-Agent");
    answer(site.request("GET", "/user").header("x-github-api-version", "1999-01-01"))
        .await
        .assert_refused(400, "version");
    site.get("pulls/").await.assert_refused(404, "Not Found");
    site.get("pulls/9").await.assert_refused(404, "Not Found");
    assert_eq!(site.sandbox.world().counters.unknown_routes, ["GET /repos/acme/shop/pulls/"]);
    site.token = "wrong".into();
    site.get("/user").await.assert_refused(401, "Bad credentials");
}

#[tokio::test]
async fn each_kind_of_token_has_its_own_rights() {
    let mut site = Site::new();
    let sha = site.shop().commit("main", "Start");
    assert_eq!(site.get("/user").await.json["login"], USER_LOGIN);
    site.send("POST", "check-runs", json!({"name": "a", "head_sha": sha})).await.assert_refused(403, "GitHub App");
    site.token = FINE_GRAINED_TOKEN.into();
    site.get("commits/main/check-runs").await.assert_refused(403, "not accessible by personal");
    site.token = WORKFLOW_TOKEN.into();
    let refusal = site.get("/user").await;
    refusal.assert_refused(403, "not accessible by integration");
    assert_eq!(refusal.header("x-ratelimit-limit"), "1000");
    site.token = READ_ONLY_TOKEN.into();
    site.get("collaborators/dev-1/permission").await.assert_refused(403, "push access");
    site.shop().private = true;
    site.get("pulls").await.assert_refused(404, "Not Found");
}

#[tokio::test]
async fn a_stranger_can_read_and_a_maintainer_shows_as_write() {
    let site = Site::new();
    site.shop().grant("dev-1", "maintain");
    assert_eq!(site.get("collaborators/dev-1/permission").await.json["permission"], "write");
    assert_eq!(site.get("collaborators/stranger/permission").await.json["permission"], "read");
}

#[tokio::test]
async fn an_installation_token_lasts_an_hour() {
    let mut site = Site::new();
    site.shop().open("Change");
    for (issued, expires, reason) in [(5, 60, "iat"), (-60, 0, "in the future"), (-60, 601, "too far")] {
        site.token = unsigned_jwt(&app_claims(START + issued, START + expires));
        site.get("/app").await.assert_refused(401, reason);
    }
    site.token = unsigned_jwt(&app_claims(START - 60, START + 540));
    site.get("pulls").await.assert_refused(401, "Bad credentials");
    let installation = site.get("installation").await.json;
    let granted = site.post(installation["access_tokens_url"].as_str().unwrap()).await.json;
    site.token = granted["token"].as_str().unwrap().into();
    site.wait(3599);
    assert_eq!(site.send("POST", "issues/1/comments", json!({"body": "Hi"})).await.json["user"]["login"], APP_LOGIN);
    site.wait(1);
    site.get("pulls").await.assert_refused(401, "Bad credentials");
}

#[tokio::test]
async fn a_signature_is_verified_once_the_app_has_a_key() {
    let key = RsaKeyPair::from_der(include_bytes!("throwaway-key.der")).unwrap();
    let mut site = Site::new();
    site.sandbox.world().access.app_public_key = Some(key.public().as_ref().to_vec());
    let claims = app_claims(START - 60, START + 540);
    site.token = unsigned_jwt(&claims);
    site.get("/app").await.assert_refused(401, "could not be decoded");
    let (signed, mut signature) = (site.token.rsplit_once('.').unwrap().0, [0; 256]);
    key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature).unwrap();
    site.token = format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature));
    assert_eq!(site.get("/app").await.json["slug"], "triager");
}

#[tokio::test]
async fn a_former_name_redirects_to_the_id() {
    let site = Site::new();
    site.shop().open("Change");
    site.shop().rename("acme/store");
    let moved = site.get("pulls?state=all").await;
    assert_eq!(moved.status, 301);
    assert_eq!(moved.header("location"), site.sandbox.url() + "/repositories/1/pulls?state=all");
    assert_eq!(site.get(moved.header("location")).await.json[0]["base"]["repo"]["full_name"], "acme/store");
    assert_eq!(site.send("POST", "issues/1/comments", json!({"body": "Hi"})).await.status, 307);
    assert!(site.shop().comments.is_empty());
}

#[tokio::test]
async fn links_go_by_id_and_keep_the_enterprise_prefix() {
    let site = Site::new();
    site.sandbox.world().require_prefix = true;
    site.shop().open("One");
    site.shop().open("Two");
    assert_eq!(site.get("pulls").await.status, 404);
    let next = format!("<{}/repositories/1/pulls?per_page=1&page=2>", site.sandbox.enterprise_url());
    let first = site.get("/api/v3/repos/acme/shop/pulls?per_page=1").await;
    assert_eq!(first.header("link"), format!("{next}; rel=\"next\", {next}; rel=\"last\""));
}
