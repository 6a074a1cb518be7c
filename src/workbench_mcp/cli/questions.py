"""The agent's request for a yes: how it looks, and how it is answered."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from workbench_mcp.agent.events import Asked, Decision, Question, ToolRequest
from workbench_mcp.cli.screen import call_line
from workbench_mcp.cli.terminal import coloured_diff, draft_panel, inert
from workbench_mcp.text import escape_controls

_DIFF_LINES_IN_FULL = 40
_CALLS_IN_FULL = 8
_EXAMPLES_A_TOOL = 5

_YES = frozenset({"y", "yes", "yes please", "yep", "yeah", "ok", "okay", "sure"})
_ALWAYS = frozenset({"a", "always"})
_SHOW = frozenset({"s", "show", "show all"})
_SINGLY = frozenset({"o", "one", "one by one"})
_DECLINE_REST = frozenset({"d", "decline", "decline the rest"})

Show = Callable[[RenderableType], None]
Read = Callable[[str], str]
"""Gets a line, given the prompt."""


def put_question(question: Question, show: Show, read: Read) -> Decision:
    """Once `question_view` has been shown."""
    calls, are_several = question.calls, len(question.calls) > 1
    choices = ["[y]es to all", "[n]o to all and why"] if are_several else ["[y]es", "[n]o and why"]
    choices += ["[a]lways"] if question.allows_always else []
    choices += ["[s]how all"] if any(each.is_change for each in calls) else []
    choices += ["[o]ne by one"] if are_several else []
    while _word(line := read(f"Allow? {', '.join(choices)}: ")) in _SHOW:
        show(Group(*_everything(calls)))
    if _word(line) not in _SINGLY:
        return read_decision(line)
    declined: dict[str, str] = {}
    for number, each in enumerate(calls):
        show(question_view(replace(question, calls=[each], warning=None)))
        prompt = f"Allow? ({number + 1} of {len(calls)}) [y]es, [n]o and why, [d]ecline the rest: "
        while _word(line := read(prompt)) in _SHOW:
            show(Group(*_everything([each])))
        if _word(line) in _DECLINE_REST:
            declined |= {rest.request.id: "" for rest in calls[number:]}
            break
        if not (decision := read_decision(line)).allow:
            declined[each.request.id] = decision.reason
    return Decision(allow=True, declined=declined)


def read_decision(line: str) -> Decision:
    """Only a plain yes is one. "Yes, but call it b.txt" is a no, and goes to the model."""
    word = _word(line)
    if word in _YES | _ALWAYS:
        return Decision(allow=True, always=word in _ALWAYS)
    return Decision(allow=False, reason="" if word in {"n", "no"} else line.removeprefix("n "))


def question_view(question: Question) -> RenderableType:
    calls = question.calls
    lines = sum((each.diff or "").count("\n") for each in calls)
    is_small = len(calls) == 1 or (len(calls) <= _CALLS_IN_FULL and lines <= _DIFF_LINES_IN_FULL)
    parts = list(map(_in_full, calls) if is_small else _overview(calls))
    if len(calls) > 1:
        counts = Counter(escape_controls(each.request.name) for each in calls)
        kinds = ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
        parts.append(Text(f"{len(calls):,} calls in all: {kinds}.", "bold"))
    warnings = filter(None, [*question.cautions, question.warning])
    notes = (Text(escape_controls(each), "yellow") for each in warnings)
    return Group(*parts, *notes)


def _overview(calls: Sequence[Asked]) -> Iterator[RenderableType]:
    """Some of each tool's changes, a line each. Only what is local and undoable is left out."""
    seen: Counter[str] = Counter()
    for each in calls:
        if not each.is_change or (each.cautions and not each.builds_on_earlier):
            yield _in_full(each)
            continue
        seen[each.request.name] += 1
        if seen[each.request.name] <= _EXAMPLES_A_TOOL:
            yield call_line(each.request, "?")
    for name, count in seen.items():
        if count > _EXAMPLES_A_TOOL:
            yield Text(f"  … and {count - _EXAMPLES_A_TOOL:,} more {escape_controls(name)}", "dim")


def _in_full(asked: Asked) -> RenderableType:
    """The server's diff, or for want of one, every argument uncut."""
    if asked.message:
        return Group(call_line(asked.request, "?"), draft_panel(asked.message))
    if asked.diff is None:
        note = (
            Text("  This builds on a change above, so it has no diff yet.", "dim")
            if asked.builds_on_earlier
            else Text("  There is no preview of this call, and it may not be undoable.", "yellow")
        )
        return Group(call_line(asked.request, "?", whole=True), note)
    diff = coloured_diff(asked.diff or "(The content stays the same.)")
    return Group(call_line(asked.request, "?"), Padding(diff, (0, 0, 0, 2), expand=False))


def _everything(calls: Sequence[Asked]) -> Iterator[RenderableType]:
    if len(calls) == 1:
        yield _arguments(calls[0].request)
        yield from _steps(calls[0])
        return
    for each in calls:
        if each.diff is None:
            yield _in_full(each)
        else:  # A diff may be cut, and the arguments are not.
            yield call_line(each.request, "?", whole=True)
            yield Padding(coloured_diff(each.diff), (0, 0, 0, 2), expand=False)
            yield from _steps(each)


def _steps(asked: Asked) -> Iterator[Text]:
    """A job's arguments may be patterns, which do not say what they match."""
    if asked.steps:
        yield Text.assemble(("All of it:\n", "bold"), inert(asked.steps))


def _arguments(request: ToolRequest) -> Text:
    """Every argument uncut, for a change whose diff was too long to show."""
    text = Text()
    for key, value in request.arguments.items():
        spelt = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)
        text.append(f"{escape_controls(key)}:\n", "bold").append(f"{inert(spelt)}\n")
    return text


def _word(line: str) -> str:
    return line.casefold().rstrip(".!")
