"""The tables of `config.toml`. The manual takes its text from the fields' docstrings."""

import codecs
import re
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr, model_validator

from workbench_mcp import system
from workbench_mcp.errors import suggestion

_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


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
Action = Literal["allow", "ask", "deny"]
Provider = Literal["anthropic", "openai", "google", "ollama"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class FileSettings(Section):
    roots: list[Path] = []
    """The folders that the tools may read and change. With no root, a sample folder is offered."""
    read_only_roots: list[Path] = []
    """The folders that the tools may only read."""
    deny: list[str] = []
    """More names to keep from the tools, as patterns. They are added to the built-in deny list."""
    allow: list[str] = []
    """Patterns for names that the tools may use although the deny list has them."""
    encodings: list[Annotated[str, AfterValidator(_known_encoding)]] = Field(
        default=[*_UNICODE, system.latin_code_page(), "cp1251", "cp932", "gb18030", "mac-roman"],
        min_length=1,
    )
    """The encodings among which a file's is detected. Each one that you add makes it easier to
    misread a short text. In a Central European locale, `cp1250` takes the place of `cp1252`."""
    timeout_seconds: Seconds = 30
    """The time allowed for a listing, a search or a document."""


class Rule(Section):
    path: Annotated[str, Field(pattern=r"^[^\x00]*[^\x00\s][^\x00]*$", max_length=500)] | None = (
        None
    )
    """The folder, file or glob that the rule covers, once links and `..` are resolved."""
    tool: Annotated[str, Field(min_length=1)] | None = None
    """The tool that the rule covers, by name or glob. If `path` is given too, both must match."""
    action: Action
    """What happens to a call that matches. If several rules match, the strictest wins."""

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.path or self.tool):
            raise ValueError("give `path`, `tool` or both")
        return self


class JournalSettings(Section):
    max_age_days: Annotated[float, Field(gt=0, strict=True)] = 30
    """How long a change can be undone. After that, all that was kept of it is erased."""
    max_megabytes: Annotated[float, Field(gt=0, strict=True)] = 1024
    """The room for copies of what was overwritten. A change that would not fit is refused."""

    @property
    def max_age_seconds(self) -> float:
        return self.max_age_days * 86_400

    @property
    def max_bytes(self) -> int:
        return int(self.max_megabytes * 2**20)


class SqlSettings(Section):
    timeout_seconds: Seconds = 10
    """The time allowed for a query."""
    memory_megabytes: Count = 2048
    """The memory allowed for the worker that runs a query."""
    allow_privileged_login: list[str] = []
    """The databases, by name, whose login may have more rights than reading needs."""


class AgentSettings(Section):
    max_steps: Count = 25
    """How many replies the model may give while it works on one question."""
    prebuilt: bool = False
    """Use LangChain's `create_agent` in place of Workbench's own graph."""
    summarise_at_tokens: Count | None = None
    """The size at which a conversation is summarised. By default it is 70% of the model's window,
    and at most 150,000."""
    window_tokens: Count | None = None
    """How many tokens the model can take. By default it is what the provider says, or 32,768."""
    provider: Provider | None = None
    """Who runs the model. By default it is the first that is set up."""
    model: str | None = None
    """The model, by the provider's name for it."""
    anthropic_api_key: SecretStr | None = None
    """Your key for Anthropic."""
    anthropic_base_url: Url | None = None
    """An address to use in place of Anthropic's own."""
    openai_api_key: SecretStr | None = None
    """Your key for OpenAI, or for a compatible server."""
    openai_base_url: Url | None = None
    """The address of a server that is compatible with OpenAI's Chat Completions."""
    gemini_api_key: SecretStr | None = None
    """Your key for Google's Gemini."""
    gemini_base_url: Url | None = None
    """An address to use in place of Google's own."""
    ollama_host: str | None = None
    """Where Ollama runs. By default it is this machine."""


class CalendarSource(Section):
    ics: SecretStr | None = None
    """The path or URL of an ICS calendar, which is only read."""
    caldav: Url | None = None
    """The URL of a CalDAV server, which is read and written. Give either this or `ics`."""
    username: str | None = None
    """Your name on the CalDAV server."""
    password: SecretStr | None = None
    """Your password on the CalDAV server."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.ics) == bool(self.caldav):
            raise ValueError("give either `ics` or `caldav`")
        return self


class CalendarSettings(Section):
    working_hours: Annotated[
        str, Field(pattern=r"^\d\d:[0-5]\d-\d\d:[0-5]\d$"), AfterValidator(_working_hours)
    ] = "09:00-17:00"
    """The hours in which free slots are offered."""
    working_days: list[Weekday] = ["mon", "tue", "wed", "thu", "fri"]
    """The days on which free slots are offered."""
    email: str | None = None
    """Your address. It organises your meetings, and a meeting that it declined leaves you free."""
    default: str = "local"
    """The calendar that new events go to."""
    sources: dict[str, CalendarSource] = {}
    timeout_seconds: Seconds = 15
    """The time allowed for a request to an ICS address or a CalDAV server."""
    cache_seconds: Annotated[float, Field(ge=0, strict=True)] = 300
    """How long an ICS address's calendar is used before it is fetched again."""

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        if "local" in self.sources or any("/" in name for name in self.sources):
            raise ValueError("a source cannot be called `local`, or have `/` in its name")
        names = ["local", *(name for name, source in self.sources.items() if source.caldav)]
        if self.default.partition("/")[0] not in names:
            guess = suggestion(self.default, names)
            raise ValueError(f"default must be a writable calendar: {', '.join(names)}.{guess}")
        return self


class GitHubSettings(Section):
    repos: list[str] = []
    """If set, only these repositories are read. Posts go only to these, or to `default_repo`."""
    writes: Literal["ask", "allow", "off"] = "ask"
    """`ask` needs your yes to each post, `allow` leaves the asking to your host, and `off` takes
    away the tools that post."""
    token: SecretStr | None = None
    """Your token. With neither a token nor a repository, the tools read samples."""
    default_repo: str | None = None
    """The repository that is meant when a call names none, as `owner/name`."""
    api_url: Annotated[str, Field(pattern=r"^https?://[^\s@?#]+$")] = "https://api.github.com"
    """The address of the API. For GitHub Enterprise it is `https://HOST/api/v3`."""
    timeout_seconds: Seconds = 15
    """The time allowed for a request."""


class OtherServer(Section):
    command: str | None = None
    """The program to start. It must speak MCP on stdio."""
    args: list[str] = []
    """The program's arguments."""
    env: dict[str, SecretStr] = {}
    """The program's environment variables."""
    url: Url | None = None
    """The address of a server that is already running. Give either this or `command`."""
    token: SecretStr | None = None
    """A bearer token to send to that address."""
    scopes: list[str] | None = None
    """The scopes that `workbench login` asks for. By default they are the server's suggestion."""
    trusted: bool = False
    """Believe the server when it says that a tool only reads, or reaches nothing outside."""
    timeout_seconds: Seconds = 300
    """The time allowed for a call."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either `command` or `url`")
        if (self.url and (self.args or self.env)) or (self.command and (self.token or self.scopes)):
            raise ValueError(
                "`args` and `env` go with `command`, and `token` and `scopes` with `url`"
            )
        return self


class PeerSettings(Section):
    url: Url
    """The peer's address, which has its card at `/.well-known/agent-card.json`. If it ends in
    `.json`, it is the address of the card."""
    token: SecretStr | None = None
    """A bearer token. It is sent only to the scheme, host and port of `url`."""
    trusted: bool = False
    """Send it tasks without asking you, until the agent has read untrusted text."""
    timeout_seconds: Seconds = 600
    """The time allowed for a task. It starts again after each of your answers."""


class A2ASettings(Section):
    name: str = "Workbench"
    """The name on this agent's card."""
    description: str | None = None
    """The description on this agent's card."""
    public_url: Url | None = None
    """The address that callers use, if they come through a proxy."""
    takeover_seconds: Seconds = 30
    """If a replica stops responding, another takes over its tasks within this time."""
    max_depth: Count = 3
    """How many times a task may be handed from one agent to the next."""
    max_running: Count = 16
    """How many tasks may run at once on each replica."""
    max_running_per_caller: Count | None = None
    """How many of those may be one caller's. By default it is three quarters, or all of them on a
    server without tokens."""
    max_run_seconds: Seconds = 3600
    """A task fails if it works for this long without finishing or asking a question."""
    keep_days: Annotated[float, Field(gt=0, strict=True, le=36_500)] = 7
    """How long a task is kept after it has ended."""
    webhook_hosts: list[Annotated[str, AfterValidator(_host_name)]] = []
    """The hosts that may get push notifications although their addresses are not public."""


class HttpSettings(Section):
    allowed_hosts: list[Annotated[str, AfterValidator(_host_name)]] = []
    """More names under which the server may be reached, such as a proxy's. Give no port."""
    max_calls: Count = 100
    """How many calls each caller may have running on each replica. One more fails at once."""
    max_request_megabytes: Count = 32
    """The largest request that is accepted."""
    drain_seconds: Seconds = 25
    """How long running calls get to finish when the server is told to stop."""
    sticky_sessions: bool = False
    """Set this if your load balancer keeps each client on one replica."""

    @property
    def max_open_requests(self) -> int:
        """Besides its calls, a client holds streams open, and cancels."""
        return 4 * self.max_calls

    @property
    def max_request_bytes(self) -> int:
        return self.max_request_megabytes * 2**20


class AuthSettings(Section):
    issuer: Annotated[Url, AfterValidator(_not_in_the_clear)]
    """The identity provider's URL, exactly as `iss` has it in its tokens."""
    audience: Annotated[str, Field(min_length=1)]
    """The value that `aud` must have in those tokens."""
    jwks_url: Annotated[Url, AfterValidator(_not_in_the_clear)] | None = None
    """The address of the provider's keys, if it has no discovery document."""
    resource: Url | None = None
    """This server's public URL, if that is not the `audience`."""
    scopes: list[Annotated[str, Field(pattern=r"^[!#-\[\]-~]+$")]] = []
    """The scopes that clients are told to ask for. By default they are the read scopes of the
    toolsets that are on."""
