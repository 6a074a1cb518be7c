"""The user's `[[rules]]`: whether a call runs, asks or is refused. The strictest wins."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from workbench_mcp.control.plans import Plan
from workbench_mcp.errors import ToolFailure
from workbench_mcp.settings.sections import Action, Rule
from workbench_mcp.text import escape_controls

PathTest = Callable[[str], bool]

_STRICTEST_FIRST: tuple[Action, ...] = ("deny", "ask", "allow")


@dataclass(frozen=True)
class Verdict:
    action: Action | None = None
    """None where no rule speaks."""
    why: str = ""
    by_path: bool = False

    def require_not_denied(self) -> None:
        if self.action == "deny":
            raise ToolFailure(
                f"{self.why} Nothing was done.",
                hint="Do not try to reach the same end another way. Tell the user, who can change "
                "[[rules]] in Workbench's config.",
                user_hint="See [[rules]] in Workbench's config.",
            )


def judge_tool(rules: Sequence[Rule], tool: str) -> Verdict:
    """By the rules that name no path."""
    for action in _STRICTEST_FIRST:
        if any(rule.action == action and not rule.path for rule in _for_tool(rules, tool)):
            return Verdict(action, _why(action, tool))
    return Verdict()


def judge_plan(
    rules: Sequence[Rule], tool: str, plan: Plan, test_of: Callable[[Rule], PathTest]
) -> Verdict:
    """One path is enough to deny or ask. To be allowed, every path must be."""
    by_tool = judge_tool(rules, tool)
    placed = [rule for rule in _for_tool(rules, tool) if rule.path]
    paths = list(plan.paths()) if placed else []
    for action in _STRICTEST_FIRST:
        tests = [test_of(rule) for rule in placed if paths and rule.action == action]
        matched = [path for path in paths if any(test(path) for test in tests)]
        if matched and (action != "allow" or len(matched) == len(paths)):
            what = f"this change to {escape_controls(matched[0])}"
            return Verdict(action, _why(action, what), by_path=True)
        if by_tool.action == action:
            return by_tool
    return Verdict()


def _for_tool(rules: Sequence[Rule], tool: str) -> list[Rule]:
    return [rule for rule in rules if not rule.tool or fnmatchcase(tool, rule.tool)]


def _why(action: Action, what: str) -> str:
    verb = {"deny": "denies", "ask": "asks about", "allow": "allows"}[action]
    return f"A rule {verb} {what}."
