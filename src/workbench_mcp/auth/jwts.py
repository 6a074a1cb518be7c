"""Access tokens from an identity provider, checked against the keys that it publishes."""

import threading
import time
from typing import Any
from urllib.parse import urlsplit

import httpx2
import jwt

from workbench_mcp.auth.callers import BadToken, Caller
from workbench_mcp.errors import ToolFailure
from workbench_mcp.rights import EVERY_RIGHT, Rights
from workbench_mcp.settings.sections import AuthSettings

# No shared-secret algorithm: a public key must never be usable as the secret.
_ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_ALGORITHMS.append("EdDSA")
_CLOCK_SKEW_SECONDS = 5
_TIMEOUT_SECONDS = 5
_SECONDS_BETWEEN_FETCHES = 5


class Issuer:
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
            raise BadToken("The token has expired.") from None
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
        return Caller(f"jwt:{subject}", name, _rights(claims))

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
                except (httpx2.HTTPError, jwt.PyJWTError, ValueError) as error:
                    self._failure = (time.monotonic() + _SECONDS_BETWEEN_FETCHES, str(error))
            raise ToolFailure(
                f"The keys of {self._settings.issuer} cannot be fetched: {self._failure[1]}.",
                hint="Check `issuer` under [auth], or name the key set with `jwks_url`.",
            )

    def _discover(self) -> str:
        """OpenID Connect puts its document after the issuer's path, and RFC 8414 before it."""
        issuer = self._settings.issuer
        scheme, host, path, _, _ = urlsplit(issuer.rstrip("/"))
        for location in (
            f"{path}/.well-known/openid-configuration",
            f"/.well-known/oauth-authorization-server{path}",
        ):
            response = httpx2.get(f"{scheme}://{host}{location}", timeout=_TIMEOUT_SECONDS)
            if response.status_code != httpx2.codes.OK:
                continue
            match response.json():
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
