"""How a domain declares its tools, resources and prompts.

Each is a plain function that takes the `Call` first and runs in a thread. One that would change or
publish something only returns a `Plan`. A tool's schema, annotations and place in read-only mode
all derive from its signature and its effect.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

from pydantic import Field

from workbench_mcp.calls import Call, Effect, Reply
from workbench_mcp.control.plans import Plan
from workbench_mcp.rights import ToolsetName
from workbench_mcp.settings import Settings

Positive = Annotated[int, Field(ge=1)]
Offset = Annotated[int, Field(ge=0)]

Function = TypeVar("Function", bound=Callable[..., Any])
ToolFunction = TypeVar("ToolFunction", bound=Callable[..., Reply])
PlanningFunction = TypeVar("PlanningFunction", bound=Callable[..., Plan])
TextFunction = TypeVar("TextFunction", bound=Callable[..., str])

Completer = Callable[[Call, str], Iterable[str]]
"""Gives the values that could finish what was typed."""


@dataclass(frozen=True)
class DeclaredTool:
    function: Callable[..., Reply | Plan]
    effect: Effect
    destructive: bool = False
    untrusted: bool = False
    """Its results hold other people's text, from the open world."""
    changes: ToolsetName | None = None
    """The toolset whose things it changes, if not its own. It then only reads in its own."""


@dataclass(frozen=True)
class DeclaredText:
    """A resource, keyed by its URI or template, or a prompt, keyed by its name."""

    function: Callable[..., str]
    completers: Mapping[str, Completer]
    mime_type: str = "text/plain"


@dataclass(frozen=True)
class ResourcePage:
    names_by_uri: Mapping[str, str]
    next_cursor: str | None


ResourceList = Callable[[Call, str | None], ResourcePage]
"""Pages through the resources that come and go, given the last page's cursor."""


@dataclass
class Toolset:
    instructions: Callable[[Settings], str] = lambda _: ""
    tools: list[DeclaredTool] = field(default_factory=list)
    resources: dict[str, DeclaredText] = field(default_factory=dict)
    prompts: dict[str, DeclaredText] = field(default_factory=dict)
    list_resources: ResourceList | None = None
    _conditions: dict[object, Callable[[Settings], bool]] = field(default_factory=dict)

    def offered(self, settings: Settings) -> list[DeclaredTool]:
        absent = {tool for tool, holds in self._conditions.items() if not holds(settings)}
        return [tool for tool in self.tools if tool.function not in absent]

    def only_if(self, condition: Callable[[Settings], bool]) -> Callable[[Function], Function]:
        def declare(function: Function) -> Function:
            self._conditions[function] = condition
            return function

        return declare

    def resource_list(self, function: ResourceList) -> ResourceList:
        self.list_resources = function
        return function

    def read(self, function: ToolFunction) -> ToolFunction:
        self.tools.append(DeclaredTool(function, Effect.READ))
        return function

    def untrusted_read(self, function: ToolFunction) -> ToolFunction:
        self.tools.append(DeclaredTool(function, Effect.READ, untrusted=True))
        return function

    def publish(self, function: PlanningFunction) -> PlanningFunction:
        """Seen by others, and beyond undoing, so hosts are told to treat it as destructive."""
        self.tools.append(DeclaredTool(function, Effect.PUBLISH, destructive=True, untrusted=True))
        return function

    def change(self, function: PlanningFunction) -> PlanningFunction:
        """An undoable change that may overwrite or remove something."""
        self.tools.append(DeclaredTool(function, Effect.CHANGE, destructive=True))
        return function

    def change_to_files(self, function: PlanningFunction) -> PlanningFunction:
        """An undoable change that saves what it has read here as a file."""
        self.tools.append(DeclaredTool(function, Effect.CHANGE, destructive=True, changes="files"))
        return function

    def additive_change(self, function: PlanningFunction) -> PlanningFunction:
        """An undoable change that only ever adds."""
        self.tools.append(DeclaredTool(function, Effect.CHANGE))
        return function

    def resource(
        self, uri: str, mime_type: str = "text/plain", **completers: Completer
    ) -> Callable[[TextFunction], TextFunction]:
        def declare(function: TextFunction) -> TextFunction:
            self.resources[uri] = DeclaredText(function, completers, mime_type)
            return function

        return declare

    def prompt(self, **completers: Completer) -> Callable[[TextFunction], TextFunction]:
        def declare(function: TextFunction) -> TextFunction:
            self.prompts[function.__name__] = DeclaredText(function, completers)
            return function

        return declare
