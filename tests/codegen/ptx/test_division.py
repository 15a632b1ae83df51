"""Division by a constant, which is written as a multiplication, agrees with numpy's."""

import numpy as np
import pytest

import kaio_nb
from kaio_nb import ir


@pytest.mark.parametrize("name", ["i32", "u32", "i64", "u64"])
def test_quotients_and_remainders_over_the_whole_range(assemble, name):
    type = ir.SCALARS[name]
    divisors = [2, 3, 5, 6, 7, 14, 64, 641, 1000, 48271, type.max // 3, type.max // 2 + 2, type.max]
    tops = [type.max - type.max % d + step for d in divisors for step in (-1, 0)]
    edges = [type.min, type.min + 1, 0, 1, type.max, *tops, *(-t * type.is_signed for t in tops)]
    spread = np.random.default_rng(0).integers(type.min, type.max, 500, type.numpy)
    x = np.concatenate([np.array(edges, type.numpy), spread])
    source = f"def k(x: {name}[:], o: {name}[:, :, :]):\n    t = thread_idx.x\n" + "".join(
        f"    o[{n}, 0, t], o[{n}, 1, t] = x[t] // {d}, x[t] % {d}\n"
        for n, d in enumerate(divisors)
    )
    ptx = kaio_nb.compile(source).listing(checked=False).text
    assert " div." not in ptx and " rem." not in ptx
    assemble(ptx)
    out = np.zeros((len(divisors), 2, len(x)), type.numpy)
    kaio_nb.compile(ptx).launch(x, out, grid=1, block=len(x), backend="sim")
    np.testing.assert_array_equal(out, [np.divmod(x, type.numpy.type(d)) for d in divisors])
