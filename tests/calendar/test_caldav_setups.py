"""What Nextcloud, Baikal and company networks do, and the two real servers cannot be set to."""

import hashlib
import re
import select
import socket
import socketserver
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.calendars import berlin, brief, events, ics, vevent

CALENDAR = "<d:resourcetype><d:collection/><c:calendar/></d:resourcetype>"
TRANSPARENT = "<c:schedule-calendar-transp><c:transparent/></c:schedule-calendar-transp>"
PRINCIPAL = "<d:current-user-principal><d:href>/dav/me/</d:href></d:current-user-principal>"
HOME = "<c:calendar-home-set><d:href>/dav/home/</d:href></c:calendar-home-set>"


def item(title, hour):
    text = ics(vevent(title, berlin(f"20270301T{hour}00")))
    return f"<d:getetag>1</d:getetag><c:calendar-data>{text}</c:calendar-data>"


LISTINGS = {
    "/dav/": {"": PRINCIPAL},
    "/dav/me/": {"": HOME},
    "/dav/home/": {"mine/": CALENDAR, "theirs/": CALENDAR + TRANSPARENT},
    "/dav/home/mine/": {"a.ics": item("Mine", "09")},
    "/dav/home/theirs/": {"a.ics": item("Theirs", "10")},
}


def md5(*parts):
    return hashlib.md5(":".join(parts).encode()).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_PROPFIND(self):
        asked = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path == "/":
            return self.reply(*self.server.front_page)
        if self.path == "/.well-known/caldav":
            return self.reply(303, {"Location": "/dav/"})
        if self.server.challenge and not self.has_right_digest():
            return self.reply(401, {"WWW-Authenticate": self.server.challenge})
        if self.path not in LISTINGS:
            return self.reply(404)
        body = "".join(
            f"<d:response><d:href>{self.path}{name}</d:href><d:propstat><d:prop>{properties}"
            "</d:prop></d:propstat></d:response>"
            for name, properties in LISTINGS[self.path].items()
        )
        body = body if "schedule-calendar-transp" in asked else body.replace(TRANSPARENT, "")
        names = 'xmlns:d="DAV:" xmlns:c="urn:ietf:params:xml:ns:caldav"'
        return self.reply(207, {}, f"<d:multistatus {names}>{body}</d:multistatus>")

    do_REPORT = do_PROPFIND

    def has_right_digest(self):
        given = dict(re.findall(r'(\w+)="?([^",]*)', self.headers["Authorization"] or ""))
        counter = given.get("nc", ""), given.get("cnonce", "")
        right = md5(md5("me", "dav", "pw"), "n1", *counter, "auth", md5(self.command, self.path))
        return given.get("response") == right

    def reply(self, status, headers=(), body=""):
        self.send_response(status)
        for name, value in dict(headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def dav():
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as server:
        server.front_page, server.challenge = (405,), None
        yield server


@pytest.fixture
def join(connect, dav):
    def start(path="", password="pw"):
        url = f"http://127.0.0.1:{dav.server_port}{path}"
        source = {"caldav": url, "username": "me", "password": password}
        return connect(timezone="Europe/Berlin", calendar={"sources": {"work": source}})

    return start


@pytest.mark.parametrize(
    "front_page", [(405,), (404,), (200, {}, "<html>"), (302, {"Location": "/login"})]
)
def test_a_bare_address_is_found_through_the_well_known_one(join, dav, front_page):
    dav.front_page = front_page
    assert brief(join()) == ["03-01T09:00 Mine", "03-01T10:00 Theirs"]


def test_a_mistyped_calendar_does_not_become_the_whole_account(join):
    assert "HTTP 404" in join("/dav/home/mien/").failure("list_events", calendar="work")


def test_a_transparent_calendar_is_listed_but_takes_no_time(join):
    client = join()
    assert [each["busy"] for each in events(client)] == [True, False]
    (slot,) = client.fields("find_free_slot", duration_minutes=60, max_slots=1)["slots"]
    assert slot["start"] == "2027-03-01T10:00:00+01:00"
    client.fields("create_event", title="A", start=slot["start"])


def test_digest_is_answered_and_only_a_wrong_password_is_called_one(join, dav):
    dav.challenge = 'Digest realm="dav",qop="auth",nonce="n1",opaque="o"'
    assert len(events(join(), calendar="work")) == 2
    assert "password is wrong" in join(password="no").failure("list_events", calendar="work")
    dav.challenge = 'Bearer realm="dav"'
    assert "takes no password" in join().failure("list_events", calendar="work")


def test_a_socks_proxy_is_used_and_another_kind_is_named(join, dav, monkeypatch):
    ports = []

    class Socks(socketserver.BaseRequestHandler):
        def handle(self):
            near = self.request
            near.recv(3)
            near.sendall(b"\5\0")
            ports.append(int.from_bytes(near.recv(10)[-2:]))
            near.sendall(b"\5\0\0\1" + bytes(6))
            with socket.create_connection(dav.server_address) as far:
                while data := (ready := select.select([near, far], [], [])[0][0]).recv(2**16):
                    (far if ready is near else near).sendall(data)

    for name in ("http_proxy", "https_proxy", "no_proxy", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    with serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Socks)) as proxy:
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{proxy.server_address[1]}")
        assert (len(events(join(), calendar="work")), set(ports)) == (2, {dav.server_port})
        monkeypatch.setenv("ALL_PROXY", f"socks4://127.0.0.1:{proxy.server_address[1]}")
        assert "ALL_PROXY" in join().failure("list_events", calendar="work")
