//! The one way from a request to a page. Access is checked here, so a page is never handed a repository that its
//! visitor may not see.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::response::Response;
use axum::routing::{MethodRouter, get};
use axum::{Extension, RequestExt};

use super::Site;
use super::access::Access;
use super::answer::{Outcome, Refusal, respond};
use super::links::Links;
use super::reading::Readers;
use crate::config::Settings;
use crate::intake::scanner_hash;
use crate::model::{Repo, Sha, Time};
use crate::report::printable;
use crate::store::{Reader, RepoId, Store};

/// Said whether or not there is a private repository, so that it gives none away.
pub const PRIVATE_HINT: &str =
    "Private repositories are shown beyond this machine only if TRIAGER_WEB_PASSWORD or web.guarded_by_proxy is set.";

/// What the address says.
pub struct Asked {
    path: HashMap<String, String>,
    pub query: Vec<(String, String)>,
}

impl Asked {
    pub fn part(&self, name: &str) -> &str {
        self.path.get(name).map_or("", String::as_str)
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.query.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    /// A part of the path, fit to be repeated in a message.
    pub fn quoted(&self, name: &str) -> String {
        format!("“{}”", printable(self.part(name), 100))
    }
}

/// A request to the site as a whole.
pub struct Arrival<'a> {
    pub store: &'a Store,
    pub settings: &'a Settings,
    pub now: Time,
    pub asked: &'a Asked,
    pub access: Access,
    pub links: &'a Links,
}

/// A request about one repository.
pub struct Visit<'a> {
    pub store: &'a Store,
    pub settings: &'a Settings,
    pub now: Time,
    pub asked: &'a Asked,
    pub id: RepoId,
    pub repo: Repo,
    pub links: Links,
}

impl<'a> Arrival<'a> {
    /// One for each repository that the visitor may see.
    pub fn visits(&self) -> anyhow::Result<Vec<Visit<'a>>> {
        let Self { store, settings, now, asked, .. } = *self;
        let visible = store.repos()?.into_iter().filter(|(_, repo)| self.access.allows(repo));
        Ok(visible
            .map(|(id, repo)| Visit { store, settings, now, asked, id, links: self.links.within(&repo), repo })
            .collect())
    }
}

impl<'a> Visit<'a> {
    pub fn reader(&self) -> anyhow::Result<Reader<'a>> {
        Reader::new(self.store, self.id, &self.settings.config.verdicts, scanner_hash(&self.settings.scanner))
    }

    /// The commit that the path names, perhaps by the start of its id.
    pub fn sha(&self) -> Result<Sha, Refusal> {
        let start: Option<Sha> = self.asked.part("sha").parse().ok();
        start.map(|start| self.store.find_sha(self.id, &start)).transpose()?.flatten().ok_or_else(|| {
            Refusal::NotFound(format!(
                "No single commit {} is on record. Only watched branches and pull requests are kept, for {}.",
                self.asked.quoted("sha"),
                self.settings.config.retention.history.0.roughly()
            ))
        })
    }
}

pub fn site_page(page: fn(&Arrival) -> Outcome) -> MethodRouter<Arc<Site>> {
    route(move |arrival| (page(arrival), arrival.links.clone()))
}

pub fn repo_page(page: fn(&Visit) -> Outcome) -> MethodRouter<Arc<Site>> {
    route(move |arrival| {
        let name = format!("{}/{}", arrival.asked.part("owner"), arrival.asked.part("repo"));
        let refusal = match arrival.visits().map(|all| all.into_iter().find(|visit| visit.repo.name.is(&name))) {
            Ok(Some(visit)) => return (page(&visit), visit.links),
            Ok(None) => {
                let hint = if arrival.access == Access::PublicOnly { PRIVATE_HINT } else { "" };
                Refusal::NotFound(format!(
                    "There is no such repository here. The overview lists those that are. {hint}"
                ))
            }
            Err(error) => error.into(),
        };
        (Err(refusal), arrival.links.clone())
    })
}

fn route(page: impl Fn(&Arrival) -> (Outcome, Links) + Copy + Send + Sync + 'static) -> MethodRouter<Arc<Site>> {
    get(move |State(site): State<Arc<Site>>, Extension(readers): Extension<Readers>, mut request: Request| async move {
        let (access, links) = (Access::of(&site, &request), Links::from_path(request.uri().path()));
        let wants_json = request.uri().path().starts_with("/api/v1/");
        let refuse = |refusal| -> Response { respond(Err(refusal), &links, wants_json) };
        if access == Access::Nothing {
            return refuse(Refusal::NeedsPassword);
        }
        let query = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        let query = query.into_owned().collect();
        let asked = Asked { query, path: request.extract_parts().await.map(|Path(path)| path).unwrap_or_default() };
        let outside = links.clone();
        let answered = readers.read(move |store| {
            let (settings, now) = (&site.settings, site.clock.now());
            let (outcome, links) = page(&Arrival { store, settings, now, asked: &asked, access, links: &outside });
            Ok(respond(outcome, &links, wants_json))
        });
        answered.await.unwrap_or_else(refuse)
    })
}
