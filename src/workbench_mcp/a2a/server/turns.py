"""A task's turn in its conversation, on the same graph as the chat's, with its caller's rights."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from workbench_mcp.a2a.peers import Cards, Delegation
from workbench_mcp.agent.checkpoints import Checkpoints
from workbench_mcp.agent.connection import Connection
from workbench_mcp.agent.conversation import Conversation
from workbench_mcp.agent.model import Model
from workbench_mcp.agent.models import choose_model
from workbench_mcp.agent.outside import OutsideTools
from workbench_mcp.agent.servers import OtherServers
from workbench_mcp.agent.targets import InProcess
from workbench_mcp.auth.callers import Caller, acting_for
from workbench_mcp.rights import APPROVE, TOOLSETS, Rights
from workbench_mcp.server.call_path import WorkbenchServer
from workbench_mcp.settings import Settings
from workbench_mcp.state.conversations import Conversations
from workbench_mcp.state.tasks.records import Order, Task

_INSTRUCTIONS = """\
The user is another agent, which has sent you a task. It gets only the text of your last reply: \
no tool result and no image. So put every figure and name that it needs in that reply."""


@dataclass(frozen=True)
class Agent:
    """What all tasks of one server share."""

    settings: Settings
    model: Model
    server: WorkbenchServer
    checkpoints: Checkpoints
    other_servers: OtherServers
    cards: Cards
    accept_changes: bool
    prebuilt: bool

    @asynccontextmanager
    async def conversation(
        self, task: Task, before_call: Callable[[], Awaitable[None]], handover: asyncio.Event
    ) -> AsyncIterator[Conversation]:
        # The graph passes a yes on only for the very text that the approver was shown.
        rights = Rights(frozenset({*task.order.scopes, APPROVE}))
        approver = task.decision.by if task.decision else None
        caller = Caller(task.order.owner, task.order.caller, rights, approver)
        async with AsyncExitStack() as stack:
            stack.enter_context(acting_for(caller))
            connection = Connection(InProcess(self.server))
            stack.push_async_callback(connection.close)
            outside: list[OutsideTools] = []
            # Peers and other servers act with the operator's rights, which no scope could narrow.
            if all(map(rights.may_write, TOOLSETS)):
                outside.append(self.other_servers)
                if self.settings.peers:
                    peers = Delegation(
                        self.settings, depth=task.order.depth, cards=self.cards, handover=handover
                    )
                    stack.push_async_callback(peers.close)
                    outside.append(peers)
            yield Conversation(
                self.model,
                connection,
                self.settings,
                self.checkpoints,
                id=task.conversation,
                outside=outside,
                accept_changes=self.accept_changes,
                prebuilt=self.prebuilt,
                before_call=before_call,
                instructions=_INSTRUCTIONS,
            )


@asynccontextmanager
async def open_agent(
    server: WorkbenchServer, *, accept_changes: bool, prebuilt: bool
) -> AsyncIterator[Agent]:
    settings = server.workspace.settings
    model = await choose_model(settings.agent)
    checkpoints = Checkpoints(Conversations(server.workspace.database))
    others = OtherServers(settings)
    try:
        yield Agent(settings, model, server, checkpoints, others, Cards(), accept_changes, prebuilt)
    finally:
        await others.close()


def sender_of(order: Order) -> Caller:
    return Caller(order.owner, order.caller, Rights(frozenset(order.scopes)))
