//! `triager run` around real test runners. `cargo test` leaves these out; `.ci/runners` installs what they need.

use crate::run::Runner;
use crate::{NOWHERE, Ran};

struct Project {
    files: &'static [(&'static str, &'static str)],
    command: &'static str,
    /// The same, but it gives up at the first failure.
    hasty_command: &'static str,
}

/// `FAULTS` says what goes wrong. The flake fails only beside the other tests.
const PYTEST: Project = Project {
    files: &[(
        "test_shop.py",
        r#"
import os
FAULTS, ran = os.environ["FAULTS"], []

def test_cart():
    ran.append("cart")
    if "timeout" in FAULTS:
        raise TimeoutError(f"no heartbeat from {os.getpid() % 100} after 5s")
    assert "total" not in FAULTS

def test_feed():
    if "flake" in FAULTS and ran:
        raise OSError("address in use")

def test_tax():
    if "exit" in FAULTS:
        os._exit(1)
    assert not ("tax" in FAULTS and ran)
"#,
    )],
    command: "pytest -p no:cacheprovider",
    hasty_command: "pytest -p no:cacheprovider -x",
};

const CARGO: Project = Project {
    files: &[
        (
            "Cargo.toml",
            "[package]\nname = 'shop'\nedition = '2021'\n[lib]\npath = 'shop.rs'\ndoctest = false\n[workspace]\n",
        ),
        (
            "shop.rs",
            r#"
#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
    static RAN: AtomicBool = AtomicBool::new(false);
    fn has(fault: &str) -> bool { std::env::var("FAULTS").unwrap().contains(fault) }

    #[test]
    fn cart_total() {
        RAN.store(true, SeqCst);
        assert!(!has("timeout"), "no heartbeat from {} after 5s", std::process::id() % 100);
        assert!(!has("total"), "the total is wrong");
    }

    #[test]
    fn feed_poll() { assert!(!(has("flake") && RAN.load(SeqCst)), "address in use"); }

    #[test]
    fn tax_rate() {
        if has("exit") { std::process::exit(1) }
        assert!(!(has("tax") && RAN.load(SeqCst)), "the rate is wrong");
    }
}
"#,
        ),
    ],
    command: "cargo test --offline --no-fail-fast",
    hasty_command: "cargo test --offline",
};

fn walk_through(project: &Project) {
    let job = Runner::new();
    project.files.iter().for_each(|(name, text)| job.shell.write(name, text));
    let run = |flags: &str, command: &str, faults: &str| {
        let mut wrapped = job.command(&format!("{flags} -- {command}"));
        let kept = |name: &str| name == "HOME" || name == "CARGO_HOME" || name.starts_with("RUSTUP_");
        wrapped.envs(std::env::vars().filter(|(name, _)| kept(name)));
        Ran::wait_for(wrapped.envs([("FAULTS", faults), ("RUST_TEST_THREADS", "1")]).spawn().unwrap())
    };
    run("", project.command, "").assert_ends(0, "");
    let printed = |faults| {
        let ran = run("", &format!("sh -c '{} 2>&1'", project.command), faults);
        assert_ne!(ran.code, 0, "{}", ran.out);
        (ran.code, ran.out)
    };
    let (red, flake) = printed("flake");
    job.flaked(&format!("Run {}", project.command), &flake);
    let issue = job.quarantine(&printed("timeout").1);
    let daemon = job.serve();
    let server = format!("--server {}", daemon.url);

    for flags in ["", &server] {
        run(flags, project.command, "timeout").assert_ends(0, &format!("quarantined by #{issue}"));
        run(flags, project.command, "total").assert_ends(red, &format!("#{issue} quarantines another error"));
        run(flags, project.command, "timeout tax").assert_ends(red, "1 of 2 failures cannot be set aside");
        run(flags, project.hasty_command, "timeout").assert_ends(red, "the run stopped at a failure");
        assert_ne!(run(flags, project.command, "timeout exit").code, 0);
    }
    run(&format!("--server {NOWHERE}"), project.command, "timeout").assert_ends(red, "cannot reach");

    let retry = format!("{server} --retry");
    run(&server, project.command, "flake").assert_ends(red, "a proven flake");
    run(&retry, project.command, "flake timeout").assert_ends(0, "a proven flake. It passed when run again alone.");
    run(&retry, project.command, "tax").assert_ends(red, "which clears only a proven flake");

    job.sandbox.repo("acme/shop").delete_issue(issue);
    for flags in ["", &server] {
        assert_eq!(run(flags, project.command, "timeout").code, red);
    }
}

#[test]
#[ignore = "needs pytest"]
fn pytest() {
    walk_through(&PYTEST);
}

#[test]
#[ignore = "compiles a crate"]
fn cargo_test() {
    walk_through(&CARGO);
}
