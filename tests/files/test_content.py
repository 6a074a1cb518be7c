import pytest

from tests.support.trees import make, picture

GERMAN = "Grüße aus München, schöne Straße\n"
FILLER = "plain line\n" * 30_000
SAVED = {
    "utf-8": lambda text: text.encode(),
    "utf-8-bom": lambda text: text.encode("utf-8-sig"),
    "utf-16-le": lambda text: f"\ufeff{text}".encode("utf-16-le"),
    "utf-16-be": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "cp1252": lambda text: text.encode("cp1252"),
}


def test_text_is_refused_under_the_name_of_a_binary_format(client, root):
    names = ["a.xlsx", "b.DOCX", "c.Pdf", "d.pptx", "e.png", "f.tar.gz", "g.zip", "h.sqlite"]
    make(root, {f"empty/{name}": "" for name in names})
    make(root, {f"full/{name}": b"\0\1\2\3" for name in names})
    make(root, {"unnamed": "%PDF-1.4\n", "full/i.db": b"\0\1\2\3"})
    before = picture(root)
    paths = [f"{folder}/{name}" for folder in ("new", "empty", "full") for name in names]
    for path in (*paths, "unnamed", "i.db", "full/i.db"):
        for more in ({}, {"append": True, "encoding": "utf-8"}):
            assert "would ruin" in client.failure(
                "write_file", path=path, content="a,b\n", create_directories=True, **more
            )
    assert picture(root) == before


def test_text_formats_are_written(client, root):
    make(root, {"zone.db": "$TTL 300\n"})
    for path in ("a.svg", "a.RTF", "a.csv", "a.dot", "a.pdf.txt", "pdf", "zone.db"):
        client.fields("write_file", path=path, content="a\n")
        client.fields("write_file", path=path, content="b\n", append=True)
        assert (root / path).read_bytes() == b"a\nb\n"


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_whole_lines_are_appended_on_a_new_line(client, root, saved):
    for end in ("\n", "\r\n", "\r"):
        old = saved(f"{GERMAN}- a".replace("\n", end))
        make(root, {"a": old})
        first = client.fields("write_file", path="a", content="- b\n", append=True)
        second = client.fields("write_file", path="a", content="- c\n", append=True)
        assert ("new line" in first["note"], "note" in second) == (True, False)
        assert (root / "a").read_bytes() == saved(f"{GERMAN}- a\n- b\n- c\n".replace("\n", end))
        for change in (second, first):
            client.fields("undo_change", change_id=change["change_id"])
        assert (root / "a").read_bytes() == old


@pytest.mark.parametrize(
    ("old", "added", "new"),
    [
        ("- a", "- b\n", "- a\n- b\n"),
        ("- a", "- b\r\n", "- a\r\n- b\r\n"),
        ("- a", "nd", "- and"),
        ("- a", "\n- b\n", "- a\n- b\n"),
        ("", "- b\n", "- b\n"),
        ("上\r上", "b\n", "上\r上\rb\r"),  # In UTF-16, one byte of 上 is that of a newline.
        (f"{'x' * 300_000}\r\na", "b\n", f"{'x' * 300_000}\r\na\r\nb\r\n"),
    ],
    ids=["one-line", "own-end", "fragment", "own-start", "only-mark", "lookalike", "long-line"],
)
def test_a_line_end_is_added_only_where_lines_would_join(client, root, old, added, new):
    for name in ("utf-8-bom", "utf-16-le", "utf-16-be"):
        make(root, {name: SAVED[name](old)})
        client.fields("write_file", path=name, content=added, append=True)
        assert (root / name).read_bytes() == SAVED[name](new)


def test_nothing_is_appended_after_half_a_character(client, root):
    make(root, {"a": GERMAN.encode("utf-16")[:-1]})
    assert "middle of" in client.failure("write_file", path="a", content="b\n", append=True)


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_an_overwrite_keeps_the_encoding_and_its_mark(client, root, saved):
    make(root, {"a": saved(GERMAN)})
    for text in (f"{GERMAN}5 €\r\n", "plain", ""):
        client.fields("write_file", path="a", content=text)
        assert (root / "a").read_bytes() == saved(text)


def test_a_mark_in_the_text_is_not_doubled(client, root):
    make(root, {"a": GERMAN.encode("utf-8-sig")})
    client.fields("write_file", path="a", content="\ufeffb")
    assert (root / "a").read_bytes() == "b".encode("utf-8-sig")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("append", [False, True])
def test_accents_far_from_either_end_tell_the_encoding(client, root, encoding, append):
    old = FILLER + GERMAN + FILLER
    make(root, {"a": old.encode(encoding)})
    client.fields("write_file", path="a", content="Köln\n", append=append)
    assert (root / "a").read_bytes() == f"{old * append}Köln\n".encode(encoding)


def test_text_that_does_not_fit_is_refused_and_the_hint_converts_the_file(client, root):
    make(root, {"a": GERMAN.encode("cp1252"), "b": GERMAN.encode() + GERMAN.encode("cp1252")})
    before = picture(root)
    refusal = client.failure("write_file", path="a", content="行")
    assert "cannot be written in cp1252" in refusal
    assert "utf-8" in refusal
    assert "Give `encoding`" in client.failure("write_file", path="b", content=GERMAN)
    assert picture(root) == before
    for path in "ab":
        client.fields("write_file", path=path, content="行", encoding="utf-8")
        assert (root / path).read_bytes() == "行".encode()
