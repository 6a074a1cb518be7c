"""What an error on the way to a peer means: above all, whether the peer may have acted."""

from collections.abc import Iterator
from contextlib import contextmanager

import httpx2
from a2a.utils import errors

from workbench_mcp.a2a.peers.peer import NotTaken, Peer, PeerFailure

_REFUSALS = (
    errors.ContentTypeNotSupportedError,
    errors.ExtensionSupportRequiredError,
    errors.InvalidParamsError,
    errors.InvalidRequestError,
    errors.JSONParseError,
    errors.MethodNotFoundError,
    errors.UnsupportedOperationError,
    errors.VersionNotSupportedError,
)


class Passing(PeerFailure):
    """The same request may work in a moment, as after a restart."""


class Unavailable(Passing, NotTaken):
    pass


@contextmanager
def explained(peer: Peer) -> Iterator[None]:
    try:
        yield
    except PeerFailure:
        raise
    except Exception as error:  # For a reply that is off spec, the SDK raises almost anything.
        raise _failure(peer, error) from None


def _failure(peer: Peer, error: Exception) -> PeerFailure:
    cause = error if isinstance(error, httpx2.HTTPError) else error.__cause__
    if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout):
        return Unavailable(f"It cannot be reached ({peer.quoted(cause) or 'timed out'}).")
    if isinstance(cause, httpx2.TransportError):
        return Passing("The connection to it broke.")
    if isinstance(error, errors.TaskNotFoundError):
        return PeerFailure("It no longer knows the task.")
    if isinstance(cause, httpx2.HTTPStatusError) and not _has_own_words(error):
        return _of_status(cause.response)
    if isinstance(error, _REFUSALS):
        return NotTaken(f"It refused the request: {peer.quoted(error)}.")
    if isinstance(error, errors.A2AError):
        return PeerFailure(f"It reported an error: {peer.quoted(error)}.")
    return PeerFailure(f"Its reply is not valid A2A: {peer.quoted(error)}.")


def _has_own_words(error: Exception) -> bool:
    """The SDK makes up a MethodNotFoundError for any 404, with the whole address in it."""
    return isinstance(error, _REFUSALS) and not isinstance(error, errors.MethodNotFoundError)


def _of_status(response: httpx2.Response) -> PeerFailure:
    status = response.status_code
    if status in {401, 403}:
        return NotTaken(f"It refused us (HTTP {status}). Check its `token` under [peers].")
    # A bare 503 may be a proxy's, which lost the peer after passing the request on.
    if status == 429 or (status == 503 and "retry-after" in response.headers):
        return Unavailable(f"It is too busy (HTTP {status}).")
    if status >= 500:
        return Passing(f"It failed (HTTP {status}).")
    return NotTaken(f"It did not answer as an A2A agent (HTTP {status}). Check its `url`.")
