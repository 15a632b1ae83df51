import html
import re

import pytest
from kaio_nb.widgets.highlight import html_lines
from kaio_nb.widgets.listing import MAX_LINES, code_html

from kaio_nb.codegen.listing import Line, Listing
from kaio_nb.support.source import Source, Span

SOURCE = Source("\ndef k(y):\n    y[0] = 1")


@pytest.mark.parametrize("language", ["ptx", "python", "cuda", "rust", "hip", "metal", "unknown"])
def test_highlighting_keeps_every_character_and_line(language):
    lines = ["", '  a<b> & "c', "/* </font>", "", "\t*/ é '''", "ld.f32 %r, [x];", ""]
    marked_up = html_lines(lines, language)
    assert [html.unescape(re.sub("</?font[^>]*>", "", line)) for line in marked_up] == lines
    assert all(line.count("<font") == line.count("</font>") for line in marked_up)


def test_a_source_line_shares_a_class_with_its_instructions_alone():
    lines = (
        Line("ret;"),
        Line("bra $x;", Span(SOURCE, 3), check=True),
        Line("exit;", Span(SOURCE, 2)),
    )
    page = code_html(SOURCE, "python", Listing("ptx", lines), "ptx")
    rows = re.findall(r'<div([^>]*) class="(k\d+)[^>]*>(.*?)</div>', page)
    texts = {}
    for _, link, markup in rows:
        texts.setdefault(link, []).append(re.sub("<[^>]*>", "", markup).strip())
    assert sorted(texts.values()) == [["2  def k(y):", "exit;"], ["3      y[0] = 1", "bra $x;"]]
    assert ["opacity" in style for style, _, markup in rows if "bra" in markup] == [True]


def test_a_huge_listing_is_cut_and_says_so():
    lines = (Line("add.s32 %r, %r, 1;" + " " * 10_000),) * (MAX_LINES + 1234)
    page = code_html(SOURCE, "python", Listing("ptx", lines), "ptx")
    assert "1,234 more lines" in page and len(page) < 1_000_000


def test_a_shared_array_does_not_end_the_folded_header():
    lines = (
        Line("    .shared .b8 tile[128];", Span(SOURCE, 3)),
        *[Line("    .reg .f32 %v;")] * 9,
        *[Line("    ret;", Span(SOURCE, 3))] * 20,
    )
    assert "10 lines of declarations" in code_html(SOURCE, "python", Listing("ptx", lines), "ptx")


@pytest.mark.parametrize("joined", ['"""\nif\n"""', "'a\\\nif\\\n'"])
def test_a_line_inside_a_string_is_not_coloured_as_it_was_outside(joined):
    lines = joined.split("\n")
    (alone,) = html_lines([lines[1]], "python")
    assert html_lines(lines, "python")[1] != alone
