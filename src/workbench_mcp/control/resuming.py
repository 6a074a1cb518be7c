"""Carries on a conversation whose question has been answered from outside it."""

import json
import subprocess

from workbench_mcp import system
from workbench_mcp.calls import Fields
from workbench_mcp.control.plans import Post
from workbench_mcp.errors import ERROR_LABEL, ToolFailure

_WAITS_AGAIN = 3


def carry_on(question: Post) -> Fields:
    """In a process of its own, as the unattended `ask` that left the question was."""
    key = question.payload["conversation"]
    command = [*system.python_command("workbench_mcp"), "ask", "--json", f"--resume={key}"]
    done = subprocess.run(
        [*command, *question.payload["flags"]],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    if done.returncode == _WAITS_AGAIN:
        return {"conversation_id": key, "note": "It went on, and now waits with another question."}
    if done.returncode:
        cause = f"\n{done.stderr}".rpartition(f"\n{ERROR_LABEL}: ")[2].strip().partition("\n")[0]
        raise ToolFailure(
            f"Your yes is recorded, but the conversation did not finish. {cause}",
            user_hint=f"To see where it stands and carry on: workbench chat --resume {key[:8]}",
        )
    return {"conversation_id": key, "answer": json.loads(done.stdout)["answer"]}
