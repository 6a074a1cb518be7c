"""Which files hold other people's text. That is known by where they came from."""

import hashlib
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from workbench_mcp import system
from workbench_mcp.calls import Call
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.paths import explained, folded
from workbench_mcp.settings import Settings

if TYPE_CHECKING:
    from workbench_mcp.state.database import StateDatabase

_MAIL_SUFFIXES = (".eml", ".emlx", ".msg", ".mbox", ".mbx")
_KEYS_AT_ONCE = 500


def note_read(call: Call, path: str) -> None:
    """For a resolved path whose content is going into the reply."""
    call.untrusted = call.untrusted or call.workspace.origins.is_foreign(path)


class Carried(NamedTuple):
    """A file that is moved or copied, by itself or in its folder."""

    source: str
    path: str
    leaves: bool


class Origins:
    """Remembers where Workbench has put other people's files, since a move or a copy loses the
    signs of their origin. Only hashes are kept, so no name outlasts `forget`."""

    def __init__(self, settings: Settings, database: Callable[[], "StateDatabase"]) -> None:
        self._database = database
        self._is_shared = bool(settings.state_url)
        self._marker = settings.folders.state / "has-foreign-files"
        """Until it exists, a read need not load the database."""

    def is_foreign(self, path: str) -> bool:
        try:
            return _has_sign(path) or bool(self._stored({_key(path)}))
        except ToolFailure:  # The file can still be read, but not vouched for.
            return True

    @contextmanager
    def following(
        self, carried: Collection[Carried], foreign: Iterable[str], own: Iterable[str]
    ) -> Iterator[None]:
        """Around a change that also writes these `foreign` and `own` files.

        Marks are set before it and cleared after it, so a crash can only leave one too many.
        """
        vacated = (each.source for each in carried if each.leaves)
        outdated = {*map(_key, [*vacated, *own, *(each.path for each in carried)])}
        stored = self._stored(outdated | {_key(each.source) for each in carried})
        marked = {*map(_key, foreign)} | {
            _key(each.path)
            for each in carried
            if _key(each.source) in stored or _has_sign(each.source)
        }
        if marked:
            with explained(str(self._marker)):
                self._marker.parent.mkdir(0o700, parents=True, exist_ok=True)
                self._marker.touch(0o600)
            self._write("INSERT INTO foreign_files VALUES (:key) ON CONFLICT DO NOTHING", marked)
        yield
        if cleared := (outdated & stored) - marked:
            with suppress(ToolFailure):  # The change stands.
                self._write("DELETE FROM foreign_files WHERE path_hash = :key", cleared)

    def _stored(self, keys: set[str]) -> set[str]:
        if not keys or not (self._is_shared or os.path.exists(self._marker)):
            return set()
        import sqlalchemy as sa

        column = sa.table("foreign_files", sa.column("path_hash")).c.path_hash
        found, rest = set[str](), iter(keys)
        with self._database().reading() as connection:
            while some := list(islice(rest, _KEYS_AT_ONCE)):
                found.update(connection.scalars(sa.select(column).where(column.in_(some))))
        return found

    def _write(self, statement: str, keys: set[str]) -> None:
        import sqlalchemy as sa

        with self._database().writing() as connection:
            connection.execute(sa.text(statement), [{"key": key} for key in sorted(keys)])


def _key(path: str) -> str:
    spelt = folded(path) if system.IGNORES_CASE else path
    return hashlib.sha256(ascii(spelt).encode()).hexdigest()[:32]


def _has_sign(path: str) -> bool:
    names = path.casefold().split(os.sep)
    return "downloads" in names[:-1] or _is_mail(path, names) or system.has_download_mark(path)


def _is_mail(path: str, names: list[str]) -> bool:
    """Apple keeps mail in folders called *.mbox, and Thunderbird beside an index."""
    if any(name.removesuffix(".gz").endswith(_MAIL_SUFFIXES) for name in names):
        return True
    folder, name = os.path.split(os.path.dirname(path))
    in_maildir = name in {"cur", "new"} and all(
        os.path.isdir(os.path.join(folder, each)) for each in ("cur", "new", "tmp")
    )
    return in_maildir or names[-1] == "mbox" or os.path.exists(f"{path}.msf")
