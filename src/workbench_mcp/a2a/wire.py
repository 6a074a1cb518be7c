"""What callers and servers share: Workbench's additions to A2A, and how numbers travel."""

from collections.abc import Callable

EXACT_BELOW = 2**53
"""Protobuf makes every number a float, which may round a larger one."""

EXTENSION_URI = "urn:workbench:a2a:v1"
"""On a card: the agent uses these metadata keys, and a repeated `messageId` is the same task."""

DEPTH_KEY = "workbench/depth"
"""On a message: the delegations so far, this one included. Protobuf makes it a float."""

APPROVAL_ID_KEY = "workbench/approval_id"
"""On an input-required status message, and on the message that answers it."""

MAY_APPROVE_KEY = "workbench/may_approve"
"""On an input-required status message: whether this caller's yes counts. A no always does."""

ATTACHMENT_KEY = "workbench/attachment"
"""On an artifact: it is rows or a file, which go with the answer and are no part of its text."""

FILE_NAME_KEY = "workbench/file_name"
"""Not sent. On a file in the result of `delegate`, for the task that passes it on."""

YES, NO = "yes", "no"
"""The text of an answer. A no may go on with a colon and a reason."""


def with_integers(value: object, too_large: Callable[[float], object]) -> object:
    """For a data part: an id of 7 must not reach the model as 7.0."""
    match value:
        case float() if value.is_integer():
            return int(value) if abs(value) < EXACT_BELOW else too_large(value)
        case list():
            return [with_integers(item, too_large) for item in value]
        case dict():
            return {key: with_integers(value[key], too_large) for key in sorted(value)}
        case _:
            return value
