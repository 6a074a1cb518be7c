"""`workbench a2a serve` in real processes, and a caller that speaks plain JSON to it."""

import json
import os
import ssl
import uuid
from contextlib import contextmanager

import httpx2
import tomlkit

from tests.support.processes import listening, until, workbench
from workbench_mcp.settings.model import VARIABLES

ACTIVE = {"submitted", "working"}
_NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Or each request would make its own.


class Site:
    """One agent's settings, state and folder. Any number of servers can be started on it."""

    def __init__(self, folder, model, variables=None, **config):
        self.home, self.root = folder / "home", folder / "root"
        for each in (self.home, self.root):
            each.mkdir(parents=True, exist_ok=True)
        self.environment = {
            **os.environ,
            **dict.fromkeys(VARIABLES, ""),
            "WORKBENCH_HOME": str(self.home),
            "MCP_ALLOWED_DIRS": str(self.root),
            **model.environment("ollama"),
            **(variables or {}),
        }
        self.configure(**config)

    def configure(self, **config):
        (self.home / "config.toml").write_text(tomlkit.dumps(config))

    def run(self, *arguments, status=0, **options):
        done = workbench(*arguments, env=self.environment, **options)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def token(self, name, *flags):
        return self.run("token", "create", name, *flags).stdout.strip()

    def serve(self, *flags, port=0):
        return listening("a2a", "serve", f"--port={port}", *flags, env=self.environment)


class Refusal(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code = error["code"]


class Caller:
    def __init__(self, url, token=None, version="1.0"):
        self.url = url
        self.headers = {"A2A-Version": version} if version else {}
        self.headers |= {"Authorization": f"Bearer {token}"} if token else {}

    def http(self, method, path, **options):
        with self._client() as client:
            return client.request(method, self.url + path, **options)

    def rpc(self, method, **params):
        return _result(self.http("POST", "/", json=_request(method, params)).json())

    @contextmanager
    def stream(self, method, **params):
        with (
            self._client() as client,
            client.stream("POST", self.url, json=_request(method, params)) as response,
        ):
            if "event-stream" not in response.headers["content-type"]:
                _result(json.loads(response.read()))
            lines = response.iter_lines()
            yield (_result(json.loads(line[5:])) for line in lines if line.startswith("data:"))

    def send(self, text, configuration=None, **fields):
        sent = message(text, **fields)
        return self.rpc("SendMessage", message=sent, configuration=configuration or {})["task"]

    def start(self, text, **fields):
        return self.send(text, {"returnImmediately": True}, **fields)

    def reply(self, task, text, **fields):
        return self.send(text, taskId=task["id"], **fields)

    def get(self, task):
        return self.rpc("GetTask", id=task["id"])

    def settled(self, task):
        """Once it has ended, or asks something."""
        return until(lambda: state(now := self.get(task)) not in ACTIVE and now, pause=0.2)

    def _client(self):
        return httpx2.Client(headers=self.headers, timeout=120, trust_env=False, verify=_NO_TLS)


def message(text, **fields):
    return {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": [{"text": text}], **fields}


def state(task):
    return task["status"]["state"].removeprefix("TASK_STATE_").lower()


def status_text(task):
    return task["status"].get("message", {"parts": [{"text": ""}]})["parts"][0]["text"]


def answer(task):
    assert state(task) == "completed", task
    return task["artifacts"][0]["parts"][0]["text"]


def approval_id(task):
    assert state(task) == "input_required", task
    return task["status"]["message"]["metadata"]["workbench/approval_id"]


def _request(method, params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def _result(reply):
    if "error" in reply:
        raise Refusal(reply["error"])
    return reply["result"]
