"""HTTP clients that are bounded in time and size. No failure quotes a URL, which may be secret."""

import ipaddress
import json
import ssl
import time
from collections.abc import AsyncIterator, Callable, Generator, Mapping
from dataclasses import dataclass
from typing import Any, cast

import httpx2

from workbench_mcp.errors import ToolFailure

REDIRECTS = 5
STREAM_TIMEOUT = (10, None, 30, 30)  # No limit on reading: each caller has a deadline.

_HEADERS = {"User-Agent": "Workbench"}


class HttpFailure(ToolFailure):
    """There is no usable answer. Unless it is `NotSent`, the request may have arrived."""


class NotSent(HttpFailure):
    """No connection was made."""


class OtherOrigin(HttpFailure):
    """A redirect that was not followed. The text is the origin that it led to."""


# Addresses.


def parse_url(text: str) -> httpx2.URL:
    """Empty, unless it is a usable HTTP address."""
    try:
        url = httpx2.URL(text)
        is_usable = url.scheme in {"http", "https"} and url.host and 0 <= (url.port or 0) < 2**16
    except (httpx2.InvalidURL, UnicodeError):
        return httpx2.URL()
    return url if is_usable else httpx2.URL()


def origin_of(url: httpx2.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


def without_login(url: str) -> str:
    """For showing. The query goes too, as it may hold a key."""
    return str(httpx2.URL(url).copy_with(userinfo=b"", query=None))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


# Whole answers, for code that runs in a thread.


@dataclass(frozen=True)
class Response:
    status: int
    headers: httpx2.Headers
    body: bytes
    links: dict[str | None, str]

    @property
    def data(self) -> Any:
        """The body as JSON, or None."""
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError):
            return None

    @property
    def redirect(self) -> str | None:
        """Where to send the same request instead."""
        return self.headers.get("Location") if self.status in {301, 302, 307, 308} else None


class _Login(httpx2.Auth):
    """Basic, until the server asks for Digest."""

    def __init__(self, name: str, password: str) -> None:
        self._digest = httpx2.DigestAuth(name, password)
        self._way: httpx2.Auth = httpx2.BasicAuth(name, password)

    def auth_flow(
        self, request: httpx2.Request
    ) -> Generator[httpx2.Request, httpx2.Response, None]:
        if self._way is not self._digest:
            response = yield next(self._way.auth_flow(request))
            offered = response.headers.get_list("WWW-Authenticate")
            schemes = {challenge.partition(" ")[0].lower() for challenge in offered}
            if response.status_code != 401 or "digest" not in schemes:
                return
            self._way = self._digest
            del request.headers["Authorization"]
        try:
            yield from self._digest.auth_flow(request)
        except (KeyError, NotImplementedError, ValueError):
            raise NotSent(
                "The server asks for a kind of Digest sign-in that is not known."
            ) from None


class Client:
    """Follows no redirect unless a request asks for that."""

    def __init__(
        self,
        seconds: float,
        megabytes: int,
        headers: Mapping[str, str] = _HEADERS,
        login: tuple[str, str] | None = None,
    ) -> None:
        self._seconds = seconds
        self._megabytes = megabytes
        try:
            auth = _Login(*login) if login else None
            self._client = httpx2.Client(auth=auth, timeout=seconds, headers=headers)
        except (httpx2.InvalidURL, OSError, ValueError) as error:
            raise NotSent(
                f"No connection can be set up ({type(error).__name__}).",
                user_hint="Check SSL_CERT_FILE and the proxy variables, such as ALL_PROXY. A "
                "proxy's address begins with http://, https://, socks5:// or socks5h://.",
            ) from None

    def request(
        self, method: str, url: str, check: Callable[[], None] = lambda: None, **options: Any
    ) -> Response:
        """`check` is called as the answer arrives, and raises to give up."""
        # The library's timeout is for each read, so a trickle would never meet it.
        deadline, body = time.monotonic() + self._seconds, bytearray()
        try:
            with self._client.stream(method, url, **options) as response:
                for block in response.iter_bytes():
                    check()
                    body += block
                    if time.monotonic() > deadline:
                        raise httpx2.ReadTimeout("")
                    if len(body) > self._megabytes * 2**20:
                        raise _too_large(self._megabytes)
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            reason = str(error) or "timed out"
            raise NotSent(f"The server cannot be reached ({reason}).") from None
        except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, UnicodeError):
            raise NotSent("The server cannot be reached (the address is not valid).") from None
        except httpx2.TimeoutException:
            raise HttpFailure(f"The server did not answer within {self._seconds:g} s.") from None
        except httpx2.HTTPError as error:
            raise HttpFailure(f"The server did not answer ({type(error).__name__}).") from None
        links = {name: link["url"] for name, link in response.links.items()}
        return Response(response.status_code, response.headers, bytes(body), links)


# Streams, for libraries that want a client of their own to drive.


def streaming_client(url: httpx2.URL, token: str, megabytes: int) -> httpx2.AsyncClient:
    """Reaches the origin of `url` and nothing else."""

    async def stay_at_origin(request: httpx2.Request) -> None:
        if origin_of(request.url) != origin_of(url):
            raise OtherOrigin(origin_of(request.url))

    async def bound(response: httpx2.Response) -> None:
        if response.status_code == httpx2.codes.SEE_OTHER and response.request.method == "POST":
            raise HttpFailure("It answered with a redirect in place of a result.")
        # A few compressed bytes could unpack to any size.
        if response.headers.get("content-encoding", "identity") != "identity":
            raise HttpFailure("It compressed its reply, though asked not to.")
        response.stream = _Bounded(cast("httpx2.AsyncByteStream", response.stream), megabytes)

    headers = _HEADERS | {"Accept-Encoding": "identity"}
    return httpx2.AsyncClient(
        headers=headers | ({"Authorization": f"Bearer {token}"} if token else {}),
        auth=(url.username, url.password) if url.userinfo else None,
        # Loading the trusted certificates would hold up the event loop for 30 ms.
        verify=url.scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        timeout=STREAM_TIMEOUT,
        follow_redirects=True,
        max_redirects=REDIRECTS,
        trust_env=not is_loopback(url.host),  # A proxy would be shown the token.
        event_hooks={"request": [stay_at_origin], "response": [bound]},
    )


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, megabytes: int) -> None:
        self._stream = stream
        self._megabytes = megabytes

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for block in self._stream:
            size += len(block)
            if size > self._megabytes * 2**20:
                raise _too_large(self._megabytes)
            yield block

    async def aclose(self) -> None:
        await self._stream.aclose()


def _too_large(megabytes: int) -> HttpFailure:
    return HttpFailure(f"Its reply is larger than {megabytes} MB.")
