"""The secrets that the state holds: bearer tokens, and the keys that replicas share."""

import hashlib
import re
import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from workbench_mcp.errors import SettingsError, ToolFailure, suggestion
from workbench_mcp.rights import Rights
from workbench_mcp.state.database import StateDatabase

_NAME = re.compile(r"\w[\w.@ -]{0,63}")

_tokens = sa.table("tokens", *map(sa.column, ("digest", "name", "scopes", "created", "revoked")))
_column = _tokens.c
_IN_FORCE = sa.select(_column.name, _column.scopes, _column.created).where(
    _column.revoked.is_(None)
)
_BY_DIGESTS = _IN_FORCE.add_columns(_column.digest).where(
    _column.digest.in_(sa.bindparam("digests", expanding=True))
)
_ANY = sa.select(_column.name).limit(1)

_keys = sa.table("keys", sa.column("purpose"), sa.column("value"))


@dataclass(frozen=True)
class Token:
    name: str
    rights: Rights
    created: float


class Tokens:
    """Bearer tokens. Only their hashes are stored, and they are random enough to need no salt."""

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
        with self._database.writing(f"token {name}") as connection:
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
            raise ToolFailure(
                f"No token called {name!r} is in force.{suggestion(name, names)}",
                hint="`workbench token list` shows them.",
            )
        with self._database.writing() as connection:
            wanted = (_column.name == name) & _column.revoked.is_(None)
            connection.execute(_tokens.update().where(wanted).values(revoked=time.time()))

    def in_force(self) -> list[Token]:
        with self._database.reading() as connection:
            return list(map(_token, connection.execute(_IN_FORCE.order_by(_column.created))))

    def matching(self, presented: Iterable[str]) -> dict[str, Token]:
        """Those in force, by their secrets."""
        by_digest = {_digest(secret): secret for secret in presented}
        with self._database.reading() as connection:
            rows = connection.execute(_BY_DIGESTS, {"digests": [*by_digest]})
            return {by_digest[row.digest]: _token(row) for row in rows}

    def any_ever(self) -> bool:
        """Revoked ones count, or revoking the last token would open the server to everyone."""
        with self._database.reading() as connection:
            return connection.execute(_ANY).first() is not None


def _token(row: sa.Row[*tuple[Any, ...]]) -> Token:
    return Token(row.name, Rights(frozenset(row.scopes.split())), row.created)


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def shared_key(database: StateDatabase, purpose: str) -> bytes:
    """Random keys that all replicas share."""
    with database.writing(f"key {purpose}") as connection:
        value = connection.scalar(sa.select(_keys.c.value).where(_keys.c.purpose == purpose))
        if value is None:
            value = secrets.token_hex(32)
            connection.execute(_keys.insert().values(purpose=purpose, value=value))
    return bytes.fromhex(value)
