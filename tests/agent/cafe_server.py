"""Another server, on the SDK and in this process, with a login, a prompt and a form."""

import secrets
import socket
import threading
import time
from contextlib import contextmanager
from typing import Annotated, Literal

import uvicorn
from mcp.server.auth import provider as oauth
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import Elicit, ElicitationResult, MCPServer, Resolve
from mcp.shared.auth import OAuthToken
from pydantic import BaseModel, Field

from tests.agent.other_servers import configure
from tests.support.processes import until


class Accounts:
    """Says yes to every login. The SDK's routes check PKCE, clients and redirects."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        code = secrets.token_hex()
        fields = params.model_dump() | {
            "scopes": params.scopes or [],
            "client_id": client.client_id,
        }
        self.codes[code] = oauth.AuthorizationCode(code=code, expires_at=time.time() + 60, **fields)
        return oauth.construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def load_refresh_token(self, client, token):
        return self.refresh.get(token)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def exchange_authorization_code(self, client, grant, *_):
        access, refresh = secrets.token_hex(), secrets.token_hex()
        fields = {"client_id": client.client_id, "scopes": grant.scopes, "resource": grant.resource}
        self.access[access] = oauth.AccessToken(token=access, **fields)
        self.refresh = {refresh: oauth.RefreshToken(token=refresh, **fields)}
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)

    exchange_refresh_token = exchange_authorization_code

    async def revoke_token(self, token):
        self.access, self.refresh = {}, {}


class Order(BaseModel):
    drink: Literal["tea", "coffee"]
    cups: int = Field(ge=1)
    milk: bool = False
    note: str = ""


def ask_for_order():
    return Elicit("What will it be?", Order)


@contextmanager
def cafe(home, accounts=None, **settings):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        auth = accounts and AuthSettings(
            issuer_url=origin,
            resource_server_url=f"{origin}/mcp",
            client_registration_options={"enabled": True},
            revocation_options={"enabled": True},
            validate_token_resource=True,
        )
        server = MCPServer("cafe", auth_server_provider=accounts, auth=auth, log_level="CRITICAL")

        @server.tool()
        def order(given: Annotated[ElicitationResult[Order], Resolve(ask_for_order)]) -> str:
            return given.data.model_dump_json() if given.action == "accept" else given.action

        server.tool(name="menu")(lambda: "Tea")
        server.resource("cafe://menu", name="menu")(lambda: "Tea, coffee")
        server.prompt(name="suggest")(lambda mood: f"Suggest a drink for a {mood} day.")
        config = uvicorn.Config(server.streamable_http_app(), log_config=None, ws="none")
        running = uvicorn.Server(config)
        thread = threading.Thread(target=running.run, args=[[listener]], daemon=True)
        thread.start()
        until(lambda: running.started)
        configure(home, "cafe", url=f"{origin}/mcp", **settings)
        try:
            yield
        finally:
            running.should_exit = True
            thread.join()
