"""One peer, and HTTP that reaches its origin and nothing else."""

import ssl
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import cast

import httpx2

from workbench_mcp.agent.failures import quote
from workbench_mcp.errors import SettingsError
from workbench_mcp.invisible import revealed
from workbench_mcp.settings import Settings, sections
from workbench_mcp.web.addresses import is_loopback

_HTTP_TIMEOUT = (10, None, 30, 30)  # No limit on reading: each caller has a deadline.
_REDIRECT_LIMIT = 3


class PeerFailure(Exception):
    """The text is a sentence about "it", and may quote the peer."""


class NotTaken(PeerFailure):
    """The peer is known not to have acted on the request."""


@dataclass(frozen=True)
class Peer:
    name: str
    settings: sections.Peer

    def __post_init__(self) -> None:
        if not parsed(self.settings.url).host:
            raise SettingsError(f"The peer {self.name} needs a URL like http://127.0.0.1:8766.")
        if not (self.token.isascii() and self.token.isprintable()):
            raise SettingsError(f"The token of {self.name} has a character that no token has.")

    @property
    def url(self) -> httpx2.URL:
        return httpx2.URL(self.settings.url)

    @property
    def address(self) -> str:
        """Without the parts that may be secret."""
        return str(self.url.copy_with(userinfo=b"", query=None))

    @property
    def token(self) -> str:
        return self.settings.token.get_secret_value().strip() if self.settings.token else ""

    @property
    def label(self) -> str:
        origin = origin_of(self.url)
        return self.name if self.name == origin else f"{self.name} ({origin})"

    def without_token(self, text: str) -> str:
        return text.replace(self.token, "[hidden]") if self.token else text

    def quoted(self, words: object) -> str:
        return revealed(quote(str(words), [self.token]))

    def http(self, megabytes: int) -> httpx2.AsyncClient:
        """No response may be larger than `megabytes`."""

        async def stay_at_origin(request: httpx2.Request) -> None:
            if origin_of(request.url) != origin_of(self.url):
                raise NotTaken(
                    f"It redirects to {self.quoted(origin_of(request.url))}, which is not its "
                    "configured origin."
                )

        async def bound(response: httpx2.Response) -> None:
            if response.status_code == httpx2.codes.SEE_OTHER and response.request.method == "POST":
                raise PeerFailure("It answered with a redirect in place of a result.")
            # A few compressed bytes could unpack to any size.
            if response.headers.get("content-encoding", "identity") != "identity":
                raise PeerFailure("It compressed its reply, though asked not to.")
            response.stream = _Bounded(cast("httpx2.AsyncByteStream", response.stream), megabytes)

        headers = {"User-Agent": "Workbench", "Accept-Encoding": "identity"}
        return httpx2.AsyncClient(
            headers=headers | ({"Authorization": f"Bearer {self.token}"} if self.token else {}),
            auth=(self.url.username, self.url.password) if self.url.userinfo else None,
            # Loading the trusted certificates would hold up the event loop for 30 ms.
            verify=self.url.scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            timeout=_HTTP_TIMEOUT,
            follow_redirects=True,
            max_redirects=_REDIRECT_LIMIT,
            trust_env=not is_loopback(self.url.host),  # A proxy would be shown the token.
            event_hooks={"request": [stay_at_origin], "response": [bound]},
        )


def configured_peers(settings: Settings) -> dict[str, Peer]:
    return {name: Peer(name, section) for name, section in settings.peers.items()}


def parsed(url: str) -> httpx2.URL:
    """Empty, unless it is a usable HTTP address."""
    try:
        found = httpx2.URL(url)
        is_usable = found.scheme in {"http", "https"} and found.host and (found.port or 0) < 2**16
    except (httpx2.InvalidURL, UnicodeError):
        return httpx2.URL()
    return found if is_usable else httpx2.URL()


def origin_of(url: httpx2.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, megabytes: int) -> None:
        self._stream = stream
        self._megabytes = megabytes

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for block in self._stream:
            size += len(block)
            if size > self._megabytes * 2**20:
                raise PeerFailure(f"Its reply is larger than {self._megabytes} MB.")
            yield block

    async def aclose(self) -> None:
        await self._stream.aclose()
