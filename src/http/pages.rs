//! Reads JSON a page at a time, asking "has it changed?" where an earlier answer was saved.

use anyhow::Context;
use futures_util::future::BoxFuture;
use reqwest::{StatusCode, header};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::client::{Client, Service};
use super::error::{Error, Result};
use super::request::Request;
use crate::model::{SavedResponse, Time};
use crate::sanitize::clean_text;

pub trait ResponseCache: Send + Sync {
    fn response(&self, url: String, now: Time) -> BoxFuture<'_, anyhow::Result<Option<SavedResponse>>>;
    fn save_response(&self, url: String, now: Time, saved: SavedResponse) -> BoxFuture<'_, anyhow::Result<()>>;
}

pub struct Page<T> {
    pub value: T,
    /// From the `Link` header.
    pub next: Option<Url>,
}

impl Client {
    /// Only the fields of `T` are saved in the cache.
    pub async fn page<T: Serialize + DeserializeOwned>(
        &self,
        service: &impl Service,
        url: Url,
        cache: Option<&dyn ResponseCache>,
    ) -> Result<Page<T>> {
        let saved = match cache {
            Some(cache) => cache.response(url.to_string(), self.clock.now()).await?,
            None => None,
        };
        // An answer that another version saved may no longer fit.
        let saved = saved.and_then(|saved| Some((T::deserialize(&saved.body).ok()?, saved.etag, saved.next)));
        let etag = saved.as_ref().map(|(_, etag, _)| etag.clone());
        let answer = self.send(service, Request { etag, ..Request::get(url.clone()) }).await?;
        if let Some((value, _, next)) = saved.filter(|_| answer.status == StatusCode::NOT_MODIFIED) {
            return Ok(Page { value, next: next.and_then(|next| next.parse().ok()) });
        }
        let next = next_page(&url, answer.header(header::LINK))?;
        let etag = answer.header(header::ETAG).map(str::to_owned);
        let value: T = answer.json()?;
        let Some((etag, cache)) = etag.zip(cache) else { return Ok(Page { value, next }) };
        let mut body = serde_json::to_value(&value).context("cannot save an answer")?;
        mask(&mut body);
        let value = T::deserialize(&body).unwrap_or(value);
        // A full last page can gain a successor without changing, so it is never taken on trust.
        if next.is_some() || !is_full(&body, &url) {
            let saved = SavedResponse { etag, next: next.as_ref().map(Url::to_string), body };
            cache.save_response(url.to_string(), self.clock.now(), saved).await?;
        }
        Ok(Page { value, next })
    }
}

pub fn next_page(url: &Url, link_header: Option<&str>) -> Result<Option<Url>> {
    let malformed = |cause: &str| Error::NoAnswer { path: url.path().to_owned(), cause: cause.to_owned() };
    let links = link_header.map(parse_link_header::parse_with_rel).transpose();
    let next = links.map_err(|_| malformed("a Link header that does not parse"))?.and_then(|mut it| it.remove("next"));
    next.map(|link| url.join(&link.raw_uri)).transpose().map_err(|_| malformed("a Link to no address"))
}

fn is_full(body: &Value, url: &Url) -> bool {
    let size = url.query_pairs().find(|(name, _)| name == "per_page").and_then(|(_, size)| size.parse::<usize>().ok());
    body.as_array().is_some_and(|items| Some(items.len()) == size)
}

/// People paste secrets into comments and descriptions, and saved answers go in the database.
fn mask(value: &mut Value) {
    match value {
        Value::String(text) => *text = clean_text(text),
        Value::Array(items) => items.iter_mut().for_each(mask),
        Value::Object(fields) => fields.values_mut().for_each(mask),
        _ => {}
    }
}
