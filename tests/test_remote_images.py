"""A real renderer is the judge of what would be fetched."""

import re
from html import unescape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from workbench_mcp.remote_images import remote_images, without_remote_images

RENDERER = MarkdownIt("commonmark").enable("table")
PIECES = [
    *("![a](//h/x)", "![a]", "[a]: //h/x", "<img src=//h/x>", "](//h/x)", "(//h/x)", "<div>"),
    *("!", "[", "]", "(", ")", "`", "```\n", "\\", "\n", "\n\n", "> ", "    ", "|", "a"),
]


def is_fetched(markdown):
    return bool(
        re.search(
            r'<img src="?(https?:)?//',
            unescape(RENDERER.render(markdown).replace("&lt;", "")),
            re.I,
        )
    )


@pytest.mark.parametrize(
    "text",
    [
        "![a](https://h/x 'title')",
        "![a [b [c]]](\n<HTTP://h/x y>)",
        "![a](&#104;ttps&colon;&sol;&sol;h/x)",
        r"![a](https\:\/\/h/x)",
        "![a][b]\n\n> [b]:\n> https://h/x",
        "<p><IMG alt='>' SRC = 'ht\ntps://h/x'>",
        '<picture><source srcset="a.png 1x, //h/x 2x">',
        '<svg><image xlink:href="https://h/x"/></svg>',
        '<div style="background: url(https://h/x)">',
        "> " * 30 + "![a](https://h/x)",
    ],
)
def test_each_spelling_is_found_and_made_into_text(text):
    assert remote_images(text)
    plain = without_remote_images(text)
    assert ("![" in plain, bool(re.search("<[a-zA-Z]", plain)), "x" in plain) == (
        False,
        False,
        True,
    )


@settings(max_examples=200)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_whatever_a_renderer_would_fetch_is_found_and_none_is_left(text):
    assert remote_images(text) or not is_fetched(text)
    assert not is_fetched(without_remote_images(text))


def test_links_local_images_and_code_stay_as_they_are():
    harmless = (
        "[a](https://h) <a href='https://h'>\n\n![a](b.png) ![a](data:image/png;base64,A//A)\n"
    )
    assert not remote_images(harmless)
    kept = f"{harmless}\n```\n![a](https://h/x)\n```\n\nWrite `<img src=//h/x>`.\n\n"
    assert without_remote_images(f"{kept}![b](https://h/y)") == f"{kept}(image: b, https://h/y)"
