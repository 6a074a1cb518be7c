"""A model on loopback, for the real provider clients. Only its choices are scripted.

A script is a list with one entry a request: a text, a `Call`, a list of calls, a `Reply`, a
`Rejected`, or a function that makes one of these from what the model has `Seen`.
"""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import wire_anthropic, wire_completions, wire_ollama, wire_responses
from tests.support.wire import Call, Rejected, Reply, tokens

KEY = "sk-scripted-0123456789"

_FORMATS = {
    each.PATH: each for each in (wire_anthropic, wire_completions, wire_ollama, wire_responses)
} | {"/v1beta/openai/chat/completions": wire_completions}


class ScriptedModel(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = []
        self.seen = []
        self.paths = []
        self.installed = {"scripted": ["completion", "tools"]}
        """Ollama's models, with their capabilities."""
        self.context_length = 131_072
        """What Ollama says that they were trained for."""
        self.window = None
        """Tokens. A longer request gets `too_long`, or from Ollama by default loses its start."""
        self.too_long = Rejected("the request exceeds the available context size")
        self.streams = True
        """If not, it answers with one JSON object, whatever it is asked for."""
        self.hanging = threading.Event()
        self.closing = threading.Event()

    def will(self, *script):
        self.script += script

    def environment(self, provider):
        """The variables that point Workbench at this model."""
        return {
            "anthropic": {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": self.url},
            "openai": {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": f"{self.url}/v1"},
            "google": {"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": self.url},
            "ollama": {"OLLAMA_HOST": self.url},
        }[provider]

    def choose(self, seen):
        self.seen.append(seen)
        if not self.script:
            raise Rejected("the script has ended")
        choice = self.script.pop(0)
        match choice(seen) if callable(choice) else choice:
            case Rejected() as refusal:
                raise refusal
            case str(text):
                reply = Reply(text)
            case Call() as call:
                reply = Reply(calls=[call])
            case list(calls):
                reply = Reply(calls=calls)
            case reply:
                pass
        calls = [
            replace(call, id=f"call_{len(self.seen)}_{n}") if call.id is None else call
            for n, call in enumerate(reply.calls)
        ]
        return replace(reply, calls=calls, request=seen.body)


def scripted_model():
    return serving(ScriptedModel())


@contextmanager
def serving(model):
    with model:
        threading.Thread(target=model.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield model
        finally:
            model.closing.set()
            model.shutdown()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.paths.append(self.path)
        models = [{"name": name, "model": name} for name in self.server.installed]
        self._send(200 if self.path == "/api/tags" else 404, {"models": models})

    def do_POST(self):
        self.server.paths.append(self.path)
        data = self.rfile.read(int(self.headers["content-length"]))
        path = self.path.partition("?")[0]
        if path == "/api/show":
            capabilities = self.server.installed[json.loads(data)["model"]]
            facts = {"general.architecture": "x", "x.context_length": self.server.context_length}
            return self._send(200, {"model_info": facts, "capabilities": capabilities})
        if not (form := _FORMATS.get(path)):
            return self._send(404, {"error": "not found"})
        try:
            reply = self.server.choose(self._admit(form, json.loads(data)))
        except Rejected as refusal:
            error = form.error(str(refusal), **refusal.fields)
            return self._send(refusal.status, error, refusal.headers)
        if not self.server.streams:
            return self._send(200, form.whole(reply))
        with suppress(ConnectionError):
            self._stream(form, reply)
        return None

    def _admit(self, form, body):
        headers = {name.lower(): value for name, value in self.headers.items()}
        if form is not wire_ollama:
            if (key := form.key_of(headers)) != KEY:
                raise Rejected(f"Incorrect API key provided: {key}", 401)
        elif body["model"] not in self.server.installed:
            raise Rejected(f"model '{body['model']}' not found", 404)
        elif "tools" not in self.server.installed[body["model"]]:
            raise Rejected(f"registry.ollama.ai/library/{body['model']} does not support tools")
        seen = replace(form.read(body, headers), headers=headers)
        while self.server.window and tokens([seen.system, seen.messages]) > self.server.window:
            if form is not wire_ollama or body.get("truncate") is False:
                raise self.server.too_long
            del seen.messages[0]
        return seen

    def _stream(self, form, reply):
        events, last_events = form.stream(reply, len(self.server.seen))
        self._begin(200, {"content-type": form.CONTENT_TYPE, "transfer-encoding": "chunked"})
        for text in events + (last_events if reply.ending == "finish" else []):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(text.encode()), text.encode()))
            self.server.closing.wait(reply.seconds_a_piece)
        if reply.ending == "hang":
            self.server.hanging.set()
            self.server.closing.wait()
        if reply.ending != "break":
            self.wfile.write(b"0\r\n\r\n")

    def _send(self, status, fields, more=None):
        data = json.dumps(fields).encode()
        headers = {"content-type": "application/json", "content-length": len(data)}
        self._begin(status, headers | (more or {}))
        self.wfile.write(data)

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in (headers | {"connection": "close"}).items():
            self.send_header(name, str(value))
        self.end_headers()
