"""An assistant asks an analyst for a report, and notes the result.

    python examples/delegation/run.py [--live] [FOLDER]

Each agent has a folder and a state of its own, and only the analyst has the database. All is real
but the model, unless --live is given: then the provider's variables in the environment are used.
"""

import argparse
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, nullcontext
from pathlib import Path

from stand_in import stand_in_model

WORKBENCH = [sys.executable, "-m", "workbench_mcp"]
REQUEST = (
    "Have an agent with the sql skill total the sales by region and write them to report.md. "
    "Then save its answer in notes.md."
)
SALES = [("North", 1200), ("South", 800), ("North", 450), ("West", 975), ("South", 125)]


def main(folder: Path, model: dict[str, str]) -> int:
    analyst, assistant = (agent(folder / name, model) for name in ("analyst", "assistant"))
    database = folder / "analyst" / "sales.db"
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("CREATE TABLE sales (region TEXT, amount INTEGER)")
        connection.executemany("INSERT INTO sales VALUES (?, ?)", SALES)
    create = [*WORKBENCH, "token", "create", "assistant", "--toolsets=files,sql"]
    made = subprocess.run(create, env=analyst, capture_output=True, text=True, check=True)

    serve = [*WORKBENCH, "a2a", "serve", "--port=0", "--toolsets=files,sql", "--accept-changes"]
    with subprocess.Popen(
        [*serve, f"--db={database}"], env=analyst, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            assert server.stderr
            said = server.stderr.readline()
            if not (url := re.search(r"^Serving A2A at (\S+)", said)):
                sys.exit(said + server.stderr.read())
            (folder / "assistant" / "home" / "config.toml").write_text(
                f'[peers.analyst]\nurl = "{url[1]}"\ntoken = "${{ANALYST_TOKEN}}"\ntrusted = true\n'
                # The analyst's reply is other people's text, which would end a standing yes.
                '[[rules]]\npath = "./notes.md"\naction = "allow"\n'
            )
            ask = [*WORKBENCH, "ask", "--toolsets=files", REQUEST]
            assistant["ANALYST_TOKEN"] = made.stdout.strip()
            asked = subprocess.run(ask, env=assistant, stdin=subprocess.DEVNULL, check=False)
        finally:
            server.terminate()
    for file in sorted(folder.glob("*/files/*")):
        print(f"\n--- {file.relative_to(folder).as_posix()}\n{file.read_text(encoding='utf-8')}")
    return asked.returncode


def agent(folder: Path, model: dict[str, str]) -> dict[str, str]:
    """Makes an agent's folders, and returns its environment."""
    for name in ("home", "files"):
        (folder / name).mkdir(parents=True)
    own = {"WORKBENCH_HOME": str(folder / "home"), "MCP_ALLOWED_DIRS": str(folder / "files")}
    return {**os.environ, **model, **own, "WORKBENCH_STATE_URL": "", "WORKBENCH_TOKEN": ""}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", nargs="?", type=Path, help="a new folder to keep it all in")
    parser.add_argument("--live", action="store_true", help="use a real model")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        nullcontext({}) if options.live else stand_in_model() as variables,
    ):
        sys.exit(main((options.folder or Path(scratch)).absolute(), variables))
