"""Puts the A2A server together, and runs it until it is told to stop."""

import asyncio
import hashlib
import json
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from functools import partial

from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from workbench_mcp.a2a.server.bell import Bell
from workbench_mcp.a2a.server.call_context import ContextBuilder
from workbench_mcp.a2a.server.card import agent_card
from workbench_mcp.a2a.server.handler import Handler
from workbench_mcp.a2a.server.intake import Intake
from workbench_mcp.a2a.server.push import Push
from workbench_mcp.a2a.server.queue import Queue
from workbench_mcp.a2a.server.runner import Runner
from workbench_mcp.a2a.server.screening import Screen
from workbench_mcp.a2a.server.slots import Slots
from workbench_mcp.a2a.server.turns import Agent
from workbench_mcp.a2a.server.upkeep import Upkeep
from workbench_mcp.a2a.server.watch import Watch
from workbench_mcp.auth.authenticator import Authenticator
from workbench_mcp.rights import TOOLSETS
from workbench_mcp.settings import Settings
from workbench_mcp.state.tasks.backlog import Backlog
from workbench_mcp.state.tasks.lifecycle import TaskLifecycle
from workbench_mcp.state.tasks.lookup import TaskLookup
from workbench_mcp.state.tasks.replicas import Replicas
from workbench_mcp.state.tasks.webhooks import Webhooks
from workbench_mcp.web.addresses import url_of
from workbench_mcp.web.gate import Gate
from workbench_mcp.web.serving import serve_until_stopped

_CARD_PATHS = frozenset({"/.well-known/agent-card.json", "/.well-known/agent.json"})
_SPARE_THREADS = 16  # Beyond one for each running task, so that reads need not wait on writes.


async def serve(
    agent: Agent,
    authenticator: Authenticator,
    host: str,
    listener: socket.socket,
    announce: Callable[[str], None],
) -> None:
    settings, log = agent.settings, agent.server.log
    database = agent.server.workspace.database
    threads = ThreadPoolExecutor(settings.a2a.max_running + _SPARE_THREADS)
    asyncio.get_running_loop().set_default_executor(threads)
    # Unrelated servers on other machines also listen at 127.0.0.1:8766, or 0.0.0.0:8766.
    url = settings.a2a.public_url or f"{url_of(host, listener)} on {socket.gethostname()}"
    profile = _profile(agent)

    lookup, lifecycle, webhooks = TaskLookup(database), TaskLifecycle(database), Webhooks(database)
    bell, screen = Bell(log), Screen(settings.a2a.webhook_hosts)
    watch = Watch(lookup, bell)
    intake = Intake(lookup, lifecycle, agent=profile, url=url, max_depth=settings.a2a.max_depth)
    handler = Handler(lookup, lifecycle, webhooks, intake, screen, watch, bell, authenticator, log)
    runner = Runner(agent, lookup, lifecycle, authenticator, watch, bell, log)
    slots: Slots = Slots(runner.run, lambda: gate.is_draining)
    gate = Gate(
        _app(handler, settings, authenticator),
        settings,
        authenticator,
        host=host,
        is_busy=slots.is_busy,
        warn=log.warn,
        public_paths=_CARD_PATHS,
    )
    replicas = Replicas(database, profile, settings.a2a.takeover_seconds)
    queue = Queue(profile, slots.work)
    upkeep = Upkeep(settings.a2a, url, Backlog(database, profile), lifecycle, replicas, queue)

    async with AsyncExitStack() as stack:
        stack.enter_context(replicas.joined())
        stack.push_async_callback(asyncio.to_thread, queue.stop)
        stack.push_async_callback(slots.close)
        await asyncio.to_thread(queue.start, database, replicas.id, settings.a2a.max_running)
        for chore in (
            bell.keep_up(watch.look),
            bell.keep_up(Push(profile, lookup, webhooks, screen, log).look),
            bell.keep_up(partial(asyncio.to_thread, upkeep.dispatch)),
            bell.every(replicas.seconds_between_looks, partial(asyncio.to_thread, upkeep.rescue)),
        ):
            stack.callback(asyncio.create_task(chore).cancel)
        announce(url_of(host, listener))
        await serve_until_stopped(gate, listener)


def _app(handler: Handler, settings: Settings, authenticator: Authenticator) -> Starlette:
    async def card(request: Request) -> JSONResponse:
        # The gate has checked the Host, and a caller's token goes only to the name that it used.
        url = (settings.a2a.public_url or str(request.base_url)).rstrip("/")
        needs_token = await authenticator.is_required()
        return JSONResponse(agent_card_to_dict(agent_card(settings, url, needs_token=needs_token)))

    contexts = ContextBuilder()
    return Starlette(
        routes=[
            *(Route(path, card) for path in _CARD_PATHS),
            *create_jsonrpc_routes(handler, "/", contexts, enable_v0_3_compat=True),
            *create_rest_routes(handler, contexts, enable_v0_3_compat=True),
        ]
    )


def _profile(agent: Agent) -> str:
    """Servers that share a state are replicas only if they agree on all this."""
    settings = agent.settings
    reach = [
        settings.a2a.name,
        [str(folder.expanduser().absolute()) for folder in settings.files.roots],
        [str(folder.expanduser().absolute()) for folder in settings.files.read_only_roots],
        sorted(settings.databases.items()),
        settings.github.default_repo,
        sorted({*(settings.toolsets or TOOLSETS)}),
        sorted(settings.peers),
        sorted(settings.servers),
        settings.read_only,
        agent.accept_changes,
    ]
    return hashlib.sha256(json.dumps(reach).encode()).hexdigest()[:16]
