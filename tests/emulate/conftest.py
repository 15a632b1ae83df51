import pytest

from kaio_nb import emulate


@pytest.fixture
def cp(monkeypatch):
    """Our CuPy, also where the real one would be used."""
    monkeypatch.setattr("kaio_nb.emulate.cupy.has_nvidia_gpu", lambda: False)
    emulate.install(quiet=True)
    yield __import__("cupy")
    emulate.uninstall()
