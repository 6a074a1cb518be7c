"""`@path` in a message. The server reads the file, so its roots and its deny list hold."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from mcp_types import CallToolResult

from workbench_mcp.agent.events import Attachment
from workbench_mcp.cli.screen import Screen, error_of
from workbench_mcp.cli.session import Session
from workbench_mcp.errors import SettingsError

_MOST = 20
_CHOICES = 200

# Not in the middle of a word, as in a mail address.
_MENTION = re.compile(r'(?<![^\s(\[])@(?:"([^"\n\0]{1,4096})"|([^\s"\0]{1,4096}))')
_PUNCTUATION = ".,;:!?)]'\u3002\uff0c\uff1f"
_LIKE_A_FILE = re.compile(r"^[.~/\\]|\.\w{1,8}$")


def attachments_in(text: str, session: Session, screen: Screen) -> list[Attachment]:
    """A name that is no file, such as @alice, is only a word."""
    found: list[Attachment] = []
    mentions = (quoted or bare.rstrip(_PUNCTUATION) for quoted, bare in _MENTION.findall(text))
    for name in filter(None, dict.fromkeys(mentions)):
        if attachment := _resource(name, session) or _file(name, session):
            if len(found) == _MOST:
                raise SettingsError(f"At most {_MOST} files can be attached. Name their folder.")
            found.append(attachment)
        elif _LIKE_A_FILE.search(name):
            screen.warn(f"@{name} is not attached, as the tools find no such file.")
    for attachment in found:
        screen.note(f"Attached {attachment.name}")
    return found


def path_choices(begun: str, session: Session) -> Iterator[tuple[str, str]]:
    """What Tab offers after an @."""
    folder, start = os.path.split(begun.removeprefix("@"))
    for base in _bases(session):
        try:
            entries = sorted((base / os.path.expanduser(folder)).iterdir())
        except (OSError, ValueError):
            continue
        shown = (each for each in entries if each.name.startswith(start))
        for entry in [each for each in shown if start or each.name[0] != "."][:_CHOICES]:
            path = os.path.join(folder, entry.name) + ("/" if os.path.isdir(entry) else "")
            yield (f'@"{path}"' if " " in path else f"@{path}"), ""


def _bases(session: Session) -> list[Path]:
    return list(dict.fromkeys([Path.cwd(), *session.roots]))


def _resource(name: str, session: Session) -> Attachment | None:
    server, uri = session.place_of_resource(name)
    if server is None:
        return None
    return Attachment(name, session.wait(session.other_servers[server].read(uri)))


def _file(name: str, session: Session) -> Attachment | None:
    """Looks in the working folder, then in each root, and then where the server would."""
    places = (str(base / os.path.expanduser(name)) for base in _bases(session))
    here = [place for place in dict.fromkeys(places) if os.path.exists(place)]
    is_meant = bool(here and (_LIKE_A_FILE.search(name) or "/" in name))
    session.wait(session.server.connect())
    if "read_file" not in session.server.tools:
        if is_meant:
            raise SettingsError(f"@{name} cannot be attached, as the file tools are not offered.")
        return None
    failures: list[CallToolResult] = []
    for path in [*here, name]:
        tool = "list_files" if path in here and os.path.isdir(path) else "read_file"
        result = session.wait(session.server.call(tool, {"path": path}))
        if not result.is_error:
            return Attachment(path, result)
        failures.append(result)
    if is_meant:
        raise SettingsError(
            f"@{name} cannot be attached, so nothing was sent. {error_of(failures[0])}"
        )
    return None
