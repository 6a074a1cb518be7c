"""Reads a result's rows from MySQL's packets, as the text that the server would send.

PyMySQL's own reader is four times slower, and knows only the text protocol. In that, the server
rounds a FLOAT to 6 digits. So a query that gives one is run in the binary protocol.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pymysql
from pymysql.constants import COMMAND, FLAG
from pymysql.constants import FIELD_TYPE as TYPE
from pymysql.protocol import FieldDescriptorPacket

from workbench_mcp.errors import ToolFailure

Cells = list[Any]
"""The values of some whole rows, one after another. Each is bytes, or None."""

BUFFER_BYTES = 2**17

_NULL, _TWO_BYTES, _NO_ROW = 0xFB, 0xFC, 0xFE
_FREE_SCALE = 31
_INTEGER_SIZES = {
    TYPE.TINY: 1,
    TYPE.SHORT: 2,
    TYPE.YEAR: 2,
    TYPE.INT24: 4,
    TYPE.LONG: 4,
    TYPE.LONGLONG: 8,
}
_SINGLE, _DOUBLE = struct.Struct("<f"), struct.Struct("<d")
_MOMENT, _SPAN = struct.Struct("<H5BI"), struct.Struct("<BI3BI")


def start(connection: Any, sql: str) -> tuple[list[Any], Iterator[Cells]]:
    """The driver's description of each column, and the rows in blocks."""
    if is_binary := (statement := _prepared_if_rounded(connection, sql)) is not None:
        connection._execute_command(COMMAND.COM_STMT_EXECUTE, struct.pack("<IBI", statement, 0, 1))
        connection._read_query_result(unbuffered=True)
    else:
        connection.query(sql, unbuffered=True)
    fields = connection._result.fields if connection._result.field_count else []
    if not is_binary and any(map(_is_rounded, fields)):
        raise ToolFailure(
            "The server would not prepare this query, so it would round a FLOAT to 6 digits.",
            hint="Add + 0e0 to each FLOAT, which makes it a DOUBLE.",
        )
    return fields, _blocks(connection, is_binary)


def _is_rounded(field: Any) -> bool:
    """The text of a FLOAT(10, 2) has all its digits."""
    return bool(field.type_code == TYPE.FLOAT and field.scale >= _FREE_SCALE)


def _prepared_if_rounded(connection: Any, sql: str) -> int | None:
    connection._execute_command(COMMAND.COM_STMT_PREPARE, sql)
    try:
        statement, columns, placeholders = connection._read_packet().read_struct("<xIHH")
    except pymysql.Error:
        return None  # Not every statement can be prepared. A wrong one will fail again.
    _descriptions(connection, placeholders)
    is_rounded = any(map(_is_rounded, _descriptions(connection, columns)))
    return statement if is_rounded and not placeholders else None


def _descriptions(connection: Any, count: int) -> list[Any]:
    fields = [connection._read_packet(FieldDescriptorPacket) for _ in range(count)]
    if fields:
        connection._read_packet()  # The end of the list.
    return fields


def _blocks(connection: Any, is_binary: bool) -> Iterator[Cells]:
    """The driver reads each packet that needs waiting for, and so each error and each long row."""
    result = connection._result
    while not result._check_packet_is_eof(packet := connection._read_packet()):
        if is_binary:
            yield _binary_row(packet, result.fields)
            continue
        yield [packet.read_length_coded_string() for _ in result.fields]
        if cells := _buffered_rows(connection):
            yield cells
    result.unbuffered_active = False


def _buffered_rows(connection: Any) -> Cells:
    """The whole rows of text that have already come. An export spends its time in this loop.

    A packet has three bytes of length and one that counts. Each value follows its own length.
    """
    data, cells, at = b"", Cells(), 0
    with suppress(OSError):  # The driver meets it again, and words it.
        data = connection._rfile.peek()
    size, width = len(data), connection._result.field_count
    while (
        at + 4 < size
        and (end := at + 4 + data[at] + 256 * data[at + 1]) <= size
        and not data[at + 2]
        and data[at + 4] < _NO_ROW
    ):
        at += 4
        while at < end:
            length = data[at]
            if length < _NULL:
                cells.append(data[at + 1 : (at := at + 1 + length)])
            elif length == _TWO_BYTES:
                cells.append(data[at + 3 : (at := at + 3 + data[at + 1] + 256 * data[at + 2])])
            else:
                cells.append(None)
                at += 1
    connection._rfile.read(at)
    connection._next_seq_id = (connection._next_seq_id + len(cells) // width) % 256
    return cells


def _binary_row(packet: Any, fields: list[Any]) -> Cells:
    # After a zero byte and two spare bits, there is a bit for each NULL.
    nulls = int.from_bytes(packet.read(1 + (len(fields) + 9) // 8), "little") >> 10
    return [None if nulls >> at & 1 else _as_text(packet, field) for at, field in enumerate(fields)]


def _as_text(packet: Any, field: Any) -> bytes:
    if size := _INTEGER_SIZES.get(field.type_code):
        is_signed = not field.flags & FLAG.UNSIGNED
        text = b"%d" % int.from_bytes(packet.read(size), "little", signed=is_signed)
    elif field.type_code in {TYPE.FLOAT, TYPE.DOUBLE}:
        text = _float(packet, field).encode()
    else:
        return _time_or_text(packet.read_length_coded_string(), field)
    return text.zfill(field.length) if field.flags & FLAG.ZEROFILL else text


def _time_or_text(data: bytes, field: Any) -> bytes:
    """A time comes without the zeros at its end."""
    if field.type_code in {TYPE.DATE, TYPE.DATETIME, TYPE.TIMESTAMP}:
        *parts, micro = _MOMENT.unpack(data.ljust(_MOMENT.size, b"\0"))
        text = b"%04d-%02d-%02d %02d:%02d:%02d" % tuple(parts)
        return text[:10] if field.type_code == TYPE.DATE else text + _fraction(micro, field)
    if field.type_code == TYPE.TIME:
        is_negative, days, hours, *rest, micro = _SPAN.unpack(data.ljust(_SPAN.size, b"\0"))
        text = b"%02d:%02d:%02d" % (days * 24 + hours, *rest) + _fraction(micro, field)
        return b"-" + text if is_negative else text
    return data


def _float(packet: Any, field: Any) -> str:
    layout = _SINGLE if field.type_code == TYPE.FLOAT else _DOUBLE
    (number,) = layout.unpack(stored := packet.read(layout.size))
    if field.scale < _FREE_SCALE:
        return f"{number:.{field.scale}f}"
    if layout is _SINGLE:  # The fewest digits that mean this very FLOAT.
        shorter = (float(f"{number:.{digits}g}") for digits in range(6, 10))
        number = next(short for short in shorter if _SINGLE.pack(short) == stored)
    return repr(number).removesuffix(".0")


def _fraction(microseconds: int, field: Any) -> bytes:
    digits = field.scale if field.scale <= 6 else 6 * bool(microseconds)
    return (b".%06d" % microseconds)[: digits + 1] if digits else b""
