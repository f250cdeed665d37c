//! `triager demo`: the real bot, over HTTP, against the sandbox.

use std::cell::Cell;
use std::collections::HashSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Result, anyhow};

use super::args::Format;
use super::setup::runtime;
use super::{daemon, output};
use crate::bot::{Bot, Outlets, Scope};
use crate::ci::Sites;
use crate::clock::{Clock, SystemClock};
use crate::config::Settings;
use crate::derive::scanner_hash;
use crate::github::Credentials;
use crate::model::Span;
use crate::query::branch::Stretch;
use crate::store::{Reader, Store};
use crate::sync::Connection;
use crate::{query, report, web};
use triager_sandbox::{CI_TOKEN, CiSystem, OtherCi, PERSONAL_TOKEN, Sandbox, USER_LOGIN, demo};

/// The sandbox needs no pacing.
const CONFIG: &str = "post = true\ngithub.requests_per_minute = 100000\ngithub.server_time_per_minute = \"1h\"\ngithub.write_gap = \"0s\"\npoll.interval = \"10s\"\nflakes.file_issues = true";
/// The first comments; commands to retry and to quarantine; the re-run's result.
const CYCLES_TO_TELL_THE_STORY: usize = 3;

pub fn demo(format: Format, once: bool, listen: Option<SocketAddr>) -> Result<()> {
    let (clock, folder) = (Arc::new(SystemClock), tempfile::tempdir()?);
    let sandbox = Sandbox::start(Arc::new(|| SystemClock.now().0))?;
    demo::populate(&mut sandbox.world(), clock.now().0);
    let buildkite = OtherCi::start(CiSystem::Buildkite, Arc::new(|| SystemClock.now().0))?;
    demo::build_elsewhere(&mut sandbox.world(), &buildkite, clock.now().0);
    let mut settings = Settings::parse(&format!("{CONFIG}\n{}", buildkite.config()), "the demo's config")?;
    let config = &mut settings.config;
    config.db = folder.path().join("demo.db");
    config.repos = vec![demo::REPO.parse().map_err(|why: String| anyhow!(why))?];
    config.github.api_url = sandbox.url().parse().map_err(|why: &str| anyhow!(why))?;
    let (store, credentials) = (Store::open(&config.db)?, Credentials::token(PERSONAL_TOKEN)?);
    let sites = Sites::new(config, |_| Some(CI_TOKEN.to_owned()), &(clock.clone() as Arc<dyn Clock>))?;
    let connection = Connection::new(store, &config.github, credentials, clock.clone())?.with_sites(sites);
    let advance = || demo::advance(&mut sandbox.world(), clock.now().0);

    runtime()?.block_on(async {
        if once {
            let (bot, mut shown) = (Bot::new(&connection, &settings, Outlets::default()), HashSet::new());
            for cycle in 1..=CYCLES_TO_TELL_THE_STORY {
                bot.cycle(Scope::Everything).await?.faults.pop().map_or(Ok(()), Err)?;
                if cycle == 1 || (cycle == CYCLES_TO_TELL_THE_STORY && format != Format::Json) {
                    show(&sandbox, &settings, format, &mut shown)?;
                }
                advance();
            }
            return if format == Format::Json { Ok(()) } else { show_health(&sandbox, &settings, format) };
        }
        let listener = daemon::bind(listen.unwrap_or((Ipv4Addr::LOCALHOST, 0).into())).await?;
        let (address, shown) = (listener.local_addr()?, Cell::new(false));
        settings.config.web.listen = address;
        settings.config.web.public_url = format!("http://{address}").parse().ok();
        let guard = web::Guard::Token(web::token_in(&folder.path().join("token"))?);
        let after_cycle = || {
            if !shown.replace(true) {
                let told = show(&sandbox, &settings, format, &mut HashSet::new()).and_then(|()| {
                    output::print(&format!("The pages are at http://{address}/ until you press Ctrl-C.\n"))
                });
                told.unwrap_or_else(|error| output::complain(&error));
                demo::overrule(&mut sandbox.world(), clock.now().0);
            }
            advance();
        };
        daemon::run(&connection, &settings, Outlets::default(), (listener, guard), after_cycle).await
    })
}

/// Prints the sandbox's comments that have not been `shown`, or the reports behind them as JSON.
fn show(sandbox: &Sandbox, settings: &Settings, format: Format, shown: &mut HashSet<String>) -> Result<()> {
    let (store, when) =
        (Store::open_read_only(&settings.config.db)?, if shown.is_empty() { "" } else { ", after a command" });

    for (id, repo) in store.repos().all()? {
        let mut reader = Reader::new(&store, id, &settings.config.verdicts, scanner_hash(&settings.scanner))?;
        for watch in store.watches().all(id)?.iter().rev() {
            let Some(judgement) = query::pull(&mut reader, watch.pr, SystemClock.now() + Span::MINUTE)? else {
                continue;
            };
            if format == Format::Json {
                output::print_judgement(&judgement, &settings.config, format)?;
                continue;
            }
            let title = judgement.facts.change.map(|change| change.pull.title).unwrap_or_default();
            for comment in sandbox.repo(demo::REPO).comments_by(watch.pr.into(), USER_LOGIN) {
                if shown.insert(comment.body.clone()) {
                    output::print(&format!(
                        "======== {}#{}: {title}{when} ========\n\n{}\n",
                        repo.name, watch.pr, comment.body
                    ))?;
                }
            }
        }
    }
    Ok(())
}

/// Prints the default branch's breakages, and the first issue that was filed for a flake.
fn show_health(sandbox: &Sandbox, settings: &Settings, format: Format) -> Result<()> {
    let store = Store::open_read_only(&settings.config.db)?;
    for (id, repo) in store.repos().all()? {
        let mut reader = Reader::new(&store, id, &settings.config.verdicts, scanner_hash(&settings.scanner))?;
        if let Some(health) =
            query::branch::health(&mut reader, Stretch::tip_of(&repo.default_branch), SystemClock.now())?
        {
            let text = report::branch::text(format.markup(), &health)?;
            output::print(&format!("======== triager classify --branch {} ========\n\n{text}\n", repo.default_branch))?;
        }
        if let Some(filed) = query::flakes::issues(&store, id)?.first() {
            let issue = sandbox.repo(demo::REPO).issues[&filed.number.into()].clone();
            output::print(&format!(
                "======== {}#{}: {} ========\n\n{}",
                repo.name, issue.number, issue.title, issue.body
            ))?;
        }
    }
    Ok(())
}
