"""What a server lets through into a reply's text when it lacks a parser for its model."""

import json
import re
from collections.abc import Collection

from workbench_mcp.agent.events import AgentFailure

_THOUGHTS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "[THINK]": "[/THINK]",
}
# Some templates write the opening tag themselves, so that the reply holds only the closing one.
_UNOPENED = re.compile(r"(?:^</think>|</think>(?=\n\n))", re.MULTILINE)

_TAGS = r"<tool_calls?>|\[TOOL_CALLS\]|<\|python_tag\|>|<function_call>"
_CALL_BEGINS = re.compile(
    rf"(?:{_TAGS})(?=\s*(?:[\[{{<]|[\w.-]+\s*[\[{{<]))|<function=[\w.-]+>|<invoke name="
    r"|<\uff5ctool\u2581calls\u2581begin\uff5c>|<\|tool_calls?(?:_section_begin\|)?>"
)
_BETWEEN_CALLS = re.compile(rf"(?:\s|[;,]|{_TAGS}|</tool_calls?>|</function(?:_call)?>)*")
_NAME_FIRST = re.compile(r"<function=([\w.-]+)>\s*|([\w.-]+)(?:\[ARGS\])?\s*(?=\{)")
_FENCED = re.compile(r"```(?:json|tool_call|tool_code)?\n(.*)\n```", re.DOTALL)
_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`", re.DOTALL)


def without_thoughts(text: str) -> str:
    """Thoughts come first. A tag further on is something that the answer speaks of."""
    start = text.lstrip()
    for opening, closing in _THOUGHTS.items():
        if start.startswith(opening):
            return start.partition(closing)[2].lstrip()
    found = _UNOPENED.search(text)
    if found and not any(mark in text[: found.start()] for mark in ("<think>", "```")):
        return text[found.end() :].lstrip()
    return text


class ThoughtFilter:
    """`without_thoughts`, for text that arrives in pieces."""

    def __init__(self) -> None:
        self._held: str | None = ""

    def add(self, piece: str) -> str:
        """What can be shown now."""
        if self._held is None:
            return piece
        self._held += piece
        if any(opening.startswith(self._held.lstrip()) for opening in _THOUGHTS):
            return ""
        if shown := without_thoughts(self._held):
            self._held = None
        return shown


def printed_calls(text: str, tools: Collection[str]) -> tuple[str, list[tuple[str, str]]]:
    """The words before the calls that `text` ends in, and each call's name and arguments.

    A call that is quoted as code, within other words, is only spoken of.
    """
    prose = _CODE.sub(lambda code: " " * len(code[0]), text)
    if begins := _CALL_BEGINS.search(prose):
        if calls := _read_calls(text[begins.start() :]):
            return text[: begins.start()].strip(), calls
        raise AgentFailure(
            "The model printed a tool call as text, and it could not be read. Have its server "
            "parse calls (llama.cpp: --jinja; vLLM: --enable-auto-tool-choice), or use another."
        )
    fenced = _FENCED.fullmatch(text.strip())
    calls = _read_calls(fenced[1] if fenced else text)
    # With no tag to mark it, JSON is a call only if it names a tool.
    return ("", calls) if calls and all(name in tools for name, _ in calls) else (text, [])


def _read_calls(text: str) -> list[tuple[str, str]]:
    """None at all, unless the text holds nothing else."""
    calls, at = [], 0
    try:
        while (gap := _BETWEEN_CALLS.match(text, at)) and (at := gap.end()) < len(text):
            named = _NAME_FIRST.match(text, at)
            value, at = json.JSONDecoder().raw_decode(text, named.end() if named else at)
            if named:
                value = {"name": named[1] or named[2], "arguments": value}
            for each in value if isinstance(value, list) else [value]:
                call = each.get("function", each)
                arguments = call["arguments" if "arguments" in call else "parameters"]
                spelt = arguments if isinstance(arguments, str) else json.dumps(arguments)
                calls.append((str(call["name"]), spelt))
    except (ValueError, RecursionError, AttributeError, KeyError, TypeError):
        return []
    return calls
