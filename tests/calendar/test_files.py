import errno
import io
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import icalendar
import pytest
import recurring_ical_events

from tests.support.calendars import berlin, brief, events, ics, load, vevent
from tests.support.hosts import run_here
from tests.support.processes import workbench
from workbench_mcp import Settings
from workbench_mcp.calendar.transfer import export_text
from workbench_mcp.errors import ToolFailure
from workbench_mcp.workspace import Workspace

PLAIN = ics(vevent("Grüße aus München", berlin("20270302T1000")))


def custom_zone(offset):
    lines = ["DTSTART:16010101T000000", f"TZOFFSETFROM:{offset}", f"TZOFFSETTO:{offset}"]
    return "\r\n".join(
        [
            "BEGIN:VTIMEZONE",
            "TZID:Custom",
            "BEGIN:STANDARD",
            *lines,
            "END:STANDARD",
            "END:VTIMEZONE",
        ]
    )


def exported():
    return export_text(Workspace(Settings(), at_terminal=True).calendars)


@pytest.fixture
def as_source(connect, root):
    def start(data, zone="Europe/Berlin"):
        (root / "a.ics").write_bytes(data.encode() if isinstance(data, str) else data)
        return connect(timezone=zone, calendar={"sources": {"feed": {"ics": str(root / "a.ics")}}})

    return start


@pytest.mark.parametrize("index", range(14))
def test_public_exports_as_a_source_after_import_and_after_export(as_source, test_data, index):
    case = json.loads((test_data / "ics/expected.json").read_text())[index]
    data = (test_data / "ics" / case["file"]).read_bytes()

    def starts(client, calendar):
        reply = client.fields(
            "list_events", start=case["start"], end=case["end"], calendar=calendar
        )
        assert reply["skipped"] == []
        return [each["start"] for each in reply["events"]]

    client = as_source(data, "UTC")
    assert starts(client, "feed") == case["starts"]
    assert load(data)["skipped"] == []
    assert starts(client, "local") == case["starts"]
    assert "change_id" not in load(data)
    assert starts(as_source(exported(), "UTC"), "feed") == case["starts"]


@pytest.mark.parametrize(
    "data",
    [
        PLAIN.replace("\r\n", "\n").encode(),
        PLAIN.replace("\r\n", "\r\n\r\n").encode(),
        PLAIN.replace("BEGIN:VEVENT", "begin:vevent")
        .replace("DTSTART;TZID", "dtstart;tzid")
        .encode(),
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.encode("cp1252"),
        PLAIN.encode().replace(b"\xc3\xbc", b"\xc3\r\n \xbc"),
        PLAIN.replace("Europe/Berlin", "W. Europe Standard Time").encode(),
        PLAIN.replace("Europe/Berlin", "/mozilla.org/20050126_1/Europe/Berlin").encode(),
        PLAIN.replace("Europe/Berlin", '"(UTC+01:00) Amsterdam, Berlin, Bern"').encode(),
        PLAIN.replace(";TZID=Europe/Berlin", "").encode(),
        PLAIN.replace("Europe/Berlin", "europe-berlin").encode(),
        PLAIN.replace("Europe/Berlin", "W. Europe Daylight Time").encode(),
        PLAIN.replace("Europe/Berlin:20270302T10", '"tzone://Microsoft/Utc":20270302T09').encode(),
    ],
    ids=range(14),
)
def test_a_file_as_programs_save_it_reads_like_a_clean_one(as_source, data):
    assert brief(as_source(data)) == ["03-02T10:00 Grüße aus München"]


def test_outlooks_zone_names_keep_their_summer_time(as_source):
    start = 'DTSTART;TZID="(UTC-05:00) Eastern Time (US & Canada)":20270401T120000'
    assert brief(as_source(ics(vevent("A", start)), "UTC")) == ["04-01T16:00 A"]


def test_a_files_default_zone_governs_its_series(as_source):
    weekly = vevent("A", "DTSTART:20270322T080000Z", "RRULE:FREQ=WEEKLY;COUNT=2")
    assert brief(as_source(ics("X-WR-TIMEZONE:Europe/Berlin", weekly))) == [
        "03-22T09:00 A",
        "03-29T09:00 A",
    ]


def test_exchanges_all_day_series_are_matched_by_their_local_midnight(as_source):
    series = vevent("A", "DTSTART;VALUE=DATE:20270302", "RRULE:FREQ=DAILY;UNTIL=20270303T230000Z")
    moved = vevent("A", "RECURRENCE-ID:20270302T230000Z", "DTSTART;VALUE=DATE:20270310")
    assert brief(as_source(ics(series, moved))) == ["03-02 A", "03-04 A", "03-10 A"]


@pytest.mark.parametrize(
    "until", ["0302T110000Z", "0303T105959Z", "0303T000000Z", "0303T235900Z", "0304T075959Z"]
)
def test_an_all_day_series_ends_on_its_day_wherever_it_was_written(as_source, until):
    series = vevent("A", "DTSTART;VALUE=DATE:20270302", f"RRULE:FREQ=DAILY;UNTIL=2027{until}")
    assert brief(as_source(ics(series))) == ["03-02 A", "03-03 A"]


def test_an_unknown_zone_on_a_date_does_not_stop_an_export(client, as_source):
    load(ics(vevent("A", "DTSTART;TZID=Nowhere;VALUE=DATE:20270302")))
    assert brief(as_source(exported()), calendar="feed") == ["03-02 A"]


def test_other_programs_copies_of_what_changed_are_dropped(client):
    copies = ["X-APPLE-STRUCTURED-LOCATION;VALUE=URI:geo:1,2", "X-MICROSOFT-CDO-ALLDAYEVENT:TRUE"]
    load(ics(vevent("A", "DTSTART;VALUE=DATE:20270302", *copies)))
    event_id = events(client)[0]["id"]
    client.fields("update_event", event_id=event_id, title="B", start="2027-03-03")
    assert set(copies) <= set(exported().splitlines())
    client.fields("update_event", event_id=event_id, location="Hall", start="2027-03-03T10:00")
    assert set(copies).isdisjoint(exported().splitlines())


def test_an_invitations_update_to_one_occurrence_keeps_the_series(client):
    def update(start, sequence):
        return ics(vevent("A", "RECURRENCE-ID:20270303T090000Z", berlin(start), sequence))

    load(ics(vevent("A", berlin("20270302T1000"), "RRULE:FREQ=DAILY;COUNT=3")))
    assert load(update("20270303T1500", "SEQUENCE:2"))["updated"] == 1
    assert load(update("20270303T1500", "SEQUENCE:2"))["unchanged"] == 1
    assert load(update("20270303T1200", "SEQUENCE:1"))["kept_own"] == 1
    assert brief(client) == ["03-02T10:00 A", "03-03T15:00 A", "03-04T10:00 A"]


def test_an_address_that_lacks_its_scheme_is_kept_secret_too(connect):
    client = connect(calendar={"sources": {"feed": {"ics": "example.com/private-key/basic.ics"}}})
    said = client.failure("list_events", calendar="feed")
    assert ("https://" in said, "private-key" in said) == (True, False)


@pytest.mark.parametrize("kind", ["ics", "caldav"])
def test_an_address_with_a_mistyped_port_is_said_to_be_unreadable(connect, kind):
    client = connect(calendar={"sources": {"feed": {kind: "http://127.0.0.1:port/"}}})
    assert "the address is not valid" in client.fields("list_events")["skipped"][0]


def test_two_files_may_mean_different_zones_by_one_name(client, as_source):
    for title, offset in (("A", "+0300"), ("B", "-0200")):
        load(ics(custom_zone(offset), vevent(title, "DTSTART;TZID=Custom:20270302T120000")))
    assert brief(client) == ["03-02T10:00 A", "03-02T15:00 B"]
    assert brief(as_source(exported()), calendar="feed") == brief(client)


def test_unrelated_events_with_one_uid_or_none_are_all_kept(client):
    parts = [
        vevent(title, berlin(f"2027030{n}T1000"), uid="same") for n, title in enumerate("AB", 2)
    ]
    parts += [
        vevent(title, berlin("20270304T1000")).replace(f"UID:{title}\r\n", "") for title in "CD"
    ]
    assert (load(ics(*parts))["added"], load(ics(*parts))["unchanged"]) == (4, 4)
    assert sorted(each["title"] for each in events(client)) == list("ABCD")


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        (vevent("Bad"), "no start"),
        (vevent("Bad", "DTSTART:soon"), "not a date"),
        (vevent("Bad", "DTSTART;TZID=Nowhere:20270302T100000"), "'Nowhere' is unknown"),
        (vevent("Bad", f"DTSTART;TZID={'x' * 50_000}:20270302T100000"), "its time zone"),
        (vevent("Bad", berlin("20270302T1000"), "RRULE:FREQ=OFTEN"), "FREQ must be"),
        (vevent("Bad", "DTSTART:20270302T100000Z", "DTEND:20270302T090000Z"), "ends before"),
        (vevent("Bad", berlin("20270302T1000")).removesuffix("END:VEVENT"), "cut off"),
    ],
    ids=range(7),
)
def test_one_broken_event_is_named_and_the_rest_load(as_source, broken, cause):
    data = ics(broken, vevent("Good", berlin("20270302T1000")))
    client = as_source(data)
    reply = client.fields("list_events")
    assert [each["title"] for each in reply["events"]] == ["Good"]
    for (note,) in (
        reply["skipped"],
        client.fields("find_free_slot", duration_minutes=5)["skipped"],
        load(data)["skipped"],
    ):
        assert ("'Bad'" in note, cause in note) == (True, True)


@pytest.mark.parametrize(
    ("data", "cause"), [("<html>Sign in</html>", "not an iCalendar"), (PLAIN[:-20], "cut off")]
)
def test_a_source_that_cannot_be_read_is_never_called_free_or_empty(as_source, data, cause):
    client = as_source(data)
    assert cause in client.fields("list_events")["skipped"][0]
    assert cause in client.failure("list_events", calendar="feed")
    assert "no time can be called free" in client.failure("find_free_slot", duration_minutes=30)
    arguments = {"title": "A", "start": "2027-03-02T10:00"}
    assert "clashes cannot be ruled out" in client.failure("create_event", **arguments)
    client.fields("create_event", allow_conflict=True, **arguments)


def test_a_feed_is_read_only_counts_as_busy_and_is_read_again_when_it_changes(as_source, root):
    client = as_source(PLAIN)
    assert "read-only" in client.failure("delete_event", event_id=events(client)[0]["id"])
    assert "in feed" in client.failure("create_event", title="A", start="2027-03-02T10:30")
    (root / "a.ics").write_text(ics())
    assert events(client) == []


@pytest.fixture
def web():
    asked, release = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.headers["If-None-Match"])
            if "slow" in self.path:
                release.wait()
                return
            status = 404 if "gone" in self.path else 304 if asked[-1] == '"1"' else 200
            self.send_response(status)
            self.send_header("ETag", '"1"')
            self.end_headers()
            self.wfile.write(PLAIN.encode() if status == 200 else b"")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/private-key", asked
        release.set()
        server.shutdown()


@pytest.mark.parametrize(("seconds", "requests"), [(300, [None]), (0, [None, '"1"'])])
def test_an_address_is_cached_and_then_asked_for_by_etag(connect, web, seconds, requests):
    url, asked = web
    client = connect(calendar={"sources": {"feed": {"ics": url}}, "cache_seconds": seconds})
    assert (len(events(client)), len(events(client)), asked) == (1, 1, requests)


@pytest.mark.parametrize(("path", "cause"), [("gone", "HTTP 404"), ("slow", "did not answer")])
def test_a_failing_address_is_reported_and_kept_secret(connect, web, home, path, cause):
    sources = {"feed": {"ics": f"{web[0]}/{path}"}}
    client = connect(
        calendar={"sources": sources, "timeout_seconds": 0.3 if path == "slow" else 30}
    )
    said = client.failure("list_events", calendar="feed") + (home / "state/server.log").read_text()
    assert (cause in said, "private-key" in said) == (True, False)


def test_importing_again_takes_newer_versions_and_spares_the_users_edits(client):
    def version(title, sequence):
        return ics(vevent(title, berlin("20270302T1000"), f"SEQUENCE:{sequence}", uid="x"))

    load(version("First", 0))
    assert load(version("Second", 1))["updated"] == 1
    client.fields("update_event", event_id=events(client)[0]["id"], title="Mine")
    assert load(version("Second", 1))["kept_own"] == 1
    assert brief(client) == ["03-02T10:00 Mine"]


@pytest.mark.slow
def test_import_agenda_export_and_undo_from_the_terminal(client, root, monkeypatch):
    monkeypatch.setenv("WORKBENCH_TIMEZONE", "Europe/Berlin")
    rare = [
        'X-ODD;X-P="a:b";VALUE=URI:geo:1,2',
        "CATEGORIES:a,b\\,c",
        "BEGIN:VALARM",
        "TRIGGER:-PT5M",
        "END:VALARM",
    ]
    (root / "in.ics").write_text(
        ics(vevent("[red]Gym\x1b[2J", berlin("20270302T1000"), *rare, uid="g")), newline=""
    )
    assert "1 added" in workbench("calendar", "import", root / "in.ics").stdout
    client.fields("update_event", event_id=events(client)[0]["id"], location="Hall")
    made = client.fields(
        "create_event", title="B", start="2027-03-22T09:30+01:00", recurrence="FREQ=WEEKLY;COUNT=2"
    )
    agenda = workbench("calendar", "agenda", "--start", "2027-03-01").stdout
    assert "Tuesday 2027-03-02\n  10:00-11:00  [red]Gym\\x1b[2J  (Hall)" in agenda

    assert workbench("calendar", "export", root / "in.ics").returncode == 1
    text = workbench("calendar", "export").stdout
    assert set(rare) <= set(text.splitlines())
    calendar = icalendar.Calendar.from_ical(text)
    assert calendar.get_missing_tzids() == set()
    by_stock = recurring_ical_events.of(calendar).between("20270320", "20270501")
    assert [each.start.isoformat() for each in by_stock] == [
        made["event"]["start"],
        "2027-03-29T09:30:00+02:00",
    ]
    for _ in range(3):
        assert workbench("undo").returncode == 0
    assert events(client) == []


def test_a_backup_outlasts_a_full_disk_and_an_empty_calendar(client, root, monkeypatch, capsys):
    def export():
        return run_here(monkeypatch, capsys, "calendar", "export", root / "backup.ics")

    def fill_up(path, data):
        path.write_text("BEGIN")
        raise OSError(errno.ENOSPC, "No space left")

    assert [export().status, export().status] == [0, 0]
    change = load(PLAIN)["change_id"]
    assert export().status == 0
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill_up)
        assert "No space left" in export().err
    client.fields("undo_change", change_id=change)
    assert "calendar is empty" in export().err
    assert ["München" in file.read_text("utf-8") for file in root.iterdir()] == [True]


@pytest.mark.parametrize(
    ("lines", "left"),
    [
        ([berlin("20270302T1000")], []),
        (["STATUS:CONFIRMED"], []),
        (["RECURRENCE-ID:20270302T090000Z"], ["03-03T12:00 A"]),
    ],
)
def test_a_cancellation_takes_away_what_it_names(client, as_source, lines, left):
    series = [berlin("20270302T1000"), "RRULE:FREQ=DAILY;COUNT=2", "LAST-MODIFIED:20270101T000000Z"]
    moved = vevent("A", "RECURRENCE-ID:20270303T090000Z", berlin("20270303T1200"))
    request = ics("METHOD:REQUEST", vevent("A", *series), moved)
    cancel = ics("METHOD:CANCEL", vevent("A", *lines))
    reply = as_source(cancel).fields("list_events")
    assert (reply["events"], reply["skipped"]) == ([], [])
    assert brief(as_source(request + cancel)) == left
    load(request)
    load(ics("METHOD:COUNTER", vevent("A", berlin("20270305T1000"), "SEQUENCE:9")))
    assert (load(cancel)["updated"], brief(client)) == (1, left)


def test_free_busy_periods_are_busy(as_source):
    lines = [
        "FREEBUSY:20270301T080000Z/20270301T090000Z,20270301T090000Z/PT30M",
        "FREEBUSY;FBTYPE=BUSY-TENTATIVE:20270301T093000Z/PT30M",
        "FREEBUSY;FBTYPE=FREE:20270301T100000Z/PT4H",
        "FREEBUSY:soon",
    ]
    client = as_source(ics("METHOD:REPLY", "BEGIN:VFREEBUSY", *lines, "END:VFREEBUSY"))
    reply = client.fields("find_free_slot", duration_minutes=15)
    assert (reply["slots"][0]["start"][11:16], len(reply["skipped"])) == ("11:00", 1)


@pytest.mark.parametrize(
    ("start", "end"),
    [
        (
            ";TZID=W. Europe Standard Time:20270328T000000",
            ";TZID=W. Europe Standard Time:20270329T000000",
        ),
        (";TZID=Pacific/Kiritimati:20270328T000000", ";TZID=Pacific/Kiritimati:20270328T235900"),
        (":20270327T230000Z", ":20270328T220000Z"),
        (":20270328T070000Z", ":20270329T070000Z"),
        (":20270328Z", ":20270329Z"),
    ],
)
def test_outlooks_all_day_event_is_on_its_date_in_any_zone(as_source, start, end):
    event = vevent("A", f"DTSTART{start}", f"DTEND{end}", "X-MICROSOFT-CDO-ALLDAYEVENT:TRUE")
    (row,) = events(as_source(ics(event), "UTC"))
    assert (row["start"], row["end"], row["all_day"]) == ("2027-03-28", "2027-03-28", True)


def test_exceptions_to_outlooks_all_day_series_are_written_as_it_states_its_days(client):
    lines = berlin("20270302T0000", "P1D"), "X-MICROSOFT-CDO-ALLDAYEVENT:TRUE"
    load(ics(vevent("A", *lines, "RRULE:FREQ=DAILY;UNTIL=20270303T230000Z")))
    ids = [each["id"] for each in events(client)]
    client.fields("delete_event", event_id=ids[0])
    client.fields("update_event", event_id=ids[1], title="B")
    assert brief(client) == ["03-03 B", "03-04 A"]
    calendar = recurring_ical_events.of(icalendar.Calendar.from_ical(exported()))
    assert sorted(each["SUMMARY"] for each in calendar.between("20270301", "20270310")) == [
        "A",
        "B",
    ]


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


def export(name, *titles):
    return ics(f"X-WR-CALNAME:{name}", *(vevent(x, berlin("20270302T1000")) for x in titles))


def test_googles_zip_is_imported_and_shows_the_users_address(client):
    files = {
        "Takeout/Family.ics": export("Family", "A", "B"),
        "Takeout/me@example.org.ICS": export("me@example.org", "B", "C"),
        "__MACOSX/._Family.ics": "\0",
    }
    reply = load(zipped(files))
    assert (reply["added"], reply["email"], len(events(client))) == (3, "me@example.org", 3)
    for data, cause in ((zipped({"a.txt": ""}), "no .ics"), (zipped(files)[:-30], "damaged")):
        with pytest.raises(ToolFailure, match=cause):
            load(data)


def test_an_address_is_suggested_only_if_one_person_is_in_most_meetings():
    def meeting(title, *people):
        lines = (f"ATTENDEE:mailto:{name}@example.org" for name in people)
        return vevent(title, berlin("20270302T1000"), *lines)

    assert load(ics(meeting("A", "me", "a")))["email"] is None
    assert load(ics(meeting("A", "me", "a"), meeting("B", "me", "b")))["email"] == "me@example.org"


@pytest.mark.slow
def test_what_a_newer_export_lacks_is_reported_and_removed_only_on_request(client, root):
    load(export("Calendar", "A", "Gone"))
    client.fields("create_event", title="Own", start="2027-03-03")
    assert load(export("Calendar", "Of another calendar"))["missing"] == []
    assert load(ics(vevent("A", berlin("20270302T1000"))))["missing"] == []
    assert [each["title"] for each in load(export("Calendar", "A", "New"))["missing"]] == ["Gone"]
    assert len(events(client)) == 5
    (root / "a.ics").write_text(export("Calendar", "A", "New"), newline="")
    run = workbench("calendar", "import", root / "a.ics", "--remove-missing")
    assert "lacks 1 earlier event. Deleted:\n  2027-03-02  Gone" in run.stderr
    assert (len(events(client)), events(client, query="Gone")) == (4, [])


def test_rarer_ways_to_say_all_day_free_and_cancelled(as_source):
    padded = vevent("Padded", "DTSTART;VALUE=DATE:20270302T000000Z")
    free = vevent("Free", berlin("20270303T1000"), "X-MICROSOFT-MSNCALENDAR-BUSYSTATUS:FREE")
    off = vevent("Off", berlin("20270304T1000"), "RRULE:FREQ=DAILY", "STATUS:CANCELED")
    moved = vevent("Off", "RECURRENCE-ID:20270305T090000Z", berlin("20270305T1200"))
    abroad = vevent(
        "Abroad",
        "DTSTART;TZID=Europe/London:20270307T230000\r\nDURATION:P1D\r\nRRULE:FREQ=DAILY;COUNT=2",
        "EXDATE;TZID=Europe/London:20270308T230000\r\nX-MICROSOFT-CDO-ALLDAYEVENT:TRUE",
    )
    client = as_source(ics("X-WR-TIMEZONE:America/Denver", padded, free, off, moved, abroad))
    assert brief(client) == ["03-02 Padded", "03-03T10:00 Free", "03-08 Abroad"]
    assert [each["busy"] for each in events(client)] == [True, False, True]


def test_no_time_that_an_event_in_an_unknown_zone_could_take_is_called_free(as_source):
    zone = 'TZID="Nowhere, East"'
    client = as_source(
        ics(vevent("A", f"DTSTART;{zone}:20270303T100000", f"DTEND;{zone}:20270303T110000"))
    )
    span = {"after": "2027-03-02T12:00Z", "before": "2027-03-04T12:00Z"}
    slots = client.fields("find_free_slot", duration_minutes=30, any_time=True, **span)["slots"]
    assert [(slot["start"][5:16], slot["free_until"][5:16]) for slot in slots] == [
        ("03-02T13:00", "03-02T21:00"),  # In Berlin.
        ("03-04T00:00", "03-04T13:00"),
    ]


@pytest.mark.parametrize(
    ("lines", "free"),
    [
        (["DTEND:noon"], ["02T09", "04T09"]),
        (["DTEND:20270303T080000Z"], ["02T09", "04T09"]),
        (["DURATION:P1D", "RRULE:FREQ=FORTNIGHTLY"], ["02T09"]),
        (["DURATION:soon", "RRULE:FREQ=DAILY"], ["02T09"]),
        (["DURATION:PT1H", "RRULE:FREQ=DAILY", "EXDATE:never"], ["02T09", "04T09", "04T12"]),
        (["DTEND:noon", "TRANSP:TRANSPARENT"], ["02T09", "03T09", "04T09"]),
    ],
)
def test_the_day_of_an_unreadable_event_is_not_called_free(as_source, lines, free):
    client = as_source(ics(vevent("Odd", "DTSTART:20270303T100000Z", *lines)))
    span = {"after": "2027-03-02", "before": "2027-03-04"}
    reply = client.fields("find_free_slot", duration_minutes=30, **span)
    assert ([slot["start"][8:13] for slot in reply["slots"]], len(reply["skipped"])) == (free, 1)


def test_a_clash_offers_no_time_of_an_unreadable_event(as_source):
    odd = vevent("Odd", "DTSTART;TZID=Nowhere:20270303T100000", "DTEND:noon")
    client = as_source(ics(odd, vevent("Known", berlin("20270302T0900"))))
    refusal = client.failure("create_event", title="New", start="2027-03-02T09:00")
    assert "The next free slot starts Thursday 2027-03-04T09:00" in refusal
