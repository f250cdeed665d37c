//! The commands: thin entry points. Results go to standard output; progress and warnings to standard error.

mod args;
mod branch;
mod checkout;
mod classify;
mod daemon;
mod demo;
mod doctor;
mod files;
mod flakes;
mod live;
mod mcp;
mod output;
mod register;
mod rules;
mod run;
mod server;
mod setup;
mod stats;
mod target;
mod verdict;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use self::args::{Cli, CliCommand, Rules};
use self::setup::Setup;

/// The command itself failed.
const FAILED: u8 = 2;

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    output::start_logging();
    ExitCode::from(run(cli).unwrap_or_else(|error| {
        if output::is_closed_pipe(&error) {
            return 0;
        }
        output::complain(&error);
        FAILED
    }))
}

fn run(Cli { command, common }: Cli) -> Result<u8> {
    let setup = || Setup::new(&common);
    match command {
        CliCommand::Classify { history: Some(file), branch: Some(name), .. } => {
            return branch::offline(setup()?, &file, &name);
        }
        CliCommand::Classify { branch: Some(name), .. } => return branch::live(&setup()?, &name),
        CliCommand::Classify { history: Some(file), pr: Some(pr), .. } => {
            return classify::offline(setup()?, &file, pr);
        }
        CliCommand::Classify { inputs, pr, baseline, watch, server, .. } => {
            let inputs = pr.map_or(inputs, |pr| vec![format!("#{pr}").into()]);
            return classify::inputs(&setup()?.with_server(server), &inputs, baseline.as_deref(), &watch);
        }
        // Windows has codes beyond a byte.
        CliCommand::Run(flags) => std::process::exit(run::run(&common, &flags)),
        CliCommand::Mcp { server } => mcp::mcp(setup()?.with_server(server))?,
        CliCommand::Sync(cycle) => return daemon::sync(setup()?, &cycle),
        CliCommand::Doctor => return doctor::doctor(&common),
        CliCommand::Rules(Rules::Check) => return rules::check(&setup()?),
        CliCommand::Rules(Rules::Try { pattern }) => rules::try_pattern(&setup()?, &pattern)?,
        CliCommand::Demo { once, listen } => demo::demo(common.format, once, listen)?,
        CliCommand::Serve { cycle, listen } => daemon::serve(setup()?, &cycle, listen)?,
        CliCommand::Backfill { days } => daemon::backfill(setup()?, days)?,
        CliCommand::Backtest { history, summary } => files::backtest(setup()?, history.as_deref(), summary)?,
        CliCommand::Stats { history, weeks, limit } => stats::stats(setup()?, history.as_deref(), weeks, limit)?,
        CliCommand::Flakes { limit } => flakes::flakes(&setup()?, limit)?,
        CliCommand::Export { file, pr } => files::export(&setup()?, file.as_deref(), pr)?,
        CliCommand::Import { file } => files::import(&setup()?, &file)?,
        CliCommand::Backup { file } => files::backup(&setup()?, &file)?,
        CliCommand::RegisterApp(app) => register::register(&setup()?, &app)?,
        CliCommand::Init => setup::init(&common)?,
        CliCommand::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "triager", &mut script);
            output::print(&String::from_utf8_lossy(&script))?;
        }
    }
    Ok(0)
}
