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
        self._refused: list[str] = []

    async def create(self, **payload: Any) -> Any:
        return self._opened(payload)

    @asynccontextmanager
    async def _opened(self, payload: dict[str, Any]) -> AsyncIterator[Any]:
        reply = await self._request(payload)
        if "stream" in self._refused:
            yield _as_one_chunk(reply.model_dump())
            return
        async with reply:
            if reply.response.headers.get("content-type", "").startswith("application/json"):
                yield _as_one_chunk(json.loads(await reply.response.aread()))
            else:
                yield reply

    async def _request(self, payload: dict[str, Any]) -> Any:
        sent = {key: value for key, value in payload.items() if key not in self._refused}
        try:
            return await self._completions.create(**sent)
        except Exception as error:
            # There is no code for this, but a server names the parameter that it does not take.
            named = re.search(r"\bstream(_options)?", own_words(error), re.IGNORECASE)
            if not named or getattr(error, "status_code", None) not in {400, 422, 500, 501}:
                raise
            refused = ["stream_options"] if named[1] else ["stream_options", "stream"]
            if refused[-1] not in sent:
                raise
            self._refused = refused
        return await self._request(payload)


async def _as_one_chunk(completion: dict[str, Any]) -> AsyncIterator[dict[str, Any]]:
    if error := completion.get("error"):
        raise RuntimeError(error.get("message", error) if isinstance(error, dict) else error)
    choice = completion["choices"][0]
    for index, call in enumerate(choice["message"].get("tool_calls") or ()):
        call["index"] = index
    ending = choice.get("finish_reason") or "stop"  # JSON that is whole was not cut off.
    yield completion | {"choices": [{"delta": choice["message"], "finish_reason": ending}]}
