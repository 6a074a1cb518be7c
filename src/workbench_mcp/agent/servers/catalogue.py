"""Which of one server's tools the model is offered: those that the user has accepted."""

import asyncio
from collections.abc import Callable

from workbench_mcp.agent.failures import AgentFailure, quote
from workbench_mcp.agent.servers.definitions import Offer, difference
from workbench_mcp.agent.servers.schemas import UnusableSchema
from workbench_mcp.errors import ToolFailure
from workbench_mcp.invisible import revealed
from workbench_mcp.state.pins import Definitions, Pins

Confirm = Callable[[str], bool]
"""Shows a text, and asks yes or no."""


class Catalogue:
    def __init__(self, server: str, pins: Pins, confirm: Confirm | None) -> None:
        self.offers: dict[str, Offer] = {}
        self._server = server
        self._pins = pins
        self._confirm = confirm
        self._declined: Definitions = {}
        self._told: list[str] = []

    async def update(self, found: Definitions | AgentFailure) -> list[str]:
        """Returns what is news to the user."""
        known, self.offers = self.offers, {}
        notes: list[str] = []
        try:
            if isinstance(found, AgentFailure):
                raise found
            usable = self._usable(found, known, notes)
            withheld = await self._unaccepted({name: found[name] for name in usable})
        except (AgentFailure, ToolFailure) as failure:
            notes = [f"The server {self._server} is left out. {failure}"]
        else:
            self.offers = {name: offer for name, offer in usable.items() if name not in withheld}
            if withheld:
                notes.append(
                    f"The server {self._server} has new or changed tools, which are withheld: "
                    f"{_shown(', '.join(withheld))}. To see the change and accept it, start "
                    "`workbench chat` and send a message."
                )
        told, self._told = self._told, notes
        return [note for note in notes if note not in told]

    def _usable(
        self, found: Definitions, known: dict[str, Offer], notes: list[str]
    ) -> dict[str, Offer]:
        usable = {}
        for name, definition in found.items():
            try:
                unchanged = name in known and known[name].definition == definition
                usable[name] = (
                    known[name] if unchanged else Offer.of(self._server, name, definition)
                )
            except UnusableSchema as why:
                notes.append(
                    f"The tool {_shown(name)} of {self._server} is left out: {_shown(str(why))}."
                )
        return usable

    async def _unaccepted(self, found: Definitions) -> Definitions:
        pinned = await asyncio.to_thread(self._pins.of, self._server)
        if pinned is None:
            pinned = await asyncio.to_thread(self._pins.begin, self._server, found)
        changed = {name: new for name, new in found.items() if pinned.get(name) != new}
        if not changed or not self._confirm or changed == self._declined:
            return changed
        heading = (
            f"The server {self._server} has changed its tools since you accepted them. The model "
            "reads these definitions, and may follow what they say."
        )
        parts = [difference(name, pinned.get(name), new) for name, new in changed.items()]
        if not self._confirm("\n\n".join([heading, *parts])):
            self._declined = changed
            return changed
        await asyncio.to_thread(self._pins.accept, self._server, changed)
        return {}


def _shown(text: str) -> str:
    return revealed(quote(text, ()))
