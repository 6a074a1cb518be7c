"""Peers' cards: fetched with a deadline, and kept for a while."""

import asyncio
import time
from collections.abc import Callable, Iterable
from typing import Any

from a2a.client.card_resolver import parse_agent_card
from a2a.types import AgentCard, AgentInterface
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH, TransportProtocol

from workbench_mcp.a2a.peers.failures import explained
from workbench_mcp.a2a.peers.peer import Peer, PeerFailure, origin_of, parsed
from workbench_mcp.a2a.wire import EXTENSION_URI
from workbench_mcp.web.addresses import is_loopback

BINDINGS: list[str] = [TransportProtocol.JSONRPC, TransportProtocol.HTTP_JSON]

_SECONDS_TO_FETCH = 5
_SECONDS_TO_KEEP = 300
_SECONDS_TO_KEEP_SILENCE = 30
_MEGABYTES = 1
_SKILLS_SHOWN = 50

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
        except _Silent as silence:  # Only this failure is slow to find again.
            found, seconds = silence, _SECONDS_TO_KEEP_SILENCE
        except PeerFailure as failure:
            return failure
        self._kept[peer] = self._clock() + seconds, found
        return found


class _Silent(PeerFailure):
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
        raise _Silent(f"It did not send its card within {seconds:g} seconds.") from None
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
