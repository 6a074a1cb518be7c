"""The private folders that hold a copy of data while it loads, and the clearing of those left over.

A folder's maker keeps a file in it in use. The system ends that however the process dies.
"""

import os
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from workbench_mcp import system
from workbench_mcp.files.paths import explained

SPOOL_FILE = "data"

_NAME = re.compile(r"workbench-[0-9a-f]{16}")
_MARK = "in-use"
_UNMARKED_SECONDS = 3600


def new_spool_path() -> str:
    temporary = system.real_path(tempfile.gettempdir())
    return os.path.join(temporary, f"workbench-{secrets.token_hex(8)}")


@contextmanager
def existing_spool(folder: str) -> Iterator[None]:
    with ExitStack() as stack:
        with explained(folder):
            os.mkdir(folder, 0o700)
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            mark = stack.enter_context(open(os.path.join(folder, _MARK), "xb", buffering=0))
            system.keep_in_use(mark.fileno())
            mark.write(b"1")  # Until now, a folder that is being made looks like one left over.
        # Also before the mark is let go, or another process could clear the path's next folder.
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield


def clear_abandoned_spools() -> None:
    with suppress(OSError), os.scandir(tempfile.gettempdir()) as entries:
        for entry in entries:
            with suppress(OSError):
                if _NAME.fullmatch(entry.name) and _is_abandoned(entry.path):
                    shutil.rmtree(entry.path)


def _is_abandoned(folder: str) -> bool:
    status = os.lstat(folder)
    if system.is_link(status) or not system.is_ours(status):
        return False
    mark = os.path.join(folder, _MARK)
    if os.path.exists(mark) and os.path.getsize(mark):
        return not system.is_in_use(mark)
    return time.time() - status.st_mtime > _UNMARKED_SECONDS
