"""A user whose hosts keep their files in a scratch folder, and the command run in this process."""

import sys
from dataclasses import dataclass

import pytest

from workbench_mcp.cli.main import main

_FOLDERS = "XDG_CONFIG_HOME XDG_DATA_HOME APPDATA LOCALAPPDATA"
_HOSTS = "CLAUDE_CONFIG_DIR CODEX_HOME GEMINI_CLI_HOME"


def scratch_user(monkeypatch, folder):
    folder.mkdir()
    for name in f"{_FOLDERS} {_HOSTS}".split():
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(folder))
    return folder


@dataclass
class Run:
    status: int
    out: str
    err: str


def run_here(monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", ["workbench", *map(str, arguments)])
    with pytest.raises(SystemExit) as ending:
        main()
    return Run(ending.value.code, *capsys.readouterr())
