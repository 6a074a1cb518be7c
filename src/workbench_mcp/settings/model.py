"""The settings of one run: read from each source, stacked, and checked."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin
from zoneinfo import ZoneInfo, available_timezones

import dotenv
from pydantic import AfterValidator, BaseModel, Field, PrivateAttr, SecretStr, ValidationError
from pydantic_core import ErrorDetails

from workbench_mcp import system
from workbench_mcp.errors import SettingsError, correction, suggestion
from workbench_mcp.rights import ToolsetName
from workbench_mcp.settings import sections

Key = tuple[str, ...]

VARIABLES: Mapping[str, Key] = {
    "MCP_ALLOWED_DIRS": ("files", "roots"),
    "LLM_PROVIDER": ("agent", "provider"),
    "LLM_MODEL": ("agent", "model"),
    "ANTHROPIC_API_KEY": ("agent", "anthropic_api_key"),
    "ANTHROPIC_BASE_URL": ("agent", "anthropic_base_url"),
    "OPENAI_API_KEY": ("agent", "openai_api_key"),
    "OPENAI_BASE_URL": ("agent", "openai_base_url"),
    "GEMINI_API_KEY": ("agent", "gemini_api_key"),
    "GOOGLE_GEMINI_BASE_URL": ("agent", "gemini_base_url"),
    "OLLAMA_HOST": ("agent", "ollama_host"),
    "GITHUB_TOKEN": ("github", "token"),
    "GITHUB_DEFAULT_REPO": ("github", "default_repo"),
    "GITHUB_API_URL": ("github", "api_url"),
    "WORKBENCH_TIMEZONE": ("timezone",),
    "WORKBENCH_STATE_URL": ("state_url",),
    "WORKBENCH_TOKEN": ("token",),
}

_REFERENCE = re.compile(r"\$\{(\w+)\}")


# Reads each source of settings, and stacks them so that every value keeps its origin.


@dataclass(frozen=True)
class Folders:
    """Where Workbench keeps its own files."""

    config: Path
    data: Path

    @classmethod
    def find(cls, home: str | Path | None) -> "Folders":
        if home:
            folder = Path(system.real_path(os.path.expanduser(home)))
            if folder.is_file():
                raise SettingsError(f"WORKBENCH_HOME must be a folder, but {folder} is a file.")
            return cls(folder, folder)
        folders = cls(*system.own_folders())
        if not folders.state.exists() and (former := former_states()):
            folders._bring_along(former[0].parent)
        return folders

    def _bring_along(self, former: Path) -> None:
        try:
            self.data.mkdir(exist_ok=True)
            (former / "state").rename(self.state)
        except OSError as error:
            if not self.state.exists():  # Or another process has just moved it.
                raise SettingsError(
                    f"Workbench now keeps its state in {self.data}, and cannot move it there from "
                    f"{former}: {error.strerror}. Quit the programs that run Workbench, and try "
                    "again."
                ) from None
        with suppress(OSError):
            (former / "samples").rename(self.samples)

    @cached_property
    def state(self) -> Path:
        return self.data / "state"

    @property
    def samples(self) -> Path:
        return self.data / "samples"


def former_states() -> list[Path]:
    """Those that lie where Workbench no longer looks, the one that was used last first."""

    def last_use(state: Path) -> float:
        return max(file.stat().st_mtime for file in state.glob("workbench.sqlite*"))

    states = (folder / "state" for folder in system.former_data_folders())
    with suppress(FileNotFoundError, ValueError):  # Another process is moving one.
        found = (state for state in states if (state / "workbench.sqlite").exists())
        return sorted(found, key=last_use, reverse=True)
    return []


@dataclass(frozen=True)
class Value:
    key: Key
    value: Any
    origin: str
    """The file or variable to name in a message."""
    base: Path | None = None
    """What a relative path is taken from; the working directory if none."""


def read_layers(
    folders: Folders, config_file: Path | None, environ: Mapping[str, str], flags: Mapping[str, Any]
) -> tuple[list[Value], dict[Key, str]]:
    """Every value given anywhere, weakest first; and the peers and servers left out, with why."""
    env_files = {file: _read_env_file(file) for file in _env_files(folders)}
    variables = {name: text for found in env_files.values() for name, text in found.items()}
    variables |= environ

    file = config_file or folders.config / "config.toml"
    config = _read_config(file) if config_file or file.exists() else {}
    values, left_out = [], {}
    for key, value in _entries(config):
        try:
            values.append(
                Value(key, _substitute(value, variables, file, key), str(file), file.parent)
            )
        except SettingsError as unset:  # Which is no reason to stop what does not use it.
            if key[0] not in {"peers", "servers"} or not isinstance(value, dict):
                raise
            left_out[key] = str(unset)
            if "command" in value:  # Its files are guarded, wherever it is run from.
                program = {name: value[name] for name in ("command", "args") if name in value}
                values.append(Value(key, _substitute(program, variables, file, key), str(file)))
    referenced = set(_REFERENCE.findall(repr(config)))
    for env_file, found in env_files.items():
        _refuse_misspelt(found.keys() - referenced, env_file)
        # Even an empty variable beats the file, which is the way to switch a key off.
        unshadowed = {name: text for name, text in found.items() if name not in environ}
        values += _from_variables(unshadowed, env_file)
    values += _from_variables(environ, None)
    values += (Value(key, value, "command line") for key, value in _entries(flags))
    return values, left_out


def merge(values: list[Value]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for item in values:
        *tables, name = item.key
        table = merged.setdefault(tables[0], {}) if tables else merged
        # A table given as something else stays, for validation to report.
        if isinstance(table, dict):
            table[name] = _with_absolute_paths(item)
    return merged


def _entries(tables: Mapping[str, Any]) -> Iterator[tuple[Key, Any]]:
    """Settings override one another key by key, except the databases, which go as a set."""
    for name, value in tables.items():
        if isinstance(value, Mapping) and value and name != "databases":
            yield from (((name, key), inner) for key, inner in value.items())
        else:
            yield (name,), value


def _with_absolute_paths(item: Value) -> Any:
    def absolute(path: object) -> object:
        if not isinstance(path, str | Path) or "://" in str(path):
            return path
        if not str(path).strip() or "\0" in str(path):
            raise SettingsError(
                f"{item.origin}: {'.'.join(item.key)} holds an empty path or a NUL."
            )
        return str((item.base or Path()).joinpath(os.path.expanduser(path)).absolute())

    if item.key in {("files", "roots"), ("files", "read_only_roots")}:
        is_list = isinstance(item.value, list | tuple)
        return [absolute(path) for path in item.value] if is_list else item.value
    if item.key == ("databases",) and isinstance(item.value, Mapping):
        return {name: absolute(location) for name, location in item.value.items()}
    return item.value


def _env_files(folders: Folders) -> list[Path]:
    """Never the working directory's: a downloaded folder must not choose our endpoints."""
    source = Path(__file__).resolve().parents[2]
    in_checkout = source.name == "src" and (source.parent / "pyproject.toml").is_file()
    candidates = [source.parent / ".env"] if in_checkout else []
    return [file for file in [*candidates, folders.config / ".env"] if file.is_file()]


def _read_env_file(file: Path) -> dict[str, str]:
    try:
        found = dotenv.dotenv_values(file, encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise _unreadable(file, error) from None
    return {name: text for name, text in found.items() if text}


def _read_config(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeError) as error:
        raise _unreadable(file, error) from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{file}: not valid TOML: {error}") from None


def _unreadable(file: Path, error: OSError | UnicodeError) -> SettingsError:
    cause = error.strerror if isinstance(error, OSError) else "it must be saved as UTF-8"
    return SettingsError(f"{file}: cannot be read: {cause}.")


def _refuse_misspelt(names: set[str], file: Path) -> None:
    # Unrelated variables may live in the same file, so only a near miss is an error.
    for name in sorted(names - VARIABLES.keys()):
        if meant := correction(name, VARIABLES):
            raise SettingsError(f"{file}: unknown variable {name}. Did you mean {meant}?")


def _from_variables(variables: Mapping[str, str], file: Path | None) -> Iterator[Value]:
    for name, key in VARIABLES.items():
        if text := variables.get(name, "").strip():
            is_list = name == "MCP_ALLOWED_DIRS"
            value = [part for part in text.split(os.pathsep) if part] if is_list else text
            yield Value(key, value, f"{file or 'environment'}: {name}", file and file.parent)


def _substitute(value: Any, variables: Mapping[str, str], file: Path, key: Key) -> Any:
    def look_up(reference: re.Match[str]) -> str:
        if reference[1] not in variables:
            raise SettingsError(f"{file}: {'.'.join(key)} uses {reference[0]}, which is not set.")
        return variables[reference[1]]

    if isinstance(value, str):
        return _REFERENCE.sub(look_up, value)
    if isinstance(value, list):
        return [_substitute(item, variables, file, key) for item in value]
    if isinstance(value, dict):
        return {
            name: _substitute(item, variables, file, (*key, name)) for name, item in value.items()
        }
    return value


# Words a validation error as: the file, the key, and the nearest thing that is valid.


def explain(error: ValidationError, model: type[BaseModel], values: list[Value]) -> str:
    return "\n".join(_explain_one(problem, model, values) for problem in error.errors())


def _explain_one(problem: ErrorDetails, model: type[BaseModel], values: list[Value]) -> str:
    key = tuple(part for part in problem["loc"] if isinstance(part, str))
    origin = next(
        (item.origin for item in reversed(values) if _overlaps(item.key, key)), "settings"
    )
    name = ".".join(key)
    if problem["type"] == "extra_forbidden":
        return f"{origin}: unknown key {name}. {_key_advice(key, model)}"
    if problem["type"] == "missing":
        return f"{origin}: {name} is missing."
    if problem["type"] == "literal_error":
        given = str(problem["input"])
        choices = re.findall(r"'(.+?)'", problem["ctx"]["expected"])
        return (
            f"{origin}: {name} cannot be {given!r}.{suggestion(given, choices)} "
            f"Choose from {', '.join(choices)}."
        )
    # Other values are not echoed, because they may be secrets.
    reason = "should be a table" if problem["type"] == "model_type" else problem["msg"]
    return f"{origin}: bad value for {name}: {reason.removeprefix('Value error, ')}"


def _overlaps(one: Key, other: Key) -> bool:
    return one[: len(other)] == other[: len(one)]


def _key_advice(key: Key, model: type[BaseModel]) -> str:
    known = list(_keys(model, (), key))
    siblings = [other[-1] for other in known if other[:-1] == key[:-1]]
    misplaced = [other for other in known if other[-1] == key[-1]]
    if meant := correction(key[-1], siblings):
        return f"Did you mean {'.'.join((*key[:-1], meant))}?"
    if len(misplaced) == 1:
        return f"Did you mean {'.'.join(misplaced[0])}?"
    return f"The keys here are: {', '.join(siblings)}."


def _keys(annotation: Any, prefix: Key, given: Key) -> Iterator[Key]:
    """All valid keys. Tables that the user names take their name from `given`."""
    if get_origin(annotation) is dict:
        if given[: len(prefix)] == prefix and len(given) > len(prefix):
            yield from _keys(get_args(annotation)[1], given[: len(prefix) + 1], given)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield (*prefix, name)
            yield from _keys(field.annotation, (*prefix, name), given)
    else:
        for option in get_args(annotation):
            yield from _keys(option, prefix, given)


def _known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone. {zone_advice(name)}") from None
    return name


def zone_advice(name: str) -> str:
    zones = {zone: zone for zone in sorted(available_timezones())}
    zones = {zone.rpartition("/")[2]: zone for zone in zones if "Etc/" not in zone} | zones
    meant = correction(name, zones)
    return f"Did you mean {zones[meant]!r}?" if meant else "Use an IANA name, like Europe/Berlin."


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
    """Your time zone, as an IANA name such as `Europe/Berlin`. By default it is this machine's."""
    toolsets: list[ToolsetName] | None = Field(default=None, min_length=1)
    """The toolsets to offer. By default all are offered."""
    read_only: bool = False
    """Offer no tool that changes or publishes anything."""
    token: SecretStr | None = None
    """A bearer token for HTTP. A server accepts it for everything but approving, and `chat --url`
    and `relay` send it."""
    state_url: Annotated[SecretStr, AfterValidator(_postgres_url)] | None = None
    """A PostgreSQL URL at which to keep the state, as replicas must. By default it is in SQLite."""
    files: sections.FileSettings = Field(default_factory=sections.FileSettings)
    rules: list[sections.Rule] = Field(default_factory=list)
    journal: sections.JournalSettings = Field(default_factory=sections.JournalSettings)
    databases: dict[str, str] = Field(default={}, repr=False)
    """A table of `NAME = PATH_OR_URL`. With no database, a sample one is offered."""
    sql: sections.SqlSettings = Field(default_factory=sections.SqlSettings)
    agent: sections.AgentSettings = Field(default_factory=sections.AgentSettings)
    calendar: sections.CalendarSettings = Field(default_factory=sections.CalendarSettings)
    github: sections.GitHubSettings = Field(default_factory=sections.GitHubSettings)
    servers: dict[str, sections.OtherServer] = Field(default_factory=dict)
    peers: dict[str, sections.PeerSettings] = Field(default_factory=dict)
    a2a: sections.A2ASettings = Field(default_factory=sections.A2ASettings)
    http: sections.HttpSettings = Field(default_factory=sections.HttpSettings)
    auth: sections.AuthSettings | None = None

    _folders: Folders = PrivateAttr()
    _config_file: Path = PrivateAttr()
    _origins: dict[Key, str] = PrivateAttr()
    _left_out: dict[Key, str] = PrivateAttr()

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
        values, left_out = read_layers(folders, named_file, environ, overrides)
        try:
            super().__init__(**merge(values))
        except ValidationError as error:
            raise SettingsError(explain(error, type(self), values)) from None
        self._folders = folders
        self._left_out = left_out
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
    def left_out(self) -> Mapping[Key, str]:
        """The peers and servers that use a variable which is not set, each with that message."""
        return self._left_out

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
