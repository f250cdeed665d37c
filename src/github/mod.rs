//! GitHub's REST API. Wire types stay inside; callers get the model's records or the plain types named here.
//!
//! Requests are serial, as GitHub advises. The token goes to the API's own origin and nowhere else.

mod actions;
mod api;
mod auth;
mod checks;
mod client;
mod error;
mod git;
mod issues;
mod probe;
mod pulls;
mod quota;

pub use actions::{ArtifactInfo, JobInfo, RunFilter, RunInfo};
pub use api::{Api, ResponseCache, SavedResponse};
pub use auth::Credentials;
pub use checks::{Annotation, CheckRun, CheckState, OtherJob};
pub use client::Client;
pub use error::Error;
pub use issues::{Comment, IssueInfo};
pub use probe::Right;
pub use pulls::PullInfo;
pub use quota::{Need, Quota};

type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
#[serde(default)]
struct User {
    login: String,
    r#type: String,
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Label {
    name: String,
}

fn label_names(labels: Vec<Label>) -> Vec<String> {
    labels.into_iter().map(|label| label.name).collect()
}
