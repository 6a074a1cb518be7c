"""One server, with tokens, as its callers and its operator see it."""

import json
import threading
import uuid
from base64 import b64decode, b64encode
from contextlib import contextmanager
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from types import SimpleNamespace

import httpx2
import pytest

from tests.support.a2a_server import (
    Caller,
    Refusal,
    Site,
    answer,
    approval_id,
    message,
    state,
    status_text,
)
from tests.support.github import TOKEN, fake_github
from tests.support.loopback import loopback
from tests.support.planned_model import call, plan, planned_model, say
from tests.support.processes import until

pytestmark = pytest.mark.slow

COUNT = call("run_query", sql="SELECT 6 * 7 AS n")
NOT_FOUND, NOT_CANCELABLE, UNSUPPORTED, BAD_CONTENT = -32001, -32002, -32004, -32005
BAD_VERSION, BAD_REQUEST, BAD_PARAMS = -32009, -32600, -32602


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    with planned_model() as model, fake_github() as github:
        variables = {"GITHUB_API_URL": github.url, "GITHUB_TOKEN": TOKEN, "WORKBENCH_TOKEN": "any"}
        site = Site(
            tmp_path_factory.mktemp("agent"),
            model,
            variables,
            a2a={"name": "Analyst", "webhook_hosts": ["127.0.0.1"]},
            github={"default_repo": "acme/app"},
        )
        (site.root / "figures.csv").write_text("n\n1\n")
        with site.serve(f"--db={site.root}/figures.csv") as server:
            yield SimpleNamespace(
                url=server.url,
                site=site,
                model=model,
                github=github,
                caller=Caller(server.url, "any"),
                approver=Caller(server.url, site.token("approver", "--may-approve")),
            )


@pytest.fixture
def caller(agent):
    return agent.caller


@pytest.fixture
def file(agent):
    return agent.site.root / f"{uuid.uuid4().hex}.txt"


def writing(file, *, hold=None):
    return plan(call("write_file", hold, path=file.name, content="new\n"), say())


@contextmanager
def refused(code, words=""):
    with pytest.raises(Refusal, match=words or None) as caught:
        yield
    assert caught.value.code == code


def test_the_card_is_public_and_everything_else_needs_a_token(agent):
    stranger = Caller(agent.url)
    card = stranger.http("GET", "/.well-known/agent-card.json").json()

    assert card["name"] == "Analyst"
    assert [skill["id"] for skill in card["skills"]] == ["files", "sql", "calendar", "github"]
    assert card["supportedInterfaces"][0] == {
        "url": f"{agent.url}/",
        "protocolBinding": "JSONRPC",
        "protocolVersion": "1.0",
    }
    assert card["securitySchemes"]["bearer"]["httpAuthSecurityScheme"]["scheme"] == "Bearer"
    assert str(agent.site.root) not in json.dumps(card)
    for method, path in [("POST", "/"), ("POST", "/message:send"), ("GET", "/tasks")]:
        assert stranger.http(method, path).status_code == 401


def test_the_card_can_be_cached_and_checked(caller):
    def status(**headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return caller.http("GET", "/.well-known/agent-card.json", headers=named).status_code

    headers = caller.http("GET", "/.well-known/agent-card.json").headers
    tag, date = headers["ETag"], headers["Last-Modified"]

    assert headers["Cache-Control"] == "max-age=300"
    assert parsedate_to_datetime(date) <= datetime.now(UTC)
    assert status(if_none_match=f'"other", W/{tag}') == status(if_modified_since=date) == 304
    assert status(if_none_match='"other"', if_modified_since=date) == 200
    assert status(if_none_match=tag, host="localhost") == 200  # That card has another URL.


def test_a_stream_gives_the_task_then_progress_then_the_answer_as_an_artifact(caller):
    with caller.stream("SendStreamingMessage", message=message(plan(COUNT, say()))) as stream:
        first, *progress, artifact, rows, last = stream

    assert state(first["task"]) == "submitted"
    assert [status_text(each["statusUpdate"]) for each in progress][1] == "Calling run_query"
    sent = artifact["artifactUpdate"]["artifact"]
    assert json.loads(sent["parts"][0]["text"])["rows"] == [{"n": 42}]
    assert sent["metadata"] == {"workbench/untrusted": False}
    assert state(last["statusUpdate"]) == "completed"
    assert caller.get(first["task"])["artifacts"] == [sent, rows["artifactUpdate"]["artifact"]]


def parts(task):
    return {each["name"]: each["parts"][0] for each in task.get("artifacts", ())}


def test_rows_and_charts_go_with_the_answer_if_the_caller_takes_them(agent):
    pytest.importorskip("vl_convert", reason="The charts extra is not installed")
    caller, large = agent.approver, "SELECT 9007199254740993 AS z, 0.5::DOUBLE AS a"
    chart = call("chart_query", sql="SELECT 'a' AS x, 2 AS y", kind="bar", x="x", y="y")
    queries = [call("run_query", sql=sql) for sql in (large, "SELECT wrong", large)]
    asking = call("write_file", path="never.txt", content="x")

    # A question comes in between, so the answer is made by another run.
    done = caller.reply(caller.send(plan(*queries, chart, asking, say("Here"))), "no")

    assert [each["name"] for each in done["artifacts"]] == ["answer", "rows", "chart.png"]
    assert parts(done)["rows"]["data"] == {
        "sql": large,
        "columns": ["z", "a"],
        "rows": [{"z": "9007199254740993", "a": 0.5}],
        "truncated": False,
    }
    assert parts(done)["chart.png"]["mediaType"] == "image/png"
    assert b64decode(parts(done)["chart.png"]["raw"]).startswith(b"\x89PNG")
    listed = caller.rpc("ListTasks", contextId=done["contextId"], includeArtifacts=True)
    assert listed["tasks"] == [done]


def test_an_exported_file_goes_with_the_answer_unless_it_is_too_large(agent):
    caller, large = agent.approver, "SELECT repeat('x', 1000) AS x FROM range(11000)"
    small = call("export_query", sql="SELECT 'é' AS a, 2 AS b", path="out/small.csv")
    task = caller.send(plan(small, call("export_query", sql=large, path="large.csv"), say("Saved")))

    done = caller.reply(caller.reply(task, "yes"), "yes")

    assert [*parts(done)] == ["answer", "small.csv"]
    sent = parts(done)["small.csv"]
    assert (sent["filename"], sent["mediaType"]) == ("small.csv", "text/csv")
    assert b64decode(sent["raw"]) == (agent.site.root / "out" / "small.csv").read_bytes()
    assert answer(done).endswith("10 MB: large.csv]")


@pytest.mark.parametrize(
    ("modes", "names"),
    [
        (["text/plain"], ["answer"]),
        (["text", "image/*"], ["answer"]),
        (["Text/Markdown; charset=utf-8", "application/*"], ["answer", "rows"]),
        (["application/json"], ["rows"]),
    ],
)
def test_only_accepted_types_are_artifacts(caller, modes, names):
    done = caller.send(plan(COUNT, say("42")), {"acceptedOutputModes": modes})

    assert [*parts(done)] == names
    assert status_text(done) == ("" if "answer" in names else "42")


def test_a_caller_that_takes_nothing_that_we_make_is_refused(caller):
    with refused(BAD_CONTENT, "text/plain"):
        caller.send(plan(say()), {"acceptedOutputModes": ["audio/mpeg"]})


def test_http_json_has_the_same_tasks(caller):
    sent = caller.http("POST", "/message:send", json={"message": message(plan(say("Hello")))})
    task = sent.json()["task"]

    assert answer(task) == "Hello"
    assert caller.http("GET", f"/tasks/{task['id']}").json() == caller.get(task)
    assert caller.http("GET", "/tasks/none").status_code == 404


def older_message(text):
    parts = [{"kind": "text", "text": text}]
    return {"kind": "message", "messageId": uuid.uuid4().hex, "role": "user", "parts": parts}


def test_a_client_of_0_3_is_served(agent):
    older = Caller(agent.url, "any", version=None)

    task = older.rpc("message/send", message=older_message(plan(say("Hello"))))
    with older.stream("message/stream", message=older_message(plan(say("Hi")))) as stream:
        *_, last = stream

    assert task["status"]["state"] == "completed"
    assert task["artifacts"][0]["parts"] == [{"kind": "text", "text": "Hello"}]
    assert last["final"] is True
    assert older.http("GET", "/.well-known/agent-card.json").json()["url"] == f"{agent.url}/"


@pytest.mark.parametrize("version", ["2.0", "1.7", "0.2", "new"])
def test_an_unknown_version_is_refused(agent, version):
    caller = Caller(agent.url, "any", version)

    with refused(BAD_VERSION, "1.0 and 0.3"):
        caller.send(plan(say()))
    with pytest.raises(Refusal, match="speaks A2A"):  # 0.3 has no code for it.
        caller.rpc("message/send", message=older_message(plan(say())))
    assert caller.http("GET", "/tasks").status_code == 400


def test_a_context_continues_for_its_own_caller_only(agent, caller):
    first = caller.send(plan(say("a secret")))
    again = caller.send(plan(say("HEARD")), contextId=first["contextId"])
    other = agent.approver.send(plan(say("HEARD")), contextId=first["contextId"])

    assert "a secret" in answer(again)
    assert "a secret" not in answer(other)


def test_a_caller_cannot_reach_another_callers_task(agent, caller, file):
    task, other = caller.send(writing(file)), agent.approver
    hook = {"taskId": task["id"], "url": "http://127.0.0.1/"}

    for method, params in [
        ("GetTask", {"id": task["id"]}),
        ("CancelTask", {"id": task["id"]}),
        ("SubscribeToTask", {"id": task["id"]}),
        ("CreateTaskPushNotificationConfig", hook),
        ("ListTaskPushNotificationConfigs", {"taskId": task["id"]}),
        ("SendMessage", {"message": message("yes", taskId=task["id"])}),
    ]:
        with refused(NOT_FOUND):
            other.rpc(method, **params)
    assert other.rpc("ListTasks", contextId=task["contextId"])["tasks"] == []
    assert not file.exists()


def test_tasks_are_listed_newest_first_in_pages(caller):
    context = uuid.uuid4().hex
    sent = [caller.send(plan(say(f"{n}")), contextId=context) for n in range(3)]

    first = caller.rpc("ListTasks", contextId=context, pageSize=2, historyLength=0)
    rest = caller.rpc(
        "ListTasks", contextId=context, pageToken=first["nextPageToken"], includeArtifacts=True
    )
    since = sent[2]["status"]["timestamp"]

    assert [task["id"] for task in first["tasks"]] == [sent[2]["id"], sent[1]["id"]]
    assert first["totalSize"] == 3
    assert not {"artifacts", "history"} & first["tasks"][0].keys()
    assert (rest["tasks"], rest["nextPageToken"]) == ([sent[0]], "")
    assert caller.rpc("ListTasks", contextId=context, statusTimestampAfter=since)["totalSize"] == 1
    assert caller.rpc("ListTasks", contextId=context, status="TASK_STATE_FAILED")["tasks"] == []
    with refused(BAD_PARAMS, "page token"):
        caller.rpc("ListTasks", pageToken="nonsense")
    with refused(BAD_PARAMS, "not a task state"):
        caller.rpc("ListTasks", status=99)


def test_a_repeated_message_is_the_same_task(agent, caller):
    text, key = plan(say("once")), uuid.uuid4().hex
    first = caller.start(text, messageId=key)

    again = caller.send(text, messageId=key)

    assert (again["id"], answer(again)) == (first["id"], "once")
    assert agent.approver.send(text, messageId=key)["id"] != first["id"]


def test_tasks_of_a_context_run_in_order_while_others_go_on(agent, caller):
    first = caller.start(plan(say("first", hold="order")))
    later = [caller.start(plan(say("HEARD"), n), contextId=first["contextId"]) for n in (2, 3)]
    agent.model.wait_at("order")

    assert answer(caller.send(plan(say("elsewhere")))) == "elsewhere"
    assert [state(caller.get(task)) for task in later] == ["submitted"] * 2
    agent.model.release("order")
    heard = answer(caller.settled(later[1])).splitlines()
    assert [json.loads(line)[1:] for line in heard] == [[], [2], [3]]


def test_a_cancelled_task_makes_no_call_and_its_context_goes_on(agent, caller):
    task = caller.start(plan(COUNT | {"hold": "cancel"}, say()))
    agent.model.wait_at("cancel")

    with caller.stream("SubscribeToTask", id=task["id"]) as stream:
        assert state(next(stream)["task"]) == "working"
        assert state(caller.rpc("CancelTask", id=task["id"])) == "canceled"
        assert [state(each["statusUpdate"]) for each in stream] == ["canceled"]

    assert answer(caller.send(plan(say("next")), contextId=task["contextId"])) == "next"
    with refused(NOT_CANCELABLE):
        caller.rpc("CancelTask", id=task["id"])
    with refused(UNSUPPORTED):
        caller.rpc("SubscribeToTask", id=task["id"])
    with refused(UNSUPPORTED, "waits for no answer"):
        caller.reply(task, "more")


def test_a_failing_model_fails_the_task_with_its_reason(caller):
    task = caller.send(plan({"refuse": "out of memory"}))

    assert state(task) == "failed"
    assert "out of memory" in status_text(task)


@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        ({"parts": [{"text": " "}]}, BAD_PARAMS, "no text"),
        ({"parts": [{"text": "x" * 1_000_001}]}, BAD_PARAMS, "1,000,000 bytes"),
        ({"parts": [{"url": "https://example.com/a.txt"}]}, BAD_CONTENT, "fetches no URL"),
        ({"parts": [{"raw": "AAAA", "mediaType": "image/png"}]}, BAD_CONTENT, "only text"),
        ({"parts": [{"raw": "/w==", "mediaType": "text/plain"}]}, BAD_CONTENT, "UTF-8"),
        ({"parts": [{"data": {"id": 2**60 + 1}}]}, BAD_PARAMS, "loses digits"),
        ({"role": "ROLE_AGENT"}, BAD_PARAMS, "role"),
        ({"contextId": "c" * 257}, BAD_PARAMS, "256"),
        ({"metadata": {"workbench/depth": -1}}, BAD_PARAMS, "count"),
    ],
)
def test_a_message_that_cannot_be_taken_is_refused_with_the_cause(caller, fields, code, words):
    with refused(code, words):
        caller.send("text", **fields)


def test_a_number_that_json_does_not_have_is_refused(caller):
    body = json.dumps({"message": message("", parts=[{"data": [float("nan")]}])})

    refusal = caller.http("POST", "/message:send", content=body)

    assert (refusal.status_code, "NaN" in refusal.text) == (400, True)


def test_data_and_text_files_reach_the_model_exactly(agent, caller):
    file = {"raw": b64encode("é;1".encode()).decode(), "mediaType": "text/csv", "filename": "a.csv"}
    first = caller.send("", parts=[{"data": [say("ok"), {"id": 7, "share": 0.5}]}])
    caller.send("", parts=[file], contextId=first["contextId"])

    heard = answer(caller.send(plan(say("HEARD")), contextId=first["contextId"]))

    assert '{"id":7,"share":0.5}' in heard
    assert "[File a.csv]\né;1" in heard


def test_a_task_from_too_deep_a_delegation_is_rejected(caller):
    assert answer(caller.send(plan(say("ok")), metadata={"workbench/depth": 3})) == "ok"
    assert state(caller.send(plan(say("ok")), metadata={"workbench/depth": 4})) == "rejected"


def test_only_the_operator_releases_a_task_whose_caller_may_not_approve(agent, caller, file):
    task = caller.send(writing(file))
    waiting = approval_id(task)

    still = caller.reply(task, "yes")

    assert "+new" in status_text(task)
    assert approval_id(still) == waiting
    assert f"workbench approve {waiting}" in status_text(still)
    assert waiting in agent.site.run("approvals").stdout
    assert "+new" in agent.site.run("approve", waiting, status=3).stderr
    assert not file.exists()
    with caller.stream("SubscribeToTask", id=task["id"]) as stream:
        next(stream)
        agent.site.run("approve", waiting, "--yes")
        *_, last = stream
    assert state(last["statusUpdate"]) == "completed"
    assert file.read_text() == "new\n"
    assert "No task waits" in agent.site.run("approve", waiting, "--yes", status=1).stderr


def test_the_operator_can_decline(agent, caller, file):
    task = caller.send(writing(file))

    with caller.stream("SubscribeToTask", id=task["id"]) as stream:
        next(stream)
        agent.site.run("reject", approval_id(task))
        told = [status_text(each["statusUpdate"]) for each in stream if "statusUpdate" in each]

    assert [*filter(None, told)] == ["Declined.", "write_file was declined"]
    assert "declined" in answer(caller.get(task))
    assert not file.exists()


def test_any_caller_can_decline_and_say_why(caller, file):
    done = caller.reply(caller.send(writing(file)), "No: wrong folder")

    assert "wrong folder" in answer(done)
    assert not file.exists()
    assert [each["role"] for each in done["history"]] == ["ROLE_USER", "ROLE_AGENT", "ROLE_USER"]


def test_a_yes_counts_once_and_only_if_it_is_plain(agent, file):
    append = call("write_file", path=file.name, content="x", append=True)
    caller, key = agent.approver, uuid.uuid4().hex
    task = caller.send(plan(append, append, say("done")))

    assert "not a plain" in status_text(caller.reply(task, "yes, but in another file"))
    second = caller.reply(task, "Yes.", messageId=key)
    assert approval_id(second) != approval_id(task)
    assert approval_id(caller.reply(task, "Yes.", messageId=key)) == approval_id(second)
    with refused(UNSUPPORTED, "another question"):
        caller.reply(task, "yes", metadata={"workbench/approval_id": approval_id(task)})
    assert file.read_text() == "x"
    assert answer(caller.reply(task, "yes")) == "done"
    assert file.read_text() == "xx"


def test_a_late_yes_to_what_the_operator_answered_does_not_allow_the_next_call(agent, file):
    append = call("write_file", path=file.name, content="x", append=True)
    caller = agent.approver
    task = caller.send(plan(append, append, say("done")))
    agent.site.run("approve", approval_id(task), "--yes")
    caller.settled(task)

    assert "operator answered" in status_text(caller.reply(task, "yes"))
    assert file.read_text() == "x"
    assert answer(caller.reply(task, "yes")) == "done"


@pytest.mark.parametrize("way", ["did not wait", "hung up"])
def test_a_bare_yes_is_not_taken_for_a_question_that_was_never_delivered(agent, file, way):
    append = call("write_file", path=file.name, content="x", append=True)
    caller, log = agent.approver, agent.site.home / "state" / "server.log"
    task = caller.send(plan(append, append | {"hold": way}, say("done")))
    if way == "did not wait":
        caller.start("yes", taskId=task["id"])
    else:
        body = {"message": message("yes", taskId=task["id"])}
        with pytest.raises(httpx2.ReadTimeout):
            caller.http("POST", "/message:send", json=body, timeout=0.3)
    agent.model.release(way)
    until(lambda: log.read_text().count(f"task={task['id']} caller=approver outcome=waits") == 2)

    again = caller.reply(task, "yes")

    assert "had not been sent this question" in status_text(again)
    assert file.read_text() == "x"
    assert answer(caller.reply(task, "yes")) == "done"


def test_a_task_undoes_anothers_change_only_if_its_own_caller_may_approve(agent, caller, file):
    made = agent.approver.reply(agent.approver.send(writing(file)), "yes")
    undo = call("undo_change", change_id=json.loads(answer(made))["change_id"])

    assert "only its own changes" in answer(caller.send(plan(undo, say())))


def test_a_new_task_in_the_context_withdraws_an_open_question(agent, caller, file):
    task = caller.send(writing(file))

    assert answer(caller.send(plan(say("next")), contextId=task["contextId"])) == "next"

    assert state(caller.get(task)) == "canceled"
    assert not file.exists()


def test_a_post_that_the_user_refuses_leaves_no_draft(agent, caller):
    posts = len(agent.github.writes)
    task = caller.send(plan(call("create_issue", title="Unwanted"), say()))

    assert "user declined" in answer(caller.settled(caller.reply(task, "no")))

    assert "Unwanted" not in agent.site.run("approvals").stdout
    assert len(agent.github.writes) == posts


def test_a_post_is_made_once_approved_and_names_who_asked_and_who_agreed(agent, caller):
    task = caller.send(plan(call("create_issue", title="From a task"), say()))
    assert not agent.github.writes

    agent.site.run("approve", approval_id(task), "--yes")

    assert json.loads(answer(caller.settled(task)))["issue"]["title"] == "From a task"
    assert len(agent.github.writes) == 1
    line = next(line for line in agent.site.run("changes").stdout.splitlines() if "issue" in line)
    entry = agent.site.run("changes", line.split()[0]).stdout
    assert "WORKBENCH_TOKEN" in entry
    assert "with `workbench approve`" in entry


def test_a_change_names_its_caller(agent, file):
    agent.approver.reply(agent.approver.send(writing(file)), "yes")

    listed = answer(agent.caller.send(plan(call("list_changes", path=file.name), say())))

    assert [change["caller"] for change in json.loads(listed)["changes"]] == ["approver"]


def test_an_answer_says_that_untrusted_text_was_read_in_its_context(caller):
    first = caller.send(plan(call("list_issues"), say()))
    later = caller.send(plan(say("later")), contextId=first["contextId"])

    for task in (first, later):
        assert task["artifacts"][0]["metadata"] == {"workbench/untrusted": True}


def test_a_task_has_only_its_tokens_tools_and_stops_when_that_is_revoked(agent, file):
    narrow = Caller(agent.url, agent.site.token("narrow", "--toolsets=sql", "--read-only"))

    assert "no tool 'write_file'" in answer(narrow.send(writing(file)))
    narrow.start(plan(COUNT | {"hold": "revoked"}, say(hold="went on")))
    agent.model.wait_at("revoked")
    agent.site.run("token", "revoke", "narrow")
    agent.model.release("revoked")

    log = agent.site.home / "state" / "server.log"
    until(lambda: "caller=narrow outcome=failed" in log.read_text())
    assert not agent.model.has_reached("went on")


def test_a_revoked_token_hears_no_more_by_stream_or_webhook(agent, file):
    leaver, heard = Caller(agent.url, agent.site.token("leaver")), []
    waiting = leaver.send(writing(file))

    with (
        loopback(lambda request: (200, heard.append(request.body))) as url,
        leaver.stream("SubscribeToTask", id=waiting["id"]) as stream,
    ):
        next(stream)
        pushed = {"returnImmediately": True, "taskPushNotificationConfig": {"url": url}}
        leaver.send(plan(say("a secret", hold="leaving")), pushed)
        agent.model.wait_at("leaving")
        agent.site.run("token", "revoke", "leaver")
        agent.model.release("leaving")

        with refused(BAD_REQUEST, "revoked"):
            next(stream)
        until(lambda: heard and b"TASK_STATE_FAILED" in heard[-1])

    assert b"a secret" not in b"".join(heard)


def test_webhooks_without_ids_are_told_apart_by_their_urls(caller):
    task = caller.send(plan(say("ended")))

    with loopback(lambda request: (200, {})) as url:
        for path in "aba":
            caller.rpc("CreateTaskPushNotificationConfig", taskId=task["id"], url=f"{url}/{path}")
        configs = caller.rpc("ListTaskPushNotificationConfigs", taskId=task["id"])["configs"]
        for config in configs:
            caller.rpc("DeleteTaskPushNotificationConfig", taskId=task["id"], id=config["id"])

    assert sorted(config["url"] for config in configs) == [f"{url}/a", f"{url}/b"]


def test_a_webhook_that_is_deleted_is_not_sent_what_it_had_missed(caller):
    received, turns = [], threading.Semaphore(0)

    def hook(request):
        received.append(request.path)
        if request.path == "/deleted":
            turns.acquire(timeout=5)
        return (503 if len(received) == 1 else 200), {}

    with loopback(hook) as url:
        config = {"id": "first", "url": f"{url}/deleted"}
        task = caller.send(plan(say("ended")), {"taskPushNotificationConfig": config})
        turns.release()
        until(lambda: len(received) == 2)  # The second try has every event in hand.
        caller.rpc("DeleteTaskPushNotificationConfig", taskId=task["id"], id="first")
        turns.release(3)
        caller.send(plan(say("later")), {"taskPushNotificationConfig": {"url": f"{url}/kept"}})
        until(lambda: received.count("/kept") == 4)

    assert received.count("/deleted") == 2


def test_a_webhook_gets_every_event_in_order_even_after_a_failure(caller):
    received, statuses = [], [503]

    def hook(request):
        if statuses:
            return statuses.pop(), {}
        received.append((request.headers, json.loads(request.body)))
        return 200, {}

    with loopback(hook) as url:
        login = {"scheme": "Bearer", "credentials": "secret"}
        config = {"url": f"{url}/hook", "token": "mine", "authentication": login}
        task = caller.send(plan(say("pushed")), {"taskPushNotificationConfig": config})
        until(lambda: len(received) == 4)

    [submitted, working, artifact, completed] = [body for _, body in received]
    states = [state(each["statusUpdate"]) for each in (submitted, working, completed)]
    assert states == ["submitted", "working", "completed"]
    assert artifact["artifactUpdate"]["artifact"] == task["artifacts"][0]
    assert received[0][0]["X-A2A-Notification-Token"] == "mine"
    assert received[0][0]["Authorization"] == "Bearer secret"


def test_a_webhook_of_0_3_gets_the_task_and_can_be_managed(agent, caller):
    task, received = caller.send(plan(say("ended"))), []
    older = Caller(agent.url, "any", version=None)

    with loopback(lambda request: (200, received.append(json.loads(request.body)))) as url:
        config = {"id": "first", "url": url}
        older.rpc(
            "tasks/pushNotificationConfig/set", taskId=task["id"], pushNotificationConfig=config
        )
        [body] = until(lambda: received)

    assert (body["kind"], body["status"]["state"]) == ("task", "completed")
    this = {"taskId": task["id"], "id": "first"}
    assert caller.rpc("GetTaskPushNotificationConfig", **this) == this | {"url": url}
    caller.rpc("DeleteTaskPushNotificationConfig", **this)
    assert caller.rpc("ListTaskPushNotificationConfigs", taskId=task["id"]) == {}


def test_a_task_waits_for_a_rate_limit_and_says_so(caller):
    sent = message(plan(say("Here.", limits=1)))
    with caller.stream("SendStreamingMessage", message=sent) as events:
        told = json.dumps(list(events))
    assert ("Waiting 1 s" in told, "Here." in told, "COMPLETED" in told) == (True, True, True)


def test_a_task_has_the_operators_standing_instructions(agent, caller):
    (file := agent.site.home / "AGENTS.md").write_text("Give figures in euros.")
    assert answer(caller.send(plan(say("Yes.")))) == "Yes."
    file.unlink()
    assert agent.model.seen[-1].system.endswith("Give figures in euros.")
