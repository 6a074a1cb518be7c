"""Another server's question, put to the user field by field."""

import json
from collections.abc import Mapping
from typing import Any

from jsonschema import Draft202012Validator  # type: ignore[import-untyped]
from mcp_types import ElicitRequestFormParams, ElicitRequestParams, ElicitResult

from workbench_mcp.cli.keyboard import Keyboard
from workbench_mcp.cli.screen import Screen
from workbench_mcp.cli.terminal import draft_panel
from workbench_mcp.text import compact_json, one_line, revealed, shorten

_YES_OR_NO = {
    "y": True,
    "yes": True,
    "ok": True,
    "true": True,
    "n": False,
    "no": False,
    "false": False,
}
_LABEL_LIMIT = 300


class Forms:
    def __init__(self, screen: Screen, keyboard: Keyboard) -> None:
        self._screen = screen
        self._keyboard = keyboard

    def fill(self, server: str, form: ElicitRequestParams) -> ElicitResult:
        """Ctrl-C, like the end of input, leaves it unanswered."""
        try:
            return self._fill(server, form)
        except (EOFError, KeyboardInterrupt):
            return ElicitResult(action="cancel")

    def _fill(self, server: str, form: ElicitRequestParams) -> ElicitResult:
        schema = form.requested_schema if isinstance(form, ElicitRequestFormParams) else {}
        fields, required = schema.get("properties", {}), schema.get("required") or ()
        # A form that is one box to tick is a question of yes or no, and is asked once.
        is_plain = [(f.get("type"), key in required) for key, f in fields.items()] == [
            ("boolean", True)
        ]
        parts = [f"The server {server} asks:", form.message]
        if not isinstance(form, ElicitRequestFormParams):
            parts.append(f"To go on, open this address yourself, and then say yes:\n{form.url}")
        elif fields:
            labels = "\n".join(f"- {_label(key, field)}" for key, field in fields.items())
            parts.append(f"{'A yes means yes to' if is_plain else 'It wants to know'}:\n{labels}")
        self._keyboard.put(draft_panel(revealed("\n\n".join(parts))))
        while not (word := self._keyboard.line("Allow? [y]es, [n]o: ")):
            pass
        if not _YES_OR_NO.get(word.casefold()):
            return ElicitResult(action="decline")
        if not isinstance(form, ElicitRequestFormParams):
            return ElicitResult(action="accept")
        values = {
            key: True if is_plain else self._value(key, field, key in required)
            for key, field in fields.items()
        }
        content = {key: value for key, value in values.items() if value is not None}
        return ElicitResult(action="accept", content=content)

    def _value(self, key: str, field: Mapping[str, Any], is_required: bool) -> Any:
        choices = _choices(field.get("items", field))
        hints = [f"{n} {title}" for n, title in enumerate(choices.values(), 1)]
        hints += ["y or n"] if field.get("type") == "boolean" else []
        hints += ["several, with commas"] if field.get("type") == "array" else []
        if (default := field.get("default")) is not None:
            hints.append(f"Enter for {compact_json(default)}")
        elif not is_required:
            hints.append("optional")
        prompt = _label(key, field) + (f" [{', '.join(hints)}]" if hints else "")
        checker = Draft202012Validator(field, format_checker=Draft202012Validator.FORMAT_CHECKER)
        while True:
            if not (text := self._keyboard.line(f"{revealed(one_line(prompt))}: ")):
                if default is not None or not is_required:
                    return default
            elif error := next(checker.iter_errors(value := _read(text, field, choices)), None):
                self._screen.warn(f"{shorten(error.message, _LABEL_LIMIT)}.")
            else:
                return value


def _label(key: str, field: Mapping[str, Any]) -> str:
    about = f" ({field['description']})" if field.get("description") else ""
    return shorten(one_line(f"{field.get('title') or key}{about}"), _LABEL_LIMIT)


def _choices(field: Mapping[str, Any]) -> dict[str, str]:
    """Titles, by value."""
    if titled := field.get("oneOf") or field.get("anyOf"):
        return {
            each["const"]: each.get("title", each["const"]) for each in titled if "const" in each
        }
    values = field.get("enum", ())
    return dict(zip(values, field.get("enumNames") or values, strict=False))


def _read(text: str, field: Mapping[str, Any], choices: Mapping[str, str]) -> Any:
    """Text that is not of the field's type stays text, for the schema to refuse."""
    names = {str(number): value for number, value in enumerate(choices, 1)}
    names |= {title: value for value, title in choices.items()} | {v: v for v in choices}
    match field.get("type"):
        case "array":
            return [names.get(word, word) for word in map(str.strip, text.split(",")) if word]
        case "boolean":
            return _YES_OR_NO.get(text.casefold(), text)
        case "number" | "integer":
            try:
                return json.loads(text, parse_constant=str)
            except ValueError:
                return text
    return names.get(text, text)
