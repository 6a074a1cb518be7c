"""Checks of other programs: MCP servers, A2A peers and the identity provider."""

from collections.abc import Iterator
from functools import partial

from workbench_mcp.agent.failures import AgentFailure
from workbench_mcp.agent.servers.link import Link
from workbench_mcp.cli.doctor.checks import Check, Finding, listed
from workbench_mcp.settings import Settings
from workbench_mcp.settings.sections import AuthSettings


def other_checks(settings: Settings) -> Iterator[Check]:
    file = settings.config_file
    for name in settings.servers:
        fix = f"Check [servers.{name}] in {file}."
        yield Check(f"server {name}", partial(_server, settings, name), fix)
    for name in settings.peers:
        from workbench_mcp.cli.doctor.peers import check_peer

        fix = f"Check that it is running, and [peers.{name}] in {file}."
        yield Check(f"peer {name}", partial(check_peer, settings, name), fix)
    if settings.auth:
        yield Check("auth", partial(_issuer, settings.auth), f"Check [auth] in {file}.")


async def _server(settings: Settings, name: str) -> Finding:
    link = Link(name, settings.servers[name], settings.config_file.parent)
    try:
        tools = await link.survey()
    finally:
        await link.close()
    if isinstance(tools, AgentFailure):
        raise tools
    return Finding("ok", listed(list(tools), "tool"))


def _issuer(auth: AuthSettings) -> Finding:
    from workbench_mcp.auth.jwts import Issuer

    Issuer(auth).check()
    return Finding("ok", "The issuer's signing keys can be fetched.")
