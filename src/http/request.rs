//! A request, before credentials are added.

use reqwest::Method;
use serde_json::Value;
use url::Url;

pub const MAX_LOG_BYTES: u64 = 1 << 30;
pub const MAX_ARTIFACT_BYTES: u64 = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Read,
    /// It may lead to another host, and bring this many bytes.
    Download {
        max_bytes: u64,
    },
    /// A write that may safely be repeated.
    Write,
    /// Doing it twice would do harm, so a lost answer is the caller's to look into.
    WriteOnce,
}

impl Kind {
    pub fn is_write(self) -> bool {
        matches!(self, Self::Write | Self::WriteOnce)
    }
}

pub struct Request {
    pub kind: Kind,
    pub method: Method,
    pub url: Url,
    pub body: Option<Value>,
    pub etag: Option<String>,
    /// How many of the hour's writes it must leave for more important ones.
    pub leaves_writes: usize,
}

impl Request {
    pub fn new(kind: Kind, method: Method, url: Url) -> Self {
        Self { kind, method, url, body: None, etag: None, leaves_writes: 0 }
    }

    pub fn get(url: Url) -> Self {
        Self::new(Kind::Read, Method::GET, url)
    }

    pub fn download(url: Url, max_bytes: u64) -> Self {
        Self::new(Kind::Download { max_bytes }, Method::GET, url)
    }
}
