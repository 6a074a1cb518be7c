"""Shows a list of events day by day."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

from rich.text import Text

from workbench_mcp.cli.terminal import console, inert


def show_agenda(reply: Mapping[str, Any]) -> None:
    out = console()
    out.print(f"From {reply['start'][:10]}, times in {reply['timezone']}", style="dim")
    for (weekday, day), events in groupby(
        reply["events"], lambda each: (each["weekday"], each["start"][:10])
    ):
        out.print(f"\n{weekday} {day}", style="bold")
        for event in events:
            out.print(_line(event, several=len(reply["calendars"]) > 1), soft_wrap=True)
    if not reply["events"]:
        out.print("No events were found." if reply["skipped"] else "No events.")
    notes = [*reply["skipped"], *(["There are more; ask for fewer days."] * reply["truncated"])]
    for note in notes:
        out.print(inert(note), style="yellow", soft_wrap=True)


def _line(event: Mapping[str, Any], *, several: bool) -> Text:
    start, end = event["start"], event["end"]
    hours = "all day" if event["all_day"] else f"{start[11:16]}-{end[11:16]}"
    remarks = [f"until {end[:10]}"] if end[:10] != start[:10] else []
    remarks += [event["location"]] if "location" in event else []
    remarks += [] if event["busy"] else ["free"]
    remarks += [event["calendar"]] if several else []
    title, details = (
        inert(" ".join(text.split())) for text in (event["title"], ", ".join(remarks))
    )
    return Text.assemble(
        (f"  {hours:<11}  ", "cyan"),
        title or "(no title)",
        (f"  ({details})" if details else "", "dim"),
    )
