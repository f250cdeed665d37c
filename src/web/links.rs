//! The addresses of the pages. All are relative, so the site works under whatever path a proxy gives it.

use std::fmt::Display;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::model::{CiSystem, JobId, JobKey, Repo, Sha};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub fn encode(text: &str) -> impl Display {
    utf8_percent_encode(text, RESERVED)
}

fn branch_path(name: &str) -> String {
    let parts: Vec<String> = name.split('/').map(|part| encode(part).to_string()).collect();
    format!("branch/{}", parts.join("/"))
}

/// The parts of a repository's pages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tab {
    Pulls,
    Branch,
    Stats,
    Flakes,
    Failures,
    Accuracy,
}

#[derive(Clone)]
pub struct Links {
    /// The way from the page to the overview.
    pub root: String,
    /// Set only once the visitor is known to be allowed to see it.
    pub repo: Option<Repo>,
}

impl Links {
    pub fn from_path(path: &str) -> Self {
        let depth = path.matches('/').count().saturating_sub(1);
        Self { root: if depth == 0 { "./".to_owned() } else { "../".repeat(depth) }, repo: None }
    }

    pub fn within(&self, repo: &Repo) -> Self {
        Self { root: self.root.clone(), repo: Some(repo.clone()) }
    }

    fn name(&self) -> &str {
        self.repo.as_ref().map_or("", |repo| repo.name.as_str())
    }

    pub fn home(&self) -> String {
        format!("{}{}", self.root, self.name())
    }

    pub fn tabs(&self) -> Vec<(Tab, &'static str, String)> {
        let Some(repo) = &self.repo else { return Vec::new() };
        vec![
            (Tab::Pulls, "Pull requests", self.home()),
            (Tab::Branch, "Branch", self.branch(&repo.default_branch)),
            (Tab::Stats, "Trends", self.stats()),
            (Tab::Flakes, "Flakes", format!("{}/flakes", self.home())),
            (Tab::Failures, "Failures", format!("{}/failures", self.home())),
            (Tab::Accuracy, "Accuracy", format!("{}/accuracy", self.home())),
        ]
    }

    pub fn api(&self, path: impl Display) -> String {
        format!("{}api/v1/{}/{path}", self.root, self.name())
    }

    pub fn pull(&self, number: impl Display) -> String {
        format!("{}/pull/{number}", self.home())
    }

    pub fn commit(&self, sha: &Sha) -> String {
        format!("{}/commit/{sha}", self.home())
    }

    pub fn branch(&self, name: &str) -> String {
        format!("{}/{}", self.home(), branch_path(name))
    }

    pub fn branch_json(&self, name: &str) -> String {
        self.api(branch_path(name))
    }

    pub fn stats(&self) -> String {
        format!("{}/stats", self.home())
    }

    pub fn breakages(&self, sha: &Sha) -> String {
        format!("{}/breakages/{sha}", self.home())
    }

    pub fn flake(&self, family: impl Display) -> String {
        format!("{}/flake/{family}", self.home())
    }

    pub fn failure(&self, signature: impl Display) -> String {
        format!("{}/failure/{signature}", self.home())
    }

    pub fn log(&self, sha: &Sha, key: &JobKey, job: JobId) -> LogLink {
        LogLink { path: format!("{}/log/{job}", self.commit(sha)), source: key.source.clone() }
    }
}

/// A job's stored log. Its id is unique only within its CI system.
#[derive(Clone)]
pub struct LogLink {
    path: String,
    source: CiSystem,
}

impl LogLink {
    fn with(&self, rest: &str, field: Option<String>) -> String {
        let source = self.source.name().map(|name| format!("source={}", encode(name)));
        let fields: Vec<String> = source.into_iter().chain(field).collect();
        format!("{}{rest}{}{}", self.path, if fields.is_empty() { "" } else { "?" }, fields.join("&"))
    }

    /// At the most telling failure.
    pub fn page(&self) -> String {
        self.with("", None) + "#failure"
    }

    pub fn at(&self, line: impl Display) -> String {
        format!("{}#L{line}", self.with("", Some(format!("line={line}"))))
    }

    pub fn starting_at(&self, line: u64) -> String {
        self.with("", Some(format!("from={line}")))
    }

    pub fn download(&self) -> String {
        self.with("/log.gz", None)
    }
}
