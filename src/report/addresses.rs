//! Where the daemon's own pages are, for the texts that link to them.

use crate::config::Config;
use crate::model::{RepoName, Sha};

/// The path of the page that shows the breakages which a branch commit has.
fn breakages_path(repo: &RepoName, sha: &Sha) -> String {
    format!("/{repo}/breakages/{sha}")
}

/// That page's address, where the config gives one.
pub fn breakages_url(config: &Config, repo: &RepoName, sha: &Sha) -> Option<String> {
    Some(format!("{}{}", config.web.public_url.as_ref()?.as_str(), breakages_path(repo, sha)))
}
