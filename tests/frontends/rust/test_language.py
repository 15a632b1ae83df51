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


@pytest.mark.sweep("wgpu")
def test_at_run_time(backend):
    assert len(CASES) == SOURCE.count("fn case_")
    assert results("{}(one)", backend) == CASES


@pytest.mark.parametrize("call", ["{}(1)", "const {{ {}(1) }}"])
def test_at_compile_time(call):
    assert results(call, "sim") == CASES


def test_the_debugger_stops_in_a_method_and_shows_only_its_variables():
    source = """struct Scale { by: f32 }
    impl Scale {
        fn of(&self, v: f32) -> f32 {
            let inner = self.by * v;
            if v == 5.0 { breakpoint(); }
            inner
        }
    }
    fn k(x: &mut [f32]) {
        let (i, scale) = (block_idx_x() * 4 + thread_idx_x(), Scale { by: 3.0 });
        x[i] = scale.of(x[i]);
    }"""
    debugger = kaio_nb.compile(source).debug(np.arange(8, dtype="f4"), grid=2, block=4)
    [stop] = debugger.marks
    assert (debugger.block, stop.line) == (1, 5)
    assert stop.variables["inner"].tolist() == [12, 15, 18, 21] and "i" not in stop.variables
    assert debugger[-1].variables["scale.by"][0] == 3 and "inner" not in debugger[-1].variables


def test_a_match_may_be_a_long_table():
    arms = "".join(f"{n} if y[0] < 9 => {n * n % 251}," for n in range(400))
    source = f"fn k(y: &mut [u32], n: u32) {{ y[0] = match n {{ {arms} _ => 300 }}; }}"
    y, table = np.zeros(1, "u4"), kaio_nb.compile(source)
    for n, expected in ((2, 4), (399, 399**2 % 251), (2, 300)):
        table.launch(y, n, block=1, backend="sim")
        assert y[0] == expected
