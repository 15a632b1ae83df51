"""`%kernel_load` gives a cell that runs as it is. Each example ends by comparing with numpy."""

import os

import pytest

from kaio_nb import KernelError, ops

IN_KERNELS = {"philox", "random_at", "standard_normal_at"}
NAMES = sorted({*ops.__all__} - IN_KERNELS - {"source"})
SAMPLE = ["softmax", "cumsum", "random"]


def load(nb, cell, monkeypatch):
    given = []
    monkeypatch.setattr(
        nb.shell, "set_next_input", lambda *text, replace: given.extend((*text, replace))
    )
    nb.run(cell)
    return given


@pytest.mark.parametrize("name", NAMES if os.environ.get("KAIO_TEST_ALL") else SAMPLE)
def test_the_cell_runs_as_it_is(nb, monkeypatch, name):
    cell, replaces = load(nb, f"%kernel_load ops.{name}", monkeypatch)
    assert replaces
    assert cell.startswith("%%kernel\n")
    assert cell.splitlines()[-1].startswith("assert ")
    nb.run("%config KernelMagics.backend = 'sim'")
    ran = nb.run(cell)
    assert ran.outputs


@pytest.mark.parametrize("name", NAMES)
def test_each_source_stands_alone(name):
    source = ops.source(name)
    compile(source, name, "exec")
    assert "def " in source
    assert "kaio_nb" not in source


def test_other_code_in_the_cell_is_kept(nb, monkeypatch):
    assert load(nb, "a = 3\n%kernel_load gelu", monkeypatch)[1] is False


def test_a_wrong_name_gets_the_nearest(nb):
    with pytest.raises(KernelError, match="did you mean softmax"):
        nb.run("%kernel_load ops.sofmax")
