//! GitHub's REST API. Wire types stay inside; callers get the model's records or the plain types named here.
//!
//! The token goes to the API's own origin and nowhere else.

mod actions;
mod api;
mod auth;
mod checks;
mod git;
mod issues;
mod manifest;
mod own_check;
mod own_issues;
mod owner;
mod probe;
mod pulls;
mod quota;
mod runs;
mod wire;

pub use actions::{ArtifactInfo, JobInfo};
pub use api::{Api, GitHubClient};
pub use auth::Credentials;
pub use checks::{Annotation, OtherJob, STATUS_SOURCE, Suite};
pub use git::{Protection, RepoInfo};
pub use issues::{IssueComment, IssueInfo};
pub use manifest::register_app;
pub use own_check::{CheckRun, CheckState};
pub use own_issues::IssueChange;
pub use owner::{ListedRepo, OwnerApi};
pub use probe::Right;
pub use pulls::{MergeProgress, PullInfo};
pub use quota::{Need, Quota};
pub use runs::{CommitKind, CommitRuns, RunFilter, RunInfo, RunWindow, Workflow};

pub use crate::http::Error;
