//! The pages over HTTP on loopback, on databases that are filled from history files.

mod access;
mod branch;
mod failures;
mod flakes;
mod reports;
mod stats;

use std::io::Read;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::HeaderMap;
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::bot::Metrics;
use crate::clock::Clock;
use crate::config::Settings;
use crate::model::{Span, Time};
use crate::query::replay;
use crate::query::rollup;
use crate::store::{RepoId, Store};
use crate::{derive, history, web};

/// 2027-01-15T08:00:00Z.
const START: Time = Time(1_800_000_000);
const NOW: Time = Time(START.0 + 5 * Span::DAY.0);

struct StoppedClock;

impl Clock for StoppedClock {
    fn now(&self) -> Time {
        NOW
    }

    fn sleep(&self, _: Duration) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        Box::pin(std::future::pending())
    }
}

fn pytest(test: &str) -> String {
    format!("collected 2 items\n=== short test summary info ===\nFAILED tests/test_a.py::{test} - assert 1 == 2\n")
}

/// The records of `acme/shop`, ten minutes apart. Every job takes five.
struct Past {
    records: Vec<Value>,
    tip: Option<String>,
}

impl Past {
    fn new() -> Self {
        Self::with_privacy(Some(false))
    }

    fn with_privacy(private: Option<bool>) -> Self {
        let repo = json!({"type": "repo", "name": "acme/shop", "default_branch": "main", "private": private});
        Self { records: vec![repo], tip: None }
    }

    fn at(&self) -> Time {
        START + Span::MINUTE.times(10 * self.records.len() as i64)
    }

    fn add(&mut self, record: Value) -> &mut Self {
        self.records.push(record);
        self
    }

    /// Changes a field of the last record.
    fn set(&mut self, field: &str, value: impl Into<Value>) -> &mut Self {
        self.records.last_mut().unwrap()[field] = value.into();
        self
    }

    fn commit(&mut self, sha: &str) -> &mut Self {
        let parent = self.tip.replace(sha.to_owned());
        self.add(json!({"type": "commit", "sha": sha, "branch": "main", "at": self.at(), "parent": parent}))
    }

    fn pull(&mut self, number: u32, title: &str) -> &mut Self {
        self.add(json!({"type": "pr", "number": number, "target": "main", "title": title, "author": format!("dev-{number}")}))
    }

    fn push(&mut self, pr: u32, sha: &str) -> &mut Self {
        self.add(json!({"type": "head", "pr": pr, "sha": sha, "at": self.at(), "base": self.tip, "files": ["a.txt"], "patch": sha}))
    }

    /// It fails if it has a log. Its id is its place among the records.
    fn job(&mut self, sha: &str, name: &str, log: Option<&str>) -> &mut Self {
        let attempt = 1 + self.records.iter().filter(|it| it["sha"] == sha && it["name"] == name).count();
        self.add(json!({
            "type": "job", "id": self.records.len(), "sha": sha, "workflow": "ci", "name": name, "run": 1,
            "attempt": attempt, "conclusion": if log.is_some() { "failure" } else { "success" }, "log_text": log,
            "started_at": self.at() - Span::MINUTE.times(5), "completed_at": self.at(),
        }))
    }

    /// A pull request whose job fails, and passes on a re-run.
    fn flake(&mut self, pr: u32, log: &str) -> &mut Self {
        let sha = format!("head{pr}");
        self.pull(pr, "A change").push(pr, &sha).job(&sha, "test", Some(log)).job(&sha, "test", None)
    }

    async fn serve(&self) -> Served {
        self.serve_with("", None).await
    }

    async fn serve_with(&self, config: &str, password: Option<&str>) -> Served {
        let folder = tempfile::tempdir().unwrap();
        let (db, file) = (folder.path().join("triager.db"), folder.path().join("history.jsonl"));
        std::fs::write(&file, self.records.iter().map(|record| format!("{record}\n")).collect::<String>()).unwrap();
        let (store, settings) = (Store::open(&db).unwrap(), Settings::parse(config, "the test").unwrap());
        let repo = history::import(&store, &file).unwrap().repo;
        derive::update(&store, &settings.scanner).unwrap();
        replay::learn_all(&store, repo, &settings, NOW).unwrap();
        rollup::refresh(&store, repo, &settings, NOW).unwrap();
        let metrics = Arc::new(Metrics::new(NOW));
        let site = web::Site {
            db,
            settings: settings.clone(),
            clock: Arc::new(StoppedClock),
            events: Arc::default(),
            metrics: metrics.clone(),
            webhook_secret: None,
            guard: match password {
                Some(password) => web::Guard::Password(password.into()),
                None if settings.config.web.guarded_by_proxy => web::Guard::Proxy,
                None => web::Guard::Token(web::token_in(&folder.path().join("token")).unwrap()),
            },
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, web::router(site)).into_future());
        let client = crate::http::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Served { url, client, store, repo, settings, metrics, folder }
    }
}

struct Served {
    url: String,
    client: Client,
    store: Store,
    repo: RepoId,
    settings: Settings,
    metrics: Arc<Metrics>,
    folder: TempDir,
}

struct Page {
    status: u16,
    headers: HeaderMap,
    bytes: Vec<u8>,
}

impl Served {
    /// Only saves the records.
    fn import(&self, past: &Past) -> RepoId {
        let text: String = past.records.iter().map(|record| format!("{record}\n")).collect();
        crate::testing::import(&self.store, text.as_bytes()).unwrap().repo
    }

    fn request(&self, path: &str) -> RequestBuilder {
        self.client.get(format!("{}{path}", self.url))
    }

    async fn get(&self, path: &str) -> Page {
        Page::of(self.request(path)).await
    }
}

impl Page {
    async fn of(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self { status, headers, bytes: response.bytes().await.unwrap().into() }
    }

    fn html(&self) -> &str {
        std::str::from_utf8(&self.bytes).unwrap()
    }

    fn json(&self) -> Value {
        serde_json::from_slice(&self.bytes).unwrap()
    }

    fn unpacked(&self) -> String {
        let mut text = String::new();
        flate2::read::GzDecoder::new(&self.bytes[..]).read_to_string(&mut text).unwrap();
        text
    }

    /// Without tags, and with single spaces.
    fn words(&self) -> String {
        let pieces = self.html().split('<').map(|piece| piece.split_once('>').map_or(piece, |(_, text)| text));
        pieces.collect::<String>().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    fn says(&self, words: &str) -> &Self {
        assert!(self.words().contains(words), "{words:?} is not in: {}", self.words());
        self
    }

    #[track_caller]
    fn lacks(&self, text: &str) -> &Self {
        assert!(!self.html().contains(text), "{text:?} is in: {}", self.html());
        self
    }

    #[track_caller]
    fn links_to(&self, url: &str) -> &Self {
        assert!(
            self.html().replace("&#38;", "&").contains(&format!("{url}\"")),
            "no link to {url} in: {}",
            self.html()
        );
        self
    }
}
