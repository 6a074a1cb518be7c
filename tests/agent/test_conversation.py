"""One conversation in the hands of several processes, each with a store of its own."""

from contextlib import AsyncExitStack, asynccontextmanager, closing

import pytest

from tests.agent.calls import append
from tests.agent.marks import both_graphs
from workbench_mcp import Settings
from workbench_mcp.agent import events
from workbench_mcp.agent.connection import Connection, Endpoint
from workbench_mcp.agent.conversation import Checkpoints, Conversation
from workbench_mcp.agent.events import AgentFailure
from workbench_mcp.agent.providers import choose_model
from workbench_mcp.agent.storage import Conversations
from workbench_mcp.state.database import StateDatabase

pytestmark = [pytest.mark.anyio, both_graphs]

YES = events.Decision(allow=True)


class Died(Exception):
    pass


def ignore(event):
    pass


def die_after_the_call(event):
    if isinstance(event, events.CallFinished):
        raise Died


@pytest.fixture
def file(folder):
    (folder / "a").write_text("")
    return folder / "a"


@pytest.fixture
def process(either_state, model, server, graph, folder):
    @asynccontextmanager
    async def process(**options):
        settings = Settings(agent={"prebuilt": graph == "prebuilt"})
        async with AsyncExitStack() as stack:
            database = stack.enter_context(closing(StateDatabase.of(settings)))
            connection = Connection(Endpoint(server.url))
            stack.push_async_callback(connection.close)
            yield Conversation(
                await choose_model(settings.agent),
                connection,
                settings,
                Checkpoints(Conversations(database)),
                id=folder.name,
                **options,
            )

    return process


async def test_a_yes_that_is_given_twice_covers_one_call(process, model, file):
    model.will(append(file, "1"), append(file, "2"))
    async with process() as one, process() as other:
        first = await one.send("Go", ignore)
        assert await other.pending() == first
        second = await other.decide(YES, ignore, question_id=first.id)
        assert await one.decide(YES, ignore, question_id=first.id) == second != first
    assert file.read_text() == "1"


async def test_a_process_that_is_overtaken_stops_and_can_then_go_on(process, model, file):
    model.will(append(file, "1"), "Other.", lambda seen: "|".join(seen.texts("user")))

    async def meanwhile():
        await other.send("b", ignore)

    async with process(accept_changes=True, before_call=meanwhile) as one, process() as other:
        with pytest.raises(AgentFailure, match="Another process has carried on"):
            await one.send("a", ignore)
        assert (await one.send("c", ignore)).text == "a|b|c"


async def test_a_change_whose_result_was_lost_is_named_and_is_made_once(process, model, file):
    model.will(append(file, "1"), lambda seen: str(seen.result["ok"]))
    async with process(accept_changes=True) as one:
        with pytest.raises(Died):
            await one.send("Go", die_after_the_call, message_id="m")
    async with process(accept_changes=True) as other:
        assert [request.name for request in (await other.recap()).cut_off] == ["write_file"]
        assert (await other.send("Go", ignore, message_id="m")).text == "True"
    assert (file.read_text(), model.seen[-1].texts("user")) == ("1", ["Go"])
