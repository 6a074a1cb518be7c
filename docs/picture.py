"""Makes the README's picture from a real chat in tmux: python -m docs.picture

The server, its sample data and the terminal are real. Only the model's choices are scripted.
"""

import io
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

from rich.console import Console
from rich.text import Text

from tests.support.processes import WORKBENCH, until
from tests.support.scripted_model import scripted_model
from tests.support.wire import Call
from workbench_mcp.samples.jobs import write_job_samples
from workbench_mcp.settings.model import VARIABLES

WIDTH = 110
STEPS = [
    {"action": "move", "path": "Downloads", "pattern": "*.pdf", "to": "Papers/{year}/{name}"},
    {"action": "move", "path": "Downloads", "pattern": "*.jpg", "to": "Photos/{year}/{name}"},
]
QUERY = {
    "tables": [{"name": "bank", "source": "bank/2026-*.csv"}],
    "sql": "SELECT Category, -sum(Amount) AS Spent FROM bank WHERE Amount < 0 "
    "GROUP BY 1 ORDER BY 2 DESC",
}
SCRIPT = [
    Call("run_query", QUERY),
    lambda seen: "{Category} took the most, at {Spent:,.2f}.".format(**seen.result["rows"][0]),
    Call("change_files", {"steps": STEPS}),
    lambda seen: seen.result["summary"],
]
TYPED = [
    ("/help", "Where did my money go in 2026? The twelve exports are in bank."),
    ("took the most", "File the PDFs and photos in Downloads by year."),
    ("Allow?", "y"),
    ("made 6 folders.\n", "/undo"),
]


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="") as home, scripted_model() as model:
        model.will(*SCRIPT)
        write_job_samples(folder := Path(home, "practice"))
        variables = dict.fromkeys(VARIABLES, "") | model.environment("ollama")

        def tmux(*words: str) -> str:
            command = ["tmux", "-u", "-S", f"{home}/tmux", *words]
            environment = os.environ | variables | {"WORKBENCH_HOME": f"{home}/own"}
            return subprocess.check_output(command, env=environment, encoding="utf-8")

        tmux(
            "new-session",
            "-d",
            "-x",
            str(WIDTH),
            "-y",
            "80",
            *WORKBENCH,
            "chat",
            f"--root={folder}",
        )
        try:
            for cue, line in TYPED:
                until(lambda cue=cue: cue in tmux("capture-pane", "-p"))
                time.sleep(2)  # Keys that come before a question do not answer it.
                tmux("send-keys", line, "Enter")
            until(lambda: "Undid" in tmux("capture-pane", "-p"))
            screen = tmux("capture-pane", "-p", "-e").rstrip()
        finally:
            tmux("kill-server")
    console = Console(record=True, width=WIDTH, file=io.StringIO())
    console.print(Text.from_ansi(screen))
    picture = re.sub(r"@font-face \{.*?\}", "", console.export_svg(title="workbench"), flags=re.S)
    picture = picture.replace("Fira Code, ", "").replace("<svg ", '<svg xml:space="preserve" ', 1)
    Path(__file__).with_name("chat.svg").write_text(picture, "utf-8")


if __name__ == "__main__":
    main()
