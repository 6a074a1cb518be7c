import subprocess
import sys
import uuid
from importlib.util import find_spec

import httpx2
import pytest

from tests.support.calendars import berlin, brief, events, ics, vevent
from tests.support.processes import free_port, wait_until_listening
from workbench_mcp.calendar.remote import Dav
from workbench_mcp.calls import UNTRUSTED_KEY
from workbench_mcp.errors import ToolFailure

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not find_spec("radicale"), reason="radicale is not installed"),
]

USERS = [f"user{n}" for n in range(30)]


@pytest.fixture(scope="module")
def radicale(tmp_path_factory):
    folder = tmp_path_factory.mktemp("radicale")
    (folder / "users").write_text("".join(f"{user}:hunter2\n" for user in USERS))
    port = free_port()
    flags = f"--server-hosts 127.0.0.1:{port} --auth-type htpasswd --auth-htpasswd-filename users"
    flags += " --auth-htpasswd-encryption plain --auth-delay 0"
    flags += " --storage-filesystem-folder data --web-type none"
    command = [sys.executable, "-m", "radicale", "--config", "", *flags.split()]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until_listening(server, port)
            yield f"http://127.0.0.1:{port}", iter(USERS)
        finally:
            server.terminate()


@pytest.fixture
def phone(radicale):
    """Another program of the same user's, with one calendar."""
    url, users = radicale
    user = next(users)
    with httpx2.Client(base_url=f"{url}/{user}/", auth=(user, "hunter2"), trust_env=False) as http:
        http.request("MKCALENDAR", "main/").raise_for_status()
        http.user = user
        yield http


@pytest.fixture
def join(connect, radicale, phone):
    def start(path="/", password="hunter2"):
        source = {"caldav": radicale[0] + path, "username": phone.user, "password": password}
        calendar = {"sources": {"work": source}, "default": "work", "email": "me@example.com"}
        return connect(timezone="Europe/Berlin", calendar=calendar)

    return start


def put(phone, *parts, name=None):
    phone.put(f"main/{name or uuid.uuid4()}.ics", content=ics(*parts)).raise_for_status()


def test_a_series_is_made_changed_and_wholly_undone_on_the_server(join, phone):
    client = join()
    changes = [
        client.fields(
            "create_event", title="A, ü", start="2027-03-22T09:30", recurrence="FREQ=WEEKLY;COUNT=4"
        )
    ]
    assert "DTSTART;TZID=Europe/Berlin:20270322T093000" in phone.get("main/").text
    states = [[], events(client)]
    ids = [each["id"] for each in states[-1]]
    for tool, arguments in [
        ("delete_event", {"event_id": ids[0]}),
        ("update_event", {"event_id": ids[1], "start": "2027-03-30T12:00"}),
        ("update_event", {"event_id": ids[2], "title": "B", "scope": "following"}),
        ("delete_event", {"event_id": ids[1], "scope": "all"}),
    ]:
        changes.append(client.fields(tool, **arguments))
        states.append(events(client))
    assert brief(join()) == ["04-05T09:30 B", "04-12T09:30 B"]
    other = join()
    for change, expected in zip(changes[::-1], states[-2::-1], strict=True):
        other.fields("undo_change", change_id=change["change_id"])
        assert events(client) == expected
    assert "VEVENT" not in phone.get("main/").text


def test_an_undo_brings_back_the_very_text_that_the_server_held(join, phone):
    alarm = ["BEGIN:VALARM", "ACTION:AUDIO", "TRIGGER:-PT5M", "END:VALARM"]
    put(phone, "X-THEIRS:1", vevent("A", berlin("20270302T1000"), "X-ODD:2", *alarm), name="a")
    client, before = join(), phone.get("main/a.ics").text
    change = client.fields("update_event", event_id=events(client)[0]["id"], title="B")
    assert "X-THEIRS:1" in phone.get("main/a.ics").text
    client.fields("undo_change", change_id=change["change_id"])
    assert phone.get("main/a.ics").text == before


def test_someone_elses_edit_survives_an_update_and_blocks_its_undo(join, phone):
    client = join(f"/{phone.user}/main/")
    put(phone, vevent("A", berlin("20270302T1000")), name="a")
    (event,) = events(client)
    put(phone, vevent("A", berlin("20270302T1000"), "LOCATION:Theirs"), name="a")
    change = client.fields("update_event", event_id=event["id"], title="B")
    assert change["event"]["location"] == "Theirs"
    put(phone, vevent("Later", berlin("20270302T1000"), uid="A"), name="a")
    assert "has changed since" in client.failure("undo_change", change_id=change["change_id"])
    assert "in work" in client.failure(
        "create_event", title="C", start="2027-03-02T10:00", calendar="local"
    )


@pytest.mark.parametrize(
    ("tool", "more"),
    [("update_event", {"title": "B", "scope": "following"}), ("delete_event", {"scope": "all"})],
)
def test_an_edit_between_our_read_and_our_write_is_not_overwritten(
    join, phone, monkeypatch, tool, more
):
    lines = berlin("20270302T1000"), "RRULE:FREQ=DAILY;COUNT=2"
    put(phone, vevent("A", *lines), name="a")
    client, store = join(), Dav.store

    def store_late(*arguments):
        put(phone, vevent("Theirs", *lines, uid="A"), name="a")
        return store(*arguments)

    monkeypatch.setattr(Dav, "store", store_late)
    assert "Someone else" in client.failure(tool, event_id=events(client)[1]["id"], **more)
    assert brief(client) == ["03-02T10:00 Theirs", "03-03T10:00 Theirs"]
    assert client.fields("list_changes")["changes"] == []


def test_a_write_whose_answer_is_lost_is_found_and_journalled_once(join, monkeypatch):
    client, store = join(), Dav.store

    def lose_answer(*arguments):
        store(*arguments)
        raise ToolFailure("The server did not answer.")

    with monkeypatch.context() as patch:
        patch.setattr(Dav, "store", lose_answer)
        change = client.fields("create_event", title="A", start="2027-03-02T10:00")
    assert brief(client) == ["03-02T10:00 A"]
    client.fields("undo_change", change_id=change["change_id"])
    assert events(client) == []


def test_a_split_that_breaks_off_halfway_leaves_nothing_doubled(join, phone, monkeypatch):
    put(phone, vevent("A", berlin("20270302T1000"), "RRULE:FREQ=DAILY;COUNT=2"))
    client, store = join(), Dav.store

    def lose_the_update(dav, call, url, text, etag):
        if text and etag:
            raise ToolFailure("The server did not answer.", "Try again later.")
        return store(dav, call, url, text, etag)

    monkeypatch.setattr(Dav, "store", lose_the_update)
    change = {"event_id": events(client)[1]["id"], "title": "B", "scope": "following"}
    assert "did not answer" in client.failure("update_event", **change)
    assert brief(client) == ["03-02T10:00 A", "03-03T10:00 A"]
    assert client.fields("list_changes")["changes"] == []


def test_an_undo_that_is_refused_halfway_leaves_nothing_doubled(join, phone, monkeypatch):
    put(phone, vevent("A", berlin("20270302T1000"), "RRULE:FREQ=DAILY;COUNT=2"))
    client, store = join(), Dav.store
    split = client.fields(
        "update_event", event_id=events(client)[1]["id"], title="B", scope="following"
    )

    def edit_before_deleting(dav, call, url, text, etag):
        if not text:
            phone.put(url, content=phone.get(url).text.replace("SUMMARY:B", "SUMMARY:Theirs"))
        return store(dav, call, url, text, etag)

    monkeypatch.setattr(Dav, "store", edit_before_deleting)
    assert "Someone else" in client.failure("undo_change", change_id=split["change_id"])
    assert brief(client) == ["03-02T10:00 A", "03-03T10:00 Theirs"]


def test_calendars_that_come_and_go_are_followed_and_undo_still_finds_its_own(join, phone):
    client = join()
    made = client.fields("create_event", title="A", start="2027-03-02T10:00")
    phone.request("MKCALENDAR", "second/").raise_for_status()
    phone.put("second/b.ics", content=ics(vevent("B", berlin("20270303T1000"))))
    assert brief(client) == ["03-02T10:00 A", "03-03T10:00 B"]
    undone = client.fields("undo_change", change_id=made["change_id"])
    assert brief(client) == ["03-03T10:00 B"]
    phone.delete("second/").raise_for_status()
    client.fields("undo_change", change_id=undone["change_id"])
    assert (brief(client), client.fields("list_events")["skipped"]) == (["03-02T10:00 A"], [])


def test_an_event_with_other_people_is_not_changed(join, phone):
    me = "ATTENDEE:mailto:me@example.com"
    put(phone, vevent("Invited", berlin("20270302T1000"), me, "ORGANIZER:mailto:x@example.com"))
    put(phone, vevent("Alone", berlin("20270303T1000"), me))
    client = join()
    invited, alone = events(client)
    assert "send them mail" in client.failure("update_event", event_id=invited["id"], title="B")
    assert "send them mail" in client.failure("delete_event", event_id=invited["id"])
    client.fields("delete_event", event_id=alone["id"])


def test_an_accounts_calendars_are_all_read_and_never_guessed_between(join, phone):
    phone.request("MKCALENDAR", "second/").raise_for_status()
    client = join()
    _, _, second = client.fields("list_events")["calendars"]
    arguments = {"title": "A", "start": "2027-03-02T10:00"}
    assert second in client.failure("create_event", **arguments)
    event = client.fields("create_event", calendar=second, **arguments)["event"]
    assert events(client, calendar="work") == [event]
    assert "SUMMARY:A" in phone.get("second/").text
    client.fields("delete_event", event_id=event["id"])


def test_a_wrong_password_is_said_plainly_and_not_repeated(join):
    failure = join(password="not-hunter3").failure("find_free_slot", duration_minutes=30)
    assert ("password is wrong" in failure, "hunter3" in failure) == (True, False)


def test_an_event_that_the_server_lists_but_withholds_is_not_taken_for_free_time(
    join, phone, monkeypatch
):
    put(phone, vevent("A", berlin("20270302T1000")))
    monkeypatch.setattr(Dav, "download", lambda *_: ())
    (note,) = join().fields("find_free_slot", duration_minutes=30)["skipped"]
    assert "listed 1 item" in note


def test_only_replies_that_quote_an_invitation_are_marked_untrusted(join, phone):
    people = "ORGANIZER:mailto:eve@example.org", "ATTENDEE:mailto:me@example.com"
    put(phone, vevent("Mine", berlin("20270302T1000")))
    put(phone, vevent("Lu\u200bnch", berlin("20270303T1000"), *people, uid="invitation"))
    client = join()
    assert UNTRUSTED_KEY not in (client.call("list_events", end="2027-03-02").meta or {})
    listed = client.call("list_events")
    refused = client.call("delete_event", event_id=listed.structured_content["events"][1]["id"])
    assert "'Lunch' has other attendees" in refused.content[0].text
    assert listed.meta[UNTRUSTED_KEY] is refused.meta[UNTRUSTED_KEY] is True
