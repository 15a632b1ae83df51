"""Code for lesser processors gives the same results. KAIO_CPU runs the whole suite that way."""

import pytest

import kaio_nb
from kaio_nb import backends
from kaio_nb.backends.cpu import CpuBackend
from kaio_nb.codegen.llvm import machine
from tests.conformance.cases import CASES

# What these processors do differently: halves, fma, rounding, masks, gathers and the lane count.
SAMPLE = (
    "arithmetic-f16",
    "arithmetic-f32",
    "arithmetic-casts-from-floats",
    "control-saxpy",
    "control-positions-5x3x7",
    "arrays-gather-and-scatter",
    "barriers-tiled-matmul",
    "atomics-half-floats-beside-each-other",
    "faults-the-lowest-thread-though-it-faults-last",
)


@pytest.mark.parametrize("name", SAMPLE)
@pytest.mark.parametrize(
    ("processor", "optimise"), [("x86-64", ""), ("x86-64", "1"), ("avx2", "1")]
)
def test_case(processor, optimise, name, monkeypatch):
    monkeypatch.setenv("KAIO_CPU_OPTIMISE", optimise)
    if not machine.host().runs(machine.named(processor)):
        pytest.skip(f"this computer cannot run {processor} code")
    monkeypatch.setitem(backends._started, ("cpu", 0), CpuBackend(processor))
    case = CASES[name]
    kernel = kaio_nb.compile(case.source)
    case.verify(lambda arguments: case.launch(kernel, arguments, "cpu"))


def test_another_architecture_is_refused():
    foreign = "arm64" if machine.host().is_x86 else "avx2"
    with pytest.raises(kaio_nb.BackendUnavailable, match="cannot run code for"):
        CpuBackend(foreign)


@pytest.mark.parametrize(("setting", "value"), [("KAIO_CPU", "z80"), ("KAIO_CPU_THREADS", "none")])
def test_a_bad_setting_is_named(setting, value, monkeypatch):
    monkeypatch.setenv(setting, value)
    with pytest.raises(kaio_nb.BackendUnavailable, match=value):
        CpuBackend()
