"""An A2A peer on the command line: how it is named, and how its card is shown."""

import asyncio
import json

from a2a.types import AgentCard
from google.protobuf.json_format import MessageToDict

from workbench_mcp.a2a.peers import Peer, PeerFailure, configured_peers, fetch_card, usable
from workbench_mcp.cli.terminal import print_note, print_result
from workbench_mcp.errors import SettingsError, ToolFailure
from workbench_mcp.http import origin_of, parse_url
from workbench_mcp.settings import Settings, sections
from workbench_mcp.text import one_line, revealed


def named_peer(settings: Settings, name: str) -> Peer:
    """A URL gets a token only if it is a configured peer's."""
    if why := settings.left_out.get(("peers", name)):
        raise SettingsError(why)
    peers = configured_peers(settings)
    if name in peers:
        return peers[name]
    if not (url := parse_url(name)).host:
        known = f"The peers are: {', '.join(peers)}." if peers else "No peer is configured."
        raise SettingsError(
            f"{name!r} is neither a peer's name nor a URL like http://127.0.0.1:8766. {known}"
        )
    same = (peer for peer in peers.values() if str(peer.url).rstrip("/") == str(url).rstrip("/"))
    return next(same, None) or Peer(origin_of(url), sections.PeerSettings(url=str(url)))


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
    return revealed(one_line(text))
