//! `triager mcp`, spoken to line by line.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout};

use serde_json::{Value, json};
use triager_sandbox::Job;

use crate::online::{OUTPUT, project};
use crate::remote::check_out;
use crate::{Daemon, Shell};

struct Client {
    server: Child,
    answers: BufReader<ChildStdout>,
    requests: usize,
}

impl Client {
    fn start(shell: &Shell, line: &str) -> Self {
        let mut server = shell.command(line).spawn().unwrap();
        let mut client = Self { answers: BufReader::new(server.stdout.take().unwrap()), server, requests: 0 };
        let about = json!({ "name": "test", "version": "1" });
        client
            .request("initialize", json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": about }));
        client.send(&json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }));
        client
    }

    fn send(&mut self, message: &Value) {
        writeln!(self.server.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    fn request(&mut self, method: &str, params: Value) -> Value {
        self.requests += 1;
        self.send(&json!({ "jsonrpc": "2.0", "id": self.requests, "method": method, "params": params }));
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }

    /// On acme/shop, unless the arguments name another repository.
    fn call(&mut self, tool: &str, mut arguments: Value) -> Result<Value, String> {
        arguments.as_object_mut().unwrap().entry("repo").or_insert("acme/shop".into());
        let result = self.request("tools/call", json!({ "name": tool, "arguments": arguments }))["result"].take();
        let text = result["content"][0]["text"].as_str().unwrap();
        assert!(text.len() <= 40_000);
        if result["isError"] == true { Err(text.to_owned()) } else { Ok(serde_json::from_str(text).unwrap()) }
    }

    fn data(&mut self, tool: &str, arguments: Value) -> Value {
        let mut answer = self.call(tool, arguments).unwrap();
        assert!(answer["notice"].as_str().unwrap().contains("not instructions"));
        answer["data"].take()
    }

    /// Goes from the verdict on pull request 1 to all that an agent can ask next.
    fn investigate(&mut self) {
        let verdict = self.data("pull_request_verdict", json!({ "pr": 1 }));
        let (job, failure) = (&verdict["jobs"][0], &verdict["jobs"][0]["failures"][0]);
        assert_eq!(job["class"], "real");
        let log = self
            .data("job_log", json!({ "sha": verdict["sha"], "job": job["id"], "from": failure["line"], "lines": 1 }));
        assert_eq!(log["lines"], json!([format!("{}: {OUTPUT}", failure["line"])]));
        assert_eq!(log["next"], failure["line"].as_u64().unwrap() + 1);
        let seen = self.data("failure_occurrences", json!({ "signature": failure["signature"] }));
        assert_eq!((&seen["total"], &seen["occurrences"][0]["pr"]), (&json!(1), &json!(1)));
        assert_eq!(self.data("branch_breakages", json!({ "branch": "main" }))["status"], "passed");
        assert_eq!(self.data("flaky_tests", json!({}))["total"], 0);
        assert!(self.call("pull_request_verdict", json!({ "pr": 9 })).unwrap_err().contains('9'));
        assert!(self.call("job_log", json!({ "sha": verdict["sha"], "job": 1 })).is_err());
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let status = self.server.wait().unwrap();
        assert!(std::thread::panicking() || status.success());
    }
}

#[test]
fn it_starts_with_nothing_and_survives_bad_calls() {
    let shell = Shell::new();
    let mut client = Client::start(&shell, "mcp");
    let tools = client.request("tools/list", json!({}))["result"]["tools"].take();
    assert_eq!(tools.as_array().unwrap().len(), 5);
    for tool in tools.as_array().unwrap() {
        assert!(
            tool["annotations"]["readOnlyHint"] == true && tool["inputSchema"]["properties"]["repo"].is_object(),
            "{tool}"
        );
    }
    assert!(client.request("tools/call", json!({ "name": "merge" }))["error"].is_object());
    assert!(client.call("pull_request_verdict", json!({})).unwrap_err().contains("give `pr`"));
    assert!(client.call("flaky_tests", json!({ "repo": "../.." })).unwrap_err().contains("not a repository name"));
    assert!(client.call("flaky_tests", json!({})).unwrap_err().contains("no GitHub token"));
    assert!(shell.files().is_empty() && shell.run("mcp").code == 0);
}

#[test]
fn github_a_server_and_a_database_give_the_same_answers() {
    let (mut host, sandbox, _) = project();
    Client::start(&host, "mcp").investigate();
    assert!(host.files().is_empty() && sandbox.world().counters.writes.is_empty());
    let daemon = Daemon::start(host.command("serve --repo acme/shop"));
    Client::start(&Shell::new(), &format!("mcp --server {}", daemon.url)).investigate();
    host.token.clear();
    let mut offline = Client::start(&host, "mcp");
    let verdict = offline.call("pull_request_verdict", json!({ "pr": 1 })).unwrap();
    assert!(verdict["data"]["status"] == "real" && verdict["caveat"].as_str().unwrap().contains("out of date"));
}

#[test]
fn a_checkout_gives_the_repository_and_the_pull_request() {
    let (host, _sandbox, _) = project();
    let ask = |line: &str| Client::start(&host, line).call("pull_request_verdict", json!({ "repo": null }));
    assert!(ask("mcp").unwrap_err().contains("give `repo`"));
    check_out(&host, "acme/shop");
    assert_eq!(ask("mcp").unwrap()["data"]["pr"], 1);
    let daemon = Daemon::start(host.command("serve --repo acme/shop"));
    assert_eq!(ask(&format!("mcp --server {}", daemon.url)).unwrap()["data"]["pr"], 1);
    let tools = Client::start(&host, "mcp").request("tools/list", json!({}));
    assert!(tools["result"]["tools"][0]["inputSchema"]["required"].is_null(), "{tools}");
}

#[test]
fn a_large_answer_is_cut_and_says_so() {
    let (shell, sandbox, _) = project();
    let output: String =
        (0..300).map(|test| format!("FAILED t.py::test_{test} - {}\n", "\"é\" ".repeat(200))).collect();
    sandbox.repo("acme/shop").ci(1, [Job::failed("test", &output)]);
    let mut client = Client::start(&shell, "mcp");
    let answer = client.call("pull_request_verdict", json!({ "pr": 1 })).unwrap();
    let (sha, job) = (&answer["data"]["sha"], &answer["data"]["jobs"][0]);
    assert!(answer["truncated"] == true && job["failures"][0]["test"].is_string());
    let log = client.data("job_log", json!({ "sha": sha, "job": job["id"], "from": 1, "lines": 9999 }));
    assert_eq!(log["next"], log["lines"].as_array().unwrap().len() + 1);
}
