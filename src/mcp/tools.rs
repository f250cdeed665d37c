//! The tools: their names, what a model is told of them, and their arguments. All three are promises to clients.

use anyhow::{Context, Result, anyhow};
use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Answerer;
use crate::model::{JobId, RepoName, Sha, Signature};
use crate::query::log::Range;
use crate::report::lookups::{DEFAULT_LINES, MAX_LINES};

const DEFAULT_LIMIT: usize = 20;
const MAX_LIMIT: usize = 100;

#[derive(Clone)]
pub struct Question {
    pub repo: RepoName,
    pub topic: Topic,
}

#[derive(Clone)]
pub enum Topic {
    Verdict { pr: u32 },
    Log { sha: Sha, job: JobId, source: Option<String>, range: Range },
    Occurrences { signature: Signature, limit: usize },
    Breakages { branch: String },
    Flakes { limit: usize },
}

/// A tool's arguments but for the repository.
trait Arguments: DeserializeOwned + JsonSchema + 'static {
    const NAME: &str;
    const DESCRIPTION: &str;

    fn topic(self) -> Topic;
}

#[derive(Deserialize, JsonSchema)]
struct InRepo<T> {
    /// The repository, as OWNER/REPO. By default, that of the checkout.
    #[schemars(with = "Option<String>")]
    repo: RepoName,
    #[serde(flatten)]
    rest: T,
}

#[derive(Deserialize, JsonSchema)]
struct Verdict {
    /// The pull request's number. By default, that of the checkout's branch.
    #[schemars(with = "Option<u32>")]
    pr: u32,
}

impl Arguments for Verdict {
    const NAME: &str = "pull_request_verdict";
    const DESCRIPTION: &str = "Says which CI failures on a pull request's newest commit are caused by its change. Each \
        job has a `class`: fix `real` ones, look into `unknown` ones, and leave `flaky`, `infra`, `broken_base` and \
        `waived` ones alone. A failure has its `message`, `file`, `file_line`, `step` and, for common test runners, a \
        `reproduce` command that runs it alone. While `status` is `pending`, CI has not ended.";

    fn topic(self) -> Topic {
        Topic::Verdict { pr: self.pr }
    }
}

#[derive(Deserialize, JsonSchema)]
struct Log {
    /// The commit that the job ran on: the verdict's `sha`.
    #[schemars(with = "String")]
    sha: Sha,
    /// The job's `id`.
    job: i64,
    /// The job's `source`, if it has one.
    source: Option<String>,
    /// The first line to show. By default the window is around the most telling failure.
    from: Option<u64>,
    /// The line to have in the middle instead, such as a failure's `line`.
    line: Option<u64>,
    /// How many lines to show: 80 by default, 200 at most.
    lines: Option<u64>,
}

impl Arguments for Log {
    const NAME: &str = "job_log";
    const DESCRIPTION: &str = "Shows a window of a failed job's log, with secrets masked. Use it when a failure's \
        message and excerpt are not enough. Pass an answer's `next` as `from` to read on.";

    fn topic(self) -> Topic {
        let lines = self.lines.unwrap_or(DEFAULT_LINES).clamp(1, MAX_LINES);
        let range = Range { from: self.from, around: self.line, lines };
        Topic::Log { sha: self.sha, job: JobId(self.job), source: self.source, range }
    }
}

#[derive(Deserialize, JsonSchema)]
struct OccurrencesArgs {
    /// A failure's `signature`.
    #[schemars(with = "String")]
    signature: Signature,
    /// How many to list: 20 by default, 100 at most.
    limit: Option<usize>,
}

impl Arguments for OccurrencesArgs {
    const NAME: &str = "failure_occurrences";
    const DESCRIPTION: &str = "Lists where else exactly this failure has occurred, newest first: on which branches and \
        pull requests, and whether the same code passed afterwards.";

    fn topic(self) -> Topic {
        Topic::Occurrences { signature: self.signature, limit: limit(self.limit) }
    }
}

#[derive(Deserialize, JsonSchema)]
struct Breakages {
    /// The branch's name, such as main.
    branch: String,
}

impl Arguments for Breakages {
    const NAME: &str = "branch_breakages";
    const DESCRIPTION: &str = "Lists what is broken on a branch, open breakages first, each with its failures, the \
        commits that may have caused it, and the commit that fixed it if there is one.";

    fn topic(self) -> Topic {
        Topic::Breakages { branch: self.branch }
    }
}

#[derive(Deserialize, JsonSchema)]
struct Flakes {
    /// How many to list: 20 by default, 100 at most.
    limit: Option<usize>,
}

impl Arguments for Flakes {
    const NAME: &str = "flaky_tests";
    const DESCRIPTION: &str =
        "Lists a repository's failures that come and go on unchanged code, the most harmful first.";

    fn topic(self) -> Topic {
        Topic::Flakes { limit: limit(self.limit) }
    }
}

fn limit(asked: Option<usize>) -> usize {
    asked.unwrap_or(DEFAULT_LIMIT).clamp(1, MAX_LIMIT)
}

struct Entry {
    tool: Tool,
    read: fn(JsonObject) -> Result<Question>,
}

fn entry<T: Arguments>() -> Entry {
    let tool = Tool::new(T::NAME, T::DESCRIPTION, JsonObject::new()).with_input_schema::<InRepo<T>>();
    let read = |arguments: JsonObject| {
        let read = serde_json::from_value::<InRepo<T>>(arguments.into());
        let InRepo { repo, rest } = read.map_err(|why| anyhow!("the arguments are wrong: {why}"))?;
        Ok(Question { repo, topic: rest.topic() })
    };
    Entry { tool: tool.annotate(ToolAnnotations::new().read_only(true).destructive(false).idempotent(true)), read }
}

fn entries() -> impl Iterator<Item = Entry> {
    [entry::<Verdict>(), entry::<Log>(), entry::<OccurrencesArgs>(), entry::<Breakages>(), entry::<Flakes>()]
        .into_iter()
}

pub fn all() -> Vec<Tool> {
    entries().map(|entry| entry.tool).collect()
}

/// Nothing if there is no such tool. The checkout gives the repository and the pull request where they are left out.
pub async fn read(name: &str, mut arguments: JsonObject, checkout: &impl Answerer) -> Option<Result<Question>> {
    let read = entries().find(|entry| entry.tool.name == name)?.read;
    arguments.retain(|_, value| !value.is_null());
    let question = async {
        if !arguments.contains_key("repo") {
            let repo = checkout.own_repo().context("this is not a checkout of a GitHub repository, so give `repo`")?;
            arguments.insert("repo".to_owned(), repo.as_str().into());
        }
        if name == Verdict::NAME && !arguments.contains_key("pr") {
            let repo = checkout.own_repo().filter(|own| arguments["repo"].as_str().is_some_and(|it| own.is(it)));
            let pr =
                checkout.own_pull(&repo.context("this is not a checkout of that repository, so give `pr`")?).await?;
            arguments.insert("pr".to_owned(), pr.into());
        }
        read(arguments)
    };
    Some(question.await)
}
