"""Whether a read from GitHub would carry the user's data there, judged by where its words are from.

A search, a repository's name and a label are sent to GitHub, and planted text can choose them.
"""

import re
from collections.abc import Iterator

from langchain_core.messages import AIMessage, ToolMessage
from mcp_types import Tool

from workbench_mcp.agent.events import ToolRequest
from workbench_mcp.agent.state import Context, State

_WORDS_KEPT = 5_000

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
    reactions interactions asc desc true false https github com
"""


def goes_to_github(tool: Tool) -> bool:
    return bool(tool.annotations and tool.annotations.open_world_hint)


def words_of(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def with_typed(state: State, text: str) -> list[str]:
    """The words that the user has typed, the newest last. They outlast a summary."""
    return [*dict.fromkeys([*state.get("typed", ()), *words_of(text)])][-_WORDS_KEPT:]


def strange_words(request: ToolRequest, state: State, run: Context) -> list[str]:
    """Those of its words that came from neither the user nor GitHub. None matter until the model
    has seen some of the user's data."""
    has_data = bool(state.get("has_data") or state.get("summary"))
    known = {*_SYNTAX.split(), *state.get("typed", ()), *words_of(" ".join(run.repos))}
    tools = run.server.tools
    for name, result in _results(state):
        if name not in tools or not goes_to_github(tools[name]):
            has_data = True
        elif result.status == "success":  # A failure may only repeat what the model sent.
            known.update(words_of(_ESCAPE.sub(" ", str(result.text))))
    if not has_data:
        return []
    schemas = tools[request.name].input_schema.get("properties", {})
    sent = (
        text
        for key, value in request.arguments.items()
        if schemas.get(key, {}).get("type") in {"string", "array"} and "enum" not in schemas[key]
        for text in (value if isinstance(value, list) else [value])
        if text is not None
    )
    words = dict.fromkeys(word for text in sent for word in words_of(_DATE.sub(" ", str(text))))
    return [word for word in words if not _is_known(word, known)]


def _is_known(word: str, known: set[str]) -> bool:
    # Chinese, Japanese and Thai have no spaces, so a word of theirs is part of a longer run.
    return word in known or bool(_UNSPACED.search(word) and any(word in run for run in known))


def _results(state: State) -> Iterator[tuple[str, ToolMessage]]:
    """With their tools' names. Only those that the model had seen when it made its newest calls."""
    names: dict[str | None, str] = {}
    step: list[tuple[str, ToolMessage]] = []
    for message in state["messages"]:
        if isinstance(message, AIMessage):
            yield from step
            names, step = {call["id"]: call["name"] for call in message.tool_calls}, []
        elif isinstance(message, ToolMessage):
            step.append((names.get(message.tool_call_id, ""), message))
