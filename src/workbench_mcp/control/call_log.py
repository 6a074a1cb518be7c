"""One line a call, on stderr and in a rotating file. Never an argument's value."""

import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Iterable
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

_FILE_BYTES = 2**20
_OLD_FILES = 3
_NAMES_LIMIT = 500


class _SharedFile(RotatingFileHandler):
    """Holds the file open only while writing, because each host runs its own server."""

    def write(self, line: bytes) -> None:
        """In few system calls, as at each the event loop has to win the interpreter back."""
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
    """Not through a `Logger`, whose records would cost a small call a twentieth of its time."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self._file = _SharedFile(file, maxBytes=_FILE_BYTES, backupCount=_OLD_FILES, delay=True)
        self._stderr = sys.stderr
        self._shows_calls = True
        self._lock = threading.Lock()

    def keep_calls_off_stderr(self) -> None:
        self._shows_calls = False

    def call(
        self,
        tool: str,
        argument_names: Iterable[str],
        outcome: str,
        seconds: float,
        caller: str | None,
    ) -> None:
        self._write(
            f"tool={_one_line(tool)} arguments={_one_line(','.join(argument_names))} "
            f"outcome={outcome} ms={seconds * 1000:.1f}"
            + (f' caller="{_one_line(caller)}"' if caller else ""),
            show=self._shows_calls,
        )

    def task(self, task_id: str, caller: str, outcome: str) -> None:
        self._write(f"task={task_id} caller={_one_line(caller)} outcome={outcome}")

    def crash(self, error: BaseException) -> None:
        """Where it happened. The exception's own text is left out, as it may quote values."""
        lines = [*traceback.format_tb(error.__traceback__), *getattr(error, "__notes__", ())]
        self._write(f"unexpected {type(error).__name__}\n{''.join(lines).rstrip()}")

    def warn(self, message: str) -> None:
        self._write(message)

    def _write(self, text: str, *, show: bool = True) -> None:
        line = f"{time.strftime('%Y-%m-%dT%H:%M:%S%z')} {text}\n"
        with self._lock:
            self._file.write(line.encode(errors="backslashreplace"))
            if show and self._stderr:
                with suppress(OSError, ValueError):  # A host may have closed it.
                    self._stderr.write(line)
                    self._stderr.flush()


def _one_line(text: str) -> str:
    return json.dumps(text[:_NAMES_LIMIT])[1:-1]
