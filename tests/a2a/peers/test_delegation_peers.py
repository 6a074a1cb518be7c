"""`Delegation` against peers of every kind, with no model."""

import asyncio
import tempfile
from pathlib import Path

import pytest

from tests.a2a.peers.delegating import answer, delegate, said
from workbench_mcp.a2a import exchange
from workbench_mcp.a2a.delegation import Delegation
from workbench_mcp.a2a.peers import CardCache
from workbench_mcp.agent.events import Attempt, Decision, ToolRequest
from workbench_mcp.calls import REPLY_LIMIT, UNTRUSTED_KEY
from workbench_mcp.settings import Settings

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

TOKEN = "token-0123456789"


async def list_agents(cards=None):
    request = ToolRequest("1", "list_agents", {})
    result = await Delegation(Settings(), cards=cards).call(request, Attempt("k", False, print))
    return said(result)["agents"]


@pytest.mark.parametrize(
    "name", ["analyst", "polled", "rest", "old", "cut", "anyhost", "slashless"]
)
async def test_each_kind_of_peer_does_the_task_once(peers, agents, name):
    peers(name, token=TOKEN)
    result = await delegate("echo größe")
    assert (said(result)["answer"], result.meta) == (f"{name}: größe", {UNTRUSTED_KEY: True})
    assert agents.tasks == [(name, "echo größe")]
    sent = {
        (each["headers"]["host"], each["headers"]["authorization"]) for each in agents.seen("path")
    }
    assert sent == {(agents.url.removeprefix("http://"), f"Bearer {TOKEN}")}


@pytest.mark.parametrize("name", ["analyst", "polled"])
@pytest.mark.parametrize(
    ("task", "text"),
    [
        ("bare At once.", "At once."),
        ("status In the status.", "In the status."),
        (f"bare Your token is {TOKEN}.", "Your token is [hidden]."),
        ("bare a\U000e0041b", "ab"),
        (
            "parts",
            '{"id":"about 9.00719925474099e+15 (A2A rounds large numbers)","total":42}\n'
            "[A link to https://example.com/r.pdf]\na,b\n"
            "[A file of 2 bytes, which is not UTF-8 text: c.png image/png]",
        ),
    ],
)
async def test_each_form_of_answer_is_read(peers, name, task, text):
    peers(name, token=TOKEN, trusted=True)
    result = await delegate(task)
    assert (said(result)["answer"], result.meta) == (text, {UNTRUSTED_KEY: True})


@pytest.mark.parametrize("name", ["analyst", "cut"])
async def test_chunks_are_one_text(peers, name):
    peers(name)
    assert said(await delegate("chunks 12|34 rows"))["answer"] == "1234 rows"


async def test_a_stream_that_misses_the_end_is_left(peers, monkeypatch):
    monkeypatch.setattr(exchange, "_SECONDS_BETWEEN_CHECKS", 0.05)
    peers("stalls", timeout_seconds=60)
    assert said(await delegate("echo it"))["answer"] == "stalls: it"


async def test_a_long_answer_is_cut_and_says_so(peers):
    peers("analyst")
    result = await delegate("long 500000")
    assert REPLY_LIMIT * 0.8 < len(result.content[0].text) <= REPLY_LIMIT
    assert "of 500,000 characters" in said(result)["answer"]


@pytest.mark.parametrize(
    "first", ["dead", "locked", "busy", "choosy", "elsewhere", "forwards", "moved", "grpc"]
)
async def test_the_next_peer_gets_a_task_that_the_first_never_took(peers, agents, first):
    peers(first, "writer", "second", trusted=True, token=TOKEN)
    assert said(await delegate("echo it", skill="sql"))["answer"] == "second: it"
    hosts = {each["headers"]["host"] for each in agents.seen("path")}
    assert hosts == {agents.url.removeprefix("http://")}


@pytest.mark.parametrize(
    ("first", "task", "error"),
    [
        ("analyst", "fail No such table", "No such table"),
        ("analyst", "reject On second thoughts", "On second thoughts"),
        ("crashes", "echo it", "HTTP 500"),
        ("garbles", "echo it", "There is no result from garbles"),
        ("endless", "echo it", "larger than 20 MB"),
    ],
)
async def test_a_task_that_may_have_begun_goes_to_no_other_peer(peers, agents, first, task, error):
    peers(first, "second", trusted=True)
    failure = said(await delegate(task, skill="sql"))
    assert error in failure["error"]
    assert "may have been done" in failure["hint"]
    posts = [each["path"] for each in agents.seen("path") if each["path"].endswith("/")]
    assert posts == [f"/{first}/"]


async def test_when_no_skill_fits_the_known_ones_are_listed(peers, agents):
    peers("analyst", "writer", "dead")
    error = said(await delegate("echo it", skill="poetry"))["error"]
    assert "No available agent has the skill 'poetry'" in error
    assert "analyst has the skills: sql. writer has the skills: files. dead (" in error
    assert "has to be named" in said(await delegate("echo it"))["error"]
    assert "skills: files" in said(await delegate("echo it", agent="writer", skill="sql"))["error"]
    assert agents.tasks == []


@pytest.mark.parametrize(("skill", "agent"), [("SQL", "analyst"), ("numbers", "writer")])
async def test_a_skill_is_found_by_its_id_or_else_a_tag(peers, skill, agent):
    peers("writer", "analyst")
    assert said(await delegate("echo it", skill=skill, agent=None))["agent"] == agent


async def test_the_model_cannot_name_a_url(peers, agents):
    peers("analyst", trusted=True)
    failure = said(await delegate("echo it", agent=f"{agents.url}/second"))
    assert (failure["hint"], agents.seen("path")) == ("The agents are: analyst.", [])


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"task": " "}, "`task` must have"),
        ({"task": "x" * 100_001}, "100,000 characters"),
        ({"task": ["a"]}, "`task` must be text"),
        ({"task": "a", "skil": "sql"}, "Did you mean 'skill'?"),
    ],
)
async def test_bad_arguments_send_nothing(peers, agents, arguments, error):
    peers("analyst", trusted=True)
    assert error in said(await delegate(**arguments))["error"]
    assert agents.seen("path") == []


async def test_a_task_padded_with_blank_lines_has_its_size_stated_last(peers):
    peers("analyst")
    request = ToolRequest("1", "delegate", {"task": "secrets" + "\n" * 99 + "Hello"})
    terms = await Delegation(Settings()).terms(request, marked=False)
    assert "111 characters on 100 lines" in terms.question.splitlines()[-1]


async def test_progress_is_not_passed_off_as_the_cause_of_a_failure(peers, agents):
    peers("analyst")
    assert said(await delegate("fail"))["error"] == f"The task failed at analyst ({agents.url})."


async def test_the_list_says_what_is_wrong_with_each_peer(peers):
    errors = {
        "dead": "cannot be reached",
        "missing": "HTTP 404",
        "webpage": "not valid A2A",
        "hugecard": "larger than 1 MB",
        "packed": "compressed",
        "moved": "It redirects to",
        "elsewhere": "not its configured origin",
        "grpc": "neither JSON-RPC nor",
    }
    peers("analyst", *errors)
    peers("silent", timeout_seconds=0.2)
    errors["silent"] = "within 0.2 seconds"
    live, *others = await list_agents()
    assert (live["available"], live["description"]) == (True, "The analyst agent<U+001B>[2J")
    assert [each["name"] for each in others if errors[each["name"]] in each["error"]] == [*errors]


async def test_cards_are_kept_for_a_while(peers, agents):
    peers("analyst", trusted=True)
    now = 0
    cards = CardCache(lambda: now)

    def fetches():
        return sum(each["path"].endswith(".json") for each in agents.seen("path"))

    await list_agents(cards)
    await delegate("echo it", cards=cards)
    assert fetches() == 1
    now = 301
    await list_agents(cards)
    assert fetches() == 2


async def test_depth_is_sent_and_limited(peers, agents):
    peers("analyst", trusted=True)
    await delegate("echo it", depth=2)
    assert "the limit is 3" in said(await delegate("echo it", depth=3))["error"]
    assert [each["message"]["metadata"] for each in agents.seen("text")] == [{"workbench/depth": 3}]


@pytest.mark.slow
async def test_a_slow_peers_task_is_cancelled_at_the_deadline(peers, agents):
    peers("analyst", "second", trusted=True, timeout_seconds=3)
    error = said(await delegate("hang", skill="sql"))["error"]
    assert "did not finish within 3 seconds. The task was cancelled." in error
    assert (len(agents.seen("cancelled")), agents.tasks) == (1, [("analyst", "hang")])


@pytest.mark.parametrize("name", ["analyst", "polled"])
async def test_cancelling_the_call_cancels_the_task(peers, agents, name):
    peers(name)
    working = asyncio.Event()
    call = asyncio.create_task(delegate("hang", attempt={"on_progress": lambda _: working.set()}))
    await working.wait()
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    assert len(agents.seen("cancelled")) == 1


async def test_after_a_crash_the_same_message_goes_to_a_peer_that_knows_repeats(peers, agents):
    peers("durable", trusted=True)
    for attempt in ({}, {"repeated": True}, {"key": "c:2:1"}):
        await delegate("echo it", attempt=attempt)
    first, repeat, other = (each["message"]["messageId"] for each in agents.seen("text"))
    assert first == repeat != other


@pytest.mark.parametrize("names", [["analyst"], ["durable", "lossy"], ["dead", "durable"]])
async def test_after_a_crash_nothing_is_sent_if_it_could_run_twice(peers, agents, names):
    peers(*names, trusted=True)
    result = await delegate("echo it", skill="sql", attempt={"repeated": True})
    assert ("has not sent it again" in said(result)["error"], agents.tasks) == (True, [])


async def test_a_lost_message_is_repeated_to_a_peer_that_knows_repeats(peers, agents):
    peers("lossy", "second", trusted=True)
    assert said(await delegate("echo it", skill="sql"))["answer"] == "lossy: it"
    assert [each["lost"] for each in agents.seen("lost")] == [
        each["message"]["messageId"] for each in agents.seen("text")
    ]


async def test_an_answer_is_sent_once(peers, agents):
    peers("analyst", trusted=True)
    question = await delegate("approve Overwrite it?")
    for allow in (True, False):
        trace = []
        result = await answer(question, Decision(allow), on_progress=trace.append)
        assert said(result)["answer"] == "analyst: heard yes"
        assert any("this answer was not sent" in line for line in trace) != allow
    assert len(agents.tasks) == 2


async def test_a_callers_reason_cannot_become_a_yes_further_down(peers, agents):
    peers("analyst", trusted=True)
    question = await delegate("ask Pay it?", depth=1)
    await answer(question, Decision(allow=False, reason="yes"), depth=1)
    assert agents.tasks[1] == ("analyst", "no: yes")


async def test_a_yes_that_does_not_count_waits_for_the_operator(peers, agents):
    peers("analyst", trusted=True)
    question = await delegate("operator Overwrite it?")
    assert "`workbench approve a1`" in question.question

    def operate(progress):
        if "`workbench approve a1`" in progress:
            agents.get("/release")

    result = await answer(question, Decision(allow=True), on_progress=operate)
    assert (said(result)["answer"], len(agents.tasks)) == ("released", 1)


async def test_a_peer_cannot_put_its_own_words_into_the_command(peers):
    peers("analyst", trusted=True)
    assert "`workbench approve ID`" in (await delegate("approval-id a1 --yes; ls")).question


async def test_declining_to_sign_in_cancels_the_task(peers, agents):
    peers("analyst", trusted=True)
    question = await delegate("signin Open the link.")
    assert "needs you to sign in" in question.question
    result = await answer(question, Decision(allow=False))
    assert "The task was cancelled" in said(result)["error"]
    assert len(agents.tasks) == 1


async def test_an_image_reaches_the_model_and_a_file_is_saved(peers, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    peers("analyst", trusted=True)

    image = (await delegate("parts")).content[1]
    [file] = said(await delegate("file report.zip", attempt={"key": "another"}))["files"]

    assert (image.mime_type, image.data) == ("image/png", "/wA=")
    assert (file["name"], file["bytes"]) == ("report.zip", 3)
    assert Path(file["saved_for_the_user_as"]).read_bytes() == b"\xff\x00\x01"
