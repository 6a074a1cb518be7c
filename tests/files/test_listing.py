import os
import random
import re
import time
from collections import defaultdict
from datetime import UTC, datetime

import psutil
import pytest

from tests.support.client import connect_to_process
from tests.support.trees import make, posix_only, results, unprivileged_workbench
from workbench_mcp import system

NOON = int(datetime(2026, 7, 1, 12, tzinfo=UTC).timestamp())


def listed(client, **arguments):
    return client.text("list_files", **{"path": ".", **arguments})


def paths(reply):
    return [line.split("\t")[-1] for line in results(reply)]


def sizes(reply):
    return {cells[-1]: cells[1] for cells in (line.split("\t") for line in results(reply))}


def groups(reply):
    return [paths(part) for part in reply.split("\n[Group ")[1:]]


def pages(client, **arguments):
    replies = [listed(client, **arguments)]
    while way_on := re.search(r"Continue with offset=(\d+)\.\]$", replies[-1]):
        replies.append(listed(client, offset=int(way_on[1]), **arguments))
    return replies


def date(root, times):
    for name, moment in times.items():
        os.utime(root / name, (moment, moment))


def sparse(path, size, at=0, content=b""):
    with open(path, "wb") as file:
        file.truncate(size)
        file.seek(at)
        file.write(content)


# Order, time and totals.


@pytest.mark.parametrize("sort", ["name", "largest", "newest", "oldest"])
def test_pages_are_in_order_and_each_has_the_total_of_all(client, root, sort):
    chance = random.Random(1)
    size = {f"d{n % 3}/f{n:03}": chance.randrange(40) for n in range(620)}
    modified = {name: NOON + chance.randrange(40) for name in size}
    make(root, {name: "x" * count for name, count in size.items()})
    date(root, modified)
    key = {
        "name": str,
        "largest": lambda name: -size[name],
        "newest": lambda name: -modified[name],
        "oldest": modified.get,
    }[sort]
    first, second = pages(client, recursive=True, sort=sort)
    found = paths(first) + paths(second)
    files, folders = (found[3:], found[:3]) if sort == "name" else (found[:-3], found[-3:])
    assert files == sorted(sorted(size), key=key)
    held = {f"d{n}/": sum(size[name] for name in size if name[1] == str(n)) for n in range(3)}
    assert {name: int((sizes(first) | sizes(second))[name]) for name in folders} == held
    for reply in (first, second):
        assert f"[Total: 620 files, {sum(size.values()):,} bytes (" in reply
    largest = max(held, key=held.get)
    assert f"[Largest folders: {largest} {held[largest]:,} bytes" in first


def test_without_recursive_a_folder_has_a_time_but_no_size(client, root):
    make(root, {"a": "", "b": "12", "new/c": "12345"})
    date(root, {"a": NOON, "b": NOON - 1, "new": NOON + 1})
    assert paths(listed(client, sort="newest")) == ["new/", "a", "b"]
    reply = listed(client, sort="largest")
    assert list(sizes(reply).items()) == [("b", "2"), ("a", "0"), ("new/", "-")]
    assert "[Total: 2 files, 2 bytes; 1 folder. recursive=true counts" in reply


def test_a_folder_that_matches_has_the_size_of_all_that_is_in_it(client, root):
    make(root, {"a/cache/x": "123", "a/cache/deep/y": "45", "a/other": "6", "b/cache": "7"})
    reply = listed(client, recursive=True, pattern="cache")
    assert sizes(reply) == {"a/cache/": "5", "b/cache": "1"}
    assert "[Total: 1 file, 1 byte; 1 folder.]" in reply


def test_modified_after_is_in_the_users_zone_and_looks_into_old_folders(connect, root):
    make(root, {"old/before": "1", "old/midnight": "22", "noon": "333"})
    midnight = NOON - 14 * 3600
    date(root, {"old/before": midnight - 1, "old/midnight": midnight, "noon": NOON, "old": 10**9})
    client = connect(timezone="Europe/Berlin")
    reply = listed(client, recursive=True, modified_after="2026-07-01", sort="oldest")
    assert paths(reply) == ["old/midnight", "noon"]
    assert "[Total: 2 files, 5 bytes.]" in reply
    assert paths(listed(client, recursive=True, modified_after="2026-07-01T00:00Z")) == ["noon"]
    none = listed(client, modified_after="2026-07-02")
    assert "Nothing was modified after 2026-07-02T00:00:00+02:00. Set recursive" in none
    assert len(paths(listed(client, modified_after="0001-01-01"))) == 2


def test_bad_arguments_are_named(client):
    assert "not a date" in client.failure("list_files", path=".", modified_after="3/4/26")
    assert "largest" in client.failure("list_files", path=".", sort="size")
    assert "50,000" in client.failure("list_files", path=".", sort="newest", offset=50_001)
    assert "Nothing is left" in listed(client, offset=50_001)


def test_a_total_or_size_that_leaves_something_out_says_so(client, root):
    make(root, {".gitignore": "*.log\nbuild\n", "whole/a": "1", "logs/deep/a.log": "22"})
    make(root, {"secret/.env": "333", "secret/a": "1", "code/build/a": "4444"})
    reply = listed(client, recursive=True)
    assert {name: size for name, size in sizes(reply).items() if name.endswith("/")} == {
        "code/": "0+",
        "logs/": "0+",
        "logs/deep/": "0+",
        "secret/": "1+",
        "whole/": "1",
    }
    assert "[Total, without what was skipped: 3 files, 14 bytes; 5 folders.]" in reply
    assert "[Total: 1 file, 2 bytes;" in listed(
        client, path="logs", recursive=True, include_ignored=True
    )


@posix_only
def test_links_and_pipes_add_no_bytes_and_are_no_duplicates(client, root):
    make(root, {"d/a": "123"})
    (root / "d/link").symlink_to("a")
    (root / "d/up").symlink_to("..")
    os.mkfifo(root / "d/pipe")
    reply = listed(client, recursive=True, sort="largest")
    assert sizes(reply)["d/"] == "3"
    assert "d/link -> d/a" in paths(reply)
    assert "[Total: 1 file, 3 bytes; 1 folder; 3 of other types.]" in reply
    assert "No duplicates" in listed(client, recursive=True, duplicates=True)


def test_a_walk_that_runs_out_of_time_keeps_its_page_and_the_way_on(client, root, monkeypatch):
    make(root, {f"a/{n:03}": "x" for n in range(510)} | {"b/slow": "x", "b/z": "x", "c/z": "x"})
    clock, status, lost = time.monotonic, os.stat, []

    def slow_status(name, **options):
        lost.extend([3600] if str(name).endswith("slow") else [])
        return status(name, **options)

    monkeypatch.setattr(os, "stat", slow_status)
    monkeypatch.setattr("time.monotonic", lambda: clock() + sum(lost))
    reply = listed(client, recursive=True)
    assert list(sizes(reply).items())[:3] == [("a/", "510"), ("b/", "1+"), ("c/", "0+")]
    assert "[Total of the part that was reached: 511 files" in reply
    assert "Incomplete: stopped at the deadline" in reply
    assert reply.endswith("Continue with offset=500.]")


@posix_only
def test_long_paths_in_the_title_and_notes_leave_room_for_the_way_on(client, root):
    deep = "/".join(["語" * 80] * 3)
    files = {f"{n:03}": "" for n in range(60)} | {".gitignore": "*.log"}
    make(root / deep, files | {f"{'😀' * 60}{n}.log": "" for n in range(3)})
    make(root / deep, {f"{'😀' * 60}{n}/a": "x" for n in range(3)})
    for name in range(3):
        sparse(root / deep / f"!{'😀' * 60}{name}", 0)
    replies = pages(client, path=deep, recursive=True)
    assert sum(len(paths(reply)) for reply in replies) == 70
    assert all(len(reply.encode()) <= 40_000 and "Cut at" not in reply for reply in replies)


# Duplicates.


def test_duplicates_are_grouped_with_the_most_to_gain_first(client, root):
    make(root, {"a (1).pdf": "abc", "a.pdf": "abc", "same size": "abd", "sub/a": "abc"})
    make(root, {"x": "12345678", "y": "12345678", "e1": "", "e2": "", ".env": "abc"})
    date(root, {"a.pdf": NOON, "a (1).pdf": NOON + 1, "sub/a": NOON + 9, "x": NOON, "y": NOON + 2})
    reply = listed(client, recursive=True, duplicates=True)
    assert groups(reply) == [["x", "y"], ["a.pdf", "a (1).pdf", "sub/a"]]
    assert "[Group 2: 3 copies; keeping one frees 6 bytes]" in reply
    assert "8 files, 28 bytes; 2 groups of duplicates" in reply
    assert "removes 3 and frees 14 bytes" in reply
    assert "2 empty files" in reply
    newest = listed(client, recursive=True, duplicates=True, sort="newest")
    assert groups(newest) == [["sub/a", "a (1).pdf", "a.pdf"], ["y", "x"]]
    narrow = listed(client, duplicates=True, pattern="*.pdf", checksums=True)
    assert [line.split("\t")[3] for line in results(narrow)] == ["ba7816bf8f01cfea"] * 2
    date(root, {"a (1).pdf": NOON})
    assert groups(listed(client, duplicates=True, pattern="*.pdf")) == [["a.pdf", "a (1).pdf"]]


@pytest.mark.parametrize("size", [1, 16_384, 16_385, 32_768, 32_769, 131_073, 600_000])
def test_one_differing_byte_is_found_wherever_it_is(client, root, size):
    edges = [0, 16_384, 114_688, 376_832, 507_904, size - 16_384, size]
    places = {at for edge in edges for at in (edge - 1, edge) if 0 <= at < size}
    expected = defaultdict(list)
    for twin in "ab":
        for at in [*places, None]:
            sparse(root / f"{at}{twin}", size, at or 0, b"" if at is None else b"x")
            expected[at].append(f"{at}{twin}")
    assert sorted(groups(listed(client, duplicates=True, sort="name"))) == sorted(expected.values())


def test_hard_links_are_one_copy_and_free_nothing(client, root, tmp_path):
    make(root, {"alone": "1", "a": "22", "b": "22", "p": "333", "q": "333", "r": "333"})
    for name, link in {"alone": root / "alone2", "a": root / "a2"}.items():
        os.link(root / name, link)
    for name in "pq":
        os.link(root / name, tmp_path / name)
    reply = listed(client, duplicates=True, sort="name")
    assert groups(reply) == [
        ["a (hard link)", "a2 (hard link)", "b"],
        ["p (hard link)", "q (hard link)", "r"],
    ]
    assert "[Group 1: 2 copies; keeping one frees 2 bytes]" in reply
    assert "[Group 2: 3 copies; keeping one frees 3 bytes]" in reply


def test_a_group_larger_than_a_page_is_continued(client, root):
    make(root, {f"{n:03}": "x" for n in range(510)})
    first, second = pages(client, duplicates=True)
    assert sorted(paths(first) + paths(second)) == [f"{n:03}" for n in range(510)]
    assert "[Group 1, continued: 510 copies; keeping one frees 509 bytes]" in second


@pytest.mark.skipif(not psutil.LINUX, reason="needs sparse files, and a count of bytes read")
def test_files_are_read_only_until_they_differ(client, root):
    size = 2**33
    sparse(root / "other size", size + 1)
    for name, at in {"start": 0, "early": 100_000, "earlier": 90_000, "end": size - 1}.items():
        sparse(root / name, size, at, b"x")
    os.link(root / "start", root / "link")
    (root / "empty").mkdir()
    listed(client, path="empty", duplicates=True)  # Imports are read too.
    before = psutil.Process().io_counters().read_chars
    assert "No duplicates" in listed(client, duplicates=True)
    assert psutil.Process().io_counters().read_chars - before < 500_000


@posix_only  # Elsewhere the files would not be sparse.
def test_files_too_large_to_compare_are_named_and_the_rest_is_compared(connect, root):
    make(root, {"a": "abc", "b": "abc"})
    for name in ("huge1", "huge2"):
        sparse(root / name, 2**36)
    reply = listed(connect(files={"timeout_seconds": 1}), duplicates=True, sort="name")
    assert groups(reply) == [["a", "b"]]
    assert "Skipped 2 not compared, for want of time: huge1, huge2" in reply
    assert "Total, without what was skipped" in reply
    assert "Incomplete" in reply


def test_a_file_that_changes_while_it_is_compared_is_no_duplicate(client, root, monkeypatch):
    make(root, dict.fromkeys("abc", "x" * 20_000))
    date(root, {"a": NOON})
    open_file = os.open

    def change_a_after_its_start_was_read(name, *values, **options):
        if os.path.basename(name) == "c":
            make(root, {"a": "y" + "x" * 19_999})
        return open_file(name, *values, **options)

    monkeypatch.setattr(os, "open", change_a_after_its_start_was_read)
    reply = listed(client, duplicates=True, sort="name")
    assert groups(reply) == [["b", "c"]]
    assert "changed meanwhile): a]" in reply


def test_files_in_the_cloud_are_not_downloaded(client, root, monkeypatch):
    make(root, dict.fromkeys(["a", "b", "cloud"], "abc"))
    inode = (root / "cloud").stat().st_ino
    monkeypatch.setattr(system, "HAS_PLACEHOLDERS", True)
    monkeypatch.setattr(system, "is_placeholder", lambda status: status.st_ino == inode)
    reply = listed(client, duplicates=True, sort="name")
    assert groups(reply) == [["a", "b"]]
    assert "Skipped 1 only in the cloud" in reply
    assert "\t?\tcloud" in listed(client, checksums=True)


@pytest.mark.slow
def test_what_cannot_be_read_is_in_no_group_and_no_exact_total(root):
    command = unprivileged_workbench()
    make(root, dict.fromkeys(["a", "b", "shut", "closed/a", "names only/a"], "abc"))
    modes = {"shut": 0, "closed": 0, "names only": 0o444}
    for name, mode in modes.items():
        (root / name).chmod(mode)
    with connect_to_process(root, command=command) as client:
        by_size = listed(client, recursive=True, sort="largest")
        reply = listed(client, recursive=True, duplicates=True, sort="name")
    for name in modes:
        (root / name).chmod(0o700)
    assert [sizes(by_size)[name] for name in ("closed/", "names only/")] == ["0+", "0+"]
    assert "Total, without what was skipped: 3 files, 9 bytes" in by_size
    assert groups(reply) == [["a", "b"]]
    assert "Skipped 3 unreadable" in reply
