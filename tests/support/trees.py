"""Folders to test on, and exact pictures of them."""

import os
import shutil
import stat
import sys

import pytest

from tests.support.processes import WORKBENCH

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX links and modes")


def forbidden_on_windows(*names):
    """Parameters for a test, which are left out there."""
    mark = pytest.mark.skipif(sys.platform == "win32", reason="Windows allows no such name")
    return [pytest.param(name, marks=mark) for name in names]


def make(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def picture(root):
    """Every name below `root`, with its mode and its bytes or link target."""
    found = {}
    for folder, folders, files in os.walk(root):
        for name in folders + files:
            path = os.path.join(folder, name)
            mode = os.lstat(path).st_mode
            content = os.readlink(path) if stat.S_ISLNK(mode) else None
            if stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = file.read()
            found[os.path.relpath(path, root)] = (mode, content)
    return found


def body(reply):
    """What `read_file` gave, without its header."""
    return reply.partition("\n")[2]


def results(reply):
    """The lines of a listing or search, without its title and notes."""
    return [line for line in reply.split("\n")[1:] if not line.startswith("[") or line[-1] != "]"]


def unprivileged_workbench():
    """The command, made subject to file permissions even when the tests run as root."""
    if sys.platform == "win32":
        pytest.skip("needs POSIX permissions")
    if os.geteuid() != 0:
        return WORKBENCH
    if not shutil.which("setpriv"):
        pytest.skip("root ignores permissions, and setpriv is not installed")
    rights = "-dac_override,-dac_read_search,-fowner,-chown"
    return ("setpriv", f"--bounding-set={rights}", f"--inh-caps={rights}", *WORKBENCH)
