"""The pictures say what the threads did, stay small, and keep users' text as text."""

import re
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pytest
from kaio_nb.widgets.pictures import pictures

import kaio_nb
from kaio_nb import api
from tests.checker.bugs import BUGS

BLOCKS, THREADS, WARP = "Which block did what", "Which thread did what", "One warp's accesses"
COPY = "def k(a, b):\n    i = global_idx.x\n    if i < len(b):\n        b[i] = a[{index}]\n"


def draw(source, *arrays, full=False, **launch):
    return dict(pictures(kaio_nb.compile(source).check(*arrays, **launch), full))


def texts(html):
    """The words in each image, which must be well-formed SVG."""
    images = re.findall(r'src="data:image/svg\+xml,([^"]*)"', html)
    return [" ".join(ElementTree.fromstring(unquote(svg)).itertext()).split() for svg in images]


def test_blocks_show_uncovered_elements_and_idle_threads():
    arrays = np.ones(1000), np.zeros(1000)
    short = draw(COPY.format(index="i"), *arrays, grid=3, block=256)[BLOCKS]
    assert "232 elements that no thread writes" in short
    assert texts(short)[0][:6] == ["block", "0", "block", "1", "block", "2"]
    long = draw(COPY.format(index="i"), *arrays, grid=4, block=256)[BLOCKS]
    assert "no thread writes" not in long
    assert "24 of the 1,024 checked. Block 3 has 24" in long


def test_each_element_is_labelled_with_its_thread():
    html = draw(COPY.format(index="7 - i"), np.ones(8), np.zeros(8), grid=1, block=8)[THREADS]
    read, written = texts(html)
    assert (read[-8:], written[-8:]) == (list("76543210"), list("01234567"))


def test_a_strided_read_shows_its_sectors():
    arrays = np.ones(256, np.float32), np.zeros(32, np.float32)
    html = draw(COPY.format(index="8 * i"), *arrays, grid=1, block=32)[WARP]
    assert "<details open><summary>line 4 <code>a[8 * i]</code>: 32 sectors" in html


@pytest.mark.parametrize("factor", [1, 100])
def test_a_large_launch_has_small_pictures(factor, monkeypatch):
    monkeypatch.setattr(api, "ASKED_CHECK_FACTOR", factor)
    source = "def k(a, b):\n    r, c = global_idx.y, global_idx.x\n    b[r, c] = a[c, r]\n"
    drawn = draw(source, np.ones((512, 512)), np.ones((512, 512)), grid=(32, 32), block=(16, 16))
    assert list(drawn) == [BLOCKS, THREADS, WARP, "Counts by line"]
    assert sum(map(len, drawn.values())) < 25_000


def test_source_text_stays_text():
    source = "def k(a):\n    a[thread_idx.x<1] = 1  # <script>\n".replace("<1]", " if 0<1 else 0]")
    html = "".join(draw(source, np.zeros(4), grid=1, block=4, full=True).values())
    assert "0&lt;1" in html
    assert "0<1" not in html and "<script" not in html


@pytest.mark.parametrize("array", [np.zeros(()), np.zeros(0), np.zeros((3, 4, 5))[::-1, :, ::2]])
def test_any_shape_can_be_drawn(array):
    index = {0: "()", 1: "thread_idx.x", 3: "thread_idx.x, 1, 2"}[array.ndim]
    html = "".join(draw(f"def k(a):\n    a[{index}] = 1\n", array, grid=1, block=3).values())
    assert bool(texts(html)) == bool(array.size)


def test_every_kind_of_bug_can_be_drawn():
    for bug in {bug.kind: bug for bug in BUGS.values()}.values():
        drawn = draw(bug.source(), *bug.arguments().values(), grid=bug.grid, block=bug.block)
        assert texts("".join(drawn.values()))
