"""OAuth to other servers. Only `log_in` opens a browser; a connection uses what it has stored."""

import shlex

import httpx2
from mcp.client.oauth import (
    AuthorizationFailedError,
    AuthorizationRequiredError,
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    ServerSettings,
    UserAuth,
    authorize_in_browser,
)

from workbench_mcp.agent.events import quote
from workbench_mcp.errors import SettingsError, ToolFailure, suggestion
from workbench_mcp.settings import Settings


def login_of(name: str, settings: Settings) -> UserAuth | None:
    """None for a server that is reached with a token or a password, or is a program."""
    server = settings.servers[name]
    if not server.url or server.token or httpx2.URL(server.url).userinfo:
        return None
    # No tool can read the state folder. A key would have to be kept beside the tokens.
    store = FileOAuthStore(settings.folders.state, encryption_key=None)
    own = {server.url: ServerSettings(scopes=server.scopes)}
    return OAuthApp("Workbench", store=store, server_settings=own).auth(server.url, user_id="local")


def explain_login(name: str, error: OAuthError) -> str:
    if not isinstance(error, AuthorizationRequiredError):
        return f"Its login failed: {quote(str(error), ())}."
    login = f"`workbench login {shlex.quote(name)}`"
    if error.reason == "insufficient_scope":
        wanted = quote(" ".join(error.challenge.scopes if error.challenge else ()), ())
        return f"It wants more rights ({wanted}). Add them to its `scopes`, and run {login}."
    return f"It wants a login. Run {login}, or give it a `token`."


async def log_in(name: str, settings: Settings) -> None:
    try:
        await authorize_in_browser(_required(name, settings))
    except PreRegistrationRequiredError:
        raise ToolFailure(
            f"{name} takes only programs that were registered with it beforehand.",
            user_hint=f"Make a token there, and set it as `token` in [servers.{name}].",
        ) from None
    except OAuthError as error:
        was_begun = isinstance(error, AuthorizationFailedError)
        raise ToolFailure(
            f"Not logged in to {name}: {quote(str(error), ())}.",
            user_hint="Try again." if was_begun else "Check its `url`, and that it offers OAuth.",
        ) from None


async def log_out(name: str, settings: Settings) -> str:
    """Says what was done."""
    login = _required(name, settings)
    try:
        if await login.get_tokens() is None:
            return f"You were not logged in to {name}."
        if await login.delete_tokens():
            return f"Logged out of {name}."
    except OAuthError as error:
        raise ToolFailure(f"Not logged out of {name}: {quote(str(error), ())}.") from None
    return f"Logged out of {name} here. It has not confirmed that it revoked the tokens."


def _required(name: str, settings: Settings) -> UserAuth:
    if why := settings.left_out.get(("servers", name)):
        raise SettingsError(why)
    if name not in settings.servers:
        raise SettingsError(
            f"There is no [servers.{name}] in {settings.config_file}."
            f"{suggestion(name, settings.servers)}"
        )
    if (login := login_of(name, settings)) is None:
        raise SettingsError(
            f"Only a server with a `url` and no `token` has a login. {name} has none."
        )
    return login
