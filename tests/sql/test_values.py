import pytest

from tests.sql.support import make_sqlite

COUNT_TO = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {}) "


@pytest.fixture(params=["SQLite", "DuckDB"])
def file(request, desk):
    if request.param == "DuckDB":
        return desk.write("t.csv", "a\n1\n")
    return make_sqlite(desk.folder / "t.db", "CREATE TABLE t AS SELECT 1 AS a")


def test_integers_that_json_would_round_come_as_strings(desk, file):
    sql = "SELECT 2033735037361704962, -9007199254740993, 9007199254740991"
    assert desk.rows(sql, file) == [["2033735037361704962", "-9007199254740993", 2**53 - 1]]


def test_repeated_column_names_are_kept_apart(desk, file):
    sql = "SELECT 1 AS id, 2 AS id, 3 AS id_2"
    reply = desk.client.fields("run_query", sql=sql, database=str(file))
    assert reply["rows"] == [{"id": 1, "id_3": 2, "id_2": 3}]


def test_an_empty_result_has_its_columns(desk, file):
    reply = desk.query("SELECT a FROM t WHERE a > 1", file)
    assert (reply["columns"], reply["rows"], reply["truncated"]) == (["a"], [], False)


@pytest.mark.parametrize(("count", "truncated"), [(200, False), (201, True)])
def test_truncated_means_that_rows_were_left_out(desk, file, count, truncated):
    reply = desk.query(COUNT_TO.format(count) + "SELECT i FROM n ORDER BY i DESC", file)
    assert reply["rows"] == [[count - n] for n in range(200)]
    assert reply["truncated"] is truncated
    assert ("OFFSET 200" in str(reply.get("notes"))) is truncated


def test_a_long_value_is_cut_and_marked_but_is_no_truncation(desk, file):
    reply = desk.query(f"SELECT '{'x' * 50_000}'  AS long", file)
    assert reply["rows"] == [["x" * 2_000 + "… [cut: 50000 characters in all]"]]
    assert reply["truncated"] is False
    assert "substr" in reply["notes"][0]


@pytest.mark.parametrize("compact", [True, False])
def test_a_full_reply_ends_on_a_whole_row_and_says_where(desk, file, compact):
    sql = COUNT_TO.format(5_000) + f"""SELECT i, '{'"' * 40}' AS quotes FROM n"""
    arguments = {"database": str(file), "max_rows": 10**17, "compact": compact}
    reply = desk.client.fields("run_query", sql=sql, **arguments)
    assert reply["truncated"] is True
    assert f"OFFSET {len(reply['rows'])}." in reply["notes"][0]
    assert len(reply["rows"]) > 300


def test_one_row_of_many_long_values_still_fits(desk, file):
    columns = ", ".join(f"long AS c{number}" for number in range(100))
    (row,) = desk.rows(f"SELECT {columns} FROM (SELECT '{'x' * 5_000}' AS long)", file)
    assert len(row) == 100
    assert all(cell.endswith("5000 characters in all]") for cell in row)


def test_sqlite_blobs_and_infinities(desk):
    file = make_sqlite(desk.folder / "t.db", "CREATE TABLE t(a)")
    assert desk.rows("SELECT x'89504e47', zeroblob(5000), -1e999, 0.1 + 0.2", file) == [
        ["[blob, 4 bytes: 89504e47]", f"[blob, 5000 bytes: {'0' * 32}…]", "-Infinity", 0.1 + 0.2]
    ]


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("1.10::DECIMAL(5, 2)", "1.10"),
        ("12345678901234567890.123456789", "12345678901234567890.123456789"),
        ("0.00000001", "0.00000001"),
        ("(2 ** 100)::HUGEINT", str(2**100)),
        ("'nan'::DOUBLE", "NaN"),
        ("0.1::FLOAT", 0.1),
        ("TIMESTAMP '2026-03-29 02:30:00'", "2026-03-29T02:30:00"),
        ("'2026-01-01 00:00:00.123456789'::TIMESTAMP_NS", "2026-01-01T00:00:00.123456789"),
        ("TIMESTAMPTZ '2026-07-01 10:00:00+00'", "2026-07-01T12:00:00+02:00"),
        ("'infinity'::DATE", "infinity"),
        ("INTERVAL 1 MONTH", "1 month"),
        ("'0b1e6a5c-1111-4222-8333-444455556666'::UUID", "0b1e6a5c-1111-4222-8333-444455556666"),
        ("[{'a b': 2033735037361704962}]", [{"a b": "2033735037361704962"}]),
        ("MAP {1: DATE '2026-01-02'}", {"1": "2026-01-02"}),
        ("'ab'::BLOB", "[blob, 2 bytes: 6162]"),
        ("NULL", None),
    ],
)
def test_duckdb_values_are_exact(desk, expression, value):
    assert desk.rows(f"SELECT {expression}", desk.write("t.csv", "a\n1\n")) == [[value]]


def test_very_deep_values_end_in_text(desk):
    ((value,),) = desk.rows(f"SELECT {'[' * 300}1{']' * 300}", desk.write("t.csv", "a\n1\n"))
    assert str(value) == f"{'[' * 20}'{'[' * 280}1{']' * 280}'{']' * 20}"


def test_every_duckdb_type_can_be_returned(desk):
    file = desk.write("t.csv", "a\n1\n")
    assert desk.rows("FROM test_all_types() LIMIT 1 OFFSET 1", file)[0][0] is True


def test_a_spreadsheets_numbers_add_up_exactly_and_stay_exact(desk):
    assert desk.read("a\n0.1\n0.2\n", sql="SELECT sum(a) FROM t")["rows"] == [[0.3]]
    assert desk.read("a\n1234567890123456.78\n")["rows"] == [["1234567890123456.78"]]
