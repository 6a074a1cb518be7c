"""Finds the caller behind a bearer token: one of our own, or an identity provider's."""

import asyncio
import hmac
import threading
import time
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import anyio
import jwt

from workbench_mcp import http, system
from workbench_mcp.errors import ToolFailure
from workbench_mcp.rights import EVERY_RIGHT, Rights
from workbench_mcp.settings import Settings
from workbench_mcp.settings.sections import AuthSettings
from workbench_mcp.state.database import StateDatabase
from workbench_mcp.web.callers import BadToken, Caller
from workbench_mcp.web.tokens import Token, Tokens

# No shared-secret algorithm: a public key must never be usable as the secret.
_ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_ALGORITHMS.append("EdDSA")
_CLOCK_SKEW_SECONDS = 5
_TIMEOUT_SECONDS = 5
_SECONDS_BETWEEN_FETCHES = 5
_SECONDS_BETWEEN_CHECKS = 1
_EXPIRED = "The token has expired."

_SHARED = Caller("shared", "WORKBENCH_TOKEN", Rights.to(approve=False))
_STORED = "token:"
_THREADS = 4


class Issuer:
    """Access tokens from an identity provider, checked against the keys that it publishes."""

    def __init__(self, settings: AuthSettings) -> None:
        self._settings = settings
        self._client: jwt.PyJWKClient | None = None
        self._fetching = threading.Lock()
        self._failure: tuple[float, str] | None = None

    def check(self) -> None:
        """Raises `ToolFailure` unless the provider's keys can be had."""
        self._keys()

    def caller(self, token: str) -> Caller:
        try:
            key_id = jwt.get_unverified_header(token).get("kid")
            claims = jwt.decode(
                token,
                self._key(key_id),
                _ALGORITHMS,
                options={"require": ["exp", "sub"]},
                audience=self._settings.audience,
                issuer=self._settings.issuer,
                leeway=_CLOCK_SKEW_SECONDS,
            )
        except jwt.ExpiredSignatureError:
            raise BadToken(_EXPIRED) from None
        except jwt.InvalidAudienceError:
            raise BadToken("The token is for another audience.") from None
        except jwt.InvalidIssuerError:
            raise BadToken("The token is from another issuer.") from None
        except jwt.MissingRequiredClaimError as error:
            raise BadToken(f"The token has no {error.claim} claim.") from None
        except (jwt.PyJWTError, TypeError):  # The latter if the algorithm does not fit the key.
            raise BadToken("The token is not valid.") from None
        subject, email = claims["sub"], claims.get("email")
        name = f"{subject} ({email})" if email and email != subject else subject
        expires = int(claims["exp"]) + _CLOCK_SKEW_SECONDS
        return Caller(f"jwt:{subject}", name, _rights(claims), expires=expires)

    def _key(self, key_id: str | None) -> Any:
        client = self._keys()
        try:
            return client.get_signing_key(key_id or "").key
        except (jwt.PyJWKClientError, ValueError):
            raise BadToken("The token's kid names none of the issuer's keys.") from None

    def _keys(self) -> jwt.PyJWKClient:
        with self._fetching:
            # While the provider is down, requests must not queue up to wait for it one by one.
            if not self._failure or time.monotonic() > self._failure[0]:
                try:
                    self._client = self._client or jwt.PyJWKClient(
                        self._settings.jwks_url or self._discover(),
                        timeout=_TIMEOUT_SECONDS,
                        cooldown_duration=_SECONDS_BETWEEN_FETCHES,
                    )
                    self._client.get_signing_keys()
                    return self._client
                except (http.HttpFailure, jwt.PyJWTError, ValueError) as error:
                    reason = str(error).rstrip(".")
                    self._failure = (time.monotonic() + _SECONDS_BETWEEN_FETCHES, reason)
            raise ToolFailure(
                f"The keys of {self._settings.issuer} cannot be fetched: {self._failure[1]}.",
                hint="Check `issuer` under [auth], or name the key set with `jwks_url`.",
            )

    def _discover(self) -> str:
        """OpenID Connect puts its document after the issuer's path, and RFC 8414 before it."""
        issuer = self._settings.issuer
        scheme, host, path, _, _ = urlsplit(issuer.rstrip("/"))
        client = http.Client(_TIMEOUT_SECONDS, megabytes=1)
        for location in (
            f"{path}/.well-known/openid-configuration",
            f"/.well-known/oauth-authorization-server{path}",
        ):
            response = client.request("GET", f"{scheme}://{host}{location}")
            if response.status != HTTPStatus.OK:
                continue
            match response.data:
                case {"issuer": named} if named != issuer:
                    raise ValueError(f"it calls itself {named!r}")
                case {"jwks_uri": str(url)} if urlsplit(url).scheme in {"https", scheme}:
                    return url
        raise ValueError("it has no discovery document with a usable jwks_uri")


def _rights(claims: dict[str, Any]) -> Rights:
    """RFC 9068 says `scope`. Microsoft and Okta say `scp`, and Okta makes it a list."""
    scopes = claims.get("scope") or claims.get("scp")
    words = scopes if isinstance(scopes, list) else str(scopes).split()
    return Rights(frozenset(scope for scope in EVERY_RIGHT.scopes if scope in words))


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

    async def ended(self, caller: Caller, token: str) -> str | None:
        """For a request that stays open: why its token no longer holds, if it does not."""
        if caller.expires is not None and time.time() > caller.expires:
            return _EXPIRED
        try:
            if caller.id.startswith(_STORED):
                await self.caller(token)
        except BadToken as error:
            return str(error)
        except ToolFailure:
            pass  # A stream outlasts a restart of the database.
        return None

    async def until_ended(self, caller: Caller, token: str) -> str:
        while True:
            # All open requests ask at the same moment, and so share a query.
            await asyncio.sleep(-time.monotonic() % _SECONDS_BETWEEN_CHECKS)
            if why := await self.ended(caller, token):
                return why

    async def is_revoked(self, caller: Caller) -> bool:
        """For work that outlasts its request. A successor must have at least the same rights."""
        if not caller.id.startswith(_STORED):
            return False
        tokens = await anyio.to_thread.run_sync(self._tokens.in_force, limiter=self._state_threads)
        return not any(
            token.name == caller.name and token.rights.scopes >= caller.rights.scopes
            for token in tokens
        )
