"""Makes databases and data files, and asks about them."""

import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from tests.support.client import BlockingClient


@dataclass
class Desk:
    """A folder inside a running server's root."""

    client: BlockingClient
    folder: Path

    def write(self, name, content):
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return self.folder / name

    def query(self, sql, name="", **more):
        database = str(self.folder / name)
        return self.client.fields("run_query", sql=sql, database=database, compact=True, **more)

    def rows(self, sql, name=""):
        return self.query(sql, name)["rows"]

    def failure(self, sql, name=""):
        return self.client.failure("run_query", sql=sql, database=str(self.folder / name))

    def entries(self, **tables):
        """By name: a source in this folder, or an entry without its name."""
        entries = ({"source": e} if isinstance(e, str) else e for e in tables.values())
        return [
            entry | {"name": name, "source": str(self.folder / entry["source"])}
            for name, entry in zip(tables, entries, strict=True)
        ]

    def join(self, sql, **tables):
        return self.client.fields("run_query", sql=sql, tables=self.entries(**tables), compact=True)

    def join_failure(self, sql, **tables):
        return self.client.failure("run_query", sql=sql, tables=self.entries(**tables))

    def schema(self, name="", **more):
        return self.client.fields("describe_schema", database=str(self.folder / name), **more)

    def read(self, content, name="t.csv", sql="SELECT * FROM t"):
        """Saves a file and queries it. The notes come as one text."""
        self.write(name, content)
        reply = self.query(sql, name)
        return reply | {"notes": " ".join(reply.get("notes", []))}


def make_sqlite(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
