"""Passwords in the addresses of databases and servers."""

import re
from urllib.parse import unquote

_PASSWORD = re.compile(r"password\s*=", re.IGNORECASE)
_SECRET_OPTION = re.compile(r"(?:password|passwd|pwd|secret|token|key)\s*=", re.IGNORECASE)


def holds_secret(location: str) -> bool:
    _, is_url, rest = location.partition("://")
    # Up to the last "@", because people leave "/" and "@" unescaped in passwords.
    if is_url and ":" in rest.rpartition("@")[0]:
        return True
    return bool(_SECRET_OPTION.search(unquote(rest)) or _PASSWORD.search(location))


def without_secrets(location: str, *, keep_path: bool = True) -> str:
    """For showing. A URL loses its login and its query."""
    scheme, is_url, rest = location.partition("://")
    if not is_url:
        return "(hidden)" if holds_secret(location) else location
    login, at, address = rest.rpartition("@")
    if "?" in login:  # Either side of that "@" may be part of a password.
        return f"{scheme}://(hidden)"
    place = re.split(r"[?#]" if keep_path else r"[?#]|/(?=.)", address)[0]
    return f"{scheme}://{'…@' if at else ''}{place}{'' if place == address else '…'}"
