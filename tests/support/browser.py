"""The system's Chromium, which reaches nothing but this machine, and the review page in it."""

import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager

from tests.support.processes import WORKBENCH

_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-site-isolation-trials",  # A process for each frame costs more than a test.
    "--disable-sync",
    "--in-process-gpu",
    "--no-first-run",
    "--no-proxy-server",
    # Inspector asks for web fonts.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def find_chromium():
    return next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def review_page(*flags):
    """The process of `workbench ui`, with its `address`."""
    command = [*WORKBENCH, "ui", *map(str, flags or ["--no-open"])]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            process.address = process.stdout.readline().strip()
            assert process.address, process.stderr.read()
            yield process
        finally:
            process.terminate()
            process.wait(60)


def lengthen_history(home, count):
    """Copies the journal's newest entry, with a number after its target."""
    with closing(sqlite3.connect(home / "state" / "workbench.sqlite")) as state, state:
        columns = {row[1] for row in state.execute("PRAGMA table_info(changes)")}
        same = ", ".join(f'"{name}"' for name in columns - {"position", "id", "family", "target"})
        state.execute(
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?) "
            f"INSERT INTO changes (id, family, target, {same}) SELECT i, i, target || i, {same} "
            "FROM n, changes WHERE position = (SELECT max(position) FROM changes)",
            [count],
        )
