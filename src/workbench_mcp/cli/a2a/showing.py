"""Shows a peer's card."""

import asyncio
import json

from a2a.types import AgentCard
from google.protobuf.json_format import MessageToDict

from workbench_mcp.a2a.peers.cards import fetch_card, usable
from workbench_mcp.a2a.peers.peer import Peer, PeerFailure
from workbench_mcp.cli.terminal import print_note, print_result
from workbench_mcp.errors import ToolFailure
from workbench_mcp.invisible import revealed


def show_card(peer: Peer, *, as_json: bool) -> None:
    try:
        card = asyncio.run(fetch_card(peer))
    except PeerFailure as failure:
        raise ToolFailure(f"There is no card from {peer.label}. {failure}") from None
    print_result(json.dumps(MessageToDict(card), indent=2) if as_json else _in_words(card))
    try:
        usable(peer, card)
    except PeerFailure as failure:
        print_note(f"No task can be sent to it. {failure}", "yellow")


def _in_words(card: AgentCard) -> str:
    lines = [_line(f"{card.name} {card.version}"), _line(card.description), "", "Skills:"]
    ids = [_line(skill.id) for skill in card.skills]
    width = min(max(map(len, ids), default=0), 30)
    for name, skill in zip(ids, card.skills, strict=True):
        lines.append(f"  {name:<{width}}  {_line(skill.description or skill.name)}")
    lines += ["", "Endpoints:"]
    for each in card.supported_interfaces:
        lines.append("  " + _line(f"{each.url} ({each.protocol_binding} {each.protocol_version})"))
    schemes = _line(", ".join(sorted(card.security_schemes))) or "none declared"
    streaming = "yes" if card.capabilities.streaming else "no"
    return "\n".join([*lines, "", f"Streaming: {streaming}", f"Authentication: {schemes}"])


def _line(text: str) -> str:
    return revealed(" ".join(text.split()))
