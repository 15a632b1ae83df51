"""Kernels in CubeCL's dialect, in its several spellings, agree with numpy."""

import dataclasses
import enum
import re
from collections import namedtuple

import numpy as np
import pytest

import kaio_nb
from kaio_nb import CompileError, KernelError, KernelFault
from kaio_nb.api import load

RNG = np.random.default_rng(0)


def digits(*shape, dtype=np.float32):
    return RNG.integers(1, 10, shape).astype(dtype)


def kernel(signature, body, items="", **constants):
    source = f"{items}\n#[cube(launch)] fn k{signature} {{\n{body}\n}}"
    return kaio_nb.compile(source, constants=constants)


AXPY = {
    "slices": """#[cube(launch)]
        fn k<F: Float, N: Size>(x: &[Vector<F, N>], y: &mut [Vector<F, N>], a: F) {
            if ABSOLUTE_POS < y.len() { y[ABSOLUTE_POS] += Vector::new(a) * x[ABSOLUTE_POS]; }
        }""",
    "lines": """#[cube(launch_unchecked)]
        fn k<F: Float>(x: &Array<Line<F>>, y: &mut Array<Line<F>>, a: F) {
            let i: u32 = ABSOLUTE_POS;
            if i >= y.len() { return; }
            let mut scale = Line::empty(x.line_size());
            #[unroll] for lane in 0..scale.size() { scale[lane] = a; }
            y[i] = y[i] + scale * x[i];
        }""",
    "ruda": """use ruda_kernel::dsl::prelude::*;
        #[ruda(launch, address_type = "u64")]
        fn k<F: Float + RudaElement, N: Size>(
            x: &Tensor<Vector<F, N>>, y: &mut Tensor<Vector<F, N>>, a: F,
            #[define(F)] _dtype: StorageType,
        ) {
            let i = RUDA_POS_X as usize * RUDA_DIM as usize + UNIT_POS as usize;
            sync_ruda();
            if i >= y.len() { terminate!(); }
            y[i] = fma(Vector::cast_from(a), x[i], y[i]);
        }""",
}


@pytest.mark.parametrize(
    ("spelling", "size", "dtype"),
    [("slices", 4, "f4"), ("slices", 3, "f8"), ("lines", 8, "f4"), ("ruda", 2, "f4")],
)
def test_a_vector_kernel_finds_its_types_and_its_launch_shape(backend, spelling, size, dtype):
    x, y = digits(2, 100, 24, dtype=dtype)
    expected = y + 2 * x
    kaio_nb.compile(AXPY[spelling], constants={"N": size}).launch(x, y, 2, backend=backend)
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize(("dtype", "loads"), [("f4", ["v4.f32"]), ("f8", ["v2.f64"] * 2)])
def test_vectors_move_in_the_widest_instructions(dtype, loads):
    x = np.zeros(8, dtype)
    ptx = kaio_nb.compile(AXPY["slices"], constants={"N": 4}).emit("ptx", x, x.copy(), 2)
    assert re.findall(r"ld\.global\.nc\.(\S+)", ptx) == loads


@pytest.mark.parametrize(
    ("x", "y", "words"),
    [(10, 10, "x has 10 numbers, which do not make whole vectors of 4"), (8, 12, r"x\[2\] is out")],
)
def test_no_part_of_a_vector_is_dropped_or_made_up(backend, x, y, words):
    axpy = kaio_nb.compile(AXPY["slices"], constants={"N": 4})
    with pytest.raises(KernelFault, match=words):
        axpy.launch(digits(x), digits(y), 2, backend=backend)


def test_positions(backend):
    names = "ABSOLUTE_POS UNIT_POS CUBE_POS CUBE_DIM CUBE_COUNT ABSOLUTE_POS_Y PLANE_POS"
    names = [*names.split(), "UNIT_POS_PLANE"]
    body = "".join(f"y[ABSOLUTE_POS * 8 + {at}] = {n} as u32;" for at, n in enumerate(names))
    y = np.zeros((2 * 2, 3 * 4, 2 * 5, 8), np.uint32)
    kernel("(y: &mut [u32])", body).launch(y, grid=(2, 3, 2), block=(5, 4, 2), backend=backend)
    k, j, i = np.indices(y.shape[:3])
    unit, cube = (k % 2 * 4 + j % 4) * 5 + i % 5, (k // 2 * 3 + j // 4) * 2 + i // 5
    expected = (k * 12 + j) * 10 + i, unit, cube, 40 + 0 * i, 12 + 0 * i, j, unit // 32, unit % 32
    np.testing.assert_array_equal(y, np.stack(expected, -1))


def test_a_tensor_has_the_shape_of_any_layout(backend):
    body = """let mut offset = 0;
        for axis in 0..y.rank() {
            offset += y.coordinate(ABSOLUTE_POS, axis) * x.stride(x.rank() - 1 - axis);
        }
        let other = index_offset_with_layout::<T, T>(row, y, ABSOLUTE_POS, 0, y.rank(), true);
        y[ABSOLUTE_POS] = x[offset] + row[other] * T::cast_from(x.shape(0));"""
    x, row, y = digits(2, 3, 8, dtype="i4")[..., ::2], digits(1, 3, 1, dtype="i4"), digits(4, 3, 2)
    y = y.astype("i4")
    transpose = kernel("<T: Numeric>(x: &Tensor<T>, row: &Tensor<T>, y: &mut Tensor<T>)", body)
    transpose.launch(x, row, y, grid=1, block=24, backend=backend)
    np.testing.assert_array_equal(y, x.T + 2 * row)


VECTORS = {
    "Vector::new(a.dot(b)) + Vector::cast_from(a.vector_sum())":
        lambda a, b: (a * b + a).sum(1, keepdims=True) + 0 * a,
    "a.normalize() * b.magnitude()":
        lambda a, b: a * np.linalg.norm(b, axis=1)[:, None] / np.linalg.norm(a, axis=1)[:, None],
    "select_many(a.less_than(&b), -a, b.max(Vector::new(F::new(5.0))))":
        lambda a, b: np.where(a < b, -a, np.maximum(b, 5)),
    "select(a >= b, a, b) % Vector::from_int(4)": lambda a, b: np.maximum(a, b) % 4,
    "Vector::round(a / Vector::new(F::from_int(2)))": lambda a, b: np.rint(a / 2),
    "F::powf(a, b.recip()).ln() + Vector::inverse_sqrt(a)": lambda a, b: np.log(a) / b + a**-0.5,
    "{ let mut v = a; v.insert_dynamic(UNIT_POS as usize % 4, b.extract(3)); v }":
        lambda a, b: np.where(np.eye(4)[np.arange(8) % 4], b[:, 3:], a),
    "Vector::cast_from((Vector::<u32, N>::cast_from(a) << Vector::new(2)).find_first_set())":
        lambda a, b: np.log2(a.astype(int) & -a.astype(int)) + 3,
    "Vector::cast_from(Vector::<u8, N>::reinterpret(u32::reinterpret(a[0])))":
        lambda a, b: a[:, :1].copy().view("u1"),
    "Vector::new(F::cast_from(u32::reinterpret(Vector::<u8, N>::cast_from(a)) >> 16))":
        lambda a, b: a[:, 2:3] + 256 * a[:, 3:] + 0 * a,
    "{ let mut t = Array::new(2usize); t[0] = a; t[1] = b; t[UNIT_POS as usize % 2] }":
        lambda a, b: np.where(np.arange(8)[:, None] % 2, b, a),
    "Vector::new(x[1..].with_vector_size::<Const<2>>()[UNIT_POS as usize].extract(1))":
        lambda a, b: a.ravel()[5:21:2, None] + 0 * a,
}  # fmt: skip


def test_vector_operations(backend):
    rows = "".join(f"out[{8 * at} + ABSOLUTE_POS] = {text};" for at, text in enumerate(VECTORS))
    signature = "<F: Float, N: Size>(x: &[V<F, N>], y: &[V<F, N>], out: &mut [V<F, N>])"
    body = f"let (a, b) = (x[ABSOLUTE_POS], y[ABSOLUTE_POS]); {rows}"
    (a, b), out = digits(2, 8, 4), np.zeros((len(VECTORS), 8, 4), "f4")
    table = kernel(signature, body, "type V<F, N> = Vector<F, N>;", N=4)
    table.launch(a, b, out, grid=1, block=8, backend=backend)
    for (text, expected), got in zip(VECTORS.items(), out, strict=True):
        np.testing.assert_allclose(got, expected(a, b), rtol=1e-5, err_msg=text)


def test_float_literals_have_rusts_precision(backend):
    body = """y[0] = F::new(0.1); let tenth = 0.1; y[1] = F::cast_from(tenth);
        y[2] = F::cast_from(comptime!(2.5f32.round() + 1000f32.log2().ceil()));"""
    y = np.zeros(3)
    kernel("<F: Float>(y: &mut [F])", body).launch(y, block=1, backend=backend)
    assert y.tolist() == [float(np.float32(0.1)), 0.1, 13]


PLANES = {
    "plane_sum(v)": lambda v: v.sum() + 0 * v,
    "plane_max(v) - plane_min(v)": lambda v: np.ptp(v) + 0 * v,
    "plane_inclusive_sum(v)": np.cumsum,
    "plane_exclusive_sum(v)": lambda v: np.cumsum(v) - v,
    "plane_prod(v)": lambda v: v.prod(dtype="u4") + 0 * v,
    "plane_exclusive_prod(v)": lambda v: np.cumprod([1, *v[:-1]], dtype="u4"),
    "u32::cast_from(plane_elect())": lambda v: np.arange(len(v)) == 0,
    "plane_ballot(v > 4).extract(0).count_ones()": lambda v: (v > 4).sum() + 0 * v,
    "u32::cast_from(plane_any(v > 8) && !plane_all(v > 8))": lambda v: (v > 8).any() + 0 * v,
    "plane_broadcast(v, 1)": lambda v: v[0] + 0 * v,
}


def test_plane_operations_among_some_units(backend):
    rows = "".join(f"y[{64 * at} + UNIT_POS] = {text};" for at, text in enumerate(PLANES))
    body = f"let v = x[UNIT_POS]; if UNIT_POS_PLANE % 3 != 0 {{ {rows} }}"
    x, y = digits(2, 32, dtype="u4") | 1, np.zeros((len(PLANES), 2, 32), "u4")
    kernel("(x: &[u32], y: &mut [u32])", body).launch(x, y, block=64, backend=backend)
    here = np.arange(32) % 3 != 0
    for (text, expected), got in zip(PLANES.items(), y, strict=True):
        np.testing.assert_array_equal(got[:, here], [expected(v[here]) for v in x], text)


@pytest.mark.parametrize(
    ("make", "add", "sync"),
    [
        ("Shared::<[Atomic<u32>]>::new_slice(bins)", "local[at].fetch_add(1)", "sync_cube"),
        ("SharedMemory::<Atomic<u32>>::new(bins)", "Atomic::add(&local[at], 1)", "sync_units"),
    ],
)
def test_atomics_in_shared_and_global_memory(backend, make, add, sync):
    body = f"""let local = {make};
        for at in range_stepped(UNIT_POS, bins, CUBE_DIM) {{ local[at].store(0); }}
        {sync}();
        if ABSOLUTE_POS < x.len() {{ let at = x[ABSOLUTE_POS]; {add}; }}
        {sync}();
        if UNIT_POS < bins {{ counts[UNIT_POS].fetch_add(Atomic::load(&local[UNIT_POS])); }}"""
    histogram = kernel("(x: &[u32], counts: &[Atomic<u32>], #[comptime] bins: u32)", body)
    x, counts = digits(300, dtype="u4"), np.zeros(10, "u4")
    histogram.launch(x, counts, 10, block=64, backend=backend)
    np.testing.assert_array_equal(counts, np.bincount(x, minlength=10))


def test_the_checker_speaks_the_dialect():
    body = "let mut s = Shared::new_slice(64usize); s[UNIT_POS] = 1; HERE y[UNIT_POS] = s[63];"
    y = np.zeros(64, "u4")
    (race,) = kernel("(y: &mut [u32])", body.replace("HERE", "")).check(y, block=64).findings
    (advice,) = re.findall(r"call (\w+\(\))", str(race))
    mended = kernel("(y: &mut [u32])", body.replace("HERE", f"{advice};"))
    assert advice == "sync_cube()" and not mended.check(y, block=64).findings


@pytest.mark.sweep("wgpu")
@pytest.mark.parametrize(
    ("m", "n", "k", "factors", "total", "layout"),
    [
        (16, 16, 16, "f2", "f4", "ColMajor"),
        (8, 8, 8, "f2", "f2", "RowMajor"),
        pytest.param(32, 8, 16, "i1", "i4", "RowMajor", marks=pytest.mark.sweep("sim", "cpu")),
    ],
)
def test_cooperative_matrices(backend, m, n, k, factors, total, layout):
    body = f"""use cmma::{{MatrixIdent::*, MatrixLayout::*}};
        let c = cmma::Matrix::<T>::from_value(Accumulator, m, n, k, Undefined, T::from_int(1));
        let mut b = unsafe {{ cmma::Matrix::<S>::uninitialized(B, m, n, k, {layout}) }};
        for step in 0..2 {{
            let a = cmma::Matrix::from_slice(A, m, n, k, RowMajor, &x[step * k..], 2 * k as u32);
            cmma::load(&b, &y.slice(step * n * k, y.len()), {n if layout == "RowMajor" else k});
            cmma::execute::<S, S, T, T>(&a, &b, &c, &c);
        }}
        let ones = cmma::Matrix::from_value(A, m, n, k, RowMajor, S::from_int(1));
        cmma::fill(&b, S::from_int(1));
        cmma::execute(&ones, &b, &c, &c);
        cmma::store(out, &c, n as u32, RowMajor);"""
    sizes = "#[comptime] m: usize, #[comptime] n: usize, #[comptime] k: usize"
    product = kernel(f"<S: Numeric, T: Numeric>(x: &[S], y: &[S], out: &mut [T], {sizes})", body)
    x, y = digits(m, 2 * k, dtype=factors), digits(2, k, n, dtype=factors)
    out = np.zeros((m, n), total)
    stored = y if layout == "RowMajor" else y.transpose(0, 2, 1)
    product.launch(x, stored, out, m, n, k, block=32, backend=backend)
    np.testing.assert_array_equal(out, 1 + k + x.astype("f8") @ y.reshape(-1, n).astype("f8"))
    with pytest.raises(KernelFault, match="the matrix is out of bounds"):
        product.launch(x, stored, out[1:], m, n, k, block=32, backend=backend)


STEPS = """
#[derive(CubeType, CubeLaunch)]
enum Step { Negate, Add(f32), Mix { weights: Array<f32>, bias: Option<f32> } }
#[derive(CubeType, CubeLaunch)]
struct Plan<F: Float> { out: Array<F>, steps: Sequence<Step>, #[cube(comptime)] times: u32 }
#[cube]
impl Step {
    fn apply(&self, v: f32) -> f32 {
        match self {
            Step::Negate => -v,
            Step::Add(by) => v + *by,
            Step::Mix { weights, bias } => v * weights[UNIT_POS] + bias.unwrap_or(0.5),
        }
    }
}
#[cube(launch)]
fn k<F: Float>(plan: &mut Plan<F>) {
    let mut v = f32::cast_from(UNIT_POS);
    #[unroll] for _ in 0..plan.times { for step in &plan.steps { v = step.apply(v); } }
    plan.out[UNIT_POS] = F::cast_from(v);
}"""
Plan, Add = namedtuple("Plan", "times steps out"), namedtuple("Add", "by")
Word = enum.Enum("Word", "Negate")


@dataclasses.dataclass
class Mix:
    weights: np.ndarray
    bias: float | None = None


def test_structs_enums_and_sequences_are_passed_as_python_values(backend):
    w, out, run = digits(4), np.zeros(4, "f4"), kaio_nb.compile(STEPS)
    v = np.arange(4)
    for plan, expected in [
        (Plan(1, [Word.Negate, Add(2), Mix(w)], out), (2 - v) * w + 0.5),
        (Plan(1, [Word.Negate, Add(3), Mix(w, 1)], out), (3 - v) * w + 1),
        ({"out": out, "steps": [("Add", 1), "Step::Negate"], "times": 3}, -v - 1),
        ((out, [], 1), v),
    ]:
        run.launch(plan, block=4, backend=backend)
        np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        (3, "needs the fields of Plan: out, steps, times"),
        (Plan(1, ["Halve"], digits(4)), "plan.steps[0] is a Step, which has no variant Halve"),
        (Plan(-1, [], digits(4)), "does not fit in u32"),
        (Plan(1, [], 2.0), "is declared as Array<_>, but it was given a number"),
        (Plan(1, [], digits(4, dtype="i4")), "F must be `Float`, but here it is i32"),
        (Plan(1, [Mix(np.ones(4))], digits(4)), "must hold f32 here, but it holds f64"),
    ],
)
def test_a_bad_argument(plan, words):
    with pytest.raises(KernelError, match=re.escape(words)):
        kaio_nb.compile(STEPS).launch(plan, block=4)


def test_a_generic_array_is_not_complex():
    with pytest.raises(KernelError, match="x takes plain numbers, and not complex64"):
        kaio_nb.compile(AXPY["slices"]).launch(digits(4, dtype="c8"), digits(8), 2)


def test_comptime_code_runs_in_the_compiler(backend):
    items = """#[derive(Clone, Hash)] struct Tiling { sizes: [u32; 2], name: String }
    const fn levels(mut n: u32) -> u32 { let mut k = 0; while n > 1 { n /= 2; k += 1; } k }"""
    body = """let mut values = Sequence::new();
        let mut at = comptime!(0u32);
        #[unroll] for _ in 0..levels(tiling.sizes.iter().product()) {
            values.push(y[at] + 1);
            comptime![at += 2];
        }
        let mut scratch = Array::<u32>::new(comptime! { let n = values.len(); n * n });
        if comptime!(tiling.name == "reversed") { values = values.reversed(); }
        #[unroll(end.is_some())] for i in 0..end.unwrap_or(y.len() * 3 / 8) { y[i] = values[i]; }
        y[7] = scratch.len();"""
    signature = "(y: &mut [u32], #[comptime] tiling: Tiling, #[comptime] end: Option<u32>)"
    run = kernel(signature, body, items)
    for name, end, expected in [("plain", None, [1, 3, 5]), ("reversed", 2, [5, 3, 2])]:
        y = np.arange(8, dtype="u4")
        run.launch(y, {"sizes": [2, 4], "name": name}, end, block=1, backend=backend)
        assert y.tolist() == [*expected, 3, 4, 5, 6, 9]


WHOLE_FILE = """
use cubecl::prelude::*;
use std::collections::HashMap;
macro_rules! report { ($($x:expr),*) => { $(println!("{:?}", $x);)* }; }
report!(1);

#[cube] pub trait Rule: Send + Sync + 'static { fn apply<F: Float>(x: F) -> F; }
pub struct Square;
pub struct Twice<R: Rule>(core::marker::PhantomData<R>);
#[cube] impl Rule for Square { fn apply<F: Float>(x: F) -> F { x * x } }
#[cube] impl<R: Rule> Rule for Twice<R> { fn apply<F: Float>(x: F) -> F { R::apply(R::apply(x)) } }
impl std::fmt::Debug for Square {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result { write!(f, "square") }
}

#[cube(launch)]
pub fn each<F: Float, R: Rule>(x: &mut Array<F>) { x[UNIT_POS] = R::apply::<F>(x[UNIT_POS]); }
#[cube(launch)]
pub fn unusable(map: &TensorMap<f32>) {}

pub async fn launch<R: Runtime>(device: &R::Device) -> Result<HashMap<u8, String>, Box<dyn Error>> {
    each::launch::<f32, Square, R>(&R::client(device), CubeCount::Static(1, 1, 1), vec![1].into())?
}
#[cfg(test)]
mod tests { #[cube(launch)] fn probe() {} #[test] fn works() { assert!(true); } }
"""


def test_a_whole_file_and_a_type_by_name():
    module, kernels = load(WHOLE_FILE, {})
    assert list(kernels) == ["each", "unusable"] and "launch" not in module.helpers
    x = np.arange(4, dtype="f4")
    with pytest.raises(CompileError, match="nothing says what R is") as error:
        kernels["each"].launch(x, block=4)
    assert 'R="Square"' in error.value.hint and "Twice<Square>" in error.value.hint
    kaio_nb.compile(WHOLE_FILE, entry="each", constants={"R": "Twice<Square>"}).launch(x, block=4)
    assert x.tolist() == [0, 1, 16, 81]


def test_types_and_methods_from_earlier_cells_are_never_stale():
    scope, y = {"Pair": "the notebook's own"}, np.zeros(1, "u4")
    scope |= load("struct Pair { a: u32, b: u32 }", scope)[0].helpers
    run = load("#[cube(launch)] fn k(p: Pair, y: &mut [u32]) { y[0] = p.mix(); }", scope)[1]["k"]
    for sign, expected in (("+", 7), ("*", 12)):
        method = f"#[cube] impl Pair {{ fn mix(self) -> u32 {{ self.a {sign} self.b }} }}"
        scope |= load(method, scope)[0].helpers
        run[1, 1]((3, 4), y)
        assert (y[0], scope["Pair"]) == (expected, "the notebook's own")


MACROS = """macro_rules! elementwise {
    ($($name:ident($v:ident) = $value:expr;)*) => { $(
        #[cube(launch)] fn $name<F: Float>(x: &[F], y: &mut [F]) {
            let $v = x[UNIT_POS];
            y[UNIT_POS] = $value;
        }
    )* };
}
elementwise! {
    cubed(x) = x * x * x;
    wrong(v) = v + 1u32;
}"""


def test_a_macro_makes_kernels_whose_errors_are_at_the_users_lines():
    kernels, x, y = load(MACROS, {})[1], digits(4), digits(8)
    kernels["cubed"].launch(x, y, block=4)
    np.testing.assert_array_equal(y[:4], x**3)
    with pytest.raises(KernelFault, match=r"x\[4\] is out of bounds") as fault:
        kernels["cubed"].launch(x, y, block=5)
    with pytest.raises(CompileError, match="expected f32, found u32") as error:
        kernels["wrong"].launch(x, y, block=4)
    assert (fault.value.line, error.value.line) == (4, 11)


def test_many_macros_see_one_variable():
    body = "".join(f"macro_rules! m{n} {{ () => {{ y[0] += {n} }} }} m{n}!();" for n in range(60))
    kernel("(y: &mut [u32])", body).launch(y := np.zeros(1, "u4"), block=1, backend="sim")
    assert y[0] == sum(range(60))


def test_a_macro_from_an_earlier_cell_is_never_stale():
    scope, y = {}, np.zeros(1, "u4")
    run = load("#[cube(launch)] fn k(y: &mut [u32]) { y[0] = mix!(3, 4); }", scope)[1]["k"]
    for sign, expected in (("+", 7), ("*", 12)):
        macro = f"macro_rules! mix {{ ($a:expr, $b:expr) => {{ $a {sign} $b }} }}"
        scope |= load(macro, scope)[0].helpers
        run[1, 1](y)
        assert y[0] == expected


def test_a_stride_counts_numbers_and_the_hint_says_so():
    signature = "<N: Size>(x: &Tensor<Vector<f32, N>>, y: &mut [Vector<f32, N>])"
    x, y = digits(4, 8), digits(4, 4)
    with pytest.raises(KernelFault) as fault:
        kernel(signature, "y[UNIT_POS] = x[UNIT_POS * x.stride(0)];", N=4).launch(x, y, block=4)
    size = re.search("divide it by `(.*)`", fault.value.hint)[1]
    body = f"y[UNIT_POS] = x[UNIT_POS * x.stride(0) / {size}];"
    kernel(signature, body, N=4).launch(x, y, block=4)
    np.testing.assert_array_equal(y, x[:, :4])


def test_a_bad_field_is_called_by_its_name():
    run = kernel("(job: &Job)", "", "struct Job { count: u32, data: Array<f32> }")
    with pytest.raises(KernelError, match=r"job\.count was given -2"):
        run.launch({"data": digits(2), "count": -2}, block=1)
    with pytest.raises(KernelError, match=r"job\.data must hold f32"):
        run.launch({"data": digits(2, dtype="f8"), "count": 2}, block=1)


def test_debug_print(backend, capsys):
    body = r'debug_print!("unit %d has %.1f, 100%%\n", UNIT_POS, x[UNIT_POS]);'
    kernel("(x: &[f32])", body).launch(np.ones(2, "f4"), block=2, backend=backend)
    assert capsys.readouterr().out == "unit 0 has 1.0, 100%\nunit 1 has 1.0, 100%\n"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("#[unroll] for i in 0..n { }", "its range is not known at compile time"),
        ("let s = Shared::<[f32]>::new_slice(n);", "known at compile time"),
        ("let v = comptime!(if n > 0 { 1 } else { 2 });", "must be decided at compile time"),
        ("comptime! { loop {} }", "over 200,000 parts"),
        ("comptime!(assert!(1 > 2, \"no {}\", 3));", "at compile time: no 3"),
        ("let mut s = Sequence::new(); if n > 0 { s.push(1); }", "cannot grow here"),
        ("let b = Barrier::local();", "no type or trait called `Barrier`"),
        ("y[0] = e4m3::cast_from(1.0);", "e4m3"),
        ("y[0] = x.stride(0) as f32;", "only a Tensor has `stride`"),
        ("y[0] = plane_sum(x);", "expected a number, found a slice of f32"),
        ("y[0] = x[0].sqr();", "did you mean `sqrt`"),
        ("x[0] = 1.0;", "`x` is read-only"),
        ("y[0] = fma(1u32, 2.0f32, 3.0f32);", "fma takes floats, but this is u32"),
        ("let s = if n > 0 { x } else { y };", "cannot choose between slices"),
        ("let v = Vector::<f32, Const<2>>::new(1.0) + Vector::<f32, Const<4>>::new(1.0);",
         "different sizes: 2 and 4"),
        ("if Vector::<u32, Const<2>>::new(n) > Vector::new(1) {}", "select_many"),
        ("use crate::special::erf; y[0] = erf(x[0]);", "no function called `erf`"),
        ("y[0] = x[0].rotate_left(1);", "takes integers"),
        ('#[cfg(feature = "fast")] { y[0] = 1.0; }', "no features for this `#[cfg]`"),
        ("struct G; impl Drop for G { fn drop(&mut self) {} } let g = G;", "G implements `Drop`"),
        ("macro_rules! m { ($a:ident) => {} } m!(1);", "no rule of `m!` matches"),
        ("macro_rules! m { () => { v } } let v = 1; m!();", "no variable called `v`"),
        ("macro_rules! m { () => { 1 + m!() } } m!();", "nested"),
        ("macro_rules! m { ($($t:tt)*) => { m!($($t)* $($t)*) } } m!(1);", "over"),
        ("macro_rules! m { ($($a:tt)*) => { $a } } m!(1);", "`$a` repeats"),
        ("macro_rules! m { () => { let = ; } } m!();", "invalid Rust"),
        ("match n { LIMIT => {} _ => {} }", "no variable called `LIMIT`"),
    ],
    ids=lambda value: value[:30],
)  # fmt: skip
def test_what_is_unsupported_is_named_at_its_line(line, words):
    with pytest.raises(CompileError, match=re.escape(words)) as error:
        kernel("(x: &[f32], y: &mut [f32], n: u32)", line)
    assert error.value.line == 3
