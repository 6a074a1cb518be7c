"""Lets PostgreSQL keep NUL in text, as SQLite does.

NUL is stored as U+0001 U+0001, and U+0001 as U+0001 U+0002, which keeps equality and byte order.
"""

import re

from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap, Dumper, Loader

_ESCAPE = re.compile("\x01([\x01\x02])")


class _Escaping(Dumper):
    def dump(self, obj: str) -> bytes:
        return obj.encode().replace(b"\x01", b"\x01\x02").replace(b"\x00", b"\x01\x01")


class _Unescaping(Loader):
    def load(self, data: Buffer) -> str:
        return _ESCAPE.sub(lambda found: chr(ord(found[1]) - 1), str(data, "utf-8"))


def allow_nul(adapters: AdaptersMap) -> None:
    adapters.register_dumper(str, _Escaping)
    for name in ("text", "varchar"):
        adapters.register_loader(name, _Unescaping)
