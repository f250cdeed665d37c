//! The webhook deliveries that changes would cause. They are queued, never sent, so their owner decides their fate.

use serde_json::{Value, json};

use super::{Repo, Series};

#[derive(Clone, Debug)]
pub struct Delivery {
    /// For `X-GitHub-Delivery`.
    pub id: String,
    /// For `X-GitHub-Event`.
    pub event: &'static str,
    /// The fields that identify what changed, under GitHub's names.
    pub payload: Value,
}

impl Repo {
    pub(super) fn deliver(&mut self, event: &'static str, payload: impl FnOnce(&Self) -> Value) {
        if self.webhooks {
            let mut payload = payload(self);
            payload["repository"] = json!({"id": self.id, "full_name": self.name, "private": self.private});
            let id = format!("00000000-0000-4000-8000-{:012}", self.next_id(Series::Delivery));
            self.deliveries.push(Delivery { id, event, payload });
        }
    }
}
