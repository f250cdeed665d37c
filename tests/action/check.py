#!/usr/bin/env python3
"""Tests the Action, the release's archives and the workflows: `tests/action/check.py target/debug/triager`.

It needs PyYAML, actionlint, shellcheck, curl, gpg, jq and unzip.
"""

import hashlib
import itertools
import re
import subprocess
import sys
import tempfile
import tomllib
import unittest
import zipfile
from pathlib import Path

import yaml
from runner import ACTION, ROOT, TOKEN, Entry, GitHub, Job

BINARY = Path(sys.argv.pop(1)).resolve()
MANIFEST = tomllib.loads((ROOT / "Cargo.toml").read_text())
VERSION = MANIFEST["workspace"]["package"]["version"]
RELEASE = f"/tools/triager/releases/download/v{VERSION}"
LINUX = "x86_64-unknown-linux-gnu"
ARCHIVE = f"{RELEASE}/triager-{LINUX}.tar.gz"
SECRET = "a secret that is long enough"
# In the binary's place: each cycle adds a line to the database, and prints all of them.
COUNTER = """
echo "private line $(($(cat "$7" 2>/dev/null | wc -l) + 1))" >>"$7"
cat "$7"
printf '<%s>' "$@"
echo "token $GITHUB_TOKEN, secret ${SECRET:-none}"
[ "$8" != --fail ]
"""


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.github = self.enterContext(GitHub())
        self.addCleanup(self.github.shutdown)
        self.numbers = itertools.count(1)
        self.release(COUNTER)

    def release(self, script, target=LINUX):
        wheel, dist = self.folder / "triager.whl", self.folder / "dist"
        with zipfile.ZipFile(wheel, "w") as packed:
            packed.writestr(f"triager-{VERSION}.data/scripts/triager", f"#!/bin/sh\n{script}")
        subprocess.run([ROOT / ".github/archive.sh", wheel, target, dist], check=True)
        self.github.files = {f"{RELEASE}/{file.name}": file.read_bytes() for file in dist.iterdir()}

    def job(self, inputs=None, **options):
        number = next(self.numbers)
        return Job(self.github, self.folder / f"job {number}", number, inputs or {}, **options)

    def sync(self, **inputs):
        return self.job({"sync": "true", "cache-secret": SECRET} | inputs)

    def assert_fails(self, job, step, words):
        self.assertEqual(job.failed, [step], job.log)
        self.assertRegex(job.log, f"(?m)^::error::.*{re.escape(words)}")


class Installing(Case):
    def assert_refused(self, job, words):
        self.assert_fails(job, "Install triager", words)
        self.assertEqual((job.added_to_path(), list(job.temp.rglob("triager"))), ([], []))

    def test_the_binary_is_on_the_path_and_no_token_is_sent(self):
        self.release(f'exec "{BINARY}" "$@"')
        job = self.job()
        self.assertEqual(job.failed, [], job.log)
        (folder,) = job.added_to_path()
        self.assertEqual(subprocess.check_output([f"{folder}/triager", "--version"], text=True), f"triager {VERSION}\n")
        self.assertEqual({token for _, token in self.github.requests}, {None})
        self.assertEqual(self.github.caches, [])

    def test_each_runner_gets_a_target_that_the_release_builds(self):
        machines = [("Linux", "X64"), ("Linux", "ARM64"), ("macOS", "X64"), ("macOS", "ARM64"), ("Windows", "X64")]
        workflow = yaml.safe_load((ROOT / ".github/workflows/release.yml").read_text())
        for machine, build in zip(machines, workflow["jobs"]["build"]["strategy"]["matrix"]["include"], strict=True):
            self.release("", build["target"])
            self.assertIn(f"for {build['target']}.", self.job(machine=machine).log)
        self.assert_refused(self.job(machine=("Linux", "ARM")), "no release for Linux on ARM")

    def test_an_archive_that_differs_from_its_checksum_is_refused(self):
        self.github.files[ARCHIVE] += b"\0"
        self.assert_refused(self.job(), "not the expected one")

    def test_a_checksum_that_is_empty_or_missing_is_refused(self):
        self.github.files[f"{ARCHIVE}.sha256"] = b""
        self.assert_refused(self.job(), "not the expected one")
        del self.github.files[f"{ARCHIVE}.sha256"]
        self.assert_refused(self.job(), "Cannot download")

    def test_a_pinned_checksum_outranks_the_published_one(self):
        pinned = {"sha256": hashlib.sha256(self.github.files[ARCHIVE]).hexdigest().upper()}
        self.assertEqual(self.job(pinned).failed, [])
        self.release("echo replaced")
        self.assert_refused(self.job(pinned), "not the expected one")

    def test_releases_may_be_kept_elsewhere(self):
        self.github.files = {path.replace(RELEASE, f"/mirror/v{VERSION}"): it for path, it in self.github.files.items()}
        self.assert_refused(self.job(), "Cannot download")
        self.assertEqual(self.job({"releases-url": f"{self.github.url}/mirror/"}).failed, [])

    def test_binstall_looks_where_the_release_puts_the_binary(self):
        names = {"repo": "/tools/triager", "name": "triager", "bin": "triager", "binary-ext": ""}
        names |= {"version": VERSION, "target": LINUX}
        keys = MANIFEST["package"]["metadata"]["binstall"]
        url, inside = (re.sub(r"\{ (\S+) \}", lambda name: names[name[1]], keys[key]) for key in ["pkg-url", "bin-dir"])
        self.assertIn(inside, subprocess.check_output(["tar", "-tz"], input=self.github.files[url]).decode().split())


class Syncing(Case):
    def test_the_database_is_carried_from_run_to_run_even_after_a_failure(self):
        self.assertEqual(self.sync().failed, [])
        self.assertEqual(self.sync(args="--fail").failed, ["Sync"])
        self.assertIn("private line 1\nprivate line 2\nprivate line 3\n", self.sync().log)

    def test_the_cache_opens_only_with_the_whole_secret(self):
        first = self.sync(**{"cache-secret": f"{SECRET}\nand a second line"})
        self.assertNotIn(SECRET, first.log)
        saved = list(self.github.caches)
        self.assertNotIn(b"private line", saved[0].content)
        self.assert_fails(self.sync(), "Decrypt the database", "does not open with this cache-secret")
        self.assertEqual(self.github.caches, saved)

    def test_a_cache_that_is_damaged_or_was_never_encrypted_is_refused(self):
        self.sync()
        (saved,) = self.github.caches
        plain = subprocess.check_output(["tar", "-c", "-C", ROOT, "LICENSE-MIT"])
        stored = subprocess.check_output(["gpg", "--homedir", self.folder, "--quiet", "--store"], input=plain)
        for content in [saved.content[:-10], stored]:
            saved.content = content
            self.assert_fails(self.sync(), "Decrypt the database", "does not open")

    def test_nothing_runs_without_a_long_secret(self):
        for secret in ["", "short", "\n" * 30]:
            job = self.sync(**{"cache-secret": secret})
            self.assert_fails(job, "Decrypt the database", "at least 20 characters")
            self.assertEqual(("private line" in job.log, self.github.caches), (False, []))

    def test_only_its_own_older_copies_are_deleted(self):
        self.github.caches = [Entry(90, "cargo-1", b""), Entry(91, "triager-db-9-1", b"", "refs/heads/next")]
        for _ in range(4):
            self.sync()
        kept = ["cargo-1", "triager-db-9-1", "triager-db-3-1", "triager-db-4-1"]
        self.assertEqual([entry.key for entry in self.github.caches], kept)
        self.assert_fails(self.sync(token="may-only-read"), "Delete older copies", "actions: write")

    def test_arguments_and_output_stay_text(self):
        log = self.sync(args="--post *\n$(true)").log
        self.assertIn(f"<--post><*><$(true)>token {TOKEN}, secret none\n", log)
        self.assertRegex(log, r"::stop-commands::(\w{32})\nprivate line 1\n.*\n::\1::\n")

    def test_the_real_binary_takes_the_arguments_and_opens_its_restored_database(self):
        self.release(f'exec "{BINARY}" "$@"')
        for _ in range(2):
            self.github.requests.clear()
            # This server knows no repository, so the cycle gets no further than asking.
            job = self.sync(args="--post")
            self.assertEqual(job.failed, ["Sync"], job.log)
            self.assertIn(("/repos/acme/shop", f"Bearer {TOKEN}"), self.github.requests, job.log)
        self.assertTrue((job.temp / "triager-data/triager.db").read_bytes().startswith(b"SQLite format 3"))
        self.assertNotIn("starts one", job.log)


class Linting(unittest.TestCase):
    def actionlint(self, workflow):
        subprocess.run(["actionlint", "-"], input=workflow, text=True, cwd=ROOT, check=True)

    def test_the_release_workflow(self):
        self.actionlint((ROOT / ".github/workflows/release.yml").read_text())

    def test_the_scheduled_workflow_uses_this_version_and_its_inputs(self):
        text = (ROOT / "config/workflow.yml").read_text()
        self.actionlint(text)
        step = yaml.safe_load(text)["jobs"]["sync"]["steps"][-1]
        self.assertEqual(step["uses"], f"OWNER/triager@v{VERSION}")
        self.assertLessEqual(step["with"].keys(), ACTION["inputs"].keys())

    def test_the_actions_steps(self):
        # actionlint reads only workflows, so the steps are given to it as one.
        inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
        job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
        self.actionlint(yaml.dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"action": job}}))

    def test_the_scripts(self):
        subprocess.run(["shellcheck", *ROOT.glob("action/*.sh"), *ROOT.glob(".github/*.sh")], check=True)


if __name__ == "__main__":
    unittest.main()
