"""Connects, keeps the password out of every message, and refuses a login that can do harm."""

import json
import math
import re

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.rows import TupleRow

from workbench_mcp.errors import ToolFailure
from workbench_mcp.postgres_url import FORM, options_of, without_secrets
from workbench_mcp.sql.engine import quoted
from workbench_mcp.sql.postgres.loaders import register_exact_loaders

Connection = psycopg.Connection[TupleRow]

_CONNECT_SECONDS = 5
# Each of these lets a SELECT reach past the data, even in a read-only transaction. Membership
# counts whether or not it is inherited, because set_config('role', ...) works inside a SELECT.
_POWERS = """
WITH mine AS (SELECT * FROM pg_catalog.pg_roles WHERE pg_has_role(session_user, oid, 'MEMBER'))
SELECT 1, 'is a superuser, or can become one' FROM mine WHERE rolsuper
UNION SELECT 2, 'may start replication' FROM mine WHERE rolreplication
UNION SELECT 3, 'may create roles' FROM mine WHERE rolcreaterole
UNION SELECT 4, 'is a member of ' || rolname FROM mine WHERE rolname IN (
    'pg_read_server_files', 'pg_write_server_files', 'pg_execute_server_program',
    'pg_signal_backend')
UNION SELECT 5, 'may call ' || proname FROM pg_catalog.pg_proc p, mine
    WHERE proname IN ('pg_read_file', 'pg_read_binary_file', 'pg_ls_dir', 'lo_import',
        'lo_export', 'pg_file_write', 'dblink_connect_u')
    AND has_function_privilege(mine.oid, p.oid, 'EXECUTE')
ORDER BY 1, 2 LIMIT 1
"""


def connect(name: str, url: str, seconds: float) -> Connection:
    options = _options(name, url)
    options.setdefault("connect_timeout", str(math.ceil(min(seconds, _CONNECT_SECONDS))))
    options.setdefault("application_name", "workbench")
    options["client_encoding"] = "UTF8"
    try:
        connection = psycopg.connect(
            make_conninfo(**options), autocommit=True, prepare_threshold=None
        )
    except (psycopg.Error, UnicodeError) as error:
        reason = " ".join(str(error).split("\nMultiple connection attempts")[0].split())
        reason = without_secrets(reason, options)
        raise ToolFailure(
            f"Cannot connect to the database {name!r}: {reason}",
            hint="Try again later, or ask the user to check that the server runs and that its "
            "URL is right.",
        ) from None
    register_exact_loaders(connection)
    return connection


def refuse_if_privileged(name: str, connection: Connection) -> None:
    if power := connection.execute(_POWERS).fetchone():
        raise ToolFailure(
            f"The login for {name!r} is privileged: it {power[1]}. With it, even a SELECT could "
            "read the server's files or disturb its work, so it is refused.",
            hint="The user should make a reader, and put that in the URL: "
            "CREATE ROLE workbench_reader LOGIN PASSWORD 'choose-one'; "
            f"GRANT CONNECT ON DATABASE {quoted(connection.info.dbname)} TO workbench_reader; "
            "GRANT USAGE ON SCHEMA public TO workbench_reader; "
            "GRANT SELECT ON ALL TABLES IN SCHEMA public TO workbench_reader; "
            "Run that in this database, and the last two for each schema to be read. "
            "Or they accept the risk with "
            f"allow_privileged_login = [{json.dumps(name)}] under [sql].",
        )


def _options(name: str, url: str) -> dict[str, str]:
    url = re.sub(r"^postgres(ql)?(\+\w+)?://", "postgresql://", url, flags=re.IGNORECASE)
    return options_of(url, ToolFailure(f"The URL of the database {name!r} is not valid.", FORM))
