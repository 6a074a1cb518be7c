"""The HTML documents. Each is a single file, since an App can load nothing else."""

import base64
import hashlib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from string import Template


@dataclass(frozen=True)
class Document:
    html: str
    policy: str
    """A content security policy under which only its own script and style run."""


@cache
def document(name: str) -> Document:
    """`name` is `page`, `locked` or `app`."""
    style = _read("view.css") + ("" if name == "app" else _read("page.css"))
    script = "" if name == "locked" else _read("view.js") + _read(f"{name}.js")
    rules = [
        "default-src 'none'",
        f"script-src {_hash(script)}",
        f"style-src {_hash(style)}",
        "connect-src 'self'",
        "img-src data:",
        "base-uri 'none'",
        "form-action 'none'",
        "frame-ancestors 'none'",
        "require-trusted-types-for 'script'",
    ]
    body = Template(_read(f"{name}.html")).substitute(script=script)
    html = Template(_read("frame.html")).substitute(style=style, body=body)
    return Document(html, "; ".join(rules))


def _read(name: str) -> str:
    return (files(__package__) / "static" / name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
