"""A photograph is drawn beside what it was made from, with the pixels that no thread wrote."""

import base64
import io
import re

import numpy as np
import pytest
from PIL import Image

PINK = 255, 0, 255
PHOTO = np.random.default_rng(0).integers(1, 200, (40, 60, 3), np.uint8)
KERNEL = """%%kernel {}
def k({}):
    r, c = global_idx.y, global_idx.x
    if r < {} and c < 60:
        {}"""


def pictures(page):
    found = re.findall('alt="([^"]*)"[^>]*base64,(.*?)"', page)
    return {
        name: np.asarray(Image.open(io.BytesIO(base64.b64decode(data))).convert("RGB"))
        for name, data in found
    }


def test_work_in_place_has_its_before_and_its_difference(nb):
    nb.names["p"] = PHOTO.copy()
    page = nb.run(KERNEL.format("", "p", 40, "p[r, c, 1] += u8(r < 10)")).html
    drawn = pictures(page)
    np.testing.assert_array_equal(drawn["p before"], PHOTO)
    np.testing.assert_array_equal(drawn["p now"], nb.names["p"])
    assert drawn["difference"][:10].any(axis=2).all() and not drawn["difference"][10:].any()
    assert "600 of 2,400 pixels differ" in page
    assert "channel 0 or 2 was not written in 2,400 pixels" in page


@pytest.mark.parametrize("view", ["", "g=g[::-1]", "g=g.T.copy().T"])
def test_only_pixels_that_no_thread_wrote_are_striped(nb, view):
    """Row 0 is written with what it already holds."""
    nb.names.update(p=PHOTO, g=np.zeros((40, 60), np.uint8))
    line = f"{view} --grid 4,3"
    page = nb.run(KERNEL.format(line, "p, g", 30, "g[r, c] = p[r, c, 0] * u8(r > 0)")).html
    drawn = pictures(page)
    np.testing.assert_array_equal(drawn["p, the input"], PHOTO)
    is_pink = (drawn["g now"] == PINK).all(axis=2)
    assert is_pink[30].all() and not is_pink[:30].any()
    assert "no thread wrote the 600 pixels" in page


def test_a_large_photograph_is_reduced_and_its_tab_has_every_pixel(nb):
    photo = nb.names["p"] = np.tile(PHOTO, (10, 8, 1))
    page = nb.run("%%kernel\ndef k(p):\n    p[global_idx.y, global_idx.x, 0] += 1").html
    assert "reduced to" in page and len(page) < 1_000_000
    nb.controls.tabs.value = "Full-size image"
    np.testing.assert_array_equal(pictures(nb.controls.page.value)["p now"], photo)
