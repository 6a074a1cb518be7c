"""Organisers, attendees and reminders."""

import pytest

from tests.calendar.test_files import exported
from tests.support.calendars import berlin, brief, events, ics, load, vevent

ANA = 'ATTENDEE;CN="Lima, Ána";PARTSTAT=ACCEPTED:MAILTO:ana@example.org'
ME = "ORGANIZER:mailto:me@example.com", "ATTENDEE;PARTSTAT=ACCEPTED:mailto:me@example.com"


def alarm(trigger, action="DISPLAY"):
    return f"BEGIN:VALARM\r\nACTION:{action}\r\nTRIGGER{trigger}\r\nEND:VALARM"


def test_a_person_is_found_by_name_or_address_looking_back_from_the_end(client):
    by_id = "ORGANIZER;CN=Ana Lima;EMAIL=ana@example.org:/123/principal/"
    load(
        ics(
            vevent("Long ago", berlin("20190301T1000"), ANA),
            vevent("Lunch with Ana Lima", berlin("20260301T1000")),
            vevent("Weekly", berlin("20260216T1000"), "RRULE:FREQ=WEEKLY;COUNT=3", ANA),
            vevent("Review", berlin("20261110T1000"), by_id),
            vevent("Off", berlin("20261210T1000"), ANA, "STATUS:CANCELLED"),
            vevent("To come", berlin("20270310T1000"), ANA),
        )
    )
    search = {"query": "ana lima", "end": "2027-03-01"}
    last = client.fields("list_events", limit=1, **search)
    assert last["events"][0]["organizer"] == {"email": "ana@example.org", "name": "Ana Lima"}
    rest = client.fields("list_events", offset=last["next_offset"], **search)["events"]
    assert [each["start"][:10] for each in last["events"] + rest] == [
        *("2026-11-10", "2026-03-02", "2026-03-01", "2026-02-23", "2026-02-16", "2019-03-01")
    ]
    (coming,) = client.fields("list_events", query="ANA@example.org")["events"]
    ana = {"email": "ana@example.org", "name": "Lima, Ána", "status": "accepted"}
    assert (coming["attendees"], "organizer" in coming) == ([ana], False)


def test_an_address_finds_only_that_person_however_it_is_quoted(client):
    others = ["diana@example.org", "jo.ana@example.org", "ana@example.org.uk"]
    later = vevent("Others", berlin("20261201T1000"), *(f"ATTENDEE:mailto:{x}" for x in others))
    load(ics(vevent("Hers", berlin("20261101T1000"), ANA), later))
    for query in ("ana@example.org", '"Ana Lima"', "Lima, Ana <ana@example.org>"):
        found = client.fields("list_events", query=query, end="2027-03-01")["events"]
        assert [each["title"] for each in found] == ["Hers"]
    assert "past was not searched" in client.fields("list_events", query="Lima")["note"]


def test_a_zone_that_is_an_hour_off_in_summer_is_refused(client):
    failure = client.failure("create_event", title="A", start="2027-07-01T10:00", timezone="EST")
    assert "America/New_York" in failure


def test_a_series_is_not_said_to_last_until_the_day_that_was_cut_off(client):
    load(ics(vevent("A", berlin("20270301T1000"), "RRULE:FREQ=DAILY")))
    cut = client.fields("delete_event", event_id=events(client)[3]["id"], scope="following")
    (change,) = client.fields("list_changes", change_id=cut["change_id"])["changes"]
    assert "+Repeats: every day, until 2027-03-03\n" in change["diff"]


def test_a_rule_in_another_zone_names_it(client):
    rule = {"timezone": "America/Los_Angeles", "recurrence": "FREQ=WEEKLY;BYDAY=WE"}
    made = client.fields("create_event", title="A", start="2027-06-02T18:00", **rule)
    (change,) = client.fields("list_changes", change_id=made["change_id"])["changes"]
    assert "When: Thu 3 Jun" in change["diff"]
    assert "on Wed, by the clock in America/Los_Angeles" in change["diff"]


def test_a_long_list_of_attendees_is_cut_and_counted(client):
    people = [f"p{n}@example.org" for n in range(100)]
    client.fields("create_event", title="All", start="2027-03-02", attendees=people)
    (row,) = events(client)
    assert (row["attendees_truncated"], row["attendee_count"]) == (True, 100)
    assert [each["email"] for each in events(client, query="p99")[0]["attendees"]] == people


def test_the_local_calendar_says_that_nobody_was_told_and_keeps_answers(client):
    load(ics(vevent("A", berlin("20270302T1000"), *ME, ANA, "ATTENDEE:mailto:gone@example.org")))
    people = ["ANA@example.org", "Bo O'Neil <bo@example.org>"]
    reply = client.fields("update_event", event_id=events(client)[0]["id"], attendees=people)
    assert [(each["email"], each["status"]) for each in reply["event"]["attendees"]] == [
        ("me@example.com", "accepted"),
        ("ana@example.org", "accepted"),
        ("bo@example.org", "needs-action"),
    ]
    assert ("Nobody was told" in reply["note"], "original is unchanged" in reply["note"]) == (
        True,
        True,
    )
    made = client.fields("create_event", title="B", start="2027-03-03", attendees=people)
    assert made["event"]["organizer"] == {"email": "me@example.com"}
    note = client.fields("delete_event", event_id=made["event"]["id"])["note"]
    assert ("Nobody was told" in note, "original" in note) == (True, False)
    assert "WORKBENCH" not in exported()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"attendees": ["Ana"]}, "not one mail address"),
        ({"attendees": ["a@example.org, b@example.org"]}, "not one mail address"),
        ({"attendees": ["a@example.org\nATTENDEE:mailto:b"]}, "not one mail address"),
        ({"attendees": ['A":mailto:x <a@example.org>']}, "not one mail address"),
        ({"reminders": [-5]}, "minutes before"),
    ],
)
def test_a_doubtful_attendee_or_reminder_is_refused(client, arguments, cause):
    assert cause in client.failure("create_event", title="A", start="2027-03-02T10:00", **arguments)


def test_reminders_are_read_in_every_form_replaced_and_undone(client):
    alarms = [
        alarm(":-P1DT2H", "AUDIO"),
        alarm(";RELATED=END:-PT65M"),
        alarm(";VALUE=DATE-TIME:20270302T083000Z"),
        alarm(";VALUE=DATE-TIME:19760401T005545Z", "NONE"),
        alarm(":PT0S"),
    ]
    load(ics(vevent("A", berlin("20270302T1000"), *alarms)))
    (event,) = events(client)
    assert event["reminders"] == [0, 5, 30, 1560]
    changed = client.fields("update_event", event_id=event["id"], reminders=[1560, 10])
    assert (changed["event"]["reminders"], alarms[0] in exported()) == ([10, 1560], True)
    cleared = client.fields("update_event", event_id=event["id"], reminders=[])
    assert "reminders" not in cleared["event"]
    client.fields("undo_change", change_id=changed["change_id"], and_later=True)
    assert events(client) == [event]


def test_attendees_and_reminders_follow_the_scope(client):
    daily = {"start": "2027-03-02T10:00", "recurrence": "FREQ=DAILY;COUNT=3", "reminders": [5]}
    client.fields("create_event", title="A", **daily)
    ids = [each["id"] for each in events(client)]
    client.fields("update_event", event_id=ids[0], attendees=["a@example.org"])
    client.fields("update_event", event_id=ids[2], reminders=[9], scope="following")
    assert [(len(each.get("attendees", ())), each["reminders"]) for each in events(client)] == [
        *((1, [5]), (0, [5]), (0, [9]))
    ]
    assert brief(client, query="a@example.org") == ["03-02T10:00 A"]
