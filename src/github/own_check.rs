//! Writes the bot's own check, as a check run or as a commit status.

use reqwest::Method;
use serde_json::json;

use super::api::{Api, Counted, Keep};
use super::checks::{Annotation, WireCheck};
use crate::http::Result;
use crate::model::Sha;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CheckState {
    Running,
    Success,
    Neutral,
    /// It blocks, though nothing is wrong with the change.
    Waiting,
    Failure,
}

/// The bot's own check.
pub struct CheckRun {
    pub name: String,
    pub sha: Sha,
    /// Equal for checks that say the same. It ends in the decision.
    pub digest: String,
    pub state: CheckState,
    pub url: String,
    pub title: String,
    pub summary: String,
    pub text: String,
    pub annotations: Vec<Annotation>,
}

impl Api {
    /// Annotations can only be added and an ended check cannot run again, so such a check is replaced
    /// by a new one, which hides it.
    pub async fn publish_check(&self, check: &CheckRun) -> Result<()> {
        let url = self.url(&format!("commits/{}/check-runs", check.sha), &[("check_name", &check.name)]);
        let listed: Counted<WireCheck> = self.get(url, Keep::No).await?;
        let login = self.login().await?;
        let is_own = |wire: &WireCheck| {
            wire.is_from_triager() && wire.app.as_ref().is_some_and(|app| login == format!("{}[bot]", app.slug))
        };
        let newest = listed.items.into_iter().filter(is_own).max_by_key(|wire| wire.id);
        if newest.as_ref().is_some_and(|wire| wire.external_id.as_ref() == Some(&check.digest)) {
            return Ok(());
        }
        let annotation = |it: &Annotation| json!({ "path": it.path, "start_line": it.line, "end_line": it.line, "annotation_level": "failure", "message": it.message });
        let annotations: Vec<_> = check.annotations.iter().take(50).map(annotation).collect();
        let mut body = json!({
            "name": check.name, "external_id": check.digest, "details_url": check.url, "status": "completed",
            "output": { "title": check.title, "summary": check.summary, "text": check.text, "annotations": annotations },
        });
        match check.state {
            CheckState::Running => body["status"] = "in_progress".into(),
            CheckState::Success => body["conclusion"] = "success".into(),
            CheckState::Neutral => body["conclusion"] = "neutral".into(),
            CheckState::Waiting => body["conclusion"] = "action_required".into(),
            CheckState::Failure => body["conclusion"] = "failure".into(),
        }
        let can_be_edited = |wire: &WireCheck| {
            wire.output.annotations_count == 0 && (wire.status != "completed" || check.state != CheckState::Running)
        };
        if let Some(wire) = newest.filter(can_be_edited) {
            self.put_check(Method::PATCH, &format!("check-runs/{}", wire.id), body).await?;
        } else {
            body["head_sha"] = check.sha.as_str().into();
            self.put_check(Method::POST, "check-runs", body).await?;
        }
        Ok(())
    }

    /// The same as a commit status, for tokens that cannot write checks.
    pub async fn publish_status(&self, check: &CheckRun) -> Result<()> {
        let state = match check.state {
            CheckState::Running | CheckState::Waiting => "pending",
            CheckState::Success | CheckState::Neutral => "success",
            CheckState::Failure => "failure",
        };
        let description: String = check.title.chars().take(140).collect();
        let newest = self.status_history(&check.sha).await?.into_iter().find(|status| status.context == check.name);
        if newest.is_some_and(|status| status.state == state && status.description.as_ref() == Some(&description)) {
            return Ok(());
        }
        let body =
            json!({ "state": state, "context": check.name, "description": description, "target_url": check.url });
        self.put_check(Method::POST, &format!("statuses/{}", check.sha), body).await.map(drop)
    }
}
