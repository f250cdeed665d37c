//! What most commands start from: the settings with the flags laid over them, the credentials and the database.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};

use super::args::{Common, Format};
use super::target::Target;
use super::{checkout, output};
use crate::ci::{self, Sites};
use crate::clock::{Clock, ServerClock, SystemClock};
use crate::config::{DEFAULTS, RepoPattern, Settings, WebUrl};
use crate::derive;
use crate::github::Credentials;
use crate::http::Priority;
use crate::model::RepoName;
use crate::store::{RepoId, Store, WriterLock};
use crate::sync::{self, Connection, Repository, Sighting, SyncContext};

pub const CONFIG_FILE: &str = "triager.toml";

pub struct Setup {
    pub settings: Settings,
    pub format: Format,
    pub clock: Arc<dyn Clock>,
    pub has_config_flag: bool,
    pub has_db_flag: bool,
    /// The API's address comes from a file that merely lay in this folder, perhaps in a stranger's checkout.
    has_found_api_url: bool,
    /// The same for the server's.
    has_found_server: bool,
    /// Such a file also names other CI systems' hosts or tokens.
    ignores_ci: bool,
}

impl Setup {
    pub fn new(common: &Common) -> Result<Self> {
        let found = Some(Path::new(CONFIG_FILE)).filter(|path| common.config.is_none() && path.is_file());
        Self::with_found_file(common, found)
    }

    fn with_found_file(common: &Common, found: Option<&Path>) -> Result<Self> {
        let mut settings =
            common.config.as_deref().or(found).map_or_else(|| Settings::parse("", "the defaults"), Settings::load)?;
        let config = &mut settings.config;
        let has_found_api_url =
            found.is_some() && common.api_url.is_none() && config.github.api_url.as_str() != "https://api.github.com";
        if let Some(path) = common.config.as_deref().or(found) {
            ci::check_config(&config.ci).with_context(|| path.display().to_string())?;
        }
        let ignores_ci = found.is_some() && config.ci.extract_if(.., |entry| entry.needs_trust()).count() > 0;
        if let Some(url) = &common.api_url {
            config.github.api_url = url.parse().map_err(|why| anyhow!("--api-url: {why}"))?;
        }
        if let Some(db) = &common.db {
            config.db.clone_from(db);
        }
        if !common.repo.is_empty() {
            config.repos.clone_from(&common.repo);
        }
        let mut seen = std::collections::HashSet::new();
        config.repos.retain(|name| seen.insert(name.to_string().to_lowercase()));
        let (has_config_flag, has_db_flag) = (common.config.is_some(), common.db.is_some());
        Ok(Self {
            has_found_server: found.is_some(),
            settings,
            format: common.format,
            clock: Arc::new(ServerClock::new(Arc::new(SystemClock))),
            has_config_flag,
            has_db_flag,
            has_found_api_url,
            ignores_ci,
        })
    }

    /// The defaults and the flags alone. `api_url` stands in for a missing flag.
    pub fn without_a_file(common: &Common, api_url: Option<String>) -> Result<Self> {
        let common = Common { config: None, api_url: common.api_url.clone().or(api_url), ..common.clone() };
        Self::with_found_file(&common, None)
    }

    pub fn with_server(mut self, flag: Option<WebUrl>) -> Self {
        if flag.is_some() {
            (self.settings.config.server, self.has_found_server) = (flag, false);
        }
        self
    }

    /// A stranger's checkout must not choose who gets the password, or who gives the verdict.
    pub fn server(&self) -> Option<&WebUrl> {
        let server = self.settings.config.server.as_ref()?;
        if self.has_found_server {
            output::remark(&format!(
                "`server` in {CONFIG_FILE} is not used; pass --config {CONFIG_FILE} to agree to it."
            ));
        }
        (!self.has_found_server).then_some(server)
    }

    /// The one repository that was named, or else this checkout's.
    pub fn repo(&self) -> Option<RepoName> {
        self.settings.config.only_repo().cloned().or_else(checkout::repo)
    }

    pub fn repo_of(&self, target: &Target) -> Result<RepoName> {
        let repo = target.place().map(|place| place.repo.clone()).or_else(|| self.repo());
        repo.context("this is not a checkout of a GitHub repository; name a log, or OWNER/REPO#N")
    }

    pub fn db(&self) -> &Path {
        &self.settings.config.db
    }

    /// The repositories that were named, or else this checkout's.
    pub fn repos(&self) -> Result<Vec<RepoPattern>> {
        let named = &self.settings.config.repos;
        if named.is_empty() {
            return Ok(vec![
                checkout::repo()
                    .map(RepoPattern::Named)
                    .context("no repository is named; pass --repo OWNER/REPO, or set `repos` in the config")?,
            ]);
        }
        Ok(named.clone())
    }

    /// How to reach GitHub, if a secret may be sent there.
    pub fn github(&self) -> Result<&crate::config::GitHub> {
        let github = &self.settings.config.github;
        if self.has_found_api_url {
            bail!(
                "{CONFIG_FILE} would send the token to {}; pass --config {CONFIG_FILE} to agree",
                github.api_url.as_str()
            );
        }
        Ok(github)
    }

    pub fn credentials(&self) -> Result<Credentials> {
        let github = self.github()?;
        match (github.app_id, &github.private_key) {
            (Some(id), Some(path)) => {
                let pem = std::fs::read(path).map_err(anyhow::Error::from);
                pem.and_then(|pem| Credentials::app(id, &pem))
                    .with_context(|| format!("cannot use the App's key {}", path.display()))
            }
            (None, None) => {
                let token = secret("GITHUB_TOKEN")
                    .or_else(|| secret("GH_TOKEN"))
                    .or_else(|| checkout::gh_token(&github.api_url.0));
                Credentials::token(
                    &token.context("there is no GitHub token; set GITHUB_TOKEN or GH_TOKEN, or run `gh auth login`")?,
                )
            }
            _ => bail!("`app_id` and `private_key` must be set together"),
        }
    }

    /// Fills in the repositories, and opens the database for writing. Nothing is created until the credentials are
    /// known to exist.
    pub fn connect(&mut self) -> Result<(Connection, WriterLock)> {
        self.settings.config.repos = self.repos()?;
        let credentials = self.credentials()?;
        let lock = WriterLock::take(self.db())?;
        Ok((self.connect_to(Store::open(self.db())?, credentials)?, lock))
    }

    pub fn connect_to(&self, store: Store, credentials: Credentials) -> Result<Connection> {
        if self.ignores_ci {
            output::remark(&format!(
                "The hosts and tokens under [[ci]] are ignored; pass --config {CONFIG_FILE} to use them."
            ));
        }
        let sites = Sites::new(&self.settings.config, secret, &self.clock)?;
        Ok(Connection::new(store, &self.settings.config.github, credentials, self.clock.clone())?.with_sites(sites))
    }

    /// For one command's look at a repository, which somebody is waiting for.
    pub async fn sync_context(&self, connection: &Connection, name: &RepoName) -> Result<SyncContext> {
        let c = SyncContext::open(&Repository::new(connection, name, &self.settings), Priority::Urgent).await?;
        sync::rescan(&c).await.map(|()| c)
    }

    /// A copy of the database that vanishes, or an empty one if there is none.
    pub fn copy_of_store(&self) -> Result<Store> {
        if self.db().is_file() { Store::open_read_only(self.db())?.scratch_copy() } else { Store::scratch() }
    }

    /// The database, the one repository in it that a command is about, and that repository's settings.
    pub fn read_repo(&self) -> Result<(Store, RepoId, Settings)> {
        let store = Store::open_read_only(self.db())?;
        let id = self.repo_in(&store)?;
        self.under_own_rules(store, id)
    }

    /// The same for a named repository; nothing if there is no database, or it does not hold that one.
    pub fn read_stored(&self, name: &RepoName) -> Result<Option<(Store, RepoId, Settings)>> {
        let Some(store) = self.db().is_file().then(|| Store::open_read_only(self.db())).transpose()? else {
            return Ok(None);
        };
        store.repos().find(name)?.map(|id| self.under_own_rules(store, id)).transpose()
    }

    /// The file is never changed: if the repository was scanned under other rules, a copy is scanned again.
    fn under_own_rules(&self, store: Store, id: RepoId) -> Result<(Store, RepoId, Settings)> {
        let settings = self.settings.for_names(&store.repos().names(id)?);
        if !store.scans().any_by_other_scanner(id, derive::scanner_hash(&settings.scanner))? {
            return Ok((store, id, settings));
        }
        output::remark(&format!(
            "{} was read with other rules, so a copy of it is being scanned again.",
            self.db().display()
        ));
        let copy = store.scratch_copy()?;
        derive::update_repo(&copy, id, &settings.scanner)?;
        Ok((copy, id, settings))
    }

    /// The one repository of a database that a command is about.
    pub fn repo_in(&self, store: &Store) -> Result<RepoId> {
        let (stored, db) = (store.repos().all()?, self.db().display());
        let find = |name: &RepoName| store.repos().find(name).ok().flatten();
        let names = stored.iter().map(|(_, repo)| repo.name.as_str()).collect::<Vec<_>>().join(", ");
        match (self.settings.config.only_repo(), &stored[..]) {
            (_, []) => bail!("{db} holds no repository yet"),
            (Some(named), _) => find(named).with_context(|| format!("{db} does not hold {named}, only {names}")),
            (_, [(only, _)]) => Ok(*only),
            _ => checkout::repo()
                .and_then(|name| find(&name))
                .with_context(|| format!("{db} holds {names}; choose one with --repo")),
        }
    }
}

/// An environment variable, unless it is empty.
pub fn secret(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

pub fn runtime() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?)
}

/// The other CI systems that report to the repositories, each with the lines that would configure it.
fn unconfigured_systems(common: &Common) -> Result<Vec<(&'static str, String)>> {
    const PATIENCE: std::time::Duration = std::time::Duration::from_secs(10);
    let (setup, mut found) = (Setup::new(common)?, Vec::new());
    let connection = setup.connect_to(Store::scratch()?, setup.credentials()?)?;
    let survey = async {
        for name in setup.repos()?.iter().filter_map(RepoPattern::named) {
            for sighting in sync::survey_ci(&setup.sync_context(&connection, name).await?).await? {
                let Sighting::Unconfigured { title, lines } = sighting else { continue };
                found.extend(Some((title, lines)).filter(|new| !found.contains(new)));
            }
        }
        anyhow::Ok(())
    };
    runtime()?.block_on(async { tokio::time::timeout(PATIENCE, survey).await })??;
    Ok(found)
}

/// Writes the defaults as comments, so that later versions' defaults still apply.
pub fn init(common: &Common) -> Result<()> {
    let repos = if common.repo.is_empty() {
        checkout::repo().map(RepoPattern::Named).into_iter().collect()
    } else {
        common.repo.clone()
    };
    let names = repos.iter().map(|name| format!("\"{name}\"")).collect::<Vec<_>>().join(", ");
    anyhow::ensure!(!names.is_empty(), "this is not a checkout of a GitHub repository; pass --repo OWNER/REPO");
    let mut text = "# triager's config. Every key shows its default; take away the # to change one.\n".to_owned();
    for line in DEFAULTS.lines().skip(2) {
        text += &match (line, &common.api_url) {
            ("repos = []", _) => format!("repos = [{names}]\n"),
            (_, Some(url)) if line.starts_with("api_url") => format!("api_url = {}\n", toml::Value::from(url.as_str())),
            _ if line.is_empty() || line.starts_with(['#', '[']) => format!("{line}\n"),
            _ => format!("# {line}\n"),
        };
    }
    let path = common.config.clone().unwrap_or_else(|| PathBuf::from(CONFIG_FILE));
    anyhow::ensure!(!path.exists(), "{} exists already, and is left as it is", path.display());
    Settings::parse(&text, &path.display().to_string())?;
    let written = std::fs::File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.with_context(|| format!("cannot create {}", path.display()))?;
    // The file is written either way, and `doctor` says why GitHub could not be asked.
    let unconfigured = unconfigured_systems(common).unwrap_or_default();
    for (title, lines) in &unconfigured {
        output::print(&format!(
            "{title} reports here too. To read its logs, check these lines and add them:\n\n{lines}\n"
        ))?;
    }
    let flag = if common.config.is_some() || common.api_url.is_some() || !unconfigured.is_empty() {
        format!(" --config {}", path.display())
    } else {
        String::new()
    };
    output::print(&format!(
        "Wrote {}. Next: `triager doctor{flag}`, then `triager sync{flag}` for a dry run.\n",
        path.display()
    ))
}
