#!/usr/bin/env python3
"""Walks the pages of `triager demo` in Chromium, from the overview to a line of a log.

Needs Debian's chromium and chromium-driver, and only the standard library.
"""

import argparse
import base64
import json
import os
import queue
import re
import shutil
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PATIENCE_SECONDS = 300
WIDTHS = {"desktop": 1200, "phone": 375}
HEIGHT = 800
ELEMENT_KEY = "element-6066-11e4-a52e-4f735466cecf"
ENTER = "\ue007"
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def expect(holds: object, complaint: str) -> None:
    if not holds:
        sys.exit(f"browser test failed: {complaint}")


@contextmanager
def started(command: list[str], announcement: str) -> Iterator[str]:
    """Runs a server until the block ends. Gives the first group of the line in which it announces itself."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TRIAGER_")}
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment | {"TRIAGER_LOG": "warn"})
    announced: queue.Queue[str] = queue.Queue()

    def read() -> None:
        for line in process.stdout or []:
            if match := re.search(announcement, line):
                announced.put(match[1])
        announced.put("")

    threading.Thread(target=read, daemon=True).start()
    try:
        found = announced.get(timeout=PATIENCE_SECONDS)
        expect(found, f"{command[0]} ended before it was ready")
        yield found
    finally:
        process.terminate()
        process.wait()


class Browser:
    """One WebDriver session."""

    def __init__(self, driver: str) -> None:
        self.url = f"{driver}/session"
        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--hide-scrollbars"]
        offline = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        options = {"binary": shutil.which("chromium"), "args": flags + offline}
        wanted = {"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}}
        self.url += "/" + self.call("", {"capabilities": {"alwaysMatch": wanted}})["sessionId"]
        self.call("/timeouts", {"implicit": 10_000})

    def call(self, path: str, body: dict[str, Any] | None = None, method: str | None = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, {"Content-Type": "application/json"}, method=method)
        try:
            with HTTP.open(request, timeout=PATIENCE_SECONDS) as response:
                return json.load(response)["value"]
        except urllib.error.HTTPError as error:
            sys.exit(f"browser test failed: {path} {body}: {json.load(error)['value']['message']}")

    def devtools(self, command: str, **params: Any) -> Any:
        return self.call("/goog/cdp/execute", {"cmd": command, "params": params})

    def element(self, selector: str, using: str = "css selector") -> str:
        return f"/element/{self.call('/element', {'using': using, 'value': selector})[ELEMENT_KEY]}"

    def text(self, selector: str) -> str:
        return str(self.call(self.element(selector) + "/text"))

    def follow(self, link_text: str) -> None:
        self.call(self.element(link_text, "partial link text") + "/click", {})

    def evaluate(self, expression: str) -> Any:
        return self.call("/execute/sync", {"script": f"return {expression}", "args": []})

    def emulate(self, width: int, scheme: str) -> None:
        self.devtools("Emulation.setDeviceMetricsOverride", width=width, height=HEIGHT, deviceScaleFactor=1, mobile=False)
        self.devtools("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])

    def photograph(self, path: Path) -> None:
        width, height = self.evaluate("[innerWidth, document.documentElement.scrollHeight]")
        clip = {"x": 0, "y": 0, "width": width, "height": height, "scale": 1}
        shot = self.devtools("Page.captureScreenshot", captureBeyondViewport=True, clip=clip)
        path.write_bytes(base64.b64decode(shot["data"]))


def walk(browser: Browser, site: str) -> dict[str, str]:
    """Follows links as a reader would. Returns the address of each page that it saw."""
    pages: dict[str, str] = {}

    def arrive(name: str, selector: str, words: str) -> None:
        shown = browser.text(selector)
        expect(words in shown, f"the {name} page says {shown!r} where {words!r} belongs")
        pages[name] = browser.call("/url")

    browser.emulate(WIDTHS["desktop"], "light")
    browser.call("/url", {"url": site})
    arrive("overview", ".notice", "The package mirror drops connections")
    arrive("overview", ".breakage .suspects li", "Round half to even")
    arrive("overview", "h3 + .rows", "debounces typing")
    browser.follow("Translate the footer")
    browser.follow("See the breakage")
    arrive("breakages", ".breakage", "3 suspects, likeliest first")
    browser.call("/url", {"url": site})
    browser.follow("Apply discounts before tax")
    arrive("pull", ".verdict h2", "1 failure is yours")
    failing_line = browser.text(".excerpt .hit samp")
    browser.follow("Log, line")
    arrive("log", ".log > :target", failing_line)
    top = browser.evaluate("document.querySelector(':target').getBoundingClientRect().top")
    expect(0 <= top < HEIGHT, f"the failing line is out of sight, at {top}")

    browser.follow("Pull requests")
    arrive("pulls", "h1", "Open pull requests")
    browser.follow("dev-5")
    arrive("author", "main:has(input[value=dev-5]) .pulls", "Translate the footer")
    browser.follow("Branch")
    arrive("branch", ".breakage", "still failing")
    browser.call(browser.element(".grid td.bad a") + "/click", {})
    arrive("commit", ".card", "half_cent_rounds_up")
    browser.follow("Trends")
    arrive("stats", ".verdict", "ci / build takes")
    browser.follow("4 weeks")
    arrive("stats", "main:has(a[href$='stats?weeks=4'][aria-current]) .jobs", "slower")
    expect(browser.evaluate("document.querySelectorAll('.panels .bars').length") == 4, "a weekly chart is missing")
    browser.follow("Flakes")
    browser.call(browser.element("//option[.='30']", "xpath") + "/click", {})
    browser.call(browser.element(".period button") + "/click", {})
    arrive("flakes", "main:has(a[href*='days=30']) .card", "test_concurrent_checkout")
    browser.follow("test_concurrent_checkout")
    arrive("flake", ".owner", "is open and belongs to @acme/payments")
    browser.follow("Failures")
    arrive("failures", ".rows", "ledger snapshot")
    browser.call(browser.element("input[name=q]") + "/value", {"text": "2027-03-01T10:15:02Z FAILED test_concurrent_checkout - assert 0 == 2" + ENTER})
    arrive("search", "main:has(input[value*=concurrent]) .rows", "test_concurrent_checkout")
    browser.follow("test_concurrent_checkout")
    arrive("failure", ".rows", "passed on a re-run")
    browser.follow("Accuracy")
    arrive("accuracy", ".panels", "“Not yours” was wrong")

    complaints = browser.call("/se/log", {"type": "browser"})
    expect(not complaints, f"the console is not empty: {complaints}")
    browser.call("/url", {"url": f"{site}acme/shop/pull/99999"})
    arrive("missing", "main", "No pull request")
    return pages


def check_layout(browser: Browser, pages: dict[str, str], screenshots: Path | None) -> None:
    for name, url in pages.items():
        browser.call("/url", {"url": url})
        for device, width in WIDTHS.items():
            backgrounds = set()
            for scheme in ("light", "dark"):
                browser.emulate(width, scheme)
                backgrounds.add(browser.evaluate("getComputedStyle(document.body).backgroundColor"))
                if screenshots:
                    browser.photograph(screenshots / f"{name}-{device}-{scheme}.png")
            expect(len(backgrounds) == 2, f"the {name} page has no dark look")
            overflow = browser.evaluate("document.documentElement.scrollWidth - innerWidth")
            expect(overflow <= 0, f"the {name} page is {overflow} pixels too wide for a {device}")
            hidden = browser.evaluate("[...document.querySelectorAll('header nav')].some(it => it.scrollWidth > it.clientWidth)")
            expect(not hidden, f"a tab of the {name} page is out of sight on a {device}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the triager program")
    parser.add_argument("--screenshots", type=Path, metavar="FOLDER", help="save every page, in each width and look")
    arguments = parser.parse_args()
    expect(arguments.binary.is_file(), f"there is no program at {arguments.binary}")
    expect(shutil.which("chromium") and shutil.which("chromedriver"), "apt-get install chromium chromium-driver")
    if arguments.screenshots:
        arguments.screenshots.mkdir(parents=True, exist_ok=True)
    # The demo talks only to its own sandbox; the flag makes sure that nothing else is ever addressed.
    demo = [str(arguments.binary.resolve()), "demo", "--listen", "127.0.0.1:0", "--api-url", "http://127.0.0.1:9"]
    with (
        started(demo, r"The pages are at (\S+)") as site,
        started(["chromedriver", "--port=0"], r"started successfully on port (\d+)") as port,
    ):
        browser = Browser(f"http://127.0.0.1:{port}")
        try:
            pages = walk(browser, site)
            check_layout(browser, pages, arguments.screenshots)
        finally:
            browser.call("", method="DELETE")
    print(f"browser test passed: {len(pages)} pages")


if __name__ == "__main__":
    main()
