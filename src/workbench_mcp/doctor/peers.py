"""Checks an A2A peer: its card, and whether it lets us in. No task is started."""

from contextlib import suppress
from uuid import uuid4

import httpx2
from a2a.client import ClientConfig, ClientFactory
from a2a.types import AgentCard, GetTaskRequest

from workbench_mcp.a2a.peers import BINDINGS, Peer, PeerFailure, explained, fetch_card, usable
from workbench_mcp.doctor.findings import Finding, listed
from workbench_mcp.settings import Settings


async def check_peer(settings: Settings, name: str) -> Finding:
    peer = Peer(name, settings.peers[name])
    card = usable(peer, await fetch_card(peer))
    statuses = await _ask_for_no_task(peer, card)
    if refusals := statuses & {httpx2.codes.UNAUTHORIZED, httpx2.codes.FORBIDDEN}:
        problem = "refuses the token" if peer.token else "wants a token"
        fix = f"Get one from its operator, and set `token` under [peers.{name}]."
        return Finding("fail", f"It {problem} (HTTP {min(refusals)}).", fix)
    skills = [peer.quoted(skill.id) for skill in card.skills]
    return Finding("ok", f"{peer.quoted(card.name)}, with {listed(skills, 'skill')}")


async def _ask_for_no_task(peer: Peer, card: AgentCard) -> set[int]:
    """The HTTP statuses of that. A card is public, so fetching it does not try the token."""
    statuses: set[int] = set()

    async def note(response: httpx2.Response) -> None:
        statuses.add(response.status_code)

    async with peer.http(megabytes=1) as http:
        http.event_hooks["response"].insert(0, note)
        config = ClientConfig(httpx_client=http, supported_protocol_bindings=BINDINGS)
        with explained(peer):
            client = ClientFactory(config).create(card)
        # Agents differ in how they say that there is no such task.
        with suppress(PeerFailure), explained(peer):
            await client.get_task(GetTaskRequest(id=str(uuid4())))
    return statuses
