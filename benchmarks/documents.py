"""A search through documents, beside `pdftotext` and `unzip` piped to ripgrep."""

import html
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from pydoc_data.topics import topics

from benchmarks.harness import SCALE, Figure, side_by_side, time_and_cpu, workbench

DOCUMENTS = 500 * SCALE
PHRASE = "indemnified"

_MIX = ("pdf",) * 5 + ("docx",) * 4 + ("odt",)
_TEXTS = 10
_SECTIONS, _PARAGRAPHS, _WORDS = 10, 6, 80  # About ten pages, with the tables.
_PIPELINE = """for file; do
    case "$file" in
        *.pdf) pdftotext -layout "$file" - ;;
        *.docx) unzip -p "$file" word/document.xml ;;
        *) unzip -p "$file" content.xml ;;
    esac | rg -icF "$0" >/dev/null && echo "$file"
done; true"""


def measure(scratch: Path) -> Iterator[Figure]:
    if not all(map(shutil.which, ("soffice", "pdftotext", "unzip", "rg"))):
        sys.exit("This suite needs LibreOffice, pdftotext, unzip and ripgrep on the PATH.")
    folder = scratch / "papers"
    files = _copies(_originals(scratch), folder)
    cores = min(4, os.cpu_count() or 1)  # As many as the server uses.
    (config := scratch / "config.toml").write_text("[files]\ntimeout_seconds = 600\n")

    def pipeline() -> set[str]:
        command = ["xargs", f"-P{cores}", "-n10", "sh", "-c", _PIPELINE, PHRASE]
        names = "\n".join(file.name for file in files)
        return set(subprocess.check_output(command, input=names, cwd=folder, text=True).split())

    with workbench(folder, "--config", config) as server:
        versions = count(1)

        def again(pattern: str = "*") -> set[str]:
            reply = server.call(
                "search_files", content_query=PHRASE, name_pattern=pattern, max_results=10_000
            )
            return {line for line in reply.splitlines() if line.endswith(_MIX)}

        def first(pattern: str = "*") -> set[str]:
            """With a new time on each file, none of the cached text is used."""
            version = next(versions)
            for file in files:
                os.utime(file, (version, version))
            return again(pattern)

        tenth = server.peak_megabytes(lambda: first("*0.*"))
        found: list[set[str]] = []
        whole = server.peak_megabytes(lambda: found.append(first()))
        if found != [pipeline()] or not found[0]:
            raise AssertionError("search_files and the pipeline disagree")
        label, runs = f"First search of {DOCUMENTS:,} documents", 3 if SCALE == 1 else 1
        cold = list(time_and_cpu(label, server, first, pipeline, "the pipeline", 2, runs))
        (warm,) = side_by_side(again)
    yield from cold
    yield Figure("The same search again", warm * 1000, cold[0].ours, "the first", "ms", 0.1)
    yield Figure("Peak memory, with workers", whole, tenth, "a tenth of the files", "MB", 1.25)


def _originals(scratch: Path) -> Path:
    """LibreOffice lays them out, so that the files are a real program's."""
    folder = scratch / "originals"
    folder.mkdir()
    words = " ".join(topics.values()).split()
    words = [word for word in words if word.rstrip(".,").isalpha()]
    for number in range(_TEXTS):
        text = _contract(random.Random(number), words)
        (folder / f"{number}.html").write_text(text + f"<p>{PHRASE}</p>" * (not number))
    with tempfile.TemporaryDirectory() as profile:
        office = ["soffice", f"-env:UserInstallation={Path(profile).as_uri()}", "--headless"]
        for source, target in (
            ("html", "odt:writer8"),
            ("odt", "docx:MS Word 2007 XML"),
            ("odt", "pdf"),
        ):
            command = [*office, "--convert-to", target, *map(str, folder.glob(f"*.{source}"))]
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder


def _contract(chance: random.Random, words: list[str]) -> str:
    """Headings, numbered clauses with bold words, and a table in every second section."""

    def prose(length: int) -> str:
        start = chance.randrange(len(words) - length)
        return html.escape(" ".join(words[start : start + length]))

    parts = ['<meta charset="utf-8">']
    for section in range(_SECTIONS):
        clauses = (f"<li><p><b>{prose(2)}</b> {prose(_WORDS)}</p></li>" for _ in range(_PARAGRAPHS))
        parts += [f"<h2>{prose(3)}</h2><ol>", *clauses, "</ol>"]
        if section % 2:
            rows = (
                f"<tr><td>{prose(3)}<td>{chance.randrange(99)}<td>{chance.random() * 999:.2f}"
                for _ in range(8)
            )
            parts += ['<table border="1" width="100%">', *rows, "</table>"]
    return "\n".join(parts)


def _copies(originals: Path, folder: Path) -> list[Path]:
    """Text is cached by path, so each copy is parsed by itself."""
    folder.mkdir()
    files = []
    for number in range(DOCUMENTS):
        kind, text = _MIX[number // _TEXTS % len(_MIX)], number % _TEXTS
        files.append(folder / f"{number:05}.{kind}")
        shutil.copyfile(originals / f"{text}.{kind}", files[-1])
    return files
