//! One repository's API: its addresses, conditional requests and pages. The endpoints are in the sibling modules.

use std::cell::Cell;
use std::rc::Rc;

use anyhow::Context;
use reqwest::{Method, StatusCode, header};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tempfile::SpooledTempFile;
use url::Url;

use super::auth::Account;
use super::client::{Answer, Client, Counters, Request};
use super::{Credentials, Error, Need, Quota, Result};
use crate::model::{RepoName, Time};
use crate::sanitize::clean_text;

/// The answer to an earlier request, for asking "has it changed?".
pub struct SavedResponse {
    pub etag: String,
    pub next: Option<String>,
    pub body: Value,
}

pub trait ResponseCache {
    fn response(&self, url: &str, now: Time) -> anyhow::Result<Option<SavedResponse>>;
    fn save_response(&self, url: &str, now: Time, saved: &SavedResponse) -> anyhow::Result<()>;
}

impl Client {
    pub async fn api(self: &Rc<Self>, repo: &RepoName) -> Result<Api> {
        let account = self.account_for(repo).await?;
        Ok(Api { client: self.clone(), account, repo: repo.clone(), need: Cell::new(Need::Now) })
    }
}

/// The API of one repository.
pub struct Api {
    client: Rc<Client>,
    account: Rc<Account>,
    pub(super) repo: RepoName,
    need: Cell<Need>,
}

/// Whether an answer is kept, to ask later whether it has changed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Keep {
    Yes,
    No,
}

impl Api {
    /// Applies to the reads that follow. Returns the need that it replaces.
    pub fn set_need(&self, need: Need) -> Need {
        self.need.replace(need)
    }

    pub fn quota(&self) -> Option<Quota> {
        self.account.quota.get()
    }

    pub fn can_afford(&self, need: Need) -> bool {
        self.quota().is_none_or(|quota| quota.allows(need, self.client.config.quota_reserve.0, self.client.clock.now()))
    }

    pub fn counters(&self) -> Counters {
        self.client.counters()
    }

    pub async fn login(&self) -> Result<String> {
        if let Some(login) = self.client.login.borrow().clone() {
            return Ok(login);
        }
        let login = self.client.ask_login(&self.account).await?;
        self.client.login.replace(Some(login.clone()));
        Ok(login)
    }

    /// Nothing unless the bot signs in as an App.
    pub(super) async fn as_app(&self, method: Method, path: &str) -> Result<Option<Value>> {
        match self.client.credentials {
            Credentials::App { .. } => self.client.as_app(method, path).await.map(Some),
            Credentials::Token(_) => Ok(None),
        }
    }

    /// A write's answer is the last word on who the bot is.
    pub(super) fn learn_login(&self, login: &str) {
        self.client.login.replace(Some(login.to_owned()));
    }

    pub(super) fn url(&self, path: &str, query: &[(&str, &str)]) -> Url {
        let segments = ["repos"].into_iter().chain(self.repo.as_str().split('/')).chain(path.split('/'));
        self.client.url(segments.filter(|segment| !segment.is_empty()), query)
    }

    pub(super) async fn get<T: Serialize + DeserializeOwned>(&self, url: Url, keep: Keep) -> Result<T> {
        Ok(self.page(url, keep).await?.0)
    }

    /// Follows `Link` for up to `most` pages, while `more` wants the next one. Returns whether it saw the last.
    pub(super) async fn pages<T: Serialize + DeserializeOwned>(
        &self,
        first: Url,
        keep: Keep,
        most: usize,
        mut more: impl FnMut(T) -> bool,
    ) -> Result<bool> {
        let mut url = first;
        for _ in 0..most {
            let (page, next) = self.page(url, keep).await?;
            match (more(page), next) {
                (_, None) => return Ok(true),
                (false, Some(_)) => break,
                (true, Some(next)) => url = next,
            }
        }
        Ok(false)
    }

    /// The start of a sorted list: up to `most` whole pages, until one ends in an item that is no longer `wanted`.
    pub(super) async fn list_while<P: Serialize + DeserializeOwned, T>(
        &self,
        url: Url,
        most: usize,
        items: fn(P) -> Vec<T>,
        wanted: impl Fn(&T) -> bool,
    ) -> Result<Vec<T>> {
        let mut found = Vec::new();
        let read = self.pages(url, Keep::Yes, most, |page| {
            found.extend(items(page));
            found.last().is_some_and(&wanted)
        });
        read.await?;
        Ok(found)
    }

    /// Every item of a list; `items` takes them out of a page.
    pub(super) async fn list<P: Serialize + DeserializeOwned, T>(
        &self,
        url: Url,
        keep: Keep,
        items: fn(P) -> Vec<T>,
    ) -> Result<Vec<T>> {
        const MAX_PAGES: usize = 100;
        let (mut all, path) = (Vec::new(), url.path().to_owned());
        let whole = self.pages(url, keep, MAX_PAGES, |page| {
            all.extend(items(page));
            true
        });
        if whole.await? { Ok(all) } else { Err(Error::Refused(format!("{path} has more than {MAX_PAGES} pages"))) }
    }

    async fn page<T: Serialize + DeserializeOwned>(&self, url: Url, keep: Keep) -> Result<(T, Option<Url>)> {
        let (cache, now) = (&self.client.cache, self.client.clock.now());
        let saved = if keep == Keep::Yes { cache.response(url.as_str(), now)? } else { None };
        // An answer that another version saved may no longer fit.
        let saved = saved.and_then(|saved| Some((T::deserialize(&saved.body).ok()?, saved.etag, saved.next)));
        let etag = saved.as_ref().map(|(_, etag, _)| etag.clone());
        let request = Request { etag, need: self.need.get(), ..Request::new(Method::GET, url.clone()) };
        let answer = self.client.send(Some(&self.account), request).await?;
        let malformed = |cause: &str| Error::NoAnswer { path: url.path().to_owned(), cause: cause.to_owned() };
        if let Some((page, _, next)) = saved.filter(|_| answer.status == StatusCode::NOT_MODIFIED) {
            return Ok((page, next.and_then(|next| next.parse().ok())));
        }
        let links = answer.header(header::LINK).map(parse_link_header::parse_with_rel).transpose();
        let next = links
            .map_err(|_| malformed("a Link header that does not parse"))?
            .and_then(|mut links| links.remove("next"));
        let next =
            next.map(|link| url.join(&link.raw_uri)).transpose().map_err(|_| malformed("a Link to no address"))?;
        let etag = answer.header(header::ETAG).map(str::to_owned);
        let page: T = answer.json()?;
        let Some(etag) = etag.filter(|_| keep == Keep::Yes) else { return Ok((page, next)) };
        let mut body = serde_json::to_value(&page).context("cannot save an answer")?;
        mask(&mut body);
        let page = T::deserialize(&body).unwrap_or(page);
        // A full last page can gain a successor without changing, so it is never taken on trust.
        if next.is_some() || !is_full(&body, &url) {
            cache.save_response(
                url.as_str(),
                now,
                &SavedResponse { etag, next: next.as_ref().map(Url::to_string), body },
            )?;
        }
        Ok((page, next))
    }

    /// For a write that may safely be repeated.
    pub(super) async fn put(&self, method: Method, path: &str, body: Value) -> Result<Answer> {
        let request = Request { body: Some(body), ..Request::new(method, self.url(path, &[])) };
        self.client.send(Some(&self.account), request).await
    }

    /// For a write that must not be repeated blindly.
    pub(super) async fn put_once(&self, method: Method, path: &str, body: Value) -> Result<Answer> {
        let request = Request { body: Some(body), once: true, ..Request::new(method, self.url(path, &[])) };
        self.client.send(Some(&self.account), request).await
    }

    pub(super) async fn download(&self, path: &str, limit: u64) -> Result<SpooledTempFile> {
        let request =
            Request { download: Some(limit), need: self.need.get(), ..Request::new(Method::GET, self.url(path, &[])) };
        Ok(self.client.send(Some(&self.account), request).await?.body)
    }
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
