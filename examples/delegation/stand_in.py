"""Stands in for a model, so that the example needs no key. It picks calls; it knows no figures."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Choice = str | tuple[str, dict[str, Any]]


def assistant(results: list[dict[str, Any]]) -> Choice:
    match results:
        case []:
            task = "Total the sales by region, and write them to report.md."
            return "delegate", {"task": task, "skill": "sql"}
        case [delegated]:
            return "write_file", {"path": "notes.md", "content": delegated["answer"]}
        case _:
            return "The analyst has written the report, and its answer is in notes.md."


def analyst(results: list[dict[str, Any]]) -> Choice:
    if not results:
        sql = "SELECT region, sum(amount) AS total FROM sales GROUP BY 1 ORDER BY 2 DESC"
        return "run_query", {"sql": sql}
    lines = "".join(f"- {row['region']}: {row['total']}\n" for row in results[0]["rows"])
    if len(results) == 1:
        return "write_file", {"path": "report.md", "content": f"# Sales by region\n\n{lines}"}
    return f"report.md is written:\n{lines}"


class ChatCompletions(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        can_delegate = any(tool["function"]["name"] == "delegate" for tool in body["tools"])
        results = [
            json.loads(each["content"]) for each in body["messages"] if each["role"] == "tool"
        ]
        choice = (assistant if can_delegate else analyst)(results)
        if isinstance(choice, str):
            said = {"delta": {"role": "assistant", "content": choice}, "finish_reason": "stop"}
        else:
            function = {"name": choice[0], "arguments": json.dumps(choice[1])}
            calls = [{"index": 0, "id": f"call_{len(results)}", "function": function}]
            delta = {"role": "assistant", "tool_calls": calls}
            said = {"delta": delta, "finish_reason": "tool_calls"}
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"data: {json.dumps({'choices': [said]})}\n\ndata: [DONE]\n\n".encode())

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def stand_in_model() -> Iterator[dict[str, str]]:
    """Gives the variables that point Workbench at it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), ChatCompletions) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {
            "LLM_PROVIDER": "openai",
            "LLM_MODEL": "stand-in",
            "OPENAI_API_KEY": "",
            "OPENAI_BASE_URL": f"http://127.0.0.1:{server.server_port}/v1",
        }
        server.shutdown()
