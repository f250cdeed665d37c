//! `triager register-app`: GitHub's manifest flow. A page on this machine sends the browser to GitHub with the manifest,
//! GitHub sends it back with a code, and the code is exchanged for the App's credentials.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use askama::Template;
use axum::Router;
use axum::extract::Query;
use axum::http::StatusCode;
use axum::response::Html;
use axum::routing::get;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::sync::mpsc;
use url::Url;

use super::args::AppArgs;
use super::setup::{Setup, runtime};
use super::{daemon, output};
use crate::config::Config;
use crate::{github, web};

const MANIFEST: &str = include_str!("../../config/github-app-manifest.json");
const KEY_FILE: &str = "triager-app.pem";
const SECRET_FILE: &str = "triager-app.env";

#[derive(Template)]
#[template(path = "register.html")]
struct Form {
    action: Url,
    manifest: Value,
}

pub fn register(setup: &Setup, app: &AppArgs) -> Result<()> {
    let github = setup.github()?;
    // GitHub hands the key out only once, so there must be a place for it first. Only their owner can read these.
    let place = |name: &str| {
        ensure!(!Path::new(name).exists(), "{name} exists already, and is left as it is");
        NamedTempFile::new_in(".").with_context(|| format!("cannot create {name}"))
    };
    let (key_file, secret_file) = (place(KEY_FILE)?, place(SECRET_FILE)?);
    let registered = runtime()?.block_on(daemon::until_stopped(async {
        let code = match &app.code {
            Some(code) => code.clone(),
            None => code_from_browser(&setup.settings.config, app).await?,
        };
        match github::register_app(github, setup.clock.clone(), &code).await {
            Err(github::Error::NotFound(_)) => bail!("GitHub does not know that code; it works once, within an hour"),
            Err(github::Error::NoAnswer { cause, .. }) => bail!("GitHub gave no usable answer for the code: {cause}"),
            registered => Ok(registered?),
        }
    }))?;
    let registered = registered.context("stopped before the App was registered")?;
    let save = |mut file: NamedTempFile, name: &str, text: &str| {
        let saved = file.write_all(text.as_bytes()).and_then(|()| Ok(file.persist_noclobber(name)?));
        saved.map(drop).with_context(|| format!("cannot write {name}; make a new one on the App's settings page"))
    };
    save(key_file, KEY_FILE, &registered.pem)?;
    let mut text = format!(
        "Registered. Add this to the config's [github] section:\n\n  app_id = {}\n  private_key = {}\n\n",
        registered.id,
        toml::Value::from(std::path::absolute(KEY_FILE)?.display().to_string())
    );
    if let Some(secret) = registered.webhook_secret {
        save(secret_file, SECRET_FILE, &format!("TRIAGER_WEBHOOK_SECRET={secret}\n"))?;
        text += &format!("Put the line in {SECRET_FILE} in the daemon's environment.\n");
    }
    let page = crate::report::printable(&registered.html_url, 300);
    output::print(&format!("{text}Then install the App on your repositories: {page}/installations/new\n"))
}

async fn code_from_browser(config: &Config, app: &AppArgs) -> Result<String> {
    let listener = daemon::bind(app.listen).await?;
    let here = format!("http://{}", listener.local_addr()?);
    // Without it, any page that the browser has open could hand in the code of an App of its own.
    let state = format!("{:016x}{:016x}", RandomState::new().hash_one(0), RandomState::new().hash_one(1));
    let mut action = site_of(&config.github.api_url.0);
    let owner = app.org.iter().flat_map(|org| ["organizations", org]);
    action
        .path_segments_mut()
        .ok()
        .context("the API's address has no path")?
        .clear()
        .extend(owner.chain(["settings", "apps", "new"]));
    action.query_pairs_mut().append_pair("state", &state);
    let page = Html(Form { action, manifest: manifest(config, app, &here)? }.render()?);

    let (code_came, mut codes) = mpsc::channel(1);
    let expected = state.clone();
    let registered = async move |Query(query): Query<HashMap<String, String>>| match query
        .get("code")
        .filter(|_| query.get("state") == Some(&expected))
    {
        Some(code) if code_came.try_send(code.clone()).is_ok() => (StatusCode::OK, "Done. Go on in the terminal.\n"),
        _ => (StatusCode::BAD_REQUEST, "That is not the answer to this registration.\n"),
    };
    let router =
        Router::new().route(&format!("/{state}"), get(async move || page)).route("/registered", get(registered));
    tokio::spawn(web::serve(listener, router));
    output::remark(&format!("Open {here}/{state} in a browser that is signed in to GitHub."));
    codes.recv().await.context("the page's server ended")
}

/// It asks for write access to contents only if the config allows merging.
fn manifest(config: &Config, app: &AppArgs, here: &str) -> Result<Value> {
    let mut manifest: Value = serde_json::from_str(MANIFEST)?;
    manifest["redirect_url"] = format!("{here}/registered").into();
    match app.public_url.as_ref().or(config.web.public_url.as_ref()) {
        Some(url) => {
            manifest["url"] = url.as_str().into();
            manifest["hook_attributes"] = json!({ "url": format!("{}/webhook", url.as_str()), "active": true });
        }
        None => manifest["hook_attributes"]["active"] = false.into(),
    }
    if config.commands.merge || config.commands.rebase || config.commands.revert {
        manifest["default_permissions"]["contents"] = "write".into();
    }
    Ok(manifest)
}

/// The API is on a subdomain `api`, except on Enterprise Server, where it is under a path.
fn site_of(api: &Url) -> Url {
    let mut site = api.clone();
    if let Some(host) = api.host_str().and_then(|host| host.strip_prefix("api.")).filter(|_| api.path() == "/") {
        site.set_host(Some(host)).unwrap_or_default();
    }
    site
}
