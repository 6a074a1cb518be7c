"""The bundle that Claude Desktop installs with a double click, and the form that it shows."""

import io
import json
import re
import zipfile
from collections.abc import Iterator, MutableMapping
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench_mcp.errors import SettingsError, ToolFailure
from workbench_mcp.flags import ServerFlags

if TYPE_CHECKING:
    from workbench_mcp.settings import Settings

_DISTRIBUTION = "workbench-mcp"
_ONLY_FOR_THE_AGENT = ("a2a-sdk", "dbos", "lang", "prompt-toolkit", "protobuf")
# Several libraries have no build for Windows on ARM, which emulates an x64 Python.
_ON_WINDOWS = ("--python", "cpython-3.12-windows-x86_64-none", "--extra", "x64")
_EXTRA = re.compile(r"""(?:;| and) extra == ['"](\w+)['"]$""")
_PROGRAM = "from workbench_mcp.cli.serve import serve_bundle\n\nserve_bundle()\n"

# Title, description, and whether the host keeps it as a secret.
_FIELDS = {
    "database": (
        "Database",
        "The path of a database file, or a postgresql:// or mysql:// address. It is only read. "
        "Spreadsheets and databases in your folders can be queried without this.",
        True,
    ),
    "calendar": (
        "Calendar address",
        "A calendar's iCal address, which is only read. Or, with the next two fields, the address "
        "of a CalDAV server.",
        True,
    ),
    "calendar_user": ("CalDAV user name", "Leave it empty for an iCal address.", False),
    "calendar_password": ("CalDAV password", "Leave it empty for an iCal address.", True),
    "github_token": ("GitHub token", "Nothing is posted without your yes.", True),
    "github_repo": ("GitHub repository", "As OWNER/NAME, or its address.", False),
}


def write_bundle(file: Path) -> None:
    if file.suffix.lower() != ".mcpb":
        raise SettingsError(f"A bundle's name ends in .mcpb, as in {file.stem or 'x'}.mcpb.")
    package = Path(__file__).parents[1]
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as bundle:
        bundle.writestr("manifest.json", json.dumps(_manifest(), indent=2))
        bundle.writestr("pyproject.toml", _project())
        bundle.writestr("server.py", _PROGRAM)
        bundle.writestr("icon.png", _icon())
        if licence := metadata.distribution(_DISTRIBUTION).read_text("licenses/LICENSE"):
            bundle.writestr("LICENSE", licence)
        for path in sorted(package.rglob("*")):
            inner = path.relative_to(package.parent)
            is_litter = any(part.startswith((".", "__pycache__")) for part in inner.parts)
            if path.is_file() and not is_litter:
                bundle.write(path, f"src/{inner.as_posix()}")
    try:
        file.write_bytes(archive.getvalue())
    except OSError as error:
        raise ToolFailure(
            f"{file} cannot be written: {error.strerror}.", "Choose another place."
        ) from None


def settings_from_form(folders: list[str], environ: MutableMapping[str, str]) -> "Settings":
    """What is filled in goes before the config, and an empty field leaves the config in force."""
    # Explorer's "Copy as path" adds quotes. No program that the server starts needs the secrets.
    form = {name: environ.pop(_variable(name), "") for name in _FIELDS}
    password = form.pop("calendar_password")
    form = {name: text.strip().strip('"') for name, text in form.items()}
    flags = ServerFlags(root=folders or None, db=[form["database"]] if form["database"] else None)
    github = {"token": form["github_token"], "default_repo": form["github_repo"]}
    more: dict[str, Any] = {}
    if any(github.values()):
        more["github"] = {key: text for key, text in github.items() if text}
    if address := form["calendar"]:
        login = {"caldav": address, "username": form["calendar_user"], "password": password}
        source = login if form["calendar_user"] else {"ics": address}
        more["calendar"] = {"sources": {**flags.settings().calendar.sources, "calendar": source}}
    return flags.settings(**more)


def _variable(field: str) -> str:
    """Not an argument, which other users could read, nor a setting's own variable, which would
    override the config even when empty."""
    return f"WORKBENCH_FORM_{field.upper()}"


def _manifest() -> dict[str, Any]:
    about = metadata.metadata(_DISTRIBUTION)
    # Without a default, a field that is left empty arrives as its placeholder.
    fields = {
        name: {"type": "string", "title": title, "description": text, "default": ""}
        | {"sensitive": is_secret}
        for name, (title, text, is_secret) in _FIELDS.items()
    }
    folders = {
        "type": "directory",
        "title": "Folders",
        "description": "Files in these can be read and changed. Every change can be undone.",
        "multiple": True,
        "default": [],
    }
    run = ["--directory", "${__dirname}", "server.py", _filled("folders")]
    return {
        "manifest_version": "0.4",
        "name": "workbench",
        "display_name": "Workbench",
        "version": about["Version"],
        "description": "Your files, databases, calendar and GitHub issues. Answers are exact, "
        "changes can be undone, and nothing is published without your yes.",
        "author": {"name": "The Workbench maintainers"},
        "license": about["License-Expression"],
        "icon": "icon.png",
        "server": {
            "type": "uv",
            "entry_point": "server.py",
            "mcp_config": {
                "command": "uv",
                "args": ["run", *run],
                "env": {_variable(name): _filled(name) for name in _FIELDS},
                "platform_overrides": {"win32": {"args": ["run", *_ON_WINDOWS, *run]}},
            },
        },
        "tools_generated": True,
        "compatibility": {
            "platforms": ["darwin", "win32", "linux"],
            "runtimes": {"python": about["Requires-Python"]},
        },
        "user_config": {"folders": folders, **fields},
    }


def _filled(field: str) -> str:
    return f"${{user_config.{field}}}"


def _project() -> str:
    import tomlkit

    about = metadata.metadata(_DISTRIBUTION)
    project = {
        "name": _DISTRIBUTION,
        "version": about["Version"],
        "requires-python": about["Requires-Python"],
        "dependencies": [*_requirements(""), *_requirements("charts")],
        "optional-dependencies": {"x64": list(_requirements("x64"))},
    }
    build = {"requires": ["hatchling>=1.27,<2"], "build-backend": "hatchling.build"}
    tools = {"uv": {"compile-bytecode": True}}
    return tomlkit.dumps({"project": project, "build-system": build, "tool": tools})


def _requirements(extra: str) -> Iterator[str]:
    """The server's, of one extra or of none."""
    for declared in metadata.requires(_DISTRIBUTION) or ():
        requirement, *of = _EXTRA.split(declared)
        if "".join(of) == extra and not requirement.startswith(_ONLY_FOR_THE_AGENT):
            yield requirement


def _icon() -> bytes:
    """A bench under a tick. It is drawn large and scaled down, which smooths its edges."""
    from PIL import Image, ImageDraw

    image = Image.new("RGBA", (2048, 2048))
    pen = ImageDraw.Draw(image)
    pen.rounded_rectangle((64, 64, 1984, 1984), 420, fill="#1f4e5f")
    for box in [(340, 1120, 1708, 1300), (500, 1200, 660, 1700), (1388, 1200, 1548, 1700)]:
        pen.rounded_rectangle(box, 50, fill="#f2b866")
    tick = [(700, 680), (930, 910), (1360, 420)]
    pen.line(tick, fill="white", width=160)
    for point in tick:
        pen.circle(point, 79, fill="white")
    image.reduce(4).save(png := io.BytesIO(), "PNG")
    return png.getvalue()
