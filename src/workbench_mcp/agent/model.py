"""Gets one reply from a model, whichever provider is behind it."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, AnyMessage, SystemMessage
from mcp_types import Tool

from workbench_mcp.agent import history, refusals
from workbench_mcp.agent.events import AgentFailure, Note, ReplyText, Waiting, Watcher, quote
from workbench_mcp.agent.markup import ThoughtFilter
from workbench_mcp.agent.refusals import Busy, ModelRefused, TooLong, Transient
from workbench_mcp.agent.replies import StreamedReply, assemble, ending_of

# The clients use two HTTP libraries, whose errors share these names but no base class.
_NOT_CONNECTED = {"ConnectError", "ConnectTimeout", "ConnectionError", "ModelConnectionError"}
_BROKEN = {"IncompleteStreamError", "TransportError", "ModelConnectionError"}
_SILENT = {"TimeoutException", "TimeoutError", "ModelTimeoutError"}
_MISSHAPEN = {"ValidationError", "JSONDecodeError", "AttributeError", "KeyError"}

NAME_ANOTHER = "Name one that it has with --model."
SMALL_WINDOW = 32_768
"""Tokens. What Ollama is asked for, and what is assumed of a model that we know nothing of."""


@dataclass
class Model:
    provider: str
    name: str
    client: BaseChatModel = field(repr=False)
    if_refused: str
    if_unreachable: str
    if_unknown: str = NAME_ANOTHER
    """For HTTP 404, which a wrong address gets too."""
    secrets: Sequence[str] = field(default=(), repr=False)
    tool_options: Mapping[str, Any] = field(default_factory=dict)
    cache_control: Mapping[str, str] | None = None
    """For a provider that caches a prompt only when asked to."""
    image_place: history.Place | None = None
    served_window: int | None = None
    """For a provider that says how much it will read."""
    calls_tools: bool = True
    alternates: bool = False
    """A chat template may be behind it, which wants the user and the model to take turns."""
    patience: float | None = None
    """For work that nobody watches: the seconds for which a rate limit is waited out."""

    @property
    def known_window(self) -> int | None:
        return self.served_window or (self.client.profile or {}).get("max_input_tokens")

    @property
    def window(self) -> int:
        return self.known_window or SMALL_WINDOW

    async def reply(
        self, system: str, messages: Sequence[AnyMessage], tools: Iterable[Tool], watch: Watcher
    ) -> StreamedReply:
        functions = [_function(tool) for tool in tools]
        refusal = None
        has_images = any(map(history.images_in, messages[-1:]))
        for form, shows_images in self._forms([self._system_message(system), *messages]):
            sent = history.alternating(form) if self.alternates else form
            try:
                reply = await self._persist(sent, functions, watch)
            except ModelRefused as error:
                refusal = error
                continue
            if has_images and not shows_images and messages[-1].type == "human":
                watch(Note(f"{self.name} did not take the image, and has replied without it."))
            return reply
        assert refusal
        raise refusal

    def _forms(self, messages: list[AnyMessage]) -> Iterator[tuple[list[AnyMessage], bool]]:
        """The fullest first, each with whether it has images. What one refusal is about is not
        told, and whatever stays in a conversation would be refused for good."""
        if self.image_place and (illustrated := history.with_images(messages, self.image_place)):
            yield illustrated, True
        yield messages, False
        if plain := history.without_reasoning(messages):
            yield plain, False

    async def _persist(
        self, messages: Sequence[AnyMessage], functions: list[dict[str, Any]], watch: Watcher
    ) -> StreamedReply:
        pauses = refusals.Pauses(self.patience)
        while True:
            try:
                return await self._stream(messages, functions, watch)
            except AgentFailure as failure:
                if (seconds := pauses.after(failure)) is None:
                    raise
                if isinstance(failure, Busy):
                    watch(Waiting(self.provider, seconds))
            await asyncio.sleep(seconds)

    @property
    def author(self) -> str:
        return f"{self.provider}: {self.name}"

    def _system_message(self, text: str) -> SystemMessage:
        if not self.cache_control:
            return SystemMessage(text)
        # The tools and this are then cached apart, and outlast a summary or a new conversation.
        return SystemMessage([{"type": "text", "text": text, "cache_control": self.cache_control}])

    async def _stream(
        self,
        messages: Sequence[AnyMessage],
        functions: list[dict[str, Any]],
        watch: Watcher,
    ) -> StreamedReply:
        client = (
            self.client.bind_tools(functions, **self.tool_options) if functions else self.client
        )
        caching: dict[str, Any] = {"cache_control": self.cache_control}
        stream = client.astream(messages, **(caching if self.cache_control and functions else {}))
        chunks: list[AIMessageChunk] = []
        thoughts = ThoughtFilter()
        while True:
            try:
                chunk = await anext(stream, None)
            except Exception as error:  # Each client has errors of its own, and lets others by.
                raise self.explain(error, mid_reply=bool(chunks)) from None
            if chunk is None:
                break
            assert isinstance(chunk, AIMessageChunk)
            chunks.append(chunk)
            if text := thoughts.add(str(chunk.text)):
                watch(ReplyText(text))
        reply = assemble(chunks, self.author, [function["name"] for function in functions])
        if not reply.message.tool_calls:
            self._require_an_answer(reply.message)
        return reply

    def _require_an_answer(self, message: AIMessage) -> None:
        ending = ending_of(message)
        if ending == "tool_call" or "function_call" in message.additional_kwargs:
            raise AgentFailure(f"{self.provider} announced a tool call, but sent none. Try again.")
        if not message.text.strip():
            declined = ending in {"refusal", "content_filter"}
            what = "declined to answer" if declined else "gave an empty reply"
            raise AgentFailure(f"{self.name} {what}. Try other words.")

    def explain(self, error: Exception, *, mid_reply: bool = False) -> AgentFailure:
        status = getattr(error, "status_code", None)
        kinds = {kind.__name__ for kind in type(error).__mro__}
        said = quote(refusals.own_words(error), self.secrets)
        if refusals.is_wrong_key(error):  # Not quoted, because the words hold a part of the key.
            text = f"{self.provider} rejected the key. {self.if_refused}"
        elif refusals.is_too_long(error):
            self.served_window = refusals.window_named(error) or self.served_window
            return TooLong(
                f"This is more text than {self.name} can take. Send less, offer fewer tools with "
                "--toolsets, or choose a model with a larger window."
            )
        elif refusals.is_busy(error):
            what = "is limiting requests (HTTP 429)" if status == 429 else "is overloaded"
            seconds = refusals.retry_after(error)
            when = f"in {seconds / 60:,.0f} minutes" if seconds and seconds >= 120 else "later"
            return Busy(f"{self.provider} {what}: {said}. Try again {when}.", seconds)
        elif status == 400 and not self.calls_tools:
            text = f"{self.name} cannot call tools. Name a model that can with --model."
        elif status == 404:
            text = f"{self.provider} has no model {self.name} ({said}). {self.if_unknown}"
        elif isinstance(status, int) and status >= 400:
            kind = refusals.ServerFault if status >= 500 or status == 408 else ModelRefused
            return kind(f"{self.provider} answered HTTP {status}: {said}.")
        elif kinds & _NOT_CONNECTED and not mid_reply:
            return Transient(f"{self.provider} cannot be reached. {self.if_unreachable}")
        elif kinds & _SILENT:
            text = f"{self.provider} did not answer in time. Try again."
        elif kinds & _BROKEN:
            text = f"{self.provider} broke off before the reply was complete. Try again."
        elif type(error) is ValueError and not mid_reply:  # As for a web page.
            text = f"{self.provider} sent no reply ({said}). If this goes on, check its address."
        elif kinds & _MISSHAPEN:
            text = f"{self.provider} sent a reply that does not follow its API ({said})."
        else:
            text = f"{self.provider} failed: {said or type(error).__name__}."
        return AgentFailure(text)


def _function(tool: Tool) -> dict[str, Any]:
    schema = {"properties": {}, **tool.input_schema}  # OpenAI refuses an object without them.
    return {"name": tool.name, "description": tool.description or "", "parameters": schema}
