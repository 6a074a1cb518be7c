import json
import os
import re
from pathlib import Path

import pytest
from inline_snapshot import external_file
from mcp import MCPError
from mcp_types import ToolAnnotations
from pydantic import BaseModel

from tests.support.client import connect_to
from tests.support.trees import make, picture
from workbench_mcp import Settings, create_server

CHANGING = {
    "export_query",
    "change_files",
    "write_file",
    "edit_file",
    "move_file",
    "copy_file",
    "delete_file",
    "undo_change",
}
CHANGING |= {"create_event", "update_event", "delete_event"}
POSTING = {"create_issue", "comment_on_issue", "update_issue"}


def listed(client):
    return {tool.name: tool for tool in client.request("list_tools").tools}


def test_the_schemas_are_as_released(client):
    pytest.importorskip("vl_convert", reason="the snapshot includes the charts extra")
    tools = [tool.model_dump(by_alias=True, exclude_none=True) for tool in listed(client).values()]
    assert tools == external_file("tool_schemas.json")


def test_the_definitions_of_all_tools_stay_small(client):
    fields = {"name", "description", "input_schema"}
    tools = [tool.model_dump(by_alias=True, include=fields) for tool in listed(client).values()]
    assert {"create_issue", "run_query", "create_event", "edit_file"} < listed(client).keys()
    assert len(json.dumps(tools, separators=(",", ":")).encode()) <= 14_500


def test_schemas_are_flat(client):
    for tool in listed(client).values():
        text = json.dumps(tool.input_schema)
        assert not re.search(r'"(\$ref|\$defs|\$schema|anyOf|oneOf|allOf|null)"', text), tool.name


def test_annotations_follow_the_effect(client):
    for name, tool in listed(client).items():
        effect = "change" if name in CHANGING else "publish" if name in POSTING else "read"
        assert tool.meta["workbench/effect"] == effect
        assert tool.annotations.read_only_hint is (effect == "read")
        assert tool.annotations.open_world_hint is ("issue" in name)
        assert tool.annotations.destructive_hint is (
            name in (CHANGING | POSTING) - {"copy_file", "create_event"}
        )


def test_read_only_unlists_and_refuses_the_tools_that_write(connect, root):
    client = connect(read_only=True)
    assert listed(connect()).keys() - listed(client).keys() == CHANGING | POSTING
    assert "read-only" in client.failure("write_file", path="a", content="x")
    assert "edit_file" not in client.sdk.instructions
    assert picture(root) == {}


def test_toolsets_bring_their_own_tools_resources_prompts_and_instructions(connect):
    sql, files = connect(toolsets=["sql"]), connect(toolsets=["files"])
    assert {"run_query"} <= listed(sql).keys() - listed(files).keys()
    assert {"read_file", "undo_change"} <= listed(files).keys() - listed(sql).keys()
    assert "search_files" not in sql.sdk.instructions
    assert files.request("list_prompts").prompts == []
    assert [each.uri for each in sql.request("list_resources").resources] == ["db://schema"]


def test_instructions_stay_under_2_kb_however_many_roots(connect, root):
    make(root, {f"{'long' * 20}{n}/a": "" for n in range(40)})
    assert len(connect(files={"roots": list(root.iterdir())}).sdk.instructions.encode()) < 2000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"path": "a", "content": "x", "apend": True}, "Did you mean 'append'?"),
        ({"path": "a"}, "Missing argument content"),
        ({"path": "a", "content": None}, "content: should be a valid string"),
        ({"path": "a", "content": 5}, "content: should be a valid string"),
        ({"path": "a", "content": "x", "append": "perhaps"}, "append: should be a valid boolean"),
        ({"path": "a", "content": "x", "x" * 100_000: 1}, "has no argument"),
    ],
)
def test_wrong_arguments_are_refused_and_nothing_runs(client, root, arguments, message):
    failure = client.failure("write_file", **arguments)
    assert message in failure
    assert "write_file(path: string, content: string, create_directories?: boolean" in failure
    assert picture(root) == {}


def test_unambiguous_spellings_of_arguments_are_taken(client, root):
    make(root, {"a": "1\n2\n"})
    assert client.text("read_file", path="a", start_line="2", line_offset=None).endswith("\n2\n")
    edits = [{"old_text": "1", "new_text": "one", "replace_all": None}]
    assert client.fields("edit_file", path="a", edits=edits)["replacements"] == 1
    assert "18 digits" in client.failure("list_files", path=".", offset=2**63)
    assert "should be a number" in client.failure("read_file", path="a", start_line=True)


def test_an_unknown_prompt_argument_is_refused_without_logging_its_value(client, caplog):
    with pytest.raises(MCPError, match=r"no argument 'custmer'\. It takes: customer"):
        client.request("get_prompt", "customer_health_check", {"custmer": "private"})
    assert "private" not in caplog.text


def test_an_unknown_tool_names_the_nearest(client):
    assert "Did you mean 'read_file'?" in client.failure("readfile")


def test_calls_are_logged_without_their_values(connect, home, capfd):
    client = connect()
    client.fields("write_file", path="private-name", content="private-text")
    client.failure("read_file", path="private-other", **{"forged\nline": 1})
    log = (home / "state/server.log").read_text()
    assert re.fullmatch(
        r"\S+ tool=write_file arguments=path,content outcome=ok ms=[\d.]+\n"
        r"\S+ tool=read_file arguments=path,forged\\nline outcome=failed ms=[\d.]+\n",
        log,
    )
    assert capfd.readouterr() == ("", log)


def test_the_log_rotates(client, home):
    make(home, {"state/server.log": "x" * 2**20})
    client.text("list_directory")
    assert (home / "state/server.log.1").stat().st_size == 2**20
    assert (home / "state/server.log").read_text().count("\n") == 1


def test_samples_are_made_on_first_use_labelled_and_absent_beside_real_roots(connect, home):
    assert "sample" not in connect().text("list_directory").rpartition(os.sep)[2]
    client = connect(files={"roots": []})
    assert not (home / "samples").exists()
    assert "(sample data" in client.text("list_directory")
    assert "notes/" in client.text("list_directory", path=".")


class Point(BaseModel):
    x: int


@pytest.fixture
def extended():
    def build(**overrides):
        server = create_server(Settings(**overrides))

        @server.tool(annotations=ToolAnnotations(read_only_hint=True))
        def repeat(times: int, at: Point | None = None) -> str:
            return "x" * times

        @server.tool(structured_output=False)
        def chatter() -> str:
            return "x" * 50_000

        @server.tool()
        def crash(password: str) -> str:
            raise ValueError(password)

        return connect_to(server)

    return build


def test_a_programs_own_tools_take_the_same_path(extended, home):
    with extended() as client:
        assert listed(client)["repeat"].input_schema["properties"]["at"]["type"] == "object"
        assert "Did you mean 'times'?" in client.failure("repeat", time=1)
        assert "over 40,000 bytes" in client.failure("repeat", times=50_000)
        assert "Cut at 40,000 bytes" in client.text("chatter")
        preview = {"workbench/preview": True}
        result = client.request("call_tool", "crash", {"password": "x"}, meta=preview)
        assert "cannot be previewed" in result.content[0].text
        reply = json.loads(client.call("crash", password="hunter2").content[0].text)
    assert reply["error"] == "crash failed unexpectedly (ValueError)."
    log = (home / "state/server.log").read_text()
    assert Path(__file__).name in log
    assert "hunter2" not in log + str(reply)


def test_read_only_unlists_a_programs_own_tools_unless_they_say_they_read(extended):
    with extended(read_only=True) as client:
        assert listed(client).keys() & {"repeat", "crash"} == {"repeat"}
