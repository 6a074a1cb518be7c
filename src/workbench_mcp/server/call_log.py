"""One line a call, on stderr and in a rotating file. Never an argument's value."""

import io
import json
import logging
import os
import sys
import traceback
from collections.abc import Iterable
from logging.handlers import RotatingFileHandler
from pathlib import Path

_FILE_BYTES = 2**20
_OLD_FILES = 3
_NAMES_LIMIT = 500


class _SharedFileHandler(RotatingFileHandler):
    """Holds the file open only while writing, because each host runs its own server."""

    def _open(self) -> io.TextIOWrapper:
        def private(path: str, flags: int) -> int:
            return os.open(path, flags, 0o600)

        Path(self.baseFilename).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return open(self.baseFilename, "a", encoding="utf-8", opener=private)

    def emit(self, record: logging.LogRecord) -> None:
        super().emit(record)
        if self.stream:
            self.stream.close()
            self.stream = None

    def handleError(self, record: logging.LogRecord) -> None:
        """A full or read-only disk must not fail calls; the line is on stderr too."""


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
        self._logger.info(
            "tool=%s arguments=%s outcome=%s ms=%.1f",
            _one_line(tool),
            _one_line(",".join(argument_names)),
            outcome,
            seconds * 1000,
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
