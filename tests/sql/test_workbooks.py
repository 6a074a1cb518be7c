"""Spreadsheets in their own formats."""

import gzip
from datetime import date

import pytest

from tests.sql.workbooks import (
    ERROR,
    Formatted,
    Summed,
    Xml,
    formula,
    make_ods,
    make_workbook,
    make_xls,
    make_xlsb,
)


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
    assert "#DIV/0!" in desk.schema(file)["notes"][0]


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


@pytest.mark.parametrize(
    ("text", "is_total"),
    [
        ("SUM(B2:B3)", True),
        ("SUBTOTAL(9,$B$2:$B$3)", True),
        ("IFERROR(ROUND(SUM(B2:B3),2),0)", True),
        ("AVERAGE(B2:B3)", True),
        ("B2+B3", True),
        ("SUMPRODUCT(B2:B3,C2:C3)", True),
        ("B3-B2", False),
        ("SUM(C4:D4)", False),
        ("SUM(Other!B2:B3)", False),
        ("MAX(B2:B3)+1", False),
        ("B3*2", False),
    ],
)
def test_a_formula_over_the_rows_beside_it_declares_a_total(desk, text, is_total):
    rows, notes = read(desk, ["k", "n"], ["a", 1], ["b", 2], ["North", formula(text, 7)])
    assert (len(rows), "'North'" in notes) == (3 - is_total, is_total)
    assert len(desk.join("FROM t", t={"source": "t.xlsx", "keep_totals": True})["rows"]) == 3


def test_what_is_worked_out_from_totals_is_no_record(desk):
    income = [["a", 9], ["In", formula("SUM(B2:B2)", 9)]]
    costs = [["b", 2], ["Out", formula("SUM(B4:B4)", 2)], ["Left", formula("B3-B5", 7)]]
    assert read(desk, ["k", "n"], *income, *costs)[0] == [["a", 9], ["b", 2]]


def test_a_sum_at_the_side_takes_no_record_with_it(desk):
    rows = [["a", 1, None, 5], ["b", 2, None, 6], ["c", 3, None, formula("SUM(D2:D3)", 11)]]
    assert [row[0] for row in read(desk, ["k", "n"], *rows)[0]] == ["a", "b", "c"]


def test_named_tables_keep_their_names_and_lose_their_totals_row(desk):
    rows = [["k", "n"], ["a", 1], ["Result", 1], ["k", "n", "added"], ["b", 2, 0], ["late", 3, 0]]
    tables = ['name="In" ref="A1:B3" totalsRowCount="1"', 'name="Out" ref="A4:B5"']
    file = make_workbook(desk.folder / "t.xlsx", {"S": rows}, tables=tables)
    assert desk.rows("FROM t_In", file) == [["a", 1]]
    assert desk.join("FROM t", t={"source": file, "table": "Out"})["rows"] == rows[4:]


@pytest.mark.parametrize(
    ("rows", "tables"),
    [
        ([["k", "n"], ["a", 1], ["b", 2], [], ["x", "y", "z"], ["c", 3, 4]], {"t_1": 2, "t_2": 1}),
        (
            [["2025"], ["k", "n"], ["a", 1], [], ["2026"], ["k", "n"], ["b", 2]],
            {"t_1": 1, "t_2": 1},
        ),
        ([["k", "n", None, "k", "n"], ["a", 1, None, "b", 2]], {"t_1": 1, "t_2": 1}),
        ([["k", "n"], ["a", 1], [], ["k", "n"], ["b", 2]], {"t": 2}),
        ([["k", "n", None, "x", "y"], ["a", 1, None, 5, 6], ["b", 2]], {"t": 2}),
    ],
)
def test_tables_on_one_sheet_are_numbered(desk, rows, tables):
    file = make_workbook(desk.folder / "t.xlsx", {"S": rows})
    assert {table["name"]: table["rows"] for table in desk.schema(file)["tables"]} == tables


def test_a_merged_number_fills_its_rows_and_is_summed_once(desk):
    rows = [["year", "k", "fee"], [2025, "a", 10], [None, "b", None], [2026, "c", 5]]
    file = make_workbook(desk.folder / "t.xlsx", {"S": rows}, merged=["A2:A3", "C2:C3"])
    sql = "SELECT year, count(*), sum(fee) FROM t GROUP BY 1 ORDER BY 1"
    assert desk.rows(sql, file) == [[2025, 2, 10], [2026, 1, 5]]
    assert "merged" in desk.failure("SELECT sum(fee) FROM t WHERE fee > 1", file)


@pytest.mark.parametrize(
    ("value", "code", "shown"),
    [
        (2134, "00000", "02134"),
        (10115, "00000", "10115"),
        (12345678, "000\\-00\\-0000", "012-34-5678"),
        (2134, "[<=99999]00000;00000\\-0000", "02134"),
        (12, '"INV-"0000', "INV-0012"),
        (2958465.999988426, "yyyy-mm-dd hh:mm:ss", "9999-12-31T23:59:59"),
        (0.125, "0.0%", 0.125),
        (1.25, "[h]:mm", "30:00:00"),
        (-3, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\)', -3),
    ],
)
def test_a_number_format_gives_its_meaning(desk, value, code, shown):
    assert read(desk, ["v"], [Formatted(value, code)])[0] == [[shown]]


@pytest.mark.parametrize(
    ("code", "unit"),
    [
        ("0 [$€-407]", "€"),
        ("[$$-1009]0", "CA$"),
        ("0 [$Ft-40E]", "Ft"),
        ('0 "AED"', "AED"),
        ("0\\ \\z\\ł", "zł"),
    ],
)
def test_currencies_in_number_formats_are_summed_apart(desk, code, unit):
    rows = [["n"], [Formatted(1, '"$"0')], [Formatted(2, "[$$-409]0")], [Formatted(5, code)]]
    file = make_workbook(desk.folder / "t.xlsx", {"S": rows})
    assert "several currencies" in desk.failure("SELECT sum(n) FROM t", file)
    assert dict(desk.rows("SELECT n_currency, sum(n) FROM t GROUP BY 1", file)) == {"$": 3, unit: 5}


@pytest.mark.parametrize(
    "content",
    [
        "k\tn\na\t5\nb\t7\n",
        "<html><table><tr><th>k<th>n<tr><td>a&amp;<td>5<tr><td><b>b</b><td>7</table>",
        '<?xml version="1.0"?><Workbook><Worksheet ss:Name="S"><Table>'
        + "".join(
            f"<Row><Cell><Data>{k}</Data></Cell><Cell><Data>{n}</Data></Cell></Row>"
            for k, n in ("kn", "a5", "b7")
        ),
        'MIME-Version: 1.0\r\nContent-Type: multipart/related; boundary="p"\r\n\r\n--p\r\n'
        "Content-Type: text/html\r\nContent-Transfer-Encoding: quoted-printable\r\n\r\n"
        "<table id=3Dt><tr><th>k<th>n<tr><td>a<td>=\r\n5<tr><td>b<td>7</table>\r\n--p--\r\n",
        '[{"n": 5}, {"n": 7}]',
        '{"count": 2, "items": [{"n": 5}, {"n": 7}]}\n',
        gzip.compress(b"k,n\na,5\nb,7\n", mtime=0),
    ],
    ids=["text", "HTML", "XML", "MHTML", "JSON", "wrapped JSON", "gzip"],
)
def test_content_decides_the_format(desk, content):
    assert desk.read(content, "t.xls", "SELECT sum(n) FROM t")["rows"] == [[12]]


def test_a_locked_workbook_is_called_locked(desk):
    content = bytes.fromhex("d0cf11e0a1b11ae1") + "EncryptedPackage".encode("utf-16-le")
    assert "locked with a password" in desk.failure("FROM t", desk.write("t.xlsx", content))


def test_opendocument_says_as_much_as_excel(desk):
    def cell(value, shown, more=""):
        return Xml(f'office:value="{value}" {more}><text:p>{shown}</text:p>')

    spaced = Xml('><text:p>a<text:s text:c="2"/>b</text:p>')
    rows = [
        ["k", "zip", "n"],
        [spaced, cell(2134, "02134"), cell(1, "1 €", 'office:currency="EUR"')],
        ["c", cell(10115, "10115"), cell(2.125, "$2.13")],
        ["Both", "", cell(3, "3", 'table:formula="of:=SUM([.C2:.C3])"')],
    ]
    file = make_ods(desk.folder / "t.ods", {"S": rows})
    assert desk.rows("FROM t", file) == [["a  b", "02134", 1, "EUR"], ["c", "10115", 2.125, "$"]]


def test_a_binary_workbook_is_read_with_its_cells_in_place(desk):
    rows = [{}, {1: "k", 2: "n"}, {1: "a", 2: 1.5}, {1: "b", 2: 2}]
    file = make_xlsb(desk.folder / "t.xlsb", rows)
    assert desk.rows("SELECT sum(n) FROM t", file) == [[3.5]]
    assert desk.join("FROM t", t={"source": file, "range": "C2:C3"})["rows"] == [[1.5]]


@pytest.mark.parametrize("suffix", ["xls", "xlsb"])
def test_a_binary_workbook_has_its_number_formats_and_formulas(desk, suffix):
    rows = [
        ["k", "zip", "fee", "n"],
        ["a", Formatted(1067, "00000"), Formatted(1.5, "0.00 [$€-407]"), 1],
        ["b", Formatted(10115, "00000"), Formatted(2, '"£"0'), 2],
        ["North", "", "", Summed(3, 1, 2)],
    ]
    file = desk.folder / f"t.{suffix}"
    if suffix == "xls":
        make_xls(file, {"S": rows})
    else:
        make_xlsb(file, [dict(enumerate(row)) for row in rows])
    assert desk.rows("FROM t", file) == [["a", "01067", 1.5, 1, "€"], ["b", "10115", 2, 2, "£"]]
    assert "several currencies" in desk.failure("SELECT sum(fee) FROM t", file)


def test_a_locked_xls_is_called_locked(desk):
    file = make_xls(desk.folder / "t.xls", {"S": [["n"], [1]]}, is_locked=True)
    assert "locked with a password" in desk.failure("FROM t", file)


def test_a_frozen_row_is_a_header(desk):
    rows = [["weather"], ["fog"], ["sun"]]
    view = '<sheetViews><sheetView><pane ySplit="1" state="frozen"/></sheetView></sheetViews>'
    assert read(desk, *rows, view=view) == (rows[1:], "")
    assert "header_row" in read(desk, *rows)[1]


@pytest.mark.parametrize("suffix", ["xlsx", "xls", "xlsb", "ods"])
def test_a_named_table_leaves_out_the_remarks_round_it(desk, suffix):
    records = [["a", "x", 1, "y"], ["b", "x", 2, "y"]]
    remarks = [["Some"], ["", "like", "to"], ["", "", "", "write"]]
    rows, file = [*remarks, ["K", "M", "N", "O"], *records, *remarks], desk.folder / f"t.{suffix}"
    if suffix == "xlsx":
        make_workbook(file, {"S": rows}, tables=['name="Größe" ref="A4:D6"'])
    elif suffix == "ods":
        make_ods(file, {"It's": rows}, {"Größe": "'It''s'.A4:'It''s'.D6"})
    elif suffix == "xls":
        make_xls(file, {"S": rows}, tables={"Größe": (3, 5, 0, 3)})
    else:
        make_xlsb(file, [dict(enumerate(row)) for row in rows], {"Größe": (3, 5, 0, 3)})
    assert desk.rows("FROM t ORDER BY N", file) == records
    assert desk.join("FROM t", t={"source": file, "table": "Größe"})["rows"] == records
