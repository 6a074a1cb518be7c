"""What the wire formats have in common: a request as the model sees it, and its reply."""

import json
from dataclasses import dataclass, field


class Rejected(Exception):
    """The real service would refuse this request."""

    def __init__(self, message, status=400, headers=None, **fields):
        """`fields` join the error's own, as `code` does."""
        super().__init__(message)
        self.status = status
        self.headers = {"retry-after-ms": 1} if headers is None else headers
        self.fields = fields


@dataclass
class Call:
    """`arguments` is a mapping, or the very text that the model is to send."""

    name: str
    arguments: dict | str = field(default_factory=dict)
    id: str | None = None

    @property
    def text(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass
class Reply:
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    out_of_tokens: bool = False
    ending: str = "finish"
    """Or, before the last events: "close" cleanly, "break" mid-body, or "hang"."""
    seconds_a_piece: float = 0
    cached_tokens: int = 0
    """Reported in Anthropic's format only."""
    request: dict = field(default_factory=dict)
    """What it answers, for a format that signs its replies."""


@dataclass
class Seen:
    body: dict
    headers: dict = field(default_factory=dict)
    system: str = ""
    tools: list[str] = field(default_factory=list)
    messages: list[tuple[str, str]] = field(default_factory=list)
    """Role and text. The roles are user, assistant and tool."""
    images: list[str] = field(default_factory=list)
    """In base64."""

    def read(self, content):
        """The text of a message or result. Its images are noted."""
        if not isinstance(content, list):
            return plain(content)
        for block in content:
            if block["type"] == "image":
                require(block["source"]["media_type"].startswith("image/"), "bad media_type")
                self.images.append(block["source"]["data"])
            elif block["type"] in {"image_url", "input_image"}:
                url = (
                    block["image_url"]["url"]
                    if block["type"] == "image_url"
                    else block["image_url"]
                )
                self.images.append(url.partition(";base64,")[2])
        return plain([block for block in content if "image" not in block["type"]])

    def texts(self, role):
        return [text for each, text in self.messages if each == role]

    @property
    def result(self):
        """The newest tool result, parsed."""
        return json.loads(self.texts("tool")[-1])


class Pairing:
    """Every call needs exactly one result before anything else is said."""

    def __init__(self):
        self._open = []

    def call(self, key):
        require(key and key not in self._open, f"tool call ids must be unique: {key!r}")
        self._open.append(key)

    def result(self, key):
        require(key in self._open, f"no tool call found for the result with id {key!r}")
        self._open.remove(key)

    def settled(self):
        require(not self._open, f"tool calls without results: {self._open}")


def require_turns(messages):
    """As Mistral's template does: calls and their results are not counted."""
    roles = [
        m["role"]
        for m in messages
        if m["role"] in {"user", "assistant"} and not m.get("tool_calls")
    ]
    turns = [("user", "assistant")[n % 2] for n in range(len(roles))]
    require(roles == turns, "conversation roles must alternate user/assistant/user/assistant/...")


def tokens(value):
    """Four characters of ASCII make one, and so does any other character."""
    text = json.dumps(value, ensure_ascii=False)
    ascii_only = len(text.encode("ascii", "ignore"))
    return ascii_only // 4 + len(text) - ascii_only


def require(condition, message):
    if not condition:
        raise Rejected(message)


def plain(content):
    if not isinstance(content, list):
        return content or ""
    require(all("text" in block for block in content), "only text is accepted here")
    return "\n".join(block["text"] for block in content)


def pieces(text, size=12):
    return [text[start : start + size] for start in range(0, len(text), size)]


def event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


INPUT_TOKENS, OUTPUT_TOKENS = 100, 7
