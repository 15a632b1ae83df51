"""Pointers that arrays hold: tables of rows, structs and linked lists."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kaio_nb
from kaio_nb import address_of
from kaio_nb.api import load
from kaio_nb.frontends.protocol import Specialisation

SOURCE = """
struct Node { int key; Node *next; };
struct Matrix { int width; float *data; };
__global__ void link(Node *nodes, Node **head) {
    Node *own = nodes + threadIdx.x;
    own->next = (Node *)atomicExch((unsigned long long *)head, (unsigned long long)own);
}
__global__ void walk(const Node *first, int *y) {
    for (const Node *n = first; n; n = n->next) *y++ = n == first ? -n->key : n->key;
}
__global__ void total(Node **head, int *y) { for (Node *n = *head; n; n = n->next) *y += n->key; }
__global__ void gather(float **rows, float *a, float *y, int at) {
    y[threadIdx.x] = rows[threadIdx.x][at];
}
__global__ void scale(Matrix *m) { Matrix own = m[blockIdx.x]; own.data[threadIdx.x] *= own.width; }
__global__ void offsets(const char *text, const long long *at, char *y) { y[0] = text[at[0]]; }
__device__ int pool[4];
__device__ int *cursor;
__global__ void aim(int at) { cursor = pool + at; }
__global__ void bump(int *y) { y[0] = ++*cursor; }
__global__ void compare(int **held, int *a, long long *y) {
    y[0] = *held == a + 2, y[1] = *held - a, y[2] = *held < a + 3;
}
__global__ void relate(int *a, int *b, long long *y) { y[0] = a + 1 == b, y[1] = (size_t)a / 4; }
__global__ void span(const int *a, int n, int *y) {
    for (const int *p = a; p != a + n; p++) *y += *p + (size_t)p % 4;
}
"""
NODE = np.dtype([("key", "i4"), ("next", "u8")], align=True)


@cache
def kernels():
    return load(SOURCE, {})[1]


def run(name, *args, grid=1, block=1, **options):
    kernels()[name].launch(*args, grid=grid, block=block, **options)


def pointers(*arrays):
    return np.array([address_of(array) for array in arrays], "u8")


def test_a_list_that_the_host_linked(backend):
    nodes, y = np.zeros(4, NODE), np.zeros(4, "i4")
    nodes["key"] = 10, 20, 30, 40
    nodes["next"][[0, 3, 1]] = pointers(nodes[3:], nodes[1:], nodes[2:])
    run("walk", nodes, y, backend=backend)
    assert y.tolist() == [-10, 40, 20, 30]


@pytest.mark.parametrize("on_device", [False, True])
def test_a_list_that_one_kernel_links_and_another_follows(on_device, backend):
    for _ in range(2):  # other arrays of the same form, which a cached launch must not confuse
        nodes, head, y = np.zeros(40, NODE), np.zeros(1, "u8"), np.zeros(1, "i4")
        nodes["key"] = range(40)
        nodes = kaio_nb.to_device(nodes, backend) if on_device else nodes
        run("link", nodes, head, block=40, backend=backend)
        links = sorted([*np.asarray(nodes)["next"].tolist(), int(head[0])])
        assert links == [0, *range(address_of(nodes), address_of(nodes) + 640, 16)]
        run("total", head, y, pointees=nodes, backend=backend)
        assert y[0] == 780


def test_structs_with_pointers_are_written_through(backend):
    data = np.ones((2, 8), "f4")
    matrices = np.zeros(2, np.dtype([("width", "i4"), ("data", "u8")], align=True))
    matrices["width"], matrices["data"] = (3, 5), pointers(data[1], data[0])
    run("scale", matrices, pointees=data, grid=2, block=8, backend=backend)
    assert_array_equal(data, [[5] * 8, [3] * 8])


def test_a_pointer_keeps_to_its_own_array(backend):
    both, y = np.arange(8, dtype="f4"), np.zeros(2, "f4")
    a, b, elsewhere = both[:4], both[4:], np.zeros(9)
    run("gather", pointers(a, b), a, y, 3, pointees=b, block=2, backend=backend)
    assert y.tolist() == [3, 7]
    # b is a's end too.
    run("gather", pointers(a[2:], b), a, y, -1, pointees=b, block=2, backend=backend)
    assert y.tolist() == [1, 3]
    for rows, at, words in (
        (pointers(a), 5, r"a\[5\] is out of bounds"),
        (np.zeros(1, "u8"), 1, "null"),
        (pointers(elsewhere[4:]), 0, "none of the"),
        (pointers(a) + np.uint64(1), 0, "misaligned"),
    ):
        with pytest.raises(kaio_nb.KernelFault, match=words) as raised:
            run("gather", rows, a, y, at, pointees=b, backend=backend)
        assert raised.value.line == 13


def test_a_variable_points_into_another(backend):
    y, pool = np.zeros(1, "i4"), np.arange(4, dtype="i4")
    run("aim", 2, pool=pool, backend=backend)
    run("bump", y, pool=pool, backend=backend)
    assert (y[0], pool.tolist()) == (3, [0, 1, 3, 3])


def test_an_argument_has_its_real_address_wherever_that_shows(backend):
    a, y = np.zeros(4, "i4"), np.zeros(3, "i8")
    run("compare", pointers(a[2:]), a, y, backend=backend)
    assert y.tolist() == [1, 2, 1]
    run("relate", a, a[1:], y, backend=backend)
    assert y[:2].tolist() == [1, address_of(a) // 4]


def test_places_within_one_array_need_no_real_address():
    assert "address" not in kernels()["span"].emit("ir", np.zeros(4, "i4"), 4, np.zeros(1, "i4"))


def test_the_compilers_code_never_stores_an_address_of_its_own():
    types = kernels()["link"].argument_types({"nodes": np.zeros(1, NODE), "head": pointers()})
    assert kernels()["link"].specialise(Specialisation(types)).lowered.native is None


def test_a_loaded_offset_is_no_pointer():
    assert [p.name for p in kernels()["offsets"].parameters] == ["text", "at", "y"]
    assert "address" not in kernels()["offsets"].emit("ir", *(np.zeros(1, t) for t in "bqb"))


def test_checks_and_benchmarks_follow_pointers_into_their_copies():
    data = np.ones(8, "f4")
    matrices = np.zeros(2, np.dtype([("width", "i4"), ("data", "u8")], align=True))
    matrices["width"], matrices["data"] = 2, address_of(data)
    scale = kernels()["scale"]
    assert [f.kind for f in scale.check(matrices, pointees=data, grid=2, block=8).findings] == [
        "race"
    ]
    report = scale.check(matrices, pointees=data, grid=1, block=8)
    assert (report.findings, report.notes) == ([], [])
    scale.benchmark(matrices, pointees=data, grid=1, block=8, backend="cpu")
    assert_array_equal(data, 1)


def test_structs_within_a_struct_are_passed_by_their_members():
    kernel = kaio_nb.compile("""
    struct Twice { __device__ int operator()(int v) const { return 2 * v; } };
    struct View { int *data; int start; };
    struct Both { View from, to; Both *next; };
    template <class T> __global__ void k(Twice f, Both b, T add) {
        b.to.data[b.to.start] = f(b.from.data[b.from.start]) + add / 2 * 2 + !b.next;
    }""")
    x, y = np.arange(4, dtype="i4"), np.zeros(2, "i4")
    kernel.launch(x, 3, y, b_to_start=1, b_next=None, add=11.0, grid=1, block=1, backend="sim")
    assert y.tolist() == [0, 18]
