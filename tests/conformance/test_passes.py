"""The simulator gives each case's results from the IR that a code generator gets.

It has no operation of its own here, so this also runs all of the library. A case that fails on a
backend and passes here points at that backend.
"""

import pytest

import kaio_nb
from kaio_nb.passes.target import Target
from tests.conformance.cases import CASES


@pytest.mark.timeout(60)
@pytest.mark.parametrize("name", [name for name in CASES if "speed" not in CASES[name].needs])
def test_optimised_case(name, monkeypatch):
    simulator = kaio_nb.backends.get("sim")
    monkeypatch.setattr(simulator, "target", Target("core"))
    monkeypatch.setattr(simulator, "optimises", True)
    case = CASES[name]
    kernel = kaio_nb.compile(case.source)
    case.verify(lambda arguments: case.launch(kernel, arguments, "sim"))
