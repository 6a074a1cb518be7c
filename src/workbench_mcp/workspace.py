"""What toolsets and commands share. Each part is made when first used, so start-up is quick."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, cast

from workbench_mcp.calls import Call, Fields
from workbench_mcp.control import markers
from workbench_mcp.control.call_log import CallLog
from workbench_mcp.control.plans import Plan, Restorer
from workbench_mcp.control.rules import PathTest, Verdict, judge_plan
from workbench_mcp.files.paths import Root, configured_roots
from workbench_mcp.rights import TOOLSETS
from workbench_mcp.settings import Settings
from workbench_mcp.settings.sections import Rule

if TYPE_CHECKING:
    from workbench_mcp.calendar.calendars import Calendars
    from workbench_mcp.control.approvals import Approval
    from workbench_mcp.control.controller import Control
    from workbench_mcp.control.outbox import Publisher
    from workbench_mcp.files.origins import Origins
    from workbench_mcp.files.sandbox import Sandbox
    from workbench_mcp.sql.databases import Databases
    from workbench_mcp.state.database import StateDatabase


P = ParamSpec("P")
T = TypeVar("T")


def _made_once(make: Callable[["Workspace"], T]) -> "cached_property[T]":
    """Threads that race for a part all get the first, since parts hold locks and pools."""

    def first_made(workspace: "Workspace") -> T:
        part: T = vars(workspace).setdefault(make.__name__, make(workspace))
        return part

    return cached_property(first_made)


class Workspace:
    """A server sees the journal of its own roots and toolsets. A user `at_terminal` sees all."""

    def __init__(self, settings: Settings, *, at_terminal: bool = False) -> None:
        self.settings = settings
        self.roots: list[Root] = [] if at_terminal else configured_roots(settings)
        self._at_terminal = at_terminal
        self._shared: dict[object, Any] = {}

    def shared(self, make: Callable[P, T], *values: P.args, **named: P.kwargs) -> T:
        """A feature's own part, such as a pool of workers. Later calls get the first one."""
        if make not in self._shared:
            self._shared.setdefault(make, make(*values, **named))
        return cast(T, self._shared[make])

    def now(self) -> datetime:
        return datetime.now(UTC)

    @_made_once
    def sandbox(self) -> "Sandbox":
        from workbench_mcp.files.sandbox import Sandbox

        return Sandbox.create(self.roots, self.settings)

    @_made_once
    def origins(self) -> "Origins":
        from workbench_mcp.files.origins import Origins

        return Origins(self.settings, lambda: self.database)

    def _clear_caches(self) -> None:
        from workbench_mcp.documents.cache import clear_all

        clear_all(self.settings.folders.state)

    @_made_once
    def databases(self) -> "Databases":
        from workbench_mcp.sql.databases import Databases

        return Databases(self.settings, lambda: self.sandbox)

    @_made_once
    def calendars(self) -> "Calendars":
        from workbench_mcp.calendar.calendars import Calendars

        return Calendars(self.settings, self.database)

    @_made_once
    def log(self) -> CallLog:
        log = CallLog(self.settings.folders.state / "server.log")
        if self._at_terminal:
            log.keep_calls_off_stderr()
        return log

    @_made_once
    def control(self) -> "Control":
        from workbench_mcp.calendar import changes as events
        from workbench_mcp.control.controller import Control
        from workbench_mcp.control.history import History
        from workbench_mcp.control.journal import Journal
        from workbench_mcp.control.outbox import Outbox
        from workbench_mcp.files.changes import restorer as files

        settings = self.settings
        sandbox = None if self._at_terminal else lambda: self.sandbox
        restorers: dict[str, Restorer] = {
            "files": files.FileRestorer(settings, self.origins, sandbox),
            "calendar": events.CalendarRestorer(lambda: self.calendars),
        }
        journal = Journal(self.database, settings.journal, restorers)
        shown = TOOLSETS if self._at_terminal else settings.toolsets or TOOLSETS
        history = History(journal, settings.zone, set(TOOLSETS) - set(shown))
        publishers = {"github": self._github}
        outbox = Outbox(self.database, journal, publishers, settings.rules, self._make_change)
        return Control(journal, history, outbox, self.log, self._clear_caches, self._judge)

    def _judge(self, tool: str, plan: Plan) -> Verdict:
        def test_of(rule: Rule) -> PathTest:
            from workbench_mcp.files.deny import rule_test

            roots = [root.path for root in self.roots]
            return rule_test(rule.path or "", roots, exact=rule.action == "allow")

        return judge_plan(self.settings.rules, tool, plan, test_of)

    def _make_change(self, approval: "Approval", approver: str, asked_in: Call | None) -> Fields:
        """With the folders and databases of the server that it was asked of."""
        from workbench_mcp.control import held

        change = approval.proposal
        workspace = self._reaching(change.payload["reach"])
        call = held.call_of(change).within(workspace)
        if asked_in:
            call.idempotency_key, call.cancelled = asked_in.idempotency_key, asked_in.cancelled
            call.on_progress = asked_in.on_progress
        features = (import_module(f"workbench_mcp.{name}.tools") for name in (*TOOLSETS, "control"))
        tools = (tool.function for feature in features for tool in feature.toolset.tools)
        planner = held.planner_of(change, next(t for t in tools if t.__name__ == call.tool))
        return workspace.control.run_approved(call, planner, approval, approver)

    def _reaching(self, reach: Fields) -> "Workspace":
        from workbench_mcp.control import held

        if not self._at_terminal and reach == held.reach_of(self.settings):
            return self
        if (key := ascii(reach)) not in self._shared:
            other = Workspace(held.with_reach(self.settings, reach))
            other.database, other.log = self.database, self.log
            self._shared[key] = other
        return cast(Workspace, self._shared[key])

    @_made_once
    def database(self) -> "StateDatabase":
        from workbench_mcp.state.database import StateDatabase

        return StateDatabase.of(self.settings)

    def start(self) -> None:
        """Recovers a change that an earlier process was killed in, and erases what has expired."""
        state, seconds = self.settings.folders.state, self.settings.journal.max_age_seconds
        is_due = markers.unsettled(state) or markers.has_expired(state, seconds)
        if is_due or self.settings.state_url:
            self.control.start()

    def _github(self) -> "Publisher":
        from workbench_mcp.github.publisher import GitHubPublisher

        return GitHubPublisher(self.settings.github)
