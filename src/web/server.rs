//! Accepts connections, and drops those on which a request stays half-sent.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;

/// For a request's head, and again for a webhook's body. GitHub gives up on an answer in this time.
pub const READ_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn serve(listener: TcpListener, router: Router) -> Infallible {
    serve_with_timeout(listener, router, READ_TIMEOUT).await
}

async fn serve_with_timeout(mut listener: TcpListener, router: Router, head_timeout: Duration) -> Infallible {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(head_timeout);
    loop {
        // It waits and tries again after an error, such as having too many open files.
        let (stream, _) = Listener::accept(&mut listener).await;
        tokio::spawn(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone())));
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    #[test]
    fn a_half_sent_request_is_dropped_and_a_whole_one_answered() {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        runtime.spawn(serve_with_timeout(listener, Router::new().fallback(async || "hello"), Duration::from_secs(1)));
        let answers = ["", "Connection: close\r\n\r\n"].map(|end| {
            let mut stream = std::net::TcpStream::connect(address).unwrap();
            stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
            stream.write_all(format!("GET / HTTP/1.1\r\nHost: localhost\r\n{end}").as_bytes()).unwrap();
            let mut answer = String::new();
            stream.read_to_string(&mut answer).map(|_| answer.ends_with("hello")).unwrap()
        });
        assert_eq!(answers, [false, true]);
    }
}
