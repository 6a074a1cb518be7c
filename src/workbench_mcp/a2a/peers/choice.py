"""Which peers could take a task, by the skills on their cards."""

from collections.abc import Mapping

from a2a.types import AgentCard

from workbench_mcp.a2a.peers.cards import Found, outline
from workbench_mcp.a2a.peers.peer import Peer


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
