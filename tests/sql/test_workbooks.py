"""Spreadsheets in their own formats."""

from datetime import date

import pytest

from tests.sql.workbooks import ERROR, Xml, make_ods, make_workbook, make_xls


def read(desk, *rows, **options):
    reply = desk.query("FROM t", make_workbook(desk.folder / "t.xlsx", {"S": rows}, **options))
    return reply["rows"], " ".join(reply.get("notes", []))


@pytest.mark.parametrize(
    ("suffix", "make"),
    [("xlsx", make_workbook), ("xlsm", make_workbook), ("xls", make_xls), ("ods", make_ods)],
)
def test_every_format_gives_the_same_tables(desk, suffix, make):
    orders = [
        ["city", "zip", "day", "amount"],
        ["Köln", "00123", date(2026, 1, 2), 1.234],
        ["東京", "04500", date(2026, 2, 1), ERROR],
    ]
    file = make(desk.folder / f"book.{suffix}", {"Orders": orders, "Other": [["id"], [2]]})
    for database in (file, desk.folder):
        reply = desk.query("FROM book_orders, book_other", database)
        assert reply["rows"] == [
            ["Köln", "00123", "2026-01-02", 1.234, 2],
            ["東京", "04500", "2026-02-01", None, 2],
        ]
    assert ("#DIV/0!" if "xlsx" in suffix or "xlsm" in suffix else "errors are NULL") in str(
        desk.schema(file)["notes"]
    )


def test_a_workbook_keeps_codes_dates_and_whole_numbers(desk):
    orders = [
        [],
        [None, "Orders"],
        [None, "region", "id", "zip", "day", "amount"],
        [None, "North", 1, "00123", date(2026, 1, 13), 0.1 + 0.2],
        [None, None, 2, "04500", date(2026, 1, 14), 1.234],
    ]
    sheets = {"Orders": orders, "Refunds 2026": [["id"], [2]]}
    file = make_workbook(desk.folder / "book.xlsx", sheets, merged=["B4:B5"])
    assert [table["name"] for table in desk.schema(file)["tables"]] == [
        "book_Orders",
        "book_Refunds 2026",
    ]
    reply = desk.query("FROM book_orders", file)
    assert reply["rows"] == [
        ["North", 1, "00123", "2026-01-13", 0.3],
        ["North", 2, "04500", "2026-01-14", 1.234],
    ]
    assert "notes" not in reply


def test_a_formula_with_no_saved_result_is_reported(desk):
    rows, notes = read(desk, ["a", "b"], ["x", 1], ["y", Xml("><f>1+1</f><v></v>")])
    assert rows == [["x", 1], ["y", None]]
    assert "formulas with no saved result" in notes


def test_a_zero_that_stands_in_for_a_result_is_reported(desk):
    rows = [["a"], [Xml("><f>1+1</f><v>0</v>")]]
    assert "no saved result" in read(desk, *rows, settings='<calcPr fullCalcOnLoad="1"/>')[1]
    assert read(desk, *rows) == ([[0]], "")


def test_hidden_rows_are_read_and_reported(desk):
    rows, notes = read(desk, ["a"], [1], [2], hidden=[3])
    assert rows == [[1], [2]]
    assert "Hidden" in notes


def test_a_long_number_gains_no_digits(desk):
    assert read(desk, ["id"], [1.23456789012346e17])[0] == [["123456789012346000"]]


@pytest.mark.parametrize(
    ("other", "row", "note"),
    [
        (2.5, ["1.234", 1.234, 2.5], "decimals or thousands"),
        ("2,5", [1234, 1.234, 2.5], ""),
        ("2.5", [1.234, 1.234, 2.5], ""),
    ],
)
def test_only_other_text_settles_the_point_in_a_number_stored_as_text(desk, other, row, note):
    rows, notes = read(desk, ["text", "number", "other"], ["1.234", 1.234, other])
    assert rows == [row]
    assert note in notes if note else not notes
