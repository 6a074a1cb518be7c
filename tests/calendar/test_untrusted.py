"""A reply is marked exactly when it quotes a feed, an import or an invitation."""

import json
import uuid

import pytest

from tests.support.calendars import berlin, events, ics, load, vevent
from workbench_mcp import Settings
from workbench_mcp.calendar.ical import parse
from workbench_mcp.calendar.series import key_of
from workbench_mcp.calendar.sources import Write
from workbench_mcp.calendar.transfer import export_text
from workbench_mcp.calls import PREVIEW_KEY, UNTRUSTED_KEY, Call
from workbench_mcp.workspace import Workspace

HIDDEN = "Lu\u200bn\u202ech\U000e0041\U000e0100"
STRANGER = "ORGANIZER:mailto:eve@example.org"
TEN = berlin("20270302T1000")


def marked(client, tool, meta=None, **arguments):
    """Also checks that the mark goes with the quoting of the title, and that that is clean."""
    result = client.request("call_tool", tool, arguments, meta=meta)
    text, is_marked = result.content[0].text, bool((result.meta or {}).get(UNTRUSTED_KEY))
    assert ("Lunch" in text) == is_marked, text
    assert not is_marked or (text.isascii() and "u200b" not in text)
    return is_marked


@pytest.mark.parametrize(
    ("people", "is_foreign"),
    [
        ([], False),
        (["ORGANIZER:MAILTO:Me@example.com", "ATTENDEE:mailto:me@example.com"], False),
        ([STRANGER, "ATTENDEE:mailto:me@example.com"], True),
        (["organizer;CN=me@example.com:mailto:eve@example.org"], True),
        (["ORGANIZER:mailto:me@example.com", "ATTENDEE:mailto:eve@example.org"], True),
        (['ORGANIZER;SENT-BY="mailto:eve@example.org":mailto:me@example.com'], True),
    ],
)
def test_an_event_is_foreign_if_it_names_anyone_else(client, people, is_foreign):
    texts = f"LOCATION:{HIDDEN}", f"DESCRIPTION:{HIDDEN}"
    [item] = parse(ics(vevent(HIDDEN, TEN, *texts, *people, uid=str(uuid.uuid4()))))
    local = Workspace(Settings(), at_terminal=True).calendars.local
    local.write(Call("test", "test"), [Write(key_of(item), None, item)])
    assert marked(client, "list_events") == is_foreign
    reply = client.fields("list_events", query="lunch")
    assert ("untrusted" in reply) == is_foreign
    texts = {reply["events"][0][name] for name in ("title", "location", "description")}
    assert texts == {"Lunch" if is_foreign else HIDDEN}


def test_an_import_is_foreign_whoever_it_names_and_so_is_what_is_split_off_it(client):
    load(ics(vevent(HIDDEN, TEN, "RRULE:FREQ=DAILY;COUNT=3", uid=str(uuid.uuid4()))))
    second = events(client)[1]["id"]
    assert marked(client, "update_event", event_id=second, location="B", scope="following")
    assert marked(client, "list_events", start="2027-03-04")


def test_a_feed_marks_only_the_replies_that_quote_it(connect, root):
    (root / "a.ics").write_text(ics(vevent(HIDDEN, TEN)), "utf-8")
    sources = {"feed": {"ics": str(root / "a.ics")}}
    client = connect(timezone="Europe/Berlin", calendar={"sources": sources})
    assert not marked(client, "create_event", title="Mine", start="2027-03-02T09:00")
    assert marked(client, "list_events")
    assert not marked(client, "list_events", limit=1)
    assert not marked(client, "list_events", calendar="local")
    assert not marked(client, "find_free_slot", duration_minutes=30)
    assert marked(client, "create_event", title="B", start="2027-03-02T10:00")
    assert not marked(client, "create_event", title="B", start="2027-03-02T09:00")
    (day,) = client.request("read_resource", "calendar://day/2027-03-02").contents
    assert "untrusted" in json.loads(day.text)

    (root / "a.ics").write_text(ics(vevent(HIDDEN, "DTSTART:soon")), "utf-8")
    assert marked(client, "list_events")
    assert marked(client, "find_free_slot", duration_minutes=30)
    assert marked(client, "create_event", title="C", start="2027-03-03T09:00")


def test_changes_to_an_invitation_and_the_journal_are_marked_and_its_text_is_kept(client):
    imported = load(ics(vevent(HIDDEN, TEN, STRANGER, uid="invitation")))["change_id"]
    event_id = events(client)[0]["id"]
    assert not marked(client, "update_event", event_id=event_id, start="soon")
    assert marked(client, "update_event", {PREVIEW_KEY: True}, event_id=event_id, location="B")
    assert marked(client, "update_event", event_id=event_id, location="B")
    assert HIDDEN in export_text(Workspace(Settings(), at_terminal=True).calendars)
    assert marked(client, "undo_change", change_id=imported)  # Refused: it has changed since.
    assert marked(client, "delete_event", event_id=event_id)
    deletion = client.fields("list_changes")["changes"][0]["id"]
    assert marked(client, "undo_change", change_id=deletion)
    mine = client.fields("create_event", title="Mine", start="2027-03-04T09:00")["change_id"]
    assert not marked(client, "undo_change", change_id=mine)
    assert not marked(client, "list_changes", limit=2)
    assert marked(client, "list_changes", limit=1, offset=2)


def test_a_large_import_is_quoted_only_by_the_preview_of_its_undo(client):
    change_id = load(ics(*(vevent(HIDDEN, TEN, STRANGER, uid=uid) for uid in "abc")))["change_id"]
    assert not marked(client, "list_changes")
    assert marked(client, "undo_change", {PREVIEW_KEY: True}, change_id=change_id)
    assert not marked(client, "undo_change", change_id=change_id)
