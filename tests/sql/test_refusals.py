"""A query is refused if its answer depends on a column that its file leaves open, and only then."""

import json

import pytest

BANK = "k;day;n\na;01/02/2026;1.200\nb;03/04/2026;90,50\nc;05/01/2026;storniert\n"
PRICES = {
    "n_currency": "k,n,q,fx_rate\na,$10,1,1\nb,€5,2,2\nc,$1,3,1\n",
    "Currency": "k,Amount,q,fx_rate,Currency\na,10,1,1,$\nb,5,2,2,€\nc,1,3,1,$\n",
}
RATES = "JOIN (VALUES ('$', 1), ('€', 2)) v(c, r) ON c = {currency}"


@pytest.fixture(scope="module")
def ask(shared_server):
    """Gives the rows, or else the refusal. The files load once."""
    client, root = shared_server
    for name, content in {"bank": BANK, **PRICES}.items():
        (root / f"{name}.csv").write_text(content, "utf-8")

    def ask(sql, name="bank", **options):
        tables = [{"name": "t", "source": f"{name}.csv", **options}]
        text = client.call("run_query", sql=sql, tables=tables, compact=True).content[0].text
        return json.loads(text).get("rows", text)

    return ask


@pytest.mark.parametrize(
    ("sql", "option"),
    [
        ("SELECT sum(n) FROM t", "nulls"),
        ("SELECT sum(TRY_CAST(n AS DOUBLE)) FROM t", "nulls"),
        ("SELECT sum(TRY_CAST(replace(n, ',', '.') AS DOUBLE)) FROM t", "nulls"),
        ("SELECT k FROM t WHERE n = '1200'", "nulls"),
        ("SELECT first(k ORDER BY n) FROM t", "nulls"),
        ("SELECT max(COLUMNS(*)) FROM t", "nulls"),
        ("FROM t ORDER BY 2", "date_order"),
        ("SELECT year(day) FROM t", "date_order"),
        ("SELECT arg_max(k, day) FROM t", "date_order"),
        ("SELECT rank() OVER (ORDER BY day) FROM t", "date_order"),
        ("WITH w AS (SELECT day AS d FROM t) FROM w WHERE d > '02/01/2026'", "date_order"),
        ("FROM t a WHERE EXISTS (FROM t b WHERE b.day > a.day)", "date_order"),
        ("SELECT max(x) FROM (SELECT k x FROM t UNION ALL SELECT day FROM t)", "date_order"),
        ("PIVOT t ON k USING max(day)", "date_order"),
    ],
)
def test_text_that_is_nearly_values_is_not_summed_sorted_or_compared(ask, sql, option):
    refusal = ask(sql)
    assert "Refused" in refusal
    assert option in refusal
    assert "CAST" not in refusal
    assert "Binder" not in refusal


def test_a_mistake_in_the_sql_is_not_blamed_on_the_file(ask):
    assert "Refused" not in ask("SELECT n, count(*) FROM t GROUP BY k")


def test_one_column_of_dates_shows_the_order_of_another(desk):
    content = "booked,paid\n01/02/2026,13/02/2026\n"
    assert desk.read(content, sql="SELECT month(booked) FROM t")["rows"] == [[2]]


@pytest.mark.parametrize(
    ("header", "value"), [("Kwota;Waluta", "5"), ("Belopp;Enhet", "5"), ("Spent;Cur.", "5,50")]
)
def test_a_column_of_currencies_is_known_under_any_name(desk, header, value):
    file = desk.write("t.csv", f"{header}\n{value};EUR\n7;USD\n")
    assert "several currencies" in desk.failure("SELECT sum(#1) FROM t", file)


def test_a_sign_and_its_code_are_one_currency(desk):
    assert desk.read("n\nEUR 5\n€7\n", sql="SELECT sum(n) FROM t")["rows"] == [[12]]


@pytest.mark.parametrize(
    ("sql", "rows"),
    [
        ("SELECT n FROM t ORDER BY k LIMIT 1", [["1.200"]]),
        ("SELECT count(*), count(DISTINCT day) FROM t WHERE n <> 'storniert'", [[2, 2]]),
        ("SELECT max(k) FROM t GROUP BY day ORDER BY 1 LIMIT 1", [["a"]]),
        ("SELECT max(strptime(day, '%d/%m/%Y'))::DATE FROM t", [["2026-04-03"]]),
    ],
)
def test_a_query_that_does_not_depend_on_the_doubt_is_answered(ask, sql, rows):
    assert ask(sql) == rows


def test_following_a_refusal_to_the_letter_gives_the_right_number(desk):
    sql = "SELECT sum(n) FROM bank"
    result = desk.client.call("run_query", sql=sql, database=str(desk.write("bank.csv", BANK)))
    hint, take = json.loads(result.content[0].text)["hint"], json.JSONDecoder().raw_decode
    (entry,), nulls = (take(hint.partition(mark)[2])[0] for mark in ("tables=", '"nulls": '))
    reply = desk.client.fields("run_query", sql=sql, tables=[entry | {"nulls": nulls}])
    assert reply["rows"] == [{"sum(n)": 1290.5}]


def test_a_column_that_is_meant_as_text_sorts_as_text(ask):
    assert ask("SELECT max(n) FROM t", as_text=["N"]) == [["storniert"]]


@pytest.mark.parametrize(
    "values",
    [
        "Jan-26|Feb-26",
        "5 kg|12 kg",
        "AED 5.00|AED 12.00",
        "2026-1|2026-10",
        "2. Mai 2026",
        "Januar 2026|Februar 2026",
        "ene-26|abr-26",
        "1.2.26|13.12.26",
        "<5|10",
        "9:00 a.m.|1:30 p.m.",
        "void|void|void|90,50",
    ],
)
def test_spellings_that_are_not_read_are_not_sorted_as_text(desk, values):
    file = desk.write("t.csv", "k;v\n" + "".join(f"x;{value}\n" for value in values.split("|")))
    assert values.split("|")[0] in desk.failure("SELECT max(v) FROM t", file)


@pytest.mark.parametrize("currency", PRICES)
@pytest.mark.parametrize(
    ("sql", "rows"),
    [
        ("SELECT sum({n}) FROM t", None),
        ("SELECT sum({n} * q) FROM t", None),
        ("SELECT k FROM t ORDER BY {n}", None),
        ("SELECT sum(s) FROM (SELECT sum({n}) s FROM t GROUP BY {currency})", None),
        ("SELECT sum({n}) FROM t GROUP BY ROLLUP ({currency})", None),
        ("SELECT sum({n}) FROM t " + RATES, None),
        ("SELECT sum({n}) FROM t GROUP BY {currency} ORDER BY {currency}", [[11], [5]]),
        ("SELECT sum({n}) FROM t WHERE {currency} IN ('$')", [[11]]),
        ("SELECT sum({n} * r) FROM t " + RATES, [[21]]),
        ("SELECT sum({n} * fx_rate) FROM t", [[21]]),
        ("SELECT sum(q) FROM t WHERE {n} > 0", [[6]]),
    ],
)
def test_currencies_are_added_up_only_apart_or_converted(ask, currency, sql, rows):
    name = "Amount" if currency == "Currency" else "n"
    answer = ask(sql.format(n=name, currency=currency), currency)
    assert answer == rows if rows else "several currencies" in answer


def test_a_reply_has_only_the_notes_on_its_own_columns_once_for_all_files(desk):
    for month in range(1, 5):
        rows = f"a,0{month}/01/2026,5%,1\nb,0{month}/02/2026,6%,2\n"
        desk.write(f"m{month}.csv", f"Month {month}\n\nk,day,share,n\n{rows}")
    union = " UNION ALL ".join(f"FROM m{month}" for month in range(1, 5))
    assert "notes" not in desk.join("SELECT sum(n) FROM t", t="*.csv")
    assert "notes" not in desk.query("SELECT sum(n) FROM m1")
    assert "notes" not in desk.query(f"SELECT sum(n) FROM ({union})")
    assert len(desk.join("FROM t", t="*.csv")["notes"]) == len(desk.query(union)["notes"]) == 2


@pytest.mark.parametrize(
    ("sql", "row"),
    [
        ("SELECT max(k) FROM t", ["the last"]),
        ("SELECT k.upper() FROM t LIMIT 1", ["SOME LONG KEY" * 8]),
        ("SELECT #3 FROM t LIMIT 1", ["123"]),
        ("SELECT len(json_keys(to_json(t))) FROM t LIMIT 1", [3]),
    ],
)
def test_a_large_file_that_was_loaded_for_one_query_serves_the_next(desk, sql, row):
    rows = f"{'some long key' * 8},1,123\n" * 10_000
    file = desk.write("t.csv", f"k,n,code\n{rows}the last,1,00123\n")
    assert desk.rows("SELECT sum(n) FROM t", file) == [[10_001]]
    assert desk.rows(sql, file) == [row]


@pytest.mark.parametrize(
    ("line", "count"),
    [
        (",,", 0),
        ("k,n,code", 0),
        ("\n* Provisional from here,,", 0),
        ("x,,1", 1),
        ("x,0,1,more", 1),
    ],
)
def test_an_odd_row_of_a_large_file_is_seen_whichever_columns_are_loaded(desk, line, count):
    half = f"{'some long key' * 40},1,123\n" * 1_100
    file = desk.write("t.csv", f"k,n,code\n{half}{line}\n{half}")
    reply = desk.query("SELECT count(*), sum(n) FROM t", file)
    assert reply["rows"] == [[2_200 + count, 2_200]]
    assert ("past the header" in str(reply)) == ("more" in line)
