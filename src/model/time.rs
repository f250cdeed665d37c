//! Instants and lengths of time, in whole seconds. Nothing here reads a clock.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;

use jiff::{SpanRelativeTo, Timestamp};
use serde::{Deserialize, Serialize};

/// Seconds since the Unix epoch; RFC 3339 as text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Time(pub i64);

impl Time {
    /// Midnight UTC at the start of this instant's day.
    pub fn midnight(self) -> Self {
        Self(self.0 - self.0.rem_euclid(Span::DAY.0))
    }

    /// Midnight UTC at the start of this instant's week.
    pub fn monday(self) -> Self {
        // The epoch was a Thursday.
        Self(self.0 - (self + Span::DAY.times(3)).0.rem_euclid(Span::WEEK.0))
    }

    /// The instant in UTC, by a `strftime` pattern.
    pub fn format(self, pattern: &str) -> String {
        self.timestamp().strftime(pattern).to_string()
    }

    fn timestamp(self) -> Timestamp {
        Timestamp::from_second(self.0).unwrap_or(if self.0 < 0 { Timestamp::UNIX_EPOCH } else { Timestamp::MAX })
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.timestamp().fmt(f)
    }
}

impl From<Time> for String {
    fn from(time: Time) -> Self {
        time.to_string()
    }
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text.trim().parse::<Timestamp>();
        parsed.map(|at| Self(at.as_second())).map_err(|_| format!("{text:?} is not a time like 2026-03-02T12:00:00Z"))
    }
}

impl TryFrom<String> for Time {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// Which version of a dated record is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AsOf {
    At(Time),
    /// The newest, even if another machine's clock has dated it in the future.
    Latest,
}

impl AsOf {
    /// Whether something that happened at `time` is known.
    pub fn includes(self, time: Time) -> bool {
        match self {
            Self::At(moment) => time <= moment,
            Self::Latest => true,
        }
    }
}

impl From<Time> for AsOf {
    fn from(moment: Time) -> Self {
        Self::At(moment)
    }
}

/// A length of time, written like `90s`, `15m` or `14d`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Span(pub i64);

impl Span {
    pub const MINUTE: Self = Self(60);
    pub const HOUR: Self = Self(3600);
    pub const DAY: Self = Self(86_400);
    pub const WEEK: Self = Self::DAY.times(7);

    pub const fn times(self, count: i64) -> Self {
        Self(self.0 * count)
    }

    pub fn duration(self) -> std::time::Duration {
        std::time::Duration::from_secs(self.0.max(0).unsigned_abs())
    }

    /// The exact length in the largest unit that divides it: "15 minutes".
    pub fn in_words(self) -> String {
        let (count, unit) = self.in_units(|size| self.0 % size == 0);
        format!("{count} {unit}{}", if count == 1 { "" } else { "s" })
    }

    /// The length rounded down to its largest unit: "3 hours".
    pub fn roughly(self) -> String {
        let (count, unit) = self.in_units(|_| true);
        format!("{count} {unit}{}", if count == 1 { "" } else { "s" })
    }

    fn in_units(self, fits: impl Fn(i64) -> bool) -> (i64, &'static str) {
        [(Self::DAY, "day"), (Self::HOUR, "hour"), (Self::MINUTE, "minute")]
            .into_iter()
            .find(|(size, _)| self >= *size && fits(size.0))
            .map_or((self.0, "second"), |(size, unit)| (self.0 / size.0, unit))
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<jiff::Span>()
            .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
            .ok()
            .filter(|length| !length.is_negative())
            .map(|length| Self(length.as_secs()))
            .ok_or_else(|| format!("{text:?} is not a length of time like \"90s\", \"15m\" or \"14d\""))
    }
}

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        span.in_words()
    }
}

impl Add<Span> for Time {
    type Output = Self;

    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl Sub<Span> for Time {
    type Output = Self;

    fn sub(self, span: Span) -> Self {
        Self(self.0.saturating_sub(span.0))
    }
}

impl Sub for Time {
    type Output = Span;

    fn sub(self, earlier: Self) -> Span {
        Span(self.0.saturating_sub(earlier.0))
    }
}
