import os
import re
import shutil
import stat
import subprocess
import sys
import tempfile
import threading
from itertools import permutations
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.client import connect_to_process
from tests.support.processes import WORKBENCH
from tests.support.trees import make, picture, posix_only, unprivileged_workbench


def edit(old, new, **more):
    return [{"old_text": old, "new_text": new, **more}]


def version(client, path):
    return re.search(r"version=(\w+)", client.text("read_file", path=path))[1]


def test_write_creates_then_updates_with_exact_bytes(client, root):
    created = client.fields("write_file", path="a", content="é\r\nb")
    assert (created["action"], created["bytes"], created["lines"]) == ("created", 5, 2)
    assert (root / "a").read_bytes() == "é\r\nb".encode()
    updated = client.fields(
        "write_file", path="a", content='{"a": 1}', if_version=created["version"]
    )
    assert (updated["action"], updated["version"]) == ("updated", version(client, "a"))
    assert picture(root).keys() == {"a"}
    assert (root / "a").read_text() == '{"a": 1}'


def test_a_missing_parent_is_made_only_when_asked(client, root):
    assert "create_directories=true" in client.failure("write_file", path="x/y/a", content="")
    assert "ends in a slash" in client.failure("write_file", path="x/", content="")
    assert picture(root) == {}
    client.fields("write_file", path="x/y/a", content="", create_directories=True)
    assert "not a file" in client.failure("write_file", path="x", content="")


def test_a_stale_version_and_a_read_only_file_are_refused(client, root):
    make(root, {"a": "one", "locked": "one"})
    (root / "locked").chmod(0o444)
    stale = version(client, "a")
    (root / "a").write_text("other")
    before = picture(root)
    for path in ("a", "gone"):
        assert "changed since" in client.failure(
            "write_file", path=path, content="", if_version=stale
        )
    assert "changed since" in client.failure(
        "edit_file", path="a", edits=edit("th", ""), if_version=stale
    )
    assert "read-only" in client.failure("write_file", path="locked", content="x")
    assert "read-only" in client.failure("edit_file", path="locked", edits=edit("one", "x"))
    assert picture(root) == before


@pytest.mark.slow
@posix_only
@pytest.mark.parametrize("hard_linked", [False, True])
def test_a_write_that_fails_midway_leaves_the_old_file_whole(root, hard_linked):
    make(root, {"a": "first\n" + "x" * 2_999_000})
    if hard_linked:
        os.link(root / "a", root / "b")
    before = picture(root)
    # The file size limit stands in for a full disk. The state database stays below it.
    limit = "import resource as r, os, sys; r.setrlimit(r.RLIMIT_FSIZE, (3_000_000,) * 2)"
    command = (sys.executable, "-c", f"{limit}; os.execv(sys.argv[1], sys.argv[1:])", *WORKBENCH)
    with connect_to_process(root, command=command) as client:
        assert "too large" in client.failure(
            "write_file", path="a", content="y" * 70_000, append=True
        )
        assert client.fields("list_changes")["changes"] == []
    assert picture(root) == before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_append_follows_the_files_encoding_and_line_ends(client, root, encoding):
    make(root, {"a": "Grüße aus München\r\n".encode(encoding)})
    client.fields("write_file", path="a", content="Straße\n", append=True)
    assert (root / "a").read_bytes() == "Grüße aus München\r\nStraße\r\n".encode(encoding)


@posix_only
def test_a_program_that_holds_its_log_open_loses_nothing_to_an_append(client, root):
    with open(root / "a.log", "a", buffering=1) as log:
        log.write("1\n")
        client.fields("write_file", path="a.log", content="2\n", append=True)
        log.write("3\n")
    assert (root / "a.log").read_text() == "1\n2\n3\n"


@posix_only
def test_appends_to_a_busy_log_all_land_and_take_nothing_away(client, root):
    make(root, {"a.log": ""})
    done, ticks = threading.Event(), []

    def keep_logging():
        with open(root / "a.log", "a", buffering=1) as log:
            while not done.wait(0.002):
                ticks.append(log.write("tick\n"))

    logger = threading.Thread(target=keep_logging)
    logger.start()
    try:
        for _ in range(30):
            client.fields("write_file", path="a.log", content="tick\nmine\n", append=True)
    finally:
        done.set()
        logger.join()
    lines = (root / "a.log").read_text().split()
    assert (lines.count("mine"), lines.count("tick")) == (30, 30 + len(ticks))


@pytest.mark.slow
def test_what_permissions_hinder_stays_undoable(root):
    command = unprivileged_workbench()
    if os.geteuid() != 0:
        pytest.skip("needs root, to make another user's file")
    make(root, {"p/a": "1", "p/shared/theirs": "2", "locked/a": "3", "unreadable": "4"})
    (root / "p/shared").chmod(0o1777)
    (root / "locked").chmod(0o555)
    (root / "unreadable").chmod(0)
    for name in ("p/shared", "p/shared/theirs"):
        os.chown(root / name, 1234, 1234)
    with connect_to_process(root, command=command) as client:
        changes = [
            client.fields("copy_file", source="locked", destination="copy"),
            client.fields("move_file", source="unreadable", destination="moved"),
            client.fields("delete_file", path="p", recursive=True),
        ]
        assert "would not release" in changes[2]["note"]
        for change in changes:
            client.fields("undo_change", change_id=change["change_id"])
    assert sorted(path.name for path in root.glob("[!.]*")) == ["locked", "p", "unreadable"]
    assert (root / "p/a").read_text() + (root / "p/shared/theirs").read_text() == "12"


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("\n", "\r\n", 2).encode(),
        lambda text: text.replace("\n", "\r\n").replace("\r\n", "\n", 2).encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: ("\ufeff" + text).encode("utf-16-be"),
        lambda text: text.encode("cp1252"),
        lambda text: text.rstrip("\n").encode(),
    ],
    ids=["crlf", "cr", "mixed", "mixed2", "bom", "utf-16", "utf-16-be", "cp1252", "no-final"],
)
def test_an_edit_leaves_every_other_byte(client, root, saved):
    text = "Grüße aus München\nschöne Straße\nrot und grün\nÜbung\n"
    make(root, {"a": saved(text)})
    client.fields(
        "edit_file", path="a", edits=edit("Straße\nrot und grün\nÜb", "Straße\nweiß und grün\nÜb")
    )
    assert (root / "a").read_bytes() == saved(text.replace("rot", "weiß"))


def test_added_lines_take_their_neighbours_ending(client, root):
    make(root, {"a": "a\nb\r\nc\n"})
    client.fields("edit_file", path="a", edits=edit("b\n", "b\nx\ny\n") + edit("a", "a\nz"))
    assert (root / "a").read_bytes() == b"a\nz\nb\r\nx\r\ny\r\nc\n"


def test_line_ends_change_when_they_are_spelt_out(client, root):
    make(root, {"a": "a\r\nb\r\n"})
    client.fields("edit_file", path="a", edits=edit("\r\n", "\n", replace_all=True))
    assert (root / "a").read_bytes() == b"a\nb\n"
    client.fields("edit_file", path="a", edits=edit("a\n", "x\r\n"))
    assert (root / "a").read_bytes() == b"x\r\nb\n"
    client.fields("edit_file", path="a", edits=edit("\n", "\r\n", replace_all=True))
    assert (root / "a").read_bytes() == b"x\r\nb\r\n"
    client.fields("edit_file", path="a", edits=edit("x\r\nb", "x\ny\nb"))
    assert (root / "a").read_bytes() == b"x\r\ny\r\nb\r\n"


def test_accents_are_not_written_while_the_encoding_is_in_doubt(client, root):
    data = "Müller café\nstatus ok\n".encode() + "Müller café\nend\n".encode("cp1252")
    make(root, {"a": data})
    assert "Give `encoding`" in client.failure("edit_file", path="a", edits=edit("end", "Grüße"))
    assert "Give `encoding`" in client.failure("write_file", path="a", content="ë", append=True)
    client.fields("write_file", path="a", content="ë", append=True, encoding="utf-8")
    assert (root / "a").read_bytes() == data + "ë".encode()


def test_bytes_that_would_not_survive_decoding_are_kept(client, root):
    # 0x8790 encodes back as 0x81E0, and the second byte of 表 is a backslash.
    data = "これは日本語の表です。".encode("cp932") + b"\x87\x90 path\\name\n"
    make(root, {"jp": data, "bad": "é".encode() + b"\xff one\n"})
    client.fields("edit_file", path="jp", edits=edit("\\", "/"))
    assert (root / "jp").read_bytes() == data.replace(b"h\\n", b"h/n")
    client.fields("edit_file", path="bad", edits=edit("\ufffd one", "\ufffd twö"), encoding="utf-8")
    assert (root / "bad").read_bytes() == "é".encode() + b"\xff" + " twö\n".encode()


def test_plain_ascii_gains_accents_as_utf_8(client, root):
    text = "# Settings of the export job\n[export]\nbatch_size = 500\ntimeout_seconds = 30\n"
    make(root, {"a": text})
    client.fields("edit_file", path="a", edits=edit("job", "café"))
    assert (root / "a").read_bytes() == text.replace("job", "café").encode()


@posix_only
@pytest.mark.parametrize("hard_linked", [False, True])
def test_mode_owner_attributes_and_links_survive(client, root, hard_linked):
    make(root, {"a": "a long first line\nend\n"})
    if os.geteuid() == 0:
        os.chown(root / "a", 1234, 5678)
    (root / "a").chmod(0o751)
    if hard_linked:
        os.link(root / "a", root / "b")
    before = (root / "a").stat()
    change = client.fields("edit_file", path="a", edits=edit("long first", "1st"))
    after = (root / "a").stat()
    for fact in ("st_mode", "st_uid", "st_gid", "st_nlink"):
        assert getattr(after, fact) == getattr(before, fact)
    other = root / ("b" if hard_linked else "a")
    assert other.read_text() == "a 1st line\nend\n"
    client.fields("undo_change", change_id=change["change_id"])
    assert other.read_text() == "a long first line\nend\n"


@pytest.mark.parametrize(
    ("edits", "cause"),
    [
        (edit("x=1", "x=2"), "matches 2 places in .* \\(lines 1, 2\\)"),
        (edit("==", "="), "matches 2 places"),
        (edit("", "x"), "old_text is empty"),
        (
            edit("if ready:\n  go()", ""),
            "nearest match is at line 4:\n    if ready:\n        go\\(\\)",
        ),
        (edit("if raedy:", ""), "nearest match is at line 4"),
        (edit("zzzzzzzz", ""), "Nothing is like it"),
        (edit("go()", "go()"), "leave .* as it is"),
        (edit("go()", "run()") + edit("go()", ""), "edit 2 of 2; none was applied"),
        (edit("go", "行"), "cannot be written in cp1252"),
        ([], "at least 1 item"),
        ([{"oldText": "a", "old_text": "a", "new_text": ""}], "Did you mean 'old_text'"),
    ],
)
def test_an_edit_that_is_not_exact_changes_nothing(client, root, edits, cause):
    text = "max=10\nx=1\n===\n    if ready:\n        go()\n# Grüße aus München\n"
    make(root, {"a": text.encode("cp1252")})
    before = picture(root)
    assert re.search(cause, client.failure("edit_file", path="a", edits=edits))
    assert picture(root) == before


def test_new_text_is_literal_and_replace_all_counts(client, root):
    make(root, {"a": "x x"})
    reply = client.fields("edit_file", path="a", edits=edit("x", r"$& \1 \g<0>", replace_all=True))
    assert (reply["replacements"], (root / "a").read_text()) == (2, r"$& \1 \g<0> $& \1 \g<0>")


def test_a_dry_run_shows_the_diff_and_changes_nothing(client, root):
    make(root, {"a": "".join(f"{n}\n" for n in range(1, 21))})
    reply = client.fields("edit_file", path="a", edits=edit("10", "ten"), dry_run=True)
    assert (
        reply["diff"].split("\n", 2)[2] == "@@ -7,7 +7,7 @@\n 7\n 8\n 9\n-10\n+ten\n 11\n 12\n 13\n"
    )
    assert ("change_id" in reply, reply["version"]) == (False, version(client, "a"))
    assert client.fields("list_changes")["changes"] == []


@pytest.mark.skipif(not shutil.which("patch"), reason="patch is not installed")
@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(old=st.text("ab\n", max_size=40), new=st.text("ab\n", max_size=9), data=st.data())
def test_patch_can_apply_our_diffs(client, root, old, new, data):
    filler = "".join(f"{n}\n" for n in range(data.draw(st.sampled_from([0, 9, 2500]))))
    at = data.draw(st.integers(0, len(old)))
    old, new = f"{old}{filler}{old}", f"{old[:at]}{new}{old[at + 2 :]}{filler}{new}{old}"
    make(root, {"a": old})
    arguments = {"path": "a", "content": new}
    preview = client.request("call_tool", "write_file", arguments, meta={"workbench/preview": True})
    if old != new:
        diff = preview.structured_content["diff"].encode()
        subprocess.run(["patch", "--fuzz=0", "--binary", root / "a"], input=diff, check=True)
    assert (root / "a").read_bytes() == new.encode()


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("write_file", {"path": "a", "content": "x"}),
        ("edit_file", {"path": "a", "edits": edit("o", "x")}),
        ("move_file", {"source": "a", "destination": "d/b"}),
        ("copy_file", {"source": "a", "destination": "d/b"}),
        ("delete_file", {"path": "a"}),
    ],
)
def test_a_preview_changes_nothing_and_pins_what_was_seen(client, root, tool, arguments):
    make(root, {"a": "one"})
    before = picture(root)
    preview = client.request("call_tool", tool, arguments, meta={"workbench/preview": True})
    assert str(root / "a") in preview.structured_content["diff"]
    assert picture(root) == before
    make(root, {"a": "another"})
    pinned = {"workbench/if_version": preview.structured_content["version"]}
    assert client.request("call_tool", tool, arguments, meta=pinned).is_error


@pytest.mark.slow
def test_simultaneous_edits_and_moves_from_two_servers_lose_nothing(root):
    make(root, {"a": "".join(f"<{n}>\n" for n in range(20))} | {f"m{n}": str(n) for n in range(6)})
    with connect_to_process(root) as one, connect_to_process(root) as other:
        servers = [one, other] * 10
        edits = [
            s.start("edit_file", path="a", edits=edit(f"<{n}>", str(n)))
            for n, s in enumerate(servers)
        ]
        moves = [servers[n].start("move_file", source=f"m{n}", destination="won") for n in range(6)]
        assert not any(each.result().is_error for each in edits)
        assert sum(not each.result().is_error for each in moves) == 1
    assert (root / "a").read_text() == "".join(f"{n}\n" for n in range(20))
    assert sorted(file.read_text() for file in root.iterdir() if file.name != "a") == list("012345")


@pytest.mark.parametrize("tool", ["move_file", "copy_file"])
@pytest.mark.parametrize(
    ("source", "destination", "cause"),
    [
        ("a", "b", "never overwritten"),
        ("a", "a", "never overwritten"),
        ("a", "d", "give the whole new path: d.a"),
        ("a", "new/", "ends in a slash"),
        ("d", "d/e/f", "inside itself"),
        ("nothing", "c", "does not exist"),
    ],
)
def test_a_doubtful_destination_is_refused(client, root, tool, source, destination, cause):
    make(root, {"a": "1", "b": "2", "d/x": "3"})
    before = picture(root)
    assert re.search(cause, client.failure(tool, source=source, destination=destination))
    assert picture(root) == before


@posix_only
def test_a_link_is_moved_and_deleted_as_a_link(client, root, tmp_path):
    make(tmp_path, {"outside/a": "x"})
    (root / "link").symlink_to(tmp_path / "outside")
    client.fields("move_file", source="link", destination="d/moved")
    client.fields("copy_file", source="d", destination="e")
    assert (
        os.readlink(root / "e/moved") == os.readlink(root / "d/moved") == str(tmp_path / "outside")
    )
    client.fields("delete_file", path="d/moved/", recursive=True)
    client.fields("delete_file", path="e", recursive=True)
    assert (picture(root).keys(), (tmp_path / "outside/a").exists()) == ({"d"}, True)


def test_a_move_to_another_disk_arrives_whole_and_can_be_undone(connect, root):
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == root.stat().st_dev:
        pytest.skip("needs a second file system at /dev/shm")
    make(root, {"d/a": os.urandom(3_000_000), "d/e/b": "x"})
    (root / "d/a").chmod(0o640)
    (root / "d/link").symlink_to("a")
    before = picture(root)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        client = connect(files={"roots": [root, other]})
        change = client.fields("move_file", source="d", destination=f"{other}/d")
        assert (picture(root), picture(Path(other))) == ({}, before)
        client.fields("undo_change", change_id=change["change_id"])
        assert (picture(root), picture(Path(other))) == (before, {})


def test_a_folder_with_contents_is_deleted_only_when_recursive(client, root):
    make(root, {"d/a": "x"})
    assert "recursive=true" in client.failure("delete_file", path="d")
    client.fields("delete_file", path="d/a")
    client.fields("delete_file", path="d")
    assert picture(root) == {}


@posix_only
def test_a_copy_keeps_modes_but_not_the_right_to_run_as_another(client, root):
    make(root, {"a": "x"})
    (root / "a").chmod(0o4750)
    client.fields("copy_file", source="a", destination="b")
    assert stat.S_IMODE((root / "b").stat().st_mode) == 0o750


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_a_tidying_undone_in_any_order_leaves_no_new_folder(client, root, order):
    make(root, {"a": "1", "b": "2"})
    (root / "mine").mkdir()
    before = picture(root)
    changes = [
        client.fields("move_file", source="a", destination="mine/docs/old/a"),
        client.fields("copy_file", source="b", destination="mine/docs/new/b"),
        client.fields("move_file", source="b", destination="mine/docs/old/b"),
    ]
    for index in order:
        client.fields("undo_change", change_id=changes[index]["change_id"])
    assert picture(root) == before


def test_an_undo_leaves_a_folder_that_only_has_the_name_of_one_it_once_removed(client, root):
    (root / "mine").mkdir()
    changes = [
        client.fields("write_file", path="mine/a", content="1"),
        client.fields("delete_file", path="mine", recursive=True),
        client.fields("write_file", path="mine/b", content="2", create_directories=True),
    ]
    for change in reversed(changes):
        client.fields("undo_change", change_id=change["change_id"])
    assert list((root / "mine").iterdir()) == []


def test_changes_to_new_folders_are_undone_together_and_redone_singly(client, root):
    make(root, {"a": "1"})
    before = picture(root)
    changes = [
        client.fields("move_file", source="a", destination="b/c/a"),
        client.fields("delete_file", path="b/c", recursive=True),
        client.fields("delete_file", path="b"),
    ]
    client.fields("undo_change", change_id=changes[0]["change_id"], and_later=True)
    assert picture(root) == before
    for undo in client.fields("list_changes")["changes"][:3]:
        client.fields("undo_change", change_id=undo["id"])
    assert picture(root) == {}
