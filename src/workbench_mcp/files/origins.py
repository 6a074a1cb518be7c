"""Which files hold other people's text. That is known by where they came from."""

import os

from workbench_mcp import system
from workbench_mcp.calls import Call

_MAIL_SUFFIXES = (".eml", ".emlx", ".msg", ".mbox", ".mbx")


def note_read(call: Call, path: str) -> None:
    """For a resolved path whose content is going into the reply."""
    call.untrusted = call.untrusted or is_foreign(path)


def is_foreign(path: str) -> bool:
    names = path.casefold().split(os.sep)
    return "downloads" in names[:-1] or _is_mail(path, names) or system.has_download_mark(path)


def _is_mail(path: str, names: list[str]) -> bool:
    """Apple keeps mail in folders called *.mbox, and Thunderbird beside an index."""
    if any(name.removesuffix(".gz").endswith(_MAIL_SUFFIXES) for name in names):
        return True
    folder, name = os.path.split(os.path.dirname(path))
    in_maildir = name in {"cur", "new"} and all(
        os.path.isdir(os.path.join(folder, each)) for each in ("cur", "new", "tmp")
    )
    return in_maildir or names[-1] == "mbox" or os.path.exists(f"{path}.msf")
