"""MySQL's values, which come as text, for a reply or for a dump. None is rounded or dropped."""

from binascii import hexlify
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from pymysql.constants import FIELD_TYPE as TYPE
from pymysql.constants import FLAG

from workbench_mcp.errors import ToolFailure
from workbench_mcp.sql.engine import iso_timestamp
from workbench_mcp.sql.export.dump import DECIMAL
from workbench_mcp.sql.mysql_session import Session

_BINARY = 63
_TYPES = {
    **dict.fromkeys(
        (TYPE.TINY, TYPE.SHORT, TYPE.INT24, TYPE.LONG, TYPE.LONGLONG, TYPE.YEAR), "BIGINT"
    ),
    **dict.fromkeys((TYPE.DECIMAL, TYPE.NEWDECIMAL), DECIMAL),
    **dict.fromkeys((TYPE.DATE, TYPE.NEWDATE), "DATE"),
    TYPE.FLOAT: "FLOAT",
    TYPE.DOUBLE: "DOUBLE",
    TYPE.TIME: "TIME",
    TYPE.DATETIME: "TIMESTAMP",
    TYPE.TIMESTAMP: "TIMESTAMPTZ",
    TYPE.JSON: "VARCHAR",
    TYPE.NULL: "VARCHAR",
}
_FOR_REPLY: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("BIGINT", "UBIGINT"), int),
    **dict.fromkeys(("FLOAT", "DOUBLE"), float),
    **dict.fromkeys(("TIMESTAMP", "TIMESTAMPTZ"), iso_timestamp),
}


@dataclass(frozen=True)
class ResultColumn:
    name: str
    type: str
    """As a dump names it."""
    mended: Callable[[bytes], bytes] | None = None
    """For a type whose text is not yet as a dump spells it."""

    @classmethod
    def of(cls, field: Any, session: Session) -> "ResultColumn":
        """From the driver's description of a column."""
        code = field.type_code
        if code == TYPE.BIT:
            return cls(
                field.name, "UBIGINT" if field.length > 63 else "BIGINT", partial(_bits, field)
            )
        if code == TYPE.TIMESTAMP:
            return cls(field.name, _TYPES[code], partial(_with_offset, session))
        type = _TYPES.get(code) or ("BLOB" if field.charsetnr == _BINARY else "VARCHAR")
        if code == TYPE.LONGLONG and field.flags & FLAG.UNSIGNED:
            type = "UBIGINT"
        if type == DECIMAL and field.org_table:  # Its length counts the point and the sign.
            digits = field.length - bool(field.scale) - (not field.flags & FLAG.UNSIGNED)
            type = f"DECIMAL({digits}, {field.scale})" if field.scale <= digits <= 38 else type
        # The zeros are part of the value to whoever declared them, as in a postcode.
        is_padded = field.flags & FLAG.ZEROFILL and code != TYPE.YEAR
        return cls(field.name, "VARCHAR" if is_padded else type)

    def for_reply(self, value: bytes | None) -> Any:
        if value is None or self.type == "BLOB":
            return value
        text = (self.mended(value) if self.mended else value).decode()
        return _FOR_REPLY[self.type](text) if self.type in _FOR_REPLY else text

    def for_dump(self, values: list[Any]) -> list[bytes]:
        if self.type == "BLOB":
            return [b"" if value is None else b"\\x" + hexlify(value) for value in values]
        if self.type == "VARCHAR":
            return [b"" if v is None else b'"%b"' % v.replace(b'"', b'""') for v in values]
        if self.mended:
            return [b"" if value is None else self.mended(value) for value in values]
        return values if all(values) else [value or b"" for value in values]


def _with_offset(session: Session, value: bytes) -> bytes:
    try:
        moment = datetime.fromisoformat(value.decode())
    except ValueError:
        return value  # A zero date.
    if session.offset:
        moment = moment.replace(tzinfo=session.offset).astimezone(session.zone)
    else:
        moment = moment.replace(tzinfo=session.zone)
        if moment.utcoffset() != moment.replace(fold=1).utcoffset():
            session.met_repeated_hour = True  # The server does not say which of the two it means.
            return value
    spelt = moment.isoformat(" ", "seconds").encode()
    return spelt[:19] + value[19:] + spelt[19:]


def _bits(field: Any, value: bytes) -> bytes:
    """Stored bits come as bytes. Of computed ones, some come as bytes and some as digits."""
    readings = set()
    if len(value) == (field.length + 7) // 8:
        readings.add(int.from_bytes(value))
    if not field.org_table and value.isdigit() and value == b"%d" % int(value):
        readings.add(int(value))
    if len(readings := {number for number in readings if number < 2**field.length}) != 1:
        raise ToolFailure(
            f"The server's spelling of the bits in {field.name} can be read in two ways.",
            hint="Add + 0 to that expression, which makes it a number.",
        )
    return b"%d" % readings.pop()
