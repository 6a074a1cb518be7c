"""Other A2A agents, from `[peers.NAME]`: reaching them, their cards, and choosing one."""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import httpx2
from a2a.client.card_resolver import parse_agent_card
from a2a.types import AgentCard, AgentInterface
from a2a.utils import errors
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH, TransportProtocol

from workbench_mcp.a2a.wire import EXTENSION_URI
from workbench_mcp.agent.events import quote
from workbench_mcp.errors import SettingsError, ToolFailure
from workbench_mcp.http import (
    HttpFailure,
    OtherOrigin,
    is_loopback,
    origin_of,
    parse_url,
    streaming_client,
    without_login,
)
from workbench_mcp.settings import Settings, sections
from workbench_mcp.text import hide_secrets, revealed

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


class PeerFailure(ToolFailure):
    """The text is a sentence about "it", and may quote the peer."""


class NotTaken(PeerFailure):
    """The peer is known not to have acted on the request."""


@dataclass(frozen=True)
class Peer:
    """One peer, and HTTP that reaches its origin and nothing else."""

    name: str
    settings: sections.PeerSettings

    def __post_init__(self) -> None:
        if not parse_url(self.settings.url).host:
            raise SettingsError(f"The peer {self.name} needs a URL like http://127.0.0.1:8766.")
        if not (self.token.isascii() and self.token.isprintable()):
            raise SettingsError(f"The token of {self.name} has a character that no token has.")

    @property
    def url(self) -> httpx2.URL:
        return httpx2.URL(self.settings.url)

    @property
    def address(self) -> str:
        """Without the parts that may be secret."""
        return without_login(self.settings.url)

    @property
    def token(self) -> str:
        return self.settings.token.get_secret_value().strip() if self.settings.token else ""

    @property
    def label(self) -> str:
        origin = origin_of(self.url)
        return self.name if self.name == origin else f"{self.name} ({origin})"

    def without_token(self, text: str) -> str:
        return hide_secrets(text, [self.token])

    def quoted(self, words: object) -> str:
        return revealed(quote(str(words), [self.token]))

    def http(self, megabytes: int) -> httpx2.AsyncClient:
        """No response may be larger than `megabytes`."""
        return streaming_client(self.url, self.token, megabytes)


def configured_peers(settings: Settings) -> dict[str, Peer]:
    return {name: Peer(name, section) for name, section in settings.peers.items()}


# What an error on the way to a peer means: above all, whether the peer may have acted.


class TransientFailure(PeerFailure):
    """The same request may work in a moment, as after a restart."""


class Unavailable(TransientFailure, NotTaken):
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
    cause = error if isinstance(error, httpx2.HTTPError | HttpFailure) else error.__cause__
    if isinstance(cause, OtherOrigin):
        return NotTaken(
            f"It redirects to {peer.quoted(cause)}, which is not its configured origin."
        )
    if isinstance(cause, HttpFailure):
        return PeerFailure(str(cause))
    if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout):
        return Unavailable(f"It cannot be reached ({peer.quoted(cause) or 'timed out'}).")
    if isinstance(cause, httpx2.TransportError):
        return TransientFailure("The connection to it broke.")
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
        return TransientFailure(f"It failed (HTTP {status}).")
    return NotTaken(f"It did not answer as an A2A agent (HTTP {status}). Check its `url`.")


# Peers' cards: fetched with a deadline, and kept for a while.


CardOrFailure = AgentCard | PeerFailure


class CardCache:
    """Holds no connection, so conversations on any thread or event loop can share one."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._kept: dict[Peer, tuple[float, CardOrFailure]] = {}

    async def of(self, peers: Iterable[Peer]) -> dict[Peer, CardOrFailure]:
        """A card that is returned has endpoints that we may use, and only those."""
        peers = list(peers)
        return dict(zip(peers, await asyncio.gather(*map(self._one, peers)), strict=True))

    def forget(self, peer: Peer) -> None:
        self._kept.pop(peer, None)

    async def _one(self, peer: Peer) -> CardOrFailure:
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
    url = parse_url(interface.url)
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


def capable(cards: Mapping[Peer, CardOrFailure], skill: str | None) -> dict[Peer, AgentCard]:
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


def known_skills(cards: Mapping[Peer, CardOrFailure]) -> str:
    return " ".join(_skills_of(peer, found) for peer, found in cards.items())


def _skills_of(peer: Peer, found: CardOrFailure) -> str:
    if not isinstance(found, AgentCard):
        return f"{peer.label} is not available. {found}"
    ids = ", ".join(skill["id"] for skill in outline(peer, found)["skills"])
    return f"{peer.name} has the skills: {ids}." if ids else f"{peer.name} lists no skills."
