import base64
import json
import struct

import pytest

pytest.importorskip("vl_convert")

SALES = (
    'month,"a.b [c]",region\n2026-01,5.5,North\n2026-02,7,North\n2026-01,3,South\n2026-02,,South\n'
)


def arguments(desk, **given):
    usual = {"sql": "FROM t", "kind": "bar", "x": "month", "y": "a.b [c]", "series": "region"}
    return usual | {"database": str(desk.write("t.csv", SALES))} | given


def picture(result):
    assert result.content[1].mime_type == "image/png"
    return base64.b64decode(result.content[1].data)


@pytest.mark.parametrize("kind", ["bar", "line", "scatter"])
def test_a_chart_is_a_picture_of_the_figures_it_lists(desk, kind):
    result = desk.client.call("chart_query", **arguments(desk, kind=kind))
    image = picture(result)
    assert image.startswith(b"\x89PNG")
    assert min(struct.unpack(">II", image[16:24])) > 500
    assert result.structured_content is None  # Some hosts would keep only that.
    figures = json.loads(result.content[0].text)
    assert [list(row.values()) for row in figures["rows"]] == [
        ["2026-01", 5.5, "North"],
        ["2026-02", 7, "North"],
        ["2026-01", 3, "South"],
    ]
    assert "Rows not drawn" in figures["notes"][0]
    other = arguments(desk, kind=kind, sql='SELECT * REPLACE (9 - "a.b [c]" AS "a.b [c]") FROM t')
    assert picture(desk.client.call("chart_query", **other)) != image


def test_a_label_that_the_first_series_lacks_keeps_its_place(desk):
    values = "(1, 'Mon', 'a'), (3, 'Wed', 'a'), (1, 'Mon', 'b'), (2, 'Tue', 'b'), (3, 'Wed', 'b')"
    sql = f"FROM (VALUES {values}) v(n, day, region) ORDER BY "
    by_series, by_day = (
        picture(desk.client.call("chart_query", **arguments(desk, sql=sql + order, x="day", y="n")))
        for order in ("region, n", "n, region")
    )
    assert by_series == by_day


def test_labels_are_only_ever_text(desk):
    sql = "SELECT '<b>&' || chr(27) || '{datum}' AS month, 1 AS \"'\"\"]\""
    given = arguments(desk, sql=sql, y="'\"]", series=None, title='</text>"\x07')
    assert picture(desk.client.call("chart_query", **given)).startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"x": "mnth"}, "Did you mean 'month'?"),
        ({"y": "region"}, "y must be numbers"),
        ({"series": None}, "GROUP BY month"),
        ({"sql": "FROM t LIMIT 0"}, "nothing to draw"),
        ({"sql": "FROM t, range(2000)"}, "5,000 rows"),
        ({"sql": "FROM t, range(101)", "x": "range"}, "can label 100"),
        ({"sql": "DELETE FROM t"}, "read-only"),
        ({"kind": "pie"}, "scatter"),
    ],
)
def test_a_chart_that_would_mislead_is_refused(desk, given, words):
    assert words in desk.client.failure("chart_query", **arguments(desk, **given))


def test_several_columns_as_y_get_the_way_to_draw_them(desk):
    desk.write("t.csv", "dept,plan,actual\nHR,1,2\n")
    chart = {"sql": "FROM t", "kind": "bar", "x": "dept", "y": "plan, actual"}
    assert "set series" in desk.client.failure("chart_query", database=str(desk.folder), **chart)
