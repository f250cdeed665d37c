//! ETags, both kinds of rate limit, and injected faults.

use serde_json::json;

use super::{SHOP, START, Site, answer};
use crate::{Faults, WORKFLOW_TOKEN};

#[tokio::test]
async fn an_unchanged_answer_is_free_for_the_same_token_only() {
    let mut site = Site::new();
    let first = site.get("pulls").await;
    let again = answer(site.request("GET", "pulls").header("if-none-match", first.header("etag"))).await;
    assert_eq!((again.status, again.header("x-ratelimit-remaining")), (304, "4999"));
    site.token = WORKFLOW_TOKEN.into();
    assert_eq!(answer(site.request("GET", "pulls").header("if-none-match", first.header("etag"))).await.status, 200);
    let counters = site.sandbox.world().counters.clone();
    assert_eq!((counters.requests, counters.charged), (3, 2));
}

#[tokio::test]
async fn spent_quota_returns_after_an_hour() {
    let site = Site::new();
    site.sandbox.world().limits.hourly = Some(1);
    assert_eq!(site.get("pulls").await.header("x-ratelimit-reset"), (START + 3600).to_string());
    site.get("pulls").await.assert_refused(403, "API rate limit exceeded");
    assert_eq!(site.get("/rate_limit").await.json["rate"]["remaining"], 0);
    site.get("pulls").await;
    site.wait(3600);
    assert_eq!(site.get("pulls").await.status, 200);
    assert_eq!(site.sandbox.world().counters.sent_while_limited, 1);
}

#[tokio::test]
async fn creating_too_fast_meets_a_secondary_limit() {
    let site = Site::new();
    site.shop().open("Change");
    let comment = || site.send("POST", "issues/1/comments", json!({"body": "Hi"}));
    for _ in 0..80 {
        assert_eq!(comment().await.status, 201);
    }
    site.wait(15);
    let refusal = comment().await;
    assert_eq!((refusal.status, refusal.header("retry-after")), (403, "45"));
    site.wait(45);
    assert_eq!(comment().await.status, 201);
}

#[tokio::test]
async fn a_lost_answer_leaves_its_write_in_effect() {
    let site = Site::new();
    site.shop().open("Change");
    site.sandbox.world().faults.lose_next_answers = 1;
    assert_eq!(site.send("POST", "issues/1/comments", json!({"body": "Hi"})).await.status, 502);
    assert_eq!(site.shop().comments.len(), 1);
    let write = site.sandbox.world().counters.writes[0].clone();
    assert_eq!((write.status, write.lost), (201, true));
}

#[tokio::test]
async fn chosen_requests_fail_or_race_with_a_change() {
    let site = Site::new();
    site.shop().open("Change");
    site.sandbox.world().faults.fail("/files");
    site.sandbox.world().before("GET /repos/acme/shop/pulls/1", |world| world.repo(SHOP).close(1));
    assert_eq!(site.get("pulls").await.json[0]["state"], "open");
    assert_eq!(site.get("pulls/1").await.json["state"], "closed");
    assert_eq!(site.get("pulls/1/files").await.status, 500);
}

#[tokio::test]
async fn one_seed_gives_one_series_of_faults() {
    async fn statuses(seed: u64) -> Vec<u16> {
        let mut site = Site::new();
        site.sandbox.world().faults = Faults::seeded(seed, 0.2);
        let mut statuses = Vec::new();
        for _ in 0..50 {
            site.wait(60);
            let now = site.sandbox.world().now();
            site.token = site.sandbox.world().access.issue_installation_token(now).0;
            statuses.push(site.get("pulls").await.status);
        }
        statuses
    }
    let series = statuses(1).await;
    assert!([200, 401, 403, 502].iter().all(|status| series.contains(status)));
    assert_eq!(series, statuses(1).await);
    assert_ne!(series, statuses(2).await);
}
