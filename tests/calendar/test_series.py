from datetime import datetime, timedelta

import pytest
from dateutil.rrule import rrulestr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.calendars import berlin, brief, events, ics, load, vevent
from workbench_mcp.calendar.rule import WEEKDAYS, Rule

MOVED = "RECURRENCE-ID:20270315T080000Z"


@pytest.fixture
def standup(client):
    """Mondays at 09:00 since 2019. One is moved to Tuesday, and one is left out."""
    rule = "RRULE:FREQ=WEEKLY;BYDAY=MO;UNTIL=20270405T070000Z"
    load(
        ics(
            vevent("S", berlin("20190107T0900"), rule, "EXDATE;TZID=Europe/Berlin:20270322T090000"),
            vevent("S", MOVED, berlin("20270316T1400")),
        )
    )
    return [each["id"] for each in events(client)]


def days(client):
    return " ".join(line.replace(" ", "") for line in brief(client))


def test_an_old_series_has_one_row_an_occurrence_and_the_moved_one_once(client, standup):
    assert days(client) == "03-01T09:00S 03-08T09:00S 03-16T14:00S 03-29T09:00S 04-05T09:00S"
    assert events(client, "2027-03-15", "2027-03-15") == []
    assert all(each["recurring"] for each in events(client))


@pytest.mark.parametrize(
    ("index", "scope", "change", "expected"),
    [
        (1, "this", None, "03-01T09:00S 03-16T14:00S 03-29T09:00S 04-05T09:00S"),
        (2, "this", None, "03-01T09:00S 03-08T09:00S 03-29T09:00S 04-05T09:00S"),
        (1, "following", None, "03-01T09:00S"),
        (3, "following", None, "03-01T09:00S 03-08T09:00S 03-16T14:00S"),
        (2, "all", None, ""),
        (
            1,
            "this",
            {"title": "T"},
            "03-01T09:00S 03-08T09:00T 03-16T14:00S 03-29T09:00S 04-05T09:00S",
        ),
        (
            2,
            "this",
            {"start": "2027-05-01T08:00"},
            "03-01T09:00S 03-08T09:00S 03-29T09:00S 04-05T09:00S 05-01T08:00S",
        ),
        (
            1,
            "following",
            {"title": "T"},
            "03-01T09:00S 03-08T09:00T 03-16T14:00T 03-29T09:00T 04-05T09:00T",
        ),
        (
            1,
            "following",
            {"start": "2027-03-10T11:00"},
            "03-01T09:00S 03-10T11:00S 03-16T14:00S 03-31T11:00S 04-07T11:00S",
        ),
        (
            3,
            "all",
            {"start": "2027-03-29T10:00"},
            "03-01T10:00S 03-08T10:00S 03-16T14:00S 03-29T10:00S 04-05T10:00S",
        ),
        (
            2,
            "all",
            {"start": "2027-03-16T16:00"},
            "03-02T16:00S 03-09T16:00S 03-16T16:00S 03-30T16:00S 04-06T16:00S",
        ),
    ],
)
def test_each_scope_changes_what_it_says_and_can_be_undone(
    client, standup, index, scope, change, expected
):
    before = events(client)
    tool = "update_event" if change else "delete_event"
    reply = client.fields(tool, event_id=standup[index], scope=scope, **(change or {}))
    assert days(client) == expected
    assert not change or reply["event"] in events(client)
    assert bool(events(client, "2020-01-01", "2020-01-07")) is (bool(change) or scope != "all")
    client.fields("undo_change", change_id=reply["change_id"])
    assert events(client) == before


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"end": "2027-03-16T14:30"}, ["03-08T09:00-09:30", "03-16T14:00-14:30"]),
        ({"start": "2027-03-15T11:00"}, ["03-08T11:00-12:00", "03-15T11:00-14:00"]),
    ],
)
def test_an_occurrences_own_day_or_length_does_not_spread_unasked(
    client, standup, change, expected
):
    client.fields("update_event", event_id=standup[2], end="2027-03-16T17:00")
    client.fields("update_event", event_id=standup[2], scope="all", **change)
    found = events(client, "2027-03-08", "2027-03-21")
    assert [f"{each['start'][5:16]}-{each['end'][11:16]}" for each in found] == expected


def test_a_superseded_version_of_an_occurrence_stays_dead(client):
    versions = [
        vevent("S", MOVED, berlin(f"2027031{6 + n}T1400"), f"SEQUENCE:{n}") for n in range(2)
    ]
    load(ics(vevent("S", berlin("20270308T0900"), "RRULE:FREQ=WEEKLY;COUNT=2"), *versions))
    first = events(client)[0]["id"]
    client.fields("update_event", event_id=first, start="2027-03-08T10:00", scope="all")
    assert days(client) == "03-08T10:00S 03-17T14:00S"


def test_following_takes_the_start_too_when_an_extra_date_comes_before_it(client):
    load(ics(vevent("S", berlin("20270308T0900"), "RRULE:FREQ=WEEKLY", "RDATE:20270302T080000Z")))
    client.fields("delete_event", event_id=events(client)[1]["id"], scope="following")
    assert days(client) == "03-02T09:00S"


def test_a_rule_gives_no_time_twice(client):
    load(
        ics(
            vevent("H", berlin("20270328T0100", "PT5M"), "RRULE:FREQ=HOURLY;COUNT=4"),
            vevent(
                "D", "DTSTART;VALUE=DATE:20270302", "RRULE:FREQ=DAILY;BYHOUR=0,9;UNTIL=20270303"
            ),
        )
    )
    assert days(client) == "03-02D 03-03D 03-28T01:00H 03-28T03:00H 03-28T04:00H"


def test_a_daily_rule_is_not_moved_out_of_its_months(client):
    summer = {"start": "2027-06-01T10:00", "recurrence": "FREQ=DAILY;BYMONTH=6,7,8"}
    event = client.fields("create_event", title="A", **summer)["event"]
    moved = {"event_id": event["id"], "start": "2027-06-02T10:00", "scope": "all"}
    assert "cannot be moved" in client.failure("update_event", **moved)


def test_a_deleted_occurrence_cannot_be_addressed_again(client, standup):
    client.fields("delete_event", event_id=standup[1])
    for event_id in (
        standup[1],
        standup[0].rpartition(":")[0],
        standup[0].replace("0301", "0302"),
        "x",
    ):
        assert "no event" in client.failure("delete_event", event_id=event_id, scope="all")


@pytest.mark.slow
@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    rule=st.sampled_from(
        ["DAILY;INTERVAL=3", "WEEKLY;INTERVAL=2;BYDAY=MO,SU", "WEEKLY;BYDAY=MO,TH", "MONTHLY"]
    ),
    ending=st.sampled_from(["COUNT=6", "UNTIL=20270901"]),
    all_day=st.booleans(),
    index=st.integers(0, 5),
    shift=st.integers(-1, 3),
    scope=st.sampled_from(["this", "following", "all"]),
)
def test_moving_part_of_a_series_moves_exactly_that_part(
    client, rule, ending, all_day, index, shift, scope
):
    def starts(listed):
        return sorted(datetime.fromisoformat(each["start"][:16]) for each in listed)

    start = "2027-03-08" if all_day else "2027-03-08T23:00"
    made = client.fields("create_event", title="A", start=start, recurrence=f"FREQ={rule};{ending}")
    listed = events(client, end="2027-12-31")
    before, step = starts(listed), timedelta(days=shift, hours=0 if all_day else 2)
    target = (before[index] + step).isoformat()[: len(start)]
    event_id = listed[index]["id"]
    moved = client.fields(
        "update_event", event_id=event_id, start=target, scope=scope, allow_conflict=True
    )
    after = starts(events(client, end="2027-12-31"))
    for change in (moved, made):
        client.fields("undo_change", change_id=change["change_id"])
    affected = {"this": before[index : index + 1], "following": before[index:], "all": before}[
        scope
    ]
    assert after == sorted(each + step * (each in affected) for each in before)


def test_a_rule_that_cannot_be_shifted_is_refused_rather_than_bent(client):
    event = client.fields(
        "create_event", title="A", start="2027-03-01T10:00", recurrence="FREQ=MONTHLY;BYDAY=1MO"
    )["event"]
    moved = {"event_id": event["id"], "scope": "all"}
    assert "cannot be moved" in client.failure("update_event", start="2027-03-02T10:00", **moved)
    assert "all-day" in client.failure("update_event", start="2027-03-01", **moved)
    client.fields("update_event", start="2027-03-01T15:00", **moved)
    assert brief(client) == ["03-01T15:00 A", "04-05T15:00 A", "05-03T15:00 A"]


def test_a_move_is_not_refused_for_months_that_the_series_never_reaches(client):
    rule = "FREQ=MONTHLY;UNTIL=20270428"
    event = client.fields("create_event", title="A", start="2027-03-28T10:00", recurrence=rule)
    client.fields(
        "update_event", event_id=event["event"]["id"], start="2027-03-30T10:00", scope="all"
    )
    assert brief(client) == ["03-30T10:00 A", "04-30T10:00 A"]


def test_extra_dates_periods_and_ranges_are_followed(client):
    extras = "RDATE;VALUE=PERIOD:20270220T120000Z/P10D"
    later = "RECURRENCE-ID;RANGE=THISANDFUTURE;TZID=Europe/Berlin:20270303T090000"
    load(
        ics(
            vevent("P", berlin("20270101T0900"), extras, "RDATE:20270306T100000Z"),
            vevent("R", berlin("20270302T0900"), "RRULE:FREQ=DAILY;COUNT=3"),
            vevent("R2", later, berlin("20270303T1100"), uid="R"),
        )
    )
    assert days(client) == "02-20T13:00P 03-02T09:00R 03-03T11:00R2 03-04T11:00R2 03-06T11:00P"


def part(name, values):
    return st.one_of(
        st.just(""),
        st.lists(values, min_size=1, max_size=3).map(lambda v: f";{name}={','.join(map(str, v))}"),
    )


DAYS = st.sampled_from(WEEKDAYS)
NTH_DAYS = st.tuples(st.sampled_from(["1", "2", "-1", "4"]), DAYS).map("".join)
RULES = st.one_of(
    st.tuples(st.just("YEARLY"), part("BYMONTH", st.integers(1, 12)), part("BYDAY", NTH_DAYS)),
    st.tuples(st.just("YEARLY"), part("BYYEARDAY", st.sampled_from([1, 100, -1, -200]))),
    st.tuples(
        st.just("YEARLY"), part("BYWEEKNO", st.sampled_from([1, 20, -2])), part("BYDAY", DAYS)
    ),
    st.tuples(st.just("MONTHLY"), part("BYMONTHDAY", st.sampled_from([1, 15, 28, -1]))),
    st.tuples(st.just("MONTHLY"), part("BYDAY", NTH_DAYS)),
    st.tuples(st.just("MONTHLY"), part("BYDAY", DAYS), part("BYSETPOS", st.sampled_from([1, -1]))),
    st.tuples(
        st.just("WEEKLY"),
        part("BYDAY", DAYS),
        DAYS.map(";WKST={}".format),
        part("BYHOUR", st.integers(0, 23)),
    ),
    st.tuples(st.just("DAILY"), part("BYDAY", DAYS), part("BYMONTH", st.integers(1, 12))),
    st.tuples(st.just("HOURLY"), part("BYDAY", DAYS), part("BYMINUTE", st.integers(0, 59))),
    st.tuples(st.just("MINUTELY"), part("BYHOUR", st.integers(0, 23))),
).map("".join)


@settings(max_examples=300)
@given(
    rule=RULES,
    interval=st.integers(1, 3),
    count=st.sampled_from(["", ";COUNT=7"]),
    first=st.datetimes(datetime.fromisoformat("2023-01-01"), datetime.fromisoformat("2029-01-01")),
    lead=st.floats(-0.2, 1),
)
def test_rules_agree_with_dateutil(rule, interval, count, first, lead):
    text, first = f"FREQ={rule};INTERVAL={interval}{count}", first.replace(microsecond=0)
    span = timedelta(days={"MI": 1, "HO": 20, "DA": 400, "WE": 400}.get(rule[:2], 2_000))
    low = (first + span * lead).replace(microsecond=0)
    expected = rrulestr(text, dtstart=first).between(low, low + span, inc=True)
    assert list(Rule.parse(text).between(first, low, low + span)) == expected


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"scope": "all", "recurrence": "FREQ=WEEKLY;INTERVAL=2;COUNT=3"}, "01 15 29"),
        ({"scope": "all", "recurrence": "FREQ=WEEKLY;BYDAY=TU;UNTIL=20270309"}, "02 09"),
        ({"scope": "all", "recurrence": "FREQ=DAILY;COUNT=2"}, "01 02"),
        ({"scope": "following", "recurrence": "FREQ=WEEKLY;BYDAY=WE,FR;COUNT=3"}, "01 10 12 17"),
        (
            {"scope": "following", "recurrence": "FREQ=DAILY;COUNT=2", "start": "2027-03-11T10:00"},
            "01 11 12",
        ),
        ({"scope": "following", "recurrence": ""}, "01 08"),
        ({"scope": "all", "recurrence": "", "start": "2027-03-09T10:00"}, "09"),
    ],
)
def test_a_series_takes_a_new_rule_and_an_undo_brings_back_the_old(client, change, expected):
    client.fields(
        "create_event", title="A", start="2027-03-01T10:00", recurrence="FREQ=WEEKLY;COUNT=4"
    )
    before = events(client)
    made = client.fields("update_event", event_id=before[1]["id"], **change)
    assert brief(client) == [f"03-{day}T10:00 A" for day in expected.split()]
    assert made["event"] in events(client)
    client.fields("undo_change", change_id=made["change_id"])
    assert events(client) == before


def test_a_new_rule_is_checked_and_keeps_the_exceptions_that_it_has_a_place_for(client):
    single = client.fields("create_event", title="A", start="2027-03-01T10:00")["event"]["id"]
    client.fields("update_event", event_id=single, recurrence="FREQ=DAILY;COUNT=5")
    ids = [each["id"] for each in events(client)]
    client.fields("update_event", event_id=ids[1], title="Dropped")
    client.fields("update_event", event_id=ids[2], title="Kept")
    client.fields("delete_event", event_id=ids[4])
    client.fields("create_event", title="Other", start="2027-03-09T10:00")
    whole = {"event_id": ids[0], "scope": "all"}
    assert '"following"' in client.failure("update_event", event_id=ids[0], recurrence="FREQ=DAILY")
    assert "clashes with 'Other'" in client.failure(
        "update_event", recurrence="FREQ=DAILY", **whole
    )
    assert "too many" in client.failure("update_event", recurrence="FREQ=MINUTELY", **whole)
    reply = client.fields("update_event", recurrence="FREQ=DAILY;INTERVAL=2;COUNT=4", **whole)
    assert "leaves out 1 occurrence" in reply["note"]
    assert brief(client, query="a")[:2] == ["03-01T10:00 A", "03-07T10:00 A"]
    assert brief(client, query="e") == ["03-03T10:00 Kept", "03-09T10:00 Other"]
