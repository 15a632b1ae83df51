"""Arrays are values, and ranges hold at the ends of their types. rustc gave the arrays' results."""
# ruff: noqa: E501 (a case is one line of kernel text)

import itertools
import re

import numpy as np
import pytest

import kaio_nb

ITEMS = """
const N: usize = 2;
const ROW: [i32; N] = [5, 6];
const TABLE: [[i32; N]; 2] = [ROW, [7; 2]];
fn doubled(mut a: [i32; N]) -> [i32; N] { for i in 0..N { a[i] *= 2; } a }
fn first(a: [i32; 2], b: i32) -> i32 { a[0] * 10 + b }
fn pick(n: i32) -> [i32; 2] { if n > 0 { return [n, 1]; } [0, n] }
fn swapped(a: &mut [i32; 2]) { let old = *a; *a = [old[1], old[0]]; }
fn corner(m: &mut [[i32; 2]]) { m[1][1] = 9; }
"""
# Each starts with `let mut a = [1, 2]; let mut m = [[1, 2], [3, 4]];`, and `one` is 1.
CASES = {
    "let old = a; a[0] = -1; old": [1, 2],
    "let mut b = a; b[0] = -1; a": [1, 2],
    "let old = { a }; a[0] = -1; old": [1, 2],
    "let old: [i32; 2] = (a); a[0] = -1; old": [1, 2],
    "let old = a.clone(); a[0] = -1; old": [1, 2],
    "let mut b = [0; 2]; b = a; a[0] = -1; b": [1, 2],
    "a = [a[1], a[0]]; a": [2, 1],
    "for _ in 0..5 { let old = a; a[0] = old[1]; a[1] = old[0] + old[1]; } a": [13, 21],
    "let r = &mut a; r[0] = -1; let s = r; s[1] = -2; a": [-1, -2],
    "let row = m[one]; m[1][0] = -1; row": [3, 4],
    "let row = &mut m[one]; row[0] = -1; m[1]": [-1, 4],
    "m[0] = m[one]; m[1][0] = -1; m[0]": [3, 4],
    "m[{ a[0] = -1; 0 }] = a; m[0]": [1, 2],
    "let old = m; corner(&mut m); [old[1][1], m[1][1]]": [4, 9],
    "let mut g = [a; 3]; g[0][0] = -1; a[1] = -2; g[2]": [1, 2],
    "let g = [a, { a[0] = -1; a }]; [g[0][0], g[1][0]]": [1, -1],
    "let b = doubled(a); [a[1], b[1]]": [2, 4],
    "doubled(doubled(ROW))": [20, 24],
    "[first(a, { a[0] = 7; 3 }), first(a, first(a, 0))]": [13, 140],
    "let p = pick(4); let q = pick(-4); [p[0], q[1]]": [4, -4],
    "swapped(&mut a); a": [2, 1],
    "let mut t = TABLE; t[0][0] = -1; [t[0][0], TABLE[0][0] + TABLE[one][one]]": [-1, 12],
    "let b = if one == 1 { a } else { [0, 0] }; a[0] = -1; b": [1, 2],
    "let mut b = if one == 0 { a } else if one == 1 { ROW } else { m[0] }; b[0] += 1; b": [6, 6],
    "let mut s = 0; for v in a { a[1] = 50; s = s * 10 + v; } [s, a[1]]": [12, 50],
    "let mut s = 0; for &v in a.iter().rev() { s = s * 10 + v; } for v in &a { s += *v; } [s, 0]": [24, 0],
    "for mut row in m { row[0] += 1; a[0] += row[0]; } [a[0], m[1][0]]": [7, 3],
    "for v in &mut a { *v += 5; } a": [6, 7],
    "for row in &mut m { row[0] = -1; } [m[0][0], m[1][0]]": [-1, -1],
    "let mut b = [0; 2]; let c = b; b[0] = 1u64 << 40; [(b[0] >> 39) as i32, (c[0] + b[0] > 0) as i32]": [2, 1],
}  # fmt: skip
START = "let mut a = [1, 2]; let mut m = [[1, 2], [3, 4]];"
BODY = "".join(
    f"{{ {START} let r: [i32; 2] = {{ {case} }}; y[{2 * n}] = r[0]; y[{2 * n + 1}] = r[1]; }}\n"
    for n, case in enumerate(CASES)
)


def test_arrays_are_values_and_references_alias(backend):
    y = np.zeros((len(CASES), 2), np.int32)
    kernel = kaio_nb.compile(f"{ITEMS}#[gpu_kernel] fn k(y: &mut [i32], one: usize) {{\n{BODY}}}")
    kernel.launch(y, 1, grid=1, block=1, backend=backend)
    assert dict(zip(CASES, y.tolist(), strict=True)) == CASES


def test_each_index_of_a_nested_array_is_checked():
    kernel = kaio_nb.compile("fn k(y: &mut [i32], j: u32) { let m = [[1; 2]; 3]; y[0] = m[0][j]; }")
    with pytest.raises(kaio_nb.KernelFault, match="out of bounds"):
        kernel.launch(np.zeros(1, np.int32), 2, grid=1, block=1, backend="cpu")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("a = [1, 2, 3];", "expected [i32; 2], found [i32; 3]"),
        ("let b = a; b = a;", "`b` is read-only"),
        ("let r = &a; a = r;", "write `*r`"),
        ("m[0] = 1;", "expected [i32; 2], found an integer"),
        ("a[0] = a;", "expected i32, found [i32; 2]"),
        ("let b = [a, [1]];", "expected [i32; 2], found [i32; 1]"),
        ("doubled([0.5f32; 2]);", "expected [i32; 2], found [f32; 2]"),
        ("ROW[0] = 1;", "let mut copy = ROW;"),
        ("for v in &a { *v = 1; }", "`v` is read-only"),
        ("for mut v in &mut a { v += 1; }", "write `*v` to change"),
        ("let b = [[0; 1000]; 1000];", "4000000 bytes of local memory"),
    ],
)
def test_a_bad_use_of_an_array(line, words):
    with pytest.raises(kaio_nb.CompileError, match=re.escape(words)):
        kaio_nb.compile(f"{ITEMS}#[gpu_kernel] fn k() {{ {START} {line} }}")


CHAINS = ["", ".rev()", ".step_by(s)", ".step_by(s).rev()", ".rev().step_by(s)", ".step_by(s).step_by(s)"]  # fmt: skip
KEPT = 5


def items(start, end, dots, chain, step):
    result = range(start, end + (dots == "..="))
    for adapter in chain.split(".")[1:]:
        result = result[:: -1 if adapter == "rev()" else step]
    return list(result[:KEPT])


@pytest.mark.timeout(120)
@pytest.mark.parametrize("type", ["i8", "u32", "i64", "u64"])
def test_ranges_at_the_ends_of_a_type(type, backend):
    info = np.iinfo(f"{type[0]}{int(type[1:]) // 8}")
    ends = [info.min, info.min + 1, info.min + 4, 3, info.max // 2 + 1, info.max - 3, info.max]
    cases = list(itertools.product(ends, ends, [1, 3, 2**32, 2**62, 2**63, 2**64 - 1]))
    forms = list(itertools.product(["..", "..="], CHAINS))
    loops = "".join(
        f"""let at = t * {len(forms)} + {n}; let mut count = 0;
        for i in (a{dots}b){chain} {{
            y[at * {KEPT} + count] = i; count += 1;
            if count == {KEPT} {{ break; }}
        }}
        counts[at] = count;"""
        for n, (dots, chain) in enumerate(forms)
    )
    kernel = kaio_nb.compile(f"""
    fn k(starts: &[{type}], ends: &[{type}], steps: &[u64], y: &mut [{type}], counts: &mut [u32]) {{
        let t = block_idx_x() * block_dim_x() + thread_idx_x();
        let a = starts[t]; let b = ends[t]; let s = steps[t] as usize;
        {loops}
    }}""")
    types = info.dtype, info.dtype, np.uint64
    columns = [np.array(c, t) for c, t in zip(zip(*cases, strict=True), types, strict=True)]
    y = np.zeros((len(cases), len(forms), KEPT), info.dtype)
    counts = np.zeros(y.shape[:2], np.uint32)
    kernel.launch(*columns, y, counts, grid=7, block=42, backend=backend)
    for (i, (start, end, step)), (j, form) in itertools.product(enumerate(cases), enumerate(forms)):
        got = y[i, j, : counts[i, j]].tolist()
        assert got == items(start, end, *form, step), (start, end, form, step)


def test_a_range_up_to_a_length_from_past_it(backend):
    kernel = kaio_nb.compile("""fn k(y: &mut [i32], start: usize, step: usize) {
        for i in (start..y.len()).step_by(2) { y[i] += 1; }
        for i in (start..=y.len()).rev() { y[0] += 1; }
        for i in (1..y.len()).step_by(step) { y[i] += 10; }
    }""")
    y = np.zeros(4, np.int32)
    kernel.launch(y, 2**64 - 1, 2**64 - 1, grid=1, block=1, backend=backend)
    assert y.tolist() == [0, 10, 0, 0]
