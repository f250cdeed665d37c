//! One file for each CI system. To add one, write its file and list it here.

mod azure;
mod buildkite;
mod circleci;
mod jenkins;
mod prow;

use url::Url;

use super::report::Report;
use super::system::System;
use crate::model::CiSystem;

const SYSTEMS: &[&dyn System] =
    &[&azure::Azure, &buildkite::Buildkite, &circleci::CircleCi, &jenkins::Jenkins, &prow::Prow];

pub fn named(name: &str) -> Option<&'static dyn System> {
    SYSTEMS.iter().copied().find(|system| system.about().name == name)
}

pub fn names() -> String {
    SYSTEMS.iter().map(|system| format!("{:?}", system.about().name)).collect::<Vec<_>>().join(", ")
}

/// How a person re-runs a job of this system, where triager cannot.
pub fn rerun_hint(source: &CiSystem) -> Option<&'static str> {
    named(source.name()?)?.about().rerun_hint
}

/// The title of the system that a report seems to come from, and the lines that would configure it. Their address
/// is whatever the report's author chose.
pub fn suggest_config(report: &Report) -> Option<(&'static str, String)> {
    let link = Url::parse(report.link.as_deref()?).ok().filter(|link| matches!(link.scheme(), "http" | "https"))?;
    SYSTEMS.iter().find_map(|system| {
        let (about, url) = (system.about(), system.recognise(report, &link)?);
        let mut lines = format!("[[ci]]\nsystem = \"{}\"\n", about.name);
        if !about.hosted.contains(&url.as_str()) {
            lines += &format!("url = {}\n", toml::Value::from(url));
        }
        Some((about.title, lines + &format!("token_env = \"{}_TOKEN\"\n", about.name.to_uppercase())))
    })
}
