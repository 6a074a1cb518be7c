"""What the person is asked, and how their answer is put to a peer."""

from workbench_mcp.a2a.peers.peer import Peer
from workbench_mcp.a2a.peers.view import Request
from workbench_mcp.a2a.wire import NO, YES
from workbench_mcp.agent.events import Decision
from workbench_mcp.invisible import revealed, size_if_long


def about_sending(peer: Peer, task: str) -> str:
    question = f"Send this task to the agent {peer.label}:\n\n{revealed(task)}"
    if not (size := size_if_long(task)):
        return question
    return f"{question}\n\n(End of {size} for {peer.name}. Scroll to read them all.)"


def about_request(peer: Peer, request: Request, *, takes_words: bool) -> str:
    """The peer's lines are marked, so that none can pass for ours."""
    lines = revealed(peer.without_token(request.text) or "(It does not say what.)").split("\n")
    if request.is_sign_in:
        wants, way_on = "needs you to sign in", "Yes waits for that. No cancels the task."
    elif request.is_for_operator:
        wants = "needs approval"
        way_on = (
            "Your token may not approve there. Its operator can, with "
            f"`{request.command}`, and the task then goes on by itself. "
            "Yes waits for that. No declines it."
        )
    elif takes_words:
        wants, way_on = "asks", "Answer yes or no. Anything else is sent to it as you type it."
    else:
        wants, way_on = "needs approval", ""
    quoted = "\n".join(f"> {line}" for line in lines)
    return f"The agent {peer.label} {wants}:\n\n{quoted}\n\n{way_on}".rstrip()


def answer_text(decision: Decision, *, takes_words: bool) -> str:
    if decision.allow:
        return YES
    if not decision.reason:
        return NO
    return decision.reason if takes_words else f"{NO}: {decision.reason}"
