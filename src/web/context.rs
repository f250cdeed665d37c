//! The one way from a request to a page. Access is checked here, so a page is never handed a repository that its
//! visitor may not see.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::{Bytes, to_bytes};
use axum::extract::{Path, Request, State};
use axum::response::Response;
use axum::routing::{MethodFilter, MethodRouter, on};
use axum::{Extension, RequestExt};

use super::Site;
use super::access::Access;
use super::links::Links;
use super::readers::Readers;
use super::response::{PageError, PageResult, respond};
use super::server::READ_TIMEOUT;
use crate::config::Settings;
use crate::derive::scanner_hash;
use crate::model::{Repo, Sha, Time};
use crate::report::printable;
use crate::store::{Reader, RepoId, Store};

/// Said whether or not there is a private repository, so that it gives none away.
pub const PRIVATE_HINT: &str =
    "To see private repositories, sign in with the link that `triager serve` printed, or set TRIAGER_WEB_PASSWORD.";

/// A thousand failures fit.
const MAX_BODY_BYTES: usize = 8 << 20;

/// What the request says.
pub struct Params {
    path: HashMap<String, String>,
    pub query: Vec<(String, String)>,
    /// Empty but for a question that is posted.
    body: Bytes,
}

impl Params {
    pub fn part(&self, name: &str) -> &str {
        self.path.get(name).map_or("", String::as_str)
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.query.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    pub fn json<T: serde::de::DeserializeOwned>(&self) -> Result<T, PageError> {
        let refusal = |error| PageError::BadRequest(printable(&format!("The body cannot be read: {error}"), 200));
        serde_json::from_slice(&self.body).map_err(refusal)
    }

    /// A part of the path, fit to be repeated in a message.
    pub fn quoted(&self, name: &str) -> String {
        format!("“{}”", printable(self.part(name), 100))
    }
}

/// A request to the site as a whole.
pub struct SiteContext<'a> {
    pub store: &'a Store,
    pub settings: &'a Settings,
    pub now: Time,
    pub params: &'a Params,
    pub access: Access,
    pub links: &'a Links,
}

/// A request about one repository.
pub struct RepoContext<'a> {
    pub store: &'a Store,
    /// The repository's own.
    pub settings: Settings,
    pub now: Time,
    pub params: &'a Params,
    pub id: RepoId,
    pub repo: Repo,
    pub links: Links,
}

impl<'a> SiteContext<'a> {
    /// One for each repository that the visitor may see.
    pub fn repo_contexts(&self) -> anyhow::Result<Vec<RepoContext<'a>>> {
        let visible = self.store.repos().all()?.into_iter().filter(|(_, repo)| self.access.allows(repo));
        visible.map(|(id, repo)| self.repo_context(id, repo)).collect()
    }

    /// Nothing unless the visitor may see it.
    fn repo_called(&self, name: &str) -> anyhow::Result<Option<RepoContext<'a>>> {
        let Some(id) = name.parse().ok().map(|name| self.store.repos().find(&name)).transpose()?.flatten() else {
            return Ok(None);
        };
        Some(self.store.repos().get(id)?)
            .filter(|repo| self.access.allows(repo))
            .map(|repo| self.repo_context(id, repo))
            .transpose()
    }

    fn repo_context(&self, id: RepoId, repo: Repo) -> anyhow::Result<RepoContext<'a>> {
        let Self { store, now, params, .. } = *self;
        let (settings, links) = (self.settings.for_names(&store.repos().names(id)?), self.links.within(&repo));
        Ok(RepoContext { store, settings, now, params, id, repo, links })
    }
}

impl RepoContext<'_> {
    pub fn reader(&self) -> anyhow::Result<Reader<'_>> {
        Reader::new(self.store, self.id, &self.settings.config.verdicts, scanner_hash(&self.settings.scanner))
    }

    /// The moment to judge by: an imported history is seen as of its end.
    pub fn present(&self) -> anyhow::Result<Time> {
        self.store.repos().present(self.id, self.now)
    }

    /// The commit whose id is `text`, or starts with it.
    pub fn find_sha(&self, text: &str) -> anyhow::Result<Option<Sha>> {
        text.parse().map_or(Ok(None), |start| self.store.commits().find_sha(self.id, &start))
    }

    /// The commit that the path names.
    pub fn sha(&self) -> Result<Sha, PageError> {
        self.find_sha(self.params.part("sha"))?.ok_or_else(|| {
            PageError::NotFound(format!(
                "No single commit {} is on record. Only watched branches and pull requests are kept, for {}.",
                self.params.quoted("sha"),
                self.settings.config.retention.history.0.roughly()
            ))
        })
    }
}

pub fn site_page(page: fn(&SiteContext) -> PageResult) -> MethodRouter<Arc<Site>> {
    route(MethodFilter::GET, move |site_cx| (page(site_cx), site_cx.links.clone()))
}

pub fn repo_page(page: fn(&RepoContext) -> PageResult) -> MethodRouter<Arc<Site>> {
    repo_route(MethodFilter::GET, page)
}

/// A question that is too long for an address. It changes nothing.
pub fn repo_question(page: fn(&RepoContext) -> PageResult) -> MethodRouter<Arc<Site>> {
    repo_route(MethodFilter::POST, page)
}

fn repo_route(method: MethodFilter, page: fn(&RepoContext) -> PageResult) -> MethodRouter<Arc<Site>> {
    route(method, move |site_cx| {
        let name = format!("{}/{}", site_cx.params.part("owner"), site_cx.params.part("repo"));
        let refusal = match site_cx.repo_called(&name) {
            Ok(Some(context)) => return (page(&context), context.links),
            Ok(None) => {
                let hint = if site_cx.access == Access::PublicOnly { PRIVATE_HINT } else { "" };
                PageError::NotFound(format!(
                    "There is no such repository here. The overview lists those that are. {hint}"
                ))
            }
            Err(error) => error.into(),
        };
        (Err(refusal), site_cx.links.clone())
    })
}

fn route(
    method: MethodFilter,
    page: impl Fn(&SiteContext) -> (PageResult, Links) + Copy + Send + Sync + 'static,
) -> MethodRouter<Arc<Site>> {
    on(
        method,
        move |State(site): State<Arc<Site>>, Extension(readers): Extension<Readers>, mut request: Request| async move {
            let (access, links) = (Access::of(&site, &request), Links::from_path(request.uri().path()));
            let wants_json = request.uri().path().starts_with("/api/v1/");
            let refuse = |refusal| -> Response { respond(Err(refusal), &links, wants_json) };
            if access == Access::Nothing {
                return refuse(PageError::NeedsPassword);
            }
            let query = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
            let query = query.into_owned().collect();
            let path = request.extract_parts().await.map(|Path(path)| path).unwrap_or_default();
            let limit = if method == MethodFilter::POST { MAX_BODY_BYTES } else { 0 };
            let Ok(Ok(body)) = tokio::time::timeout(READ_TIMEOUT, to_bytes(request.into_body(), limit)).await else {
                return refuse(PageError::BadRequest("The body is too long, or did not arrive.".to_owned()));
            };
            let params = Params { path, query, body };
            let outside = links.clone();
            let answered = readers.read(move |store| {
                let (settings, now) = (&site.settings, site.clock.now());
                let (outcome, links) =
                    page(&SiteContext { store, settings, now, params: &params, access, links: &outside });
                Ok(respond(outcome, &links, wants_json))
            });
            answered.await.unwrap_or_else(refuse)
        },
    )
}
