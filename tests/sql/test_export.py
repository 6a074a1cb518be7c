import csv
import io
import json
import os
import re
import shutil
import tempfile
import zipfile
from datetime import date, datetime, time
from decimal import Decimal
from random import Random
from xml.etree import ElementTree

import duckdb
import pytest
from python_calamine import CalamineWorkbook

from tests.sql.support import make_sqlite, wait_until
from tests.sql.workbooks import make_workbook
from tests.support.client import connect_in_memory
from tests.support.documents import libreoffice
from tests.support.processes import workbench
from workbench_mcp import Settings
from workbench_mcp.calls import PREVIEW_KEY, UNTRUSTED_KEY, Call
from workbench_mcp.errors import ToolFailure
from workbench_mcp.rights import Rights
from workbench_mcp.sql.engine import quoted
from workbench_mcp.web.callers import Caller, acting_for
from workbench_mcp.workspace import Workspace

FORMATS = ["csv", "tsv", "xlsx", "parquet", "jsonl"]
TYPICAL = """SELECT * FROM (VALUES
    (1, 'Zoë, "東京"', '00123', 12.50, 0.1::DOUBLE, DATE '2026-01-13', true,
        TIMESTAMP '2026-01-13 09:30:15.123456', 9007199254740993, repeat('long ', 999) || 'end'),
    (2, E'=1+1', '00456', -3.25, 1e-7, DATE '1999-12-31', false,
        TIMESTAMP '2026-07-01 23:59:59', 9007199254740995, E'two\\nlines\\tand a tab'),
    (3, '''=guarded already', NULL, NULL, NULL, NULL, NULL, NULL, NULL, '@home')
    ) t(id, name, code, amount, ratio, day, paid, moment, big, remark) ORDER BY id"""
FORMULAS = ["=1+1", "+1+1", "-1+1", "@SUM(1)", "\t=1+1", " =1+1", "{=1+1}", "http://localhost/"]
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT {} FROM n"


@pytest.fixture
def desk(desk):
    desk.write("t.csv", "a\n1\n")
    return desk


def arguments(desk, sql, name, database="t.csv", **more):
    return {
        "sql": sql,
        "path": str(desk.folder / name),
        "database": str(desk.folder / database),
    } | more


def export(desk, *values, **more):
    reply = desk.client.fields("export_query", **arguments(desk, *values, **more))
    return reply | {"notes": " ".join(reply.get("notes", []))}


def refusal(desk, *values, **more):
    before = sorted(desk.folder.iterdir())
    failure = desk.client.failure("export_query", **arguments(desk, *values, **more))
    assert sorted(desk.folder.iterdir()) == before
    return failure


def cells(path):
    return CalamineWorkbook.from_path(path).get_sheet_by_index(0).to_python()


def records(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def texts(values):
    return " UNION ALL ".join(f"SELECT {n} AS n, '{value}' AS v" for n, value in enumerate(values))


@pytest.mark.parametrize("format", FORMATS)
def test_each_format_reads_back_the_same(desk, format):
    reply = export(desk, TYPICAL, f"out.{format}")
    assert (reply["rows"], reply["path"]) == (3, str(desk.folder / f"out.{format}"))
    # Text formats have no type for a decimal, and a reply would cut the long value.
    same = """SELECT * REPLACE (amount::DOUBLE AS amount, md5(remark) AS remark,
        big::VARCHAR AS big) FROM {}"""
    wanted, found = (
        desk.query(same.format(f"({TYPICAL})"), "t.csv"),
        desk.query(same.format("out"), f"out.{format}"),
    )
    assert (found["columns"], found["rows"]) == (wanted["columns"], wanted["rows"])


AWKWARD = [
    "", " ", " a ", "\u00a0b\t", "1,5", "007.5", "12", "1.234", "2024-01-02", "13.01.2026", "9:30",
    "2024-01-02 10:00:00", "true", "N/A", "NaN", "5%", "$5", "Total", "Page 1 of 2", "# note", "'",
    '"', '="007"', "=1", "'=1", "-5", "a\r\nb", "\n", "a;b|c", "\ufeffx", "\uff11", "_x0041_",
    "\x01", "<table>", '{"a": 1}', "sep=;", "version", "2024", "name",
]  # fmt: skip
VALUES = {
    "VARCHAR": AWKWARD,
    "BIGINT": ["0", "1", "2", "3", "2024", "-7", "1234567890123456", str(2**63 - 1)],
    "DECIMAL(38, 3)": ["1.234", "3.1", "-0.001", "9.95", "12345678901234567890.123"],
    "DECIMAL(38, 12)": ["0.000000000001", "12345.678901234567", "7"],
    "DOUBLE": ["0.30000000000000004", "1e-7", "1e300", "2", "-0.1", "nan", "inf", "-inf"],
    "BOOLEAN": ["true", "false"],
    "DATE": ["2026-01-02", "1899-12-31", "9999-12-31"],
    "TIME": ["00:00:00", "09:30:01", "23:59:59.25"],
    "TIMESTAMP": ["2026-01-02", "2026-03-29 02:30:00.12", "2026-01-02 03:04:05.678901"],
}


@pytest.mark.parametrize("format", FORMATS)
def test_awkward_names_and_values_read_back_as_they_were(desk, format):
    def text(value):
        return "NULL" if value is None else f"decode(unhex('{value.encode().hex()}'))"

    random = Random(format)
    for attempt in range(3):
        kinds = random.choices(["VARCHAR"] * 6 + [*VALUES], k=[1, 2, 16][attempt % 3])
        names = random.sample([name for name in AWKWARD if name], len(kinds))
        pools = [random.sample([*VALUES[kind], None], random.randint(1, 3)) for kind in kinds]
        rows = [[random.choice(pool) for pool in pools] for _ in range(random.randint(1, 5))]
        listed = ", ".join(f"({', '.join(map(text, row))})" for row in rows)
        cells = (f"#{n + 1}::{kinds[n]} AS {quoted(name)}" for n, name in enumerate(names))
        sql = f"SELECT {', '.join(cells)} FROM (VALUES {listed})"
        export(desk, sql, name := f"o{attempt}.{format}")
        wanted, found = desk.query(sql, "t.csv"), desk.query(f"FROM o{attempt}", name)
        for row in (*wanted["rows"], *found["rows"]):  # A decimal is the same with fewer zeros.
            for n in (n for n, kind in enumerate(kinds) if "DECIMAL" in kind and row[n]):
                row[n] = Decimal(str(row[n]))
        assert (found["columns"], found["rows"]) == (wanted["columns"], wanted["rows"])


@pytest.mark.parametrize("format", ["csv", "xlsx"])
def test_an_export_keeps_its_totals_until_it_is_saved_anew(desk, format):
    export(desk, "FROM (VALUES ('a', 1), ('b', 2), ('Total', 3)) t(k, n)", name := f"o.{format}")
    assert desk.rows("SELECT count(*) FROM o", name) == [[3]]
    if format == "csv":
        desk.write(name, "\ufeff" + "".join(f"{k},{n}\n" for k, n in records(desk.folder / name)))
    else:
        old = zipfile.ZipFile(io.BytesIO((desk.folder / name).read_bytes()))
        with zipfile.ZipFile(desk.folder / name, "w") as new:
            for part in old.namelist():
                new.writestr(part, re.sub(rb"<row ", b"<row  ", old.read(part)))
    assert desk.rows("SELECT count(*) FROM o", name) == [[2]]


@pytest.mark.parametrize("added", ['"Total",8\n', '"Total",9\n', ",8\n", '"Sum",8\n"c",1\n'])
def test_a_total_added_in_the_exports_own_style_is_not_summed(desk, added):
    export(desk, "FROM (VALUES ('a', 3), ('b', 5)) t(k, n)", "o.csv")
    desk.write("o.csv", (desk.folder / "o.csv").read_bytes() + added.encode())
    assert "keep_totals" in desk.failure("SELECT sum(n) FROM o", "o.csv")
    assert "may be a total" in desk.query("SELECT count(*) FROM o", "o.csv")["notes"][0]
    kept = {"source": "o.csv", "keep_totals": True}
    assert desk.join("SELECT sum(n) FROM o WHERE n < 8 AND k < 'c'", o=kept)["rows"] == [[8]]


def test_text_under_names_like_values_reads_back(desk):
    export(desk, """SELECT '12' AS "2025", ' 7' AS "2026-01-02", 'x' AS "1,5\"""", "o.csv")
    back = desk.query("FROM o", "o.csv")
    assert (back["columns"], back["rows"]) == (["2025", "2026-01-02", "1,5"], [["12", " 7", "x"]])


def test_a_quoted_statement_with_no_header_is_no_export(desk):
    content = '\ufeff"13.01.2026","Lee, A","9,50"\n"14.01.2026","Ng, B","1,25"\n'
    assert desk.read(content, sql="SELECT sum(column_3) FROM t")["rows"] == [[10.75]]


@pytest.mark.parametrize("format", ["xlsx", "parquet", "jsonl"])
def test_exports_stack_though_one_is_empty_or_all_null(desk, format):
    make_sqlite(desk.folder / "s.db", "CREATE TABLE t(a)")
    for number, sql in enumerate(["2.5 AS n", "NULL AS n", "a AS n FROM t"]):
        export(desk, f"SELECT {sql}", f"{number}.{format}", "s.db")
    assert desk.join("SELECT count(*), sum(n) FROM o", o=f"?.{format}")["rows"] == [[2, 2.5]]


def test_a_merged_amount_is_not_exported_twice(desk):
    rows = [["year", "item", "fee"], [2025, "a", 5], [None, "b", None], [2026, "c", 7]]
    make_workbook(desk.folder / "m.xlsx", {"S": rows}, merged=["A2:A3", "C2:C3"])
    assert 'sum("fee") with GROUP BY ALL' in refusal(desk, "FROM m", "o.csv", "m.xlsx")
    export(desk, "SELECT year, item, sum(fee) AS fee FROM m GROUP BY ALL", "o.csv", "m.xlsx")
    assert desk.rows("SELECT count(year), sum(fee) FROM o", "o.csv") == [[3, 12]]
    export(desk, "SELECT year, fee::VARCHAR FROM m", "labels.csv", "m.xlsx")


@pytest.mark.parametrize(
    "content",
    [
        '"day","n"\n"2026-01-02","1,200.50"\n"Total","1,200.50"\n',
        '"day","n"\n"2026-01-02",1200.5\n"Total",1200.5\n',
        'day,"n"\n2026-01-02,1200.5\nTotal,1200.5\n',
    ],
)
def test_quotes_alone_do_not_make_a_file_an_export(desk, content):
    assert desk.read("\ufeff" + content)["rows"] == [["2026-01-02", 1200.5]]


def test_an_export_sheds_no_doubt(desk):
    desk.write("m.csv", "k,n,late\na,$1,5\nb,€2,10\nc,€3,none yet\n")
    assert 'Select "n_currency" too' in refusal(desk, "SELECT k, n FROM m", "o.csv", "m.csv")
    export(desk, "SELECT n FROM m WHERE n_currency = '€'", "one.csv", "m.csv")
    export(desk, "FROM m", "o.csv", "m.csv")
    renamed = "SELECT n AS spent, n_currency AS {} FROM m"
    assert '"spent currency"' in refusal(desk, renamed.format("sign"), "r.csv", "m.csv")
    export(desk, renamed.format('"spent currency"'), "p.csv", "m.csv")
    assert "several currencies" in desk.failure("SELECT sum(spent) FROM p", "p.csv")
    pivot = "PIVOT m ON k USING sum(n) {} GROUP BY n_currency"
    assert "AS amount" in refusal(desk, pivot.format(""), "v.csv", "m.csv")
    export(desk, pivot.format("AS amount"), "v.csv", "m.csv")
    assert "several currencies" in desk.failure("SELECT sum(a_amount) FROM v", "v.csv")
    export(desk, "SELECT n_currency, sum(n) AS total FROM m GROUP BY 1", "s.parquet", "m.csv")
    assert "several currencies" in desk.failure("SELECT sum(n) FROM o", "o.csv")
    assert "several currencies" in desk.failure("SELECT sum(total) FROM s", "s.parquet")
    assert "as_text" in desk.failure("SELECT max(late) FROM o", "o.csv")
    desk.write("r.csv", "k,n\na,10\nb,5\nTotal,16\n")
    assert "keep_totals" in refusal(desk, "FROM r", "r.xlsx", "r.csv")


@pytest.mark.parametrize("format", FORMATS)
def test_an_empty_result_is_a_file_too(desk, format):
    make_sqlite(desk.folder / "s.db", "CREATE TABLE t(a)")
    for database in ("t.csv", "s.db"):
        name = f"{database}.{format}"
        assert export(desk, "SELECT a, a FROM t WHERE false", name, database)["rows"] == 0
        if format in {"csv", "xlsx"}:
            assert (records if format == "csv" else cells)(desk.folder / name) == [["a", "a_2"]]


def test_all_rows_come_in_their_order(desk):
    make_sqlite(desk.folder / "s.db", "CREATE TABLE t(a)")
    some = ENDLESS.replace("FROM n)", "FROM n WHERE i < 3000)")
    many = some.format("i, nullif(i % 2, 0)") + " ORDER BY i DESC"
    assert export(desk, many, "s.csv", "s.db")["rows"] == 3_000
    assert records(desk.folder / "s.csv")[1:] == [
        [str(i), "1" * (i % 2)] for i in range(3_000, 0, -1)
    ]
    assert export(desk, "FROM range(300000) ORDER BY 1 DESC; -- all", "d.csv")["rows"] == 300_000
    assert desk.rows("SELECT max(range) FROM d", "d.csv") == [[299_999]]
    assert (desk.folder / "d.csv").read_text().split()[1:] == list(map(str, range(299_999, -1, -1)))


def test_a_lone_null_is_still_a_row(desk):
    make_sqlite(desk.folder / "s.db", "CREATE TABLE t(a); INSERT INTO t VALUES (NULL), (1), (NULL)")
    export(desk, "SELECT a FROM t", "out.csv", "s.db")
    assert records(desk.folder / "out.csv") == [["a"], [], ["1"], []]
    assert desk.rows("FROM out", "out.csv") == [[None], [1], [None]]


def test_parquet_keeps_what_duckdb_would_round(desk):
    sql = """SELECT sum(a) AS total, INTERVAL '-1.000001 seconds' AS span, 'a\\x00'::BLOB AS data,
        [{'n': 1.10}] AS nested, '' AS nothing FROM t"""
    assert "span" in export(desk, sql, "a.parquet")["notes"]
    assert desk.rows("FROM a", "a.parquet") == [
        [1, "-00:00:01.000001", "[blob, 2 bytes: 6100]", [{"n": "1.10"}], ""]
    ]
    for digits in (30, 39):
        export(desk, f"SELECT '{'1' * digits}'::HUGEINT", f"b{digits}.parquet")
        assert desk.rows(f"FROM b{digits}", f"b{digits}.parquet") == [["1" * digits]]


def test_json_lines_spell_values_as_replies_do(desk):
    sql = """SELECT 0.50::DECIMAL(2, 2) AS a, 0.12345678901234567890 AS b, 'nan'::DOUBLE AS c,
        0.1::FLOAT AS d, TIMESTAMPTZ '2026-01-01 00:00Z' AS e, 'ab'::BLOB AS f,
        {'k': [1, NULL]} AS g, '=1' AS h, '' AS i, NULL AS j,
        2 ** 53 AS k, (2 ** 53)::BIGINT AS l, 1 AS "A\""""
    export(desk, sql, "out.jsonl")
    assert json.loads((desk.folder / "out.jsonl").read_bytes()) == {
        "a": 0.5, "b": "0.12345678901234567890", "c": "NaN", "d": 0.1,
        "e": "2026-01-01T01:00:00+01:00", "f": "\\x6162", "g": {"k": [1, None]}, "h": "=1", "i": "",
        "j": None, "k": 2.0**53, "l": str(2**53), "A_2": 1,
    }  # fmt: skip


def test_sqlite_columns_get_the_types_of_their_values(desk):
    make_sqlite(
        desk.folder / "s.db",
        """CREATE TABLE t(n, price, mixed, code, day, data, huge);
        INSERT INTO t VALUES (1, 2, 5, '007', '2026-01-13', x'00ff', 9007199254740993),
            (NULL, 0.30000000000000004, 'n/a', '', '2026-01-14 10:00:00', NULL, 0.5)""",
    )
    notes = [export(desk, "SELECT * FROM t", f"o.{format}", "s.db")["notes"] for format in FORMATS]
    assert duckdb.read_parquet(str(desk.folder / "o.parquet")).fetchall() == [
        (1, 2, "5", "007", "2026-01-13", b"\0\xff", "9007199254740993"),
        (None, 0.1 + 0.2, "n/a", "", "2026-01-14 10:00:00", None, "0.5"),
    ]
    assert "mixed, huge" in notes[FORMATS.index("parquet")]
    assert cells(desk.folder / "o.xlsx")[1:] == [
        [1, 2, 5, "007", date(2026, 1, 13), "\\x00ff", "9007199254740993"],
        ["", 0.1 + 0.2, "n/a", "", datetime.fromisoformat("2026-01-14 10:00"), "", 0.5],
    ]
    assert desk.rows("SELECT price, mixed, code FROM o", "o.csv") == [
        [2, "5", "007"],
        [0.1 + 0.2, "n/a", ""],
    ]
    lines = map(json.loads, (desk.folder / "o.jsonl").read_text().splitlines())
    assert [(line["price"], line["mixed"], line["code"]) for line in lines] == [
        (2, 5, "007"),
        (0.1 + 0.2, "n/a", ""),
    ]


def test_a_value_of_megabytes_is_whole(desk):
    make_sqlite(desk.folder / "s.db", "CREATE TABLE t(a)")
    sql = "SELECT 'x' AS v UNION ALL SELECT hex(zeroblob(3000000)) || char(0, 13, 34)"
    export(desk, sql, "out.jsonl", "s.db")
    last = json.loads((desk.folder / "out.jsonl").read_bytes().splitlines()[-1])
    assert last["v"] == "0" * 6_000_000 + '\0\r"'


def test_a_csv_guards_formulas_and_says_so(desk):
    sql = f"""SELECT v AS "=v", -5 AS m FROM ({texts([*FORMULAS, "-5.5", "-", "é"])}) ORDER BY n"""
    assert "7 cells" in export(desk, sql, "out.csv")["notes"]
    assert (
        (desk.folder / "out.csv").read_bytes().startswith(b"""\xef\xbb\xbf'=v,"m"\n"'=1+1",-5\n""")
    )
    assert [row[0] for row in records(desk.folder / "out.csv")[1:]] == [
        *(f"'{text}" for text in FORMULAS[:6]), *FORMULAS[6:], "-5.5", "-", "é",
    ]  # fmt: skip
    assert not export(desk, "SELECT 'a=b', -1", "plain.csv")["notes"]


def test_sqlite_is_guarded_as_duckdb_is(desk):
    """Each text has a file of its own, as one likely formula gets a whole file checked."""
    make_sqlite(desk.folder / "s.db", "CREATE TABLE t(a)")
    tried = [*FORMULAS[:6], "\n=1", "-", "-1e5", "-2,=1", "''=1", 'a"', "-5"]
    export(desk, f"SELECT v, n FROM ({texts(tried)}) ORDER BY n", "all.csv")
    for text, (wanted, _) in zip(tried, records(desk.folder / "all.csv")[1:], strict=True):
        for sql, row in (
            (f"SELECT '{text}' AS a, -1 AS b", [wanted, "-1"]),
            (f"SELECT -1.5 AS a, '{text}' AS b", ["-1.5", wanted]),
        ):
            export(desk, sql, "one.csv", "s.db", overwrite=True)
            assert records(desk.folder / "one.csv")[1:] == [row]


def test_a_workbook_is_ready_to_send(desk):
    sql = """SELECT '00123' AS code, 123456789012345 AS fits, 1234567890123456 AS long,
        1234.50 AS amount, 0.1234567890123456789 AS fine, DATE '2026-01-13' AS day,
        DATE '1899-01-01' AS early, TIME '09:30' AS clock, TIMESTAMPTZ '2026-01-01 00:00Z' AS zoned,
        'inf'::DOUBLE AS far, '<r><t>x</t></r>' AS markup, repeat('w', 200) AS wide"""
    notes = export(desk, sql, "Q1 [final].xlsx")["notes"]
    assert cells(desk.folder / "Q1 [final].xlsx")[1] == [
        "00123", 123456789012345, "1234567890123456", 1234.5, "0.1234567890123456789",
        date(2026, 1, 13), "1899-01-01", time(9, 30), datetime.fromisoformat("2026-01-01 01:00"),
        "inf", "<r><t>x</t></r>", "w" * 200,
    ]  # fmt: skip
    assert "long, fine, early, far" in notes
    assert "Europe/Berlin" in notes
    with zipfile.ZipFile(desk.folder / "Q1 [final].xlsx") as book:
        sheet, styles = (
            ElementTree.fromstring(book.read(f"xl/{name}.xml"))
            for name in ("worksheets/sheet1", "styles")
        )
    pane = sheet.find(".//{*}pane")
    assert (pane.get("state"), pane.get("ySplit")) == ("frozen", "1")
    style = styles.find("{*}cellXfs")[int(sheet.find(".//{*}c").get("s"))]
    assert styles.find("{*}fonts")[int(style.get("fontId"))].find("{*}b") is not None
    widths = [float(column.get("width")) for column in sheet.find("{*}cols")]
    assert widths[0] < 15 < widths[1] < widths[-1] < 62


@pytest.mark.skipif(not shutil.which("localc"), reason="needs LibreOffice Calc")
def test_libreoffice_shows_the_values_and_runs_no_formula(desk):
    sql = f"""SELECT v, '00123' AS code, 1234.50 AS amount, DATE '2026-01-13' AS day, 'Zoë' AS name
        FROM ({texts(FORMULAS)}) ORDER BY n"""
    export(desk, sql, "book.xlsx")
    export(desk, sql, "text.csv")
    files = [desk.folder / "book.xlsx", desk.folder / "text.csv"]
    libreoffice(files, "csv:Text - txt - csv (StarCalc):44,34,76", desk.folder / "shown")
    assert records(desk.folder / "shown" / "book.csv")[1:] == [
        [text, "00123", "1,234.50", "2026-01-13", "Zoë"] for text in FORMULAS
    ]
    shown = records(desk.folder / "shown" / "text.csv")[1:]
    assert [row[0].lstrip("'") for row in shown] == FORMULAS


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("FROM range(1048576)", "1,048,576 rows"),
        ("FROM range(10000000000)", "1,048,576 rows"),
        ("SELECT repeat('x', 32768) AS essay", "32,768 characters in essay"),
        ("SELECT repeat('😀', 16384)", "32,767"),
    ],
)
def test_what_excel_cannot_hold_is_refused(desk, sql, words):
    assert words in refusal(desk, sql, "out.xlsx")


def test_it_overwrites_only_when_told_and_can_be_undone(desk):
    old = desk.write("out.csv", "mine\n")
    old.chmod(0o600)
    mode = old.stat().st_mode
    assert "overwrite=true" in refusal(desk, "SELECT 1", "out.csv")
    replaced = export(desk, "SELECT 1 AS n", "out.csv", overwrite=True)
    assert (records(old), old.stat().st_mode) == ([["n"], ["1"]], mode)
    made = export(desk, "SELECT 1", "new/folder/out.xlsx")
    for reply in (replaced, made):
        desk.client.fields("undo_change", change_id=reply["change_id"])
    assert (old.read_text(), sorted(os.listdir(desk.folder))) == ("mine\n", ["out.csv", "t.csv"])


@pytest.mark.parametrize(("name", "words"), [("out.csv", '+7,"x"'), ("out.xlsx", "create ")])
def test_a_preview_says_what_would_be_written(desk, name, words):
    asked = arguments(desk, "SELECT 7 AS n, 'x' AS v", name)
    shown = desk.client.request("call_tool", "export_query", asked, meta={PREVIEW_KEY: True})
    assert shown.structured_content["diff"].startswith("1 row of: n, v\n")
    assert words in shown.structured_content["diff"]
    assert os.listdir(desk.folder) == ["t.csv"]


@pytest.mark.parametrize(
    ("sql", "name", "words"),
    [
        ("SELECT 1", "../../outside.csv", "outside"),
        ("SELECT 1", ".ssh/keys.csv", "deny"),
        ("SELECT 1", "out.xls", ".xlsx"),
        ("SELECT 1", "out.png", "Set chart"),
        ("SELECT b FROM t", "out.csv", "t has: a"),
        ("DELETE FROM t", "out.csv", "read-only"),
        ("SELECT 1) TO 'other.csv' --", "out.csv", "syntax error"),
        ("SELECT if(range = 299999, error('late'), 1) FROM range(300000)", "out.csv", "late"),
    ],
)
def test_a_refused_or_failed_export_writes_nothing(desk, sql, name, words):
    assert words in refusal(desk, sql, name)


def test_a_doubt_about_the_source_stops_an_export_too(desk):
    desk.write("d.csv", "day,n\n01/02/2026,1\n03/04/2026,2\n")
    assert "date_order" in refusal(desk, "FROM d ORDER BY day", "out.csv", "d.csv")
    tables = [{"name": "d", "source": str(desk.folder / "d.csv"), "date_order": "dmy"}]
    sql, path = "PIVOT d ON day USING sum(n)", desk.folder / "out.csv"
    desk.client.fields("export_query", sql=sql, path=str(path), tables=tables)
    assert records(path) == [["2026-02-01", "2026-04-03"], ["1", "2"]]


@pytest.fixture
def spools(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    return lambda pattern="*": list(folder.glob(f"workbench-{pattern}"))


@pytest.mark.parametrize("database", ["t.csv", "s.db"])
def test_cancelling_leaves_no_file_anywhere(connect, root, spools, database):
    (root / "t.csv").write_text("a\n1\n")
    make_sqlite(root / "s.db", "CREATE TABLE t(a)")
    client = connect()
    client.fields("export_query", sql="SELECT 1", path="done.xlsx", database=database)
    assert not spools()
    sql = ENDLESS.format("i") if database == "s.db" else "FROM range(10000000000)"
    running = client.start("export_query", sql=sql, path="out.csv", database=database)
    wait_until(lambda: any(file.stat().st_size > 100 for file in spools("*/d*")))
    running.cancel()
    wait_until(lambda: not spools())
    assert sorted(os.listdir(root)) == ["done.xlsx", "s.db", "t.csv"]


def test_a_query_that_gives_no_rows_has_the_usual_deadline(connect, root):
    make_sqlite(root / "s.db", "CREATE TABLE t(a)")
    client = connect(sql={"timeout_seconds": 0.2})
    sql = ENDLESS.format("max(i)")
    assert "0.2 seconds" in client.failure("export_query", sql=sql, path="o.csv", database="s.db")


def test_a_chart_is_saved_as_a_picture(desk):
    pytest.importorskip("vl_convert", reason="needs the charts extra")
    sql = "SELECT * FROM (VALUES ('<script>x</script>', 2), ('b', 3)) t(name, n)"
    chart = {"kind": "bar", "x": "name", "y": "n", "title": "Sales & more"}
    assert export(desk, sql, "c.png", chart=chart)["rows"] == 2
    assert (desk.folder / "c.png").read_bytes().startswith(b"\x89PNG")
    export(desk, sql, "c.svg", chart=chart)
    picture = ElementTree.parse(desk.folder / "c.svg")
    assert {"Sales & more", "<script>x</script>"} < {e.text for e in picture.iterfind(".//{*}text")}
    assert ".png or .svg" in refusal(desk, sql, "c.csv", chart=chart)


@pytest.mark.parametrize(
    "settings", [{"toolsets": ["sql"]}, {"toolsets": ["files"]}, {"read_only": True}]
)
def test_it_needs_both_toolsets_and_a_server_that_may_write(connect, settings):
    assert "export_query" not in {t.name for t in connect(**settings).request("list_tools").tools}


@pytest.mark.parametrize("scopes", ["sql:write files:read", "files:write", "sql:read files:write"])
def test_a_token_needs_a_right_in_each(connect, root, scopes):
    with acting_for(Caller("token:bot", "bot", Rights(frozenset(scopes.split())))):
        reply = connect().call("export_query", sql="SELECT 1, 2", path="out.csv").content[0].text
    assert (root / "out.csv").exists() == (scopes == "sql:read files:write")
    assert (root / "out.csv").exists() or "files:write together with sql:read" in reply


def test_a_yes_that_a_rule_asks_for_is_to_the_query_unless_now_denied(connect, root, monkeypatch):
    (spools := root / "spools").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(spools))
    monkeypatch.setenv("TMPDIR", str(spools))
    (source := root / "Downloads/t.csv").parent.mkdir()
    source.write_text("a\n1\n")
    client = connect(rules=[{"path": "out.csv", "action": "ask"}])
    tables = [{"name": "t", "source": str(source)}]
    asked = {"sql": "SELECT a, 2 AS b FROM t", "path": "out.csv", "tables": tables}
    key = json.loads(client.call("export_query", **asked).content[0].text)["approval_id"]
    source.write_text("a\n1\n7\n")
    denying = Settings(rules=[{"path": "out.csv", "action": "deny"}])
    control = Workspace(denying, at_terminal=True).control
    assert asked["sql"] in control.question(key).text
    with pytest.raises(ToolFailure, match="A rule denies"):
        control.decide(Call("approve", "test"), key, "the user", allow=True)
    assert not (root / "out.csv").exists()
    done = workbench("approve", key, "--yes")
    assert done.returncode == 0, done.stderr
    assert (root / "out.csv").read_text("utf-8-sig").split() == ['a,"b"', "1,2", "7,2"]
    assert [*spools.rglob("dump"), *spools.rglob("file")] == []
    assert UNTRUSTED_KEY in client.call("read_file", path="out.csv").meta


# From PostgreSQL.

ODD = """SELECT 1 AS id, 12345678901234567890.10 AS amount, true AS paid, 'a,"b"\r\n' AS name,
    '' AS blank, NULL::text AS nothing, '\\x00ff'::bytea AS data, ARRAY[1, NULL] AS list,
    ARRAY[1.10] AS amounts, timestamptz '2026-01-01 00:00Z' AS zoned, date '0044-03-15 BC' AS early,
    'NaN'::numeric(9, 2) AS unknown, 1.5::numeric(9, 2) AS price,
    0.1::float4 AS ratio, '{"n": 1.10}'::jsonb AS document,
    interval '1 month' AS span, 'ends; -- so' AS tail -- a comment;
    ; -- and another"""


@pytest.fixture(scope="module")
def shop(postgres, tmp_path_factory):
    root = tmp_path_factory.mktemp("shop").resolve()
    settings = {"databases": {"shop": postgres.url()}, "files": {"roots": [root]}}
    with connect_in_memory(home=tmp_path_factory.mktemp("home"), environ={}, **settings) as client:
        yield client, root


def test_postgresql_loses_nothing(shop):
    client, root = shop
    for format in FORMATS:
        assert client.fields("export_query", sql=ODD, path=f"o.{format}")["rows"] == 1
    (wanted,) = client.fields("run_query", sql=ODD)["rows"]
    assert client.fields("run_query", sql="FROM o", database="o.parquet")["rows"] == [wanted]
    assert json.loads((root / "o.jsonl").read_bytes()) == wanted | {"data": "\\x00ff", "price": 1.5}
    (back,) = client.fields("run_query", sql="FROM o", database="o.csv")["rows"]
    same = ("amount", "paid", "name", "blank", "nothing", "zoned", "unknown", "ratio", "span")
    assert [back[name] for name in same] == [wanted[name] for name in same]
    assert records(root / "o.csv")[1][1:4] == ["12345678901234567890.10", "true", 'a,"b"\r\n']
    assert cells(root / "o.xlsx")[1][:3] == [1, "12345678901234567890.10", True]


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("SELECT 1) t) TO STDOUT; COMMIT; CREATE TABLE made() --", "syntax error"),
        ("SELECT 1; SELECT 2", "one statement"),
        ("CREATE TABLE made()", "read-only"),
        ("SELECT lo_create(0)", "read-only"),
        ("SELECT 1 / (9999 - n) FROM generate_series(1, 9999) n", "division by zero"),
        ("SELECT nme FROM pg_class", "does not exist"),
    ],
)
def test_postgresql_guards_an_export_like_a_query(shop, sql, words):
    client, root = shop
    assert words in client.failure("export_query", sql=sql, path="refused.csv")
    assert not (root / "refused.csv").exists()


def test_an_export_holds_no_password_either(connect, postgres):
    client = connect(
        databases={"shop": postgres.url(postgres.add_login("IN ROLE pg_read_all_data"))}
    )
    assert "never shown" in client.failure("export_query", sql="TABLE pg_authid", path="o.csv")
