"""What the tools may reach, under this command's settings and under each host's entry."""

from collections.abc import Iterator, Mapping

from workbench_mcp.calls import Fields
from workbench_mcp.rights import TOOLSETS
from workbench_mcp.settings import Settings
from workbench_mcp.text import redacted_address
from workbench_mcp.ui.review import short_path

_Grant = tuple[str, str]
"""A name, and what may be done with it."""

_POSTING = {
    "ask": "Posts need your yes",
    "allow": "The host asks before a post",
    "off": "Read only",
}
_RULING = {"allow": "Allowed unasked", "ask": "Needs your yes", "deny": "Refused"}


def access(own: Settings, hosts: Mapping[str, Settings]) -> Fields:
    """Each grant once, with the hosts that have it. It names none if these settings have it."""
    kinds = {"files": _folders, "sql": _databases, "calendar": _calendars, "github": _repositories}
    sections: Fields = {}
    for toolset, grants_in in (kinds | {"rules": _rules}).items():
        holders: dict[_Grant, list[str]] = {}
        for title, settings in {"": own, **hosts}.items():
            is_on = toolset not in TOOLSETS or toolset in (settings.toolsets or TOOLSETS)
            for grant in grants_in(settings) if is_on else ():
                holders.setdefault(grant, []).append(title)
        sections[toolset] = [
            {"name": name, "right": right, "holders": _named(titles, len(hosts))}
            for (name, right), titles in holders.items()
        ]
    used = {name for each in (own, *hosts.values()) for name in each.toolsets or TOOLSETS}
    return sections | {
        "off": sorted({*TOOLSETS} - used),
        "config": short_path(str(own.config_file)),
    }


def _named(titles: list[str], hosts: int) -> list[str]:
    return [] if len(titles) > hosts else [title or "Workbench's own chat" for title in titles]


def _folders(settings: Settings) -> Iterator[_Grant]:
    files = settings.files
    for path in dict.fromkeys([*files.roots, *files.read_only_roots]):
        yield short_path(str(path)), _right(settings, path not in files.read_only_roots)


def _databases(settings: Settings) -> Iterator[_Grant]:
    for name, location in settings.databases.items():
        yield f"{name}: {short_path(redacted_address(location))}", _right(settings, False)


def _calendars(settings: Settings) -> Iterator[_Grant]:
    yield "local", _right(settings, True)
    for name, source in settings.calendar.sources.items():
        # A feed's address is its password.
        place = redacted_address(source.caldav, keep_path=False) if source.caldav else "ICS"
        yield f"{name}: {place}", _right(settings, bool(source.caldav))


def _repositories(settings: Settings) -> Iterator[_Grant]:
    github = settings.github
    writes = github.writes if github.token and not settings.read_only else "off"
    for repo in dict.fromkeys(filter(None, [github.default_repo, *github.repos])):
        yield redacted_address(repo), _POSTING[writes]
    if not github.repos and (github.token or github.default_repo):
        yield (
            f"Any other {'that the token reaches' if github.token else 'that is public'}",
            "Read only",
        )


def _rules(settings: Settings) -> Iterator[_Grant]:
    for rule in settings.rules:
        yield " in ".join(filter(None, [rule.tool, rule.path])), _RULING[rule.action]


def _right(settings: Settings, is_writable: bool) -> str:
    return "Read and change" if is_writable and not settings.read_only else "Read only"
