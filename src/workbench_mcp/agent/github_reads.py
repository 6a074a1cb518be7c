"""Whether a read from GitHub could carry the user's data there.

Its arguments are sent to GitHub, and planted text can choose them. Each value is judged whole, as
even harmless words can spell a secret by their choice, order or case.
"""

import re
from collections.abc import Iterator

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from mcp_types import Tool

from workbench_mcp.agent.events import ToolRequest
from workbench_mcp.agent.state import Context, State

_CHARACTERS_KEPT = 20_000

# These have a few fixed values, or are not sent.
_HARMLESS = frozenset({"state", "kind", "diff", "limit"})
# In a reply. An issue's own text cannot match, as its quotes are escaped.
_GIVEN = re.compile(r'"(?:next_)?(repo|number|cursor)":"?([^",}]+)')
_MENTIONED_ISSUE = re.compile(r"#(\d+)")
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")


def goes_to_github(tool: Tool) -> bool:
    return bool(tool.annotations and tool.annotations.open_world_hint)


def with_typed(state: State, text: str) -> str:
    """The end of what the user has typed. It outlasts a summary."""
    return f"{state.get('typed', '')}\n{text}"[-_CHARACTERS_KEPT:]


def chosen_by_model(request: ToolRequest, state: State, run: Context) -> list[str]:
    """The arguments whose values could be the user's data. None, until the model has seen some."""
    has_data = bool(state.get("has_data") or state.get("summary"))
    known: set[tuple[str, str]] = set()
    users_own = "\n".join([*run.repos, state.get("typed", "")])
    for call, result in _answered_calls(state):
        tool = run.server.tools.get(call["name"])
        if not (tool and goes_to_github(tool)):
            has_data = True
        elif result.status == "success":  # A failure may be a call that the user declined.
            known.update((name, _spelt(value)) for name, value in call["args"].items())
            known.update(_GIVEN.findall(result.text))
            known.update(("number", number) for number in _MENTIONED_ISSUE.findall(result.text))
    given = {name: _spelt(value) for name, value in request.arguments.items() if value}
    return [
        name
        for name, text in given.items()
        if has_data
        and not (name in _HARMLESS or (name, text) in known or _is_phrase_of(users_own, text))
    ]


def _spelt(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def _is_phrase_of(typed: str, text: str) -> bool:
    # Chinese, Japanese and Thai have no spaces, so a word of theirs is part of a longer run.
    typed = _UNSPACED.sub(r" \g<0> ", typed)
    phrase = _UNSPACED.sub(r" \g<0> ", text).removeprefix(" ").removesuffix(" ")
    return any(
        phrase in each and re.search(rf"(?<!\w){re.escape(phrase)}(?!\w)", each)
        for each in (typed, typed.lower())
    )


def _answered_calls(state: State) -> Iterator[tuple[ToolCall, ToolMessage]]:
    """Only those whose results the model had seen when it made its newest calls."""
    calls: dict[str | None, ToolCall] = {}
    step: list[tuple[ToolCall, ToolMessage]] = []
    for message in state["messages"]:
        if isinstance(message, AIMessage):
            yield from step
            calls, step = {call["id"]: call for call in message.tool_calls}, []
        elif isinstance(message, ToolMessage) and message.tool_call_id in calls:
            step.append((calls[message.tool_call_id], message))
