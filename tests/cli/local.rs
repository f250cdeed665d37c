//! The commands that need no GitHub.

use crate::Shell;

const REAL: &str = "FAILED tests/test_cart.py::test_total - assert 3 == 4\n";

fn with_history() -> Shell {
    let shell = Shell::new();
    shell.write("history.jsonl", include_str!("../cases/flaky-proven.jsonl"));
    shell
}

#[test]
fn logs_are_classified_in_order_and_the_worst_sets_the_exit_code() {
    let shell = Shell::new();
    shell.write("real.log", REAL);
    shell.write("infra.log", "curl: (6) Could not resolve host: downloads.example.com\n");
    shell.write("empty.log", "");
    for (logs, code) in
        [("infra.log", 0), ("infra.log empty.log", 3), ("empty.log real.log", 1), ("real.log gone.log", 2)]
    {
        assert_eq!(shell.run(&format!("classify {logs}")).code, code, "{logs}");
    }
    let classes: Vec<_> = shell
        .run("classify --format json real.log infra.log empty.log")
        .json()
        .iter()
        .map(|it| it["class"].clone())
        .collect();
    assert_eq!(classes, ["real", "infra", "unknown"]);
    shell.run("classify gone.log").assert_says("gone.log");
    assert_eq!(shell.files(), ["empty.log", "infra.log", "real.log"]);
}

#[test]
fn a_pipe_reads_plainly_and_a_closed_one_is_no_error() {
    let shell = Shell::new();
    assert_eq!(
        shell.pipe(REAL, "classify -").out,
        format!("yours: - (1 failure)\n  line 1: {REAL}    Reproduce: pytest tests/test_cart.py::test_total\n")
    );
    shell.write("real.log", REAL);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = shell.command("classify real.log").stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(1), &b""[..]));
}

#[test]
fn a_history_goes_in_and_out_of_the_database() {
    let shell = with_history();
    let offline = shell.run("classify --history history.jsonl --pr 7 --format json");
    assert_eq!((offline.code, shell.files().len()), (0, 1));
    assert_eq!(shell.run("import history.jsonl").out, "Imported 129 records of acme/shop into triager.db.\n");
    assert_eq!(shell.run("backup copy.db").code, 0);
    shell.run("backup copy.db").assert_says("exists already");
    assert_eq!(shell.run("export --db copy.db out.jsonl.gz").code, 0);
    assert_eq!(shell.run("classify --history out.jsonl.gz --pr 7 --format json").out, offline.out);
    shell.write("evidence.jsonl", &shell.run("export --pr 7").out);
    assert_eq!(shell.run("classify --history evidence.jsonl --pr 7 --format json").out, offline.out);
    let backtest = shell.run("backtest --format json");
    assert_eq!(
        (backtest.json().len(), backtest.out),
        (5, shell.run("backtest --history history.jsonl --format json").out)
    );
    let stats = shell.run("stats --format json");
    assert_eq!(stats.json()[0]["jobs"][0]["failed"], 5);
    assert_eq!(shell.run("stats --history history.jsonl --format json").out, stats.out);
    assert!(shell.run("rules try heartbeat").out.ends_with("It matches in 5 of 5 stored logs.\n"));
    shell.run("classify --history history.jsonl --pr 8").assert_says("no head of pull request 8");
}

#[test]
fn init_writes_a_config_that_parses_and_never_overwrites_one() {
    let shell = Shell::new();
    assert_eq!(shell.run("init --repo acme/shop").code, 0);
    assert!(shell.run("rules check").out.ends_with(", 0 faults.\n"));
    shell.run("init --repo acme/shop").assert_says("triager.toml exists already");
    shell.write("triager.toml", "psot = true");
    shell.run("rules check").assert_says("triager.toml:1:1: unknown field `psot`");
}

#[test]
fn a_config_that_merely_lies_here_cannot_send_the_token_elsewhere() {
    let shell = Shell::new();
    shell.write("triager.toml", "github.api_url = 'http://127.0.0.1:1'");
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_triager"));
    let output = command
        .args(["classify", "acme/shop#1"])
        .current_dir(&shell.folder)
        .env("GITHUB_TOKEN", "secret")
        .output()
        .unwrap();
    assert!(String::from_utf8(output.stderr).unwrap().contains("pass --config triager.toml to agree"));
}

#[test]
fn every_command_has_an_example_and_completions() {
    let shell = Shell::new();
    let (help, completions) = (shell.run("--help").out, shell.run("completions bash").out);
    let listed = help.split("Commands:\n").nth(1).unwrap().lines().take_while(|line| !line.is_empty());
    let commands: Vec<&str> =
        listed.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help").collect();
    assert!(commands.len() >= 13);
    for command in commands.into_iter().chain(["rules check", "rules try"]) {
        assert!(shell.run(&format!("{command} --help")).out.contains(&format!("  triager {command}")), "{command}");
        assert!(completions.contains(command.split(' ').next().unwrap()));
    }
    assert_eq!(shell.run("--version").out, format!("triager {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn the_demo_shows_every_class_a_retry_and_a_quarantine() {
    let out = Shell::new().run("demo --once").out;
    for words in [
        "❌ Yours",
        "· infra",
        "· flaky",
        "· broken on base",
        "· waived",
        "❓ Undecided",
        "jobs running",
        "and passed",
        "is quarantined by",
        "1 breakage is open",
        "Round half to even in the pricing engine by dev-2, which edits pricing/src/round.rs",
        "Flaky test: `tests/test_checkout.py::test_concurrent_checkout`",
        "**Owners:** @acme/payments",
    ] {
        assert!(out.contains(words), "{words}");
    }
    assert!(!out.contains("all checks passed` was re-run"), "a gate has no failure of its own to come and go");
}
