"""Chat Completions, as servers other than OpenAI's speak it."""

import json
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from langchain_core.outputs import ChatGenerationChunk
from langchain_openai import ChatOpenAI

from workbench_mcp.agent.refusals import own_words
from workbench_mcp.agent.replies import CALL_EXTRAS

_REASONING = "reasoning_content"
_OPTIONAL = re.compile(rf"\b(?:stream_options|stream|{_REASONING})")
# Google's documented stand-in, for a call that Gemini did not make.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class Completions(ChatOpenAI):
    """Keeps what LangChain drops and servers want back: reasoning, and signatures of calls."""

    def take_whole_replies(self) -> None:
        self.async_client = _Streams(self.async_client)

    def _convert_chunk_to_generation_chunk(
        self, chunk: dict[str, Any], *values: Any, **named: Any
    ) -> ChatGenerationChunk | None:
        delta = (chunk.get("choices") or [{}])[0].get("delta") or {}
        calls = delta.get("tool_calls") or []
        for call in calls:
            call.update(index=call.get("index"), function=call.get("function") or {})
        if converted := super()._convert_chunk_to_generation_chunk(chunk, *values, **named):
            kept = converted.message.additional_kwargs
            if isinstance(delta.get(_REASONING), str):
                kept[_REASONING] = delta[_REASONING]
            if any(extras := [call.get("extra_content") for call in calls]):
                kept[CALL_EXTRAS] = extras
        return converted

    def _get_request_payload(self, input_: Any, **named: Any) -> dict[str, Any]:
        payload = super()._get_request_payload(input_, **named)
        messages = self._convert_input(input_).to_messages()
        name = self.model_name.casefold()
        # DeepSeek wants the field in every reply, even one that another model gave.
        reasons = "deepseek" in name and "tools" in payload
        reasons = reasons or any(_REASONING in each.additional_kwargs for each in messages)
        for message, sent in zip(messages, payload["messages"], strict=True):
            kept = message.additional_kwargs
            if reasons and message.type == "ai":
                sent[_REASONING] = kept.get(_REASONING, "")
            for number, call in enumerate(sent.get("tool_calls", ())):
                if extra := kept.get(CALL_EXTRAS, {}).get(call["id"]):
                    call["extra_content"] = extra
                elif number == 0 and "gemini" in name:
                    call["extra_content"] = _UNSIGNED
        return payload


class _Streams:
    """Gives a stream, even if the server ignores the request for one, or refuses it."""

    def __init__(self, completions: Any) -> None:
        self._completions = completions
        self._refused: set[str] = set()

    async def create(self, **payload: Any) -> Any:
        return self._opened(payload)

    @asynccontextmanager
    async def _opened(self, payload: dict[str, Any]) -> AsyncIterator[Any]:
        reply, is_stream = await self._request(payload)
        if not is_stream:
            yield _as_one_chunk(reply.model_dump())
            return
        async with reply:
            if reply.response.headers.get("content-type", "").startswith("application/json"):
                yield _as_one_chunk(json.loads(await reply.response.aread()))
            else:
                yield reply

    async def _request(self, payload: dict[str, Any]) -> tuple[Any, bool]:
        """There is no code for it, but a server's refusal names the field that it does not take."""
        refused = self._refused
        while True:
            try:
                reply = await self._send(payload, refused)
            except Exception as error:
                named = _OPTIONAL.search(own_words(error).casefold())
                is_refusal = getattr(error, "status_code", None) in {400, 422, 500, 501}
                if not (is_refusal and named) or named[0] in refused:
                    raise
                refused = refused | {named[0]}
                refused |= {"stream_options"} if "stream" in refused else set()
            else:
                self._refused = refused
                return reply, "stream" not in refused

    async def _send(self, payload: dict[str, Any], refused: set[str]) -> Any:
        def taken(fields: dict[str, Any]) -> dict[str, Any]:
            return {key: value for key, value in fields.items() if key not in refused}

        sent = taken(payload) | {"messages": [taken(each) for each in payload["messages"]]}
        # The SDK would walk these against its types at every step, and change nothing.
        bulk = {key: sent.pop(key) for key in ("messages", "tools") if key in sent}
        return await self._completions.create(messages=[], extra_body=bulk, **sent)


async def _as_one_chunk(completion: dict[str, Any]) -> AsyncIterator[dict[str, Any]]:
    if error := completion.get("error"):
        raise RuntimeError(error.get("message", error) if isinstance(error, dict) else error)
    choice = completion["choices"][0]
    for index, call in enumerate(choice["message"].get("tool_calls") or ()):
        call["index"] = index
    ending = choice.get("finish_reason") or "stop"  # JSON that is whole was not cut off.
    yield completion | {"choices": [{"delta": choice["message"], "finish_reason": ending}]}
