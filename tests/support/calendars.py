"""Small ICS files, and short ways to read replies."""

from datetime import UTC, datetime

from workbench_mcp import Settings
from workbench_mcp.calendar.transfer import plan_import
from workbench_mcp.calls import Call
from workbench_mcp.workspace import Workspace


class FakeClock:
    now = datetime(2027, 3, 1, 8, tzinfo=UTC)


def vevent(title, *lines, uid=None):
    return "\r\n".join(
        ["BEGIN:VEVENT", f"UID:{uid or title}", f"SUMMARY:{title}", *lines, "END:VEVENT"]
    )


def ics(*parts):
    return "\r\n".join(
        ["BEGIN:VCALENDAR", "VERSION:2.0", "PRODID:test", *parts, "END:VCALENDAR", ""]
    )


def berlin(start, length="PT1H"):
    return f"DTSTART;TZID=Europe/Berlin:{start}00\r\nDURATION:{length}"


def load(data):
    """What `workbench calendar import` does, without the seconds that a process takes."""
    workspace = Workspace(Settings(), at_terminal=True)
    data = data.encode() if isinstance(data, str) else data
    return workspace.control.run_for_user(
        Call("import", "test"), lambda call: plan_import(call, workspace.calendars, data, iter)
    )


def events(client, start="2027-03-01", end="2027-05-31", **more):
    return client.fields("list_events", start=start, end=end, **more)["events"]


def brief(client, *window, **more):
    """As "03-01T09:00 Title"."""
    return [f"{each['start'][5:16]} {each['title']}" for each in events(client, *window, **more)]
