import pytest

import kaio_nb


@pytest.fixture(autouse=True, scope="session")
def nvrtc():
    try:
        kaio_nb.compile("__global__ void k() {}")
    except kaio_nb.BackendUnavailable as error:
        pytest.skip(error.message)
