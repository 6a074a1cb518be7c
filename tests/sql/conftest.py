import os
import secrets
import sys
from dataclasses import dataclass
from urllib.parse import quote, unquote, urlsplit

import psycopg
import pymysql
import pytest

from tests.sql.support import Desk
from tests.support.client import connect_in_memory


@pytest.fixture(autouse=True)
def forked_workers(fork_server, monkeypatch):
    """A test that lowers `memory_megabytes` needs fresh ones, and the mark `cold_start`."""
    if sys.platform == "linux":
        fork_server.ready()  # Or a call's deadline would cover that.
        monkeypatch.setattr(fork_server, "forks_workers", True)


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    """One server for the tests that need no settings of their own, since workers start slowly."""
    root = tmp_path_factory.mktemp("tables").resolve()
    home = tmp_path_factory.mktemp("home")
    settings = {"files": {"roots": [root]}, "timezone": "Europe/Berlin"}
    with connect_in_memory(home=home, environ={}, **settings) as client:
        yield client, root


@pytest.fixture
def desk(shared_server):
    client, root = shared_server
    folder = root / secrets.token_hex(6)
    folder.mkdir()
    return Desk(client, folder)


@dataclass
class Postgres:
    """A database of its own, with an ordinary login that may write to it."""

    admin: psycopg.Connection
    name: str
    password: str

    def url(self, user=None, password=None):
        login = f"{user or self.name}:{password or self.password}"
        return f"postgresql://{login}@{self.admin.info.host}:{self.admin.info.port}/{self.name}"

    def add_login(self, options):
        role = f"{self.name}_{secrets.token_hex(3)}"
        self.admin.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{self.password}' {options}")
        return role

    def as_owner(self, script):
        self.admin.execute(f"SET ROLE {self.name}; {script}; RESET ROLE")

    def value(self, sql):
        return self.admin.execute(sql).fetchone()[0]


@pytest.fixture(scope="module")
def postgres():
    if not (url := os.environ.get("WORKBENCH_TEST_POSTGRES_URL")):
        pytest.skip("WORKBENCH_TEST_POSTGRES_URL does not name a PostgreSQL superuser's URL")
    name, password = f"test_{secrets.token_hex(6)}", secrets.token_hex(12)
    with psycopg.connect(url, autocommit=True) as cluster:
        cluster.execute(f"CREATE ROLE {name} LOGIN PASSWORD '{password}'")
        cluster.execute(f"CREATE DATABASE {name} OWNER {name}")
        with psycopg.connect(url, dbname=name, autocommit=True) as admin:
            yield Postgres(admin, name, password)
        cluster.execute(f"DROP DATABASE {name} WITH (FORCE)")
        mine = "SELECT rolname FROM pg_roles WHERE starts_with(rolname, %s)"
        for (role,) in cluster.execute(mine, [name]).fetchall():
            cluster.execute(f"DROP ROLE {role}")


@dataclass
class MySql:
    """A database of its own. Its logins' names start with its name."""

    admin: pymysql.Connection
    name: str
    password: str = "pä@ss/" + secrets.token_hex(6)

    @property
    def is_mariadb(self):
        return "MariaDB" in self.admin.get_server_info()

    def run(self, script):
        with self.admin.cursor() as cursor:
            for statement in filter(str.strip, script.split(";\n")):
                cursor.execute(statement)
            return cursor.fetchall()

    def url(self, grant="SELECT ON {}.*"):
        """Of a new login with that right."""
        user = f"{self.name}{secrets.token_hex(3)}"
        self.run(f"CREATE USER {user} IDENTIFIED BY '{self.password}'")
        self.run(f"GRANT {grant.format(self.name)} TO {user}")
        login = f"{user}:{quote(self.password, safe='')}"
        return f"mysql://{login}@{self.admin.host}:{self.admin.port}/{self.name}"


@pytest.fixture(scope="module")
def mysql():
    if not (url := os.environ.get("WORKBENCH_TEST_MYSQL_URL")):
        pytest.skip("WORKBENCH_TEST_MYSQL_URL does not name a MariaDB or MySQL administrator's URL")
    parts, name = urlsplit(url), f"t{secrets.token_hex(6)}"
    login = {"user": parts.username, "password": unquote(parts.password or "")}
    with pymysql.connect(host=parts.hostname, port=parts.port, autocommit=True, **login) as admin:
        server = MySql(admin, name)
        server.run(f"CREATE DATABASE {name} CHARACTER SET utf8mb4;\nUSE {name}")
        yield server
        server.run(f"DROP DATABASE {name}")
        for user, host in server.run(
            f"SELECT user, host FROM mysql.user WHERE user LIKE '{name}%'"
        ):
            server.run(f"DROP USER {user}" if host else f"DROP ROLE {user}")
