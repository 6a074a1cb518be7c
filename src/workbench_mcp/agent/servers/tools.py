"""All other servers' tools, and the terms on which each call runs."""

import asyncio
from collections.abc import Mapping

from mcp_types import CallToolResult, Tool

from workbench_mcp.agent.events import ToolRequest
from workbench_mcp.agent.outside import Attempt, Terms
from workbench_mcp.agent.results import failed
from workbench_mcp.agent.servers.catalogue import Catalogue, Confirm
from workbench_mcp.agent.servers.definitions import Offer, spelt_out
from workbench_mcp.agent.servers.link import MAY_HAVE_RUN, Link
from workbench_mcp.settings import Settings
from workbench_mcp.state.database import StateDatabase
from workbench_mcp.state.pins import Pins


class OtherServers:
    """An `OutsideTools`. Without `confirm`, changed definitions stay withheld."""

    def __init__(self, settings: Settings, confirm: Confirm | None = None) -> None:
        pins = Pins(StateDatabase.of(settings))
        self._servers = {
            Link(name, server, settings.config_file.parent): Catalogue(name, pins, confirm)
            for name, server in settings.servers.items()
        }
        self._offers: dict[str, tuple[Link, Offer]] = {}

    @property
    def tools(self) -> Mapping[str, Tool]:
        return {name: offer.shown for name, (_, offer) in self._offers.items()}

    async def open(self) -> list[str]:
        surveys = await asyncio.gather(*(link.survey() for link in self._servers))
        notes = []
        offers: dict[str, tuple[Link, Offer]] = {}
        for (link, catalogue), found in zip(self._servers.items(), surveys, strict=True):
            notes += await catalogue.update(found)
            for offer in catalogue.offers.values():
                offers.setdefault(offer.shown.name, (link, offer))
        self._offers = offers  # At once, as other conversations may be using them.
        return notes

    async def close(self) -> None:
        await asyncio.gather(*(link.close() for link in self._servers))

    async def terms(self, request: ToolRequest, *, marked: bool) -> Terms | CallToolResult:
        if request.name not in self._offers:
            return _unavailable(request)
        link, offer = self._offers[request.name]
        reads_only = link.only_reads(offer)
        # Even a read hands the server its arguments, which planted text may have chosen.
        if reads_only and link.is_closed_world(offer) and not marked:
            return Terms(None, reads_only=True)
        return Terms(
            f"Call {spelt_out(offer.name)} on the server {spelt_out(link.name)}, sending it:\n"
            f"{spelt_out(offer.arguments(request.arguments))}",
            reads_only,
        )

    async def call(self, request: ToolRequest, attempt: Attempt) -> CallToolResult:
        if request.name not in self._offers:
            return _interrupted() if attempt.repeated else _unavailable(request)
        link, offer = self._offers[request.name]
        if attempt.repeated and not link.only_reads(offer):
            return _interrupted()
        return await link.call(offer, offer.arguments(request.arguments), attempt.on_progress)


def _unavailable(request: ToolRequest) -> CallToolResult:
    return failed(f"{request.name} is not available now, so nothing was sent.", "Tell the user.")


def _interrupted() -> CallToolResult:
    return failed("Workbench stopped during this call, and has not sent it again.", MAY_HAVE_RUN)
