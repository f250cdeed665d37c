//! Who sees a private repository.

use reqwest::redirect::Policy;

use super::{Page, Past, Served, pytest};

const PATHS: [&str; 14] = [
    "/acme/shop",
    "/acme/shop/pull/7",
    "/acme/shop/pull/7/history.jsonl.gz",
    "/acme/shop/commit/head7",
    "/acme/shop/commit/head7/log/4",
    "/acme/shop/commit/head7/log/4/log.gz",
    "/acme/shop/branch/main",
    "/acme/shop/flakes",
    "/acme/shop/failures",
    "/acme/shop/failures?q=assert",
    "/acme/shop/accuracy",
    "/api/v1/acme/shop/pull/7",
    "/api/v1/acme/shop/commit/head7",
    "/api/v1/acme/shop/flakes",
];
const EVERYWHERE: &str = "web.listen = \"0.0.0.0:8080\"";

async fn serve(private: Option<bool>, config: &str, password: Option<&str>) -> Served {
    let site =
        Past::with_privacy(private).commit("base").flake(7, &pytest("test_a")).serve_with(config, password).await;
    site.metrics.note_quota("acme/shop", 4_000);
    site
}

async fn assert_shown(site: &Served) {
    for path in PATHS {
        assert_eq!(site.get(path).await.status, 200, "{path}");
    }
    site.get("/").await.says("acme/shop");
    site.get("/metrics").await.says("repo=\"acme/shop\"");
}

#[tokio::test]
async fn a_repository_is_shown_if_it_is_public_or_behind_a_declared_proxy() {
    assert_shown(&serve(Some(false), EVERYWHERE, None).await).await;
    assert_shown(&serve(Some(true), &format!("{EVERYWHERE}\nweb.guarded_by_proxy = true"), None).await).await;
}

#[tokio::test]
async fn without_a_credential_a_private_repository_is_like_one_that_does_not_exist() {
    for (private, config) in [(Some(true), EVERYWHERE), (None, EVERYWHERE), (Some(true), "")] {
        let site = serve(private, config, None).await;
        for path in PATHS {
            let (hidden, missing) = (site.get(path).await, site.get(&path.replace("shop", "none")).await);
            assert_eq!((hidden.status, hidden.html()), (404, missing.html()), "{path}");
        }
        site.get("/").await.lacks("shop").says("TRIAGER_WEB_PASSWORD");
        site.get("/metrics").await.lacks("shop").says("triager_requests_total 0").says("# EOF");
    }
}

#[tokio::test]
async fn the_token_signs_a_browser_in_and_serves_as_a_password() {
    let site = serve(Some(true), "", None).await;
    let token = std::fs::read_to_string(site.folder.path().join("token")).unwrap().trim().to_owned();
    let client = crate::http::builder().no_proxy().tls_certs_only([]).redirect(Policy::none()).build().unwrap();
    let wrong = Page::of(client.get(format!("{}/?token={}", site.url, &token[1..]))).await;
    assert!(!wrong.lacks("shop").headers.contains_key("set-cookie"));
    let signed_in = Page::of(client.get(format!("{}/?token={token}", site.url))).await;
    assert_eq!((signed_in.status, signed_in.headers["location"].as_bytes()), (303, &b"./"[..]));
    let cookie = signed_in.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap();
    for path in PATHS {
        assert_eq!(Page::of(site.request(path).header("cookie", cookie)).await.status, 200, "{path}");
        assert_eq!(Page::of(site.request(path).header("cookie", format!("{cookie}0"))).await.status, 404, "{path}");
        assert_eq!(Page::of(site.request(path).basic_auth("", Some(&token))).await.status, 200, "{path}");
    }
}

#[tokio::test]
async fn a_password_guards_every_page_but_not_the_health_check() {
    let site = serve(Some(true), EVERYWHERE, Some("open: sesame")).await;
    for path in PATHS.into_iter().chain(["/"]) {
        let refused = site.get(path).await;
        assert_eq!(refused.lacks("shop").status, 401, "{path}");
        assert!(refused.headers["www-authenticate"].to_str().unwrap().starts_with("Basic "));
        for (password, status) in [("open", 401), ("", 401), ("open: sesame", 200)] {
            assert_eq!(Page::of(site.request(path).basic_auth("anyone", Some(password))).await.status, status);
        }
    }
    assert_eq!(Page::of(site.request("/").header("authorization", "Basic ???")).await.status, 401);
    assert_eq!(site.get("/healthz").await.status, 200);
    site.get("/metrics").await.lacks("shop");
    Page::of(site.request("/metrics").basic_auth("", Some("open: sesame"))).await.says("acme/shop");
}

#[tokio::test]
async fn pages_are_read_only_and_carry_the_policy() {
    let site = serve(Some(false), "", None).await;
    for path in PATHS.into_iter().chain(["/", "/nowhere", "/style.css"]) {
        let policy = site.get(path).await.headers["content-security-policy"].to_str().unwrap().to_owned();
        assert!(policy.starts_with("default-src 'none';") && !policy.contains("unsafe"), "{path}");
        assert_eq!(Page::of(site.client.post(format!("{}{path}", site.url))).await.status, 405, "{path}");
    }
}
