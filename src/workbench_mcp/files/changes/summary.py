"""Steps in words: a sentence, a few lines by folder, or a diff."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from workbench_mcp import diff as diffs
from workbench_mcp.calls import Fields
from workbench_mcp.control.plans import Step
from workbench_mcp.files.changes.disk import split
from workbench_mcp.files.changes.splice import as_text
from workbench_mcp.files.changes.streams import Content
from workbench_mcp.files.changes.survey import Survey
from workbench_mcp.files.paths import shown, size_text
from workbench_mcp.text import counted

INCIDENTAL = frozenset({"mkdir", "prune"})
"""Folders come and go with the files in them."""

_GROUPS_TOLD = 20
_STEPS_SHOWN = 12
_EDITS_SHOWN = 3
_SHOWN_BYTES = 64 * 1024
_ACTIONS = {"splice": "edit", "remove": "delete", "prune": "rmdir"}
_VERBS = {
    # What was done, and what an undo does.
    "move": ("moved", "moved back"),
    "copy": ("copied", "copied"),
    "create": ("created", "brought back"),
    "delete": ("deleted", "removed"),
    "edit": ("edited", "took back the edit to"),
    "mkdir": ("made", "made"),
    "rmdir": ("removed", "removed"),
}


def action(step: Step) -> str:
    if step["step"] == "create" and "source" in step:
        return "copy"
    return _ACTIONS.get(step["step"]) or str(step["step"])


def touched(step: Step) -> list[str]:
    """The source of a copy is not changed."""
    return [step["path"], step["source"]] if step["step"] == "move" else [step["path"]]


def fields(step: Step) -> Fields:
    if "source" in step:
        return {"action": action(step), "path": shown(step["source"]), "to": shown(step["path"])}
    return {"action": action(step), "path": shown(step["path"])}


def line(step: Step, spell: Callable[[str], str] = shown) -> str:
    source = f"{spell(step['source'])} to " if "source" in step else ""
    return f"{action(step)} {source}{spell(step['path'])}"


def sentence(steps: Sequence[Step], *, is_undo: bool) -> str:
    main = [step for step in steps if step["step"] not in INCIDENTAL] or steps
    if len(main) == 1:
        words = f"{_VERBS[action(main[0])][is_undo]} {line(main[0]).partition(' ')[2]}"
    else:
        counts = Counter((action(step), _noun(step)) for step in steps)
        words = ", ".join(
            f"{_VERBS[done][is_undo]} {counted(count, noun)}"
            for (done, noun), count in counts.items()
        )
    return f"{words[0].upper()}{words[1:]}."


def by_folder(steps: Sequence[Step], spell: Callable[[str], str]) -> list[str]:
    groups = Counter(_group(step) for step in steps if step["step"] not in INCIDENTAL)
    inside: Counter[tuple[str, str, str, str]] = Counter()
    for step in steps:
        if step["step"] == "remove" and step.get("kind") == "folder":
            inside[_group(step)] += step["count"] - 1
    lines = []
    for group, count in groups.most_common(_GROUPS_TOLD):
        done, noun, source, folder = group
        held = f", with {counted(inside[group], 'item')} inside" if inside[group] else ""
        has_source = done in {"move", "copy"} and source != folder
        where = f"from {_named(spell, source)} to" if has_source else "in"
        lines.append(f"{done} {counted(count, noun)} {where} {_named(spell, folder)}{held}")
    if rest := [count for _, count in groups.most_common()[_GROUPS_TOLD:]]:
        lines.append(f"and {sum(rest):,} more, in {counted(len(rest), 'other place')}")
    return lines


def diff(steps: Sequence[Step], spell: Callable[[str], str], edits: Iterable[str]) -> str:
    """Enough to see that a job is the one that was meant. Its entry has all the steps."""

    def lines() -> Iterator[str]:
        told = steps
        if len(steps) > _STEPS_SHOWN:
            yield from by_folder(steps, spell)
            yield "For example:"
            told = [step for step in steps if step["step"] not in INCIDENTAL] or steps
        # From all over the list, as its start shows only one kind.
        stride = -(-len(told) // _STEPS_SHOWN)
        yield from (line(step, spell) for step in told[::stride])
        for edit in islice(edits, _EDITS_SHOWN):
            yield from islice(edit.splitlines(), 40)

    return diffs.capped(lines())


def every_line(steps: Sequence[Step], spell: Callable[[str], str]) -> list[str]:
    """Empty if `diff` has them all."""
    is_cut = len(steps) > _STEPS_SHOWN or sum(s["step"] == "splice" for s in steps) > _EDITS_SHOWN
    return [line(step, spell) for step in steps] if is_cut else []


def of_tree(
    step: Step, found: Survey, content: Content | None, encodings: Sequence[str], *, whole: bool
) -> str:
    """A single file as a diff of its text, and anything else as a list of names."""
    mark = "-" if step["step"] == "remove" else "+"
    inside = f"{found.count - 1:,} items, " if found.count > 1 else ""
    heading = f"{line(step)} ({inside}{size_text(found.size)})"
    if content:
        text = as_text(
            bytes(content.part(0, diffs.WHOLE_LIMIT if whole else _SHOWN_BYTES)), encodings
        )
        names, texts = ("/dev/null", shown(step["path"])), ("", text)
        if mark == "-":
            names, texts = names[::-1], texts[::-1]
        return f"{heading}\n{diffs.unified(*names, *texts, whole=whole)}"
    more = found.count - 1 - len(found.first_names)
    lines = [heading, *(mark + name for name in found.first_names)]
    return diffs.capped([*lines, f"[and {more:,} more]"] if more else lines)


def _group(step: Step) -> tuple[str, str, str, str]:
    return action(step), _noun(step), split(step.get("source", ""))[0], split(step["path"])[0]


def _noun(step: Step) -> str:
    return "folder" if step["step"] in INCIDENTAL or step.get("kind") == "folder" else "file"


def _named(spell: Callable[[str], str], folder: str) -> str:
    return spell(folder).rstrip("/") + "/"
