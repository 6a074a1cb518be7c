"""Workbench on a pseudo-terminal."""

import io
import os
import select
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest

from tests.support.processes import WORKBENCH
from workbench_mcp.cli.main import main


class _Screen(io.StringIO):
    """A terminal without colours, at which someone answers yes."""

    def isatty(self):
        return True

    def readline(self):
        self.write("y\n")
        return "y\n"


def typed(*words, columns=80):
    """Runs the command's real entry point in this process. Gives its status and the screen."""
    screen = _Screen()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TERM", "dumb")
        patch.setenv("COLUMNS", str(columns))
        patch.setenv("LINES", "25")
        patch.setattr("rich.console.detect_legacy_windows", lambda: False)  # Its frames differ.
        patch.setattr(sys, "argv", ["workbench", *map(str, words)])
        for stream in ("stdin", "stdout", "stderr"):
            patch.setattr(sys, stream, screen)
        with pytest.raises(SystemExit) as stop:
            main()
    return stop.value.code, screen.getvalue()


def on_terminal(*arguments, columns=80):
    pty = pytest.importorskip("pty")
    screen, line = pty.openpty()
    environment = os.environ | {"COLUMNS": str(columns), "TERM": "xterm", "NO_COLOR": "1"}
    options = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "env": environment}
    with subprocess.Popen([*WORKBENCH, *arguments], stdout=line, **options):
        os.close(line)
        shown = b""
        with suppress(OSError):
            while data := os.read(screen, 4096):
                shown += data
    os.close(screen)
    return shown.decode()


class Terminal:
    def __init__(self, process, line):
        self.process = process
        self.screen = b""
        self._line = line
        self._looked_at = 0

    def type(self, keys):
        os.write(self._line, keys.encode())

    def shows(self, words):
        """Waits for these words, further on than the last that were waited for."""
        while (start := self.screen.find(words.encode(), self._looked_at)) < 0:
            assert self._read(90), (words, self.screen)
        self._looked_at = start + len(words.encode())

    def exit_status(self):
        while self.process.poll() is None and self._read(90):
            pass
        return self.process.wait(60)

    def _read(self, seconds):
        with suppress(OSError):  # Linux's way of saying that the other side has closed.
            if select.select([self._line], [], [], seconds)[0]:
                self.screen += (data := os.read(self._line, 65536))
                return bool(data)
        return False


@contextmanager
def at_terminal(*arguments):
    """A command to type at. It is killed if it is still running at the end."""
    ours, theirs = pytest.importorskip("pty").openpty()
    with subprocess.Popen(
        [*WORKBENCH, *map(str, arguments)],
        env=os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"},
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
    ) as process:
        os.close(theirs)
        try:
            yield Terminal(process, ours)
        finally:
            process.kill()
            os.close(ours)
