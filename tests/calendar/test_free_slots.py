from datetime import UTC, datetime, timedelta
from itertools import groupby
from zoneinfo import ZoneInfo

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.calendars import berlin, events, ics, load, vevent

MINUTE = timedelta(minutes=1)
FRIDAY = datetime(2027, 3, 26, tzinfo=UTC)  # The clocks change on the Sunday.
SPAN = 4 * 24 * 60


def starts(client, **arguments):
    return [slot["start"][5:16] for slot in client.fields("find_free_slot", **arguments)["slots"]]


def test_slots_keep_to_working_time_and_are_never_in_the_past(client, clock):
    clock.now = datetime(2027, 3, 5, 12, 10, 30, tzinfo=UTC)
    client.fields("create_event", title="A", start="2027-03-05T14:30")
    assert starts(client, duration_minutes=60, after="2020-01-01", max_slots=3) == [
        *("03-05T13:15", "03-05T15:30", "03-08T09:00")
    ]
    assert starts(client, duration_minutes=120, before="2027-03-08") == ["03-08T09:00"]
    assert "within working hours" in client.fields("find_free_slot", duration_minutes=600)["note"]
    assert "not after now" in client.failure(
        "find_free_slot", duration_minutes=5, before="2027-03-01"
    )


@pytest.mark.slow
@settings(max_examples=50, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    busy=st.lists(st.tuples(st.integers(-300, SPAN), st.integers(0, 900)), max_size=12),
    length=st.integers(1, 300),
    now=st.integers(0, 1500),
    hours=st.sampled_from([(9, 17), (1, 5)]),
)
def test_the_finder_agrees_with_a_minute_by_minute_search(
    connect, root, clock, busy, length, now, hours
):
    zone, working_days = ZoneInfo("Europe/Berlin"), ["fri", "sun", "mon"]
    clock.now = FRIDAY + now * MINUTE
    feed = (
        vevent(
            f"E{n}", f"DTSTART:{FRIDAY + start * MINUTE:%Y%m%dT%H%M%SZ}", f"DURATION:PT{minutes}M"
        )
        for n, (start, minutes) in enumerate(busy)
    )
    (root / "a.ics").write_text(ics(*feed), newline="")
    calendar = {
        "working_hours": "{:02}:00-{:02}:00".format(*hours),
        "working_days": working_days,
        "sources": {"feed": {"ics": str(root / "a.ics")}},
    }
    client = connect(timezone=zone.key, calendar=calendar, toolsets=["calendar"])

    def is_free(minute):
        local = (FRIDAY + minute * MINUTE).astimezone(zone)
        is_working = local.weekday() in {4, 6, 0} and hours[0] <= local.hour < hours[1]
        return is_working and not any(start <= minute < start + size for start, size in busy)

    runs = (list(run) for free, run in groupby(range(now, SPAN), is_free) if free)
    runs = (run[-run[0] % 15 :] for run in runs)
    expected = [FRIDAY + run[0] * MINUTE for run in runs if len(run) >= length]
    before = (FRIDAY + SPAN * MINUTE).isoformat()
    slots = client.fields("find_free_slot", duration_minutes=length, before=before, max_slots=99)[
        "slots"
    ]
    assert [datetime.fromisoformat(slot["start"]) for slot in slots] == expected


def test_a_slot_says_how_long_its_gap_is_and_evenings_can_be_searched(client):
    client.fields("create_event", title="A", start="2027-03-06T19:00")
    evening = {"duration_minutes": 45, "after": "2027-03-06T18:00", "before": "2027-03-06T22:00"}
    assert "any_time=true" in client.fields("find_free_slot", **evening)["note"]
    slots = client.fields("find_free_slot", **evening, any_time=True)["slots"]
    assert [[slot[key][11:16] for key in ("start", "end", "free_until")] for slot in slots] == [
        *(["18:00", "18:45", "19:00"], ["20:00", "20:45", "22:00"])
    ]


def test_a_series_that_takes_up_whole_days_is_named_and_can_be_marked_free(client):
    lines = ["DTSTART;VALUE=DATE:20270301", "RRULE:FREQ=DAILY", "X-MICROSOFT-CDO-BUSYSTATUS:OOF"]
    load(ics(vevent("Pill", *lines)))
    blocker = client.fields("find_free_slot", duration_minutes=60)["blocked_by"]
    assert blocker["title"] == "Pill"

    client.fields("update_event", event_id=blocker["id"], busy=False, scope="all")

    assert starts(client, duration_minutes=60, max_slots=2) == ["03-01T09:00", "03-02T09:00"]


@pytest.mark.parametrize("scope", ["this", "following", "all"])
def test_an_event_that_becomes_busy_is_checked_for_clashes(client, scope):
    daily = {"start": "2027-03-02T10:00", "recurrence": "FREQ=DAILY;COUNT=3", "busy": False}
    client.fields("create_event", title="Maybe", **daily)
    client.fields("create_event", title="Sure", start="2027-03-03T10:00")
    second = [each for each in events(client) if each["title"] == "Maybe"][1]
    change = {"event_id": second["id"], "busy": True, "scope": scope}

    assert "clashes with 'Sure'" in client.failure("update_event", **change)
    client.fields("update_event", **change, allow_conflict=True)

    busy = [each["busy"] for each in events(client) if each["title"] == "Maybe"]
    assert busy == [scope == "all", True, scope != "this"]


def test_an_event_is_not_blamed_if_there_would_be_no_slot_without_it(client):
    client.fields("create_event", title="Away", start="2027-03-02", end="2027-03-03")
    assert "blocked_by" not in client.fields("find_free_slot", duration_minutes=600)


def test_a_slot_is_in_working_hours_in_each_zone_across_their_clock_changes(client):
    new_york = {"duration_minutes": 60, "other_timezones": ["America/New_York"], "max_slots": 2}
    assert starts(client, after="2027-03-12", **new_york) == ["03-12T15:00", "03-15T14:00"]
    slot = client.fields("find_free_slot", any_time=True, **new_york)["slots"][0]
    assert slot["start_in"] == {"America/New_York": "2027-03-01T09:00:00-05:00"}
    assert slot["free_until"] == "2027-03-01T23:00:00+01:00"
    far = {"duration_minutes": 60, "other_timezones": ["America/Los_Angeles"]}
    assert "do not overlap" in client.fields("find_free_slot", before="2027-03-10", **far)["note"]
    assert "not a time zone" in client.failure(
        "find_free_slot", **far | {"other_timezones": ["PST"]}
    )


def test_each_event_that_took_days_away_is_named_and_a_birthday_takes_none(client):
    def days(title, first, *lines):
        return vevent(title, f"DTSTART;VALUE=DATE:{first}", *lines)

    load(
        ics(
            days("Trip", "20270301", "DURATION:P2D"),
            days("Birthday", "19800303", "RRULE:FREQ=YEARLY"),
            days("Closed", "20200304", "RRULE:FREQ=YEARLY", "TRANSP:OPAQUE"),
            days("Saturday", "20270306"),
            days("Later", "20270310"),
        )
    )
    (birthday,) = events(client, query="Birthday")
    client.fields("update_event", event_id=birthday["id"], location="Home")
    reply = client.fields("find_free_slot", duration_minutes=60, max_slots=3)
    assert [slot["start"][8:10] for slot in reply["slots"]] == ["03", "05", "08"]
    assert [each["title"] for each in reply["days_taken_by"]] == ["Trip", "Closed"]
    yearly = {"title": "A", "start": "2027-06-01", "recurrence": "FREQ=YEARLY"}
    made = [client.fields("create_event", **yearly, **more) for more in ({}, {"busy": True})]
    assert [each["event"]["busy"] for each in made] == [False, True]


def test_the_time_of_a_rule_too_dense_to_follow_is_never_free(client):
    rule = "RRULE:FREQ=SECONDLY;BYHOUR=10;BYMINUTE=0;BYSECOND=0;COUNT=200000"
    load(ics(vevent("Dense", berlin("20270101T1000"), rule)))
    assert "'Dense' in local repeats" in client.failure("find_free_slot", duration_minutes=30)


def test_a_huge_count_of_even_steps_is_busy_to_its_end_and_no_longer(client):
    rule = f"RRULE:FREQ=MINUTELY;COUNT={365 * 24 * 60}"
    assert load(ics(vevent("Tick", berlin("20260301T1000", "PT1M"), rule)))["skipped"] == []
    assert starts(client, duration_minutes=30, max_slots=1) == ["03-01T10:00"]
