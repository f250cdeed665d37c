//! The overview, and one repository's open pull requests.

use std::cmp::Reverse;

use anyhow::Result;
use askama::Template;
use strum::IntoEnumIterator;

use super::attention::Attention;
use crate::bot::LastCycle;
use crate::model::{Head, Pull, Status};
use crate::report::Markup;
use crate::report::phrases::Phrasing;
use crate::store::{Slice, Watch};
use crate::web::access::Access;
use crate::web::context::{PRIVATE_HINT, RepoContext, SiteContext};
use crate::web::links::Tab;
use crate::web::paging::{Pager, Paging};
use crate::web::response::{PageAnswer, PageResult};
use crate::web::words::{self, Badge};

const ON_OVERVIEW: Slice = Slice { skip: 0, most: 10 };
const PER_PAGE: usize = 50;

#[derive(Template)]
#[template(path = "pages/overview.html")]
struct Overview<'a> {
    repos: Vec<(Attention<'a>, Summary<'a>)>,
    hint: Option<&'static str>,
}

#[derive(Template)]
#[template(path = "pages/pulls.html")]
struct Pulls<'a> {
    summary: Summary<'a>,
    pager: Pager,
}

#[derive(Template)]
#[template(path = "pages/summary.html")]
struct Summary<'a> {
    v: &'a RepoContext<'a>,
    cycle: Option<LastCycle>,
    incidents: Vec<String>,
    open: usize,
    /// Each status that occurs, by the name that filters for it.
    counts: Vec<(&'static str, Badge, usize)>,
    filter: Filter<'a>,
    matching: usize,
    rows: Vec<(Watch, Pull)>,
}

#[derive(Clone, Copy, Default)]
struct Filter<'a> {
    status: Option<&'a str>,
    author: Option<&'a str>,
}

fn filter_name(status: Option<Status>) -> &'static str {
    status.map_or("none", Status::name)
}

impl<'a> Summary<'a> {
    fn new(v: &'a RepoContext, filter: Filter<'a>, slice: Slice) -> Result<Self> {
        let imported = |head: Head| Watch { active_at: Some(head.at), ..Watch::new(head.pr, head.sha) };
        let mut watches = v.store.watches().all(v.id)?;
        if watches.is_empty() && !v.store.repos().is_polled(v.id)? {
            watches.extend(v.store.pulls().open_heads(v.id)?.into_iter().map(imported));
        }
        let (open, pull) = (watches.len(), |pr| anyhow::Ok(v.store.pulls().get(v.id, pr, v.now)?.unwrap_or_default()));
        if let Some(author) = filter.author {
            for watch in std::mem::take(&mut watches) {
                // GitHub ignores case in a login.
                watches
                    .extend(pull(watch.pr)?.author.is_some_and(|it| it.eq_ignore_ascii_case(author)).then_some(watch));
            }
        }
        let count = |status| watches.iter().filter(|watch| watch.status == status).count();
        let counts = (Status::iter().map(Some).chain([None]))
            .map(|status| (filter_name(status), Badge::of_status(status), count(status)))
            .filter(|(.., count)| *count > 0)
            .collect();
        watches.retain(|watch| filter.status.is_none_or(|name| name == filter_name(watch.status)));
        watches.sort_by_key(|watch| (watch.status.is_none(), watch.status, Reverse((watch.active_at, watch.pr))));
        let row = |watch: &Watch| Ok((watch.clone(), pull(watch.pr)?));
        let phrasing = Phrasing { markup: Markup::Html, repo: &v.repo, config: &v.settings.config, on_pull: false };
        Ok(Self {
            v,
            cycle: v.store.state().get(v.id, LastCycle::KEY)?,
            incidents: v
                .reader()?
                .directives()
                .incidents(v.now)
                .iter()
                .map(|notice| phrasing.notice(notice, &[]))
                .collect::<askama::Result<_>>()?,
            open,
            counts,
            filter,
            matching: watches.len(),
            rows: slice.of(&watches).iter().map(row).collect::<Result<_>>()?,
        })
    }

    fn filtered(&self, status: Option<&str>, author: Option<&str>) -> String {
        let fields = status.map(|it| ("status", it)).into_iter().chain(author.map(|it| ("author", it)));
        format!(
            "{}?{}",
            self.v.links.home(),
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish()
        )
    }
}

pub fn site(site_cx: &SiteContext) -> PageResult {
    let repo_contexts = site_cx.repo_contexts()?;
    let parts = |context| Ok((Attention::new(context)?, Summary::new(context, Filter::default(), ON_OVERVIEW)?));
    let mut repos = repo_contexts.iter().map(parts).collect::<Result<Vec<_>>>()?;
    repos.sort_by_key(|(attention, _)| !attention.is_broken());
    let hint = (site_cx.access == Access::PublicOnly && repo_contexts.is_empty()).then_some(PRIVATE_HINT);
    PageAnswer::page("Overview", None, &Overview { repos, hint })
}

pub fn repo(v: &RepoContext) -> PageResult {
    let paging = Paging::new(v.params, PER_PAGE);
    let author = v.params.field("author").map(|login| login.trim().trim_start_matches('@')).filter(|it| !it.is_empty());
    let summary = Summary::new(v, Filter { status: v.params.field("status"), author }, paging.slice())?;
    PageAnswer::page("Pull requests", Tab::Pulls, &Pulls { pager: paging.pager(summary.matching)?, summary })
}
