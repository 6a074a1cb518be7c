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
    """Folders that the file tools may read and change. With none, a sample folder is offered."""
    read_only_roots: list[Path] = []
    """Folders that they may only read."""
    deny: list[str] = []
    """Patterns added to the built-in deny list."""
    allow: list[str] = []
    """Exceptions to the deny list."""
    encodings: list[Annotated[str, AfterValidator(_known_encoding)]] = Field(
        default=[*_UNICODE, system.latin_code_page(), "cp1251", "cp932", "gb18030", "mac-roman"],
        min_length=1,
    )
    """What detection chooses among. Each added code page makes short texts easier to mistake.
    In a Central European locale, `cp1250` takes the place of `cp1252`."""
    timeout_seconds: Seconds = 30
    """For a listing, a search or a document."""


class Rule(Section):
    path: Annotated[str, Field(pattern=r"^[^\x00]*[^\x00\s][^\x00]*$", max_length=500)] | None = (
        None
    )
    """What a change touches, once links and `..` are resolved: a folder, a file or a glob."""
    tool: Annotated[str, Field(min_length=1)] | None = None
    """A tool, by name or glob. With `path`, both must match."""
    action: Action
    """The strictest of the rules that match wins."""

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.path or self.tool):
            raise ValueError("give `path`, `tool` or both")
        return self


class JournalSettings(Section):
    max_age_days: Annotated[float, Field(gt=0, strict=True)] = 30
    """How long a change can be undone. Then all that was kept of it is erased."""
    max_megabytes: Annotated[float, Field(gt=0, strict=True)] = 1024
    """For copies of what was overwritten. A change that would go past it is refused."""

    @property
    def max_age_seconds(self) -> float:
        return self.max_age_days * 86_400


class SqlSettings(Section):
    timeout_seconds: Seconds = 10
    """For a query."""
    memory_megabytes: Count = 2048
    """For each query's worker process."""
    allow_privileged_login: list[str] = []
    """Databases whose login may have more rights than reading needs."""


class AgentSettings(Section):
    max_steps: Count = 25
    """Model replies allowed for a question."""
    prebuilt: bool = False
    """Run on LangChain's `create_agent`."""
    summarise_at_tokens: Count | None = None
    """By default 70% of the model's window, and at most 150,000."""
    window_tokens: Count | None = None
    """The model's window. By default what its provider says, or else 32,768."""
    provider: Provider | None = None
    """By default the first that is set up."""
    model: str | None = None
    """The provider's name for it."""
    anthropic_api_key: SecretStr | None = None
    """Anthropic's key."""
    anthropic_base_url: Url | None = None
    """In place of Anthropic's own address."""
    openai_api_key: SecretStr | None = None
    """OpenAI's key, or a compatible server's."""
    openai_base_url: Url | None = None
    """A compatible server, which is spoken to in Chat Completions."""
    gemini_api_key: SecretStr | None = None
    """Google's key."""
    gemini_base_url: Url | None = None
    """In place of Google's own address."""
    ollama_host: str | None = None
    """By default this machine's Ollama."""


class CalendarSource(Section):
    ics: SecretStr | None = None
    """The path or URL of a calendar to read."""
    caldav: Url | None = None
    """Or the URL of a CalDAV server, to read and write."""
    username: str | None = None
    """For CalDAV."""
    password: SecretStr | None = None
    """For CalDAV."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.ics) == bool(self.caldav):
            raise ValueError("give either `ics` or `caldav`")
        return self


class CalendarSettings(Section):
    working_hours: Annotated[
        str, Field(pattern=r"^\d\d:[0-5]\d-\d\d:[0-5]\d$"), AfterValidator(_working_hours)
    ] = "09:00-17:00"
    """When free slots may be."""
    working_days: list[Weekday] = ["mon", "tue", "wed", "thu", "fri"]
    """The days on which they may be."""
    email: str | None = None
    """Your address: the organiser of your meetings, and the attendee whose no frees the time."""
    default: str = "local"
    """Where new events go."""
    sources: dict[str, CalendarSource] = {}
    timeout_seconds: Seconds = 15
    """For a feed or a CalDAV server."""
    cache_seconds: Annotated[float, Field(ge=0, strict=True)] = 300
    """How long a fetched feed is reused."""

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
    """If set, the only ones read. Posts go only to these or the default."""
    writes: Literal["ask", "allow", "off"] = "ask"
    """`allow` leaves the asking to the host, and `off` unlists the tools that post."""
    token: SecretStr | None = None
    """With neither a token nor a repository, the tools read samples."""
    default_repo: str | None = None
    """As OWNER/NAME."""
    api_url: Annotated[str, Field(pattern=r"^https?://[^\s@?#]+$")] = "https://api.github.com"
    """For GitHub Enterprise, `https://HOST/api/v3`."""
    timeout_seconds: Seconds = 15
    """For a request."""


class OtherServer(Section):
    command: str | None = None
    """A program that speaks MCP on stdio."""
    args: list[str] = []
    """Its arguments."""
    env: dict[str, SecretStr] = {}
    """Its variables."""
    url: Url | None = None
    """Or the address of a running server."""
    token: SecretStr | None = None
    """A bearer token for that address."""
    scopes: list[str] | None = None
    """What `workbench login` asks for. By default, what the server suggests."""
    trusted: bool = False
    """Believe its annotations."""
    timeout_seconds: Seconds = 300
    """For a call."""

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
    """Its card is at `/.well-known/agent-card.json` under this, unless this ends in `.json`."""
    token: SecretStr | None = None
    """A bearer token, sent to that origin only."""
    trusted: bool = False
    """Delegate without asking, until untrusted text is read."""
    timeout_seconds: Seconds = 600
    """For a task. It starts again after each of your answers."""


class A2ASettings(Section):
    name: str = "Workbench"
    """On the card."""
    description: str | None = None
    """On the card."""
    public_url: Url | None = None
    """The address that callers use, if a proxy stands in between."""
    takeover_seconds: Seconds = 30
    """Within this, a silent replica's tasks go to another."""
    max_depth: Count = 3
    """How often one task may be handed on."""
    max_running: Count = 16
    """Tasks at once, on each replica."""
    max_running_per_caller: Count | None = None
    """Of those, one caller's. By default three quarters, or all on a server without tokens."""
    max_run_seconds: Seconds = 3600
    """Work between two questions, after which a task fails."""
    keep_days: Annotated[float, Field(gt=0, strict=True, le=36_500)] = 7
    """How long ended tasks are kept."""
    webhook_hosts: list[Annotated[str, AfterValidator(_host_name)]] = []
    """Hosts that may get push notifications, though their addresses are not public."""


class HttpSettings(Section):
    allowed_hosts: list[Annotated[str, AfterValidator(_host_name)]] = []
    """Further names under which the server is reached, without a port."""
    max_calls: Count = 100
    """Calls in flight for each caller, on each replica."""
    max_request_megabytes: Count = 32
    """The size of a request."""
    drain_seconds: Seconds = 25
    """How long running work gets after SIGTERM."""
    sticky_sessions: bool = False
    """Say so if the load balancer keeps each client on one replica."""

    @property
    def max_open_requests(self) -> int:
        """Besides its calls, a client holds streams open, and cancels."""
        return 4 * self.max_calls

    @property
    def max_request_bytes(self) -> int:
        return self.max_request_megabytes * 2**20


class AuthSettings(Section):
    issuer: Annotated[Url, AfterValidator(_not_in_the_clear)]
    """The identity provider, exactly as its tokens name it."""
    audience: Annotated[str, Field(min_length=1)]
    """What its tokens must be meant for."""
    jwks_url: Annotated[Url, AfterValidator(_not_in_the_clear)] | None = None
    """Its keys, if it has no discovery document."""
    resource: Url | None = None
    """This server's public URL, if the audience is not that."""
    scopes: list[Annotated[str, Field(pattern=r"^[!#-\[\]-~]+$")]] = []
    """What clients are told to ask for. By default, to read in each toolset that is on."""
