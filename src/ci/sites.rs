//! The configured systems: which one a link belongs to, and the way to ask it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, ensure};
use percent_encoding::percent_decode_str;
use url::Url;

use super::api::{SiteApi, TokenAccount};
use super::build::{Build, BuildJob, BuildOutcome, Log, RerunAnswer, TestResults};
use super::health::{Health, SiteTroubleKind, TokenScope, Trouble};
use super::jobs::{self, Naming};
use super::report::Report;
use super::system::{Address, ApiAddress, Context, Link, ReportedCommit, System, full_sha};
use super::systems;
use crate::clock::Clock;
use crate::config::{self, Config};
use crate::http::{self, Activity, Caller, Limits, Priority};
use crate::model::{CiSystem, Job, JobId, Span, Time};
use crate::sanitize::clean_text;

const READS_IN_FLIGHT: usize = 5;
const WRITES_PER_HOUR: usize = 500;
const MAX_LINK_BYTES: usize = 2_000;

#[derive(Default)]
pub struct Sites(Vec<Arc<Site>>);

struct Site {
    index: usize,
    system: &'static dyn System,
    config: config::Ci,
    urls: Vec<Url>,
    account: Arc<TokenAccount>,
    health: Health,
}

/// Checks what only this module knows about `[[ci]]` entries.
pub fn check_config(entries: &[config::Ci]) -> Result<()> {
    for (index, entry) in entries.iter().enumerate() {
        addresses(entry).with_context(|| format!("[[ci]] entry {}", index + 1))?;
    }
    Ok(())
}

/// An entry's system, what its links start with, and its API.
fn addresses(entry: &config::Ci) -> Result<(&'static dyn System, Vec<Url>, Url)> {
    let system = systems::named(&entry.system)
        .ok_or_else(|| anyhow!("`system` is {:?}, but must be one of {}", entry.system, systems::names()))?;
    let about = system.about();
    let hosted: Vec<Url> = about.hosted.iter().map(|url| url.parse()).collect::<Result<_, _>>()?;
    let urls = match &entry.url {
        Some(url) if !hosted.contains(&url.0) => vec![url.0.clone()],
        _ => hosted.clone(),
    };
    ensure!(!urls.is_empty(), "{} needs a `url`, with which its links start", about.title);
    let api = match (&entry.api_url, &about.api) {
        (Some(url), _) => url.as_str().to_owned(),
        (None, ApiAddress::Fixed(api)) => (*api).to_owned(),
        (None, ApiAddress::Hosted { hosted: api, .. }) if hosted.iter().any(|it| it.origin() == urls[0].origin()) => {
            (*api).to_owned()
        }
        (None, ApiAddress::Below(below) | ApiAddress::Hosted { below, .. }) => {
            format!("{}{below}", urls[0].as_str().trim_end_matches('/'))
        }
    };
    Ok((system, urls, api.parse()?))
}

impl Sites {
    /// `secret` reads an environment variable.
    pub fn new(config: &Config, secret: impl Fn(&str) -> Option<String>, clock: &Arc<dyn Clock>) -> Result<Self> {
        let (mut sites, mut clients) = (Vec::new(), HashMap::<Url, Arc<http::Client>>::new());
        for (index, entry) in config.ci.iter().enumerate() {
            let (system, urls, api) = addresses(entry)?;
            let (about, variable) = (system.about(), entry.token_env.as_deref());
            let limits = Limits {
                reads_in_flight: READS_IN_FLIGHT,
                requests_per_minute: about.requests_per_minute,
                time_per_minute: None,
                writes_per_hour: WRITES_PER_HOUR,
                write_gap: Span(0),
                timeout: config.github.timeout.0.duration(),
            };
            // Entries with one API share its rate limit.
            let http = match clients.get(&api) {
                Some(shared) => shared.clone(),
                None => Arc::new(http::Client::new(api.clone(), limits, clock.clone())?),
            };
            clients.insert(api, http.clone());
            let (credentials, advice) = match variable.map(|name| (name, secret(name))) {
                Some((name, Some(token))) => (
                    about.scheme.headers(token.trim()).with_context(|| format!("{name} does not hold a token"))?,
                    format!("check that the token in {name} is right, has not expired, and has the scopes"),
                ),
                Some((name, None)) => (Default::default(), format!("{name} is not set")),
                None => (Default::default(), "name a variable that holds one in `token_env`".to_owned()),
            };
            sites.push(Arc::new(Site {
                index,
                system,
                config: entry.clone(),
                urls,
                account: Arc::new(TokenAccount::new(http, credentials, about.quotas)),
                health: Health::new(about.title, advice, clock.clone()),
            }));
        }
        Ok(Self(sites))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a report's link starts with a configured address, even if it leads to no build.
    pub fn is_configured(&self, report: &Report) -> bool {
        let starts = || self.0.iter().flat_map(|site| &site.urls);
        report.link.as_ref().is_some_and(|link| starts().any(|start| link.starts_with(start.as_str())))
    }

    /// The first entry whose address the link starts with, and whose system finds a build in it.
    pub fn locate(&self, link: &str) -> Option<Located> {
        let url = Url::parse(link).ok().filter(|_| link.len() <= MAX_LINK_BYTES)?;
        let path = segments(&url).filter(|_| url.username().is_empty() && url.password().is_none())?;
        let path: Vec<&str> = path.iter().map(String::as_str).collect();
        self.0.iter().find_map(|site| {
            let start = site.urls.iter().filter(|start| start.origin() == url.origin()).find_map(segments)?;
            let rest = path.strip_prefix(&start.iter().map(String::as_str).collect::<Vec<_>>()[..])?;
            let address = site.system.locate(&Link { url: &url, path: &path, rest })?;
            Some(Located { site: site.clone(), address, url: url.clone() })
        })
    }
}

/// Nothing if a server could read one of them as a way up the path.
fn segments(url: &Url) -> Option<Vec<String>> {
    let decode = |segment| {
        let text = percent_decode_str(segment).decode_utf8().ok()?;
        let leads_up = text.starts_with("..") || text == "." || text.contains(['/', '\\']);
        (!leads_up && !text.contains(char::is_control)).then(|| text.into_owned())
    };
    url.path_segments()?.filter(|segment| !segment.is_empty()).map(decode).collect()
}

/// A link to a build of a configured system.
#[derive(Clone)]
pub struct Located {
    site: Arc<Site>,
    address: Address,
    url: Url,
}

impl Located {
    /// Which `[[ci]]` entry it belongs to.
    pub fn entry(&self) -> usize {
        self.site.index
    }

    pub fn title(&self) -> &'static str {
        self.site.system.about().title
    }

    pub fn source(&self) -> CiSystem {
        CiSystem::named(self.site.system.about().name)
    }

    pub fn is_same_build(&self, other: &Self) -> bool {
        self.entry() == other.entry() && self.address.build == other.address.build
    }

    /// Whether it leads to `build`, which was found through `visited`.
    pub fn leads_to(&self, visited: &Self, build: &Build) -> bool {
        self.is_same_build(visited) || (self.entry() == visited.entry() && build.aliases.contains(&self.address.build))
    }

    /// `report` is the newest that has this link.
    pub fn visit(&self, report: Report, commit: ReportedCommit, priority: Priority, activity: Arc<Activity>) -> Visit {
        let account = self.site.account.clone();
        let caller = Caller::new(&account.http().limits, priority, activity);
        let (api, address, link) = (SiteApi::new(account, caller), self.address.clone(), self.url.clone());
        Visit { site: self.site.clone(), cx: Context { api, address, link, report, commit } }
    }
}

/// Asks a system about one build.
pub struct Visit {
    site: Arc<Site>,
    cx: Context,
}

impl Visit {
    /// Another commit's build is refused: its results say nothing here, and its logs may not be meant for these readers.
    pub async fn build(&self) -> Result<Build, Trouble> {
        let build = self.site.health.guard(TokenScope::Needed, self.site.system.build(&self.cx)).await?;
        let built: Vec<_> = build.commits.iter().filter_map(|commit| full_sha(commit)).collect();
        if built.is_empty() || built.contains(&self.cx.commit.sha) {
            return Ok(build);
        }
        let cause = format!("the link leads to {}'s build of another commit", self.site.system.about().title);
        Err(Trouble { kind: SiteTroubleKind::Rejected, cause })
    }

    pub async fn log(&self, job: &BuildJob) -> Result<Log, Trouble> {
        self.site.health.guard(TokenScope::Extra, self.site.system.log(&self.cx, job)).await
    }

    pub async fn test_results(&self, build: &Build, job: &BuildJob) -> Result<TestResults, Trouble> {
        self.site.health.guard(TokenScope::Extra, self.site.system.test_results(&self.cx, build, job)).await
    }

    pub async fn rerun(&self, build: &Build, jobs: &[&BuildJob]) -> Result<RerunAnswer, Trouble> {
        self.site.health.guard(TokenScope::Extra, self.site.system.rerun(&self.cx, build, jobs)).await
    }

    /// Reads the build, and the log of a failed job if it has one.
    pub async fn probe(&self) -> Result<(), Trouble> {
        match self.build().await?.jobs.iter().find(|job| job.outcome == BuildOutcome::Failed) {
            Some(job) => self.log(job).await.map(drop).or_else(|it| if it.is_final() { Ok(()) } else { Err(it) }),
            None => Ok(()),
        }
    }

    /// The id under which a job of the build is stored.
    pub fn id_of(&self, job: &BuildJob) -> JobId {
        jobs::id(self.site.system.about().name, &job.id)
    }

    /// The build's jobs as records. `reports` lead to it, oldest first, and `stored` are the commit's jobs so far.
    pub fn jobs(&self, build: &Build, reports: &[(&Report, &Located)], stored: &[Job], now: Time) -> Vec<Job> {
        // A link to a job that is not listed counts as one to the whole build.
        let mut names: HashMap<Option<&String>, BTreeSet<String>> = HashMap::new();
        let listed: HashSet<&String> =
            build.jobs.iter().flat_map(|job| job.link_id.iter().chain(&job.link_alias)).collect();
        for (report, link) in reports {
            let job = link.address.job.as_ref().filter(|id| listed.contains(id));
            names.entry(job).or_default().insert(clean_text(report.name()));
        }
        let names_of = |job: &BuildJob| {
            [None, job.link_id.as_ref(), job.link_alias.as_ref()]
                .iter()
                .filter_map(|id| names.get(id))
                .flatten()
                .cloned()
                .collect()
        };
        let naming = Naming { system: self.site.system, same_jobs: &self.site.config.same_jobs };
        let reports: Vec<&Report> = reports.iter().map(|(report, _)| *report).collect();
        jobs::Conversion { build, reports: &reports, names_of: &names_of, naming, now }.jobs(stored)
    }
}
