"""The tables of `config.toml`."""

import codecs
import re
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr, model_validator

from workbench_mcp.errors import nearest


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is not a text encoding") from None
    return codecs.lookup(name).name


def _working_hours(span: str) -> str:
    start, end = span.split("-")
    if not start < end <= "24:00":
        raise ValueError("the day must end after it starts, and by 24:00")
    return span


def _host_name(name: str) -> str:
    if not re.fullmatch(r"[\w.-]+", name):
        raise ValueError("give a name alone, with no scheme, port or wildcard")
    return name


def _not_in_the_clear(url: str) -> str:
    if url.startswith("http:") and urlsplit(url).hostname not in {"localhost", "127.0.0.1", "::1"}:
        raise ValueError("it must be https, or anyone on the way could supply their own keys")
    return url


Seconds = Annotated[float, Field(gt=0, le=86_400, strict=True)]
Count = Annotated[int, Field(gt=0, strict=True)]
Url = Annotated[str, Field(pattern=r"^https?://\S+$")]
Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
Provider = Literal["anthropic", "openai", "ollama"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class FileSettings(Section):
    roots: list[Path] = []
    read_only_roots: list[Path] = []
    deny: list[str] = []
    allow: list[str] = []
    encodings: list[Annotated[str, AfterValidator(_known_encoding)]] = Field(
        default=["utf-8", "utf-8-sig", "utf-16", "cp1252", "cp932"], min_length=1
    )
    timeout_seconds: Seconds = 30


class JournalSettings(Section):
    max_age_days: Annotated[float, Field(gt=0, strict=True)] = 30
    max_megabytes: Annotated[float, Field(gt=0, strict=True)] = 1024


class SqlSettings(Section):
    timeout_seconds: Seconds = 10
    memory_megabytes: Count = 2048
    allow_privileged_login: list[str] = []


class AgentSettings(Section):
    max_steps: Count = 25
    summarise_at_tokens: Count | None = None
    provider: Provider | None = None
    model: str | None = None
    anthropic_api_key: SecretStr | None = None
    anthropic_base_url: Url | None = None
    openai_api_key: SecretStr | None = None
    openai_base_url: Url | None = None
    ollama_host: str | None = None


class CalendarSource(Section):
    ics: SecretStr | None = None
    caldav: Url | None = None
    username: str | None = None
    password: SecretStr | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.ics) == bool(self.caldav):
            raise ValueError("give either `ics` or `caldav`")
        return self


class CalendarSettings(Section):
    working_hours: Annotated[
        str, Field(pattern=r"^\d\d:[0-5]\d-\d\d:[0-5]\d$"), AfterValidator(_working_hours)
    ] = "09:00-17:00"
    working_days: list[Weekday] = ["mon", "tue", "wed", "thu", "fri"]
    email: str | None = None
    default: str = "local"
    sources: dict[str, CalendarSource] = {}
    timeout_seconds: Seconds = 15
    cache_seconds: Annotated[float, Field(ge=0, strict=True)] = 300

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        if "local" in self.sources or any("/" in name for name in self.sources):
            raise ValueError("a source cannot be called `local`, or have `/` in its name")
        names = ["local", *(name for name, source in self.sources.items() if source.caldav)]
        if self.default.partition("/")[0] not in names:
            meant = nearest(self.default, names)
            raise ValueError(f"default must be a writable calendar. Did you mean {meant!r}?")
        return self


class GitHubSettings(Section):
    repos: list[str] = []
    writes: Literal["ask", "allow", "off"] = "ask"
    token: SecretStr | None = None
    default_repo: str | None = None
    api_url: Annotated[str, Field(pattern=r"^https?://[^\s@?#]+$")] = "https://api.github.com"
    timeout_seconds: Seconds = 15


class OtherServer(Section):
    command: str | None = None
    args: list[str] = []
    env: dict[str, SecretStr] = {}
    url: Url | None = None
    token: SecretStr | None = None
    trusted: bool = False
    timeout_seconds: Seconds = 300

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either `command` or `url`")
        if (self.url and (self.args or self.env)) or (self.command and self.token):
            raise ValueError("`args` and `env` go with `command`, and `token` with `url`")
        return self


class Peer(Section):
    url: Url
    token: SecretStr | None = None
    trusted: bool = False
    timeout_seconds: Seconds = 600


class A2ASettings(Section):
    name: str = "Workbench"
    description: str | None = None
    public_url: Url | None = None
    takeover_seconds: Seconds = 30
    max_depth: Count = 3
    max_running: Count = 16
    max_run_seconds: Seconds = 3600
    keep_days: Annotated[float, Field(gt=0, strict=True, le=36_500)] = 7
    webhook_hosts: list[Annotated[str, AfterValidator(_host_name)]] = []


class HttpSettings(Section):
    allowed_hosts: list[Annotated[str, AfterValidator(_host_name)]] = []
    max_calls: Count = 100
    max_request_megabytes: Count = 32
    drain_seconds: Seconds = 25
    sticky_sessions: bool = False

    @property
    def max_request_bytes(self) -> int:
        return self.max_request_megabytes * 2**20


class AuthSettings(Section):
    issuer: Annotated[Url, AfterValidator(_not_in_the_clear)]
    audience: Annotated[str, Field(min_length=1)]
    jwks_url: Annotated[Url, AfterValidator(_not_in_the_clear)] | None = None
    resource: Url | None = None
