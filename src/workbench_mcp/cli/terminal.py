"""Writing to a terminal without letting anyone else's text control it.

Every command imports this, so Rich is loaded only by what draws with it.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from workbench_mcp.errors import ERROR_LABEL, SettingsError, ToolFailure, not_installed
from workbench_mcp.text import escape_controls

if TYPE_CHECKING:
    from rich.console import Console
    from rich.panel import Panel
    from rich.text import Text

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def console(*, stderr: bool = False) -> "Console":
    """Markup is off, so a string is always printed as it is. Style with `Text`."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def inert(text: str) -> str:
    """Shows escape sequences and direction overrides instead of obeying them."""
    return escape_controls(text, keep_lines=True)


def print_result(text: str) -> None:
    """To stdout: exact when piped, inert on a terminal."""
    text = inert(text) if sys.stdout.isatty() else text
    sys.stdout.write(text if text.endswith("\n") else text + "\n")


def print_note(text: str, style: str = "", *, label: str = "") -> None:
    """To stderr. With a label, only that is styled."""
    out = console(stderr=True)
    if label:
        out.print(f"{label}: ", style=f"bold {style}", end="", soft_wrap=True)
    out.print(inert(text), style="" if label else style, soft_wrap=True)


def print_error(message: str, hint: str = "") -> None:
    print_note(message, "red", label=ERROR_LABEL)
    if hint:
        print_note(hint, "dim")


def draft_panel(text: str) -> "Panel":
    """Framed, so that no line of a draft can pass for the question that follows it."""
    from rich.panel import Panel
    from rich.text import Text

    return Panel(Text(inert(text), overflow="fold"), border_style="yellow", expand=False)


def coloured_diff(diff: str) -> "Text":
    from rich.text import Text

    lines = inert(diff).rstrip("\n").split("\n")
    return Text("\n").join(Text(line, _DIFF_STYLES.get(line[:1], "")) for line in lines)


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Ends the command with a message and its exit status."""
    try:
        yield
    except SettingsError as error:
        print_error(str(error))
        sys.exit(2)
    except (ToolFailure, ImportError) as error:
        failure = not_installed(error) if isinstance(error, ImportError) else error
        print_error(str(failure), failure.user_hint)
        sys.exit(1)
