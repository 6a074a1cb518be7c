"""Text tables as people save them."""

import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

HEADER = "city,day,amount\n"
FIRST, SECOND = "Köln,2026-01-13,1200.50\n", "Zürich,2026-02-01,-19.00\n"
CLEAN = HEADER + FIRST + SECOND
ROWS = [["Köln", "2026-01-13", 1200.5], ["Zürich", "2026-02-01", -19]]

LAYOUTS = {
    "semicolons": CLEAN.replace(",", ";").replace(".", ",").encode("cp1252"),
    "tabs in UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "bars and a BOM": CLEAN.replace(",", "|").encode("utf-8-sig"),
    "declared separator": "sep=;\n" + CLEAN.replace(",", ";"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 1) + "\x1a",
    "spaces": CLEAN.replace(",", " , "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "margin": "\n,,,\n" + "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "titles": "Sales, all of them\nFirst quarter\n\n" + CLEAN,
    "padded titles": "Sales,,\nFirst quarter,,\n,,\n" + CLEAN,
    "labels": "Account:,Main,\nExported:,2026-03-01,\n" + CLEAN,
    "comment": "# by city, day, and amount\n" + CLEAN,
    "groups above the header": "Where,,How much\n" + CLEAN,
    "units below the header": HEADER + ",,EUR\n" + FIRST + SECOND,
    "a survey's questions": HEADER
    + 'city,day,How much?\n"{""ImportId"":""a""}",{},{}\n'
    + FIRST
    + SECOND,
    "empty rows": HEADER + "\n" + FIRST + ",,\n  \n" + SECOND + ",,\n",
    "repeated header": HEADER + FIRST + HEADER + SECOND,
    "footnote": CLEAN + "\nSource: our shop\n",
    "a footnote among the rows": HEADER + FIRST + "\n* Provisional from here\n\n" + SECOND,
    "a link as footnote": CLEAN + "\nhttps://example.com/sales\n",
    "pasted from a chat": f"```csv\n{CLEAN}```\n",
}

LONG = "some key" * 32  # A large file then has few rows.


def column(desk, *values, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("k", "v"), *(("x", v) for v in values)])
    reply = desk.read(text.getvalue(), sql="SELECT v FROM t")
    return [value for (value,) in reply["rows"]], reply["notes"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_clean_result(desk, layout):
    reply = desk.read(LAYOUTS[layout])
    assert (reply["columns"], reply["rows"]) == (["city", "day", "amount"], ROWS)


def test_titles_are_named_in_a_schema_but_not_in_a_list_of_tables(desk):
    for month in ("May", "June"):
        desk.write(f"{month}.csv", f"Sales of {month}\n\nk,n\na,1\nb,2\n")
    assert "notes" not in desk.client.fields("list_tables", database=str(desk.folder))
    assert "Sales of May" in str(desk.client.fields("describe_schema", database=str(desk.folder)))


def test_a_clean_file_has_no_notes(desk):
    assert desk.read(CLEAN)["notes"] == ""


@pytest.mark.parametrize(
    ("content", "columns", "rows", "note"),
    [
        ("r,2024,2025\nN,10,12\n", ["r", "2024", "2025"], [["N", 10, 12]], ""),
        ("x,5\ny,6\n", ["column_1", "column_2"], [["x", 5], ["y", 6]], ""),
        (",v\n0,5\n", ["column_1", "v"], [[0, 5]], ""),
        ("v\n1,5\n2,25\n", ["v"], [[1.5], [2.25]], ""),
        ("v\nx\ny, z\nv\n", ["v"], [["x"], ["y, z"], ["v"]], ""),
        ("v\nx, y\nz, w\n", ["v"], [["x, y"], ["z, w"]], ""),
        ("a,b\nx,1\n\nc,d\n", ["a", "b"], [["x", "1"], ["c", "d"]], "not a number"),
        ("a,b\n,unknown\nx,1\n", ["a", "b"], [[None, "unknown"], ["x", "1"]], "not a number"),
        ("a,b\nx,555 123\n", ["a", "b"], [["x", 555123]], ""),
        ("a,b\n", ["a", "b"], [], ""),
        ("a,b\nx,\ny,\n\nz,w\n", ["a", "b"], [["x", None], ["y", None], ["z", "w"]], ""),
        ("a,b\nx,1\ny,2,z\n", ["a", "b", "column_3"], [["x", 1, None], ["y", 2, "z"]], "row 3"),
        ("a,b\nx,1\ny\n", ["a", "b"], [["x", 1], ["y", None]], ""),
        ("a,b\nx,unknown\ny,2\n", ["a", "b"], [["x", "unknown"], ["y", "2"]], "not a number"),
        ("a,b\nx,1\ny,2\n,3\n", ["a", "b"], [["x", 1], ["y", 2], [None, 3]], "may be a total"),
        ('a,b\n"x\n""y"";",1\n', ["a", "b"], [['x\n"y";', 1]], ""),
        ('a,b\n"x \\"y\\" z",1\n', ["a", "b"], [['x "y" z', 1]], ""),
        ('a\tb\n"x" y\t1\n', ["a", "b"], [['"x" y', 1]], ""),
        ('a,b\nx,="007"\n', ["a", "b"], [["x", "007"]], ""),
        ("rowid,b\n7,1\n8,2\n,3\n", ["rowid", "b"], [[7, 1], [8, 2], [None, 3]], "may be a total"),
        ("a@x.org\nb@x.org\n", ["column_1"], [["a@x.org"], ["b@x.org"]], ""),
        (
            "a,,c\nx,r,ask\ny,r,3\n",
            ["a", "column_2", "c"],
            [["x", "r", "ask"], ["y", "r", "3"]],
            "ask",
        ),
        ("# a,b\nx,y\nz,w\n", ["# a", "b"], [["x", "y"], ["z", "w"]], ""),
        ("os_version\n3.10\n3.1\n", ["os_version"], [["3.10"], ["3.1"]], ""),
        ("id,paid\n1.0,3.10\n", ["id", "paid"], [[1, 3.1]], ""),
        ("ean\n4.00638E+12\n", ["ean"], [[4_006_380_000_000]], "lost its last digits"),
        ("a,b\nx,$5\ny,$-\n", ["a", "b"], [["x", 5], ["y", 0]], ""),
    ],
)
def test_no_row_is_lost_and_each_doubt_is_noted(desk, content, columns, rows, note):
    reply = desk.read(content)
    assert (reply["columns"], reply["rows"]) == (columns, rows)
    assert note in reply["notes"] if note else not reply["notes"]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.50", "12,34,567", "-.5"], [1234.5, 1234567, -0.5]),
        (["1.234,50", "1.234", "7"], [1234.5, 1234, 7]),
        (["1\u00a0234,5", "1 000"], [1234.5, 1000]),
        (["1'234.50", "+3"], [1234.5, 3]),
        (["$1,200.50", "($3.00)", "-$2", "$-1", "4"], [1200.5, -3, -2, -1, 4]),
        (["1.200,50 €", "\u22123,00 €"], [1200.5, -3]),
        (["kr. 5,50", "kr. 1.000,00"], [5.5, 1000]),
        ([" $ -   ", " $ (1,200.50)"], [0, -1200.5]),
        (["-   €", "- 30,50 €", "+ 2,00 €"], [0, -30.5, 2]),
        (["31/12/24", "31/12/25", "15/01/26"], ["2024-12-31", "2025-12-31", "2026-01-15"]),
        (["5.25-", "1"], [-5.25, 1]),
        (["12.5%", "-3%", "0.01 %"], [0.125, -0.03, 0.0001]),
        (["1.5E+3", "2e-05", "7", "inf"], [1500, 0.00002, 7, "Infinity"]),
        (["\uff11\uff12\uff0e\uff15"], [12.5]),
        (["N/A", "-", "#DIV/0!", "null", "3"], [None, None, None, None, 3]),
        (["9223372036854775807", "9223372036854775808"], [str(2**63 - 1), str(2**63)]),
        (["0.123456789012345678901"], ["0.123456789012345678901"]),
        (["TRUE", "false"], [True, False]),
        (["13.01.2026", "1.2.2026"], ["2026-01-13", "2026-02-01"]),
        (["1/13/26", "2/1/26", "2026-03-04"], ["2026-01-13", "2026-02-01", "2026-03-04"]),
        (["01.02.2026"], ["2026-02-01"]),
        (["5.00 DR", "7.00 CR"], [-5, 7]),
        (["9:00 AM", "12:10 am", "13:30"], ["09:00:00", "00:10:00", "13:30:00"]),
        (["2026/1/3", "2026年2月1日"], ["2026-01-03", "2026-02-01"]),
        (["3-JAN-26", "May 4, 2026", "1 June 2026"], ["2026-01-03", "2026-05-04", "2026-06-01"]),
        (["1/13/2026 12:05 AM", "1/2/2026"], ["2026-01-13T00:05:00", "2026-01-02T00:00:00"]),
        (["2026-03-29 02:30:00.25"], ["2026-03-29T02:30:00.25"]),
        (
            ["2026-01-01T10:00Z", "2026-01-01T10:00:00-01:00"],
            [f"2026-01-01T{h}:00:00+01:00" for h in (11, 12)],
        ),
    ],
)
def test_numbers_and_dates_are_read_in_any_spelling(desk, cells, values):
    assert column(desk, *cells)[0] == values


@pytest.mark.parametrize(
    ("cells", "note"),
    [
        (["00123", "4500"], ""),
        (["+ 4915112345678"], ""),
        (["003.21", "250.10"], "as_text"),
        (["26/01/05", "26/01/14"], "the year or the day"),
        (["1E5", "2E3"], ""),
        (["+4915112345678"], ""),
        (["NO", "NA", "None"], ""),
        (["NA"], ""),
        (["1.2.10", "1.2.13"], ""),
        (["192.168.1.1"], ""),
        (["1.234", "2.500"], "decimals or thousands"),
        (["1.5", "2,5"], "mixes decimal marks"),
        (["5%", "0.5"], "mixes percentages"),
        (["5", "6", "about 7"], "'about 7' is not a number"),
        (["01/02/2026", "03/04/2026"], "day and month"),
        (["13.01.2026", "01/02/2026"], "day and month"),
        (["13/01/2026", "01/13/2026"], "mixes day-first and month-first"),
        (["2026-01-31", "2026-02-30"], "'2026-02-30' is not a valid DATE"),
        (["2026-01-01 10:00:00", "2026-01-01 10:00:00Z"], "time zone"),
    ],
)
def test_what_is_not_surely_a_number_or_date_stays_text(desk, cells, note):
    values, notes = column(desk, *cells, separator=";")
    assert values == cells
    assert note in notes if note else not notes


def test_an_open_decimal_mark_is_settled_by_the_file(desk):
    reply = desk.read("a;b\n1.234;2,5\n")
    assert reply["rows"] == [[1234, 2.5]]
    assert column(desk, "1,234") == ([1234], "")
    assert desk.read('a,b\n1.234,"7,5"\n')["rows"] == [["1.234", 7.5]]
    assert column(desk, "1.234") == ([1.234], "")


@pytest.mark.parametrize(
    ("usual", "late", "values"),
    [
        ("1", "1.6", [1, 1.6]),
        ("1.5", "1.125", [1.5, 1.125]),
        ("123", "00123", ["123", "00123"]),
        ("1", "N/A", [1, None]),
        ("1", "soon", ["1", "soon"]),
        ("1", " 2", [1, 2]),
        ("x", "y ", ["x", "y"]),
        ("x", "y\u00a0", ["x", "y"]),
        ("x", '="007"', ["x", "007"]),
        ("$1", "$ -", [1, 0]),
        ("26/01/05", "26/01/06", ["26/01/05", "26/01/06"]),
        ("13/12/25", "14/01/26", ["2025-12-13", "2026-01-14"]),
        ("1", "2,more", [1, 2]),
        ("1", "99999999999999999999", [1, "99999999999999999999"]),
        ("", "5", [None, 5]),
        ("01/02/2026", "01/13/2026", ["2026-01-02", "2026-01-13"]),
        ("2026-01-02", "2026-01-02 10:00", ["2026-01-02T00:00:00", "2026-01-02T10:00:00"]),
    ],
)
def test_one_late_value_of_a_large_file_counts_for_the_whole_column(desk, usual, late, values):
    content = "key,v\n" + f"{'some key' * 12},{usual}\n" * 3_000 + f"the last,{late}\n"
    reply = desk.read(content, sql="SELECT v, count(*) FROM t GROUP BY v ORDER BY 2 DESC")
    assert reply["rows"] == [[values[0], 3_000], [values[1], 1]]


def test_a_total_is_found_at_the_end_of_a_large_file(desk):
    content = "key,v\n" + f"{LONG},1\n" * 1_100 + "Total,1100\n"
    assert desk.read(content, sql="SELECT sum(v) FROM t")["rows"] == [[1_100]]


def test_a_footnote_is_no_row_of_a_large_file(desk):
    content = "key,v\n" + f"{LONG},1\n" * 1_100 + "\nSource: our shop,\n"
    reply = desk.read(content, sql="SELECT count(*) FROM t")
    assert reply["rows"] == [[1_100]]
    assert "Source: our shop" in reply["notes"]


def test_sixty_two_digit_years_in_order_are_all_dates(desk):
    days = [f"{day}/01/{year % 100:02}\n" for year in range(1970, 2030) for day in range(1, 29)]
    content = "day\n" + "".join(day * 10 for day in days)
    reply = desk.read(content, sql="SELECT min(day), max(day) FROM t")
    assert reply["rows"] == [["1970-01-01", "2029-01-28"]]


def test_amounts_can_be_multiplied_without_overflow(desk):
    sql = "SELECT price * price, price * rate * rate * rate FROM t"
    reply = desk.read("price,rate\n25000000.50,0.1925\n", sql=sql)
    assert reply["rows"] == [["625000025000000.2500", "178333.20669166406250"]]


def test_an_encoding_that_shows_only_after_a_megabyte_is_found(desk):
    content = "a,b\n" + f"{'x' * 100},1\n" * 11_000 + "Müller & Söhne Bäckerei,2\n"
    reply = desk.read(content.encode("cp1252"), sql="SELECT a FROM t WHERE b = 2")
    assert reply["rows"] == [["Müller & Söhne Bäckerei"]]
    assert "cp1252" in reply["notes"]


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    rows=st.lists(
        st.tuples(
            st.text('abé,;\t|"\n ', max_size=6).map(lambda middle: f"<{middle}>"),
            st.decimals(-(10**9), 10**9, places=2),
            st.dates(),
        ),
        min_size=1,
        max_size=6,
    ),
    separator=st.sampled_from(",;\t|"),
    marks=st.sampled_from([",.", ".,", " ,", "'."]),
    title=st.sampled_from([[], [["Report"], []], [["Report", "", ""]]]),
)
def test_what_a_spreadsheet_writes_is_read_back(desk, rows, separator, marks, title):
    local = str.maketrans(",.", marks)
    text = io.StringIO()
    cells = [(label, f"{amount:,}".translate(local), day) for label, amount, day in rows]
    csv.writer(text, delimiter=separator).writerows([*title, ("a", "b", "c"), *cells])
    reply = desk.read(text.getvalue().encode("utf-8-sig"))
    assert reply["rows"] == [[label, float(amount), str(day)] for label, amount, day in rows]


def test_a_remark_that_stands_apart_deep_in_a_large_file_is_not_a_row(desk):
    half, remark = "Rome,1\n" * 25_000, "\n* Provisional from here\n\n"
    reply = desk.read(f"city,n\n{half}{remark}{half}", sql="SELECT count(*) FROM t")
    assert reply["rows"] == [[50_000]]
    assert "Provisional" in reply["notes"]


@pytest.mark.parametrize("rows", [3, 25_000])
def test_a_row_that_could_be_data_is_kept_in_a_file_of_any_size(desk, rows):
    half = "Rome,1,2\n" * rows
    text = f"city,n,m\n{half}Figures below are provisional,,\n13 Jan 2026,,\n{half}"
    reply = desk.read(text, sql="SELECT count(*) FROM t")
    assert reply["rows"] == [[2 * rows + 2]]


def test_a_time_without_readings_is_no_remark(desk):
    half = "2026-01-05 10:00:00,1,2\n" * 25_000
    reply = desk.read(f"at,n,m\n{half}2026-01-05 11:00:00,,\n", sql="SELECT count(*) FROM t")
    assert reply["rows"] == [[25_001]]
    assert not reply["notes"]


def test_a_lone_cell_that_may_be_a_value_is_kept(desk):
    reply = desk.read("name,n\na,1\n#42,\n\nJan van Berg,\nb,2\n", sql="SELECT name FROM t")
    assert reply["rows"] == [["a"], ["#42"], ["Jan van Berg"], ["b"]]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ('"1,2",x\n"3,14",y\n5,z', ["1,2", "3,14", "5"]),
        ('"7,2",0.5\n"3,1",2.25', ["7,2", "3,1"]),
        ('"1,2",x\n"7,5",y', [1.2, 7.5]),
        ('"1,2","0,05"\n"3,4",2', [1.2, 3.4]),
    ],
)
def test_what_may_be_a_list_of_numbers_is_not_read_as_a_decimal(desk, rows, expected):
    reply = desk.read(f"v,w\n{rows}\n", sql="SELECT v FROM t")
    assert [value for (value,) in reply["rows"]] == expected
    assert ("may be a list" in reply["notes"]) == isinstance(expected[0], str)


@pytest.mark.parametrize(
    "header",
    [
        "Dept,Q1,,Q2,\n,Plan,Actual,Plan,Actual",
        "Budget\n\n,Q1,,Q2,\nDept,Plan,Actual,Plan,Actual",
        "Dept,Q1,Q1,Q2,Q2\nDept,Plan,Actual,Plan,Actual",
    ],
)
def test_groups_above_the_header_tell_columns_of_one_name_apart(desk, header):
    reply = desk.read(f"{header}\nHR,1,2,3,4\nIT,5,6,7,8\n")
    assert reply["columns"] == ["Dept", "Q1 Plan", "Q1 Actual", "Q2 Plan", "Q2 Actual"]
    assert reply["rows"] == [["HR", 1, 2, 3, 4], ["IT", 5, 6, 7, 8]]


def test_a_folder_says_a_shared_note_once_and_names_its_subfolders(desk):
    for name in ("a.csv", "b.csv"):
        desk.write(name, "share\n5%\n")
    for name in ("2025", ".ssh"):
        (desk.folder / name).mkdir()
    assert desk.schema()["notes"] == [
        "Subfolders are left out; each can be a database: 2025.",
        "a, b: Column share is read as fractions: 5% is 0.05.",
    ]


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("more", [1, 30_000])
def test_rows_between_two_stray_quotes_are_not_counted_as_one(desk, separator, more):
    text = "name,size,n\n" + "Lamp,big,4\n" * more + 'TV,"55 inch,1\nRadio,small,2\nPipe,3",3\n'
    file = desk.write("t.csv", text.replace(",", separator))
    assert "seems to hold whole rows" in desk.failure("SELECT count(*) FROM t", file)


@pytest.mark.parametrize(
    "text",
    [
        'name,address,n\nA,"1 High St\nLeeds",1\nB,"2, Low Rd\nYork\nUK",2\n',
        'name,address\nA,"12 Main St\nSpringfield, IL"\nB,"3 Elm St\nSalem, OR"\n',
    ],
)
def test_an_address_of_several_lines_is_no_stray_quote(desk, text):
    assert not desk.read(text)["notes"]


def test_durations_are_ordered_by_length(desk):
    sql = "SELECT max(epoch(hours)) / 3600 FROM t"
    reply = desk.read("who,hours\na,30:00\nb,9:00\nc,12:30\n", sql=sql)
    assert reply["rows"] == [[30]]
    assert "hours and minutes" in reply["notes"]
    assert not desk.read("who,opens\na,09:00\nb,12:30\n")["notes"]


def test_a_time_with_an_offset_is_said_to_be_in_the_users_zone(desk):
    reply = desk.read("at,n\n2026-01-01T23:30:00-05:00,1\n", sql='SELECT "at"::DATE FROM t')
    assert reply["rows"] == [["2026-01-02"]]
    assert "the user's time zone" in reply["notes"]
