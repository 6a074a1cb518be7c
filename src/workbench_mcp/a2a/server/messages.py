"""What a caller's message says."""

import re

from a2a.types import Message, Part, Role
from a2a.utils.errors import ContentTypeNotSupportedError, InvalidParamsError
from google.protobuf.json_format import Error, MessageToDict

from workbench_mcp.a2a.wire import APPROVAL_ID_KEY, DEPTH_KEY
from workbench_mcp.calls import compact_json
from workbench_mcp.state.tasks.records import Verdict

MESSAGE_BYTES = 1_000_000
ID_LIMIT = 256

_YES = re.compile(r"(yes|y|approved?)[.!]?", re.IGNORECASE)
_NO = re.compile(r"(?:no|n|reject(?:ed)?)\s*(?:[:,.!]\s*(.*))?", re.IGNORECASE | re.DOTALL)


def check(message: Message) -> None:
    if message.ByteSize() > MESSAGE_BYTES:
        raise InvalidParamsError(f"A message may have {MESSAGE_BYTES:,} bytes.")
    if max(len(message.message_id), len(message.context_id)) > ID_LIMIT:
        raise InvalidParamsError(f"An id may have {ID_LIMIT} characters.")
    if message.role != Role.ROLE_USER:
        raise InvalidParamsError("A message to this agent must have the user's role.")
    try:
        MessageToDict(message)
    except (Error, ValueError):
        raise InvalidParamsError("A message must be JSON, with no NaN or Infinity.") from None
    if not text_of(message).strip():
        raise InvalidParamsError("The message has no text.")


def text_of(message: Message) -> str:
    return "\n\n".join(map(_text, message.parts))


def depth_of(message: Message) -> int:
    depth = MessageToDict(message.metadata).get(DEPTH_KEY, 0)
    if isinstance(depth, bool) or not isinstance(depth, int | float) or not 0 <= depth < 2**31:
        raise InvalidParamsError(f"{DEPTH_KEY} must be a count.")
    return int(depth)


def approval_named(message: Message) -> str | None:
    named = MessageToDict(message.metadata).get(APPROVAL_ID_KEY)
    return None if named is None else str(named)


def verdict_of(message: Message, by: str) -> Verdict | None:
    """None unless it is a plain yes or no. "Yes, but only the first" is neither."""
    text = text_of(message).strip()
    if no := _NO.fullmatch(text):
        return Verdict(False, by, no[1] or "")
    return Verdict(True, by) if _YES.fullmatch(text) else None


def _text(part: Part) -> str:
    match part.WhichOneof("content"):
        case "data":
            return compact_json(_whole_numbers(MessageToDict(part.data)))
        case "url":
            raise ContentTypeNotSupportedError("This agent fetches no URL. Send the text itself.")
        case "raw":
            return f"[File {part.filename}]\n{_file_text(part)}"
        case _:
            return part.text


def _file_text(part: Part) -> str:
    refusal = ContentTypeNotSupportedError("This agent takes only text and JSON files, in UTF-8.")
    if not part.media_type.lower().startswith(("text/", "application/json")):
        raise refusal
    try:
        return part.raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise refusal from None


def _whole_numbers(value: object) -> object:
    """Protobuf makes every number a float, and an id of 7 must not reach the model as 7.0."""
    match value:
        case float() if value.is_integer() and abs(value) < 2**53:
            return int(value)
        case float() if value.is_integer():
            raise InvalidParamsError("A number this large loses digits in A2A. Send it as text.")
        case list():
            return [*map(_whole_numbers, value)]
        case dict():
            return {key: _whole_numbers(item) for key, item in sorted(value.items())}
        case _:
            return value
