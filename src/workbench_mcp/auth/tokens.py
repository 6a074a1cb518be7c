"""Bearer tokens. Only their hashes are stored, and they are random enough to need no salt."""

import hashlib
import re
import secrets
import time
from dataclasses import dataclass

import sqlalchemy as sa

from workbench_mcp.errors import SettingsError, ToolFailure, nearest
from workbench_mcp.rights import Rights
from workbench_mcp.state.database import StateDatabase

_NAME = re.compile(r"\w[\w.@ -]{0,63}")

_tokens = sa.table("tokens", *map(sa.column, ("digest", "name", "scopes", "created", "revoked")))
_column = _tokens.c
_IN_FORCE = sa.select(_column.name, _column.scopes, _column.created).where(
    _column.revoked.is_(None)
)
_BY_DIGEST = _IN_FORCE.where(_column.digest == sa.bindparam("digest"))
_ANY = sa.select(_column.name).limit(1)


@dataclass(frozen=True)
class Token:
    name: str
    rights: Rights
    created: float


class Tokens:
    def __init__(self, database: StateDatabase) -> None:
        self._database = database

    def create(self, name: str, rights: Rights) -> str:
        """Returns the secret, which cannot be had again."""
        if not _NAME.fullmatch(name):
            raise SettingsError(
                "A token's name is up to 64 letters, digits, spaces and the marks . _ @ -"
            )
        secret = f"wb_{secrets.token_urlsafe(32)}"
        row = {"name": name, "scopes": " ".join(sorted(rights.scopes)), "created": time.time()}
        with self._database.writing() as connection:
            if connection.execute(_IN_FORCE.where(_column.name == name)).first():
                raise ToolFailure(
                    f"There is already a token called {name!r}.",
                    hint="Choose another name, or revoke that one first.",
                )
            connection.execute(_tokens.insert(), {**row, "digest": _digest(secret)})
        return secret

    def revoke(self, name: str) -> None:
        names = [token.name for token in self.in_force()]
        if name not in names:
            meant = nearest(name, names, cutoff=0.6)
            suggestion = f" Did you mean {meant!r}?" if meant else ""
            raise ToolFailure(
                f"No token called {name!r} is in force.{suggestion}",
                hint="`workbench token list` shows them.",
            )
        with self._database.writing() as connection:
            wanted = (_column.name == name) & _column.revoked.is_(None)
            connection.execute(_tokens.update().where(wanted).values(revoked=time.time()))

    def in_force(self) -> list[Token]:
        return self._find(_IN_FORCE.order_by(_column.created))

    def matching(self, secret: str) -> Token | None:
        return next(iter(self._find(_BY_DIGEST, digest=_digest(secret))), None)

    def any_ever(self) -> bool:
        """Revoked ones count, or revoking the last token would open the server to everyone."""
        with self._database.reading() as connection:
            return connection.execute(_ANY).first() is not None

    def _find(self, query: sa.Executable, **values: str) -> list[Token]:
        with self._database.reading() as connection:
            rows = connection.execute(query, values)
            return [Token(name, Rights(frozenset(scopes.split())), at) for name, scopes, at in rows]


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
