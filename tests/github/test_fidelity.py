"""Holds our fake to GitHub's own description, and the client to a stand-in that others wrote."""

import json
import re
import subprocess

import jsonschema
import pytest

from tests.support.processes import free_port, wait_until_listening, workbench


def with_nulls(schema):
    """OpenAPI 3.0 says `nullable` where JSON Schema has a type."""
    if isinstance(schema, list):
        return list(map(with_nulls, schema))
    if not isinstance(schema, dict):
        return schema
    inner = {key: with_nulls(value) for key, value in schema.items()}
    return {"anyOf": [{"type": "null"}, inner]} if schema.get("nullable") is True else inner


def test_the_fakes_replies_and_our_requests_fit_githubs_description(connect, github, node_modules):
    file = node_modules / "@octokit/openapi/generated/api.github.com.json"
    description = json.loads(file.read_text(encoding="utf-8"))
    components = {"components": {"schemas": with_nulls(description["components"]["schemas"])}}
    exchanges, answer = [], github.answer

    def recording(seen):
        exchanges.append((seen, json.loads(json.dumps(reply := answer(seen)))))
        return reply

    github.answer = recording
    github.add_issue(body=None, user=None, labels=["old"])
    github.add_issue(is_pull=True)
    client = connect(github={"writes": "allow"})
    client.fields("create_issue", title="A", body="B", labels=["bug"])
    client.fields("comment_on_issue", number=1, body="C")
    client.fields(
        "update_issue",
        number=1,
        state="closed",
        add_labels=["x"],
        remove_labels=["old"],
        add_assignees=["y"],
        remove_assignees=["z"],
        title="T",
        state_reason="not_planned",
    )
    client.fields("list_issues")
    client.fields("get_issue", number=1)
    github.issues["acme/app"][0]["body"] = "The description allows no null here."
    client.fields("search_issues", query="A")
    assert len(exchanges) == 16
    for seen, (status, _, data) in exchanges:
        path = (
            seen.path.replace("acme/app", "{owner}/{repo}")
            .replace("/1", "/{issue_number}")
            .replace("/old", "/{name}")
        )
        operation = description["paths"][path][seen.method.lower()]
        parts = [(operation["responses"][str(status)], data)]
        parts += [(operation["requestBody"], seen.body)] if seen.body else []
        for part, value in parts:
            schema = with_nulls(part["content"]["application/json"]["schema"])
            jsonschema.Draft202012Validator(schema | components).validate(value)

    # The fake's pull requests have only some of the fields, but none that GitHub's lack.
    exchanges.clear()
    pull = github.add_pull()
    github.add_file(pull, "a", "@@", "renamed", previous_filename="b")
    github.add_review(pull, "a", "APPROVED")
    github.add_line_comment(pull, "A", "a", 1)
    client.fields("get_issue", number=pull.issue["number"])
    schemas = description["components"]["schemas"]
    for seen, (_, _, data) in exchanges:
        path = re.sub(r"/(issue|pull)s/\d+", r"/\1s/{\1_number}", seen.path)
        path = re.sub(r"/c\d+/", "/{ref}/", path.replace("acme/app", "{owner}/{repo}"))
        found = description["paths"][path]["get"]["responses"]["200"]
        schema = found["content"]["application/json"]["schema"]
        schema = schema.get("items", schema)
        known = schemas[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
        for item in data if isinstance(data, list) else [data]:
            assert item.keys() <= known["properties"].keys(), path


@pytest.mark.slow
def test_the_whole_flow_against_an_independent_stand_in(
    connect, node_modules, tmp_path, monkeypatch
):
    seed = {
        "tokens": {"tok": {"login": "tester", "scopes": ["repo", "user"]}},
        "github": {"users": [{"login": "tester"}], "repos": [{"owner": "tester", "name": "demo"}]},
    }
    (tmp_path / "seed.json").write_text(json.dumps(seed))
    url = f"http://127.0.0.1:{(port := free_port())}"
    for name, value in {"API_URL": url, "TOKEN": "tok", "DEFAULT_REPO": "tester/demo"}.items():
        monkeypatch.setenv(f"GITHUB_{name}", value)
    flags = (
        f"start --service github --host 127.0.0.1 --port {port} --base-url {url} --seed seed.json"
    )
    command = ["node", node_modules / "emulate/dist/index.js", *flags.split()]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until_listening(server, port)
            asking, allowed = connect(), connect(github={"writes": "allow"})
            waiting = json.loads(
                asking.call("create_issue", title="Crash on export").content[0].text
            )
            assert asking.fields("list_issues")["issues"] == []
            assert workbench("approve", waiting["approval_id"], "--yes").returncode == 0
            allowed.fields("create_issue", title="Other")
            allowed.fields("comment_on_issue", number=1, body="Vec<String>")
            first = asking.fields("list_issues", limit=1)
            second = asking.fields("list_issues", limit=1, cursor=first["next_cursor"])
            assert {page["issues"][0]["number"] for page in (first, second)} == {1, 2}
            assert asking.fields("get_issue", number=1)["comments"][0]["body"] == "Vec<String>"
            assert [
                each["number"] for each in asking.fields("search_issues", query="crash")["issues"]
            ] == [1]
            changed = allowed.fields("update_issue", number=1, state="closed", add_labels=["bug"])[
                "issue"
            ]
            assert (changed["state"], changed["labels"]) == ("closed", ["bug"])
        finally:
            server.terminate()
