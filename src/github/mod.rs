//! GitHub's REST API. Wire types stay inside; callers get the model's records or the plain types named here.
//!
//! Requests are serial, as GitHub advises. The token goes to the API's own origin and nowhere else.

mod actions;
mod api;
mod auth;
mod checks;
mod git;
mod issues;
mod probe;
mod pulls;
mod quota;
mod wire;

pub use actions::{ArtifactInfo, JobInfo, RunFilter, RunInfo};
pub use api::{Api, Client};
pub use auth::Credentials;
pub use checks::{Annotation, CheckRun, CheckState, OtherJob};
pub use issues::{Comment, IssueInfo};
pub use probe::Right;
pub use pulls::PullInfo;
pub use quota::{Need, Quota};

pub use crate::http::Error;
