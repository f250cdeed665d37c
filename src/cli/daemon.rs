//! `triager sync`, `serve` and `backfill`.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use secrecy::ExposeSecret;

use super::args::{Cycle, Format};
use super::setup::{Setup, runtime, secret};
use super::{FAILED, output};
use crate::bot::{Bot, Outlets, Preview, Scope, ShowDryRun, WEBHOOK_VARIABLE, Webhook, discovery};
use crate::config::{Config, Settings};
use crate::model::{RepoName, Span};
use crate::query::{replay, rollup};
use crate::report::{self, count};
use crate::sync::{self, Connection, HistoryReach};
use crate::web::Guard;
use crate::{github, web};

fn apply(setup: &mut Setup, cycle: &Cycle) {
    // A file that was merely found may be a stranger's.
    if !setup.has_config_flag && !cycle.post && setup.settings.forbid_posting() {
        output::remark(
            "triager.toml has `post = true`, but was only found here, so this is a dry run. To write, pass --post or --config triager.toml.",
        );
    }
    let config = &mut setup.settings.config;
    config.post |= cycle.post;
    config.poll.interval = cycle.interval.unwrap_or(config.poll.interval);
}

fn preview(format: Format) -> Preview {
    Arc::new(move |repo, judgement, body| {
        let pr = judgement.facts.change.as_ref().map_or(0, |change| change.pull.number);
        let text = match format {
            Format::Json => output::json_line(&report::json::report(judgement)),
            _ => Ok(format!("======== Would write on {repo}#{pr} (--post does) ========\n\n{body}\n")),
        };
        if let Err(error) = text.and_then(|text| output::print(&text)) {
            output::complain(&error);
        }
    })
}

/// With JSON on standard output, the rest of a dry run goes to standard error.
fn show_dry_run(format: Format) -> ShowDryRun {
    Arc::new(move |what, text| {
        let text = format!("======== Would {what} (--post does) ========\n\n{text}\n");
        match format {
            Format::Json => output::remark(&text),
            _ => output::print(&text).unwrap_or_else(|error| output::complain(&error)),
        }
    })
}

fn outlets(setup: &Setup) -> Result<Outlets> {
    let address = secret(WEBHOOK_VARIABLE);
    let lacks_address = setup.settings.posts_to_webhook() && address.is_none();
    ensure!(!lacks_address, "`notices.webhook` or `notices.digest` is on, but {WEBHOOK_VARIABLE} is not set");
    let webhook = address.map(|address| Webhook::new(&address.into(), setup.clock.clone())).transpose()?;
    Ok(Outlets { webhook: webhook.map(Arc::new), preview: preview(setup.format), show: show_dry_run(setup.format) })
}

pub fn sync(mut setup: Setup, cycle: &Cycle) -> Result<u8> {
    apply(&mut setup, cycle);
    let (outlets, (connection, _lock)) = (outlets(&setup)?, setup.connect()?);
    let (show, shown) = (outlets.preview.clone(), Arc::new(AtomicUsize::new(0)));
    let counter = shown.clone();
    let counted: Preview = Arc::new(move |repo, judgement, body| {
        counter.fetch_add(1, Ordering::Relaxed);
        show(repo, judgement, body);
    });
    let bot = Bot::new(&connection, &setup.settings, Outlets { preview: counted, ..outlets });
    let Some(summary) = runtime()?.block_on(until_stopped(bot.cycle(Scope::Everything)))? else { return Ok(FAILED) };
    summary.faults.iter().for_each(output::complain);
    if summary.unserved > 0 {
        output::remark(&format!("triager: {} could not be served", count(summary.unserved, "active pull request")));
    }
    if !summary.faults.is_empty() || summary.unserved > 0 {
        return Ok(FAILED);
    }
    output::remark(&match (summary.written, shown.load(Ordering::Relaxed)) {
        (0, 0) => "Nothing to write: no active pull request lacks an up-to-date comment.".to_owned(),
        (0, shown) => format!("With --post, this would write {}.", count(shown, "comment")),
        (written, _) => format!("Wrote {}.", count(written, "comment")),
    });
    Ok(0)
}

pub fn serve(mut setup: Setup, cycle: &Cycle, listen: Option<SocketAddr>) -> Result<()> {
    apply(&mut setup, cycle);
    let web = &mut setup.settings.config.web;
    web.listen = listen.unwrap_or(web.listen);
    if !setup.has_config_flag && std::mem::take(&mut web.guarded_by_proxy) {
        output::remark(
            "`web.guarded_by_proxy` in triager.toml is not used; pass --config triager.toml to agree to it.",
        );
    }
    let (outlets, (connection, _lock)) = (outlets(&setup)?, setup.connect()?);
    runtime()?.block_on(async {
        let listener = bind(setup.settings.config.web.listen).await?;
        tracing::info!(post = setup.settings.config.post, "serving on http://{}", listener.local_addr()?);
        let guard = guard(&setup.settings.config, listener.local_addr()?)?;
        run(&connection, &setup.settings, outlets, (listener, guard), || ()).await
    })
}

/// A log may be read by anyone, so only a terminal gets the token itself.
fn guard(config: &Config, address: SocketAddr) -> Result<Guard> {
    if let Some(password) = secret("TRIAGER_WEB_PASSWORD") {
        return Ok(Guard::Password(password.into()));
    }
    if config.web.guarded_by_proxy {
        return Ok(Guard::Proxy);
    }
    let path = config.db.with_added_extension("token");
    let token = web::token_in(&path)?;
    let host =
        if address.ip().is_unspecified() { format!("localhost:{}", address.port()) } else { address.to_string() };
    if std::io::stderr().is_terminal() {
        output::remark(&format!("To see private repositories, open http://{host}/?token={}", token.expose_secret()));
    } else {
        tracing::info!(
            "to see private repositories, open http://{host}/?token= followed by the text of {}",
            path.display()
        );
    }
    Ok(Guard::Token(token))
}

pub async fn bind(address: SocketAddr) -> Result<tokio::net::TcpListener> {
    tokio::net::TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

/// Runs the bot and the pages until a signal comes.
pub async fn run(
    connection: &Connection,
    settings: &Settings,
    outlets: Outlets,
    (listener, guard): (tokio::net::TcpListener, Guard),
    after_cycle: impl Fn(),
) -> Result<()> {
    let bot = Bot::new(connection, settings, outlets);
    let site = web::Site {
        db: settings.config.db.clone(),
        settings: settings.clone(),
        clock: connection.clock.clone(),
        events: bot.events.clone(),
        metrics: bot.metrics.clone(),
        webhook_secret: secret("TRIAGER_WEBHOOK_SECRET").map(Into::into),
        guard,
    };
    tokio::spawn(web::serve(listener, web::router(site)));
    until_stopped(bot.run(after_cycle)).await.map(drop)
}

/// Nothing if a signal came first. The bot can be dropped at any `await`.
pub async fn until_stopped<T>(work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
    #[cfg(unix)]
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(not(unix))]
    let mut terminate = tokio::signal::windows::ctrl_close()?;
    tokio::select! {
        result = work => return result.map(Some),
        _ = terminate.recv() => {}
        _ = tokio::signal::ctrl_c() => {}
    }
    tracing::info!("stopped");
    Ok(None)
}

pub fn backfill(mut setup: Setup, days: u16) -> Result<()> {
    let (connection, _lock) = setup.connect()?;
    let span = Span::DAY.times(days.into());
    if span > setup.settings.config.retention.history.0 {
        output::remark("That is further back than `retention.history`, so the daemon will forget the oldest part.");
    }
    let fill = async {
        for name in &discovery::served(&connection, &setup.settings.config).await? {
            let before = connection.client.counters().charged;
            backfill_repo(&setup, &connection, name, span).await.with_context(|| name.to_string())?;
            let cost = count((connection.client.counters().charged - before) as usize, "request");
            output::print(&format!(
                "{name}: the last {} are stored. That cost {cost}.\n",
                count(usize::from(days), "day")
            ))?;
        }
        Ok(())
    };
    runtime()?.block_on(until_stopped(fill))?.context("stopped; run it again to go on")
}

/// It reads as many logs of passing jobs as so many cycles would.
const SAMPLES_IN_A_BACKFILL: usize = 20;

async fn backfill_repo(setup: &Setup, connection: &Connection, name: &RepoName, span: Span) -> Result<()> {
    let (clock, bar) = (&connection.clock, output::progress_bar("Fetching"));
    let start = clock.now();
    let progress = |reached| {
        let back: Span = start - reached;
        output::advance(&bar, back.0.clamp(0, span.0) as usize, span.0 as usize);
        bar.set_message(count(connection.client.counters().charged as usize, "request"));
        true
    };
    loop {
        let fill = async {
            let c = setup.sync_context(connection, name).await?;
            tokio::try_join!(
                sync::poll_pulls(&c),
                sync::poll_issues(&c),
                sync::list_branch(&c, &c.repo.default_branch)
            )?;
            let reach = sync::fill_history(&c, start - span, &progress).await?;
            ensure!(reach == HistoryReach::Whole, "the token may not read workflow runs; grant \"Actions: read\"");
            for _ in 0..SAMPLES_IN_A_BACKFILL {
                if sync::sample_passing_jobs(&c, c.config().flakes.passing_logs).await? == 0 {
                    break;
                }
            }
            c.db(|db| {
                crate::derive::update_follow_ups(db.store)?;
                replay::learn_all(db.store, db.id, db.settings, db.now)?;
                rollup::refresh(db.store, db.id, db.settings, db.now)
            })
            .await
        };
        let Err(error) = fill.await else { break };
        let Some(github::Error::OutOfQuota(until)) = error.downcast_ref() else { return Err(error) };
        bar.suspend(|| {
            output::remark(&format!("The quota is spent, so this waits until {until}. Stopping it loses nothing."))
        });
        clock.sleep((*until - clock.now()).duration()).await;
    }
    bar.finish_and_clear();
    Ok(())
}
