"""The file tools and the `file://` resources."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from workbench_mcp import system
from workbench_mcp.calls import Call, Picture
from workbench_mcp.clock import read_moment
from workbench_mcp.control.plans import Plan
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.paths import configured_roots
from workbench_mcp.settings import Settings
from workbench_mcp.toolset import Offset, Positive, ResourcePage, Toolset

if TYPE_CHECKING:
    from workbench_mcp.files.read import Reader
    from workbench_mcp.files.search import Searcher
    from workbench_mcp.files.walk import Walker


_ROOTS_NAMED_BYTES = 400


class Edit(BaseModel):
    model_config = ConfigDict(extra="forbid")

    old_text: str
    new_text: str
    replace_all: bool = False


class FileStep(BaseModel):
    model_config = ConfigDict(extra="forbid")

    action: Literal["move", "copy", "delete", "mkdir", "replace"]
    path: str
    pattern: str | None = None
    to: str | None = None
    old_text: str | None = None
    new_text: str | None = None
    regex: bool | None = None


def _instructions(settings: Settings) -> str:
    roots = ", ".join(root.label for root in configured_roots(settings))
    if len(ascii(roots)) > _ROOTS_NAMED_BYTES:
        roots = "those that list_directory names"
    reading = (
        f"Files: the roots are {roots}. A relative path starts at the first. "
        "Find things with search_files, then read only the lines you need. Secrets are hidden."
    )
    changing = (
        " Prefer edit_file to write_file for a file that exists, and change_files for many. "
        "Every change returns a change_id that undo_change takes."
    )
    return reading if settings.read_only else reading + changing


toolset = Toolset(_instructions)


def _walker(call: Call, include_ignored: bool = False) -> "Walker":
    from workbench_mcp.files.walk import Walker

    seconds = call.workspace.settings.files.timeout_seconds
    return Walker(call.workspace.sandbox, call, seconds, include_ignored)


def _reader(call: Call) -> "Reader":
    from workbench_mcp.files.read import Reader
    from workbench_mcp.files.texts import Documents

    limits = call.workspace.settings.files
    return Reader(Documents.of(call), limits.encodings, limits.timeout_seconds)


def _searcher(call: Call) -> "Searcher":
    from workbench_mcp.files.search import Searcher
    from workbench_mcp.files.texts import Documents

    return call.workspace.shared(Searcher, Documents.of(call))


@toolset.read
def list_directory(
    call: Call,
    path: str | None = None,
    depth: Positive = 1,
    include_ignored: bool = False,
    offset: Offset = 0,
) -> str:
    """Show a folder as a tree of names. With no path, list the roots."""
    from workbench_mcp.files import listing

    if not path:
        return listing.list_roots(call.workspace.sandbox)
    return listing.list_tree(_walker(call, include_ignored), path, depth, offset)


@toolset.read
def list_files(
    call: Call,
    path: str,
    recursive: bool = False,
    pattern: str | None = None,
    include_ignored: bool = False,
    offset: Offset = 0,
    checksums: bool = False,
    sort: Literal["name", "largest", "newest", "oldest"] | None = None,
    modified_after: str | None = None,
    duplicates: bool = False,
) -> str:
    """List a folder with sizes, times and totals. pattern: a glob such as *.{md,txt}.
    modified_after: ISO date or time. duplicates: group by content."""
    from workbench_mcp.files.details import Listing, list_details

    zone = call.workspace.settings.zone
    since = read_moment("modified_after", modified_after, zone) if modified_after else None
    listing = Listing(path, recursive, pattern, since, sort, duplicates, checksums, offset)
    return list_details(_walker(call, include_ignored), listing, zone)


@toolset.read
def read_file(
    call: Call,
    path: str,
    start_line: Positive | None = None,
    end_line: Positive | None = None,
    tail: Positive | None = None,
    encoding: str | None = None,
    line_offset: Offset = 0,
    also: Annotated[list[str], Field(max_length=50)] | None = None,
    page: Positive | None = None,
) -> str | Picture:
    """Read text of any size, a document (PDF, Office, mail) or an image. Lines count from 1;
    tail gives the last N. The reply's first line is a header. also: more paths. page: one PDF
    page as an image."""
    from workbench_mcp.files.read import Selection

    selection = Selection(start_line, end_line, tail, line_offset)
    if page and (also or selection != Selection()):
        raise ToolFailure(
            "page gives an image, so it cannot be combined with lines or also.",
            hint="Give one or the other.",
        )
    if page:
        return _reader(call).read_page(call, path, page)
    if also:
        return _reader(call).read_several(call, [path, *also], selection, encoding)
    return _reader(call).read(call, path, selection, encoding)


@toolset.read
def search_files(
    call: Call,
    base_path: str | None = None,
    name_pattern: str | None = None,
    content_query: str | None = None,
    regex: bool = False,
    case_sensitive: bool = False,
    context: Annotated[int, Field(ge=0, le=50)] = 0,
    count: bool = False,
    include_ignored: bool = False,
    max_results: Positive = 20,
    offset: Offset = 0,
    encoding: str | None = None,
) -> str:
    """Find files by name (a glob, at any depth), lines by content (literal, or RE2 with
    regex; in documents too), or both. Searches all roots unless base_path is given. count:
    only how many lines match."""
    from workbench_mcp.files.query import ContentQuery
    from workbench_mcp.files.search import Search

    if not name_pattern and not content_query:
        raise ToolFailure(
            "A search needs name_pattern, content_query, or both.",
            hint='For example name_pattern="*.md". To see everything, use list_files.',
        )
    if count and not content_query:
        raise ToolFailure("count counts lines.", "Give a content_query, or leave count out.")
    search = Search(base_path, name_pattern, case_sensitive, max_results, offset)
    if not content_query:
        return _searcher(call).by_name(_walker(call, include_ignored), search)
    query = ContentQuery(
        content_query,
        regex,
        case_sensitive,
        tuple(call.workspace.settings.files.encodings),
        count,
        encoding=encoding,
    )
    return _searcher(call).by_content(_walker(call, include_ignored), search, query, context)


def complete_path(call: Call, typed: str) -> list[str]:
    from workbench_mcp.files import listing

    return listing.path_completions(_walker(call), typed)


@toolset.resource("file://{+path}", path=complete_path)
def file(call: Call, path: str) -> str:
    """The text of a file or document in one of the roots."""
    return _reader(call).read_plain(call, system.path_from_uri(path))


@toolset.resource_list
def list_resources(call: Call, cursor: str | None) -> ResourcePage:
    from workbench_mcp.files.listing import text_files

    paths, next_cursor = text_files(_walker(call), call.workspace.settings.files.encodings, cursor)
    names = {Path(path).as_uri(): call.workspace.sandbox.short(path) for path in paths}
    return ResourcePage(names, next_cursor)


@toolset.change
def write_file(
    call: Call,
    path: str,
    content: str,
    create_directories: bool = False,
    append: bool = False,
    if_version: str | None = None,
    encoding: str | None = None,
) -> Plan:
    """Create, overwrite or append to a text file. With if_version (from read_file), only
    if it has not changed since. Can be undone."""
    from workbench_mcp.files.changes.writer import plan_write

    call.expect_version(if_version)
    return plan_write(call, path, content, create_directories, append, encoding)


@toolset.change
def edit_file(
    call: Call,
    path: str,
    edits: Annotated[list[Edit], Field(min_length=1, max_length=500)],
    dry_run: bool = False,
    if_version: str | None = None,
    encoding: str | None = None,
) -> Plan:
    """Replace exact text in a text file or DOCX, leaving the rest. Each old_text must match once
    unless replace_all. Edits apply in order, all or none. Can be undone."""
    from workbench_mcp.files.changes.edit import Replacement
    from workbench_mcp.files.changes.writer import plan_edit

    call.expect_version(if_version)
    replacements = [Replacement(**edit.model_dump()) for edit in edits]
    return replace(plan_edit(call, path, replacements, encoding), dry_run=dry_run)


@toolset.change
def move_file(call: Call, source: str, destination: str) -> Plan:
    """Move or rename a file or folder, making parents. Never overwrites. Can be undone."""
    from workbench_mcp.files.changes.writer import plan_move

    return plan_move(call, source, destination)


@toolset.additive_change
def copy_file(call: Call, source: str, destination: str) -> Plan:
    """Copy a file or folder, making parents. Never overwrites. Can be undone."""
    from workbench_mcp.files.changes.writer import plan_copy

    return plan_copy(call, source, destination)


@toolset.change
def delete_file(call: Call, path: str, recursive: bool = False) -> Plan:
    """Delete a file, or with recursive a folder and its contents. Can be undone."""
    from workbench_mcp.files.changes.writer import plan_delete

    return plan_delete(call, path, recursive)


@toolset.change
def change_files(
    call: Call, steps: Annotated[list[FileStep], Field(min_length=1)], dry_run: bool = False
) -> Plan:
    """Change many files at once, all or none, with one undo. Never overwrites. With pattern (a
    glob; ./* for no subfolders), path is a folder, and `to`, the whole new path, may hold {name}
    {stem} {ext} {folder} {year} {month} {day}. replace changes every match."""
    from workbench_mcp.files.changes.jobs import JobStep, plan_job

    return replace(plan_job(call, [JobStep(**vars(step)) for step in steps]), dry_run=dry_run)
