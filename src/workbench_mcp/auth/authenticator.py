"""Finds the caller behind a bearer token, and knows whether one is needed."""

import asyncio
import hmac

import anyio

from workbench_mcp import system
from workbench_mcp.auth.callers import BadToken, Caller
from workbench_mcp.auth.jwts import Issuer
from workbench_mcp.auth.tokens import Token, Tokens
from workbench_mcp.rights import Rights
from workbench_mcp.settings import Settings
from workbench_mcp.state.database import StateDatabase

_SHARED = Caller("shared", "WORKBENCH_TOKEN", Rights.to(approve=False))
_STORED = "token:"
_THREADS = 4


class Authenticator:
    """Stored tokens are looked up for each request, so a new or revoked one counts at once."""

    def __init__(self, settings: Settings, database: StateDatabase) -> None:
        self._shared = settings.token.get_secret_value().encode() if settings.token else None
        self._issuer = Issuer(settings.auth) if settings.auth else None
        self._tokens = Tokens(database)
        # From the settings, because the stored tokens are lost with the state.
        is_proxied = settings.http.allowed_hosts or settings.a2a.public_url
        self._required = bool(self._shared or self._issuer or is_proxied)
        self._presented: set[str] = set()
        self._next_look: asyncio.Task[dict[str, Token]] | None = None
        # Apart, so that neither slow tools nor a slow issuer keep other callers waiting.
        self._state_threads = anyio.CapacityLimiter(_THREADS)
        self._issuer_threads = anyio.CapacityLimiter(_THREADS)
        self._process_threads = anyio.CapacityLimiter(_THREADS)

    def has_tokens(self) -> bool:
        return bool(self._shared or self._issuer) or self._tokens.any_ever()

    def look_if_required(self) -> bool:
        """Once true, it stays so."""
        if not self._required and self._tokens.any_ever():
            self._required = True
        return self._required

    async def is_required(self) -> bool:
        return self._required or await anyio.to_thread.run_sync(
            self.look_if_required, limiter=self._state_threads
        )

    async def is_own_user(self, client: tuple[str, int], server: tuple[str, int]) -> bool:
        """Asked for each request: a port that one user has closed may be another's next."""
        if system.HAS_SOCK_DIAG:
            return system.is_own_connection(client, server)
        return await anyio.to_thread.run_sync(
            system.is_own_connection, client, server, limiter=self._process_threads
        )

    async def caller(self, token: str) -> Caller:
        """Raises `BadToken`, or `ToolFailure` if the token could not be checked."""
        if self._shared and hmac.compare_digest(token.encode("latin-1"), self._shared):
            return _SHARED
        if self._issuer and token.count(".") == 2:
            return await anyio.to_thread.run_sync(
                self._issuer.caller, token, limiter=self._issuer_threads
            )
        self._presented.add(token)
        self._next_look = self._next_look or asyncio.create_task(self._look_up())
        if not (stored := (await asyncio.shield(self._next_look)).get(token)):
            raise BadToken("The token is wrong, or has been revoked.")
        return Caller(_STORED + stored.name, stored.name, stored.rights)

    async def _look_up(self) -> dict[str, Token]:
        """Requests that arrive together share a query, but never one that began before them."""
        async with self._state_threads:
            presented, self._presented, self._next_look = self._presented, set(), None
            return await anyio.to_thread.run_sync(
                self._tokens.matching, presented, limiter=anyio.CapacityLimiter(1)
            )

    async def check_again(self, caller: Caller, token: str) -> None:
        """For a request that stays open. Raises as `caller` does, but lets a JWT run out."""
        if caller.id.startswith(_STORED):
            await self.caller(token)

    async def is_revoked(self, caller: Caller) -> bool:
        """For work that outlasts its request. A successor must have at least the same rights."""
        if not caller.id.startswith(_STORED):
            return False
        tokens = await anyio.to_thread.run_sync(self._tokens.in_force, limiter=self._state_threads)
        return not any(
            token.name == caller.name and token.rights.scopes >= caller.rights.scopes
            for token in tokens
        )
