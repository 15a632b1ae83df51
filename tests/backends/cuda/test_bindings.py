"""Every name that we take from cuda-bindings exists in the installed release. Needs no GPU."""

import re
from pathlib import Path

import pytest

import kaio_nb


@pytest.mark.parametrize("library", ["driver", "nvrtc"])
def test_the_names_exist(library):
    module = pytest.importorskip(f"cuda.bindings.{library}")
    text = "".join(p.read_text("utf-8") for p in Path(kaio_nb.__file__).parent.rglob("*.py"))
    prefix = {"driver": "cu[A-Z]|CU", "nvrtc": "nvrtc"}[library]
    used = set(re.findall(rf"\b(?:{library}|api)\.((?:{prefix})\w+)", text))
    assert len(used) > 5
    assert [name for name in used if not hasattr(module, name)] == []
