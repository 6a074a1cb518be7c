import gzip
import json
import os
import random
import re
import shutil
import subprocess
import sys
import sysconfig
import threading
import unicodedata

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.processes import until
from tests.support.trees import body, make, posix_only, results


def names(client, **arguments):
    reply = client.text("search_files", **{"max_results": 500, **arguments})
    return sorted(results(reply))


def every_page(client, tool, **arguments):
    lines, offset = [], 0
    while True:
        reply = client.text(tool, offset=offset, **arguments)
        lines += results(reply)
        if not (more := re.search(r"Continue with offset=(\d+)", reply)):
            return lines
        offset = int(more[1])


def test_finds_argument_parser_in_pythons_library_and_reads_those_lines(connect):
    client = connect(files={"roots": [sysconfig.get_path("stdlib")]})
    found = client.text(
        "search_files", name_pattern="argparse.py", content_query="class ArgumentParser("
    )
    line = int(re.search(r"^argparse\.py\n  (\d+): ", found, re.M)[1])
    reply = client.text("read_file", path="argparse.py", start_line=line, end_line=line + 1)
    assert body(reply).startswith("class ArgumentParser(")


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("argparse.py", ["argparse.py", "lib/deep/argparse.py"]),
        ("**/*.py", ["argparse.py", "lib/deep/argparse.py", "lib/test_argparse.py"]),
        ("*.{md,txt}", [".hidden.txt", "README.MD", "lib/a.txt"]),
        ("lib/*.py", ["lib/test_argparse.py"]),
        ("lib/**/arg*", ["lib/deep/argparse.py"]),
        ("./*.py", ["argparse.py"]),
        ("[id].tsx", ["lib/[id].tsx"]),
        ("dee?", ["lib/deep/"]),
        ("*a*a*a*a*a*a*a*a*a*a*a*a*b", []),
    ],
)
def test_name_patterns(client, root, pattern, expected):
    files = ["argparse.py", "lib/deep/argparse.py", "lib/test_argparse.py", "lib/a.txt"]
    make(root, dict.fromkeys([*files, "README.MD", ".hidden.txt", "lib/[id].tsx", "a" * 100], ""))
    assert names(client, name_pattern=pattern) == expected


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "needs name_pattern, content_query, or both"),
        ({"content_query": "(", "regex": True}, "not a valid regular expression: missing )"),
        ({"content_query": r"(a)\1", "regex": True}, "back-references"),
        ({"content_query": "a\nb"}, "one line"),
        ({"name_pattern": "{1..99999}"}, "alternatives"),
        ({"name_pattern": "*", "base_path": "nowhere"}, "does not exist"),
    ],
)
def test_a_search_that_cannot_run_says_why(client, arguments, cause):
    assert cause in client.failure("search_files", **arguments)


def test_content_is_literal_and_caseless_unless_asked_otherwise(client, root):
    make(root, {"a": "price (USD)\nPRICE USD\nÄRGER\n"})
    assert results(client.text("search_files", content_query="(usd)")) == ["a", "  1: price (USD)"]
    assert "3: ÄRGER" in client.text("search_files", content_query="ärger")
    found = client.text("search_files", content_query="^P.*D$", regex=True, case_sensitive=True)
    assert results(found) == ["a", "  2: PRICE USD"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_hits_do_not_depend_on_how_the_file_was_saved(client, root, encoding, ending):
    make(root, {"a": ending.join(["Grüße aus München", "schöne Straße", "x", ""]).encode(encoding)})
    found = client.text("search_files", content_query="^gr.*en$", regex=True, context=1)
    assert results(found) == ["a", "  1: Grüße aus München", "  2- schöne Straße"]
    assert results(client.text("search_files", content_query="sch"))[1] == "  2: schöne Straße"


def test_accents_are_found_composed_or_decomposed(client, root):
    make(root, {"a": "Müller\n" + unicodedata.normalize("NFD", "Müller")})
    assert re.findall(r"(\d):", client.text("search_files", content_query="müller"))[-2:] == [
        "1",
        "2",
    ]


def test_the_edges_of_the_text_are_the_edges_of_each_line(client, root):
    make(root, {"a": "x\nx\n"})
    assert len(results(client.text("search_files", content_query=r"\Ax\z", regex=True))) == 3


def test_context_of_neighbouring_hits_is_merged(client, root):
    make(root, {"a": "1\nhit\n3\nhit\n5\n6\n7\n8\nhit"})
    assert results(client.text("search_files", content_query="hit", context=1, base_path="a")) == [
        *("a", "  1- 1", "  2: hit", "  3- 3", "  4: hit", "  5- 5", "  8- 8", "  9: hit")
    ]


def test_line_numbers_hold_across_blocks_and_long_lines(client, root):
    lines = [
        f"é {n}" + ("x" * 700_000 if n % 50_000 == 0 else "") + " ." for n in range(1, 160_000)
    ]
    make(root, {"a": "\r\n".join(lines)})
    for pattern in (r"^é \d*999[09] \.$", r"x \.$", r"^é 100000x", "^x", "x$", "^$"):
        found = client.text("search_files", content_query=pattern, regex=True, max_results=99)
        expected = [n for n, line in enumerate(lines, 1) if re.search(pattern, line)]
        assert list(map(int, re.findall(r"^  (\d+):", found, re.M))) == expected


def test_pages_miss_and_repeat_nothing(client, root):
    make(root, {f"d{n % 7}/f{n:03}.txt": f"hit {n}a\nhit {n}b\n" for n in range(700)})
    hits = every_page(client, "search_files", content_query="hit", max_results=333)
    assert sorted(line[5:] for line in hits if line.startswith(" ")) == sorted(
        f"hit {n}{letter}" for n in range(700) for letter in "ab"
    )
    by_name = every_page(client, "search_files", name_pattern="f*", max_results=333)
    assert len(by_name) == len(set(by_name)) == 700
    for tool, depth in (("list_files", {"recursive": True}), ("list_directory", {"depth": 2})):
        lines = every_page(client, tool, path=".", **depth)
        assert len(lines) == len(set(lines)) == 707


def test_a_page_that_would_overflow_is_cut_with_a_way_on(client, root):
    make(root, {"a": ("hit " + "x" * 400 + "\n") * 900})
    hits = every_page(client, "search_files", content_query="hit", max_results=5000, context=2)
    assert [int(line.split(":")[0]) for line in hits if ": hit" in line] == list(range(1, 901))


def test_all_roots_are_searched_once(connect, root, tmp_path):
    make(tmp_path, {"root/inner/a.md": "", "other/b.md": ""})
    client = connect(files={"roots": [root, root / "inner", tmp_path / "other"]})
    assert names(client, name_pattern="*.md") == [
        (tmp_path / "other/b.md").as_posix(),
        "inner/a.md",
    ]


def test_binary_files_are_counted_not_matched(client, root):
    make(root, {"a.bin": b"\0\1needle"})
    found = client.text("search_files", content_query="needle")
    assert "No line matches" in found
    assert re.search(r"Skipped 1 binary.*a\.bin", found)


def test_listing_shows_a_tree_and_details_with_folders_first(connect, root):
    make(root, {"a.txt": "12345", "z/deep/b.txt": ""})
    os.utime(root / "a.txt", (0, 1_782_900_000))
    client = connect(timezone="Europe/Berlin")
    assert str(root) in client.text("list_directory")
    assert results(client.text("list_directory", path=".", depth=2)) == ["z/", "  deep/", "a.txt"]
    folder, file = results(client.text("list_files", path="."))
    assert re.fullmatch(r"folder\t-\t\S+\tz/", folder)
    assert file == "file\t5\t2026-07-01T12:00:00+02:00\ta.txt"
    (match,) = results(client.text("list_files", path=".", recursive=True, pattern="b.*"))
    assert match.endswith("b.txt")


def test_ignored_files_are_skipped_named_and_reachable(client, root):
    make(root, {".gitignore": "build/\n*.log\n", "src/.gitignore": "!keep.log\n"})
    make(root, dict.fromkeys(["build/x/out.js", "src/a.log", "src/keep.log", ".git/HEAD"], "hit"))
    found = client.text("search_files", content_query="hit")
    assert results(found) == ["src/keep.log", "  1: hit"]
    assert re.search(r"Skipped 3 ignored.*include_ignored=true.*build", found)
    assert (
        client.text("search_files", content_query="hit", include_ignored=True).count(": hit") == 4
    )
    assert "build/" in results(client.text("list_directory", path=".", include_ignored=True))
    assert names(client, base_path="src", name_pattern="*.log") == ["src/keep.log"]
    assert names(client, base_path="build", name_pattern="*.js") == ["build/x/out.js"]


RULES = ["*.log", "!a.log", "b/", "/b", "!b/", "b/*", "!b/c/", "**/c", "*", "!*/", "!*.txt"]
RULES += [
    "c/**",
    "b/**/a.log",
    "[",
    "a.txt ",
    "# a.log",
    "!c",
    "?.txt",
    "a.[!l]*",
    "a.[k-m]og",
    "b/**/",
    "a**g",
    "\\a.txt",
]


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
@settings(max_examples=80, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    top=st.lists(st.sampled_from(RULES), max_size=4),
    inner=st.lists(st.sampled_from(RULES), max_size=2),
)
def test_ignore_rules_agree_with_git(client, root, top, inner):
    folders = ("", "b/", "b/c/", "b/b/", "c/", "b/c/b/")
    make(root, {folder + name: "" for folder in folders for name in ("a.log", "a.txt")})
    make(root, {".gitignore": "\n".join(top), "b/.gitignore": "\n".join(inner)})
    subprocess.run(["git", "init", "-q", root], check=True)
    command = ["git", "ls-files", "--others", "--exclude-per-directory=.gitignore"]
    by_git = subprocess.run(command, cwd=root, check=True, capture_output=True, text=True).stdout
    assert names(client, name_pattern="a.*") == sorted(re.findall(r"^.*a\.\w+$", by_git, re.M))


@pytest.mark.parametrize(
    ("stored", "typed"),
    [
        (unicodedata.normalize("NFD", "Résumé/café.txt"), "Résumé/café.txt"),
        ("Screenshot 9.41.00\u202fAM.txt", "Screenshot 9.41.00 AM.txt"),
    ],
)
def test_a_name_is_found_as_people_type_it(client, root, stored, typed):
    make(root, {stored: "content"})
    assert body(client.text("read_file", path=typed)) == "content"
    assert names(client, name_pattern=typed) == [stored]
    assert client.fields("write_file", path=typed, content="new")["action"] == "updated"


def test_a_root_is_found_as_people_type_it(connect, root):
    stored = root / unicodedata.normalize("NFD", "Résumé")
    make(stored, {"a": "content"})
    client = connect(files={"roots": [stored]})
    assert body(client.text("read_file", path=str(root / "Résumé/a"))) == "content"


def test_look_alike_names_are_never_guessed_between(client, root):
    make(root, {"a\u202fb": "1", "a\u00a0b": "2"})
    assert "2 names" in client.failure("read_file", path="a b")
    assert body(client.text("read_file", path="a\u00a0b")) == "2"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_odd_names_are_escaped_and_can_be_opened_as_shown(client, root):
    make(root, {"two\nlines": "1", os.fsdecode(b"caf\xe9"): "2", "~": "3"})
    shown = names(client, name_pattern="*")
    assert shown == ["./~", "caf\\udce9", "two\\nlines"]
    assert [body(client.text("read_file", path=name)) for name in shown] == ["3", "2", "1"]
    change = client.fields("delete_file", path="caf\\udce9")
    assert "caf\\\\udce9" in json.dumps(client.fields("list_changes"))
    client.fields("undo_change", change_id=change["change_id"])
    assert b"caf\xe9" in os.listdir(os.fsencode(root))


@posix_only
def test_nesting_past_the_limit_is_reported(client, root):
    make(root, {"d/" * 105 + "a": ""})
    assert "nested over 100 deep" in client.text("search_files", name_pattern="a")
    assert "nested over 100" in client.failure("delete_file", path="d", recursive=True)


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("search_files", {"name_pattern": "*"}),
        ("search_files", {"content_query": "x"}),
        ("list_files", {"path": ".", "recursive": True}),
        ("list_directory", {"path": "."}),
    ],
)
def test_the_deadline_is_never_mistaken_for_no_match(connect, root, tool, arguments):
    make(root, {"d/a": "x"})
    reply = connect(files={"timeout_seconds": 1e-9}).text(tool, **arguments)
    assert "Incomplete: stopped at the deadline" in reply


def slow_search(root):
    """RE2 stays linear on this, but takes seconds for each megabyte."""
    line = "".join("ab"[n * n % 7919 % 2] for n in range(200_000))
    make(root, {f"d{n}/f": line for n in range(40)})
    return {"content_query": "(a[ab]{999}|b[ab]{998}){1}[ab]{999}[ab]{999}c", "regex": True}


def test_a_slow_search_ends_at_the_deadline(connect, root):
    client = connect(files={"timeout_seconds": 0.3})
    assert "Incomplete" in client.text("search_files", **slow_search(root))


def test_a_search_reports_progress_and_can_be_cancelled(client, root, home):
    reported = threading.Event()

    async def on_progress(progress, total, message):
        reported.set()

    running = client.portal.start_task_soon(
        client.sdk.call_tool, "search_files", slow_search(root), None, on_progress
    )
    assert reported.wait(20)
    running.cancel()
    make(root, {"a": "quick"})
    assert "1: quick" in client.text("search_files", content_query="quick", base_path="a")
    until(lambda: "outcome=cancelled" in (home / "state/server.log").read_text(), seconds=20)


def test_an_ignored_folder_that_is_named_shows_what_it_holds(client, root):
    make(root, {".gitignore": "logs/\n*.log\n", "logs/old/a.log": "boom", "src/b.log": "boom"})
    assert names(client, name_pattern="*.log") == []
    assert names(client, name_pattern="*.log", base_path="src") == []
    for base in ("logs", "logs/old"):
        assert names(client, name_pattern="*.log", base_path=base) == ["logs/old/a.log"]


def test_count_totals_the_matching_lines_of_all_files_whatever_the_page(client, root):
    make(root, {"a": "x x\ny\n" * 3_000, "b": "y", "c": "X\nx"})
    reply = client.text("search_files", content_query="x", count=True, max_results=1)
    assert reply.splitlines() == [
        *(f"Lines found in {root}: 3002", "a: 3000"),
        "[Cut: there are more. Continue with offset=1.]",
    ]
    assert results(client.text("search_files", content_query="x", count=True, offset=1)) == ["c: 2"]
    assert "content_query" in client.failure("search_files", name_pattern="a", count=True)


@pytest.mark.parametrize(("case_sensitive", "lines"), [(False, 4), (True, 3)])
@pytest.mark.parametrize("first", ["plain", "accénted", "long" * 600_000], ids=len)
def test_count_takes_plain_text_as_it_is_and_each_line_once(
    client, root, first, case_sensitive, lines
):
    make(root, {"a": f"{first} a.b({first} a.b(\r\naxb(\r\nA.B(\r\n\r\na.b(a.b(\r\na.b("})
    reply = client.text(
        "search_files", content_query="a.b(", count=True, case_sensitive=case_sensitive
    )
    assert results(reply) == [f"a: {lines}"]


def test_gzip_is_searched_when_asked_for(client, root):
    log = gzip.compress(b"one\nboom\n")
    make(root, {"a.log.gz": log, "cut.gz": log[:-12], "b.tar.gz": gzip.compress(b"boom\0")})
    assert 'compressed (name_pattern="*.gz"' in client.text("search_files", content_query="boom")
    reply = client.text("search_files", content_query="boom", name_pattern="*.gz", context=1)
    assert results(reply) == ["a.log.gz", "  1- one", "  2: boom"]
    assert re.search(r"1 binary.*b\.tar\.gz.*\n.*1 unreadable.*cut\.gz", reply)


@pytest.mark.parametrize("pattern", ["müller$", "^mü+l", r"m[üx]ller|\Qa[\E|ü"])
def test_a_regex_finds_accents_that_are_stored_apart(client, root, pattern):
    make(root, {"a": unicodedata.normalize("NFD", "Müller\nMuller\n")})
    reply = client.text("search_files", content_query=pattern, regex=True, count=True)
    assert results(reply) == ["a: 1"]


def test_checksums_tell_copies_from_files_of_the_same_size(client, root):
    make(root, {"a.pdf": "abc", "b.pdf": "abd", "sub/a (1).pdf": "abc"})
    reply = client.text("list_files", path=".", recursive=True, checksums=True)
    cells = [line.split("\t") for line in results(reply)]
    assert reply.splitlines()[0].endswith("modified, checksum, path")
    assert {path: checksum for *_, checksum, path in cells} == {
        "sub/": "-",
        "a.pdf": "ba7816bf8f01cfea",
        "b.pdf": "a52d159f262b2c6d",
        "sub/a (1).pdf": "ba7816bf8f01cfea",
    }


@posix_only  # Elsewhere the file would not be sparse.
def test_a_file_too_large_for_a_checksum_does_not_end_the_listing(connect, root):
    make(root, {"small": "abc"})
    with open(root / "huge", "wb") as file:
        file.truncate(2**34)
    client = connect(files={"timeout_seconds": 1})
    reply = client.text("list_files", path=".", checksums=True)
    assert [line.split("\t")[3:] for line in results(reply)] == [
        ["?", "huge"],
        ["ba7816bf8f01cfea", "small"],
    ]
    assert "for want of time: huge" in reply


@pytest.mark.parametrize(
    "pattern",
    ["a", "^a", "b$", "^$", "x*", r"a\s*b|é", "[^a]", r"(?s)a.b", r"\bab\b", "(a{2}){30}"],
)
def test_count_agrees_with_trying_each_line_however_many_match(client, root, pattern):
    chance = random.Random(1)
    files = {
        f"{size:03}": ["".join(chance.choices("ab é", k=chance.randrange(5))) for _ in range(size)]
        for size in (*range(1, 9), *range(60, 140, 7), 900)
    }
    files["with-nul"] = [*files["900"], "a\0", "b"]
    make(root, {name: "\n".join(lines) + "\n" for name, lines in files.items()})
    search = re.compile(pattern, re.ASCII).search
    counts = {name: sum(map(bool, map(search, lines))) for name, lines in files.items()}
    reply = client.text(
        "search_files", content_query=pattern, regex=True, count=True, max_results=99
    )
    assert results(reply) == [f"{name}: {count}" for name, count in counts.items() if count]
