"""Every backend gives every case's results, faults and prints."""

import pytest

import kaio_nb
from tests.conformance.cases import CASES

# What each backend does not promise. See `Case.needs`.
LACKS = {"sim": {"speed"}}


@pytest.mark.timeout(60)
@pytest.mark.parametrize("name", CASES)
def test_case(name, backend):
    case = CASES[name]
    if missing := case.requirements() & LACKS.get(backend, set()):
        pytest.skip(f"{backend} lacks {', '.join(sorted(missing))}")
    kernel = kaio_nb.compile(case.source)
    case.verify(lambda arguments: case.launch(kernel, arguments, backend))
