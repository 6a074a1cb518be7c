"""The files that `[servers.*]` names, which Workbench runs or hands to a program that it runs."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath
from typing import TYPE_CHECKING
from urllib.parse import unquote

from workbench_mcp import system

if TYPE_CHECKING:
    from workbench_mcp.settings import Settings
    from workbench_mcp.settings.sections import OtherServer

_CHANGES_FOLDER = frozenset({"--directory", "--cwd", "--chdir", "--prefix", "-C", "cd"})
_INTERPRETER = re.compile(r"(py|python[\d.]*|node)(\.exe)?", re.IGNORECASE)
_ENTRY_POINTS = ("__main__.py", "index.js", "package.json")


def program_files(settings: "Settings") -> tuple[str, ...]:
    """Each such file, whether or not it exists, and each link that leads to one."""
    folder = settings.config_file.parent
    start = str(folder) if folder.is_dir() else os.path.expanduser("~")
    named = {path for server in settings.servers.values() for path in _named(server, start)}
    files = (path for path in named if "\0" not in path and not os.path.isdir(path))
    return tuple(sorted({step for path in files for step in _way_to(path)}))


def _named(server: "OtherServer", start: str) -> Iterator[str]:
    if not server.command:
        return
    own_path = server.env.get("PATH")
    search = os.get_exec_path({"PATH": own_path.get_secret_value()} if own_path else None)
    search = [os.path.join(start, folder) for folder in search]
    # In every folder of the search path, since a new file could come before the one found today.
    for name in system.program_names(os.path.expanduser(server.command)):
        yield from (os.path.join(folder, name) for folder in (start, *search))

    folders, previous = [start], ""
    for word in (word for argument in server.args for word in _words(argument)):
        paths = [os.path.join(folder, os.path.expanduser(word)) for folder in folders]
        if previous in _CHANGES_FOLDER:
            folders.append(paths[-1])
        previous = word
        if word.startswith("-"):
            continue
        yield from paths
        # A launcher, such as `env` or `sh -c`, looks its program up too.
        yield from filter(os.path.isfile, (os.path.join(folder, word) for folder in search))

    # Python and Node run a folder by its entry point, and Node completes a name with `.js`.
    if _INTERPRETER.fullmatch(os.path.basename(server.command)):
        for word in [word for word in server.args if not word.startswith("-")][:1]:
            script = os.path.join(start, os.path.expanduser(word))
            yield f"{script}.js"
            yield from (os.path.join(script, name) for name in _ENTRY_POINTS)


def _words(argument: str) -> Iterator[str]:
    """Reads it as a path, a shell's line, `--flag=path`, `file://path` and `script.py:app`."""
    words = [argument]
    with suppress(ValueError):  # With an unmatched quote, it is no shell's line.
        if argument.split() != words:
            words += [word.rstrip(";") for word in shlex.split(argument)]
    for word in words:
        flag, equals, value = word.partition("=")
        for each in filter(None, [word, flag, value] if equals else [word]):
            if each.startswith("file://"):
                yield system.path_from_uri(unquote(each.removeprefix("file://")))
            elif script := re.fullmatch(r"(.+\.\w+):[\w.]+", each):
                yield from (each, script[1])
            else:
                yield each


def _way_to(path: str) -> set[str]:
    """Where the path ends, and each link that could be replaced to make it end elsewhere."""
    found, waiting = {os.path.realpath(path)}, [path]
    links: set[str] = set()
    while waiting:
        whole = PurePath(waiting.pop())
        for step in filter(os.path.islink, (whole, *whole.parents)):
            folder = os.path.realpath(step.parent)
            if (link := os.path.join(folder, step.name)) not in links:
                links.add(link)
                waiting.append(os.path.join(folder, os.readlink(link)))
    return found | links
