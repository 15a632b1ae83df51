"""The short cuts that the cpu writer takes change no result and no report."""

import numpy as np
import pytest

import kaio_nb

ROWS_BY_X = """
def number(out):
    thread = (thread_idx.z * block_dim.y + thread_idx.y) * block_dim.x + thread_idx.x
    out[thread_idx.x, thread_idx.z, thread_idx.y] = 100 * thread + lane_id
"""


@pytest.mark.parametrize("block", [(16, 16, 1), (3, 21, 2), (1, 1, 40)])
def test_threads_keep_their_numbers(block):
    x, y, z = block
    out = np.zeros((x, z, y), np.int32)
    kaio_nb.compile(ROWS_BY_X).launch(out, grid=1, block=block, backend="cpu")
    threads = np.arange(out.size).reshape(z, y, x).transpose(2, 0, 1)
    np.testing.assert_array_equal(out, 100 * threads + threads % 32)


def test_the_lowest_thread_faults_whichever_axis_the_lanes_take():
    with pytest.raises(kaio_nb.KernelFault) as raised:
        out = np.zeros((9, 1, 5), np.int32)
        kaio_nb.compile(ROWS_BY_X).launch(out, grid=1, block=(16, 16), backend="cpu")
    assert raised.value.thread == (9, 0, 0)


@pytest.mark.parametrize("dtype", [np.int32, np.uint64])
@pytest.mark.parametrize(("bins", "step"), [(7, 1), (9000, 1), (3000, 2), (50, -1)])
def test_histograms_of_any_size_and_layout(bins, step, dtype):
    kernel = kaio_nb.compile("def count(x, counts):\n    atomic_add(counts, x[global_idx.x], 3)")
    x = np.random.default_rng(0).integers(0, bins, 1 << 20, np.int32)
    whole = np.ones(bins * abs(step), dtype)
    expected = whole.copy()
    expected[::step] += 3 * np.bincount(x, minlength=bins).astype(dtype)
    kernel.launch(x, whole[::step], grid=len(x) // 256, block=256, backend="cpu")
    np.testing.assert_array_equal(whole, expected)


@pytest.mark.parametrize("size", [1, 5, 100])
def test_clamped_indices_inside_and_across_the_edges(size):
    kernel = kaio_nb.compile("""
def clamp(a, out):
    i, last = global_idx.x, len(a) - 1
    out[0, i] = a[min(max(i - 20, 0), last)]
    out[1, i] = a[max(0, min(last, 120 - i))]
    out[2, i] = a[last - min(2 * i, last)]
    if i % 3:
        out[3, i] = a[min(i, last)]
""")
    a, i, out = np.arange(size) + 1, np.arange(192), np.zeros((4, 192), np.int64)
    kernel.launch(a, out, grid=3, block=64, backend="cpu")
    expected = a.take([i - 20, 120 - i, size - 1 - 2 * i, i], mode="clip")
    expected[3, ::3] = 0
    np.testing.assert_array_equal(out, expected)


@pytest.fixture(params=["0", "1"], ids=["tier 0", "optimised"])
def tier(request, monkeypatch):
    monkeypatch.setenv("KAIO_CPU_OPTIMISE", request.param)


def test_rows_and_columns_from_a_flat_index(tier):
    kernel = kaio_nb.compile("""
def split(a, out, parts, width, shift):
    i = global_idx.x
    if i < len(a):
        row, column = i // width, i % width
        out[row * width + width - 1 - column] = a[i] + a[column] * a[row]
        parts[0, i], parts[1, i] = (i32(i) + shift) // width, (i32(i) + shift) % width
""")
    for width, shift in ((1, 0), (31, -40), (33, 2**31 - 100), (100, 7)):
        i = np.arange(7 * width)
        a, out, parts = i**2, np.zeros_like(i), np.zeros((2, len(i)), np.int32)
        kernel.launch(a, out, parts, width, np.int32(shift), grid=11, block=64, backend="cpu")
        rows = (a + a[i % width] * a[i // width]).reshape(7, width)
        np.testing.assert_array_equal(out, rows[:, ::-1].ravel())
        np.testing.assert_array_equal(parts, divmod((i + shift).astype(np.int32), width))


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_small_strides_leave_what_lies_between(dtype, tier):
    steps = (-4, -1, 2, 3, 5)
    lines = (
        f"    out[{row}, {400 * (step < 0)} + {step} * i] = a[{400 * (step > 0)} - {step} * i]"
        for row, step in enumerate(steps)
    )
    kernel = kaio_nb.compile("\n".join(("def k(a, out):\n    i = global_idx.x", *lines)))
    a, out = np.arange(401).astype(dtype), np.full((len(steps), 401), 7, dtype)
    expected, i = out.copy(), np.arange(64)
    kernel.launch(a, out, grid=1, block=64, backend="cpu")
    for row, step in enumerate(steps):
        expected[row, 400 * (step < 0) + step * i] = a[400 * (step > 0) - step * i]
    np.testing.assert_array_equal(out, expected)


def test_the_lowest_block_faults_though_a_later_one_did_in_an_earlier_row():
    kernel = kaio_nb.compile("""
def pick(table, picks, out):
    out[global_idx.y, global_idx.x] = table[picks[global_idx.y, global_idx.x]]
""")
    picks, out = np.zeros((16, 64), np.int32), np.zeros((16, 64))
    picks[0, 50] = picks[9, 20] = picks[12, 17] = 5
    with pytest.raises(kaio_nb.KernelFault) as raised:
        kernel.launch(np.ones(5), picks, out, grid=4, block=(16, 16), backend="cpu")
    assert (raised.value.block, raised.value.thread) == ((1, 0, 0), (4, 9, 0))
    np.testing.assert_array_equal(out[:, :32], picks[:, :32] == 0)


@pytest.mark.parametrize("guard", ["t < n", "t <= n", "n == t", "n > t and t > 2", "t < 33"])
def test_a_phase_for_the_first_threads_only(guard):
    kernel = kaio_nb.compile(f"""
def first(out, n):
    t = thread_idx.x
    sync_threads()
    if {guard}:
        out[thread_idx.y, t] += 1
    sync_threads()
""")
    for n in (-5, 0, 32, 69, 2**40):
        out = np.zeros((2, 70), np.int32)
        kernel.launch(out, n, grid=1, block=(70, 2), backend="cpu")
        assert out.tolist() == [[eval(guard, {"t": t, "n": n}) for t in range(70)]] * 2


def test_lists_of_any_length_and_a_bad_index_in_one():
    kernel = kaio_nb.compile("""
def rows(starts, columns, x, out):
    row = global_idx.x
    if row < len(out):
        total = 0
        for k in range(starts[row], starts[row + 1]):
            total += x[columns[k]]
        out[row] = total
""")
    rng = np.random.default_rng(0)
    starts = np.cumsum([0, *rng.integers(1, 9, 1500)])
    columns, x, out = rng.integers(0, 50, starts[-1]), np.arange(50) ** 2, np.zeros(1500, int)
    kernel.launch(starts, columns, x, out, grid=2, block=1024, backend="cpu")
    np.testing.assert_array_equal(out, np.add.reduceat(x[columns], starts[:-1]))
    columns[starts[[1023, 1400]]] = 50
    with pytest.raises(kaio_nb.KernelFault) as raised:
        kernel.launch(starts, columns, x, out, grid=2, block=1024, backend="cpu")
    assert raised.value.thread == (1023, 0, 0)


@pytest.mark.parametrize("who", ["True", "i % 3 == 0"])
def test_float_atomics_round_after_every_term(who):
    """Ones are lost beside 2**24 in every order, but their sum would not be."""
    kernel = kaio_nb.compile(f"""
def add(totals, spread):
    i = global_idx.x
    if {who}:
        atomic_add(totals, block_idx.x // 300 % 2, 1.0)
        atomic_add(spread, i % 5, 1.0)
""")
    totals, spread, i = np.array([0, 2**24], np.float32), np.zeros(5), np.arange(1200 * 128)
    kernel.launch(totals, spread, grid=1200, block=128, backend="cpu")
    taking = i[np.broadcast_to(eval(who), i.shape)]
    assert totals.tolist() == [len(taking) / 2, 2**24]
    np.testing.assert_array_equal(spread, np.bincount(taking % 5))


def test_lanes_that_share_a_counter_get_places_of_their_own():
    kernel = kaio_nb.compile("""
def reserve(sizes, count, places, largest):
    i = global_idx.x
    if sizes[i]:
        places[i] = atomic_add(count, 0, sizes[i])
        atomic_max(largest, 0, places[i])
""")
    sizes = np.random.default_rng(0).integers(0, 40, 1 << 18, np.int32)
    count, largest, places = np.zeros(1, np.int32), np.zeros(1, np.int32), np.zeros_like(sizes)
    kernel.launch(sizes, count, places, largest, grid=len(sizes) // 128, block=128, backend="cpu")
    order = np.flatnonzero(sizes)[np.argsort(places[sizes > 0])]
    np.testing.assert_array_equal([*places[order], *count], np.cumsum([0, *sizes[order]]))
    assert largest == places.max()
