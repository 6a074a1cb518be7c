"""How a task asks for an approval, and whose answer counts."""

from collections.abc import Sequence

from workbench_mcp.a2a.wire import APPROVAL_ID_KEY, MAY_APPROVE_KEY, NO, UNTRUSTED_KEY, YES
from workbench_mcp.auth.callers import LOCAL_USER
from workbench_mcp.rights import APPROVE
from workbench_mcp.state.tasks.records import Asked, Event, Order, State, Status

NOT_PLAIN = f'That was not a plain "{YES}" or "{NO}". '
DOES_NOT_COUNT = "Your yes does not count. "
OVERTAKEN = "The operator answered the question before this one, which your yes may have meant. "


def may_approve(order: Order) -> bool:
    """With no token there is no telling a person from a model, so no yes counts."""
    return order.owner != LOCAL_USER.id and APPROVE in order.scopes


def asking(question: Asked, order: Order, opening: str = "") -> Status:
    how = (
        f'Answer "{YES}", or "{NO}" with or without a colon and a reason.'
        if may_approve(order)
        else "Only this agent's operator can allow it, with: workbench approve "
        f'{question.approval_id}\nThe task then goes on by itself. You can answer "{NO}".'
    )
    metadata = {
        APPROVAL_ID_KEY: question.approval_id,
        MAY_APPROVE_KEY: may_approve(order),
        UNTRUSTED_KEY: question.untrusted,
    }
    text = f"{opening}This needs approval:\n\n{question.text}\n\n{how}"
    return Status(State.INPUT_REQUIRED, text, metadata)


def was_overtaken(exchanges: Sequence[Event]) -> bool:
    """Whether one question has followed another, with no word from the caller since the first."""
    before, newest = exchanges[-2:]
    return before.status.state is State.INPUT_REQUIRED and newest.message is None
