"""The settings of one run, gathered from all their sources."""

import os
from collections.abc import Mapping
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import Annotated, Any
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, Field, PrivateAttr, SecretStr, ValidationError

from workbench_mcp.errors import SettingsError, nearest
from workbench_mcp.rights import ToolsetName
from workbench_mcp.settings import sections
from workbench_mcp.settings.explain import explain
from workbench_mcp.settings.layers import Folders, Key, merge, read_layers


def _known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        meant = nearest(name, available_timezones())
        raise ValueError(f"{name!r} is not a time zone. Did you mean {meant!r}?") from None
    return name


def _postgres_url(url: SecretStr) -> SecretStr:
    if not url.get_secret_value().startswith(("postgresql://", "postgres://")):
        raise ValueError("it must start with postgresql://")
    return url


class Settings(sections.Section):
    """Keyword arguments beat the environment, which beats `.env`, which beats `config.toml`.

    Keywords have the shape of `config.toml`: `Settings(files={"roots": ["~/notes"]})`.
    `config_file` and `home` stand for `--config` and `WORKBENCH_HOME`, and `environ` replaces
    the process's environment. A wrong setting raises an error whose text names its source.
    """

    timezone: Annotated[str, AfterValidator(_known_zone)] | None = None
    """An IANA name. By default this machine's zone."""
    toolsets: list[ToolsetName] | None = Field(default=None, min_length=1)
    """By default all."""
    read_only: bool = False
    """Offer no tool that writes."""
    token: SecretStr | None = None
    """One bearer token with every right but approving. `chat --url` sends it."""
    state_url: Annotated[SecretStr, AfterValidator(_postgres_url)] | None = None
    """Keep the state on PostgreSQL, as replicas must. By default it is in SQLite."""
    files: sections.FileSettings = Field(default_factory=sections.FileSettings)
    journal: sections.JournalSettings = Field(default_factory=sections.JournalSettings)
    databases: dict[str, str] = Field(default={}, repr=False)
    """`NAME = PATH_OR_URL`. With none, a sample database is offered."""
    sql: sections.SqlSettings = Field(default_factory=sections.SqlSettings)
    agent: sections.AgentSettings = Field(default_factory=sections.AgentSettings)
    calendar: sections.CalendarSettings = Field(default_factory=sections.CalendarSettings)
    github: sections.GitHubSettings = Field(default_factory=sections.GitHubSettings)
    servers: dict[str, sections.OtherServer] = Field(default_factory=dict)
    peers: dict[str, sections.Peer] = Field(default_factory=dict)
    a2a: sections.A2ASettings = Field(default_factory=sections.A2ASettings)
    http: sections.HttpSettings = Field(default_factory=sections.HttpSettings)
    auth: sections.AuthSettings | None = None

    _folders: Folders = PrivateAttr()
    _config_file: Path = PrivateAttr()
    _origins: dict[Key, str] = PrivateAttr()

    def __init__(
        self,
        *,
        config_file: str | Path | None = None,
        home: str | Path | None = None,
        environ: Mapping[str, str] | None = None,
        **overrides: Any,
    ) -> None:
        environ = os.environ if environ is None else environ
        folders = Folders.find(home or environ.get("WORKBENCH_HOME"))
        named_file = Path(os.path.expanduser(config_file)).absolute() if config_file else None
        values = read_layers(folders, named_file, environ, overrides)
        try:
            super().__init__(**merge(values))
        except ValidationError as error:
            raise SettingsError(explain(error, type(self), values)) from None
        self._folders = folders
        self._origins = {item.key: item.origin for item in values}
        self._config_file = named_file or folders.config / "config.toml"

    @property
    def folders(self) -> Folders:
        return self._folders

    @property
    def config_file(self) -> Path:
        return self._config_file

    @property
    def origins(self) -> Mapping[Key, str]:
        """For each key that was given, the file, variable or command line whose value won."""
        return self._origins

    @property
    def zone(self) -> tzinfo:
        """The user's time zone: the configured one, or else this machine's."""
        if self.timezone:
            return ZoneInfo(self.timezone)
        import tzlocal

        try:
            return tzlocal.get_localzone()
        except (LookupError, ValueError):
            # `TZ` may hold a POSIX rule, which has an offset but no name.
            return datetime.now().astimezone().tzinfo or UTC
