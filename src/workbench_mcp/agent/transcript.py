"""A conversation's messages in a form that its model's provider accepts."""

from collections.abc import Sequence

from langchain_core.messages import AnyMessage, ToolMessage

from workbench_mcp.agent.assembly import readable_by
from workbench_mcp.agent.results import failed, result_text


class Transcript:
    """Remembers what it has prepared, so that a step does not pay for all that came before it."""

    def __init__(self, author: str) -> None:
        self._author = author
        self._settled: list[AnyMessage] = []
        self._prepared: list[AnyMessage] = []

    def of(self, messages: Sequence[AnyMessage]) -> list[AnyMessage]:
        # Results may still follow the newest message that is not one.
        newest = next(n for n in reversed(range(len(messages))) if messages[n].type != "tool")
        settled = list(messages[:newest])
        if settled[: len(self._settled)] != self._settled:  # Quick, as they are the same objects.
            self._settled, self._prepared = [], []
        self._prepared += self._prepare(settled[len(self._settled) :])
        self._settled = settled
        return self._prepared + self._prepare(messages[newest:])

    def _prepare(self, messages: Sequence[AnyMessage]) -> list[AnyMessage]:
        return readable_by(self._author, _with_every_call_answered(messages))


def _with_every_call_answered(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """Providers refuse a call without a result, which a turn leaves if it is cut short.

    Mending on the way out covers every cause, even one that left us no time to tidy up.
    """
    mended: list[AnyMessage] = []
    results: dict[str, AnyMessage] = {}
    for message in reversed(messages):
        if message.type == "tool":
            results[message.tool_call_id] = message
            continue
        if message.type == "ai":
            # In the order of the calls, which is all that Ollama has to match them by.
            for call in reversed(message.tool_calls):
                key = str(call["id"])
                mended.append(results[key] if key in results else _cut_short(key))
        mended.append(message)
        results.clear()
    return mended[::-1]


def _cut_short(call_id: str) -> ToolMessage:
    result = failed(
        "The turn was stopped before this call had a result.",
        hint="Repeat it only if it is still wanted. If it is a change, first check whether it "
        "was made.",
    )
    return ToolMessage(result_text(result), tool_call_id=call_id, status="error")
