"""Structured arrays, and other ways to see the same memory."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kaio_nb
from kaio_nb import cuda, float32

FIELDS = [("tag", "u1"), ("mass", "f8"), ("at", "f4", 2), ("z", "c8"), ("in", [("n", "i2")])]
ALIGNED, PACKED = np.dtype(FIELDS, align=True), np.dtype(FIELDS)
POINT = np.dtype([("x", "f4"), ("n", "i4")])
TABLE = np.array([(0.5, 1), (1.5, 2)], POINT)


def move(p, one):
    i = cuda.grid(1)
    r = p[i]
    r.mass += one.mass * r["tag"]
    r.at[1] = p.at[i, 0] - 1
    p["z"][i] *= 1j
    p[i]["in"].n -= 3
    if i == 0:
        one.tag = 9


@pytest.mark.parametrize("dtype", [ALIGNED, PACKED], ids=["aligned", "packed"])
def test_fields_are_read_and_written_in_place(backend, dtype):
    whole, one = np.zeros(8, dtype), np.ones(1, dtype)
    whole["tag"], whole["mass"], whole["at"], whole["z"] = np.arange(8), 0.25, (2, 3), 1 + 2j
    want = whole.copy()
    part = want[::-2]
    part["mass"] += part["tag"]
    part["at"][:, 1], part["z"], part["in"]["n"] = 1, -2 + 1j, -3
    cuda.jit(move).launch(whole[::-2], one[0], grid=1, block=4, backend=backend)
    assert_array_equal(whole, want)
    assert one["tag"] == 9


@cuda.jit
def reverse(p):
    tile, own = cuda.shared.array(4, POINT), cuda.local.array(1, POINT)
    t = cuda.threadIdx.x
    own[0] = p[t]
    own[0].x += TABLE[t % 2].x
    tile[t] = own[0]
    cuda.syncthreads()
    p[t] = tile[3 - t]
    cuda.atomic.add(p.n, t, 10)


def test_records_in_shared_local_and_constant_memory(backend):
    p = np.array([(n, n) for n in range(4)], POINT)
    assert not reverse.check(p, grid=1, block=4).findings
    reverse.launch(p, grid=1, block=4, backend=backend)
    assert p.tolist() == [(4.5, 13), (2.5, 12), (2.5, 11), (0.5, 10)]


def test_the_checker_tells_fields_apart():
    @cuda.jit
    def shift(p, races):
        t = cuda.threadIdx.x
        p[t].n = p[1 - t].n if races else p[1 - t].x

    p = np.zeros(2, POINT)
    assert not shift.check(p, False, grid=1, block=2).findings
    (race,) = shift.check(p, True, grid=1, block=2).findings
    assert "p[0].n" in str(race) or "p[1].n" in str(race)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("p[0].weight = 1", "has no field `weight`"),
        ("p[0] = 1", "cannot store the number 1"),
        ("p[0].mass = p[1] + 1", "expected a number, and got a record"),
        ("atomic_add(p.mass, 0, 1)", "may be misaligned"),
        ("atomic_add(p, 0, 1)", "expected a number"),
    ],
)
def test_misuse_is_refused(refused, body, message):
    assert message in refused(body, p=np.zeros(2, PACKED)).message


def test_a_nested_array_is_read_before_it_is_overwritten(run):
    o = run("o[0].at = o[0].at[::-1]", o=np.array([((1, 2),)], [("at", "f4", 2)]))
    assert o["at"].tolist() == [[2, 1]]


@cuda.jit
def seen_anew(a, raw, o):
    tile = cuda.shared.array(0, np.uint8)[8:32].view(float32).reshape(-1, 3)
    tile.fill(2)
    np.multiply(a.reshape(2, 3), tile[0], tile)
    np.add(tile.ravel(), raw[1:].view(np.int16), out=o[:6])
    o[6], o[7], o[8] = a.T.strides[0], a.nbytes, a.flat[5]


def test_views_and_ufuncs(backend):
    a, raw, o = np.arange(6.0).reshape(3, 2), np.arange(13, dtype=np.uint8), np.zeros(9)
    seen_anew.launch(a, raw, o, grid=1, block=1, shared_bytes=32, backend=backend)
    # The first row is overwritten as it is used, so the second is multiplied by the new one.
    assert_array_equal(o, [*(raw[1:].view(np.int16) + np.array([0, 2, 4, 0, 8, 20])), 8, 48, 5])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a.T.reshape(6)", "not C-contiguous"),
        ("a.reshape(4, -1)", "cannot reshape a of 6 elements"),
        ("np.sin(a.T, a)", "cannot broadcast"),
    ],
)
def test_shapes_are_checked(run, body, message):
    with pytest.raises(kaio_nb.KernelFault, match=message):
        run(body, a=np.zeros((2, 3)))


def test_a_ufunc_wraps_in_the_type_of_its_inputs(run):
    a = np.uint8([200, 3])
    assert run("np.add(a, a, o)", a=a, o=np.zeros(2, int)).tolist() == [144, 6]
