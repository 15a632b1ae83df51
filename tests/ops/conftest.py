"""Runs the checker on the library's launches."""

import pytest

from kaio_nb.ops.library import LibraryKernel


@pytest.fixture
def checked(monkeypatch):
    """Each new launch that an operation makes on `sim` must have no finding."""
    run = LibraryKernel._run

    def check_and_run(kernel, call):
        if call.backend.name == "sim":
            assert [str(finding) for finding in call.check().findings] == []
        run(kernel, call)

    monkeypatch.setattr(LibraryKernel, "_run", check_and_run)
