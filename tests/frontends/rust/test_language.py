"""Structs, enums, traits, closures and the rest give what rustc gives. The cases are in Rust."""

import re
from pathlib import Path

import numpy as np
import pytest

import kaio_nb

SOURCE = Path(__file__).with_name("language.rs").read_text("utf-8")
CASES = {name: int(value) for name, value in re.findall(r"fn (case_\w+).* // (\S+)", SOURCE)}


def results(call, backend):
    calls = "".join(f"y[{at}] = {call.format(name)};" for at, name in enumerate(CASES))
    kernel = kaio_nb.compile(f"{SOURCE}#[gpu_kernel] fn k(y: &mut [i64], one: i32) {{ {calls} }}")
    y = np.zeros(len(CASES), np.int64)
    kernel.launch(y, 1, grid=1, block=1, backend=backend)
    return dict(zip(CASES, y.tolist(), strict=True))


def test_at_run_time(backend):
    assert len(CASES) == SOURCE.count("fn case_")
    assert results("{}(one)", backend) == CASES


@pytest.mark.parametrize("call", ["{}(1)", "const {{ {}(1) }}"])
def test_at_compile_time(call):
    assert results(call, "sim") == CASES
