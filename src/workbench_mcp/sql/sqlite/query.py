"""Runs one statement. SQLite itself decides whether it only reads."""

import re
from contextlib import closing
from typing import Any

import apsw

from workbench_mcp.errors import ToolFailure
from workbench_mcp.sql import failures
from workbench_mcp.sql.engine import Query, Rows
from workbench_mcp.sql.rows import collect
from workbench_mcp.sql.source import Source
from workbench_mcp.sql.sqlite.connection import opened

_READS = frozenset({apsw.SQLITE_SELECT, apsw.SQLITE_READ, apsw.SQLITE_RECURSIVE})
_WRITES = frozenset({apsw.SQLITE_INSERT, apsw.SQLITE_UPDATE, apsw.SQLITE_DELETE})
_UNSAFE_FUNCTIONS = frozenset({"load_extension", "fts3_tokenizer"})
_REPORTS = frozenset(
    """collation_list compile_options foreign_key_check foreign_key_list function_list index_info
    index_list index_xinfo integrity_check module_list pragma_list quick_check table_info
    table_list table_xinfo""".split()  # noqa: SIM905
)
_READABLE_SETTINGS = frozenset(
    """application_id auto_vacuum data_version encoding foreign_keys freelist_count journal_mode
    page_count page_size schema_version user_version""".split()  # noqa: SIM905
)
_NOTHING = re.compile(r"(?:[\s;]|--[^\n]*+|/\*.*?(?:\*/|\Z))*+", re.DOTALL)
_UNKNOWN = re.compile(r"no such (table|column): (.*?)(?: - should this be .*)?", re.DOTALL)
_QUERY_ERRORS = (apsw.SQLError, apsw.TooBigError, apsw.MismatchError, apsw.ConstraintError)


def run(source: Source, seconds: float, query: Query) -> Rows:
    with opened(source, seconds) as connection:
        connection.authorizer = _authorize
        # Otherwise a misspelt "name" is silently the text 'name'.
        connection.config(apsw.SQLITE_DBCONFIG_DQS_DML, 0)
        try:
            try:
                return _execute(connection, query)
            except apsw.SQLError as error:
                if not _is_quoting_in_a_view(connection, str(error), query.sql):
                    raise
                connection.config(apsw.SQLITE_DBCONFIG_DQS_DML, 1)
                return _execute(connection, query)
        except apsw.AuthError:
            raise failures.not_a_read() from None
        except apsw.BindingsError:
            raise ToolFailure(
                "The query has a placeholder.", hint="Write the value into the SQL."
            ) from None
        except UnicodeDecodeError:
            raise ToolFailure(
                "A text value in the result is not valid UTF-8.",
                hint="Select CAST(column AS BLOB) or hex(column) to see its bytes.",
            ) from None
        except _QUERY_ERRORS as error:
            raise _explained(str(error)) from None


def _execute(connection: apsw.Connection, query: Query) -> Rows:
    names: list[str] = []
    sql = query.sql[_blank_until(query.sql, 0) :]
    if not sql:
        raise failures.not_one_statement(0)

    def before_running(cursor: apsw.Cursor, statement: str, _: Any) -> bool:
        if cursor.has_vdbe:
            if _blank_until(sql, len(statement)) < len(sql):
                raise failures.not_one_statement(2)
            # SQLite counts even a look at journal_mode as a write.
            if not cursor.is_readonly and not _asks_for_journal_mode(cursor, statement):
                raise failures.not_a_read()
            names.extend(name for name, _ in cursor.get_description())
        return True

    with closing(connection.cursor()) as cursor:
        cursor.exec_trace = before_running
        cursor.execute(sql)
        try:
            return collect(names, cursor, query)
        finally:
            cursor.close(force=True)


def _asks_for_journal_mode(cursor: apsw.Cursor, statement: str) -> bool:
    names = [name for name, _ in cursor.get_description()]
    return names == ["journal_mode"] and statement[:6].upper() == "PRAGMA"


def _blank_until(sql: str, start: int) -> int:
    blank = _NOTHING.match(sql, start)
    return blank.end() if blank else start


def _authorize(action: int, first: str | None, second: str | None, *_: str | None) -> int:
    if action == apsw.SQLITE_FUNCTION:
        allowed = second not in _UNSAFE_FUNCTIONS
    elif action == apsw.SQLITE_PRAGMA:
        name = (first or "").lower()
        allowed = name in _REPORTS or (name in _READABLE_SETTINGS and second is None)
    else:
        # Virtual tables prepare writes as they open. A statement that would run one is refused
        # once it is compiled, and the file is read-only besides.
        allowed = action in _READS or action in _WRITES
    return apsw.SQLITE_OK if allowed else apsw.SQLITE_DENY


def _is_quoting_in_a_view(connection: apsw.Connection, message: str, sql: str) -> bool:
    """Whether only a stored view has text in double quotes, as older programs wrote it.

    In backticks a name is never taken for text, so the query compiles that way only if its own
    names are all real.
    """
    if "should this be a string literal" not in message:
        return False
    strict = re.sub(
        r"""'[^']*+'|`[^`]*+`|\[[^]]*+]|--[^\n]*+|/\*.*?(?:\*/|\Z)|"((?:[^"]|"")*+)\"""",
        lambda m: m[0] if m[1] is None else f"""`{m[1].replace('""', '"').replace("`", "``")}`""",
        sql,
        flags=re.DOTALL,
    )
    connection.config(apsw.SQLITE_DBCONFIG_DQS_DML, 1)
    with closing(connection.cursor()) as cursor:
        cursor.exec_trace = lambda cursor, *_: not cursor.has_vdbe
        try:
            cursor.execute(strict)
        except apsw.ExecTraceAbort:
            return True
    return False


def _explained(message: str) -> ToolFailure:
    if "not authorized" in message or "may not be modified" in message:
        return failures.not_a_read()
    if unknown := _UNKNOWN.fullmatch(message):
        is_table = unknown[1] == "table"
        return failures.UnknownName(message, "", "table" if is_table else "column", unknown[2])
    return ToolFailure(message, failures.dialect_hint("SQLite"))
