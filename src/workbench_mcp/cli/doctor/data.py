"""Checks of what the tools reach: roots, databases, calendars and GitHub."""

import os
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from workbench_mcp.cli.doctor.checks import Check, Finding, known, new_call
from workbench_mcp.cli.hosts.addresses import without_secrets
from workbench_mcp.errors import ToolFailure
from workbench_mcp.settings import Settings
from workbench_mcp.settings.sections import GitHubSettings
from workbench_mcp.wording import counted

_DAYS_AHEAD = 30
_UNSET = "None here. Unless a host's entry names its own, a sample"


def data_checks(settings: Settings) -> Iterator[Check]:
    kinds = {"files": _roots, "sql": _databases, "calendar": _calendars, "github": _github}
    for toolset, checks in kinds.items():
        if toolset in (settings.toolsets or kinds):
            yield from checks(settings)
        else:
            yield known(toolset, Finding("off", "It is not among the toolsets."))


def _roots(settings: Settings) -> Iterator[Check]:
    for key in ("roots", "read_only_roots"):
        for path in getattr(settings.files, key):
            writable = not settings.read_only and path not in settings.files.read_only_roots
            fix = f"Make the folder, or correct the path ({settings.origins['files', key]})."
            yield Check("root", partial(_root, path, writable), fix)
    if not (settings.files.roots or settings.files.read_only_roots):
        fix = f"Name your folders with --root, or under [files] in {settings.config_file}."
        yield known("roots", Finding("off", f"{_UNSET} folder is served.", fix))


def _root(path: Path, writable: bool) -> Finding:
    try:
        os.scandir(path).close()
    except (FileNotFoundError, NotADirectoryError):
        problem = "is not a folder" if path.exists() else "does not exist"
        raise ToolFailure(f"{path} {problem}, so the server will not start.") from None
    except OSError as error:
        raise ToolFailure(
            f"{path} cannot be read: {error.strerror}.",
            hint="Check its permissions. On macOS, also those under Privacy & Security.",
        ) from None
    if writable and not os.access(path, os.W_OK):
        fix = "Check its permissions, or list it under read_only_roots."
        return Finding("warn", f"{path} can be read, but not written to.", fix)
    return Finding("ok", f"{path}{'' if writable else ' (read-only)'}")


def _databases(settings: Settings) -> Iterator[Check]:
    if not settings.databases:
        fix = f"Name yours with --db, or under [databases] in {settings.config_file}."
        yield known("databases", Finding("off", f"{_UNSET} database is served.", fix))
        return
    from workbench_mcp.server.workspace import Workspace
    from workbench_mcp.sql.databases import Databases

    databases = Databases(settings, lambda: Workspace(settings).sandbox)

    def check(name: str) -> Finding:
        engine = databases.find(name).engine
        catalog = engine.catalog(new_call())
        detail = f"{engine.dialect}, {counted(len(catalog.tables), 'table')}."
        if catalog.tables:
            return Finding("ok", " ".join([detail, *catalog.notes]))
        fix = "Check that it is the right one, and that the login may read its tables."
        return Finding("warn", " ".join([detail, *catalog.notes]), fix)

    fix = f"Check its path or URL ({settings.origins['databases',]})."
    for name in settings.databases:
        yield Check(f"database {name}", partial(check, name), fix)


def _calendars(settings: Settings) -> Iterator[Check]:
    if not settings.calendar.sources:
        detail = f"Only the local one. Times are in {settings.zone}."
        yield known("calendar", Finding("ok", detail))
        return
    from workbench_mcp.calendar.calendars import Calendars
    from workbench_mcp.state.database import StateDatabase

    calendars = Calendars(settings, StateDatabase.of(settings))

    def check(name: str) -> Finding:
        now = datetime.now(UTC)
        reading = calendars.read(new_call(), now, now + timedelta(days=_DAYS_AHEAD), only=name)
        if settings.calendar.default.partition("/")[0] == name:
            calendars.writable(new_call(), None)
        events = counted(sum(1 for _ in reading.occurrences(lambda _: True)), "event")
        detail = f"{events} in the next {_DAYS_AHEAD} days."
        if reading.skipped:
            detail += f" {len(reading.skipped):,} cannot be read. {reading.skipped[0]}"
            return Finding("warn", detail, "Mend them in the calendar's own program.")
        return Finding("ok", detail)

    fix = f"Check it under [calendar.sources] in {settings.config_file}."
    for name in settings.calendar.sources:
        yield Check(f"calendar {name}", partial(check, name), fix)


def _github(settings: Settings) -> Iterator[Check]:
    github = settings.github
    repos = dict.fromkeys(filter(None, [github.default_repo, *github.repos]))
    fix = "Check GITHUB_TOKEN, GITHUB_API_URL and the network."
    for repo in repos:
        yield Check(f"github {without_secrets(repo)}", partial(_repo, github, repo), fix)
    if not repos and github.token:
        yield Check("github", partial(_repo, github, None), fix)
    elif not repos:
        fix = f"Set GITHUB_TOKEN and GITHUB_DEFAULT_REPO in {settings.folders.config / '.env'}."
        yield known("github", Finding("off", "No repository, so sample issues are served.", fix))


def _repo(github: GitHubSettings, given: str | None) -> Finding:
    from workbench_mcp.github.client import Client
    from workbench_mcp.github.repos import Repos

    client = Client(github)
    if given is None:
        client.get(new_call(), client.url("/user"))
        return Finding("ok", "The token is accepted. No default repository is set.")
    repo = Repos(github).for_reading(given)
    client.get(new_call(), client.url(f"/repos/{repo}/issues", per_page=1))
    if github.token or github.writes == "off":
        return Finding("ok", "Its issues can be read.")
    return Finding("ok", "Its issues can be read. Posting needs GITHUB_TOKEN.")
