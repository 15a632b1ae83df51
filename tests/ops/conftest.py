"""Runs the checker on the library's launches, and a GPU's launches on the simulator."""

import pytest

from kaio_nb import backends
from kaio_nb.ops import tiling
from kaio_nb.support import context


class Checker(context.Interceptor):
    def launch(self, call):
        if call.backend.name == "sim":
            report = call.check()
            assert [str(finding) for finding in report.findings] == []
            assert [str(note) for note in report.notes if note.kind == "absent-lane"] == []
        call.run(wait=False)


@pytest.fixture
def checked(monkeypatch):
    """Each launch that an operation makes on `sim` must have no finding."""
    monkeypatch.setattr(context.root, "capture", Checker())


@pytest.fixture
def planned_anew(monkeypatch):
    """For a test that changes what a backend says of itself."""
    monkeypatch.setattr(tiling, "choose", tiling.choose.__wrapped__)


@pytest.fixture
def as_hopper(monkeypatch, checked, planned_anew):
    """On `sim`, operations choose the kernels that they would on an H100."""
    monkeypatch.setattr(backends.get("sim"), "is_gpu", True)
    monkeypatch.setattr(backends.get("sim"), "sm", 90, raising=False)
    monkeypatch.setenv("KAIO_BACKEND", "sim")
