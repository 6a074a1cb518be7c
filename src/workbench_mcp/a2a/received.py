"""The files that come with a peer's answer."""

import mimetypes
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

_NAME_LIMIT = 60  # Characters, of up to four bytes each.


@dataclass(frozen=True)
class ReceivedFile:
    name: str
    media_type: str
    data: bytes

    @property
    def safe_name(self) -> str:
        """The peer's name for it may be a path, a device's name, or hold anything."""
        last = re.split(r"[/\\]", self.name)[-1]
        name = re.sub(r"[^\w.-]+", "_", last)[-_NAME_LIMIT:].strip(".")
        return name or f"file{mimetypes.guess_extension(self.media_type) or ''}"

    def save(self) -> Path:
        """To a new temporary file that only the user can read, as a tool's images are."""
        with tempfile.NamedTemporaryFile(
            prefix="workbench-", suffix=f"-{self.safe_name}", delete=False
        ) as file:
            file.write(self.data)
        return Path(file.name)
