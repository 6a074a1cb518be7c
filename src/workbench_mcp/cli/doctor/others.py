"""Checks of other programs: MCP servers, A2A peers and the identity provider."""

from collections.abc import Iterator
from functools import partial

from workbench_mcp.agent.failures import AgentFailure
from workbench_mcp.agent.servers.link import Link
from workbench_mcp.cli.doctor.checks import Check, Finding, counted
from workbench_mcp.settings import Settings
from workbench_mcp.settings.sections import AuthSettings, Peer

_NAMES_SHOWN = 8


def other_checks(settings: Settings) -> Iterator[Check]:
    file = settings.config_file
    for name in settings.servers:
        fix = f"Check [servers.{name}] in {file}."
        yield Check(f"server {name}", partial(_server, settings, name), fix)
    for name, peer in settings.peers.items():
        fix = f"Check that it is running, and [peers.{name}] in {file}."
        yield Check(f"peer {name}", partial(_peer, peer), fix)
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
    return Finding("ok", _listed(list(tools), "tool"))


async def _peer(peer: Peer) -> Finding:
    import httpx2

    path = "/.well-known/agent-card.json"
    url = peer.url if peer.url.endswith(".json") else peer.url.rstrip("/") + path
    headers = {"Authorization": f"Bearer {peer.token.get_secret_value()}"} if peer.token else {}
    try:
        # Redirects are not followed, so the token reaches no other origin.
        async with httpx2.AsyncClient(headers=headers) as client:
            response = await client.get(url)
    except httpx2.HTTPError as error:
        raise AgentFailure(f"It cannot be reached ({type(error).__name__}).") from None
    if response.status_code != httpx2.codes.OK:
        raise AgentFailure(f"Asked for its card, it answered HTTP {response.status_code}.")
    try:
        card = response.json()
        name, skills = card["name"], [skill["id"] for skill in card["skills"]]
    except (ValueError, KeyError, TypeError):
        raise AgentFailure("What it sent is not an agent card.") from None
    return Finding("ok", f"{name!s:.100}, with {_listed(skills, 'skill')}")


def _issuer(auth: AuthSettings) -> Finding:
    from workbench_mcp.auth.jwts import Issuer

    Issuer(auth).check()
    return Finding("ok", "The issuer's signing keys can be fetched.")


def _listed(names: list[str], noun: str) -> str:
    shown = ", ".join(f"{name!s:.64}" for name in names[:_NAMES_SHOWN])
    ending = ", …" if names[_NAMES_SHOWN:] else "."
    return f"{counted(len(names), noun)}{f': {shown}' if names else ''}{ending}"
