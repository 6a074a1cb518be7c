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
from workbench_mcp.settings.model import VARIABLES

WIDTH = 104
QUERY = "SELECT region, sum(revenue) AS total FROM sales GROUP BY 1"
EDIT = {"old_text": "= 30", "new_text": "= 90"}
SCRIPT = [
    Call("run_query", {"database": "data/sales.csv", "sql": QUERY}),
    lambda seen: "; ".join("{region}: {total:,.2f}".format(**row) for row in seen.result["rows"]),
    Call("edit_file", {"path": "config/export.toml", "edits": [EDIT]}),
    "The timeout is now 90 seconds.",
]
TYPED = [
    ("/help", "Revenue by region in sales.csv?"),
    ("South:", "Raise the export timeout to 90 s"),
    ("Allow?", "y"),
    ("is now 90", "/undo"),
]


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="") as home, scripted_model() as model:
        model.will(*SCRIPT)
        variables = dict.fromkeys(VARIABLES, "") | model.environment("ollama")

        def tmux(*words: str) -> str:
            command = ["tmux", "-u", "-S", f"{home}/tmux", *words]
            environment = os.environ | variables | {"WORKBENCH_HOME": home}
            return subprocess.check_output(command, env=environment, encoding="utf-8")

        tmux("new-session", "-d", "-x", str(WIDTH), "-y", "60", *WORKBENCH, "chat")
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
