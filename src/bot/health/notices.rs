//! Says once that a breakage has opened, once that it has ended, and once a week what CI has cost.
//!
//! What has been announced and what is still to be sent are saved together before anything is sent. A comment is also
//! known by its marker, so not even a lost database repeats it.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::bot::outlets::{Outlets, WEBHOOK_VARIABLE};
use crate::config::Config;
use crate::github::IssueComment;
use crate::health::{AnnouncedBreakage, Breakage};
use crate::model::{Sha, Time};
use crate::query::branch::BranchHealth;
use crate::report::Markup;
use crate::report::notices::{self, NoticeMoment};
use crate::sync::{self, Records, SyncContext, stops_everything};
use crate::{query, report};

const KEY: &str = "notices";
/// A notice that has failed in this many cycles is given up.
const TRIES: u8 = 8;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Ledger {
    open: Vec<Entry>,
    /// Oldest first.
    unsent: Vec<Unsent>,
    /// The Monday of the week in which the last digest was made.
    digested: Option<Time>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    breakage: AnnouncedBreakage,
    /// To name it by once it is gone.
    name: String,
    told_chat: bool,
    /// The pull request that was told, and its commit.
    told_pull: Option<(u32, Sha)>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Unsent {
    /// Nothing for the chat.
    pr: Option<u32>,
    text: String,
    failures: u8,
}

impl Unsent {
    fn chat(text: String) -> Self {
        Self { pr: None, text, failures: 0 }
    }

    fn comment((pr, culprit): &(u32, Sha), text: &str, moment: NoticeMoment) -> Self {
        Self { pr: Some(*pr), text: format!("{text}\n\n{}\n", notices::marker(culprit, moment)), failures: 0 }
    }
}

impl Ledger {
    fn advance(&mut self, health: &BranchHealth, config: &Config, has_history: bool) -> Result<()> {
        let facts = &health.facts;
        let has_ended = |entry: &mut Entry| !health.open().any(|it| entry.breakage.is_of(it, facts));
        for entry in self.open.extract_if(.., has_ended) {
            let past = health.breakages.iter().find(|it| entry.breakage.is_of(it, facts));
            let text = |m| notices::ended(m, facts, &entry.name, past, health.open().count());
            let (for_chat, for_pull) = (text(Markup::Slack)?, text(Markup::Markdown)?);
            self.unsent.extend(entry.told_chat.then(|| Unsent::chat(for_chat)));
            self.unsent.extend(entry.told_pull.iter().map(|it| Unsent::comment(it, &for_pull, NoticeMoment::Ended)));
        }
        // Until the past is known, one failure may be an old flake.
        let is_certain = |it: &&Breakage| it.is_confirmed && (has_history || it.times > 1);
        for breakage in health.open().filter(is_certain) {
            let known = self.open.iter().position(|entry| entry.breakage.is_of(breakage, facts));
            let index = known.unwrap_or(self.open.len());
            self.open.extend(known.is_none().then(|| Entry {
                breakage: AnnouncedBreakage::new(breakage),
                name: notices::name(breakage),
                told_chat: false,
                told_pull: None,
            }));
            let entry = &mut self.open[index];
            entry.breakage.add(breakage);
            if config.notices.webhook && !std::mem::replace(&mut entry.told_chat, true) {
                self.unsent.push(Unsent::chat(notices::opened(Markup::Slack, config, facts, breakage)?));
            }
            let culprit = breakage.culprit().and_then(|it| Some((it.pr?, it.commit.sha.clone())));
            if let Some(culprit) = culprit.filter(|_| config.notices.comment && entry.told_pull.is_none()) {
                let text = notices::opened(Markup::Markdown, config, facts, breakage)?;
                self.unsent.push(Unsent::comment(entry.told_pull.insert(culprit), &text, NoticeMoment::Opened));
            }
        }
        Ok(())
    }

    fn add_digest(&mut self, db: &Records) -> Result<()> {
        let monday = Some(db.now.monday());
        if self.digested < monday
            && sync::has_history(db)?
            && let Some(digest) = query::digest::digest(db.store, db.id, db.settings, db.now)?
        {
            self.unsent
                .extend(report::digest::text(&db.store.repos().get(db.id)?, db.config(), &digest)?.map(Unsent::chat));
            self.digested = monday;
        }
        Ok(())
    }
}

/// `health` is the default branch's, if its breakages are to be announced.
pub async fn update(c: &SyncContext, outlets: &Outlets, health: Option<&Arc<BranchHealth>>) -> Result<()> {
    // A dry run keeps a ledger of its own, so that a later run with `--post` still sends what it showed.
    let key = if c.config().post { KEY.to_owned() } else { format!("{KEY}_dry_run") };
    let save = async |ledger: &Ledger| {
        c.db_with(&(key.clone(), ledger.clone()), |db, (key, ledger)| db.store.state().set(db.id, key, ledger)).await
    };
    let given = (key.clone(), health.cloned());
    let advanced = c.db_with(&given, |db, (key, health)| {
        let mut ledger: Ledger = db.store.state().get(db.id, key)?.unwrap_or_default();
        if let Some(health) = health {
            ledger.advance(health, db.config(), sync::has_history(db)?)?;
        }
        if db.config().notices.digest {
            ledger.add_digest(db)?;
        }
        db.store.state().set(db.id, key, &ledger).map(|()| ledger)
    });
    let mut ledger = advanced.await?;
    // An ending must not overtake its opening.
    let (mut index, mut held_up) = (0, Vec::new());
    while let Some(notice) = ledger.unsent.get_mut(index) {
        if held_up.contains(&notice.pr) {
            index += 1;
            continue;
        }
        match send(c, outlets, notice).await {
            Ok(()) => drop(ledger.unsent.remove(index)),
            Err(error) if stops_everything(&error) => return Err(error),
            Err(error) if notice.failures + 1 >= TRIES => {
                tracing::error!(repo = %c.repo.name, "a notice is given up: {error:#}");
                ledger.unsent.remove(index);
            }
            Err(error) => {
                tracing::warn!(repo = %c.repo.name, "a notice waits for the next cycle: {error:#}");
                notice.failures += 1;
                held_up.push(notice.pr);
            }
        }
        save(&ledger).await?;
    }
    Ok(())
}

async fn send(c: &SyncContext, outlets: &Outlets, notice: &Unsent) -> Result<()> {
    let (text, repo) = (&notice.text, &c.repo.name);
    match notice.pr {
        Some(pr) if !c.config().post => (outlets.show)(&format!("write on {repo}#{pr}"), text),
        None if !c.config().post => (outlets.show)("send to the webhook", text),
        Some(pr) => {
            let (login, marker) = (c.api.login().await?, text.trim_end().lines().next_back());
            let is_it = |it: &IssueComment| it.is_by(&login) && it.body.trim_end().lines().next_back() == marker;
            if !c.api.comments_on(pr).await?.iter().any(is_it) {
                c.api.create_comment(pr, text).await?;
            }
        }
        None => {
            let webhook = outlets.webhook.as_ref();
            webhook.with_context(|| format!("{WEBHOOK_VARIABLE} is not set"))?.send(text).await?;
        }
    }
    Ok(())
}
