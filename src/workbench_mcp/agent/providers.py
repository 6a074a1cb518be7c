"""Chooses the model. A provider's package takes seconds to import, so only one ever is."""

from typing import Any

from langchain_core.language_models import BaseChatModel
from pydantic import SecretStr

from workbench_mcp.agent.events import AgentFailure
from workbench_mcp.agent.history import Place
from workbench_mcp.agent.model import NAME_ANOTHER, Model
from workbench_mcp.errors import SettingsError
from workbench_mcp.settings.sections import AgentSettings

_ANTHROPIC_MODEL = "claude-sonnet-5-6"
_OPENAI_MODEL = "gpt-6.2-sol"
_GOOGLE_MODEL = "gemini-flash-latest"
_GEMINI_WINDOW = 1_048_576
_SECONDS_OF_SILENCE = 600  # A local model may need minutes to load and read the prompt.

# Always given, or the clients would take an address from variables that are not our settings.
_ANTHROPIC_URL = "https://api.anthropic.com"
_OPENAI_URL = "https://api.openai.com/v1"
_GOOGLE_URL = "https://generativelanguage.googleapis.com"


class NoModel(SettingsError):
    """Nothing is set up that could answer."""


async def choose_model(settings: AgentSettings) -> Model:
    """The provider named, or else the first there is of Anthropic, OpenAI, Ollama and Google."""
    model = await _choose(settings)
    if model.provider != "Ollama":  # Which serves no more than the model was trained for.
        model.served_window = settings.window_tokens or model.served_window
    return model


async def _choose(settings: AgentSettings) -> Model:
    provider = settings.provider
    if provider == "google":
        return _google_model(settings)
    if provider == "anthropic" or (not provider and settings.anthropic_api_key):
        key = _key(settings.anthropic_api_key, "ANTHROPIC_API_KEY")
        return _anthropic_model(settings.model, key, settings.anthropic_base_url or _ANTHROPIC_URL)
    if provider in {"openai", None} and settings.openai_base_url:
        # The client insists on a key, though local servers need none.
        key = _key(settings.openai_api_key or SecretStr("not-needed"), "OPENAI_API_KEY")
        return _compatible_model(settings.model, key, settings.openai_base_url)
    if provider == "openai" or (not provider and settings.openai_api_key):
        key = _key(settings.openai_api_key, "OPENAI_API_KEY")
        return _openai_model(settings.model, key, _OPENAI_URL)

    from workbench_mcp.agent.ollama import ollama_model

    try:
        return await ollama_model(
            settings.model, settings.ollama_host, _SECONDS_OF_SILENCE, settings.window_tokens
        )
    except AgentFailure as failure:
        if provider:
            raise
        if settings.gemini_api_key:
            return _google_model(settings)
        raise NoModel(
            "No model is set up. Set ANTHROPIC_API_KEY, OPENAI_API_KEY, GEMINI_API_KEY or "
            f"OPENAI_BASE_URL, or use Ollama. {failure}"
        ) from None


def _anthropic_model(name: str | None, key: SecretStr, url: str) -> Model:
    from workbench_mcp.agent.anthropic import Anthropic

    name = name or _ANTHROPIC_MODEL
    client = Anthropic(model_name=name, api_key=key, base_url=url, stop=None, **_transport())
    return Model(
        "Anthropic",
        name,
        client,
        if_refused="Check ANTHROPIC_API_KEY.",
        if_unreachable="Check the network, and ANTHROPIC_BASE_URL if it is set.",
        if_unknown=f"{NAME_ANOTHER} ANTHROPIC_BASE_URL, if it is set, should not end in /v1.",
        secrets=(key.get_secret_value(), url),
        cache_control={"type": "ephemeral"},
        image_place=_if_it_sees(client, "result"),
    )


def _openai_model(name: str | None, key: SecretStr, url: str) -> Model:
    """OpenAI's own service, over the Responses API."""
    from langchain_openai import ChatOpenAI

    # Replies are otherwise kept on OpenAI's side. Reasoning then has to travel with us.
    options: dict[str, Any] = {"store": False, "include": ["reasoning.encrypted_content"]}
    name = name or _OPENAI_MODEL
    client = ChatOpenAI(
        model=name, api_key=key, base_url=url, use_responses_api=True, **options | _transport()
    )
    return Model(
        "OpenAI",
        name,
        client,
        if_refused="Check OPENAI_API_KEY.",
        if_unreachable="Check the network.",
        secrets=(key.get_secret_value(), url),
        # This API is strict unless told otherwise, which makes optional arguments required.
        tool_options={"strict": False},
        image_place=_if_it_sees(client, "result"),
    )


def _compatible_model(name: str | None, key: SecretStr, url: str) -> Model:
    """Any server that speaks Chat Completions."""
    name = name or _OPENAI_MODEL
    client = _completions_client(name, key, url)
    return Model(
        "The OpenAI-compatible server",
        name,
        client,
        if_refused="Check OPENAI_API_KEY.",
        if_unreachable="Check that it is running, and OPENAI_BASE_URL.",
        if_unknown=f"{NAME_ANOTHER} Or check OPENAI_BASE_URL, which usually ends in /v1.",
        secrets=(key.get_secret_value(), url),
        image_place=_if_it_sees(client, "message"),
        alternates=True,
    )


def _google_model(settings: AgentSettings) -> Model:
    """The Gemini API, by way of its Chat Completions endpoint."""
    key = _key(settings.gemini_api_key, "GEMINI_API_KEY")
    name = settings.model or _GOOGLE_MODEL
    url = f"{(settings.gemini_base_url or _GOOGLE_URL).rstrip('/')}/v1beta/openai"
    return Model(
        "Google",
        name,
        _completions_client(name, key, url),
        if_refused="Check GEMINI_API_KEY.",
        if_unreachable="Check the network, and GOOGLE_GEMINI_BASE_URL if it is set.",
        secrets=(key.get_secret_value(), url),
        image_place="message",
        served_window=_GEMINI_WINDOW if "gemini" in name else None,
        alternates=True,
    )


def _completions_client(name: str, key: SecretStr, url: str) -> BaseChatModel:
    from workbench_mcp.agent.completions import Completions

    options: dict[str, Any] = {"use_responses_api": False, "stream_usage": True, **_transport()}
    client = Completions(model=name, api_key=key, base_url=url, **options)
    client.take_whole_replies()
    return client


def _if_it_sees(client: BaseChatModel, place: Place) -> Place | None:
    """A model that the client has no profile of is given the chance."""
    return place if (client.profile or {}).get("image_inputs", True) else None


def _transport() -> dict[str, Any]:
    return {
        "max_retries": 0,  # `Model` tries again, and says that it is waiting.
        "require_finish_signal": True,
        "timeout": _SECONDS_OF_SILENCE,
        # This one uses `asyncio.wait_for`, which on Python 3.11 can swallow a Ctrl-C.
        "stream_chunk_timeout": None,
    }


def _key(key: SecretStr | None, variable: str) -> SecretStr:
    if key is None:
        raise NoModel(f"This provider needs a key. Set {variable}.")
    text = key.get_secret_value()
    if not (text.isascii() and text.isprintable()):
        raise SettingsError(f"{variable} has a character that no key has. Copy it again.")
    return key
