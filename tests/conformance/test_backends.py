"""Every backend gives every case's results, faults and prints."""

import pytest

from tests.conformance.cases import CASES


@pytest.mark.timeout(120)
@pytest.mark.parametrize("name", CASES)
def test_case(name, backend):
    CASES[name].run_on(backend)
