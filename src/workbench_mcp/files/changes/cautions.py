"""Why a change to files may act before anyone could undo it: it leaves the machine, or is run."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import PurePath

from workbench_mcp import system
from workbench_mcp.control.plans import Caution
from workbench_mcp.files.changes.forecast import Item
from workbench_mcp.files.changes.splice import Splice
from workbench_mcp.files.changes.streams import Content
from workbench_mcp.files.deny import Globs
from workbench_mcp.files.paths import shown
from workbench_mcp.remote_images import remote_images
from workbench_mcp.text import shorten

_SCANNED_AT_ONCE = 8 * 2**20
_OVERLAP = 64 * 1024

_SYNCED = (
    *("Dropbox", "Dropbox (*)", "* Dropbox", "OneDrive", "OneDrive - *", "OneDrive-*"),
    *("iCloud", "iCloud Drive", "iCloudDrive", "Mobile Documents", "com~apple~CloudDocs"),
    *("Google Drive", "GoogleDrive", "GoogleDrive-*", "google-drive*", "My Drive", "Shared drives"),
    *("Library/CloudStorage", "Nextcloud", "ownCloud", "Box Sync", "pCloudDrive", "Proton Drive"),
)
_SYNC_MARKERS = (".dropbox.cache", ".stfolder", ".tmp.drivedownload")

_RUN = (
    # Programs, and what starts one.
    "*.{exe,com,dll,so,dylib,msi,scr,app,appimage,jar,bat,cmd,ps1,psm1,vbs,wsf,hta,reg}",
    "*.{sh,bash,zsh,fish,command,scpt,applescript,lnk,url,desktop,service,timer}",
    # Builds and packages.
    *("Makefile", "Makefile.*", "GNUmakefile", "*.mk", "justfile", ".justfile", "Taskfile.y*ml"),
    *("CMakeLists.txt", "*.cmake", "configure", "configure.ac", "meson.build", "SConstruct"),
    *("BUILD.bazel", "MODULE.bazel", "*.bzl", "build.rs", "Cargo.toml", ".cargo", "go.mod"),
    *("pom.xml", "build.xml", "*.gradle", "*.gradle.kts", "gradlew", "gradle-wrapper.*", "mvnw"),
    *("*.{csproj,fsproj,vbproj,vcxproj}", "Directory.Build.*", "Rakefile", "Gemfile", "*.gemspec"),
    *("package.json", "package-lock.json", "{yarn,uv,poetry,Cargo}.lock", "pnpm-*.yaml"),
    *("*.config.{js,cjs,mjs,ts,mts}", ".*rc.{js,cjs,mjs}", ".pnpmfile.cjs", "{gulp,grunt}file.*"),
    *("setup.py", "setup.cfg", "pyproject.toml", "requirements*.txt", "Pipfile", "pip.conf"),
    *("uv.toml", "tox.ini", "noxfile.py", "pytest.ini", "conftest.py", "composer.json"),
    *("Dockerfile", "Dockerfile.*", "Containerfile", "{docker-,}compose*.y*ml", "Vagrantfile"),
    *("Procfile", "Brewfile", "{flake,shell,default}.nix", "{.,}mise.toml"),
    *(".yarnrc*", "deno.json", ".devcontainer{,.json}"),
    # CI and hooks.
    *(".github/workflows", ".github/actions", "action.y*ml", ".gitlab-ci.yml", ".circleci"),
    *(".{forgejo,gitea}/workflows", ".travis.yml", "Jenkinsfile", "azure-pipelines*.y*ml"),
    *("bitbucket-pipelines.yml", ".buildkite", ".drone.yml", ".woodpecker*", ".readthedocs.y*ml"),
    *(".pre-commit-config.yaml", ".husky", ".githooks", "{.,}lefthook*.y*ml", ".gitmodules"),
    # What an interpreter or an editor reads as it starts.
    *("*.pth", "{site,user}customize.py", "site-packages", "node_modules", ".ipython", ".Rprofile"),
    *(".vimrc", ".exrc", ".nvim.lua", ".config/nvim", ".emacs", ".emacs.d", ".dir-locals.el"),
    *(".vscode", "*.code-workspace", ".obsidian/plugins", ".gdbinit", ".tmux.conf", "crontab"),
    *(".local/bin", ".{venv,env}/{bin,Scripts}", "venv/{bin,Scripts}"),
)
_INSTRUCTIONS = (
    *("AGENTS.md", "AGENTS.*.md", "AGENT.md", "CLAUDE.md", "CLAUDE.*.md", "GEMINI.md", "SKILL.md"),
    *(".claude", ".codex", ".gemini", ".agents", ".cursor", ".cursorrules", ".windsurf"),
    *(".windsurfrules", ".clinerules", ".roo", ".roorules", ".continue", ".kiro", ".junie"),
    *(".amazonq", ".augment", ".goosehints", ".rules", ".aider.conf.yml", "*.mdc"),
    *("copilot-instructions.md", "*.{instructions,prompt}.md", ".github/{agents,instructions}"),
)
_DATA = ("*.{txt,md,csv,tsv,json,log,pdf,docx,xlsx,pptx,jpg,jpeg,png,heic,mp3,mp4}",)
"""On a memory stick or a Windows disk every file is marked as executable."""


@cache
def _globs(patterns: tuple[str, ...]) -> Globs:
    return Globs(patterns)


def of_places(paths: Iterable[str]) -> Iterator[Caution]:
    known, seen = system.synced_folders(), set()
    for folder in {os.path.dirname(path) for path in paths}:
        for above in (PurePath(folder), *PurePath(folder).parents):
            if above in seen:
                break
            seen.add(above)
            if (
                str(above) in known
                or _globs(_SYNCED).match(above.parts)
                or any(os.path.lexists(above / marker) for marker in _SYNC_MARKERS)
            ):
                why = f"{shown(str(above))} is a synced folder, so the change leaves this machine."
                yield Caution(why, is_about_place=True)
                break


def of_file(path: str, item: Item, spell: Callable[[str], str]) -> Iterator[Caution]:
    """For one that is written, or arrives."""
    if item.kind == "folder":
        return
    parts = PurePath(path).parts
    if _globs(_INSTRUCTIONS).match_or_below(parts):
        yield Caution(f"{spell(path)} holds instructions that agents follow.")
    elif _globs(_RUN).match(parts) or _is_in_run_folder(parts) or _is_executable(path, item):
        yield Caution(f"{spell(path)} is a program, or a file that a build, hook or start-up runs.")


def of_text(path: str, change: Splice, spell: Callable[[str], str]) -> Iterator[Caution]:
    """An image can be put together by several edits, so the text around this one counts."""
    old, new = change.old, change.new
    if bytes(new.part(0, 2)) == b"#!":
        yield Caution(f"{spell(path)} is a script, which may be run.")
    if max(old.size, new.size) > _SCANNED_AT_ONCE:
        start, end = max(0, change.prefix - _OVERLAP), max(0, change.suffix - _OVERLAP)
        old, new = (each.part(start, each.size - start - end) for each in (old, new))
    if (found := _images(new)) and (added := found - _images(old)):
        yield Caution(
            f"{spell(path)} gets a remote image, whose address is sent when it is viewed: "
            f"{shorten(min(added), 200)}"
        )


def _is_in_run_folder(parts: tuple[str, ...]) -> bool:
    """A folder may be named like a program, as `example.com` is, without holding one."""
    folders = (parts[:end] for end in range(1, len(parts)))
    return any(
        _globs(_RUN).match(folder) and PurePath(folder[-1]).suffix in {"", ".app", ".d"}
        for folder in folders
    )


def _is_executable(path: str, item: Item) -> bool:
    mode = item.status.st_mode if item.status else (item.node and item.node.mode) or 0
    is_data = _globs(_DATA).could_end_with(os.path.basename(path))
    return item.kind == "file" and bool(mode & 0o111) and not is_data


def _images(content: Content) -> set[str]:
    """Their syntax is ASCII, which this reading finds in any encoding."""
    starts = range(0, content.size, _SCANNED_AT_ONCE)
    blocks = (bytes(content.part(start, _SCANNED_AT_ONCE + _OVERLAP)) for start in starts)
    texts = (block.replace(b"\0", b"").decode("latin-1") for block in blocks)
    return {address for text in texts for address in remote_images(text)}
