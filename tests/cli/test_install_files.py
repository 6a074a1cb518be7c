"""Hosts' config files, as people have them."""

import json
import tomllib
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.hosts import run_here, scratch_user
from tests.support.trees import picture
from workbench_mcp.hosts.catalog import find_host
from workbench_mcp.hosts.config_file import ConfigFile
from workbench_mcp.hosts.formats import JsonDocument

ENTRY = {"command": "é"}


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch):
    return scratch_user(monkeypatch, tmp_path / "user")


@pytest.fixture
def install(monkeypatch, capsys, root):
    return partial(run_here, monkeypatch, capsys, "install", "--write", "--file", root / "config")


@pytest.fixture
def edit(root):
    """The text with `entry` put in, or with the entry removed."""

    def run(host, text, entry=None):
        (root / "config").write_bytes(text.encode())
        config = ConfigFile(find_host(host, root / "config"))
        config.put(entry, own_variables=["WORKBENCH_HOME"]) if entry else config.remove()
        config.save()
        return (root / "config").read_bytes().decode()

    return run


JSON_FILES = {
    "comments and tabs": (
        '// mine\n{\n\t"servers": {\n\t\t"a": {"url": "http://a//b,}"} // é\n\t\t/* "b": 1 */\n'
        "\t}\n}",
        '// mine\n{\n\t"servers": {\n\t\t"a": {"url": "http://a//b,}"}, // é\n\t\t/* "b": 1 */\n'
        '\t\t"workbench": {\n\t\t\t"command": "é"\n\t\t}\n\t}\n}',
    ),
    "trailing commas": (
        '{\n "servers": {\n  "a": [1,],\n },\n}\n',
        '{\n "servers": {\n  "a": [1,],\n  "workbench": {\n   "command": "é"\n  },\n },\n}\n',
    ),
    "one line": (
        '{"n":1.10,"servers":{"\\u00e9":{}}}',
        '{"n":1.10,"servers":{"\\u00e9":{}, "workbench": {"command": "é"}}}',
    ),
    "no servers yet": (
        '{\n    "servers": {}\n}\n',
        '{\n    "servers": {\n        "workbench": {\n'
        '            "command": "é"\n        }\n    }\n}\n',
    ),
    "a project's entry of the same name": (
        '{"projects": {"servers": {"workbench": 1}}, "servers": {"a": 1}}',
        '{"projects": {"servers": {"workbench": 1}}, '
        '"servers": {"a": 1, "workbench": {"command": "é"}}}',
    ),
    "servers twice, of which hosts read the last": (
        '{"servers": {"a": 1}, "servers": {"b": 1}}',
        '{"servers": {"a": 1}, "servers": {"b": 1, "workbench": {"command": "é"}}}',
    ),
}
TABLE = '[mcp_servers.workbench]\ncommand = "é"\n'
SCATTERED = (
    "# mine\nmodel = 'o3'  # é\nnote = '''\n[mcp_servers.workbench]\n# text'''\n\n"
    "[[skills]]\na = [\n  [1]\n]\n[mcp_servers.a]\ncommand = 'a'\n\n[[skills]]\n# last\n"
)
TOML_FILES = {
    "scattered tables": (SCATTERED, f"{SCATTERED}\n{TABLE}"),
    "dotted keys": ("mcp_servers.a.command = 'a'\n", f"mcp_servers.a.command = 'a'\n\n{TABLE}"),
    "empty": ("", TABLE),
}


@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
@pytest.mark.parametrize("name", JSON_FILES | TOML_FILES)
def test_only_the_entry_is_added_and_removing_it_restores_every_byte(edit, name, mark, newline):
    host = "codex" if name in TOML_FILES else "vscode"
    texts = (JSON_FILES | TOML_FILES)[name]
    before, after = (mark + text.replace("\n", newline if texts[0] else "\n") for text in texts)
    assert edit(host, before, ENTRY) == after
    assert edit(host, after) == before


def test_mixed_line_ends_are_restored_too(edit):
    before = "a = 1\r\nb = 2\n"
    assert edit("codex", edit("codex", before, ENTRY)) == before


def test_an_entry_that_is_switched_off_stays_so_with_a_warning(install, root):
    assert "switched off" not in install("codex").err
    (root / "config").write_text("[mcp_servers.workbench]\ncommand = 'old'\nenabled = false\n")
    assert "switched off" in install("codex").err
    assert "enabled = false" in (root / "config").read_text("utf-8")


@pytest.mark.parametrize("text", ["", " \n", "// nothing", "{}", '{"a": 1}', '{"servers": null}'])
def test_a_file_without_servers_gains_them(edit, text):
    after = edit("vscode", text, ENTRY)
    assert json.loads(after.removeprefix("// nothing"))["servers"] == {"workbench": ENTRY}
    assert after.startswith(text.removesuffix("}").removesuffix("null"))


def test_an_earlier_entry_keeps_what_the_user_added(edit):
    new = {"command": "new", "env": {"B": "2"}}
    before = (
        '{"servers": {"workbench": {\n  "command": "old", // why\n'
        '  "env": {"A": "1", "WORKBENCH_HOME": "old"},\n  "dev": true\n}}}'
    )
    after = before.replace('"WORKBENCH_HOME": "old"', '"B": "2"').replace("old", "new")
    assert edit("vscode", before, new) == after

    before = (
        "[mcp_servers.workbench]\ncommand = 'old' # why\nstartup_timeout_sec = 5\n\n"
        "[mcp_servers.workbench.env]\nA = '1'\nWORKBENCH_HOME = 'old'\n\n# About b\n[b]\n"
    )
    after = before.replace("WORKBENCH_HOME = 'old'", 'B = "2"').replace("old", "new")
    assert edit("codex", before, new | {"startup_timeout_sec": 60}) == after


def test_an_entry_with_a_url_or_given_twice_is_replaced_whole(edit):
    before = '{"servers": {"workbench": {"command": "a"}, "b": 1, "workbench": {"url": "u"}}}'
    after = edit("vscode", before, ENTRY)
    assert json.loads(after)["servers"] == {"b": 1, "workbench": ENTRY}
    assert (after.count("workbench"), edit("vscode", before).count("workbench")) == (1, 0)


def test_removing_a_table_keeps_the_comments_around_it(edit):
    before = (
        "a = 1\n\n[mcp_servers.'workbench']\ncommand = 'x'\n\n# About b\n[mcp_servers.b]\nc = 1\n"
        "[mcp_servers.workbench.env]\nA = '1'\n# The end\n"
    )
    assert edit("codex", before) == "a = 1\n\n# About b\n[mcp_servers.b]\nc = 1\n# The end\n"


@pytest.mark.parametrize(
    "text",
    [
        "mcp_servers = { a = { command = 'a' } } # kept\n",
        "mcp_servers = { workbench = { command = 'x' }, a = { command = 'a' } } # kept",
        "[mcp_servers] # kept\nworkbench = { command = 'x' }\na = { command = 'a' }\n",
        "[mcp_servers]\nworkbench.command = 'x'\na.command = 'a' # kept\nworkbench.args = []\n",
        "mcp_servers.workbench.command = 'x'\nmcp_servers.a.command = 'a' # kept\n[b]",
        "[mcp_servers.workbench]\ncommand = 'x'\nenv.A = ''\n[mcp_servers.a] # kept\ncommand = 'a'",
    ],
)
def test_every_way_to_write_a_toml_table(edit, text):
    entry = {"command": "C:\\O'Neil\\python.exe", "args": ["a"], "env": {"A": "1", "B": "2"}}
    after = edit("codex", text, entry)
    assert tomllib.loads(after)["mcp_servers"] == {"a": {"command": "a"}, "workbench": entry}
    removed = edit("codex", after)
    assert tomllib.loads(removed)["mcp_servers"] == {"a": {"command": "a"}}
    assert "# kept" in removed


@pytest.mark.parametrize(
    ("host", "content", "cause"),
    [
        ("cursor", b'{\n /* a\n */ "a": 1\n "b": 2\n}', "line 4: expecting ','"),
        ("cursor", b'{\r\n"a": "C:\\Users"}', "line 2: invalid \\escape"),
        ("cursor", b'{\n"a": 1 /* open\n}', "line 2"),
        ("cursor", b"{\n,}", "line 2"),
        ("cursor", b"{}\n{}", "line 2: extra data"),
        ("cursor", b"\n[]", "line 2: it should begin with {"),
        ("cursor", b'{"mcpServers": []}', "mcpServers should hold servers by name"),
        ("cursor", b'{\n"a": "\xe9"}', "line 2: it is in a legacy encoding"),
        ("cursor", "{}".encode("utf-16"), "it is UTF-16"),
        pytest.param("cursor", b"[" * 200_000, "too deep", id="deep"),
        ("codex", b"[a]\nb = 1\n[a]\n", "line 3: cannot declare"),
        ("codex", b"a = 1\nb = [\n", "line 2"),
    ],
)
def test_a_broken_file_is_left_alone_with_its_line_named(install, root, host, content, cause):
    (root / "config").write_bytes(content)
    before = picture(root)
    run = install(host)
    assert (run.status, picture(root)) == (1, before)
    assert cause in run.err


def test_what_only_a_lenient_reader_accepts_is_pointed_out(install, root):
    (root / "config").write_text('{\n// mine\n"a": 1,\n}')
    assert "comment on line 2, which Claude Desktop does not" in install("claude-desktop").err
    assert "does not accept" not in install("vscode").err


def test_a_file_of_megabytes_keeps_its_bytes(edit):
    history = {f"/p/{n}": {"history": ['say "//" é'] * 20} for n in range(5_000)}
    before = json.dumps({"mcpServers": {"a": {}}, "projects": history}, indent=2)
    assert edit("claude-code", edit("claude-code", before, ENTRY)) == before


GAPS = st.sampled_from(["", " ", "\n", "\n\t", "\r\n  ", ' /* }," */ ', ' // {"\n'])


@given(st.lists(st.sampled_from("abcd"), unique=True), st.booleans(), st.data())
def test_any_layout_keeps_its_other_members_and_comments(keys, trailing, data):
    tokens = [token for key in keys for token in (f'"{key}"', ":", '"//,}"', ",")]
    tokens = ["{", '"s"', ":", "{", *(tokens if trailing else tokens[:-1]), "}", "}"]
    text = "".join(token + data.draw(GAPS) for token in tokens)
    servers = dict.fromkeys(keys, "//,}")

    added = JsonDocument(text).with_value(("s", "w"), ENTRY)
    assert JsonDocument(added).data == {"s": servers | {"w": ENTRY}}
    remaining = iter(added)
    assert all(character in remaining for character in text)
    for key in keys:
        removed = JsonDocument(JsonDocument(text).without(("s", key)))
        assert removed.data == {"s": {name: "//,}" for name in keys if name != key}}
        assert removed.liberties.keys() <= JsonDocument(text).liberties.keys()
