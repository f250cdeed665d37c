//! The command line. Every name here is a promise to the scripts that use it.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::config::{NonZeroSpan, RepoPattern, WebUrl};

/// Tells the author of a pull request which CI failures are theirs.
#[derive(Parser)]
#[command(
    name = "triager",
    version,
    after_help = "Examples:\n  triager demo\n  triager classify build.log\n  triager sync --repo OWNER/REPO\n\nThe token comes from GITHUB_TOKEN or GH_TOKEN, or else from `gh auth token`."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: CliCommand,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// The config file [default: triager.toml, if there is one]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The SQLite file [default: triager.db]
    #[arg(long, global = true, value_name = "FILE")]
    pub db: Option<PathBuf>,
    /// The repository; repeat it for several, or give a pattern like 'OWNER/*'
    #[arg(long, global = true, value_name = "OWNER/REPO")]
    pub repo: Vec<RepoPattern>,
    /// GitHub's API [default: https://api.github.com]
    #[arg(long, global = true, value_name = "URL")]
    pub api_url: Option<String>,
    /// How results are printed
    #[arg(long, global = true, value_enum, default_value_t = Format::Text)]
    pub format: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Text,
    Json,
    Markdown,
}

#[derive(Subcommand)]
pub enum CliCommand {
    /// Run the real daemon against a simulated GitHub, with no token or network
    #[command(after_help = "Example:\n  triager demo --once")]
    Demo {
        /// Print the comments and exit
        #[arg(long)]
        once: bool,
        /// Where to serve the pages [default: a free port on loopback]
        #[arg(long, value_name = "ADDRESS")]
        listen: Option<SocketAddr>,
    },
    /// Say whose fault the failures in logs, or on a pull request, are
    #[command(
        after_help = "Examples:\n  triager classify                  the pull request of the branch checked out here\n  triager classify 123              a pull request of this checkout's repository\n  triager classify OWNER/REPO#123\n  triager classify --watch          wait for CI to end\n  triager classify --branch main    who broke it\n  triager classify build.log reports/\n  cargo test 2>&1 | triager classify -\n\nExit codes: 0 passed or all excused, 1 real, 2 the command itself failed, 3 undecided or pending."
    )]
    Classify {
        /// Logs or JUnit reports (files, .gz, .zip, folders, or - for standard input), or pull requests (N,
        /// OWNER/REPO#N, or the URL of one, of a run or of a job)
        #[arg(value_name = "INPUT", conflicts_with = "history")]
        inputs: Vec<PathBuf>,
        /// A passing log of the same job. Lines that it has too are not the cause
        #[arg(long, value_name = "FILE", requires = "inputs", conflicts_with_all = ["history", "pr"])]
        baseline: Option<PathBuf>,
        /// Judge offline, from a history file
        #[arg(long, value_name = "FILE", requires = "subject")]
        history: Option<PathBuf>,
        /// The pull request
        #[arg(long, value_name = "N", conflicts_with = "inputs", group = "subject")]
        pr: Option<u32>,
        /// List a branch's breakages, with the commits that may have caused each
        #[arg(long, value_name = "NAME", conflicts_with = "inputs", group = "subject")]
        branch: Option<String>,
        #[command(flatten)]
        watch: WatchArgs,
        /// Ask the team's running triager, which has more history, instead of GitHub
        #[arg(long, value_name = "URL", conflicts_with_all = ["history", "branch"])]
        server: Option<WebUrl>,
    },
    /// Run a check inside CI, and exit 0 if it passes or fails only in waived or quarantined ways
    #[command(
        after_help = "Examples:\n  triager run -- pytest\n  triager run --server https://triager.example.com --retry -- go test ./...\n\nWithout --server it reads the issues with GITHUB_TOKEN, and the config from the default branch, never from the checkout.\nExit codes: 0 if every failure is set aside and the run is proven complete, otherwise the command's own."
    )]
    Run(RunArgs),
    /// Serve read-only tools to a coding agent, over MCP on standard input and output
    #[command(after_help = "Examples:\n  triager mcp\n  triager mcp --server https://triager.example.com")]
    Mcp {
        /// Ask the team's running triager, which has more history, instead of GitHub
        #[arg(long, value_name = "URL")]
        server: Option<WebUrl>,
    },
    /// Run one cycle and exit, for cron or a scheduled workflow
    #[command(
        after_help = "Example:\n  triager sync --repo OWNER/REPO --post\n\nExit codes: 0 every active pull request was served, 2 otherwise."
    )]
    Sync(Cycle),
    /// Run the daemon: cycles, web pages and webhooks
    #[command(after_help = "Example:\n  triager serve --repo OWNER/REPO --post --interval 5m")]
    Serve {
        #[command(flatten)]
        cycle: Cycle,
        /// Where to serve pages and webhooks [default: 127.0.0.1:8080]
        #[arg(long, value_name = "ADDRESS")]
        listen: Option<SocketAddr>,
    },
    /// Fetch a repository's past. It can be stopped, and goes on where it was
    #[command(after_help = "Example:\n  triager backfill --repo OWNER/REPO --days 30")]
    Backfill {
        /// How far back to go. GitHub keeps runs for 90 days at most
        #[arg(long, value_name = "N", default_value_t = 90, value_parser = clap::value_parser!(u16).range(1..))]
        days: u16,
    },
    /// Replay the database or a history file, and show how often the verdicts were right
    #[command(after_help = "Example:\n  triager backtest --history history.jsonl.gz")]
    Backtest {
        /// Replay this file instead of the database
        #[arg(long, value_name = "FILE")]
        history: Option<PathBuf>,
        /// Print the figures as one JSON object
        #[arg(long)]
        summary: bool,
    },
    /// Show what CI costs and how that changes, by week and by job
    #[command(
        after_help = "Examples:\n  triager stats --weeks 12\n  triager stats --history history.jsonl.gz --format json"
    )]
    Stats {
        /// Read this file instead of the database
        #[arg(long, value_name = "FILE")]
        history: Option<PathBuf>,
        /// Only the latest N weeks [default: all on record]
        #[arg(long, value_name = "N")]
        weeks: Option<std::num::NonZeroUsize>,
        /// How many jobs to list. JSON has them all
        #[arg(long, value_name = "N", default_value = "20")]
        limit: std::num::NonZeroUsize,
    },
    /// List the flakes worth fixing, by pull requests hurt and CI time lost recently
    #[command(
        after_help = "Examples:\n  triager flakes --limit 5\n  triager flakes --format markdown   with the text of an issue for each"
    )]
    Flakes {
        /// How many to list
        #[arg(long, value_name = "N", default_value = "20")]
        limit: std::num::NonZeroUsize,
    },
    /// Write the database as a history file
    #[command(after_help = "Examples:\n  triager export history.jsonl.gz\n  triager export --pr 123 > evidence.jsonl")]
    Export {
        /// The file, gzipped if it ends in .gz [default: standard output]
        file: Option<PathBuf>,
        /// Only what this pull request's verdict rests on
        #[arg(long, value_name = "N")]
        pr: Option<u32>,
    },
    /// Add a history file to the database
    #[command(after_help = "Example:\n  triager import history.jsonl.gz")]
    Import {
        /// The file, or - for standard input
        file: PathBuf,
    },
    /// Copy the database, even while the daemon runs
    #[command(after_help = "Example:\n  triager backup triager-backup.db")]
    Backup {
        /// The copy, which must not exist yet
        file: PathBuf,
    },
    /// Check the log rules, or try out a pattern
    #[command(
        subcommand,
        after_help = "Examples:\n  triager rules check\n  triager rules try 'license server .* unreachable'"
    )]
    Rules(Rules),
    /// Write a commented config file for this repository
    #[command(after_help = "Example:\n  triager init --repo OWNER/REPO")]
    Init,
    /// Register a GitHub App for triager, and save its key and webhook secret
    #[command(after_help = "Example:\n  triager register-app --org OWNER --public-url https://triager.example.com")]
    RegisterApp(AppArgs),
    /// Check the config, rules, database, token, permissions and quota
    #[command(
        after_help = "Example:\n  triager doctor --repo OWNER/REPO\n\nExit codes: 0 nothing is wrong, 1 something is."
    )]
    Doctor,
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  triager completions bash > ~/.local/share/bash-completion/completions/triager")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct RunArgs {
    /// Ask the team's running triager, which also knows the proven flakes and what a passing run does
    #[arg(long, value_name = "URL")]
    pub server: Option<String>,
    /// Run each failed test again alone. A pass clears one that the server knows as a proven flake
    #[arg(long)]
    pub retry: bool,
    /// The job's name, for waivers of some jobs only [default: as GitHub Actions has it]
    #[arg(long, value_name = "NAME")]
    pub job: Option<String>,
    /// The pull request under test [default: as GitHub Actions has it]
    #[arg(long, value_name = "N")]
    pub pr: Option<u32>,
    /// The branch under test, where there is no pull request
    #[arg(long, value_name = "NAME", conflicts_with = "pr")]
    pub branch: Option<String>,
    /// The program and its arguments. No shell reads them
    #[arg(value_name = "COMMAND", required = true, last = true)]
    pub command: Vec<std::ffi::OsString>,
}

#[derive(Args)]
pub struct WatchArgs {
    /// Follow the pull request, and its new pushes, until no job is pending
    #[arg(long, conflicts_with_all = ["history", "branch"])]
    pub watch: bool,
    /// Stop watching at the first failure that is yours
    #[arg(long, requires = "watch")]
    pub fail_fast: bool,
    /// The time between looks [default: 30s]
    #[arg(long, value_name = "TIME", requires = "watch")]
    pub interval: Option<NonZeroSpan>,
    /// Stop watching after this long, with exit code 3, or 1 if a failure is already known to be yours
    #[arg(long, value_name = "TIME", requires = "watch")]
    pub timeout: Option<NonZeroSpan>,
}

#[derive(Args)]
pub struct Cycle {
    /// Write to GitHub. Without it, show what would be written
    #[arg(long)]
    pub post: bool,
    /// The time between cycles, which every comment states [default: 15m]
    #[arg(long, value_name = "TIME")]
    pub interval: Option<NonZeroSpan>,
}

#[derive(Args)]
pub struct AppArgs {
    /// The organisation that is to own it [default: your own account]
    #[arg(long, value_name = "OWNER")]
    pub org: Option<String>,
    /// Where GitHub reaches the daemon [default: web.public_url; without one, webhooks stay off]
    #[arg(long, value_name = "URL")]
    pub public_url: Option<WebUrl>,
    /// Where to wait for your browser
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0")]
    pub listen: SocketAddr,
    /// Finish a registration begun elsewhere, with the code from the address that GitHub sent the browser to
    #[arg(long, value_name = "CODE")]
    pub code: Option<String>,
}

#[derive(Subcommand)]
pub enum Rules {
    /// Run every rule on its own examples
    #[command(
        after_help = "Example:\n  triager rules check --config triager.toml\n\nExit codes: 0 all hold, 1 some do not."
    )]
    Check,
    /// Show what a pattern would have matched in the stored logs
    #[command(after_help = "Example:\n  triager rules try 'license server .* unreachable'")]
    Try { pattern: String },
}
