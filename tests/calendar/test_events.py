import json
from datetime import UTC, datetime

import pytest
from mcp import MCPError
from mcp_types import ResourceTemplateReference

from tests.support.calendars import berlin, brief, events, ics, load, vevent
from tests.support.client import connect_to_process

on_both_databases = pytest.mark.usefixtures("either_state")


def create(client, start, title="A", **more):
    return client.fields("create_event", title=title, start=start, **more)


def test_the_calendar_starts_empty_and_says_when_and_where_it_is(client):
    reply = client.fields("list_events")
    assert (reply["events"], reply["skipped"], reply["truncated"]) == ([], [], False)
    assert (reply["now"], reply["timezone"]) == ("2027-03-01T09:00:00+01:00", "Europe/Berlin")
    assert (reply["start"][:10], reply["end"][:10]) == ("2027-03-01", "2027-03-08")


@pytest.mark.parametrize(
    "arguments",
    [
        {"start": "2027-07-01T11:00"},
        {"start": "2027-07-01 11:00"},
        {"start": "2027-07-01T09:00:00Z"},
        {"start": "2027-07-01t10:00+01:00"},
        {"start": "2027-07-01T05:00", "timezone": "America/New_York"},
        {"start": "2027-07-01T11:00", "end": "2027-07-01T10:00Z", "duration_minutes": 60},
    ],
)
def test_any_spelling_of_a_time_is_the_same_instant_after_a_restart(client, connect, arguments):
    event = client.fields("create_event", title="A", **arguments)["event"]
    assert (event["start"], event["end"], event["weekday"]) == (
        "2027-07-01T11:00:00+02:00",
        "2027-07-01T12:00:00+02:00",
        "Thursday",
    )
    assert events(connect(timezone="Europe/Berlin"), "2027-07-01", "2027-07-01") == [event]


@on_both_databases
def test_the_second_of_a_repeated_hour_is_kept_apart_from_the_first(client):
    create(client, "2027-10-31T02:30+02:00", duration_minutes=45)
    create(client, "2027-10-31T02:30+01:00", duration_minutes=15)
    assert [
        (each["start"][11:], each["end"][11:])
        for each in events(client, "2027-10-31", "2027-10-31")
    ] == [
        ("02:30:00+02:00", "02:15:00+01:00"),
        ("02:30:00+01:00", "02:45:00+01:00"),
    ]


@on_both_databases
@pytest.mark.parametrize("zone", ["America/Phoenix", "Pacific/Kiritimati"])
def test_an_all_day_event_keeps_its_dates_and_its_end_is_included(client, connect, zone):
    create(client, "2027-03-27", end="2027-03-28")
    elsewhere = connect(timezone=zone)
    (event,) = events(elsewhere, "2027-03-28", "2027-03-28")
    assert (event["start"], event["end"], event["all_day"]) == ("2027-03-27", "2027-03-28", True)
    assert events(elsewhere, "2027-03-26", "2027-03-26") == events(elsewhere, "2027-03-29") == []


@on_both_databases
@pytest.mark.parametrize(
    "start", ["2027-03-22T09:30", "2027-03-22T09:30+01:00", "2027-03-22T08:30Z"]
)
def test_a_weekly_event_keeps_its_local_time_across_a_clock_change(client, start):
    create(client, start, recurrence="RRULE:FREQ=WEEKLY;UNTIL=2027-03-29")
    assert [each["start"] for each in events(client)] == [
        "2027-03-22T09:30:00+01:00",
        "2027-03-29T09:30:00+02:00",
    ]


def test_an_occurrence_in_the_skipped_hour_never_ends_before_it_starts(client):
    create(client, "2027-03-27T02:30", duration_minutes=45, recurrence="FREQ=DAILY;COUNT=3")
    skipped = events(client)[1]
    assert (skipped["start"][11:], skipped["end"][11:]) == ("03:30:00+02:00", "04:15:00+02:00")
    client.fields("delete_event", event_id=skipped["id"])
    assert brief(client) == ["03-27T02:30 A", "03-29T02:30 A"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"start": "2027-03-28T02:30"}, "the clock change skips it"),
        ({"start": "2027-10-31T02:30"}, "comes twice"),
        ({"start": "03/04/2027"}, "ambiguous"),
        ({"start": "tomorrow"}, "ISO 8601"),
        ({"start": "2027-03-02T11.30"}, "ISO 8601"),
        ({"start": "2027-03-02+02:00"}, "ISO 8601"),
        ({"start": "2027-02-30"}, "day"),
        ({"start": "9999-12-31"}, "the year must be"),
        ({"end": "2027-03-02T09:00"}, "is not after start"),
        ({"start": "2027-03-02", "end": "2027-03-01"}, "is not after start"),
        ({"start": "2027-03-02", "duration_minutes": 30}, "has no time"),
        ({"start": "2027-03-02", "end": "2027-03-02T10:00"}, "plain date"),
        ({"end": "2027-03-02T12:00", "duration_minutes": 30}, "disagree"),
        ({"timezone": "Europe/Berln"}, "Did you mean 'Europe/Berlin'"),
        ({"calendar": "locl"}, "Did you mean 'local'"),
        ({"title": " "}, "title is empty"),
        ({"recurrence": "every week"}, "FREQ must be"),
        ({"recurrence": "FREQ=DAILY;INTERVAL=0"}, "INTERVAL must be"),
        ({"recurrence": "FREQ=DAILY\nATTENDEE:x"}, "FREQ must be"),
        ({"recurrence": "FREQ=WEEKLY;BYDAY=FR"}, "first match is 2027-03-05T10:00"),
        ({"recurrence": "FREQ=DAILY;BYMONTH=2;BYMONTHDAY=30"}, "not one of the times"),
        ({"recurrence": "FREQ=DAILY;UNTIL=20270101"}, "UNTIL is before the start"),
        ({"recurrence": "FREQ=DAILY;COUNT=2;UNTIL=20280101"}, "cannot go with UNTIL"),
        ({"recurrence": "FREQ=DAILY;COUNT=-1"}, "COUNT must be 1 or more"),
        ({"recurrence": "FREQ=SECONDLY", "allow_conflict": True}, "over 100,000 occurrences"),
    ],
)
def test_a_doubtful_event_is_refused_with_its_cause(client, arguments, cause):
    given = {"title": "A", "start": "2027-03-02T10:00"} | arguments
    assert cause in client.failure("create_event", **given)
    assert events(client) == []


@on_both_databases
def test_text_stays_text(client):
    text = "a, b; c\\n\nEND:VEVENT\nATTENDEE:x " + "日本語 " * 60 + "end"
    create(client, "2027-03-02T10:00", title=text[:200].strip(), description=text)
    (event,) = events(client, query="ATTENDEE 日本語")
    assert (event["title"], event["description"]) == (text[:200].strip(), text)
    assert events(client, query="absent") == []


@on_both_databases
def test_half_a_character_is_left_out(client):
    assert create(client, "2027-03-02T10:00", "A\ud83d")["event"]["title"] == "A"


@on_both_databases
def test_a_clash_is_named_with_the_next_free_slot(client):
    create(client, "2027-03-02T10:00", "Dentist")
    create(client, "2027-03-02T11:00", "Touching is no clash", duration_minutes=30)
    refusal = client.failure("create_event", title="B", start="2027-03-02T10:30")
    assert "clashes with 'Dentist'" in refusal
    assert "next free slot starts Tuesday 2027-03-02T11:30:00+01:00" in refusal
    assert "Wednesday 2027-03-03T00:00" in client.failure(
        "create_event", title="B", start="2027-03-02"
    )
    create(client, "2027-03-02", "Birthday", busy=False)
    both = create(client, "2027-03-02T10:30", "B", allow_conflict=True)["event"]
    client.fields("update_event", event_id=both["id"], title="Renamed", end="2027-03-02T11:15")
    assert "clashes" in client.failure(
        "update_event", event_id=both["id"], start="2027-03-02T09:30"
    )


def test_an_event_does_not_clash_with_itself_but_does_with_its_series(client):
    event = create(client, "2027-03-02T10:00", recurrence="FREQ=DAILY;COUNT=2")["event"]
    client.fields("update_event", event_id=event["id"], start="2027-03-02T10:30")
    assert "clashes" in client.failure(
        "update_event", event_id=event["id"], start="2027-03-03T10:30"
    )


def test_a_new_series_is_checked_for_a_year(client):
    create(client, "2028-02-01T10:00", "Far ahead")
    weekly = {"title": "B", "recurrence": "FREQ=WEEKLY"}
    assert "2028-02-01T10:00" in client.failure("create_event", start="2027-03-02T10:00", **weekly)
    reply = client.fields("create_event", start="2027-03-02T12:00", **weekly)
    assert reply["conflicts_checked_until"] == "2028-03-01"
    moved = {"event_id": reply["event"]["id"], "start": "2027-03-02T10:30", "scope": "all"}
    assert "Far ahead" in client.failure("update_event", **moved)


def test_the_next_free_slot_is_not_blocked_by_the_event_being_moved(client):
    create(client, "2027-03-02T10:00")
    event = create(client, "2027-03-02T15:00", "B")["event"]
    refusal = client.failure("update_event", event_id=event["id"], start="2027-03-02T10:30")
    assert "starts Tuesday 2027-03-02T11:00" in refusal


def test_a_series_may_not_run_into_itself(client):
    too_long = {"end": "2027-03-05T11:00", "recurrence": "FREQ=DAILY;COUNT=4"}
    assert "clashes" in client.failure(
        "create_event", title="A", start="2027-03-02T10:00", **too_long
    )
    create(client, "2027-03-02T10:00", recurrence="FREQ=WEEKLY;COUNT=4")
    earlier = {"event_id": events(client)[2]["id"], "start": "2027-03-09T10:00"}
    assert "clashes" in client.failure("update_event", scope="following", **earlier)
    client.fields("update_event", scope="all", **earlier)


def test_a_series_that_began_long_ago_is_checked_for_the_coming_year(client):
    create(client, "2027-06-01T10:00", "Dentist")
    old = {"title": "B", "start": "2020-01-07T10:00", "recurrence": "FREQ=WEEKLY"}
    assert "Dentist" in client.failure("create_event", **old)


def test_a_series_is_checked_even_when_named_by_a_free_occurrence(client):
    create(client, "2027-03-03T12:00", "Lunch")
    free = ["RECURRENCE-ID:20270302T090000Z", berlin("20270302T1000"), "TRANSP:TRANSPARENT"]
    load(ics(vevent("S", berlin("20270302T1000"), "RRULE:FREQ=DAILY"), vevent("S", *free)))
    moved = {"event_id": events(client)[0]["id"], "start": "2027-03-02T12:00", "scope": "all"}
    assert "Lunch" in client.failure("update_event", **moved)


def test_a_cut_text_offers_a_query_only_where_that_shows_more(client):
    create(client, "2027-03-02T10:00", description="word " * 3_000)
    assert "a query" in events(client)[0]["description"]
    assert events(client, query="word")[0]["description"].endswith("holds the rest]")


@on_both_databases
@pytest.mark.slow
def test_two_servers_cannot_both_book_one_slot(root):
    with connect_to_process(root) as one, connect_to_process(root) as other:
        tries = [
            server.start("create_event", title="A", start="2027-03-02T10:00")
            for server in [one, other] * 5
        ]
        assert sum(not each.result().is_error for each in tries) == 1
        assert len(events(other)) == 1


def test_transparent_cancelled_and_declined_events_are_not_busy(client):
    at = berlin("20270302T0900", "PT8H")
    load(
        ics(
            vevent("Transparent", at, "TRANSP:TRANSPARENT"),
            vevent("Cancelled", at, "STATUS:CANCELLED"),
            vevent(
                "Declined", at, 'ATTENDEE;CN="Me: myself";PARTSTAT=DECLINED:MAILTO:Me@example.com'
            ),
            vevent(
                "Theirs", berlin("20270302T0900"), "ATTENDEE;PARTSTAT=DECLINED:mailto:x@example.com"
            ),
        )
    )
    busy = {each["title"]: each["busy"] for each in events(client)}
    assert busy == {"Transparent": False, "Declined": False, "Theirs": True}
    slots = client.fields("find_free_slot", duration_minutes=60, after="2027-03-02")["slots"]
    assert slots[0]["start"] == "2027-03-02T10:00:00+01:00"


@pytest.mark.slow
def test_a_cut_list_can_be_continued_even_for_a_rule_that_repeats_every_second(client, monkeypatch):
    load(ics(vevent("Tick", berlin("20150101T0000", "PT1S"), "RRULE:FREQ=SECONDLY")))
    first = client.fields("list_events", limit=3)
    second = client.fields("list_events", limit=9_999, offset=first["next_offset"])
    assert (first["truncated"], second["truncated"]) == (True, True)
    seconds = [each["start"][11:19] for each in first["events"] + second["events"][:2]]
    assert seconds == [f"00:00:0{n}" for n in range(5)]
    assert "'Tick'" in client.failure("find_free_slot", duration_minutes=30)
    monkeypatch.setattr("workbench_mcp.calendar.calendars.OCCURRENCE_LIMIT", 1_000)
    assert "clashes with 'Tick'" in client.failure("create_event", title="A", start="2027-03-02")


def test_resources_and_the_prompt_follow_the_users_day(client, clock):
    clock.now = datetime(2027, 3, 1, 23, 30, tzinfo=UTC)
    create(client, "2027-03-02T10:00")

    def titles(uri):
        text = client.request("read_resource", uri).contents[0].text
        return [each["title"] for each in json.loads(text)["events"]]

    assert (titles("calendar://today"), titles("calendar://day/2027-03-01")) == (["A"], [])
    with pytest.raises(MCPError, match="not a date"):
        titles("calendar://day/someday")
    template = ResourceTemplateReference(uri="calendar://day/{day}")
    typed = {"name": "day", "value": "2027-03-0"}
    assert client.request("complete", template, typed).completion.values[0] == "2027-03-02"
    text = (
        client.request("get_prompt", "plan_my_week", {"focus": "the report"})
        .messages[0]
        .content.text
    )
    assert ("2027-03-02" in text, "the report" in text) == (True, True)


def test_a_change_is_shown_as_an_event(client):
    def shown(tool, **arguments):
        preview = client.request("call_tool", tool, arguments, meta={"workbench/preview": True})
        return preview.structured_content["diff"].splitlines()[3:]

    event = {"title": "A", "start": "2027-03-02T10:00", "reminders": [15], "location": "Room"}
    event |= {"description": "One\nGuest: two", "recurrence": "FREQ=WEEKLY;BYDAY=TU,TH;COUNT=4"}
    assert shown("create_event", **event) == [
        "+Title: A",
        "+When: Tue 2 Mar 2027, 10:00 to 11:00 (Europe/Berlin)",
        "+Repeats: every week on Tue, Thu, 4 times",
        "+Where: Room",
        "+Reminder: 15 minutes before",
        "+Notes: One",
        "+  Guest: two",
    ]
    client.fields("create_event", **event)
    assert "+Not on: Thu 4 Mar 2027" in shown("delete_event", event_id=events(client)[1]["id"])


@on_both_databases
def test_changes_are_previewed_journalled_and_undone_unless_changed_since(client, connect):
    arguments = {"title": "A", "start": "2027-03-02T10:00"}
    preview = client.request(
        "call_tool", "create_event", arguments, meta={"workbench/preview": True}
    )
    assert "+Title: A" in preview.structured_content["diff"]
    assert events(client) == []
    created = client.fields("create_event", **arguments)
    renamed = client.fields("update_event", event_id=created["event"]["id"], title="B")
    assert [each["target"] for each in client.fields("list_changes")["changes"]] == [
        "local: B",
        "local: A",
    ]
    assert connect(toolsets=["files"]).fields("list_changes")["changes"] == []
    assert "has changed since" in client.failure("undo_change", change_id=created["change_id"])
    alone = connect(toolsets=["calendar"])
    for change in (renamed, created):
        alone.fields("undo_change", change_id=change["change_id"])
    assert events(client) == []
    assert "no event" in client.failure("delete_event", event_id=created["event"]["id"])


def test_a_plain_date_does_not_turn_an_appointment_into_a_whole_day(client):
    event_id = client.fields("create_event", title="A", start="2027-03-02T14:30")["event"]["id"]
    moved = {"event_id": event_id, "start": "2027-03-03"}
    assert "2027-03-03T14:30" in client.failure("update_event", **moved)
    assert client.fields("update_event", **moved, end="2027-03-03")["event"]["all_day"]


@on_both_databases
def test_an_empty_calendar_is_not_taken_for_a_free_week(client):
    assert "calendar import" in client.fields("list_events")["note"]
    assert "calendar import" in client.failure("list_events", calendar="work.ics")
    client.fields("create_event", title="A", start="2028-03-02")
    assert "note" not in client.fields("list_events")


@on_both_databases
def test_a_query_ignores_accents(client):
    client.fields("create_event", title="Café with Müller", start="2027-03-02")
    assert len(client.fields("list_events", query="muller CAFE")["events"]) == 1
