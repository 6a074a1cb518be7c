"""`workbench calendar`: ICS in, ICS out, and the week at a glance."""

import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from workbench_mcp.calls import Call
from workbench_mcp.cli.options import CALLER, ServerOptions, with_options
from workbench_mcp.cli.terminal import console, inert, print_note, print_result
from workbench_mcp.errors import ToolFailure
from workbench_mcp.text import counted, one_line

if TYPE_CHECKING:
    from rich.text import Text

    from workbench_mcp.calendar.ical import Component

_EVENTS_SHOWN = 2_000
_MISSING_SHOWN = 20


def agenda_lines(reply: Mapping[str, Any]) -> Iterator["Text"]:
    from rich.text import Text

    yield Text(f"From {reply['start'][:10]}, times in {reply['timezone']}", "dim")
    for (weekday, day), events in groupby(
        reply["events"], lambda each: (each["weekday"], each["start"][:10])
    ):
        yield Text(f"\n{weekday} {day}", "bold")
        for event in events:
            yield event_line(event, several=len(reply["calendars"]) > 1)
    if not reply["events"]:
        yield Text("No events were found." if reply["skipped"] else "No events.")
    for note in [
        *reply["skipped"],
        *(["There are more; ask for fewer days."] * reply["truncated"]),
    ]:
        yield Text(inert(note), "yellow")


def event_line(event: Mapping[str, Any], *, several: bool) -> "Text":
    from rich.text import Text

    start, end = event["start"], event["end"]
    hours = "all day" if event["all_day"] else f"{start[11:16]}-{end[11:16]}"
    remarks = [f"until {end[:10]}"] if end[:10] != start[:10] else []
    remarks += [event["location"]] if "location" in event else []
    remarks += [] if event["busy"] else ["free"]
    remarks += [event["calendar"]] if several else []
    title, details = (inert(one_line(text)) for text in (event["title"], ", ".join(remarks)))
    return Text.assemble(
        (f"  {hours:<11}  ", "cyan"),
        title or "(no title)",
        (f"  ({details})" if details else "", "dim"),
    )


def build_app() -> typer.Typer:
    app = typer.Typer(help="Import, export and view the calendar.", no_args_is_help=True)
    app.command("import")(import_)
    app.command()(export)
    app.command()(agenda)
    return app


@with_options
def import_(
    options: ServerOptions,
    file: Annotated[Path, typer.Argument(metavar="FILE")],
    remove_missing: Annotated[
        bool,
        typer.Option("--remove-missing", help="Delete what earlier exports had and this lacks."),
    ] = False,
) -> None:
    """Add an ICS file's events, or a zip's, to the local calendar. One undo takes it back."""
    from rich.progress import Progress

    from workbench_mcp.calendar.ics_file import FILE_BYTES
    from workbench_mcp.calendar.transfer import plan_import

    workspace = options.writable_workspace("imported")
    err = console(stderr=True)
    progress = Progress(console=err, transient=True, disable=not err.is_terminal)
    task = progress.add_task("Reading", total=None)

    def watch(items: list["Component"]) -> Iterator["Component"]:
        yield from progress.track(items, task_id=task)
        progress.add_task("Saving", total=None)

    try:
        with file.open("rb") as opened:
            data = opened.read(FILE_BYTES + 1)
        with progress:
            planner = partial(
                plan_import,
                calendars=workspace.calendars,
                data=data,
                watch=watch,
                remove_missing=remove_missing,
            )
            result = workspace.control.run_for_user(Call("import", CALLER), planner)
    except (OSError, ToolFailure) as error:
        cause = f"{error.strerror}." if isinstance(error, OSError) else error
        raise ToolFailure(
            f"{file} was not imported. {cause}", getattr(error, "user_hint", "")
        ) from None
    _report_missing(result["missing"], removed=remove_missing)
    _report(result)


def _report_missing(events: list[Mapping[str, Any]], *, removed: bool) -> None:
    if not events:
        return
    fate = "Deleted" if removed else "Kept. To delete them, import again with --remove-missing"
    print_note(f"This export lacks {counted(len(events), 'earlier event')}. {fate}:", "yellow")
    for event in events[:_MISSING_SHOWN]:
        series = " (a series)" if event["recurring"] else ""
        print_note(f"  {event['start']}  {one_line(event['title'])}{series}", "yellow")
    if len(events) > _MISSING_SHOWN:
        print_note(f"  and {len(events) - _MISSING_SHOWN:,} that began before these", "yellow")


def _report(result: Mapping[str, Any]) -> None:
    if email := result["email"]:
        print_note(
            f'If this is your address, set calendar.email = "{email}" in the config. Then what '
            "you have declined counts as free.",
            "yellow",
        )
    left_out = (
        f"{n:,} {kind} left out: only events are imported."
        for kind, n in result["not_events"].items()
    )
    for note in (*result["skipped"], *left_out):
        print_note(note, "yellow")
    counts = [
        f"{result['added']:,} added",
        f"{result['updated']:,} updated",
        f"{result['unchanged']:,} already there",
    ]
    counts += [f"{result['kept_own']:,} left as they are newer here"] if result["kept_own"] else []
    counts += [f"{len(result['skipped']):,} skipped"] if result["skipped"] else []
    undo = (
        f"\nTo take it back: workbench undo {result['change_id']}" if "change_id" in result else ""
    )
    print_result(f"Events and series: {', '.join(counts)}.{undo}")


@with_options
def export(
    options: ServerOptions,
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="By default, stdout.")
    ] = None,
) -> None:
    """Write the local calendar as an ICS file."""
    from workbench_mcp.calendar.transfer import export_text

    text = export_text(options.terminal_workspace().calendars)
    if file is None:
        print_result(text)
        return
    try:
        if file.is_file():
            _replace_export(file, text)
        else:
            file.write_bytes(text.encode())
    except OSError as error:
        raise ToolFailure(f"Cannot write {file}: {error.strerror}.") from None
    print(f"Wrote {file}", file=sys.stderr)


def _replace_export(file: Path, text: str) -> None:
    """It may be the only backup, so it outlasts a full disk, and `export` typed for `import`."""
    from workbench_mcp.calendar.ical import PRODUCT

    with file.open("r+b") as existing:
        head = existing.read(200)
    if head and PRODUCT.encode() not in head:
        raise ToolFailure(
            f"{file} exists, and is not an earlier export, so it was left alone.",
            hint="Choose another name.",
        )
    if "BEGIN:VEVENT" not in text and len(head) > len(text):
        raise ToolFailure(
            f"The local calendar is empty, but {file} has events, so it was left alone.",
            hint="To read them in, use `workbench calendar import`. Or choose another name.",
        )
    target = file.resolve()
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        staged = Path(folder, target.name)
        staged.write_bytes(text.encode())
        shutil.copymode(target, staged)
        staged.replace(target)


@with_options
def agenda(
    options: ServerOptions,
    start: Annotated[str | None, typer.Option(metavar="DATE", help="By default, today.")] = None,
    end: Annotated[str | None, typer.Option(metavar="DATE", help="By default, a week on.")] = None,
) -> None:
    """Show the coming week, from all calendars."""
    from workbench_mcp.calendar.queries import list_events

    workspace = options.terminal_workspace()
    call, now = Call("list_events", CALLER), workspace.now()
    reply: dict[str, Any] = {"next_offset": 0}
    events: list[dict[str, Any]] = []
    while "next_offset" in reply and len(events) < _EVENTS_SHOWN:
        reply = list_events(
            call,
            workspace.calendars,
            now,
            start=start,
            end=end,
            limit=_EVENTS_SHOWN,
            offset=reply["next_offset"],
        )
        events += reply["events"]
    out = console()
    for line in agenda_lines(reply | {"events": events}):
        out.print(line, soft_wrap=True)
