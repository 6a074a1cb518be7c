"""A change that needs the user's yes, in the form in which it waits.

A plan holds open files and functions, so what is stored is the call that made it. On a yes that
call is planned again, and applied only if it comes out as it was shown.
"""

import hashlib
import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from workbench_mcp.calls import Call, Fields
from workbench_mcp.control.plans import CALL, CHANGE, Plan, Post
from workbench_mcp.rights import Rights
from workbench_mcp.settings import Settings
from workbench_mcp.text import encodable, holds_secret, revealed, size_if_long

_SHORT_VALUE = 200
"""A diff shows a value of this length whole."""


def hold(call: Call, plan: Plan, why: str, arguments: Mapping[str, Any]) -> Post:
    if plan.outline:
        plan = replace(plan, diff=plan.outline, shown=None)
    given = to_jsonable_python({k: v for k, v in arguments.items() if v is not None})
    payload = {
        "tool": call.tool,
        "arguments": given,
        "caller": call.caller,
        "owner": call.owner,
        "scopes": sorted(call.rights.scopes),
        "reach": reach_of(call.workspace.settings),
        "fingerprint": fingerprint(plan),
        "diff": revealed(plan.diff),
    }
    if plan.shown:
        steps, diff = plan.shown(False)
        payload["shown"] = {"steps": steps, "diff": encodable(diff)}
    elif events := plan.details.get("events"):
        payload["shown"] = {"steps": [], "diff": encodable(plan.diff), "events": events}
    return Post(CHANGE, plan.target, question(call.tool, plan, why, given), payload)


def hold_call(call: Call, why: str, arguments: Mapping[str, Any]) -> Post:
    """For a tool that makes no plan. Its caller gets the result, so a yes lets it call again."""
    spelt = json.dumps(arguments, ensure_ascii=False, indent=2, sort_keys=True)
    text = revealed(f"Allow {call.tool}?\n{why}\n\n{spelt}")
    return Post(CALL, call.tool, text, {"caller": call.caller})


def question(tool: str, plan: Plan, why: str, arguments: Mapping[str, Any]) -> str:
    """With whatever the diff leaves out, since a yes covers that too."""
    parts, rest = [plan.diff.rstrip("\n")], list(plan.in_full())
    parts += ["\n".join(["All of it:", *rest])] if rest else []
    long = (text for text in _texts(arguments) if len(text) > _SHORT_VALUE)
    is_cut = any(line not in plan.diff for text in long for line in text.splitlines())
    if arguments and (rest or is_cut or plan.outline):
        parts.append(f"As it was asked for:\n{json.dumps(arguments, ensure_ascii=False, indent=2)}")
    body = "\n\n".join(parts)
    end = f"\n(End of {size}. Scroll to read them all.)" if (size := size_if_long(body)) else ""
    return revealed(f"Allow {tool} on {plan.target}?\n{why}\n\n{body}{end}")


def fingerprint(plan: Plan) -> str:
    # Not the targets themselves: a new event gets another key each time that it is planned.
    places = sorted({target.rpartition("/")[0] for target in plan.targets})
    diff = plan.outline or plan.diff
    facts = (plan.domain, plan.target, plan.version, diff, plan.seen_by_others, places)
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def reach_of(settings: Settings) -> Fields:
    """What a host's flags may have given a server, and a terminal lacks. Never a password."""
    databases = settings.databases.items()
    return {
        "files": settings.files.model_dump(mode="json"),
        "databases": {name: None if holds_secret(place) else place for name, place in databases},
        "timezone": settings.timezone,
    }


def with_reach(settings: Settings, reach: Mapping[str, Any]) -> Settings:
    files = dict(reach["files"])
    files |= {key: list(map(Path, files[key])) for key in ("roots", "read_only_roots")}
    known = {
        name: place or settings.databases.get(name) for name, place in reach["databases"].items()
    }
    return settings.model_copy(
        update={
            "files": settings.files.model_copy(update=files),
            "databases": {name: place for name, place in known.items() if place},
            "timezone": reach["timezone"],
        }
    )


def call_of(change: Post) -> Call:
    """It is still its caller's change, made with its caller's rights."""
    payload = change.payload
    rights = Rights(frozenset(payload["scopes"]))
    return Call(payload["tool"], payload["caller"], rights, payload["owner"])


def planner_of(change: Post, tool: Callable[..., Any]) -> Callable[[Call], Plan]:
    parameters = inspect.signature(tool, eval_str=True).parameters
    arguments = {
        name: TypeAdapter(parameters[name].annotation).validate_python(value)
        for name, value in change.payload["arguments"].items()
    }
    return partial(tool, **arguments)


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(inner)
