"""Reads each source of settings, and stacks them so that every value keeps its origin."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dotenv
import platformdirs

from workbench_mcp.errors import SettingsError, nearest

Key = tuple[str, ...]

VARIABLES: Mapping[str, Key] = {
    "MCP_ALLOWED_DIRS": ("files", "roots"),
    "LLM_PROVIDER": ("agent", "provider"),
    "LLM_MODEL": ("agent", "model"),
    "ANTHROPIC_API_KEY": ("agent", "anthropic_api_key"),
    "ANTHROPIC_BASE_URL": ("agent", "anthropic_base_url"),
    "OPENAI_API_KEY": ("agent", "openai_api_key"),
    "OPENAI_BASE_URL": ("agent", "openai_base_url"),
    "OLLAMA_HOST": ("agent", "ollama_host"),
    "GITHUB_TOKEN": ("github", "token"),
    "GITHUB_DEFAULT_REPO": ("github", "default_repo"),
    "GITHUB_API_URL": ("github", "api_url"),
    "WORKBENCH_TIMEZONE": ("timezone",),
    "WORKBENCH_STATE_URL": ("state_url",),
    "WORKBENCH_TOKEN": ("token",),
}

_REFERENCE = re.compile(r"\$\{(\w+)\}")


@dataclass(frozen=True)
class Folders:
    """Where Workbench keeps its own files."""

    config: Path
    data: Path

    @classmethod
    def find(cls, home: str | Path | None) -> "Folders":
        if home:
            folder = Path(os.path.realpath(os.path.expanduser(home)))
            if folder.is_file():
                raise SettingsError(f"WORKBENCH_HOME must be a folder, but {folder} is a file.")
            return cls(folder, folder)
        platform = platformdirs.PlatformDirs("workbench", appauthor=False)
        return cls(platform.user_config_path.resolve(), platform.user_data_path.resolve())

    @property
    def state(self) -> Path:
        return self.data / "state"

    @property
    def samples(self) -> Path:
        return self.data / "samples"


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
) -> list[Value]:
    """Every value given anywhere, weakest first."""
    env_files = {file: _read_env_file(file) for file in _env_files(folders)}
    variables = {name: text for found in env_files.values() for name, text in found.items()}
    variables |= environ

    file = config_file or folders.config / "config.toml"
    config = _read_config(file) if config_file or file.exists() else {}
    values = [
        Value(key, _substitute(value, variables, file, key), str(file), file.parent)
        for key, value in _entries(config)
    ]
    referenced = set(_REFERENCE.findall(repr(config)))
    for env_file, found in env_files.items():
        _refuse_misspelt(found.keys() - referenced, env_file)
        # Even an empty variable beats the file, which is the way to switch a key off.
        unshadowed = {name: text for name, text in found.items() if name not in environ}
        values += _from_variables(unshadowed, env_file)
    values += _from_variables(environ, None)
    values += (Value(key, value, "command line") for key, value in _entries(flags))
    return values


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
        if (meant := nearest(name, VARIABLES, cutoff=0.88)) and not name.startswith(f"{meant}_"):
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
