"""Hands tasks to peers: the agent's tools `list_agents` and `delegate`."""

import asyncio
import base64
import json
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from a2a.types import AgentCard, Message, Part, Role
from mcp_types import (
    BlobResourceContents,
    CallToolResult,
    ContentBlock,
    EmbeddedResource,
    ImageContent,
    TextContent,
    Tool,
)

from workbench_mcp.a2a.exchange import Exchange, PeerRequest, TaskView
from workbench_mcp.a2a.peers import (
    CardCache,
    CardOrFailure,
    NotTaken,
    Peer,
    PeerFailure,
    capable,
    configured_peers,
    known_skills,
    knows_repeats,
    outline,
)
from workbench_mcp.a2a.received import ReceivedFile
from workbench_mcp.a2a.wire import APPROVAL_ID_KEY, DEPTH_KEY, FILE_NAME_KEY, NO, YES
from workbench_mcp.agent.events import (
    Attempt,
    Decision,
    FollowUp,
    Terms,
    ToolRequest,
    declined,
    failed,
)
from workbench_mcp.calls import IMAGE_LIMIT, IMAGE_TYPES, PAGE_LIMIT, UNTRUSTED_KEY
from workbench_mcp.errors import ToolFailure, suggestion
from workbench_mcp.settings import Settings
from workbench_mcp.text import (
    compact_json,
    encodable,
    fitting_start,
    json_size,
    revealed,
    size_if_long,
    stripped,
)

TASK_LIMIT = 100_000

FILES_LIMIT = 20

_REQUEST_LIMIT = 200_000
_MAY_HAVE_RUN = "Some of the work may have been done. Check before sending it again, to any agent."

_LIST_AGENTS = Tool(
    name="list_agents",
    description="List the other agents that can take a task, with their skills.",
    input_schema={"type": "object", "properties": {}, "additionalProperties": False},
)
_ARGUMENTS = {
    "task": "What to do, in full. The agent sees nothing else of this conversation.",
    "skill": "A skill's id, from list_agents. The first agent that has it gets the task.",
    "agent": "An agent's name, to choose it yourself.",
}


# What the person is asked, and how their answer is put to a peer.


def about_sending(peer: Peer, task: str) -> str:
    question = f"Send this task to the agent {peer.label}:\n\n{revealed(task)}"
    if not (size := size_if_long(task)):
        return question
    return f"{question}\n\n(End of {size} for {peer.name}. Scroll to read them all.)"


def about_request(peer: Peer, request: PeerRequest, *, takes_words: bool) -> str:
    """The peer's lines are marked, so that none can pass for ours."""
    lines = revealed(peer.without_token(request.text) or "(It does not say what.)").split("\n")
    if request.is_sign_in:
        wants, way_on = "needs you to sign in", "Yes waits for that. No cancels the task."
    elif request.is_for_operator:
        wants = "needs approval"
        way_on = (
            "Your token may not approve there. Its operator can, with "
            f"`{request.command}`, and the task then goes on by itself. "
            "Yes waits for that. No declines it."
        )
    elif takes_words:
        wants, way_on = "asks", "Answer yes or no. Anything else is sent to it as you type it."
    else:
        wants, way_on = "needs approval", ""
    quoted = "\n".join(f"> {line}" for line in lines)
    return f"The agent {peer.label} {wants}:\n\n{quoted}\n\n{way_on}".rstrip()


def answer_text(decision: Decision, *, takes_words: bool) -> str:
    if decision.allow:
        return YES
    if not decision.reason:
        return NO
    return decision.reason if takes_words else f"{NO}: {decision.reason}"


@dataclass(frozen=True)
class Assignment:
    task: str
    skill: str | None = None
    agent: str | None = None

    @property
    def text(self) -> str:
        return encodable(self.task)


@dataclass(frozen=True)
class PeerAnswer:
    peer: Peer
    task_id: str
    answer: str
    files: Sequence[ReceivedFile]
    queries: Sequence[str]
    """Rows, in JSON."""


class DelegationFailure(ToolFailure):
    """`untrusted`: the text may hold words of a peer's that set the mark."""

    def __init__(self, message: str, hint: str, *, untrusted: bool = False) -> None:
        super().__init__(message, hint)
        self.untrusted = untrusted


class Declined(DelegationFailure):
    """The person said no."""


class Delegator:
    """Takes a task to the first peer that will have it, and the peer's questions to the person.

    `by_hand`: the person wrote the task and chose where it goes, so sending does not ask.
    """

    def __init__(
        self,
        peers: Mapping[str, Peer],
        cards: CardCache,
        *,
        depth: int = 0,
        by_hand: bool = False,
        handover: asyncio.Event | None = None,
    ) -> None:
        self._peers = peers
        self._cards = cards
        self._depth = depth
        self._by_hand = by_hand
        self._handover = handover or asyncio.Event()

    async def question(self, assignment: Assignment, *, marked: bool) -> str | None:
        """What to ask before it is sent, if anything. Reads cards, and sends nothing."""
        first = next(iter(_candidates(assignment, await self._cards_for(assignment))))
        return self._question(first, assignment, marked)

    async def run(self, assignment: Assignment, attempt: Attempt) -> PeerAnswer | FollowUp:
        state: dict[str, Any] = {}
        approved = attempt.approved
        if attempt.answered:
            follow_up, decision = attempt.answered
            if "task_id" in follow_up.state:
                return await self._answer(follow_up.state, decision, attempt)
            state, approved = follow_up.state, follow_up.state["question"]
            if not decision.allow:
                raise Declined(
                    f"The user declined to send the task to {state['peer']}.{decision.quoted}",
                    "No agent has taken it. Do not try again unless they ask.",
                )
        refusals: dict[str, str] = dict(state.get("refusals", {}))
        cards = await self._cards_for(assignment)
        # A yes is to one peer. Cards may have changed since, and put another first.
        allowed = [
            peer
            for peer in cards
            if self._question(peer, assignment, attempt.marked) in {None, approved}
            and peer.name not in refusals
        ]
        if attempt.repeated:
            return await self._repeat(assignment, attempt, {peer: cards[peer] for peer in allowed})
        candidates = _candidates(assignment, cards)
        named = [p for p in candidates if about_sending(p, assignment.text) == approved]
        for peer in dict.fromkeys([*named, *candidates]):
            if peer.name in refusals:
                continue
            if peer not in allowed:
                question = about_sending(peer, assignment.text)
                return FollowUp(
                    "\n\n".join([*refusals.values(), question]),
                    {"peer": peer.name, "question": question, "refusals": refusals},
                )
            try:
                return await self._send(peer, candidates[peer], assignment, attempt)
            except NotTaken as refusal:
                self._cards.forget(peer)
                refusals[peer.name] = f"{peer.label} did not take the task. {refusal}"
                attempt.on_progress(refusals[peer.name])
        raise DelegationFailure(
            " ".join(refusals.values()),
            "Nothing was done.",
            untrusted=bool(refusals),
        )

    async def abandon(self, state: Mapping[str, Any]) -> str:
        """Cancels the task that a `FollowUp` came from. Returns a sentence on how that went."""
        try:
            exchange = await self._rejoin(state, lambda _: None)
        except PeerFailure:
            return "The task could not be cancelled, and still waits."
        return await exchange.cancel(state["task_id"])

    def _question(self, peer: Peer, assignment: Assignment, marked: bool) -> str | None:
        is_free = self._by_hand or (peer.settings.trusted and not marked)
        return None if is_free else about_sending(peer, assignment.text)

    async def _cards_for(self, assignment: Assignment) -> dict[Peer, CardOrFailure]:
        if assignment.agent is None:
            return await self._cards.of(self._peers.values())
        return await self._cards.of([self._peer(assignment.agent)])

    def _peer(self, name: str) -> Peer:
        if name not in self._peers:
            raise DelegationFailure(
                f"No agent called {name[:200]!r} is configured.",
                f"The agents are: {', '.join(self._peers)}.",
            )
        return self._peers[name]

    async def _repeat(
        self, assignment: Assignment, attempt: Attempt, allowed: Mapping[Peer, CardOrFailure]
    ) -> PeerAnswer | FollowUp:
        """After a crash: only if just one peer can have had it, and that one will know it."""
        able = capable(allowed, assignment.skill)
        silent = [peer for peer, found in allowed.items() if isinstance(found, PeerFailure)]
        if len(able) == 1 and not silent and knows_repeats(*able.values()):
            try:
                return await self._send(*able.popitem(), assignment, attempt)
            except NotTaken:
                pass
        raise DelegationFailure(
            "Workbench stopped while it delegated this task, and has not sent it again.",
            _MAY_HAVE_RUN,
        )

    async def _send(
        self, peer: Peer, card: AgentCard, assignment: Assignment, attempt: Attempt
    ) -> PeerAnswer | FollowUp:
        exchange = Exchange(peer, card, attempt.on_progress, self._handover)
        try:
            await exchange.begin(self._message(assignment.text, attempt.key))
        except NotTaken:
            raise
        except PeerFailure as failure:
            raise _lost(peer, failure) from None
        return self._outcome(peer, exchange.task)

    async def _answer(
        self, state: Mapping[str, Any], decision: Decision, attempt: Attempt
    ) -> PeerAnswer | FollowUp:
        peer, request = self._peer(state["peer"]), PeerRequest(**state["request"])
        if request.is_sign_in and not decision.allow:
            raise Declined(f"Signing in was declined. {await self.abandon(state)}", _MAY_HAVE_RUN)
        text = answer_text(decision, takes_words=self._takes_words(request))
        answer = self._message(text, f"{attempt.key}:{request.id}")
        answer.task_id, answer.context_id = state["task_id"], state["context_id"]
        if request.approval_id:
            answer.metadata[APPROVAL_ID_KEY] = request.approval_id
        only_waits = decision.allow and (request.is_for_operator or request.is_sign_in)
        try:
            exchange = await self._rejoin(state, attempt.on_progress)
            await exchange.resume(answer.task_id, request.id, None if only_waits else answer)
        except PeerFailure as failure:
            raise _lost(peer, failure) from None
        return self._outcome(peer, exchange.task)

    async def _rejoin(
        self, state: Mapping[str, Any], on_progress: Callable[[str], None]
    ) -> Exchange:
        peer = self._peer(state["peer"])
        if peer.address != state["address"]:
            raise PeerFailure("Its `url` has changed since it asked, so it got no answer.")
        card = (await self._cards.of([peer]))[peer]
        if isinstance(card, PeerFailure):
            raise PeerFailure(f"{card} It did not get the answer.")
        return Exchange(peer, card, on_progress, self._handover)

    def _takes_words(self, request: PeerRequest) -> bool:
        """Deeper down, a reason is from a caller, whose "no: yes" must not become a yes."""
        return self._depth == 0 and not request.approval_id

    def _message(self, text: str, key: str) -> Message:
        return Message(
            message_id=str(uuid.uuid5(uuid.NAMESPACE_URL, key)),
            role=Role.ROLE_USER,
            parts=[Part(text=text)],
            metadata={DEPTH_KEY: self._depth + 1},
        )

    def _outcome(self, peer: Peer, task: TaskView) -> PeerAnswer | FollowUp:
        if request := task.request:
            if len(request.text) > _REQUEST_LIMIT:
                why = f"It asks a question of over {_REQUEST_LIMIT:,} characters, left unanswered."
                raise _lost(peer, PeerFailure(why))
            return FollowUp(
                about_request(peer, request, takes_words=self._takes_words(request)),
                {
                    "peer": peer.name,
                    "address": peer.address,
                    "task_id": task.id,
                    "context_id": task.context_id,
                    "request": asdict(request),
                },
            )
        answer = peer.without_token(task.answer)
        if task.end == "completed":
            queries = [*map(peer.without_token, task.queries)]
            return PeerAnswer(peer, task.id, answer, task.files, queries)
        ended = "failed" if task.end == "failed" else f"was {task.end}"
        raise DelegationFailure(
            f"The task {ended} at {peer.label}. {answer}".rstrip(),
            _MAY_HAVE_RUN,
            untrusted=True,
        )


def _candidates(
    assignment: Assignment, cards: Mapping[Peer, CardOrFailure]
) -> dict[Peer, AgentCard]:
    if assignment.skill is None and len(cards) > 1:
        why = "There are several agents, so a skill or an agent has to be named."
    elif found := capable(cards, assignment.skill):
        return found
    elif assignment.skill is None:
        why = "The task was not sent."
    else:
        why = f"No available agent has the skill {assignment.skill[:200]!r}."
    raise DelegationFailure(
        f"{why} {known_skills(cards)}",
        "Nothing was sent.",
        untrusted=not all(peer.settings.trusted for peer in cards),
    )


def _lost(peer: Peer, failure: PeerFailure) -> DelegationFailure:
    return DelegationFailure(
        f"There is no result from {peer.label}. {failure}",
        _MAY_HAVE_RUN,
        untrusted=True,
    )


class Delegation:
    """An `OutsideTools`. It holds no connection between calls.

    `depth` is the number of delegations that led to this conversation. `handover` is set before a
    call is cancelled only so that another process can carry it on. A peer's files are saved for
    the person, or with `passes_files_on` are put in the result, for a task to send to its caller.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        depth: int = 0,
        cards: CardCache | None = None,
        handover: asyncio.Event | None = None,
        passes_files_on: bool = False,
    ) -> None:
        self._passes_files_on = passes_files_on
        self._peers = configured_peers(settings)
        self._cards = cards or CardCache()
        self._delegator = Delegator(self._peers, self._cards, depth=depth, handover=handover)
        self._depth, self._max_depth = depth, settings.a2a.max_depth
        # Nothing from a card goes in here, where the model would read it without the mark.
        delegate = Tool(
            name="delegate",
            description=(
                "Hand a task to another agent, which has tools and data of its own, and wait for "
                f"its answer. The agents are: {', '.join(self._peers)}."
            ),
            input_schema={
                "type": "object",
                "properties": {
                    name: {"type": "string", "description": text}
                    for name, text in _ARGUMENTS.items()
                },
                "required": ["task"],
                "additionalProperties": False,
            },
        )
        self._tools = {tool.name: tool for tool in (_LIST_AGENTS, delegate) if self._peers}

    @property
    def tools(self) -> Mapping[str, Tool]:
        return self._tools

    async def open(self) -> list[str]:
        return []

    async def close(self) -> None:
        pass

    async def terms(self, request: ToolRequest, *, marked: bool) -> Terms | CallToolResult:
        if request.name == _LIST_AGENTS.name:
            return Terms(None, reads_only=True)
        try:
            return Terms(await self._delegator.question(self._assignment(request), marked=marked))
        except DelegationFailure as failure:
            return _failure(failure)

    async def call(self, request: ToolRequest, attempt: Attempt) -> CallToolResult | FollowUp:
        if request.name == _LIST_AGENTS.name:
            return await self._list_agents()
        try:
            outcome = await self._delegator.run(self._assignment(request), attempt)
        except DelegationFailure as failure:
            return _failure(failure)
        if isinstance(outcome, FollowUp):
            return outcome
        return await asyncio.to_thread(_success, outcome, self._passes_files_on)

    async def _list_agents(self) -> CallToolResult:
        share = PAGE_LIMIT // len(self._peers)
        agents = []
        for peer, found in (await self._cards.of(self._peers.values())).items():
            agent: dict[str, Any] = {"name": peer.name, "available": isinstance(found, AgentCard)}
            agent |= outline(peer, found) if isinstance(found, AgentCard) else {"error": str(found)}
            while agent.get("skills") and json_size(agent) > share:
                agent["skills"].pop()
                agent["more_skills"] = agent.get("more_skills", 0) + 1
            agents.append(agent)
        untrusted = not all(peer.settings.trusted for peer in self._peers.values())
        return _reply({"agents": agents}, untrusted)

    def _assignment(self, request: ToolRequest) -> Assignment:
        if self._depth >= self._max_depth:
            raise DelegationFailure(
                f"This task has already been delegated {self._depth} deep, and the limit is "
                f"{self._max_depth}, so nothing was sent.",
                "Do it with your own tools, or say what you cannot do.",
            )
        given = {key: value for key, value in request.arguments.items() if value not in (None, "")}
        again = "Nothing was sent. Mend the call, and send it again."
        for key, value in given.items():
            if key not in _ARGUMENTS:
                guess = suggestion(key, _ARGUMENTS)
                raise DelegationFailure(f"There is no argument {key[:200]!r}.{guess}", again)
            if not isinstance(value, str):
                raise DelegationFailure(f"`{key}` must be text.", again)
        if not 0 < len(given.get("task", "").strip()) <= TASK_LIMIT:
            raise DelegationFailure(f"`task` must have from 1 to {TASK_LIMIT:,} characters.", again)
        return Assignment(**given)


def _success(done: PeerAnswer, passes_files_on: bool) -> CallToolResult:
    fields: dict[str, Any] = {"agent": done.peer.name, "answer": ""}
    fields |= {"task_id": done.peer.quoted(done.task_id)} if done.task_id else {}
    blocks: list[ContentBlock] = []
    for file in done.files[:FILES_LIMIT]:
        about: dict[str, Any] = {"name": file.safe_name, "bytes": len(file.data)}
        data = base64.b64encode(file.data).decode()
        if file.media_type in IMAGE_TYPES and len(data) <= IMAGE_LIMIT:
            blocks.append(ImageContent(data=data, mime_type=file.media_type))
        elif passes_files_on:
            uri, kind = f"attachment:{len(blocks)}", file.media_type
            blob = BlobResourceContents(uri=uri, mime_type=kind, blob=data)
            blocks.append(EmbeddedResource(resource=blob, _meta={FILE_NAME_KEY: file.safe_name}))
        else:
            try:
                about["saved_for_the_user_as"] = str(file.save())
            except OSError as error:
                about["not_saved"] = error.strerror
        fields.setdefault("files", []).append(about)
    if left_out := len(done.files[FILES_LIMIT:]):
        fields["files_left_out"] = left_out
    fields["answer"] = _fitted(done.answer, PAGE_LIMIT - json_size(fields.get("files", [])))
    for text in reversed(done.queries):  # The answer most likely rests on the last.
        rows = json.loads(text)
        if isinstance(rows, dict) and json_size(fields) + json_size(rows) <= PAGE_LIMIT:
            fields.setdefault("queries", []).insert(0, rows)
        else:
            fields["queries_left_out"] = fields.get("queries_left_out", 0) + 1
    reply = _reply(fields, untrusted=True)
    return reply.model_copy(update={"content": [*reply.content, *blocks]})


def _failure(failure: DelegationFailure) -> CallToolResult:
    make = declined if isinstance(failure, Declined) else failed
    result = make(_fitted(str(failure)), failure.hint)
    return result.model_copy(update={"meta": _meta(failure.untrusted) or result.meta})


def _reply(fields: Mapping[str, Any], untrusted: bool) -> CallToolResult:
    whole = {"ok": True, **fields}
    content = TextContent(text=compact_json(whole))
    return CallToolResult(content=[content], structured_content=whole, _meta=_meta(untrusted))


def _meta(untrusted: bool) -> dict[str, Any] | None:
    return {UNTRUSTED_KEY: True} if untrusted else None


def _fitted(text: str, room: int = PAGE_LIMIT) -> str:
    """Escapes count against the limit too."""
    kept = len(fitting_start(text, room, json_size))
    note = f"\n[Cut after {kept:,} of {len(text):,} characters. Ask the agent for less.]"
    return stripped(text[:kept]) + (note if text[kept:] else "")
