//! Injected failures. One seed and one sequence of requests always give the same faults.

use std::time::Duration;

use axum::http::request::Parts;

/// What goes wrong with a read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    /// A 403, as for a permission that the token lacks.
    Refused,
    NotFound,
    ServerError,
    /// A 200 with no body.
    EmptyBody,
    /// A well-formed answer whose lists are empty and whose count is 0.
    EmptyList,
    /// Each list lacks its last item, and the count stays.
    ItemMissing,
    /// The connection breaks halfway through the body.
    BrokenOff,
    /// The body comes a byte at a time, and never ends.
    Trickle,
}

/// Rates are chances per request, from 0 to 1. The default injects nothing.
#[derive(Clone, Debug)]
pub struct Faults {
    /// A 502 with no effect, from the API or from blob storage.
    pub bad_gateway: f64,
    /// A 502 after a write took effect.
    pub lost_answer: f64,
    /// A secondary rate limit that lasts a minute.
    pub rate_limit: f64,
    /// The installation token in use stops working.
    pub revoke_token: f64,
    /// Loses the answers of this many successful writes, whatever the rate.
    pub lose_next_answers: u32,
    /// Each loses the answer of one successful write whose `METHOD /path` ends with it.
    pub lose_answers_to: Vec<String>,
    /// A 500 for every request whose `METHOD /path?query` contains one of these.
    pub failing: Vec<String>,
    /// For every read, of the API or of blob storage, whose `/path?query` contains the text.
    pub damaged: Vec<(String, Damage)>,
    /// How long every answer takes, on the machine's clock.
    pub latency: Duration,
    pub rng: fastrand::Rng,
}

impl Default for Faults {
    fn default() -> Self {
        Self::seeded(0, 0.0)
    }
}

impl Faults {
    /// Every random fault at the same rate.
    pub fn seeded(seed: u64, rate: f64) -> Self {
        Self {
            bad_gateway: rate,
            lost_answer: rate,
            rate_limit: rate,
            revoke_token: rate,
            lose_next_answers: 0,
            lose_answers_to: Vec::new(),
            failing: Vec::new(),
            damaged: Vec::new(),
            latency: Duration::ZERO,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    /// Fails every request whose `METHOD /path?query` contains `text`.
    pub fn fail(&mut self, text: &str) {
        self.failing.push(text.to_owned());
    }

    /// Damages every read whose `/path?query` contains `text`.
    pub fn damage(&mut self, text: &str, damage: Damage) {
        self.damaged.push((text.to_owned(), damage));
    }

    pub(super) fn damage_to(&self, request: &Parts) -> Option<Damage> {
        let address = request.uri.to_string();
        let found = self.damaged.iter().find(|(text, _)| request.method == "GET" && address.contains(text));
        found.map(|(_, damage)| *damage)
    }

    pub(super) fn occurs(&mut self, rate: f64) -> bool {
        rate > 0.0 && self.rng.f64() < rate
    }

    pub(super) fn loses_answer(&mut self, request: &Parts) -> bool {
        let line = format!("{} {}", request.method, request.uri.path());
        if let Some(index) = self.lose_answers_to.iter().position(|end| line.ends_with(end)) {
            self.lose_answers_to.remove(index);
            return true;
        }
        let certain = self.lose_next_answers > 0;
        self.lose_next_answers = self.lose_next_answers.saturating_sub(1);
        certain || self.occurs(self.lost_answer)
    }
}
