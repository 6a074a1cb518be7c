"""Against two real servers. Radicale only stores. Xandikos also mails a meeting's guests."""

import email
import email.policy
import json
import os
import re
import subprocess
import sys
import uuid
from importlib.util import find_spec
from types import SimpleNamespace

import httpx2
import pytest
from mcp_types import ElicitResult

from tests.github.test_approval import YES
from tests.support.calendars import berlin, brief, events, ics, vevent
from tests.support.client import connect_to
from tests.support.processes import free_port, wait_until_listening, workbench
from workbench_mcp import Settings, create_server
from workbench_mcp.calendar.remote import Dav
from workbench_mcp.calls import PREVIEW_KEY, UNTRUSTED_KEY
from workbench_mcp.errors import ToolFailure

pytestmark = pytest.mark.slow

FLAGS = {
    "radicale": "--config= --server-hosts 127.0.0.1:{port} --auth-type htpasswd "
    "--auth-htpasswd-filename users --auth-htpasswd-encryption plain --auth-delay 0 "
    "--storage-filesystem-folder data --web-type none",
    "xandikos": "serve --directory data --state-dir state --defaults --no-detect-systemd "
    "--listen-address 127.0.0.1 --port {port} --imip-send sendmail --sendmail-binary ./sendmail "
    "--smtp-from server@example.com",
}
HOMES = {"radicale": "/user/", "xandikos": "/user/calendars/"}


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    started = {}

    def start(name):
        if not find_spec(name):
            pytest.skip(f"{name} is not installed")
        if name == "xandikos" and sys.platform == "win32":
            pytest.skip("its mail is caught by a shell script")
        if name not in started:
            folder, port = tmp_path_factory.mktemp(name), free_port()
            (folder / "users").write_text("user:hunter2\n")
            (folder / "mail").mkdir()
            (folder / "sendmail").write_text('#!/bin/sh\ncat > "mail/$$"\n')
            (folder / "sendmail").chmod(0o700)
            process = subprocess.Popen(
                [sys.executable, "-m", name, *FLAGS[name].format(port=port).split()],
                cwd=folder,
                env=os.environ | {"EMAIL": "me@example.com"},
                stderr=subprocess.DEVNULL,
            )
            url = f"http://127.0.0.1:{port}"
            started[name] = SimpleNamespace(
                process=process, url=url, home=HOMES[name], mail=folder / "mail"
            )
            wait_until_listening(process, port)
        return started[name]

    yield start
    for each in started.values():
        each.process.terminate()
        each.process.wait()


@pytest.fixture(params=FLAGS)
def dav(servers, request):
    return servers(request.param)


def only(name):
    return pytest.mark.parametrize("dav", [name], indirect=True)


@pytest.fixture
def phone(dav):
    """Another program of the same user's, with one empty calendar."""
    login = {"auth": ("user", "hunter2"), "trust_env": False, "timeout": 60}
    with httpx2.Client(base_url=dav.url + dav.home, **login) as http:
        for name in ("calendar/", "main/", "second/"):
            http.delete(name)
        http.request("MKCALENDAR", "main/").raise_for_status()
        mails(dav)
        yield http


@pytest.fixture
def settings(dav, phone):
    def of(path="/", password="hunter2", **more):
        source = {"caldav": dav.url + path, "username": "user", "password": password}
        calendar = {"sources": {"work": source}, "default": "work", "email": "me@example.com"}
        calendar = {key: value for key, value in (calendar | more).items() if value}
        return {"timezone": "Europe/Berlin", "calendar": calendar}

    return of


@pytest.fixture
def join(connect, settings):
    return lambda *values, **named: connect(**settings(*values, **named))


def held(phone, calendar="main/"):
    listing = phone.request("PROPFIND", calendar, headers={"Depth": "1"}).text
    names = re.findall(r"/([^/<]+\.ics)<", listing)
    return "".join(phone.get(calendar + name).text for name in names).replace("\r\n ", "")


def mails(dav):
    """Those sent since the last look, as "recipient METHOD SEQUENCE"."""
    sent = []
    for file in dav.mail.iterdir():
        mail = email.message_from_bytes(file.read_bytes(), policy=email.policy.default)
        text = next(x for x in mail.walk() if x.get_content_type() == "text/calendar").get_content()
        facts = dict(re.findall(r"^(METHOD|SEQUENCE):(\w+)", text, re.MULTILINE))
        sent.append(f"{mail['To']} {facts['METHOD']} {facts.get('SEQUENCE', 0)}")
        file.unlink()
    return sorted(sent)


def put(phone, *parts, name=None):
    upload(phone, f"main/{name or uuid.uuid4()}.ics", ics(*parts))


def upload(phone, url, text):
    phone.put(url, content=text, headers={"Content-Type": "text/calendar"}).raise_for_status()


def test_a_series_is_made_changed_and_wholly_undone_on_the_server(join, phone):
    client = join()
    changes = [
        client.fields(
            "create_event", title="A, ü", start="2027-03-22T09:30", recurrence="FREQ=WEEKLY;COUNT=4"
        )
    ]
    assert "DTSTART;TZID=Europe/Berlin:20270322T093000" in held(phone)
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
    assert "VEVENT" not in held(phone)


def test_an_undo_brings_back_the_very_text_that_the_server_held(join, phone):
    alarm = ["BEGIN:VALARM", "ACTION:AUDIO", "TRIGGER:-PT5M", "END:VALARM"]
    put(phone, "X-THEIRS:1", vevent("A", "DTSTART:20270302T090000Z", "X-ODD:2", *alarm), name="a")
    client, before = join(), phone.get("main/a.ics").text
    change = client.fields("update_event", event_id=events(client)[0]["id"], title="B")
    assert "X-THEIRS:1" in phone.get("main/a.ics").text
    client.fields("undo_change", change_id=change["change_id"])
    assert phone.get("main/a.ics").text == before


def test_someone_elses_edit_survives_an_update_and_blocks_its_undo(join, phone, dav):
    client = join(f"{dav.home}main/")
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


@only("radicale")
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
            upload(phone, url, phone.get(url).text.replace("SUMMARY:B", "SUMMARY:Theirs"))
        return store(dav, call, url, text, etag)

    monkeypatch.setattr(Dav, "store", edit_before_deleting)
    assert "Someone else" in client.failure("undo_change", change_id=split["change_id"])
    assert brief(client) == ["03-02T10:00 A", "03-03T10:00 Theirs"]


@only("radicale")
def test_calendars_that_come_and_go_are_followed_and_undo_still_finds_its_own(join, phone):
    client = join()
    made = client.fields("create_event", title="A", start="2027-03-02T10:00")
    phone.request("MKCALENDAR", "second/").raise_for_status()
    upload(phone, "second/b.ics", ics(vevent("B", berlin("20270303T1000"))))
    assert brief(client) == ["03-02T10:00 A", "03-03T10:00 B"]
    undone = client.fields("undo_change", change_id=made["change_id"])
    assert brief(client) == ["03-03T10:00 B"]
    phone.delete("second/").raise_for_status()
    client.fields("undo_change", change_id=undone["change_id"])
    assert (brief(client), client.fields("list_events")["skipped"]) == (["03-02T10:00 A"], [])


class User:
    def __init__(self):
        self.answer, self.asked = YES, []

    async def __call__(self, context, params):
        self.asked.append(params.message)
        return self.answer


@pytest.fixture
def user():
    return User()


@pytest.fixture
def asking(settings, user):
    with connect_to(create_server(Settings(**settings())), elicitation_callback=user) as client:
        yield client


def test_a_meeting_with_guests_is_changed_only_with_a_yes(asking, user, phone):
    me = "ATTENDEE:mailto:me@example.com"
    put(phone, vevent("Invited", berlin("20270302T1000"), me, "ORGANIZER:mailto:x@example.com"))
    put(phone, vevent("Alone", berlin("20270303T1000"), me))
    invited, alone = events(asking)
    asking.fields("delete_event", event_id=alone["id"])
    before, user.answer = held(phone), ElicitResult(action="accept", content={"approve": False})

    asking.failure("update_event", event_id=invited["id"], title="B")
    asking.failure("delete_event", event_id=invited["id"])
    asking.failure("create_event", title="C", start="2027-03-04", attendees=["x@example.com"])

    assert ["may mail x@example.com." in each for each in user.asked] == [True] * 3
    assert held(phone) == before
    user.answer = YES
    reply = asking.fields("update_event", event_id=invited["id"], reminders=[5])
    assert (reply["event"]["reminders"], "SEQUENCE:1" in held(phone)) == ([5], False)


@only("xandikos")
def test_those_whom_the_question_names_are_mailed_and_an_undo_is_the_newest_version(
    asking, user, phone, dav
):
    def step(tool, **arguments):
        reply = asking.fields(tool, **arguments)
        named = re.findall(r"\w+@example.org", user.asked.pop().splitlines()[1])
        sent = mails(dav)
        assert named == [each.split()[0] for each in sent]
        return reply, [each.replace("@example.org", "") for each in sent]

    made, sent = step("create_event", title="A", start="2027-03-02", attendees=["a@example.org"])
    assert sent == ["a REQUEST 0"]
    moved, sent = step("update_event", event_id=made["event"]["id"], start="2027-03-03")
    assert sent == ["a REQUEST 1"]
    assert step("undo_change", change_id=moved["change_id"])[1] == ["a REQUEST 2"]
    _, sent = step("update_event", event_id=made["event"]["id"], attendees=["b@example.org"])
    assert [each.rpartition(" ")[0] for each in sent] == ["a CANCEL", "b REQUEST"]
    deleted, (cancel,) = step("delete_event", event_id=made["event"]["id"])
    (request,) = step("undo_change", change_id=deleted["change_id"])[1]
    assert (cancel[:-2], request[:-2], request[-1] > cancel[-1]) == ("b CANCEL", "b REQUEST", True)


def test_a_guests_answer_neither_blocks_an_undo_nor_is_lost_by_it(asking, user, phone):
    people = "ORGANIZER:mailto:me@example.com", "ATTENDEE;PARTSTAT=TENTATIVE:mailto:a@example.org"
    put(phone, vevent("A", berlin("20270302T1000"), *people), name="a")
    change = asking.fields("update_event", event_id=events(asking)[0]["id"], title="B")
    upload(phone, "main/a.ics", held(phone).replace("TENTATIVE", "ACCEPTED"))
    (changed,) = events(asking)
    asking.fields("undo_change", change_id=change["change_id"])
    assert (events(asking), len(user.asked)) == ([changed | {"title": "A"}], 2)


@only("xandikos")
def test_invitations_wait_for_one_yes_at_a_terminal_and_the_server_names_the_organiser(
    connect, phone, dav
):
    Settings().config_file.parent.mkdir(parents=True, exist_ok=True)
    source = f'[calendar.sources]\nwork = {{ caldav = "{dav.url}" }}\n'
    Settings().config_file.write_text(source)
    client, meeting = connect(), {"title": "A", "calendar": "work", "attendees": ["a@example.org"]}
    replies = [client.call("create_event", start=f"2040-03-0{n}", **meeting) for n in (1, 2)]
    ids = [json.loads(reply.content[0].text)["approval_id"] for reply in replies]
    assert (held(phone), mails(dav)) == ("", [])

    run = workbench("approve", *ids, input="y\n")

    assert (run.returncode, run.stderr.count("may mail a@example.org.")) == (0, 2)
    assert mails(dav) == ["a@example.org REQUEST 0"] * 2


@only("radicale")
def test_an_event_that_goes_to_local_unasked_names_the_calendar_on_the_server(join, phone):
    event = {"title": "A", "start": "2027-03-02", "allow_conflict": True}
    client = join(default=None)
    reply = client.fields("create_event", **event)
    assert (reply["event"]["calendar"], "'work'" in reply["note"], held(phone)) == (
        "local",
        True,
        "",
    )
    assert "note" not in client.fields("create_event", calendar="local", **event)
    assert "note" not in join(default="local").fields("create_event", **event)


def test_an_accounts_calendars_are_all_read_and_never_guessed_between(join, phone):
    phone.request("MKCALENDAR", "second/").raise_for_status()
    client = join()
    _, _, second = client.fields("list_events")["calendars"]
    arguments = {"title": "A", "start": "2027-03-02T10:00"}
    assert second in client.failure("create_event", **arguments)
    event = client.fields("create_event", calendar=second, **arguments)["event"]
    assert events(client, calendar="work") == [event]
    assert "SUMMARY:A" in held(phone, "second/")
    client.fields("delete_event", event_id=event["id"])


@only("radicale")
def test_a_wrong_password_is_said_plainly_and_not_repeated(join):
    failure = join(password="not-hunter3").failure("find_free_slot", duration_minutes=30)
    assert ("password is wrong" in failure, "hunter3" in failure) == (True, False)


@only("radicale")
def test_an_event_that_the_server_lists_but_withholds_is_not_taken_for_free_time(
    join, phone, monkeypatch
):
    put(phone, vevent("A", berlin("20270302T1000")))
    monkeypatch.setattr(Dav, "download", lambda *_: ())
    (note,) = join().fields("find_free_slot", duration_minutes=30)["skipped"]
    assert "listed 1 item" in note


def test_every_event_is_untrusted_unless_it_is_as_workbench_wrote_it(join, phone):
    people = "ORGANIZER:mailto:eve@example.org", "ATTENDEE:mailto:me@example.com"

    def is_marked(day, client):
        result = client.call("list_events", start=f"2027-03-0{day}", end=f"2027-03-0{day}")
        assert result.structured_content["events"]
        return UNTRUSTED_KEY in (result.meta or {})

    put(phone, vevent("Lu\u200bnch", berlin("20270303T1000"), *people, uid="invitation"))
    put(phone, vevent("Planted", berlin("20270304T1000"), uid=str(uuid.uuid4())))
    client, mine = join(), {"title": "Mine", "start": "2027-03-02T10:00"}
    preview = client.request("call_tool", "create_event", mine, meta={PREVIEW_KEY: True})
    assert "leaves this machine" in preview.structured_content["cautions"][0]
    made = client.fields("create_event", **mine)
    moved = client.fields("update_event", event_id=made["event"]["id"], location="Here")
    assert "untrusted" not in made | moved
    planted = events(client, query="Planted")[0]["id"]
    client.fields("update_event", event_id=planted, location="There")
    restarted = join()
    assert [is_marked(day, restarted) for day in (2, 3, 4)] == [False, True, True]

    for name in re.findall(
        r"/([^/<]+\.ics)<", phone.request("PROPFIND", "main/", headers={"Depth": "1"}).text
    ):
        if "SUMMARY:Mine" in (text := phone.get(f"main/{name}").text):
            upload(phone, f"main/{name}", text.replace("SUMMARY:Mine", "SUMMARY:Theirs"))
    assert is_marked(2, client)
