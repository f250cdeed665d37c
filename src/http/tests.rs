//! The client with a service that is not GitHub.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Redirect};

use super::{Activity, Answer, Caller, Client, Error, Explanation, Limits, Priority, Request, Service};
use crate::model::{Span, Time};
use crate::testing::network::{ManualClock, host};

const LIMITS: Limits = Limits {
    reads_in_flight: 4,
    requests_per_minute: 50,
    time_per_minute: None,
    writes_per_hour: 10,
    write_gap: Span(0),
    timeout: Duration::from_secs(30),
};

struct Builds(Caller);

impl Service for Builds {
    const NAME: &'static str = "Builds";

    fn caller(&self) -> &Caller {
        &self.0
    }

    async fn headers(&self) -> super::Result<HeaderMap> {
        Ok(HeaderMap::from_iter([("x-token".parse().unwrap(), "secret".parse().unwrap())]))
    }

    fn explain(&self, _: Answer) -> Explanation {
        Explanation { message: None, limit: None }
    }
}

fn service(priority: Priority) -> Builds {
    Builds(Caller::new(&LIMITS, priority, Arc::new(Activity::new(Time(0)))))
}

async fn client(router: Router) -> Client {
    let base = format!("{}/api", host(router).await).parse().unwrap();
    Client::new(base, LIMITS, Arc::new(ManualClock(0.into()))).unwrap()
}

#[tokio::test]
async fn a_backlog_leaves_room_in_the_minute_for_what_is_urgent() {
    let client = client(Router::new().fallback(async || "{}")).await;
    let send = async |priority, count| {
        for _ in 0..count {
            client.send(&service(priority), Request::get(client.url(["builds"], &[]))).await.unwrap();
        }
        client.clock.now()
    };
    assert_eq!([send(Priority::Background, 42).await, send(Priority::Urgent, 8).await], [Time(0); 2]);
    assert_eq!(send(Priority::Urgent, 1).await, Time(61));
    assert_eq!(send(Priority::Background, 42).await, Time(122));
}

#[tokio::test]
async fn a_short_retry_after_is_waited_for_and_a_long_one_is_an_error() {
    let pauses = Arc::new(Mutex::new(vec![Some("3600"), None, Some("20")]));
    let answer = async move || match pauses.lock().unwrap().pop().flatten() {
        Some(seconds) => (StatusCode::TOO_MANY_REQUESTS, [(header::RETRY_AFTER, seconds)]).into_response(),
        None => "{}".into_response(),
    };
    let (client, service) = (client(Router::new().fallback(answer)).await, service(Priority::Normal));
    let send = || client.send(&service, Request::get(client.url(["builds"], &[])));
    assert!(send().await.is_ok() && client.clock.now() == Time(20));
    for _ in 0..2 {
        assert!(matches!(send().await, Err(Error::OutOfQuota(Time(3620)))));
    }
    assert_eq!(client.counters().requests, 3);
}

#[tokio::test]
async fn only_a_download_leaves_the_base_address_without_its_token_and_within_its_size() {
    let show_token = async |headers: HeaderMap| format!("token: {}", headers.contains_key("x-token"));
    let storage = host(Router::new().fallback(show_token)).await;
    let api = async move |uri: Uri, headers: HeaderMap| match uri.path() {
        "/api/elsewhere" => Redirect::temporary(&storage).into_response(),
        "/api/beside" => Redirect::temporary("/api-2/log").into_response(),
        _ => show_token(headers).await.into_response(),
    };
    let (client, service) = (client(Router::new().fallback(api)).await, service(Priority::Normal));
    for (path, expected) in [("log", "token: true"), ("elsewhere", "token: false"), ("beside", "token: false")] {
        let answer = client.send(&service, Request::download(client.url([path], &[]), 100)).await.unwrap();
        assert_eq!(std::io::read_to_string(answer.body).unwrap(), expected);
    }
    for request in [Request::get(client.url(["elsewhere"], &[])), Request::download(client.url(["log"], &[]), 5)] {
        assert!(matches!(client.send(&service, request).await, Err(Error::Refused(_))));
    }
}

#[tokio::test]
async fn a_minutes_answers_take_no_more_than_the_limit_in_sum() {
    use crate::clock::Clock;
    let (clock, url) = (Arc::new(ManualClock(0.into())), host(Router::new().fallback(async || "{}")).await);
    // Any answer takes longer than this, so each needs a minute of its own.
    let limits = Limits { time_per_minute: Some(Duration::ZERO), ..LIMITS };
    let client = Client::new(url.parse().unwrap(), limits, clock.clone()).unwrap();
    let service = Builds(Caller::new(&limits, Priority::Urgent, Arc::new(Activity::new(Time(0)))));
    for _ in 0..3 {
        client.send(&service, Request::get(client.url(["a"], &[]))).await.unwrap();
    }
    assert_eq!(clock.now(), Time(122));
}
