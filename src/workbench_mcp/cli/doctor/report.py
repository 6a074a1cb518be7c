"""The doctor's report, for a person or a program."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from rich.text import Text

from workbench_mcp.cli.doctor.checks import Finding
from workbench_mcp.cli.doctor.values import Given
from workbench_mcp.cli.terminal import console, inert, print_result
from workbench_mcp.wording import counted

_STYLES = {"ok": "green", "off": "dim", "warn": "bold yellow", "fail": "bold red"}
_MARGIN = " " * 6


def show(values: Sequence[Given], findings: Iterable[tuple[str, Finding]]) -> bool:
    """Prints each finding as it comes. Returns whether nothing failed."""
    out = console()
    for given in values:
        setting = _indented(f"{given.key} = {given.value}")
        out.print(Text.assemble(setting, (_indented(f"  [{given.origin}]"), "dim")), soft_wrap=True)
    if values:
        out.print()
    counts: Counter[str] = Counter()
    for subject, found in findings:
        counts[found.status] += 1
        line = Text.assemble(
            (found.status.ljust(len(_MARGIN)), _STYLES[found.status]),
            (f"{_indented(subject)}: ", "bold"),
            _indented(found.detail),
        )
        if found.fix:
            is_fault = found.status != "off"
            line.append(
                _indented(f"\n{'Fix: ' * is_fault}{found.fix}"), "cyan" if is_fault else "dim"
            )
        out.print(line, soft_wrap=True)
    failures = f"{counted(counts['fail'], 'check')} failed" if counts["fail"] else "Nothing failed"
    warnings = f"; {counted(counts['warn'], 'warning')}" if counts["warn"] else ""
    out.print(f"\n{failures}{warnings}.", style="bold")
    return not counts["fail"]


def show_json(values: Sequence[Given], findings: Iterable[tuple[str, Finding]]) -> bool:
    checks = [{"subject": subject, **asdict(found)} for subject, found in findings]
    ok = all(check["status"] != "fail" for check in checks)
    settings = [asdict(value) for value in values]
    print_result(json.dumps({"ok": ok, "settings": settings, "checks": checks}, indent=2))
    return ok


def _indented(text: str) -> str:
    """So that no line of another program's text can pass for a finding."""
    return inert(text).replace("\n", f"\n{_MARGIN}")
