"""Path patterns, and the deny list: secrets that no tool sees, and files that no tool writes."""

import fnmatch
import os
import re
import shlex
import site
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress
from pathlib import Path, PurePath
from typing import TYPE_CHECKING
from urllib.parse import unquote

import bracex

from workbench_mcp import system
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.paths import Root, as_typed, folded, is_within

if TYPE_CHECKING:
    from workbench_mcp.settings import Settings
    from workbench_mcp.settings.sections import OtherServer

_PATTERN_LIMIT = 1_000
_ALTERNATIVES_LIMIT = 200

_Step = Callable[[str], object] | None
"""Matches one name. None stands for `**`."""

_CHANGES_FOLDER = frozenset({"--directory", "--cwd", "--chdir", "--prefix", "-C", "cd"})
_INTERPRETER = re.compile(r"(py|python[\d.]*|node)(\.exe)?", re.IGNORECASE)
_ENTRY_POINTS = ("__main__.py", "index.js", "package.json")

_KEY = re.compile(rf"\.key(?=$|{re.escape(os.sep)})", re.IGNORECASE)
DECK_MARK = b"PK\x03\x04"
DECK_INDEXES = ("Index.zip", "index.apxl", "index.apxl.gz")

SECRETS = (
    *(".env", ".env.*", ".env-*", ".env_*", ".env~", "*.env", ".envrc"),
    *("*.key.bak", "*.key.old", "*.key~", "*.pem.bak", "*.pem.old", "*.pem~"),
    *(".ssh", "id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", ".gnupg", ".password-store"),
    *("*.pem", "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore", "*.kdbx"),
    *(".aws", ".azure", ".kube", ".oci", ".config/gcloud", "AppData/Roaming/gcloud", ".s3cfg"),
    *("application_default_credentials.json", "*.tfstate", "*.tfstate.backup", ".vault-token"),
    *(".netrc", "_netrc", ".pgpass", ".my.cnf", ".npmrc", ".pypirc", ".git-credentials"),
    *(".docker/config.json", ".config/gh/hosts.yml", "Library/Keychains"),
    *(".claude/.credentials.json", ".codex/auth.json", ".gemini/oauth_creds.json"),
    ".workbench-*.tmp",  # What a change has put out of sight, which may hold any of these.
    "*.workbench-*.bak",  # Copies of hosts' files, with other servers' keys in them.
)
NOT_SECRETS = ("*.example", "*.sample", "*.template", "*.dist", "*.pub", "example.env")

RUNS_CODE = (
    *(".git", ".hg", ".gitconfig", ".config/git/config"),
    *(".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases"),
    *(".zshrc", ".zshenv", ".zprofile", ".zlogin", ".zlogout", ".kshrc", ".cshrc", ".tcshrc"),
    *(".bashrc.d", ".config/fish", "profile.ps1", "*_profile.ps1", ".xprofile", ".xinitrc"),
    *(".config/autostart", ".config/systemd", "Library/LaunchAgents", "Programs/Startup"),
    *("claude_desktop_config.json", ".claude.json", ".mcp.json", "mcp.json", "mcp_config.json"),
    *(".claude/settings.json", ".claude/settings.local.json", ".codex/config.toml"),
    *(".gemini/settings.json", ".vscode/settings.json", ".vscode/tasks.json"),
    "mcp-config.json",
)

_ON_THE_WAY = frozenset(
    folded(name) for pattern in (*SECRETS, *RUNS_CODE) for name in pattern.split("/")[:-1]
)


# Shell-style patterns: `*`, `?`, `[a-z]`, `{a,b}`, and `**` for any number of folders.


class Globs:
    """A pattern matches the end of a path, at any depth, unless it starts with `/` or `./`.

    Built on `fnmatch`, whose expressions cannot backtrack without bound.
    """

    def __init__(self, patterns: Iterable[str], *, case_sensitive: bool = False) -> None:
        self._spell = as_typed if case_sensitive else folded
        self._patterns: list[list[_Step]] = []
        last_names = []
        for pattern in patterns:
            for option in _alternatives(self._spell(system.with_slashes(pattern))):
                parts = [part for part in option.split("/") if part not in {"", "."}] or ["*"]
                steps = [None if part == "**" else _compile([part]) for part in parts]
                self._patterns.append(steps if option.startswith(("/", "./")) else [None, *steps])
                last_names.append(parts[-1])
        self._last_name = _compile(last_names)
        # What a matching name has to contain. Nothing is sure of a pattern with a class.
        cores = {
            "" if "[" in name else max(re.split(r"[*?]", name), key=len) for name in last_names
        }
        self._cores = [core for core in cores if sum(map(core.__contains__, cores)) == 1]

    def could_end_with(self, name: str) -> bool:
        """A quick test that rules out nearly every path."""
        return bool(self._last_name(self._spell(name)))

    def match(self, parts: Sequence[str]) -> bool:
        if not parts or not self.could_end_with(parts[-1]):
            return False
        spelt = [self._spell(part) for part in parts]
        possible = (steps for steps in self._patterns if not steps[-1] or steps[-1](spelt[-1]))
        return any(_match(steps, spelt) for steps in possible)

    def likely(self, names: Sequence[str]) -> list[str]:
        """Those that pass `could_end_with`. Most folders are ruled out whole, in a few calls."""
        joined = self._spell("/".join(names))
        cores = list(filter(joined.__contains__, self._cores))
        if not cores or not names:
            return []
        spelt = joined.split("/")
        holding = {name for core in cores for name in spelt if core in name}
        matching = set(filter(self._last_name, holding))
        return list(compress(names, map(matching.__contains__, spelt))) if matching else []

    def select(
        self, parts: Sequence[str], entries: Sequence[os.DirEntry[str]]
    ) -> list[os.DirEntry[str]]:
        """Those that match, of the entries of the folder at `parts`."""
        likely = self.likely([entry.name for entry in entries])
        names = {name for name in likely if self.match((*parts, name))}
        return [entry for entry in entries if entry.name in names] if names else []

    def match_or_below(self, parts: Sequence[str]) -> bool:
        return any(self.match(parts[:end]) for end in range(1, len(parts) + 1))


def _alternatives(pattern: str) -> list[str]:
    try:
        if len(pattern) <= _PATTERN_LIMIT:
            if "{" not in pattern:  # As in most of the deny list, which every server reads.
                return [pattern] if pattern else []
            return bracex.expand(pattern, keep_escapes=True, limit=_ALTERNATIVES_LIMIT)
    except (bracex.ExpansionLimitException, RecursionError):
        pass
    raise ToolFailure(
        f"The pattern is over {_PATTERN_LIMIT:,} characters or {_ALTERNATIVES_LIMIT} alternatives.",
        hint="Use a shorter pattern, such as *.{md,txt}.",
    )


def _compile(patterns: list[str]) -> Callable[[str], object]:
    """Plain names, prefixes and suffixes skip the regex: this runs on every name of a search."""
    # Each pattern also matches itself, because names such as `[id].tsx` exist.
    whole = frozenset(patterns)
    prefixes, suffixes, others = [], [], []
    for pattern in patterns:
        if pattern.startswith("*") and _is_plain(pattern[1:]):
            suffixes.append(pattern[1:])
        elif pattern.endswith("*") and _is_plain(pattern[:-1]):
            prefixes.append(pattern[:-1])
        elif not _is_plain(pattern):
            others.append(fnmatch.translate(pattern))
    starts, ends = tuple(prefixes), tuple(suffixes)
    regex = re.compile("|".join(others)) if others else None
    return lambda name: (
        name in whole
        or name.endswith(ends)
        or name.startswith(starts)
        or (regex and regex.match(name))
    )


def _is_plain(text: str) -> bool:
    return not any(mark in text for mark in "*?[")


def _match(steps: list[_Step], parts: list[str]) -> bool:
    reached = {0}
    for step in steps:
        if step is None:
            reached = set(range(min(reached), len(parts) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(parts) and step(parts[at])}
        if not reached:
            return False
    return len(parts) in reached


# The files that `[servers.*]` names, which Workbench runs or hands to a program that it runs.


def program_files(settings: "Settings") -> tuple[str, ...]:
    """Each such file, whether or not it exists, and each link that leads to one."""
    folder = settings.config_file.parent
    start = str(folder) if folder.is_dir() else os.path.expanduser("~")
    named = {path for server in settings.servers.values() for path in _named(server, start)}
    files = (path for path in named if "\0" not in path and not os.path.isdir(path))
    return tuple(sorted({step for path in files for step in _way_to(path)}))


def _named(server: "OtherServer", start: str) -> Iterator[str]:
    if not server.command:
        return
    own_path = server.env.get("PATH")
    search = os.get_exec_path({"PATH": own_path.get_secret_value()} if own_path else None)
    search = [os.path.join(start, folder) for folder in search]
    # In every folder of the search path, since a new file could come before the one found today.
    for name in system.program_names(os.path.expanduser(server.command)):
        yield from (os.path.join(folder, name) for folder in (start, *search))

    folders, previous = [start], ""
    for word in (word for argument in server.args for word in _words(argument)):
        paths = [os.path.join(folder, os.path.expanduser(word)) for folder in folders]
        if previous in _CHANGES_FOLDER:
            folders.append(paths[-1])
        previous = word
        if word.startswith("-"):
            continue
        yield from paths
        # A launcher, such as `env` or `sh -c`, looks its program up too.
        yield from filter(os.path.isfile, (os.path.join(folder, word) for folder in search))

    # Python and Node run a folder by its entry point, and Node completes a name with `.js`.
    if _INTERPRETER.fullmatch(os.path.basename(server.command)):
        for word in [word for word in server.args if not word.startswith("-")][:1]:
            script = os.path.join(start, os.path.expanduser(word))
            yield f"{script}.js"
            yield from (os.path.join(script, name) for name in _ENTRY_POINTS)


def _words(argument: str) -> Iterator[str]:
    """Reads it as a path, a shell's line, `--flag=path`, `file://path` and `script.py:app`."""
    words = [argument]
    with suppress(ValueError):  # With an unmatched quote, it is no shell's line.
        if argument.split() != words:
            words += [word.rstrip(";") for word in shlex.split(argument)]
    for word in words:
        flag, equals, value = word.partition("=")
        for each in filter(None, [word, flag, value] if equals else [word]):
            if each.startswith("file://"):
                yield system.path_from_uri(unquote(each.removeprefix("file://")))
            elif script := re.fullmatch(r"(.+\.\w+):[\w.]+", each):
                yield from (each, script[1])
            else:
                yield each


def _way_to(path: str) -> set[str]:
    """Where the path ends, and each link that could be replaced to make it end elsewhere."""
    found, waiting = {system.real_path(path)}, [path]
    links: set[str] = set()
    while waiting:
        whole = PurePath(waiting.pop())
        for step in filter(os.path.islink, (whole, *whole.parents)):
            folder = system.real_path(step.parent)
            if (link := os.path.join(folder, step.name)) not in links:
                links.add(link)
                waiting.append(os.path.join(folder, os.readlink(link)))
    return found | links


# The deny list.


@dataclass(frozen=True)
class DenyRules:
    """Plain data, so that a worker process can be given the same rules."""

    roots: tuple[str, ...]
    deny: tuple[str, ...]
    allow: tuple[str, ...]
    own_data: tuple[str, ...]
    samples: str
    programs: tuple[str, ...]

    @classmethod
    def from_settings(cls, settings: "Settings", roots: list[Root]) -> "DenyRules":
        folders = settings.folders
        own = [settings.config_file, folders.state]
        own += (folders.config / name for name in ("config.toml", ".env", "AGENTS.md"))
        # A home that also holds a root is more than Workbench's own folder.
        own += (
            folder
            for folder in (folders.config, folders.data, *system.former_data_folders())
            if not any(is_within(root.path, str(folder)) and not root.is_sample for root in roots)
        )
        return cls(
            roots=tuple(root.path for root in roots),
            deny=tuple(settings.files.deny),
            allow=tuple(settings.files.allow),
            own_data=tuple(map(system.real_path, own)),
            samples=system.real_path(folders.samples),
            programs=program_files(settings),
        )


class DenyList:
    """Judges absolute, normalised paths. Case is ignored, as macOS and Windows ignore it."""

    def __init__(self, rules: DenyRules) -> None:
        self._roots = rules.roots
        self._secrets = Globs(SECRETS)
        self._not_secrets = Globs(NOT_SECRETS)
        self._runs_code = Globs(RUNS_CODE)
        self._denied = Globs(_user_patterns(rules.deny))
        self._allowed = Globs(_user_patterns(rules.allow))
        self._samples = folded(rules.samples)
        self._own_data = [folded(path) for path in rules.own_data]
        self._installation = [folded(path) for path in _installation()]
        self._programs = rules.programs
        self._program_keys = {folded(path) for path in rules.programs}
        self._program_names = {os.path.basename(key) for key in self._program_keys}
        # Nothing may make a folder of a missing script. A name with no suffix may be meant as one.
        self._missing_scripts = [
            folded(path)
            for path in rules.programs
            if os.path.splitext(path)[1] and not os.path.lexists(path)
        ]
        self._linked_secrets = _link_targets_in_home(SECRETS)
        self._linked_code = _link_targets_in_home(RUNS_CODE)
        # A variable or a link can put a host's file where no pattern would find it.
        self._linked_code += (
            folded(system.real_path(file)) for file in system.host_files().values()
        )
        by_path = map(os.path.basename, [*self._own_data, *self._linked_secrets])
        self._suspects = Globs([*SECRETS, *_user_patterns(rules.deny), *by_path])
        code_by_path = map(os.path.basename, [*self._installation, *self._linked_code])
        self._code_suspects = Globs([*RUNS_CODE, *code_by_path])
        self._has_rules_by_place = bool(rules.allow) or any(
            "/" in pattern.rstrip("/") for pattern in _user_patterns(rules.deny)
        )
        self._hides_by_name = lru_cache(maxsize=256)(self._hides)
        self.may_guard = lru_cache(maxsize=4)(self._may_guard)

    def hides(self, path: str) -> bool:
        if not self._hides_by_name(path):
            return False
        return (judged := as_judged(path, _is_deck)) == path or self._hides_by_name(judged)

    def _hides(self, path: str) -> bool:
        key = folded(path)
        if _any_holds(self._own_data, key) and not is_within(key, self._samples):
            return True
        parts = _parts(path)
        is_secret = any(
            self._secrets.match(parts[:end]) and not self._not_secrets.match(parts[:end])
            for end in range(1, len(parts) + 1)
        )
        denied = (
            is_secret
            or _any_holds(self._linked_secrets, key)
            or self._user_list_has(self._denied, path)
        )
        return denied and not self._user_list_has(self._allowed, path)

    def hides_entry(self, folder: str, name: str) -> bool:
        """As `hides`, but quicker, for an entry of a folder that is known to be visible."""
        return self._suspects.could_end_with(name) and self.hides(os.path.join(folder, name))

    def hidden_entries(self, folder: str, names: Sequence[str]) -> set[str]:
        """As `hides_entry`, for many names at once."""
        suspects = self._suspects.likely(names)
        return {name for name in suspects if self.hides(os.path.join(folder, name))}

    def _may_guard(self, name: str) -> bool:
        """If not, an entry of this name is as free to read and write as the folder it is in."""
        return (
            self._suspects.could_end_with(name)
            or self._code_suspects.could_end_with(name)
            or folded(name) in self._program_names
        )

    def forbids_writing(self, path: str) -> bool:
        key = folded(path)
        if _any_holds(self._installation, key) and not is_within(key, self._samples):
            return True
        if self._is_program(path, key):
            return True
        runs = self._runs_code.match_or_below(_parts(path)) or _any_holds(self._linked_code, key)
        return runs and not self._user_list_has(self._allowed, path)

    def is_tied_to_place(self, path: str) -> bool:
        """Whether it is guarded for where it is, so that it would not be anywhere else."""
        key = folded(path)
        tied = [*self._own_data, *self._installation, *self._linked_code, *self._linked_secrets]
        return key in self._program_keys or (
            _any_holds(tied, key) and not is_within(key, self._samples)
        )

    def goes_by_name_in(self, folder: str) -> bool:
        """Whether all that is guarded below `folder` is so by its names below it alone."""
        key = folded(folder)
        leads_to_secrets = any(is_within(secret, key) for secret in self._linked_secrets)
        return not (self._has_rules_by_place or leads_to_secrets or self.forbids_link(folder))

    def runs_code_by_name(self, parts: Sequence[str]) -> bool:
        return self._runs_code.match_or_below(parts)

    def forbids_link(self, path: str) -> bool:
        """A link here would give a guarded file a second name that no rule knows."""
        key = folded(path)
        guarded = [*self._own_data, *self._installation, *self._linked_code, *self._program_keys]
        return os.path.basename(key) in _ON_THE_WAY or any(is_within(to, key) for to in guarded)

    def _is_program(self, path: str, key: str) -> bool:
        if key in self._program_keys or _any_holds(self._missing_scripts, key):
            return True
        # A file with several names is written in place, which changes it under all of them.
        if not self._programs or not os.path.isfile(path) or os.stat(path).st_nlink == 1:
            return False
        return any(os.path.isfile(each) and os.path.samefile(each, path) for each in self._programs)

    def _user_list_has(self, globs: Globs, path: str) -> bool:
        """Tried from each root, and on the whole path as far as it lies in a root."""
        parts = _parts(path)
        for root in self._roots:
            if is_within(path, root):
                depth = len(_parts(root))
                inside = range(depth + 1, len(parts) + 1)
                if any(globs.match(parts[:end]) or globs.match(parts[depth:end]) for end in inside):
                    return True
        return False


def as_judged(path: str, is_deck: Callable[[str], bool]) -> str:
    """Keynote shares `.key` with private keys. Its decks are judged under another suffix."""
    return _KEY.sub(lambda found: found[0] + "note" * is_deck(path[: found.end()]), path)


def _is_deck(path: str) -> bool:
    """A deck is a ZIP file, or a folder with an index."""
    if os.path.isdir(path):
        return any(os.path.lexists(os.path.join(path, name)) for name in DECK_INDEXES)
    with suppress(OSError):
        if os.path.isfile(path):
            with open(os.open(path, os.O_RDONLY | system.OPEN_FLAGS), "rb") as file:
                return file.read(len(DECK_MARK)) == DECK_MARK
    return False


def _parts(path: str) -> list[str]:
    return [part for part in path.split(os.sep) if part]


def _any_holds(folders: list[str], path: str) -> bool:
    return any(is_within(path, folder) for folder in folders)


def rule_test(pattern: str, roots: Sequence[str], *, exact: bool) -> Callable[[str], bool]:
    """Whether a resolved path is, or lies below, what a rule names. A relative pattern is tried
    within each root. Unless `exact`, every spelling that some disk accepts will do."""
    globs = Globs(_user_patterns([pattern]), case_sensitive=exact and not system.IGNORES_CASE)
    if os.path.isabs(os.path.expanduser(pattern)):
        return lambda path: globs.match_or_below(_parts(path))
    return lambda path: any(
        globs.match_or_below(_parts(path)[len(_parts(root)) :])
        for root in roots
        if is_within(path, root)
    )


def _user_patterns(patterns: Iterable[str]) -> Iterator[str]:
    """Paths are judged with their links resolved, so a full path is given that form too."""
    for given in patterns:
        pattern = os.path.expanduser(given).replace(os.sep, "/")
        yield pattern
        if os.path.isabs(pattern):
            plain = re.sub(r"[^/]*[*?\[{].*", "", pattern)
            yield f"{system.real_path(plain).replace(os.sep, '/')}/{pattern[len(plain) :]}"


def _installation() -> list[str]:
    """Wherever a new file would be imported or run at the next start."""
    places = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib", "scripts")]
    package = Path(__file__).parents[1]
    # An editable install imports from the folder above the package.
    places += [str(package.parent if package.parent.name == "src" else package)]
    places += [site.getusersitepackages()]
    places += [sys.prefix] if sys.prefix != sys.base_prefix else []
    return [system.real_path(place) for place in places]


def _link_targets_in_home(patterns: Iterable[str]) -> list[str]:
    """Dotfile managers keep `~/.bashrc` under another name and link to it."""
    home = system.real_path(os.path.expanduser("~"))
    named = (os.path.join(home, *pattern.split("/")) for pattern in patterns if "*" not in pattern)
    return [folded(real) for path in named if (real := system.real_path(path)) != path]
