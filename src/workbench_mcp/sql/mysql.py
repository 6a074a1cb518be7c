"""MySQL and MariaDB, through PyMySQL. Runs in a worker."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, date
from itertools import islice
from typing import Any, BinaryIO

import pymysql
from pymysql.constants import ER

from workbench_mcp.calls import Call
from workbench_mcp.errors import ToolFailure
from workbench_mcp.sql import mysql_catalog
from workbench_mcp.sql.engine import (
    Catalog,
    Copied,
    Count,
    Query,
    Rows,
    Table,
    UnknownName,
    dialect_hint,
    exact,
    listed,
    not_a_query,
    not_a_read,
    not_one_statement,
    too_many_digits,
)
from workbench_mcp.sql.export.dump import DECIMAL, Export, texts, write_rows
from workbench_mcp.sql.mysql_session import PASSWORD_TABLES, Login, Session, backticked
from workbench_mcp.sql.mysql_values import ResultColumn
from workbench_mcp.text import HIDDEN

# It stops short of a comment that the server would run: /*! and /*M!.
_BLANK = r"[\s;]|(?:#|--(?=\s|\Z))[^\n]*+|/\*(?!M?!).*?\*/"
_FIRST_WORD = re.compile(rf"(?:{_BLANK})*+(\w+|\S?)", re.DOTALL)
_QUERIES = ("select", "with", "values", "table", "(")
_REPORTS = ("show", "explain", "describe", "desc")
_PIECES = re.compile(
    rf"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|`[^`]*+`|(?P<end>;)(?:{_BLANK})*+|{_BLANK}""",
    re.DOTALL,
)
_READ_ONLY, _MISPLACED_INTO = 1792, 3954
_DENIED = {
    ER.DBACCESS_DENIED_ERROR,
    ER.TABLEACCESS_DENIED_ERROR,
    ER.COLUMNACCESS_DENIED_ERROR,
    ER.SPECIFIC_ACCESS_DENIED_ERROR,
    ER.PROCACCESS_DENIED_ERROR,
}
_WARNINGS_SHOWN = 3
_JOINED_AS = {"BLOB": "VARCHAR"}
_ZERO_DAY = "0000-00-00"
# SHOW GRANTS, and SHOW CREATE for a user, a server or a table that lies on another server.
_SHOWN_SECRET = re.compile(
    r"(?s)(?<=\bIDENTIFIED )(?:BY|VIA|WITH) .*|(?<=\bPASSWORD )'.*|(?<=://)[^/@]*:.*(?=@)"
)


class MySql:
    def __init__(self, login: Login) -> None:
        self._login = login

    def query(self, call: Call, seconds: float, query: Query) -> Rows:
        with self._session(call, seconds) as session:
            return _read(session, query)

    def catalog(self, call: Call, seconds: float) -> Catalog:
        with self._session(call, seconds) as session:
            return mysql_catalog.read_catalog(session)

    def count(self, call: Call, seconds: float, tables: Sequence[Table]) -> dict[str, Count]:
        with self._session(call, seconds) as session:
            return mysql_catalog.count_rows(session, tables, seconds)

    def copy(self, call: Call, seconds: float, table: Table, file: BinaryIO) -> Copied:
        with self._session(call, seconds) as session:
            return _copy(session, table, file)

    @contextmanager
    def _session(self, call: Call, seconds: float) -> Iterator[Session]:
        dialect = "MySQL"
        try:
            with self._login.session(call, seconds) as session:
                dialect = "MariaDB" if session.is_mariadb else dialect
                yield session
        except pymysql.Error as error:
            raise _explained(error, dialect) from None
        except UnicodeDecodeError:
            raise ToolFailure(
                "A text value in the result is not valid UTF-8.",
                hint="Select hex(column) to see its bytes.",
            ) from None


def _read(session: Session, query: Query) -> Rows:
    start = _FIRST_WORD.match(query.sql)
    assert start
    word, sql = start[1].lower(), query.sql[start.start(1) :]
    if not word:
        raise not_one_statement(0)
    # With a reader's login these checks only word the refusal. They guard a privileged one.
    if word not in (*_QUERIES, *_REPORTS):
        raise not_a_query(word, "SELECT, WITH, SHOW, EXPLAIN or DESCRIBE")
    sql = _only_statement(sql)
    _refuse_writing_a_file(session, sql)
    _refuse_reading_passwords(session, sql)
    if query.limit:  # A LIMIT in the query takes its place.
        session.fetch(f"SET sql_select_limit = {query.limit}")
    columns, rows = _streamed(session, sql)
    if word in _REPORTS:
        rows = (tuple(map(_without_secret, row)) for row in rows)
    names = [column.name for column in columns]
    result: Rows
    if isinstance(query, Export):
        with open(query.path, "wb") as file:
            some = islice(rows, query.limit)
            result = write_rows(file, names, some, lambda at, values: columns[at].for_dump(values))
        result.types = [column.type for column in columns]
    else:
        values = (list(map(ResultColumn.for_reply, columns, row)) for row in rows)
        result = query.take(names, values, exact)
    result.notes += _notes(sql, columns, result)
    if query.limit and (result.truncated or isinstance(query, Export)) and next(rows, None):
        return result  # Its warnings come after all its rows.
    result.notes += _warnings(session)
    return result


def _streamed(session: Session, sql: str) -> tuple[list[ResultColumn], Iterator[tuple[Any, ...]]]:
    """Without a cursor, which would read all the remaining rows when it is closed."""
    session.connection.query(sql, unbuffered=True)
    result = session.connection._result
    if not result.field_count:
        raise not_a_read()
    columns = [ResultColumn.of(field, session) for field in result.fields]
    return columns, iter(result._read_rowdata_packet_unbuffered, None)


def _only_statement(sql: str) -> str:
    """The server takes only one anyway, but calls a second a syntax error."""
    for piece in _PIECES.finditer(sql) if ";" in sql else ():
        if piece["end"]:
            if piece.end() < len(sql):
                raise not_one_statement(2)
            return sql[: piece.start()]
    return sql


def _refuse_writing_a_file(session: Session, sql: str) -> None:
    """A read-only session allows INTO OUTFILE. The server's parser allows none in a subquery."""
    if re.search("(?i)outfile|dumpfile", sql):
        try:
            session.fetch("PREPARE trial FROM %s", f"SELECT EXISTS({sql}\n)")
        except pymysql.Error as error:
            if error.args[0] in {ER.PARSE_ERROR, _MISPLACED_INTO}:
                raise not_a_read() from None
            raise


def _refuse_reading_passwords(session: Session, sql: str) -> None:
    """A name cannot be escaped or put together, so a query that reads such a table spells it."""
    words = set(re.findall("[a-z_]+", f"{sql} {session.database}".lower()))
    if session.reaches_passwords and "mysql" in words and not words.isdisjoint(PASSWORD_TABLES):
        raise ToolFailure(
            "Refused: the query names a table that holds passwords, which this login can read. "
            "Passwords and their hashes are never shown.",
            hint="For accounts, select from information_schema.user_privileges.",
        )


def _without_secret(value: Any) -> Any:
    return _SHOWN_SECRET.sub(HIDDEN, value) if isinstance(value, str) else value


def _notes(sql: str, columns: Sequence[ResultColumn], result: Rows) -> Iterator[str]:
    if floats := [column.name for column in columns if column.type == "FLOAT"]:
        yield f"The server rounds a FLOAT to 6 digits: {listed(floats)}. Add 0e0 to get them all."
    for column, value in zip(columns, result.rows[0] if result.rows else (), strict=False):
        if value == column.name and f'"{value}"' in sql:
            yield f'"{value}" is text in this dialect. For a column, write {backticked(value)}.'


def _warnings(session: Session) -> list[str]:
    """Where others fail, MySQL gives 0, NULL or a cut value, and only warns."""
    if not session.connection._result.warning_count:
        return []
    found = dict.fromkeys(
        text for level, _, text in session.fetch("SHOW WARNINGS") if level != "Note"
    )
    shown = "; ".join(islice(found, _WARNINGS_SHOWN))
    return [f"The server warns, so values may be wrong or NULL: {shown}"] if found else []


# A table for a join in DuckDB, whose types hold less than MySQL's.


def _copy(session: Session, table: Table, file: BinaryIO) -> Copied:
    _refuse_reading_passwords(session, table.sql_name)
    session.fetch("SET time_zone = '+00:00'")
    session.zone = session.offset = UTC
    cells = [  # The server would round a FLOAT, and leaves an invisible column out of *.
        backticked(column.name) + " + 0e0" * column.type.startswith("float")
        for column in table.columns
    ]
    columns, rows = _streamed(session, f"SELECT {', '.join(cells) or '*'} FROM {table.sql_name}")
    names = [column.name for column in table.columns]
    types = [
        "FLOAT" if own.type.startswith("float") else _JOINED_AS.get(column.type, column.type)
        for own, column in zip(table.columns, columns, strict=True)
    ]
    digits = {at: [0, 0] for at, type in enumerate(types) if type == DECIMAL}
    zeros: dict[str, None] = {}

    def spelt(at: int, values: Sequence[Any]) -> Iterable[str]:
        column, present = columns[at], list(filter(None, values))
        if column.type == DECIMAL and present:
            wholes, _, fractions = zip(*(value.partition(".") for value in present), strict=True)
            most = digits[at]
            most[0] = max(most[0], *(len(whole.lstrip("-0")) for whole in wholes))
            most[1] = max(most[1], *(len(fraction.rstrip("0")) for fraction in fractions))
        elif column.type == "TIME" and any(
            v[0] == "-" or v[2] != ":" or v >= "24" for v in present
        ):
            types[at] = "INTERVAL"
        elif column.type.startswith(("DATE", "TIMESTAMP")):
            for day in {value[:10] for value in present}:
                if day == _ZERO_DAY:
                    zeros[names[at]] = None
                    values = [None if v and v.startswith(day) else v for v in values]
                elif not _is_day(day):
                    types[at] = "VARCHAR"
        return column.for_dump(values)

    scales = [field.scale for field in session.connection._result.fields]
    file.write(f"{','.join(texts(names))}\n".encode())
    write_rows(file, names, rows, spelt)
    for at, (whole, needed) in digits.items():
        if whole + needed > 38:
            raise too_many_digits(names[at], table.name)
        types[at] = f"DECIMAL(38, {min(scales[at], 38 - whole)})"
    note = f"{table.name}: Zero dates are read as NULL in a join, in: {listed(list(zeros))}."
    return Copied(dict(zip(names, types, strict=True)), [note] if zeros else [])


def _is_day(text: str) -> bool:
    try:
        return bool(date.fromisoformat(text))
    except ValueError:
        return False


def _explained(error: pymysql.Error, dialect: str) -> ToolFailure:
    code, message = error.args[0], str(error.args[-1])
    # Messages are translated, but the first thing that they quote is the name.
    name = found[1] if (found := re.search("'(.*?)'", message)) else ""
    if code == _READ_ONLY:
        return not_a_read()
    if code == ER.NO_SUCH_TABLE:
        return UnknownName(message, "", "table", name.partition(".")[2])
    if code == ER.BAD_FIELD_ERROR:
        return UnknownName(message, "", "column", name)
    if code == ER.NO_DB_ERROR:
        return ToolFailure(message, "Write database.table, as list_tables shows it.")
    if code in _DENIED:
        hint = "Access is read-only, and to what list_tables shows. Only the user can grant more."
        return ToolFailure(message, hint)
    return ToolFailure(message, dialect_hint(dialect))
