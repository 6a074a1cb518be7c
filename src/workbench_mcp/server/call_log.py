"""One line a call, on stderr and in a rotating file. Never an argument's value."""

import json
import logging
import os
import sys
import traceback
from collections.abc import Iterable
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

from workbench_mcp.auth.callers import current_caller

_FILE_BYTES = 2**20
_OLD_FILES = 3
_NAMES_LIMIT = 500


class _SharedFileHandler(RotatingFileHandler):
    """Holds the file open only while writing, because each host runs its own server."""

    def emit(self, record: logging.LogRecord) -> None:
        """In few system calls, as at each the event loop has to win the interpreter back."""
        line = f"{self.format(record)}\n".encode(errors="backslashreplace")
        # A full or read-only disk must not fail calls; the line is on stderr too.
        with suppress(OSError):
            if not self._append(line):
                self.doRollover()
                self._append(line)

    def _append(self, line: bytes) -> bool:
        """Unless the file is full."""
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        try:
            descriptor = os.open(self.baseFilename, flags, 0o600)
        except FileNotFoundError:
            Path(self.baseFilename).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor = os.open(self.baseFilename, flags, 0o600)
        try:
            has_room = os.lseek(descriptor, 0, os.SEEK_END) < self.maxBytes
            return has_room and bool(os.write(descriptor, line))
        finally:
            os.close(descriptor)


class CallLog:
    def __init__(self, file: Path) -> None:
        self.file = file
        # Not from `getLogger`: two servers in one program must not share handlers.
        self._logger = logging.Logger("workbench")
        formatter = logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%dT%H:%M:%S%z")
        self._stderr = logging.StreamHandler(sys.stderr)
        for handler in (
            self._stderr,
            _SharedFileHandler(file, maxBytes=_FILE_BYTES, backupCount=_OLD_FILES, delay=True),
        ):
            handler.setFormatter(formatter)
            self._logger.addHandler(handler)

    def keep_calls_off_stderr(self) -> None:
        self._stderr.setLevel(logging.WARNING)

    def call(self, tool: str, argument_names: Iterable[str], outcome: str, seconds: float) -> None:
        caller = current_caller().name
        self._logger.info(
            "tool=%s arguments=%s outcome=%s ms=%.1f%s",
            _one_line(tool),
            _one_line(",".join(argument_names)),
            outcome,
            seconds * 1000,
            f' caller="{_one_line(caller)}"' if caller else "",
        )

    def task(self, task_id: str, caller: str, outcome: str) -> None:
        self._logger.info("task=%s caller=%s outcome=%s", task_id, _one_line(caller), outcome)

    def crash(self, error: BaseException) -> None:
        """Where it happened. The exception's own text is left out, as it may quote values."""
        lines = [*traceback.format_tb(error.__traceback__), *getattr(error, "__notes__", ())]
        self._logger.error("unexpected %s\n%s", type(error).__name__, "".join(lines).rstrip())

    def warn(self, message: str) -> None:
        self._logger.warning("%s", message)


def _one_line(text: str) -> str:
    return json.dumps(text[:_NAMES_LIMIT])[1:-1]
