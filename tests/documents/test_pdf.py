import base64
import io

import pytest
from PIL import Image

from tests.support.documents import HELVETICA, at, drawn_pdf, locked_pdf, pdf, picture, stream
from tests.support.trees import make

LEFT = [
    "The tenant shall keep the flat",
    "in good order and pay the rent",
    "on the first of each month.",
]
RIGHT = [
    "The owner shall mend the roof",
    "and the pipes when they leak",
    "and shall insure the house.",
]


@pytest.fixture
def page(read):
    def lines(*content, **more):
        return read(drawn_pdf("".join(content), **more)).split("\n")[1:]

    return lines


def column(x, lines, top=700):
    return [at(x, top - 12 * index, line) for index, line in enumerate(lines)]


def widget(box, keys):
    return f"<< /Subtype /Widget /T ({box}) /Rect [{box}] {keys} >>"


def test_values_drawn_apart_from_their_labels_join_them(page):
    values = column(300, ["7.50", "12.00"])
    assert page(*values, *column(40, ["Postage", "Sum"])) == ["Postage  7.50", "Sum      12.00"]


@pytest.mark.parametrize("turn", ["", "0 1 -1 0 800 0 cm ", "-1 0 0 -1 600 800 cm "])
def test_a_figure_stays_under_its_heading_however_the_page_is_turned(page, turn):
    cells = [(40, 500, "Item"), (300, 500, "Debit"), (400, 500, "Credit")]
    cells += [
        (40, 485, "Rent"),
        (305, 485, "9.00"),
        (40, 470, "Refund of a deposit"),
        (409, 470, "9.00"),
    ]
    assert page(turn, *(at(*cell) for cell in cells)) == [
        "Item                 Debit  Credit",
        "Rent                 9.00",
        "Refund of a deposit         9.00",
    ]


@pytest.mark.parametrize("order", ["left first", "right first", "row by row"])
def test_two_columns_of_prose_are_read_one_after_the_other(page, order):
    left, right = column(40, LEFT), column(220, RIGHT)
    drawn = {
        "left first": left + right,
        "right first": right + left,
        "row by row": [line for pair in zip(left, right, strict=True) for line in pair],
    }[order]
    title = "A title that is long enough to run across both of the columns"
    below = [at(40, 600, "Rent"), at(300, 600, "800")]
    assert page(at(40, 740, title), *drawn, *below) == [title, *LEFT, *RIGHT, "Rent  800"]


def test_three_columns_whose_lines_are_not_level(page):
    columns = [*column(40, LEFT), *column(210, RIGHT, 695), *column(380, LEFT, 698)]
    assert page(*columns) == [*LEFT, *RIGHT, *LEFT]


def test_a_table_of_sentences_keeps_its_rows(page):
    rows = [
        ("Who pays the rent?", "The tenant pays it."),
        ("Who mends the roof?", "The owner does so."),
    ]
    drawn = [
        at(40, 700 - 14 * n, a) + at(250, 700 - 14 * n, b) for n, (a, b) in enumerate(rows * 2)
    ]
    assert page(*drawn)[:2] == [
        "Who pays the rent?   The tenant pays it.",
        "Who mends the roof?  The owner does so.",
    ]


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ("(10) Tj /F1 7 Tf 4 Ts (6) Tj /F1 10 Tf 0 Ts ( cells) Tj", "10⁶ cells"),
        ("(H) Tj /F1 7 Tf -2 Ts (2) Tj /F1 10 Tf 0 Ts (O) Tj", "H₂O"),
        ("(5) Tj 4 Ts (2) Tj", "5²"),
        ("/F1 7 Tf 4 Ts (1) Tj /F1 10 Tf 0 Ts (25 days) Tj", "¹25 days"),
        ("/F1 20 Tf (1) Tj /F1 10 Tf (2) Tj", "12"),
        ("(5 ) Tj /F2 10 Tf (m) Tj /F1 10 Tf (g) Tj", "5 µg"),
        ("(of\\256ce) Tj", "office"),
        ("(Do ) Tj 3 Tr (not ) Tj 0 Tr (sign) Tj", "Do [hidden: not] sign"),
        ("(Do ) Tj 1 g (not ) Tj 0 g (sign) Tj", "Do [hidden: not] sign"),
        ("/F3 10 Tf <5408> Tj <540c> Tj", "合同"),
    ],
)
def test_a_line_reads_as_it_looks(page, content, text):
    fonts = (
        "/F2 << /Type /Font /Subtype /Type1 /BaseFont /Symbol >> "
        "/F3 << /Type /Font /Subtype /Type0 /BaseFont /Absent /Encoding /UniGB-UCS2-H "
        "/DescendantFonts [<< /Subtype /CIDFontType0 /BaseFont /Absent "
        "/CIDSystemInfo << /Registry (Adobe) /Ordering (GB1) >> >>] >>"
    )
    (line,) = page(f"BT /F1 10 Tf 40 700 Td {content} ET", fonts=fonts)
    assert line.replace("μ", "µ") == text


def test_white_text_on_a_dark_band_is_not_hidden(page):
    assert page("0 0 .5 rg 30 690 200 30 re f 1 g ", at(40, 700, "Heading")) == ["Heading"]


def test_a_value_that_was_painted_over_is_marked(page):
    lines = page(
        at(40, 700, "Fee"), at(100, 700, "500"), "1 g 98 696 30 14 re f 0 g ", at(100, 700, "900")
    )
    assert "[hidden: 500]" in lines[0]
    assert "900" in lines[0].replace("[hidden: 500]", "")


def test_a_line_through_text_is_marked_and_one_under_it_is_not(page):
    lines = "40 703 m 56.7 703 l S 59 698 m 76 698 l S 0 683 m 600 683 l S "
    assert page(at(40, 700, "100 120"), at(40, 680, "typed on a rule"), lines) == [
        "~~100~~ 120",
        "typed on a rule",
    ]


def test_a_form_shows_what_was_filled_in(page):
    fields = [
        widget("120 695 300 712", "/FT /Tx /V (Kim Lee)"),
        widget("120 675 132 687", "/FT /Btn /V /Yes /AS /Yes /AP << /N << /Yes 3 0 R >> >>"),
        widget("120 655 132 667", "/FT /Btn /V /Off /AS /Off /AP << /N << /Yes 3 0 R >> >>"),
        widget("120 635 300 652", "/FT /Ch /Ff 131072 /V (b) /Opt [[(a) (Basic)] [(b) (Full)]]"),
        widget("120 615 300 632", "/FT /Tx /Ff 8192 /V (abc)"),
        widget("120 595 300 612", "/FT /Tx /F 2 /V (unseen)"),
    ]
    labels = [
        at(40, 698 - 20 * n, label) for n, label in enumerate(["Name", "Car", "Van", "Plan", "PIN"])
    ]
    assert page(*labels, annotations=fields, objects=[stream("")]) == [
        *("Name  Kim Lee", "Car   ☒", "Van   ☐", "Plan  Full", "PIN   ***"),
    ]


def test_what_was_added_to_a_page_comes_through(page):
    typed = stream(
        at(2, 4, "3 May"),
        f"/Subtype /Form /BBox [0 0 80 14] /Resources << /Font << {HELVETICA} >> >>",
    )
    annotations = [
        "<< /Subtype /FreeText /Rect [120 696 200 710] /AP << /N 3 0 R >> >>",
        "<< /Subtype /FreeText /Rect [120 676 200 690] /Contents (Leeds) >>",
        "<< /Subtype /StrikeOut /Rect [39 658 57 668] >>",
        "<< /Subtype /Link /Rect [38 636 70 650] /A << /S /URI /URI (https://example.org/t) >> >>",
        "<< /Subtype /Text /Rect [400 600 420 620] /Contents (Ask Kim) >>",
    ]
    labels = [
        at(40, 700 - 20 * n, text) for n, text in enumerate(["Date", "Place", "100 120", "Terms"])
    ]
    assert [
        " ".join(line.split()) for line in page(*labels, annotations=annotations, objects=[typed])
    ] == [
        *("Date 3 May", "Place Leeds", "~~100~~ 120", "Terms"),
        *("[link: Terms <https://example.org/t>]", "[comment: Ask Kim]"),
    ]


def test_pictures_and_charts_leave_a_mark_where_they_stood(page):
    bars = "".join(f"{60 + 50 * n} 200 30 {60 + 40 * n} re f " for n in range(4))
    assert page(at(40, 700, "Above"), picture(40, 500, 200, 150), at(40, 450, "Below"), bars) == [
        *("Above", "[image]", "Below"),
        "[drawing or chart: read_file with page=1 shows it]",
    ]


def test_a_scan_says_how_to_see_it_and_whether_its_text_was_recognised(page):
    mark, stamp = page(picture(0, 0, 600, 800), at(40, 20, "Received"))
    assert (mark, stamp) == (
        "[scanned page or picture: read_file with page=1 shows it as an image]",
        "Received",
    )
    mark, words = page(picture(0, 0, 600, 800), "3 Tr ", at(40, 700, "Dear Kim"))
    assert "recognised" in mark
    assert words == "Dear Kim"


def test_a_pdf_with_a_password_is_called_locked(read):
    assert "locked with a password" in read(locked_pdf(), fails=True)


def test_page_gives_that_page_as_an_image(client, root):
    make(
        root, {"a.pdf": drawn_pdf("", "1 0 0 rg 0 0 600 800 re f"), "a.txt": "x", "b.pdf": pdf([])}
    )
    result = client.call("read_file", path="a.pdf", page=2)
    caption, image = result.content
    assert "page 2 of 2" in caption.text
    assert result.structured_content is None
    shown = Image.open(io.BytesIO(base64.b64decode(image.data)))
    assert (shown.size, shown.getpixel((9, 9))) == ((1500, 2000), (255, 0, 0))
    assert "has 2 pages" in client.failure("read_file", path="a.pdf", page=3)
    assert "not a PDF" in client.failure("read_file", path="a.txt", page=1)
    assert "cannot be combined" in client.failure("read_file", path="a.pdf", page=1, tail=1)


def test_short_columns_are_told_from_the_text_just_before_and_after_them(page):
    before, after = at(40, 712, "Terms") + at(200, 712, "draft"), at(40, 664, "Signed")
    read = page(before, *column(40, LEFT), *column(300, RIGHT), after)
    assert read[1:] == [*LEFT, *RIGHT, "Signed"]


def test_a_justified_line_is_prose_and_evenly_spaced_headings_are_not(page):
    def spread(text):
        return f"BT /F1 10 Tf 12 Tw 40 700 Td ({text}) Tj ET"

    assert page(spread("whole or any part")) == ["whole or any part"]
    assert page(spread("Date Debit Credit")) == ["Date  Debit  Credit"]


def test_figures_that_end_in_line_stay_in_one_column(page):
    rows = [("Item", 300, "Net"), ("Rent", 300, "1,200.00"), ("Fee", 333.4, "5")]
    cells = (at(40, 700 - 12 * n, a) + at(x, 700 - 12 * n, b) for n, (a, x, b) in enumerate(rows))
    assert page(*cells) == ["Item  Net", "Rent  1,200.00", "Fee   5"]


def test_borders_keep_a_figure_under_a_heading_at_the_other_side_of_its_column(page):
    cells = [(40, 700, "Item"), (200, 700, "Debit"), (300, 700, "Credit")]
    cells += [(40, 685, "Rent"), (275, 685, "9.00"), (40, 670, "Refund"), (375, 670, "8.00")]
    text = "".join(at(*cell) for cell in cells)
    borders = "".join(f"{x} 665 m {x} 712 l S " for x in (38, 198, 298, 398))
    assert page(text, borders) == ["Item    Debit  Credit", "Rent    9.00", "Refund         8.00"]
    frame = "38 665 m 38 712 l S 398 665 m 398 712 l S"
    assert page(text, frame) == page(text)


def test_a_fraction_is_one_figure_and_a_sum_under_a_line_is_not(page):
    stacked = at(66, 706, "1") + "65 703 m 72.5 703 l S " + at(66, 694, "4")
    assert page(at(40, 700, "Take"), stacked, at(76, 700, "tablet")) == [
        r"Take $\frac{1}{4}$ tablet"
    ]
    assert page(stacked) == ["1", "4"]


def test_tick_boxes_that_are_only_drawn_are_read(page):
    cross = "100 699 m 109 708 l S 100 708 m 109 699 l S "
    boxes = "40 699 9 9 re S 100 699 9 9 re S 400 400 9 9 re S "
    assert page(boxes, cross, at(53, 700, "Yes"), at(113, 700, "No")) == ["☐ Yes  ☒ No"]


def test_an_accent_that_is_drawn_apart_joins_its_letter(page):
    accented = r"BT /F1 10 Tf 40 700 Td [(K) -110 (\310) 443 (undigung, it\302s)] TJ ET"
    assert page(accented) == ["Kündigung, it\xb4s"]


@pytest.mark.parametrize(
    ("font", "stored", "shown"),
    [
        ("OpenSymbol", "006D", "μ"),
        ("OpenSymbol", "F0A3", "≤"),
        ("OpenSymbol", "F0FC", "✓"),
        ("Wingdings-Regular", "00FC", "✓"),
        ("Icons", "E123", "[symbol]"),
    ],
)
def test_a_symbol_is_not_taken_for_the_letter_whose_code_it_has(page, font, stored, shown):
    fonts = f"/F2 << /Type /Font /Subtype /Type1 /BaseFont /{font} /ToUnicode 3 0 R >>"
    codes = stream(f"begincmap 1 beginbfchar <61> <{stored}> endbfchar endcmap")
    text = "BT /F1 10 Tf 40 700 Td (5 ) Tj /F2 10 Tf (a) Tj /F1 10 Tf (g) Tj ET"
    assert page(text, fonts=fonts, objects=[codes]) == [f"5 {shown}g"]


def test_letters_that_reach_below_their_font_stay_in_their_word(page):
    fonts = (
        "/F2 << /Type /Font /Subtype /Type1 /BaseFont /Helvetica /FontDescriptor << /Flags 32 "
        "/Ascent 600 /Descent -50 /FontBBox [0 -50 900 600] >> >>"
    )
    link = "<< /Subtype /Link /Rect [38 695 200 712] /A << /S /URI /URI (https://a.example) >> >>"
    lines = page(at(40, 700, "paying page", font="F2"), fonts=fonts, annotations=[link])
    assert lines == ["paying page", "[link: paying page <https://a.example>]"]
