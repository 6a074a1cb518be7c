"""MySQL and MariaDB, through PyMySQL. Runs in a worker."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, date
from itertools import islice
from typing import Any

import pymysql
from pymysql.constants import ER

from workbench_mcp.calls import Call
from workbench_mcp.errors import ToolFailure
from workbench_mcp.sql import mysql_catalog, mysql_rows
from workbench_mcp.sql.drivers import Address, Driver
from workbench_mcp.sql.engine import (
    Copied,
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
    not_utf8,
    too_many_digits,
)
from workbench_mcp.sql.export.dump import DECIMAL, Dump, Export, line_pattern, texts, write_blocks
from workbench_mcp.sql.mysql_rows import Cells
from workbench_mcp.sql.mysql_session import PASSWORD_TABLES, Login, Session, backticked
from workbench_mcp.sql.mysql_values import ResultColumn
from workbench_mcp.text import HIDDEN

# It stops short of a comment that the server would run: /*! and /*M!.
_BLANK = r"[\s;]|(?:#|--(?=\s|\Z))[^\n]*+|/\*(?!M?!).*?\*/"
_FIRST_WORD = re.compile(rf"(?>(?:{_BLANK})*)(\w+|\S?)", re.DOTALL)
_QUERIES = ("select", "with", "values", "table", "(")
_REPORTS = ("show", "explain", "describe", "desc")
_PIECES = re.compile(
    r"""'(?>(?:[^'\\]++|\\.)*)'|"(?>(?:[^"\\]++|\\.)*)"|`[^`]*+`"""
    rf"|(?P<end>;)(?>(?:{_BLANK})*)|{_BLANK}",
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
_ZERO_DAY = b"0000-00-00"
_TIME_OF_DAY = re.compile(b"([01][0-9]|2[0-3]):")
# SHOW GRANTS, and SHOW CREATE for a user, a server or a table that lies on another server.
_SHOWN_SECRET = re.compile(
    rb"(?s)(?<=\bIDENTIFIED )(?:BY|VIA|WITH) .*|(?<=\bPASSWORD )'.*|(?<=://)[^/@]*:.*(?=@)"
)


def driver(address: Address) -> Driver[Session]:
    login = Login(address)

    def run(call: Call, seconds: float, work: Callable[[Session], Any]) -> Any:
        dialect = "MySQL"
        try:
            with login.session(call, seconds) as session:
                dialect = "MariaDB" if session.is_mariadb else dialect
                return work(session)
        except pymysql.Error as error:
            raise _explained(error, dialect) from None
        except UnicodeDecodeError:
            raise not_utf8("Select hex(column) to see its bytes.") from None

    return Driver(run, _read, mysql_catalog.read_catalog, mysql_catalog.count_rows, _copy)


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
    on_zone = mysql_catalog.notes_on_zone(session, sql)
    if query.limit:  # A LIMIT in the query takes its place.
        session.fetch(f"SET sql_select_limit = {query.limit}")
    fields, blocks = mysql_rows.start(session.connection, sql)
    if not fields:
        raise not_a_read()
    if word in _REPORTS:
        blocks = (list(map(_without_secret, cells)) for cells in blocks)
    columns = [ResultColumn.of(field, session) for field in fields]
    result: Rows
    if isinstance(query, Export):
        result = _export(session, query, columns, blocks)
    else:
        width = len(columns)
        rows = (cells[at : at + width] for cells in blocks for at in range(0, len(cells), width))
        values = (list(map(ResultColumn.for_reply, columns, row)) for row in rows)
        result = query.take([column.name for column in columns], values, exact)
    result.notes += [*on_zone, *_notes(session, sql, fields, result)]
    result.notes += _warnings(session, blocks)
    return result


def _export(
    session: Session, export: Export, columns: Sequence[ResultColumn], blocks: Iterable[Cells]
) -> Dump:
    def enough() -> Iterator[tuple[int, bytes]]:
        written = 0
        for cells in blocks:
            yield (block := _lines(columns, cells))
            if export.limit and (written := written + block[0]) >= export.limit:
                return

    with open(export.path, "wb") as file:
        dump = write_blocks(file, [column.name for column in columns], enough())
    # A writer would have to guess the missing offsets.
    as_text = {"TIMESTAMPTZ": "VARCHAR"} if session.met_repeated_hour else {}
    dump.types = [as_text.get(column.type, column.type) for column in columns]
    return dump


def _lines(columns: Sequence[ResultColumn], cells: Cells) -> tuple[int, bytes]:
    count, width = len(cells) // len(columns), len(columns)
    for at, column in enumerate(columns):
        cells[at::width] = column.for_dump(cells[at::width])
    data = line_pattern(width).encode() * count % tuple(cells)
    data.decode()  # Only to refuse what is not UTF-8.
    return count, data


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


def _without_secret(value: bytes | None) -> bytes | None:
    return value and _SHOWN_SECRET.sub(HIDDEN.encode(), value)


def _notes(session: Session, sql: str, fields: list[Any], result: Rows) -> Iterator[str]:
    if session.met_repeated_hour:
        yield (
            "A TIMESTAMP lies in the hour that comes twice when the clocks go back, so it has no "
            "offset. unix_timestamp(column) tells the two apart."
        )
    for field, value in zip(fields, result.rows[0] if result.rows else (), strict=False):
        if value == field.name and f'"{value}"' in sql:
            yield f'"{value}" is text in this dialect. For a column, write {backticked(value)}.'


def _warnings(session: Session, unread: Iterator[Cells]) -> list[str]:
    """Where others fail, MySQL gives 0, NULL or a cut value, and only warns."""
    result = session.connection._result
    next(unread, None)  # Most results end here, at sql_select_limit.
    if result.unbuffered_active:  # The server takes no other question until the query has ended.
        if not session.interrupt():
            return ["The rest of the result was not read, so the server's warnings are unknown."]
        try:
            deque(unread, maxlen=0)
        except pymysql.OperationalError as error:
            if error.args[0] != ER.QUERY_INTERRUPTED:
                raise
    elif not result.warning_count:
        return []
    found = dict.fromkeys(
        text
        for level, code, text in session.fetch("SHOW WARNINGS")
        if level != "Note" and int(code) != ER.QUERY_INTERRUPTED
    )
    shown = "; ".join(islice(found, _WARNINGS_SHOWN))
    return [f"The server warns, so values may be wrong or NULL: {shown}"] if found else []


# A table for a join in DuckDB, whose types hold less than MySQL's.


def _copy(session: Session, table: Table, path: str) -> Copied:
    _refuse_reading_passwords(session, table.sql_name)
    session.fetch("SET time_zone = '+00:00'")
    session.zone = session.offset = UTC
    names = [column.name for column in table.columns]  # * would leave an invisible one out.
    sql = f"SELECT {', '.join(map(backticked, names)) or '*'} FROM {table.sql_name}"
    fields, blocks = mysql_rows.start(session.connection, sql)
    columns = [ResultColumn.of(field, session) for field in fields]
    types = [_JOINED_AS.get(column.type, column.type) for column in columns]
    digits = {at: [0, 0] for at, type in enumerate(types) if type.startswith(DECIMAL)}
    zeros: dict[str, None] = {}

    def fitted(at: int, values: list[Any]) -> list[Any]:
        """Widens the column's type to hold them, or makes them NULL."""
        type, present = columns[at].type, list(filter(None, values))
        if at in digits and present:
            wholes, _, fractions = zip(*(value.partition(b".") for value in present), strict=True)
            most = digits[at]
            most[0] = max(most[0], *(len(whole.lstrip(b"-0")) for whole in wholes))
            most[1] = max(most[1], *(len(fraction.rstrip(b"0")) for fraction in fractions))
        elif type == "TIME" and not all(map(_TIME_OF_DAY.match, present)):
            types[at] = "INTERVAL"
        elif type.startswith(("DATE", "TIMESTAMP")):
            for day in {value[:10] for value in present}:
                if day == _ZERO_DAY:
                    zeros[names[at]] = None
                    values = [None if v and v.startswith(day) else v for v in values]
                elif not _is_day(day.decode()):
                    types[at] = "VARCHAR"
        return values

    with open(path, "wb") as file:
        file.write(f"{','.join(texts(names))}\n".encode())
        for cells in blocks:
            for at in range(width := len(columns)):
                cells[at::width] = fitted(at, cells[at::width])
            file.write(_lines(columns, cells)[1])
    for at, (whole, needed) in digits.items():
        if whole + needed > 38:
            raise too_many_digits(names[at], table.name)
        types[at] = f"DECIMAL(38, {min(fields[at].scale, 38 - whole)})"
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
