"""The LLVM text and the assembly: what they call, how they access memory, and their spans."""

import os
import re

import numpy as np
import pytest

import kaio_nb
from kaio_nb.codegen.llvm import machine
from kaio_nb.runtime.call import plan
from tests.conformance.cases import CASES

SAXPY = """\
def saxpy(x: f32[:], y: f32[:], a: f32):
    i = global_idx.x
    if i < len(x):
        y[i] += a * x[i]
"""
CALL = re.compile(
    r"^\s*(?:call[a-z]*|bl)\s+([\w.]+)|(?:movabsq\s+\$|:abs_g0_nc:|:got:)([A-Za-z_.][\w.]*)", re.M
)


def listing(source, target, arch, block=256, **arguments):
    return plan(kaio_nb.compile(source), arguments, 4, block, "cpu").listing(target, arch)


@pytest.mark.parametrize("target", ["llvm", "asm"])
def test_the_multiply_belongs_to_its_line(target):
    x = np.ones(1000, np.float32)
    lines = listing(SAXPY, target, "avx2", x=x, y=x.copy(), a=2.0).lines
    fused = [line for line in lines if re.search(r"= call .*llvm\.fma|vfmadd", line.text)]
    assert fused
    assert {(line.span.line, line.check) for line in fused} == {(4, False)}


@pytest.mark.parametrize("block", [256, 100, (16, 16), (8, 8)])
def test_neighbouring_elements_need_no_gather(block):
    source = "def twice(a):\n    a[global_idx.y, global_idx.x] *= 2"
    text = listing(source, "llvm", "avx2", block, a=np.ones((64, 1024), np.float32)).text
    assert re.search(r"load <(8|16) x float>", text)
    assert "gather" not in text


LIBRARY_HUNGRY = [
    "arithmetic-bf16",
    "arithmetic-casts-from-floats-uniform",
    "atomics-half-floats-beside-each-other",
]


@pytest.mark.parametrize("name", CASES if os.environ.get("KAIO_TEST_ALL") else LIBRARY_HUNGRY)
@pytest.mark.parametrize("arch", ["x86-64-windows", "arm64-macos", "arm64-linux", "avx512-linux"])
def test_code_for_other_computers_calls_only_what_the_loader_provides(arch, name):
    case = CASES[name]
    kernel = kaio_nb.compile(case.source)
    call = plan(kernel, case.arguments(), case.grid, case.block, "cpu", case.shared_bytes)
    text = call.listing("asm", arch).text
    assert re.search(r"^_?run:", text, re.M)
    used = {symbol for match in CALL.findall(text) for symbol in match if symbol}
    own = set(re.findall(r"^([\w.]+):", text, re.M))
    provided = {*machine.RUNTIME_SYMBOLS, machine.WINDOWS_STACK_PROBE}
    assert used - own <= provided | {f"_{symbol}" for symbol in provided}


def test_rows_indexed_by_x_need_no_gather():
    source = "def twice(a):\n    a[global_idx.x, global_idx.y] *= 2"
    text = listing(source, "llvm", "avx2", (16, 16), a=np.ones((64, 64), np.float32)).text
    assert "load <16 x float>" in text
    assert "gather" not in text
