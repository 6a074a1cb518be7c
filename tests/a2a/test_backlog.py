"""Which tasks are handed to the queue."""

from contextlib import closing

from workbench_mcp.settings import Settings
from workbench_mcp.state.database import StateDatabase
from workbench_mcp.state.tasks.backlog import Backlog
from workbench_mcp.state.tasks.lifecycle import Received, TaskLifecycle
from workbench_mcp.state.tasks.records import Order, State, Status


def test_a_caller_with_many_tasks_gets_only_its_share_of_the_queue(either_state):
    with closing(StateDatabase.of(Settings())) as database:
        lifecycle, backlog = TaskLifecycle(database), Backlog(database, "agent")

        def submit(owner, context, message_id):
            order = Order(owner, "agent", "url", owner, [], context, 0)
            message = Received(order, message_id, {})
            return lifecycle.submit(order, message, Status(State.SUBMITTED)).id

        def dispatch():
            backlog.mark_queued(due := backlog.due(share=2))
            return {run.task_id for run in due}

        # The second waits for the first, and takes up none of the share meanwhile.
        many = [submit("busy", context, f"{n}") for n, context in enumerate("aabcd")]
        assert dispatch() == {many[0], many[2]}
        one = submit("other", "a", "0")
        assert dispatch() == {one}
        lifecycle.end(many[0], Status(State.CANCELED))
        assert dispatch() == {many[1]}
