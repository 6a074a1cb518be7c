"""Whether a read from GitHub could carry the user's data there.

Its arguments are sent to GitHub, and planted text can choose them. A search is judged word by word,
so that ordinary ones do not ask. A repository is judged whole, since its owner may be the planter.
"""

import re
from collections.abc import Iterator

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from mcp_types import Tool

from workbench_mcp.agent.events import ToolRequest
from workbench_mcp.agent.state import Context, State

_CHARACTERS_KEPT = 20_000

_HARMLESS = frozenset({"state", "kind", "diff", "limit", "number"})
_JUDGED_WHOLE = frozenset({"repo", "cursor"})
# In a reply. An issue's own text cannot match, as its quotes are escaped.
_GIVEN = re.compile(r'"(?:next_)?(?:repo|cursor)":"([^"]+)')
# A symbol, or a run of punctuation, can spell a secret as well as letters can.
_WORD = re.compile(r"[^\W_]+|[^\s!-~]|[!-/:-@\[-`{-~]{4,}")
_DATE = re.compile(
    r"\b(?:created|updated|closed|merged):(?:[<>=*.]{0,3}20\d\d-[01]\d-[0-3]\d){1,2}(?![\w-])"
)
_ESCAPE = re.compile(r"\\[nrt]")
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{2}")
_SYNTAX = """
    and or not no is in type state reason status issue issues pr pull request open closed merged
    unmerged draft locked unlocked linked completed planned title body comments label labels author
    assignee mentions commenter involves milestone project repo user org me none review reviewed by
    requested required approved changes success failure pending head base sort created updated
    reactions interactions asc desc true false
"""


def goes_to_github(tool: Tool) -> bool:
    return bool(tool.annotations and tool.annotations.open_world_hint)


def with_typed(state: State, text: str) -> str:
    """The end of what the user has typed. It outlasts a summary."""
    return f"{state.get('typed', '')}\n{text}"[-_CHARACTERS_KEPT:]


def chosen_by_model(request: ToolRequest, state: State, run: Context) -> list[str]:
    """The words that came from neither the user nor GitHub. None, until the model has seen data."""
    has_data = bool(state.get("has_data") or state.get("summary"))
    users_own = "\n".join([*run.repos, state.get("typed", "")])
    texts, whole = [_SYNTAX, users_own], set[str]()
    for call, result in _answered_calls(state):
        tool = run.server.tools.get(call["name"])
        if not (tool and goes_to_github(tool)):
            has_data = True
        elif result.status == "success":  # A failure may be a call that the user declined.
            sent = _sent(call["args"])
            texts += [*sent.values(), _ESCAPE.sub(" ", result.text)]
            whole.update(_GIVEN.findall(result.text), filter(None, map(sent.get, _JUDGED_WHOLE)))
    if not has_data:
        return []
    known = {word for text in texts for word in _WORD.findall(text)}
    # Any other mix of cases could spell something.
    known |= {case(word) for word in known for case in (str.lower, str.upper, str.capitalize)}
    chosen = []
    for name, text in _sent(request.arguments).items():
        if name not in _JUDGED_WHOLE:
            words = _WORD.findall(_DATE.sub(" ", text))
            chosen += [word for word in words if not _is_known(word, known)]
        elif text not in whole and not _is_named_in(users_own, text):
            chosen.append(text)
    return list(dict.fromkeys(chosen))


def _sent(arguments: dict[str, object]) -> dict[str, str]:
    return {
        name: " ".join(map(str, value)) if isinstance(value, list) else str(value)
        for name, value in arguments.items()
        if value and name not in _HARMLESS
    }


def _is_known(word: str, known: set[str]) -> bool:
    # Chinese, Japanese and Thai have no spaces, so a word of theirs is part of a longer run.
    return word in known or bool(_UNSPACED.search(word) and any(word in run for run in known))


def _is_named_in(typed: str, name: str) -> bool:
    pattern = re.compile(rf"(?<![\w-]){re.escape(name)}(?![\w-])")
    return bool(pattern.search(typed) or pattern.search(typed.lower()))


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
