"""The moment that a filter such as `since` means."""

from datetime import datetime, time, timedelta, tzinfo

from workbench_mcp.errors import ToolFailure

_DAYS_AGO = {"today": 0, "yesterday": 1}


def read_moment(name: str, text: str, zone: tzinfo) -> datetime:
    """A day stands for its start, and a time without an offset is in the user's zone."""
    if (days := _DAYS_AGO.get(text.strip().lower())) is not None:
        return datetime.combine(datetime.now(zone).date() - timedelta(days), time(), zone)
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise ToolFailure(
            f"{name} {text!r} is not a date or a time.",
            hint="Write it as 2027-04-03, 2027-04-03T14:30, today or yesterday.",
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=zone)
