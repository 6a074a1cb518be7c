"""Where a server listens, and under which names it may be reached."""

import ipaddress
import socket
from urllib.parse import urlsplit

from workbench_mcp import system
from workbench_mcp.errors import SettingsError, ToolFailure
from workbench_mcp.http import is_loopback
from workbench_mcp.settings import Settings
from workbench_mcp.web.authenticator import Authenticator


def check_exposure(host: str, authenticator: Authenticator) -> None:
    if authenticator.look_if_required() and authenticator.has_tokens():
        return
    if not is_loopback(host):
        why = "beyond loopback, anyone could use your tools"
    elif not system.can_tell_who_connects():
        why = "this system cannot tell your programs from those of its other users"
    else:
        return
    raise SettingsError(
        f"Refusing to listen on {host!r} with no authentication: {why}. "
        "Run `workbench token create NAME`, or set WORKBENCH_TOKEN or [auth]."
    )


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise ToolFailure(
            f"Cannot listen on {host}, port {port}: {error.strerror}.",
            hint="Choose another with --port.",
        ) from None
    # Connections inherit this. Without it, each small reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(host: str, listener: socket.socket) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"


class OwnNames:
    """A web page can point a name of its own at any address, so only our names are served."""

    def __init__(self, host: str, settings: Settings) -> None:
        self._is_exposed = not is_loopback(host)
        urls = [settings.a2a.public_url]
        urls += [settings.auth.audience, settings.auth.resource] if settings.auth else []
        names = [host, *settings.http.allowed_hosts, *(_host_of(url) for url in urls if url)]
        names += [socket.gethostname()] if self._is_exposed else []
        self._names = {name.lower() for name in names if name}

    def has_host(self, header: str) -> bool:
        host = _host_of(f"//{header}")
        return self._is_ours(host) or (self._is_exposed and _address(host) is not None)

    def has_origin(self, header: str) -> bool:
        return self._is_ours(_host_of(header))

    def _is_ours(self, host: str) -> bool:
        return host in self._names or is_loopback(host)


def _host_of(url: str) -> str:
    try:
        return "" if "@" in url else urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
