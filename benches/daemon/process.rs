//! Runs the binary in a folder of its own, and reads what that cost from `/proc`.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::history::REPO;
use triager_sandbox::PERSONAL_TOKEN;

pub const WEBHOOK_SECRET: &str = "benchmark";
const TICKS_PER_SECOND: f64 = 100.0;

pub struct Triager {
    folder: tempfile::TempDir,
    api_url: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    /// The limits that GitHub asks for.
    Default,
    /// Without them, where waiting would only make the benchmark longer.
    Unpaced,
}

pub struct Cost {
    pub wall: Duration,
    cpu_seconds: f64,
    peak_megabytes: u64,
}

impl std::fmt::Display for Cost {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.2} s CPU, {:.1} s in all, {} MB", self.cpu_seconds, self.wall.as_secs_f64(), self.peak_megabytes)
    }
}

pub struct Daemon {
    child: Child,
    pub url: String,
    pub cycle_ended: mpsc::Receiver<()>,
}

impl Daemon {
    pub fn peak_megabytes(&self) -> u64 {
        peak_megabytes(&self.child).unwrap_or(0)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn peak_megabytes(child: &Child) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).ok()?;
    let kilobytes: u64 =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim().strip_suffix(" kB")?.parse().ok()?;
    Some(kilobytes / 1024)
}

/// Of all the children that have ended.
fn children_cpu_seconds() -> Result<f64> {
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    Ok(fields.skip(13).take(2).filter_map(|ticks| ticks.parse::<f64>().ok()).sum::<f64>() / TICKS_PER_SECOND)
}

impl Triager {
    pub fn new(api_url: &str, pace: Pace) -> Result<Self> {
        let triager = Self { folder: tempfile::tempdir()?, api_url: api_url.to_owned() };
        triager.set_pace(pace).map(|()| triager)
    }

    pub fn set_pace(&self, pace: Pace) -> Result<()> {
        let mut config = format!("repos = [\"{REPO}\"]\npost = true\n");
        if pace == Pace::Unpaced {
            config += "github.write_gap = \"0s\"\n";
            config += "github.requests_per_minute = 1000000\ngithub.server_time_per_minute = '1d'\n";
        }
        Ok(std::fs::write(self.path("triager.toml"), config)?)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(std::env::var_os("TRIAGER_BIN").unwrap_or(env!("CARGO_BIN_EXE_triager").into()));
        command
            .args(arguments)
            .args(["--api-url", &self.api_url, "--config", "triager.toml"])
            .current_dir(self.folder.path())
            .stdout(Stdio::null());
        command.env("GITHUB_TOKEN", PERSONAL_TOKEN).env("TRIAGER_WEBHOOK_SECRET", WEBHOOK_SECRET);
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Result<Cost> {
        let (started, cpu_before) = (Instant::now(), children_cpu_seconds()?);
        let (mut child, mut peak) = (self.command(arguments).spawn()?, 0);
        let status = loop {
            peak = peak_megabytes(&child).unwrap_or(peak);
            match child.try_wait()? {
                Some(status) => break status,
                None => std::thread::sleep(Duration::from_millis(5)),
            }
        };
        // `classify` tells its verdict by its exit code.
        let has_worked = status.success() || (arguments[0] == "classify" && status.code() != Some(2));
        ensure!(has_worked, "triager {arguments:?} ended with {status}");
        Ok(Cost { wall: started.elapsed(), cpu_seconds: children_cpu_seconds()? - cpu_before, peak_megabytes: peak })
    }

    pub fn serve(&self) -> Result<Daemon> {
        self.serve_with(&[])
    }

    pub fn serve_with(&self, flags: &[&str]) -> Result<Daemon> {
        let mut child =
            self.command(&["serve", "--listen", "127.0.0.1:0"]).args(flags).stderr(Stdio::piped()).spawn()?;
        let mut lines = BufReader::new(child.stderr.take().context("no log")?).lines().map_while(Result::ok);
        let (ended, cycle_ended) = mpsc::channel();
        let mut daemon = Daemon { child, url: String::new(), cycle_ended };
        let address = |line: String| line.split(' ').find(|word| word.starts_with("http://")).map(str::to_owned);
        daemon.url = lines.find_map(address).context("the daemon did not start")?;
        let read = move |line: String| match line.contains("cycle ended") {
            true => ended.send(()).unwrap_or_default(),
            false => eprintln!("{line}"),
        };
        std::thread::spawn(move || lines.for_each(read));
        Ok(daemon)
    }

    pub fn bytes_per_job(&self) -> Result<i64> {
        let db = rusqlite::Connection::open(self.path("triager.db"))?;
        let sql =
            "SELECT (SELECT sum(pgsize) FROM dbstat('main', 1) WHERE name != 'logs') / (SELECT count(*) FROM jobs)";
        Ok(db.query_row(sql, [], |row| row.get(0))?)
    }
}
