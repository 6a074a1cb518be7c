"""The tasks that wait for a yes, among all else that waits for the user."""

from workbench_mcp.a2a.tasks import APPROVAL_PREFIX, ApprovalAnswer, Task, TaskLifecycle, TaskLookup
from workbench_mcp.calls import Fields
from workbench_mcp.control.approvals import Waiting
from workbench_mcp.errors import ToolFailure
from workbench_mcp.state.database import StateDatabase


class TaskQueue:
    prefix = APPROVAL_PREFIX

    def __init__(self, database: StateDatabase) -> None:
        self._database = database

    def waiting(self) -> list[Waiting]:
        return [_waiting(task) for task in TaskLookup(self._database).waiting() if task.question]

    def question(self, approval_id: str) -> Waiting:
        return _waiting(self._task(approval_id))

    def decide(self, approval_id: str, approver: str, *, allow: bool) -> Fields:
        """Only recorded here. The task makes the call, with its own server's folders and tokens."""
        task, answer = self._task(approval_id), ApprovalAnswer(allow, approver)
        TaskLifecycle(self._database).answer(task.id, approval_id, answer)
        return {"task": task.id}

    def _task(self, approval_id: str) -> Task:
        if found := TaskLookup(self._database).waiting(approval_id):
            return found[0]
        raise ToolFailure(
            f"No task waits for {approval_id!r}. It may have been answered, or its task has ended.",
            hint="`workbench approvals` shows what waits.",
        )


def _waiting(task: Task) -> Waiting:
    assert task.question
    origin, text = f"task {task.id}  (from {task.submission.caller})", task.question.text
    facts = (task.question.approval_id, task.last.time / 1e6, origin, text, f"{origin}\n\n{text}")
    return Waiting(*facts, is_post=False, caller=task.submission.caller, target=f"Task {task.id}")
