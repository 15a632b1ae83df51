"""A tuple argument keeps its nesting and its field names, also when a launch is repeated."""

from collections import namedtuple

import numpy as np
import pytest

import kaio_nb

XY, YX = namedtuple("P", "x y"), namedtuple("P", "y x")
Body = namedtuple("Body", "at mass spin")


def test_fields_go_by_name_in_every_launch(backend):
    kernel = kaio_nb.compile("def k(o, p):\n    o[0] = 10 * p.x + p.y")
    o = kaio_nb.to_device(np.zeros(1, "f4"), backend)
    for p in (XY(1, 2), XY(1, 2), YX(1, 2), XY(3, 2), XY(1.5, 2), YX(1, 2), XY(np.int8(4), True)):
        kernel.launch(o, p, grid=1, block=1, backend=backend)
        assert o[0] == 10 * p.x + p.y
    with pytest.raises(kaio_nb.CompileError):
        kernel.launch(o, (1, 2), grid=1, block=1, backend=backend)


def test_nested_tuples_and_complex_items(backend):
    kernel = kaio_nb.compile("""
def k(o, bodies):
    for n in unroll(range(len(bodies))):
        at, mass, spin = bodies[n]
        o[n] = at.x * mass + bodies[n].at[1] + spin.imag
""")
    bodies, o = (Body(XY(1, 2), 3.0, 4j), Body(YX(5, 6), 7, 8j)), np.zeros(2, "f4")
    kernel.launch(o, bodies, grid=1, block=1, backend=backend)
    assert o.tolist() == [b.at.x * b.mass + b.at[1] + b.spin.imag for b in bodies]


def test_what_is_not_a_few_numbers_is_refused():
    kernel, deep = kaio_nb.compile("def k(p):\n    pass"), ()
    for _ in range(2000):
        deep = (deep,)
    for p in (XY("a", 1), ((1,) * 40,) * 2, deep):
        with pytest.raises(kaio_nb.LaunchError, match="up to 64 numbers"):
            kernel.launch(p, grid=1, block=1, backend="sim")
