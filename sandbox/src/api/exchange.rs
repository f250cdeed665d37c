//! A request as endpoints see it, their answers, and paging.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::access::{Caller, Kind};
use crate::counters::Effect;

const DEFAULT_PAGE_SIZE: usize = 30;
const MAX_PAGE_SIZE: usize = 100;

pub struct Call {
    pub method: String,
    pub query: Vec<(String, String)>,
    pub body: Value,
    pub caller: Caller,
    pub now: i64,
    /// The API's base URL, with the prefix if the request had one.
    pub api: String,
    pub blobs: String,
    /// The resource's URL under `/repositories/{id}`, without a query.
    pub canonical: String,
}

pub type Outcome = Result<Reply, Refusal>;

pub struct Reply {
    pub status: u16,
    pub body: Option<Value>,
    pub headers: Vec<(&'static str, String)>,
    pub effect: Option<Effect>,
}

pub struct Refusal(pub u16, pub String);

pub fn refuse(status: u16, message: &str) -> Refusal {
    Refusal(status, message.to_owned())
}

pub fn not_found() -> Refusal {
    refuse(404, "Not Found")
}

pub fn invalid(detail: &str) -> Refusal {
    Refusal(422, format!("Validation Failed: {detail}"))
}

pub fn parse_id(text: &str) -> Result<u64, Refusal> {
    text.parse().map_err(|_| not_found())
}

/// Reads an RFC 3339 time, or a date as its midnight in UTC.
pub fn parse_time(text: &str) -> Result<i64, Refusal> {
    let time = text.parse::<Timestamp>().or_else(|_| format!("{text}T00:00:00Z").parse());
    time.map(Timestamp::as_second).map_err(|_| invalid("a time must be in ISO 8601 format"))
}

impl Reply {
    pub fn new(status: u16, body: Option<Value>) -> Self {
        Self { status, body, headers: Vec::new(), effect: None }
    }

    pub fn ok(body: Value) -> Self {
        Self::new(200, Some(body))
    }

    pub fn created(body: Value) -> Self {
        Self::new(201, Some(body))
    }

    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    /// Wraps a page in an object, as the Actions and Checks lists do.
    pub fn counted(mut self, key: &str, total: usize) -> Self {
        let mut body = json!({"total_count": total});
        body[key] = self.body.take().unwrap_or_default();
        Self { body: Some(body), ..self }
    }
}

impl From<Refusal> for Reply {
    fn from(Refusal(status, message): Refusal) -> Self {
        let documentation = "https://docs.github.example/rest";
        let body = json!({"message": message, "documentation_url": documentation, "status": status.to_string()});
        Self::new(status, Some(body))
    }
}

impl Call {
    pub fn param(&self, name: &str) -> Option<&str> {
        self.query.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// Whether the filter `name` is absent or equals `value`.
    pub fn admits(&self, name: &str, value: &str) -> bool {
        self.param(name).is_none_or(|wanted| wanted == value)
    }

    pub fn time_param(&self, name: &str) -> Result<Option<i64>, Refusal> {
        self.param(name).map(parse_time).transpose()
    }

    pub fn field(&self, name: &str) -> Option<String> {
        self.body[name].as_str().map(str::to_owned)
    }

    pub fn required_field(&self, name: &str) -> Result<String, Refusal> {
        self.field(name).filter(|text| !text.trim().is_empty()).ok_or_else(|| invalid(&format!("{name} is missing")))
    }

    /// Refuses the kinds of token that lack the right.
    pub fn deny(&self, kinds: &[Kind]) -> Result<(), Refusal> {
        match self.caller.kind {
            kind if !kinds.contains(&kind) => Ok(()),
            Kind::Anonymous => Err(refuse(401, "Requires authentication")),
            Kind::Workflow | Kind::Installation | Kind::AppJwt => {
                Err(refuse(403, "Resource not accessible by integration"))
            }
            _ => Err(refuse(403, "Resource not accessible by personal access token")),
        }
    }

    pub fn page_size(&self) -> usize {
        self.positive("per_page").unwrap_or(DEFAULT_PAGE_SIZE).min(MAX_PAGE_SIZE)
    }

    pub fn page_number(&self) -> usize {
        self.positive("page").unwrap_or(1)
    }

    /// How many items come before the page asked for.
    pub fn offset(&self) -> usize {
        (self.page_number() - 1).saturating_mul(self.page_size())
    }

    /// Renders the page asked for as an array, with its `Link` header.
    pub fn page<T>(&self, items: &[T], render: impl Fn(&T) -> Value) -> Reply {
        let reply = Reply::ok(items.iter().skip(self.offset()).take(self.page_size()).map(render).collect());
        let (page, last) = (self.page_number(), items.len().div_ceil(self.page_size()));
        let earlier = (page > 1).then(|| [("prev", page - 1), ("first", 1)]);
        let later = (page < last).then(|| [("next", page + 1), ("last", last)]);
        let links: Vec<_> = earlier.into_iter().chain(later).flatten().map(|(rel, to)| self.link(rel, to)).collect();
        if links.is_empty() { reply } else { reply.header("link", links.join(", ")) }
    }

    fn link(&self, relation: &str, page: usize) -> String {
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(self.query.iter().filter(|(key, _)| key != "page")).append_pair("page", &page.to_string());
        format!("<{}?{}>; rel=\"{relation}\"", self.canonical, query.finish())
    }

    fn positive(&self, name: &str) -> Option<usize> {
        self.param(name)?.parse().ok().filter(|&number| number > 0)
    }
}
