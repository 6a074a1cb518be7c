"""How a task asks for an approval, and whose answer counts."""

from workbench_mcp.a2a.wire import APPROVAL_ID_KEY, MAY_APPROVE_KEY, NO, UNTRUSTED_KEY, YES
from workbench_mcp.auth.callers import LOCAL_USER
from workbench_mcp.rights import APPROVE
from workbench_mcp.state.tasks.records import Asked, Order, State, Status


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


def asking_again(question: Asked, order: Order, *, got_yes: bool) -> Status:
    why = "Your yes does not count." if got_yes else f'That was not a plain "{YES}" or "{NO}".'
    return asking(question, order, f"{why} ")
