"""Files that tell a starting server whether the journal needs it, without loading the database."""

import os
import time
from contextlib import suppress
from pathlib import Path

UNSETTLED = "unsettled"
"""Begins the name of the lock that a change holds. Its file outlasts a process that is killed."""

_OLDEST = "oldest-change"


def unsettled(state_folder: Path) -> list[Path]:
    return list(state_folder.glob(f"{UNSETTLED}*"))


def note_oldest(state_folder: Path, moment: float) -> None:
    marker = state_folder / _OLDEST
    with suppress(OSError):  # The next change sees to expiry all the same.
        marker.touch(0o600)
        os.utime(marker, (moment, moment))


def has_expired(state_folder: Path, seconds: float) -> bool:
    try:
        return (state_folder / _OLDEST).stat().st_mtime < time.time() - seconds
    except OSError:
        return False
