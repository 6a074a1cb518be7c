"""The review page with a long history and a long diff, beside a hundredth of each.

The figures are CPU time: that of `workbench ui`, and of the page's own thread in Chromium.
"""

import os
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest.mock import patch

import psutil

from benchmarks.harness import COMMAND, Figure, isolated, started
from tests.support.browser import chromium, lengthen_history, review_page

CHANGES = LINES = 10_000 * int(os.environ.get("BENCHMARK_SCALE", "1"))

_RUNS = 5


def measure(scratch: Path) -> Iterator[Figure]:
    with chromium() as browser:
        small, large = (_costs(browser, scratch / str(part), part) for part in (100, 1))
    for name, target in (
        (f"Open the history of {CHANGES:,} changes", 1.5),
        ("Search them all for a path", None),
        (f"Open a diff that replaces {LINES:,} lines", None),
    ):
        yield Figure(name, large.pop(0), small.pop(0), "a hundredth of that", "ms", target)


def _costs(browser, folder: Path, part: int) -> list[float]:
    (root := folder / "root").mkdir(parents=True)
    old, new = ("".join(f"{n} {word}\n" for n in range(LINES // part)) for word in ("old", "new"))
    (root / "long.txt").write_text(old)
    variables = isolated(folder / "home")
    with started([*COMMAND, "serve", root], **variables) as server:
        server.call("write_file", path="long.txt", content=new)
        server.call("write_file", path="note.txt", content="a")
    lengthen_history(folder / "home", CHANGES // part)
    with patch.dict(os.environ, variables), review_page() as ui:
        rounds = [_round(browser, ui) for _ in range(_RUNS)]
    return [1000 * statistics.median(each) for each in zip(*rounds, strict=True)]


def _round(browser, ui) -> list[float]:
    with browser.new_page() as page:
        page.set_default_timeout(300_000)
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})

        def spent() -> float:
            metrics = session.send("Performance.getMetrics")["metrics"]
            [in_page] = (each["value"] for each in metrics if each["name"] == "TaskDuration")
            return in_page + sum(psutil.Process(ui.pid).cpu_times()[:2])

        def cost(act: Callable[[], object], until: str) -> float:
            before = spent()
            act()
            page.wait_for_function(f"() => document.querySelector({until!r})", polling=100)
            page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
            return spent() - before

        return [
            cost(lambda: page.goto(f"{ui.address}#history"), ".change"),
            cost(lambda: page.fill("[type=search]", "long"), ".change:only-of-type"),
            cost(lambda: page.click("summary"), ".line"),
        ]
