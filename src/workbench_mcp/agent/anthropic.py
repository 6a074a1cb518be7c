"""Anthropic's client, with one fault mended."""

from typing import Any

from langchain_anthropic.chat_models import ChatAnthropic, _create_usage_metadata


class Anthropic(ChatAnthropic):
    def _make_message_chunk_from_anthropic_event(self, event: Any, **named: Any) -> Any:
        """The API need count the input only in its first event, where LangChain does not look."""
        chunk, block = super()._make_message_chunk_from_anthropic_event(event, **named)
        if chunk and event.type == "message_start":
            chunk.usage_metadata = _create_usage_metadata(event.message.usage)
        return chunk, block
