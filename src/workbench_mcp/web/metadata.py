"""Protected resource metadata (RFC 9728), from which a client learns where to sign in."""

from typing import Any
from urllib.parse import urlsplit

from workbench_mcp.rights import APPROVE, EVERY_RIGHT
from workbench_mcp.settings.sections import AuthSettings

_WELL_KNOWN = "/.well-known/oauth-protected-resource"


def document(auth: AuthSettings) -> dict[str, Any]:
    return {
        "resource": _resource(auth),
        "authorization_servers": [auth.issuer],
        "scopes_supported": [*sorted(EVERY_RIGHT.scopes - {APPROVE}), APPROVE],
        "bearer_methods_supported": ["header"],
        "resource_name": "Workbench",
    }


def paths(auth: AuthSettings) -> set[str]:
    """MCP clients try the endpoint's own location, and then the root."""
    return {_own_path(auth), f"{_WELL_KNOWN}/mcp", _WELL_KNOWN}


def url(auth: AuthSettings) -> str | None:
    scheme, host, *_ = urlsplit(_resource(auth))
    return f"{scheme}://{host}{_own_path(auth)}" if scheme in {"http", "https"} else None


def _own_path(auth: AuthSettings) -> str:
    return _WELL_KNOWN + urlsplit(_resource(auth)).path.rstrip("/")


def _resource(auth: AuthSettings) -> str:
    return auth.resource or auth.audience
