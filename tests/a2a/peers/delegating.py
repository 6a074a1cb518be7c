"""Calls `delegate` as the graph does, with no model."""

import json

from workbench_mcp.a2a.delegation import Delegation
from workbench_mcp.agent.events import Attempt, FollowUp, Terms, ToolRequest
from workbench_mcp.settings import Settings


async def delegate(task, *, depth=0, cards=None, attempt=None, **arguments):
    """Says yes to the first question, if there is one. Each call is like a new process."""
    delegation = Delegation(Settings(), depth=depth, cards=cards)
    request = ToolRequest("1", "delegate", {"task": task, **arguments})
    terms = await delegation.terms(request, marked=False)
    if not isinstance(terms, Terms):
        return terms
    fields = {"key": "c:1:1", "marked": False, "on_progress": lambda _: None, **(attempt or {})}
    return await delegation.call(request, Attempt(**fields, approved=terms.question))


async def answer(question, decision, depth=0, **attempt):
    assert isinstance(question, FollowUp), question
    stored = FollowUp(question.question, json.loads(json.dumps(question.state)))
    return await delegate("it", depth=depth, attempt={"answered": (stored, decision), **attempt})


def said(result):
    return json.loads(result.content[0].text)
