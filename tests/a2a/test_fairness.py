"""A busy caller does not keep another waiting."""

import uuid
from contextlib import closing

import pytest

from workbench_mcp.a2a.scheduler import Backlog
from workbench_mcp.a2a.tasks import (
    ReceivedMessage,
    StoredState,
    StoredStatus,
    Submission,
    TaskLifecycle,
    Webhook,
    Webhooks,
)
from workbench_mcp.settings import Settings
from workbench_mcp.state.database import StateDatabase


@pytest.fixture
def database(either_state):
    with closing(StateDatabase.of(Settings())) as database:
        yield database


def submit(database, owner, context):
    order = Submission(owner, "agent", "url", owner, [], context, 0)
    message = ReceivedMessage(order, uuid.uuid4().hex, {})
    return TaskLifecycle(database).submit(order, message, StoredStatus(StoredState.SUBMITTED)).id


def test_a_caller_with_many_tasks_gets_only_its_share_of_the_queue(database):
    backlog = Backlog(database, "agent")

    def dispatch():
        backlog.mark_queued(due := backlog.due(share=2))
        return {run.task_id for run in due}

    # The second waits for the first, and takes up none of the share meanwhile.
    many = [submit(database, "busy", context) for context in "aabcd"]
    assert dispatch() == {many[0], many[2]}
    one = submit(database, "other", "a")
    assert dispatch() == {one}
    TaskLifecycle(database).end(many[0], StoredStatus(StoredState.CANCELED))
    assert dispatch() == {many[1]}


def test_callers_webhooks_take_turns(database):
    webhooks = Webhooks(database)
    busy, other = (submit(database, owner, "a") for owner in ("busy", "other"))
    for number, task in enumerate([busy] * 5 + [other] + [busy] * 5):
        webhooks.put(Webhook(task, f"{number}", {}, "1.0", 0))

    assert {each.task for each in webhooks.take_due("agent", 2, seconds=30)} == {busy, other}
