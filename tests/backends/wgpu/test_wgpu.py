"""What WebGPU lacks is made up for, or named in an error."""

import itertools
import sys
from dataclasses import replace

import numpy as np
import pytest

import kaio_nb
from kaio_nb import LaunchError
from kaio_nb.backends import devices
from kaio_nb.passes.lowering import shader
from kaio_nb.passes.lowering.shader.form import Adapter
from kaio_nb.runtime.call import plan

pytestmark = pytest.mark.parametrize("backend", ["wgpu"], indirect=True)
COPY = "def copy(a, o):\n    if global_idx.x < o.size:\n        o[global_idx.x] = a[global_idx.x]"


def test_a_grid_past_the_dispatch_limit_runs(backend):
    o = np.zeros(70_000, np.int32)
    kernel = kaio_nb.compile("def k(o):\n    o[block_idx.x] = block_idx.x + grid_dim.x")
    kernel.launch(o, grid=o.size, block=1, backend=backend)
    np.testing.assert_array_equal(o, np.arange(o.size) + o.size)


def test_more_arrays_than_bindings(backend, monkeypatch):
    device = kaio_nb.backends.get(backend)
    monkeypatch.setattr(device, "adapter", replace(device.adapter, bindings=4))
    arrays = [np.arange(5).astype(dtype) for dtype in ("f4", "u1", "i8", "f2", "i4", "i2")]
    source = "def k(a, b, c, d, e, f):\n    t = thread_idx.x\n"
    source += "    f[t] = a[t] + b[t] + c[t] + d[t]\n    e[t] *= 2"
    kaio_nb.compile(source).launch(*arrays, block=5, backend=backend)
    assert [array[3] for array in arrays] == [3, 3, 3, 3, 6, 12]


@pytest.mark.timeout(60)
@pytest.mark.parametrize("body", ["o[0] += 1", "sync_threads()", "o[0] += shfl_xor(1, 1)"])
def test_an_endless_loop_is_stopped_and_the_next_launch_works(backend, body):
    flag, o = np.zeros(1, np.int32), np.zeros(1, np.int32)
    kernel = kaio_nb.compile(f"def k(flag, o):\n    while flag[0] == 0:\n        {body}")
    with pytest.raises(LaunchError, match="was stopped") as error:
        kernel.launch(flag, o, grid=300, block=2, backend=backend)
    assert error.value.line == 2
    kaio_nb.compile(COPY).launch(flag + 7, o, backend=backend)
    assert o[0] == 7


@pytest.mark.parametrize("turns", [60_000, 70_000])
def test_a_long_loop_is_right_or_reported_never_cut_short(backend, turns):
    o = np.zeros(1, np.uint32)
    source = "def k(o, n):\n    for j in range(n):\n        o[0] = (o[0] ^ u32(j)) + 1"
    expected = 0
    for j in range(turns):
        expected = (expected ^ j) + 1
    try:
        kaio_nb.compile(source).launch(o, turns, block=1, backend=backend)
    except LaunchError as error:
        assert turns > 65_535 and "65,535 iterations" in str(error)
    else:
        assert o[0] == expected


@pytest.mark.parametrize(
    ("dtype", "words"),
    [
        ("f8", r"lacks shader-f64; set a = a\.astype\(np\.float32\), or np\.complex64"),
        ("i8", r"lacks shader-int64; set a = a\.astype"),
    ],
)
def test_a_missing_feature_names_the_argument_and_the_cast(backend, monkeypatch, dtype, words):
    monkeypatch.setattr(kaio_nb.backends.get(backend), "features", frozenset())
    kernel, o = kaio_nb.compile(COPY), np.zeros(3, np.float16)
    with pytest.raises(LaunchError, match=words):
        kernel.launch(np.ones(3, dtype), o, backend=backend)
    kernel.launch(np.arange(3, dtype="u1"), o, backend=backend)
    assert o.tolist() == [0, 1, 2]


def test_auto_takes_real_hardware_that_can_run_the_kernel(backend, monkeypatch, capsys):
    def chosen(dtype):
        arguments = {"a": np.ones(3, dtype), "o": np.ones(3, dtype)}
        return plan(kaio_nb.compile(COPY), arguments, backend="auto").backend.name

    device = kaio_nb.backends.get(backend)
    monkeypatch.setattr(kaio_nb.backends, "GPUS", (backend,))
    monkeypatch.setattr(device, "features", frozenset())
    monkeypatch.setattr(device, "is_gpu", True)
    monkeypatch.delitem(sys.modules, "IPython", raising=False)  # other tests leave a shell behind
    monkeypatch.setattr(devices, "_may_have_a_gpu", lambda: False)
    assert chosen("f4") == "cpu"
    monkeypatch.setattr(devices, "_may_have_a_gpu", lambda: True)
    assert (chosen("f4"), chosen("f8")) == (backend, "cpu")
    assert "not using wgpu: in copy, a is f64" in capsys.readouterr().err
    monkeypatch.setattr(device, "is_gpu", False)
    assert chosen("f4") == "cpu"


def test_names_that_wgsl_reserves_stay_names(backend):
    source = """def main(array, launch, status):
    loop, var, thread, größe, _0, __x = array[0], array[1], 3, 4, 5, 6  # */ }
    fn = loop + var
    launch[0] = fn * thread + größe + _0 + __x + status[fn]"""
    o = np.zeros(1, np.int32)
    kaio_nb.compile(source).launch(np.int32([1, 2]), o, np.arange(4), block=1, backend=backend)
    assert o[0] == 27


def test_the_listing_for_any_launch_compiles(backend):
    text = kaio_nb.compile(COPY).emit("wgsl", np.ones(3, "f4"), np.ones(3, "f4"))
    device = kaio_nb.backends.get(backend).gpu
    module = device.create_shader_module(code=text)
    assert device.create_compute_pipeline(layout="auto", compute={"module": module})
    assert "// o[global_idx.x] = a[global_idx.x]" in text


@pytest.mark.parametrize("block", [1, 13, (3, 5)])
def test_the_spare_lanes_of_a_short_block_take_no_turns(backend, block):
    o = np.zeros(1, np.int32)
    kernel = kaio_nb.compile("def k(flag, o):\n    while flag[0] == 0:\n        o[0] += 1")
    kernel.launch(np.ones(1, np.int32), o, block=block, backend=backend)
    assert o[0] == 0


@pytest.mark.parametrize("exits", [70, 90])
def test_many_early_exits_give_the_right_result_or_are_refused(backend, exits):
    arms = "".join(f"    elif t == {j}: v = {j * j}\n" for j in range(1, exits))
    source = f"def k(o):\n    t = thread_idx.x\n    if t == 0: v = 0\n{arms}"
    source += "    else: v = -1\n    o[t] = v"
    o = np.zeros(exits, np.int32)
    try:
        kaio_nb.compile(source).launch(o, block=exits, backend=backend)
    except LaunchError as error:
        assert exits > 70 and "nest over" in error.message
    else:
        np.testing.assert_array_equal(o, np.arange(exits) ** 2)


def test_views_that_are_apart_in_one_device_array(backend):
    whole = kaio_nb.to_device(np.arange(9, dtype="i4"), backend)
    source = "def k(a, b, c):\n    b[thread_idx.x] += a[thread_idx.x]\n    c[thread_idx.x] *= 2"
    kaio_nb.compile(source).launch(whole[:3], whole[3:6], whole[6:], block=3, backend=backend)
    assert whole.numpy().tolist() == [0, 1, 2, 3, 5, 7, 12, 14, 16]


def skip_dispatches(monkeypatch, kept):
    """As Metal does, with no error, when a block is too large for the pipeline."""
    from wgpu.backends.wgpu_native import GPUComputePassEncoder as Pass

    dispatch, numbers = Pass.dispatch_workgroups, itertools.count()
    monkeypatch.setattr(
        Pass, "dispatch_workgroups", lambda *args: next(numbers) < kept and dispatch(*args)
    )


@pytest.mark.parametrize("checked", [True, False])
@pytest.mark.parametrize(("size", "kept"), [(3, 0), (70_000, 1)])
def test_a_dispatch_that_the_driver_skips_is_an_error(backend, monkeypatch, size, kept, checked):
    a, o, kernel = np.ones(size, "f4"), np.full(size, 7, "f4"), kaio_nb.compile(COPY)
    kernel.launch(a, a.copy(), block=1, backend=backend, checked=checked)
    skip_dispatches(monkeypatch, kept)
    with pytest.raises(LaunchError, match=r"(?s)skipped the launch.*smaller block"):
        kernel.launch(a, o, block=1, backend=backend, checked=checked)
    assert set(o) == {7}


def test_a_skipped_dispatch_is_not_timed(backend, monkeypatch):
    a, kernel = np.ones(3, "f4"), kaio_nb.compile(COPY)
    kernel.launch(a, a.copy(), backend=backend)
    skip_dispatches(monkeypatch, 1)
    with pytest.raises(LaunchError, match="skipped the launch"):
        kernel.benchmark(a, a.copy(), backend=backend)


def test_timestamps_of_zero_give_way_to_the_hosts_clock(backend, monkeypatch):
    from wgpu.backends.wgpu_native import GPUCommandEncoder

    monkeypatch.setattr(GPUCommandEncoder, "resolve_query_set", lambda *args: None)
    a = np.ones(3, "f4")
    assert kaio_nb.compile(COPY).benchmark(a, a.copy(), backend=backend).seconds > 0


def test_auto_leaves_a_gpu_that_refuses_only_the_compiled_kernel(backend, monkeypatch, capsys):
    device = kaio_nb.backends.get(backend)
    monkeypatch.setattr(kaio_nb.backends, "GPUS", (backend,))
    monkeypatch.setattr(device, "features", frozenset())
    monkeypatch.setattr(device, "is_gpu", True)
    monkeypatch.delitem(sys.modules, "IPython", raising=False)
    monkeypatch.setattr(devices, "_may_have_a_gpu", lambda: True)
    o = np.int32([2**30])
    kernel = kaio_nb.compile("def k(o, n):\n    o[0] = i64(o[0]) * n % 1000")
    kernel.launch(o, 2**20, block=1, backend="auto")
    assert o[0] == 2**50 % 1000
    assert "not using wgpu: in k, line 2 computes in" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("body", "checked", "may_stray"),
    [
        ("o[i] = 1", True, False),
        ("o[i] = 1", False, True),
        ("o[o[i]] = 1", True, True),
        ("while o[i] > 0: o[i] -= 2", True, True),
    ],
)
def test_indices_are_clamped_unless_every_access_is_proved(backend, body, checked, may_stray):
    kernel = kaio_nb.compile(f"def k(o):\n    i = global_idx.x\n    {body}")
    call = plan(kernel, {"o": np.zeros(64, np.int32)}, 2, 32, backend, checked=checked)
    assert shader.lower(call.load().program.function, Adapter()).may_stray == may_stray


@pytest.mark.parametrize("block", [1, 5, 20])
def test_lanes_past_a_short_block_do_not_use_up_the_loop_budget(backend, block):
    kernel = kaio_nb.compile(f"""#[gpu_kernel(block_size = {block})]
        fn k(y: &mut [f32]) {{ for i in 0..y.len() as u32 - 5 {{ y[i] = 1.0; }} }}""")
    kernel.launch(y := np.zeros(20, np.float32), grid=1, backend=backend)
    assert y.tolist() == [1] * 15 + [0] * 5


@pytest.mark.parametrize("constant", ["-0.0", "0.0", "math.inf"])
def test_a_product_with_a_special_constant_is_not_folded(backend, constant):
    x = np.float32([1, -1, 0, -0.0, np.inf])
    source = f"def k(x, o):\n    o[global_idx.x] = {constant} * x[global_idx.x]"
    kaio_nb.compile(source).launch(x, o := x.copy(), grid=1, block=5, backend=backend)
    with np.errstate(invalid="ignore"):
        assert str(o) == str(np.float32(constant.removeprefix("math.")) * x)


@pytest.mark.parametrize(
    ("expression", "m"),
    [
        ("min(i64(m) << 31, 36)", 2**31 - 1),
        ("min(i64(m) * 2**31, 36)", 2**31 - 1),
        ("i64(t) >= i64(m) + i64(m)", -(2**31)),
        ("i64(t) >= i64(m) << 1", -(2**31)),
        ("-(f32(t) * f32(-3.5)) - f32(t)", 0),
    ],
)
def test_what_a_driver_would_rewrite_wrongly(backend, expression, m):
    source = f"def k(o, m: i32):\n    t = thread_idx.x\n    o[t] = {expression}"
    kaio_nb.compile(source).launch(o := np.ones(2), m, grid=1, block=2, backend=backend)
    names = {"i64": np.int64, "f32": np.float32, "m": m}
    assert str(o) == str(np.float64([eval(expression, {**names, "t": t}) for t in range(2)]))


def test_a_product_of_constants_is_fused_with_its_sum(backend):
    x = np.float32([-3e30])
    kernel = kaio_nb.compile("def k(x):\n    x[0] = fma(f32(3), f32(1e30), x[0])")
    kernel.launch(x, grid=1, block=1, backend=backend)
    assert x[0] == 3 * float(np.float32(1e30)) + float(np.float32(-3e30)) != 0
