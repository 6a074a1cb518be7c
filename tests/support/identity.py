"""An identity provider on loopback."""

import time
from contextlib import contextmanager

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.loopback import loopback

AUDIENCE = "https://workbench.example.com/mcp"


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
