"""How file names are shown, and when two spellings count as one name."""

import re
import unicodedata

_UNSHOWABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_ODD_SPACES = re.compile("[\u00a0\u2007\u2009\u202f]")


def shown(name: str) -> str:
    """Escapes what could pose as another line of a listing, or is not valid text."""
    return _UNSHOWABLE.sub(lambda match: ascii(match[0])[1:-1], name)


def as_typed(name: str) -> str:
    """The name as someone who saw it would type it: composed accents and plain spaces."""
    if name.isascii() and name.isprintable():
        return name
    return _ODD_SPACES.sub(" ", unicodedata.normalize("NFC", shown(name)))


def folded(name: str) -> str:
    """Equal for all the spellings that some file system takes for the same name."""
    return as_typed(name).casefold()


def size_text(size: int) -> str:
    for unit, scale in (("GB", 2**30), ("MB", 2**20), ("KB", 2**10)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}".replace(".0 ", " ")
    return f"{size} B"
