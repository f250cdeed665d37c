//! What an argument of `classify` names on GitHub.

use std::path::Path;

use url::Url;

use crate::model::{JobId, RepoName};

/// A repository as the user named it.
#[derive(Debug, PartialEq)]
pub struct NamedRepo {
    pub repo: RepoName,
    /// Where it was named by a URL: the host, with its port if it has one.
    pub host: Option<String>,
}

/// `www.` makes no difference.
pub fn host_of(url: &Url) -> String {
    url[url::Position::BeforeHost..url::Position::AfterPort].trim_start_matches("www.").to_owned()
}

#[derive(Debug, PartialEq)]
pub enum Target {
    Checkout,
    Pull(Option<NamedRepo>, u32),
    Run(NamedRepo, i64),
    Job(NamedRepo, JobId),
}

impl Target {
    pub fn place(&self) -> Option<&NamedRepo> {
        match self {
            Self::Pull(Some(place), _) | Self::Run(place, _) | Self::Job(place, _) => Some(place),
            Self::Pull(None, _) | Self::Checkout => None,
        }
    }

    /// Nothing for a log. A file of that name wins.
    pub fn read(input: &Path) -> Option<Self> {
        let text =
            input.to_str().filter(|text| text.ends_with(|c: char| c.is_ascii_digit()) || text.contains("://"))?;
        if input.exists() {
            return None;
        }
        let Some(url) = Url::parse(text).ok().filter(|url| url.has_host()) else {
            let (repo, number) = text.rsplit_once('#').unwrap_or(("", text));
            return Some(Self::Pull(
                if repo.is_empty() { None } else { Some(NamedRepo { repo: repo.parse().ok()?, host: None }) },
                number.parse().ok()?,
            ));
        };
        let path: Vec<&str> = url.path_segments()?.collect();
        let repo = NamedRepo { repo: path.get(..2)?.join("/").parse().ok()?, host: Some(host_of(&url)) };
        match path[2..] {
            ["pull", number, ..] => Some(Self::Pull(Some(repo), number.parse().ok()?)),
            ["actions", "runs", _, "job", job, ..] | ["runs", job, ..] => {
                Some(Self::Job(repo, JobId(job.parse().ok()?)))
            }
            ["actions", "runs", run, ..] => Some(Self::Run(repo, run.parse().ok()?)),
            _ => None,
        }
    }
}
