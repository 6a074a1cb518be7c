"""Shortens the start of a command that runs a server. Only for a process that is ours."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quick_start() -> Iterator[None]:
    """Goes round the first import of the MCP SDK, and the making of the server."""
    from pydantic import BaseModel

    gc.disable()  # Start-up makes little garbage, and looking for it takes a tenth of the time.
    # The SDK has a model for each message of each revision, and a session uses a few of them.
    BaseModel.model_config["defer_build"] = True
    try:
        yield
    finally:
        del BaseModel.model_config["defer_build"]
        gc.freeze()
        gc.enable()
