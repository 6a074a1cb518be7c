"""Tokens, clients that send them, and an identity provider on loopback."""

import json
import threading
import time
from contextlib import asynccontextmanager, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import jwt
from cryptography.hazmat.primitives.asymmetric import ec
from mcp.client.streamable_http import streamable_http_client

from tests.support.client import connect_to
from tests.support.processes import workbench

AUDIENCE = "https://workbench.example.com/mcp"


def new_token(name, *flags):
    made = workbench("token", "create", name, *flags)
    assert made.returncode == 0, made.stderr
    return made.stdout.strip()


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def connect_with(token, url, http_transport=None, **options):
    @asynccontextmanager
    async def transport():
        async with (
            httpx2.AsyncClient(
                headers=bearer(token), timeout=120, trust_env=False, transport=http_transport
            ) as http,
            streamable_http_client(f"{url}/mcp", http_client=http) as streams,
        ):
            yield streams

    return connect_to(transport(), **options)


@contextmanager
def loopback(answer):
    """Serves `answer(request) -> (status, JSON)` and gives the URL. `request.body` is bytes."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, value = answer(self)
            body = json.dumps(value).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Provider:
    def __init__(self):
        self.url = ""
        self.is_down = False
        self.keys = {}
        self.add_key("first")

    def add_key(self, name):
        self.keys[name] = ec.generate_private_key(ec.SECP256R1())

    def sign(self, kid="first", key=None, algorithm="ES256", **changes):
        claims = {"iss": self.url, "aud": AUDIENCE, "sub": "user-1", "scope": "files:write"}
        claims |= {"exp": time.time() + 600, **changes}
        given = {name: value for name, value in claims.items() if value is not None}
        key = None if algorithm == "none" else key or self.keys[kid]
        return jwt.encode(given, key, algorithm, {"kid": kid})

    def answer(self, request):
        if self.is_down:
            return 500, {}
        if request.path == "/.well-known/oauth-authorization-server/tenant":
            return 200, {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}
        to_jwk = jwt.algorithms.ECAlgorithm.to_jwk
        keys = [to_jwk(key.public_key(), True) | {"kid": kid} for kid, key in self.keys.items()]
        return (200, {"keys": keys}) if request.path == "/tenant/keys" else (404, {})


@contextmanager
def identity_provider():
    provider = Provider()
    with loopback(provider.answer) as url:
        provider.url = f"{url}/tenant"
        yield provider
