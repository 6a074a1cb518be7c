"""Other A2A agents, from `[peers.NAME]`: reaching them, their cards, and choosing one."""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast

import httpx2
from a2a.client.card_resolver import parse_agent_card
from a2a.types import AgentCard, AgentInterface
from a2a.utils import errors
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH, TransportProtocol

from workbench_mcp.a2a.wire import EXTENSION_URI
from workbench_mcp.agent.events import quote
from workbench_mcp.errors import SettingsError
from workbench_mcp.settings import Settings, sections
from workbench_mcp.text import revealed
from workbench_mcp.web.addresses import is_loopback

_HTTP_TIMEOUT = (10, None, 30, 30)  # No limit on reading: each caller has a deadline.
_REDIRECT_LIMIT = 3

_REFUSALS = (
    errors.ContentTypeNotSupportedError,
    errors.ExtensionSupportRequiredError,
    errors.InvalidParamsError,
    errors.InvalidRequestError,
    errors.JSONParseError,
    errors.MethodNotFoundError,
    errors.UnsupportedOperationError,
    errors.VersionNotSupportedError,
)

BINDINGS: list[str] = [TransportProtocol.JSONRPC, TransportProtocol.HTTP_JSON]

_SECONDS_TO_FETCH = 5
_SECONDS_TO_KEEP = 300
_SECONDS_TO_KEEP_SILENCE = 30
_MEGABYTES = 1
_SKILLS_SHOWN = 50


# One peer, and HTTP that reaches its origin and nothing else.


class PeerFailure(Exception):
    """The text is a sentence about "it", and may quote the peer."""


class NotTaken(PeerFailure):
    """The peer is known not to have acted on the request."""


@dataclass(frozen=True)
class Peer:
    name: str
    settings: sections.PeerSettings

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


# What an error on the way to a peer means: above all, whether the peer may have acted.


class Passing(PeerFailure):
    """The same request may work in a moment, as after a restart."""


class Unavailable(Passing, NotTaken):
    pass


@contextmanager
def explained(peer: Peer) -> Iterator[None]:
    try:
        yield
    except PeerFailure:
        raise
    except Exception as error:  # For a reply that is off spec, the SDK raises almost anything.
        raise _failure(peer, error) from None


def _failure(peer: Peer, error: Exception) -> PeerFailure:
    cause = error if isinstance(error, httpx2.HTTPError) else error.__cause__
    if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout):
        return Unavailable(f"It cannot be reached ({peer.quoted(cause) or 'timed out'}).")
    if isinstance(cause, httpx2.TransportError):
        return Passing("The connection to it broke.")
    if isinstance(error, errors.TaskNotFoundError):
        return PeerFailure("It no longer knows the task.")
    if isinstance(cause, httpx2.HTTPStatusError) and not _has_own_words(error):
        return _of_status(cause.response)
    if isinstance(error, _REFUSALS):
        return NotTaken(f"It refused the request: {peer.quoted(error)}.")
    if isinstance(error, errors.A2AError):
        return PeerFailure(f"It reported an error: {peer.quoted(error)}.")
    return PeerFailure(f"Its reply is not valid A2A: {peer.quoted(error)}.")


def _has_own_words(error: Exception) -> bool:
    """The SDK makes up a MethodNotFoundError for any 404, with the whole address in it."""
    return isinstance(error, _REFUSALS) and not isinstance(error, errors.MethodNotFoundError)


def _of_status(response: httpx2.Response) -> PeerFailure:
    status = response.status_code
    if status in {401, 403}:
        return NotTaken(f"It refused us (HTTP {status}). Check its `token` under [peers].")
    # A bare 503 may be a proxy's, which lost the peer after passing the request on.
    if status == 429 or (status == 503 and "retry-after" in response.headers):
        return Unavailable(f"It is too busy (HTTP {status}).")
    if status >= 500:
        return Passing(f"It failed (HTTP {status}).")
    return NotTaken(f"It did not answer as an A2A agent (HTTP {status}). Check its `url`.")


# Peers' cards: fetched with a deadline, and kept for a while.


Found = AgentCard | PeerFailure


class Cards:
    """Holds no connection, so conversations on any thread or event loop can share one."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._kept: dict[Peer, tuple[float, Found]] = {}

    async def of(self, peers: Iterable[Peer]) -> dict[Peer, Found]:
        """A card that is returned has endpoints that we may use, and only those."""
        peers = list(peers)
        return dict(zip(peers, await asyncio.gather(*map(self._one, peers)), strict=True))

    def forget(self, peer: Peer) -> None:
        self._kept.pop(peer, None)

    async def _one(self, peer: Peer) -> Found:
        expiry, found = self._kept.get(peer, (0, None))
        if found is not None and self._clock() < expiry:
            return found
        try:
            found, seconds = usable(peer, await fetch_card(peer)), _SECONDS_TO_KEEP
        except _NoCard as silence:  # Only this failure is slow to find again.
            found, seconds = silence, _SECONDS_TO_KEEP_SILENCE
        except PeerFailure as failure:
            return failure
        self._kept[peer] = self._clock() + seconds, found
        return found


class _NoCard(PeerFailure):
    pass


async def fetch_card(peer: Peer) -> AgentCard:
    url = peer.url
    if not url.path.endswith(".json"):
        url = url.copy_with(path=url.path.rstrip("/") + AGENT_CARD_WELL_KNOWN_PATH)
    seconds = min(peer.settings.timeout_seconds, _SECONDS_TO_FETCH)
    try:
        async with peer.http(_MEGABYTES) as http, asyncio.timeout(seconds):
            with explained(peer):
                card = parse_agent_card((await http.get(url)).raise_for_status().json())
    except TimeoutError:
        raise _NoCard(f"It did not send its card within {seconds:g} seconds.") from None
    if not card.supported_interfaces:
        raise PeerFailure("What it sent is not an agent card: it names no endpoint.")
    return card


def usable(peer: Peer, card: AgentCard) -> AgentCard:
    """The card, with only the endpoints that are at the peer's own origin."""
    spoken = [each for each in card.supported_interfaces if each.protocol_binding in BINDINGS]
    if not spoken:
        raise PeerFailure("Its card offers neither JSON-RPC nor HTTP+JSON.")
    own = [found for each in spoken if (found := _at_own_origin(peer, each))]
    if not own:
        raise PeerFailure(
            f"Its card sends callers to {peer.quoted(spoken[0].url)}, which is not its configured "
            "origin. If that is the right address, make it the peer's `url`."
        )
    narrowed = AgentCard()
    narrowed.CopyFrom(card)
    del narrowed.supported_interfaces[:]
    narrowed.supported_interfaces.extend(own)
    return narrowed


def knows_repeats(card: AgentCard) -> bool:
    """Whether a message that is sent again is the same task."""
    return any(extension.uri == EXTENSION_URI for extension in card.capabilities.extensions)


def outline(peer: Peer, card: AgentCard) -> dict[str, Any]:
    """What is needed to choose among peers, with every text kept short."""
    skills = [
        {"id": peer.quoted(skill.id), "description": peer.quoted(skill.description or skill.name)}
        for skill in card.skills[:_SKILLS_SHOWN]
    ]
    more = {"more_skills": len(card.skills) - len(skills)} if card.skills[_SKILLS_SHOWN:] else {}
    return {"description": peer.quoted(card.description), "skills": skills, **more}


def _at_own_origin(peer: Peer, interface: AgentInterface) -> AgentInterface | None:
    url = parsed(interface.url)
    # An agent seldom knows by which name it is reached, and gives the address it listens on.
    if url.host in {"0.0.0.0", "::"} or is_loopback(url.host):
        url = url.copy_with(host=peer.url.host)
    if origin_of(url) != origin_of(peer.url):
        return None
    own = AgentInterface()
    own.CopyFrom(interface)
    own.url = str(url)
    return own


# Which peers could take a task, by the skills on their cards.


def capable(cards: Mapping[Peer, Found], skill: str | None) -> dict[Peer, AgentCard]:
    """In the order of the config. Names and tags count only if no skill has that id."""
    live = {peer: card for peer, card in cards.items() if isinstance(card, AgentCard)}
    if skill is None:
        return live
    wanted = skill.casefold()
    return {
        peer: card
        for peer, card in live.items()
        if any(each.id.casefold() == wanted for each in card.skills)
    } or {
        peer: card
        for peer, card in live.items()
        if any(wanted in map(str.casefold, [each.name, *each.tags]) for each in card.skills)
    }


def known_skills(cards: Mapping[Peer, Found]) -> str:
    return " ".join(_skills_of(peer, found) for peer, found in cards.items())


def _skills_of(peer: Peer, found: Found) -> str:
    if not isinstance(found, AgentCard):
        return f"{peer.label} is not available. {found}"
    ids = ", ".join(skill["id"] for skill in outline(peer, found)["skills"])
    return f"{peer.name} has the skills: {ids}." if ids else f"{peer.name} lists no skills."
