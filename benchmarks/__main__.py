"""Runs the suites and prints one Markdown table of ratios."""

import argparse
import importlib
import os
import tempfile
from pathlib import Path

SUITES = (
    "overhead",
    "files",
    "search",
    "documents",
    "listing",
    "changes",
    "sql",
    "export",
    "calendar",
    "agent",
    "http",
    "a2a",
    "kills",
    "review",
    "guides",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", choices=SUITES, help="run one suite")
    parser.add_argument("--scale", type=int, default=1, help="make the inputs this much larger")
    options = parser.parse_args()
    os.environ["BENCHMARK_SCALE"] = str(options.scale)
    print("| Figure | Workbench | Reference | Ratio | Target |\n|---|---|---|---|---|")
    for suite in [options.only] if options.only else SUITES:
        with tempfile.TemporaryDirectory() as scratch:
            for figure in importlib.import_module(f"benchmarks.{suite}").measure(Path(scratch)):
                if figure.reference is None:
                    print(f"| {figure.name} | {figure.ours:,.5g} {figure.unit} | | | |", flush=True)
                    continue
                met = "" if figure.target is None or figure.ratio <= figure.target else ", missed"
                target = "" if figure.target is None else f"{figure.target:g}{met}"
                print(
                    f"| {figure.name} | {figure.ours:,.5g} {figure.unit} "
                    f"| {figure.reference:,.5g} {figure.unit} ({figure.reference_name}) "
                    f"| {figure.ratio:.2f} | {target} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
