"""Searches beside ripgrep, in copies of Python's standard library."""

import shutil
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.files import copy_real_files, program, require_same_files
from benchmarks.harness import SCALE, Figure, time_and_cpu, workbench

FILES = 51_000 * SCALE

_NAME, _TEXT = "argparse.py", "class NeedleParser("
_RARE, _DENSE = r"def \w+_known_args\(", r"self\.\w+"


def measure(scratch: Path) -> Iterator[Figure]:
    if not shutil.which("rg"):
        sys.exit("This suite needs ripgrep (rg) on the PATH.")
    tree = scratch / "tree"
    copy_real_files(tree, FILES, ["stdlib"])
    (tree / "needle.py").write_text(_TEXT)
    searches: list[tuple[str, dict[str, object], list[str]]] = [
        ("Name search", {"name_pattern": _NAME}, ["--files", "--iglob", _NAME]),
        ("A literal with one hit", {"content_query": _TEXT}, ["-ilF", _TEXT]),
        ("A regex with few hits", {"content_query": _RARE, "regex": True}, ["-in", _RARE]),
    ]
    (config := scratch / "config.toml").write_text("[files]\ntimeout_seconds = 600\n")
    with workbench(scratch, "--config", config) as server:
        search = partial(server.call, "search_files", base_path="tree", max_results=1000)
        for label, arguments, flags in searches:
            ours, theirs = partial(search, **arguments), program("rg", "--hidden", *flags, tree)
            require_same_files(ours(), theirs(), tree)
            yield from time_and_cpu(label, server, ours, theirs, "ripgrep", 1.5)

        ours = partial(search, content_query=_DENSE, regex=True, count=True)
        theirs = program("rg", "--hidden", "-ic", _DENSE, tree)
        counts = {
            line.removeprefix(f"{scratch}/").replace(":", ": ") for line in theirs().split("\n")
        }
        if not counts.issuperset(line for line in ours().split("\n") if line.startswith("tree/")):
            raise AssertionError("search_files and ripgrep disagree")
        label = "`count` with a regex on dense matches"
        yield from time_and_cpu(label, server, ours, theirs, "ripgrep", 1.5, runs=3)
