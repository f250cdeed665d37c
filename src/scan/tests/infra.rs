//! What is the infrastructure's fault, and what only looks like it.

use super::{EXIT, NO_DNS, TEST_FAILED, is_infra, kinds, scan, step};
use crate::model::FailureKind::{Generic, Guess, Infra, Test};

#[test]
fn an_infrastructure_error_takes_its_consequences_with_it() {
    let outputs = [
        "WARNING: Retrying (Retry(total=1)) after connection broken by 'Temporary failure in name resolution'\n\
         WARNING: Retrying (Retry(total=0)) after connection broken by 'Temporary failure in name resolution'\n\
         ERROR: Could not find a version that satisfies the requirement menu==1 (from versions: none)\n\
         ERROR: No matching distribution found for menu==1",
        "npm error code ECONNRESET\nnpm error network aborted\nnpm error A complete log of this run can be found in: a",
        "npm error code ENOTFOUND\nnpm error syscall getaddrinfo\nnpm error errno ENOTFOUND\n\
         npm error network request to https://registry.example.com/menu failed, reason: getaddrinfo ENOTFOUND registry.example.com\n\
         npm error network This is a problem related to network connectivity.\nnpm error network 'proxy' config is set properly.",
        "error An unexpected error occurred: \"https://registry.example.com/menu: getaddrinfo EAI_AGAIN registry.example.com\".",
        "Err:1 http://mirror.example.com stable InRelease\n  Temporary failure resolving 'mirror.example.com'\nE: Unable to locate package menu",
        "go: example.com/tax@v1.0.0: Get \"https://proxy.example.com/a\": dial tcp: lookup proxy.example.com: no such host",
        "npm error code E503\nnpm error 503 Service Unavailable - GET https://registry.example.com/menu",
        "warning: spurious network error (1 tries remaining): [28] Timeout was reached\n\
         error: failed to get `menu` as a dependency of package `shop`\n\nCaused by:\n  download of config.json failed\n\n\
         Caused by:\n  [6] Couldn't resolve host name (Could not resolve host: index.example.com)",
        "[ERROR] Failed to execute goal on project shop: Could not transfer artifact a:b:pom:1 from/to central \
         (https://repo.example.com): status code: 502, reason phrase: Bad Gateway (502)",
        "* What went wrong:\nExecution failed for task ':compileJava'.\n> Could not resolve all files for configuration.\n\
         > Could not GET 'https://repo.example.com/a.pom'. Received status code 503 from server: Service Unavailable",
        "go: example.com/tax@v1.0.0: Get \"https://proxy.example.com/tax.mod\": dial tcp 203.0.113.9:443: i/o timeout",
        "E: Failed to fetch http://mirror.example.com/a.deb  Hash Sum mismatch\nE: Unable to fetch some archives",
        "docker: Error response from daemon: toomanyrequests: slow down.\nSee 'docker run --help'.",
        "ERROR: failed to solve: shop:1: failed to resolve source metadata: unexpected status from HEAD request to \
         https://registry.example.com/v2/shop: 503 Service Unavailable",
        "error: failed to write to `a.rlib`: No space left on device (os error 28)\n\
         error: could not compile `menu` (lib) due to 1 previous error",
        "src/a.c:9:1: fatal error: error writing to /tmp/a.s: No space left on device\nmake: *** [all] Error 1",
        "fatal: unable to access 'https://git.example.com/a/': The requested URL returned error: 502",
        "curl: (35) Recv failure: Connection reset by peer\ngzip: stdin: unexpected end of file\ntar: Error is not recoverable: exiting now",
        "socket.gaierror: [Errno -3] Temporary failure in name resolution\n\nDuring handling of the above exception, another exception occurred:\n\
         urllib.error.URLError: <urlopen error [Errno -3] Temporary failure in name resolution>",
    ];
    let missed: Vec<_> = outputs.iter().filter(|output| !is_infra(&scan(step("install", &[output, EXIT])))).collect();
    assert!(missed.is_empty(), "{missed:#?}");
}

#[test]
fn code_that_mentions_the_network_is_code() {
    let outputs = [
        "curl: (7) Failed to connect to localhost port 8080: Connection refused",
        "Error: getaddrinfo ENOTFOUND postgres",
        "FAILED t.py::test_up - ConnectionError: HTTPConnectionPool(host='127.0.0.1', port=80): Read timed out.",
        "FAILED t.py::test_timeout - AssertionError: expected 'https://a.example.com: Connection reset' to be handled",
        "FAILED t.py::test_disk - OSError: [Errno 28] No space left on device",
        "ERROR: Could not find a version that satisfies the requirement menu==9 (from versions: 1.0)",
        "npm error code ETARGET\nnpm error notarget No matching version found for menu@9.",
        "curl: (22) The requested URL returned error: 404",
        "E: Failed to fetch https://files.example.com/a.deb  403  Forbidden",
        "Error response from daemon: manifest for shop:9 not found: manifest unknown",
        "src/a.c:4:9: error: expected ';' before \"Could not resolve host\"",
        "src/a.c:4:9: error: use of undeclared identifier 'ETIMEDOUT' in fetch\n    4 | puts(\"No space left on device\");",
        &format!("{NO_DNS}\nRetrying in 5 seconds\nDownloaded it"),
        &format!("{NO_DNS}\n{}", "working\n".repeat(50)),
        &format!(
            "ERROR: Error fetching remote repo 'origin'\n{}Retrying after 10 seconds",
            "\tat a.B.c(B.java:1)\n".repeat(20)
        ),
        &format!("{NO_DNS}\nKeyError: 'tax'"),
        &format!("{NO_DNS}\nError: the menu has no prices"),
        &format!("{NO_DNS}\nExecution failed for task ':spotlessCheck'.\n> The following files had format violations"),
        &format!("{NO_DNS}\n3 tests failed"),
    ];
    let excused: Vec<_> = outputs.iter().filter(|output| is_infra(&scan(step("check", &[output, EXIT])))).collect();
    assert!(excused.is_empty(), "{excused:#?}");
}

#[test]
fn a_test_that_could_not_reach_an_outside_host_is_infra_and_its_neighbour_is_not() {
    let offline = "FAILED t.py::test_rates - ConnectionError: HTTPSConnectionPool(host='rates.example.com', port=443): \
        Temporary failure in name resolution";
    let found = scan([offline, TEST_FAILED].join("\n"));
    assert_eq!(kinds(&found), [Test, Infra]);
    assert_eq!(found.failures[1].test.as_deref(), Some("t.py::test_rates"));
    assert_eq!(kinds(&scan([TEST_FAILED, NO_DNS].join("\n"))), [Test, Infra]);
}

#[test]
fn an_error_that_names_no_host_is_judged_by_the_script() {
    let found = |script| is_infra(&scan(step(script, &["curl: (22) The requested URL returned error: 503", EXIT])));
    assert!(found("curl -f https://files.example.com/a"));
    assert!(!found("curl -f http://localhost:8080/health"));
}

#[test]
fn annotations_tell_a_lost_runner_from_a_cancellation() {
    for (annotation, kind) in [
        ("The self-hosted runner: big-1 lost communication with the server. Verify the machine is running.", Infra),
        ("The job was not acquired by Runner of type hosted even after multiple attempts", Infra),
        ("The job was not started because your account is locked due to a billing issue.", Infra),
        ("The runner has received a shutdown signal.\nThe operation was canceled.", Infra),
        ("The strategy configuration was canceled because \"unit.mac\" failed", Generic),
        ("Canceling since a higher priority waiting request for 'ci-7' exists", Generic),
        ("The job running on runner big-1 has exceeded the maximum execution time of 30 minutes.", Generic),
        ("Process completed with exit code 1.", Generic),
    ] {
        let found = scan(annotation);
        assert_eq!((kinds(&found), found.incomplete), (vec![kind], false), "{annotation}");
    }
}

#[test]
fn a_step_that_only_calls_on_a_service_is_blamed_only_for_a_wrong_request() {
    let action =
        |name: &str, error: &str| kinds(&scan(format!("##[group]Run {name}\nwith:\n##[endgroup]\n##[error]{error}")));
    assert_eq!(action("acme/setup-kettle@v1", "The stream stalled"), [Infra]);
    assert_eq!(action("acme/setup-kettle@v1", "The archive is odd"), [Generic]);
    assert_eq!(action("acme/setup-kettle@v1", "Version 99 was not found"), [Guess]);
    assert_eq!(action("acme/check-kettle@v1", "The stream stalled"), [Guess]);
    assert_eq!(kinds(&scan(step("brew install kettle && make", &["Error: the stream stalled", EXIT]))), [Guess]);
}

#[test]
fn a_network_error_that_the_step_got_past_excuses_nothing() {
    let ending = |rows: &[&str]| scan(step("./ci.sh", &[&[NO_DNS], rows, &[EXIT]].concat()));
    assert!(is_infra(&ending(&["Removing the partial file", "Error: the package could not be installed"])));
    for last in ["Error: the package has no manifest", "Build failed: 2 unclosed tags", "schema.json is out of date"] {
        assert!(!is_infra(&ending(&["Using the bundled copy", "Generating pages", last])), "{last}");
    }
    assert!(is_infra(&ending(&["Running the second try", NO_DNS])));
}
