"""As much of GitHub's runner as action.yml needs: its steps, their conditions, the cache, and a server on loopback."""

import json
import os
import re
import subprocess
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import yaml

ROOT = Path(__file__).resolve().parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
TOKEN = "the-jobs-token"
REF = "refs/heads/main"
CACHES = "/repos/acme/shop/actions/caches"


@dataclass
class Entry:
    id: int
    key: str
    content: bytes
    ref: str = REF


class GitHub(ThreadingHTTPServer):
    """Serves `files`, and the list of `caches`, which are kept oldest first."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.caches = []
        self.requests = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        github, url = self.server, urlsplit(self.path)
        github.requests.append((url.path, self.headers["Authorization"]))
        if url.path == CACHES:
            query = {name: values[0] for name, values in parse_qs(url.query).items()}
            found = [it for it in github.caches if it.key.startswith(query["key"]) and it.ref == query["ref"]]
            if (query["sort"], query["direction"]) == ("created_at", "desc"):
                found.reverse()
            self.answer(200, json.dumps({"actions_caches": [{"id": it.id} for it in found]}).encode())
        elif url.path in github.files:
            # As on GitHub, a release's files come by a redirect.
            self.answer(*((200, github.files[url.path]) if url.query else (302, b"", f"{url.path}?signed")))
        else:
            self.answer(404, b'{"message":"Not Found"}')

    def do_DELETE(self):
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.answer(403, b"")
        self.server.caches = [it for it in self.server.caches if self.path != f"{CACHES}/{it.id}"]
        self.answer(204, b"")

    def answer(self, status, body, location=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if location:
            self.send_header("Location", location)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Job:
    """One run of the Action, on a fresh machine in `folder`."""

    def __init__(self, github, folder, number, inputs, machine=("Linux", "X64")):
        self.github, self.number, self.temp = github, number, folder / "temp"
        self.temp.mkdir(parents=True)
        self.path_file = folder / "path"
        self.path_file.touch()
        self.context = {
            "github.token": TOKEN,
            "github.server_url": github.url,
            "github.action_repository": "tools/triager",
            "github.run_id": str(number),
            "github.run_attempt": "1",
            "runner.temp": str(self.temp),
        }
        assert inputs.keys() <= ACTION["inputs"].keys()
        for name, about in ACTION["inputs"].items():
            self.context[f"inputs.{name}"] = inputs.get(name, self.expand(about["default"]))
        self.env = {
            "HOME": str(folder),
            "GITHUB_ACTION_PATH": str(ROOT),
            "GITHUB_API_URL": github.url,
            "GITHUB_PATH": str(self.path_file),
            "GITHUB_REF": REF,
            "GITHUB_REPOSITORY": "acme/shop",
            "RUNNER_OS": machine[0],
            "RUNNER_ARCH": machine[1],
            "RUNNER_TEMP": str(self.temp),
        }
        self.log, self.failed = "", []
        for step in ACTION["runs"]["steps"]:
            condition = step.get("if", "True")
            if self.evaluate(condition) and ("always()" in condition or not self.failed):
                passed = self.script(step) if "run" in step else self.cache(step)
                self.context[f"steps.{step.get('id')}.outcome"] = "success" if passed else "failure"
                self.failed += [] if passed else [step["name"]]

    def evaluate(self, expression):
        names = r"\b(?:github|inputs|runner|steps)\.[\w.-]+"
        code = re.sub(names, lambda name: f"value({name[0]!r})", expression).replace("&&", "and").replace("||", "or")
        return eval(
            code, {"value": lambda name: self.context.get(name, ""), "always": lambda: True, "format": str.format}
        )

    def expand(self, text):
        return re.sub(r"\$\{\{ (.*?) \}\}", lambda found: self.evaluate(found[1]), text)

    def added_to_path(self):
        return self.path_file.read_text().splitlines()

    def script(self, step):
        env = self.env | {name: self.expand(value) for name, value in step["env"].items()}
        env["PATH"] = os.pathsep.join([*self.added_to_path(), os.environ["PATH"]])
        command = ["bash", "-eo", "pipefail", "-c", step["run"]]
        done = subprocess.run(
            command, env=env, cwd=env["HOME"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
        )
        self.log += done.stdout
        return done.returncode == 0

    def cache(self, step):
        given = {name: self.expand(value) for name, value in step["with"].items()}
        if step["uses"].startswith("actions/cache/save@"):
            self.github.caches.append(Entry(self.number, given["key"], Path(given["path"]).read_bytes()))
            return True
        self.context[f"steps.{step['id']}.outputs.cache-primary-key"] = given["key"]
        found = [it for it in self.github.caches if it.key.startswith(given["restore-keys"]) and it.ref == REF]
        if found:
            Path(given["path"]).write_bytes(found[-1].content)
        return True
