import base64
import io
import re
from urllib.parse import unquote
from xml.etree import ElementTree

import ml_dtypes
import numpy as np
import pytest
from kaio_nb.widgets.preview import preview_html
from PIL import Image

from kaio_nb.cell.view import Preview


def drawn(name, array):
    return preview_html(Preview(name, array))


def picture(page):
    data = base64.b64decode(re.search('base64,(.*?)"', page)[1])
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def test_a_small_array_shows_every_value():
    page = drawn("<m>", np.arange(6).reshape(2, 3).T)
    assert re.findall("<td>(.*?)</td>", page) == ["0", "3", "1", "4", "2", "5"]
    assert "&lt;m&gt;" in page


def test_a_photograph_keeps_its_pixels():
    photo = np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)
    np.testing.assert_array_equal(picture(drawn("p", photo)), photo)
    np.testing.assert_array_equal(picture(drawn("p", photo / 255)), photo)


def test_a_heat_map_gets_lighter_with_the_value_and_names_nans():
    values = np.tile(np.linspace(-3, 5, 20), (20, 1))
    values[1, 0] = np.nan
    page = drawn("m", values)
    assert (np.diff(picture(page)[0] @ [0.3, 0.6, 0.1]) > 0).all()
    assert "dark -3 to light 5" in page and "NaN" in page


def test_a_plot_shows_a_single_spike():
    values = np.zeros(100_000)
    values[77_777] = 42
    svg = ElementTree.fromstring(unquote(re.search(r'svg\+xml,(.*?)"', drawn("v", values))[1]))
    assert "42" in svg.itertext()
    assert " 280 60 " in svg[1].get("d")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "shape", [(), (0, 3), (40,), (400_000,), (2, 9000), (600, 600, 3), (3,) * 5]
)
@pytest.mark.parametrize("dtype", ["?", "i1", "u8", ">f8", "f2", "c8", ml_dtypes.bfloat16])
def test_any_array_has_a_small_preview(shape, dtype):
    values = np.random.default_rng(0).uniform(0, 100, shape).astype(dtype)
    assert len(drawn("v", np.asarray(values))) < 300_000


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("values", [[np.nan], [np.inf, 1], [-1.7e308, 1.7e308], [0.0]])
def test_awkward_values_are_drawn_without_warnings(values):
    for shape in ((100,), (20, 20), (20, 20, 3)):
        assert "<img" in drawn("v", np.resize(values, shape))
