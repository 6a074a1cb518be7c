"""Spells values so that no JSON reader can change them."""

import math
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

_SAFE_INTEGER = 2**53 - 1
_BLOB_PREFIX_BYTES = 16
_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d) (\d\d:[\d:.]+)(?:([+-]\d\d)(:[\d:]+)?)?")


def exact(value: Any, plain_decimals: bool = False) -> Any:
    """With `plain_decimals`, a decimal that a JSON number holds without loss becomes one."""
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, int):
        return value if abs(value) <= _SAFE_INTEGER else str(value)
    if isinstance(value, float):
        if math.isfinite(value):
            return value
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, Decimal):
        if plain_decimals and abs(value) <= _SAFE_INTEGER and Decimal(repr(float(value))) == value:
            return int(value) if value == int(value) else float(value)
        return format(value, "f")
    if isinstance(value, bytes | bytearray | memoryview):
        more = "…" if len(value) > _BLOB_PREFIX_BYTES else ""
        return f"[blob, {len(value)} bytes: {value[:_BLOB_PREFIX_BYTES].hex()}{more}]"
    if isinstance(value, list | tuple):
        return [exact(item, plain_decimals) for item in value]
    if isinstance(value, Mapping):
        return {str(exact(key)): exact(item, plain_decimals) for key, item in value.items()}
    return str(value)


def iso_timestamp(text: str) -> str:
    """From the engines' own spelling. Infinities and years BC stay as they spell them."""
    if not (parts := _TIMESTAMP.fullmatch(text)):
        return text
    day, time, hours, minutes = parts.groups()
    return f"{day}T{time}{hours + (minutes or ':00') if hours else ''}"
