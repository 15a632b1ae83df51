import os

import pytest

from kaio_nb import backends

_BACKENDS = os.environ.get("KAIO_TEST_BACKENDS", "").replace(",", " ").split() or [
    "cuda",
    "cpu",
    "sim",
]


@pytest.fixture(params=[*_BACKENDS, "driver"])
def route(request):
    """A backend that works here, or "driver": see `support.launch`."""
    found = backends.describe(request.param.replace("driver", "cuda"))
    if not found.available:
        pytest.skip(f"{found.name}: {found.reason}")
    return request.param
