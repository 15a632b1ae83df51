import pytest

from kaio_nb import backends
from kaio_nb.passes.target import Target


@pytest.fixture
def bare_sim(monkeypatch):
    """The simulator with no operation outside the core, so that it runs the library's."""
    simulator = backends.get("sim")
    monkeypatch.setattr(simulator, "target", Target("core"))
    return simulator
