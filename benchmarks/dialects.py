"""A vectorised kernel in CubeCL beside ours in Python: `python -m benchmarks.dialects [BACKEND]`.

All run with bounds checks, on the same memory and in turns. A figure is the median of 33 launches,
and each result is checked against numpy first.
"""

from __future__ import annotations

import sys

import numpy as np

import kaio_nb
from kaio_nb import backends
from kaio_nb.backends.protocol import Launch
from kaio_nb.runtime.call import plan

_ROUNDS, _REPEATS, _BLOCK = 3, 11, 256
_PYTHON = """
def axpy(x: f32[:], y: f32[:], out: f32[:], a: f32):
    i = 4 * global_idx.x
    if i < len(out):
        u, v = load_vector(x, i), load_vector(y, i)
        store_vector(out, i, (a * u[0] + v[0], a * u[1] + v[1], a * u[2] + v[2], a * u[3] + v[3]))
"""
_CUBECL = """
#[cube(launch)]
fn axpy<F: Float, N: Size>(x: &[Vector<F, N>], y: &[Vector<F, N>], out: &mut [Vector<F, N>], a: F) {
    if ABSOLUTE_POS < out.len() {
        out[ABSOLUTE_POS] = Vector::new(a) * x[ABSOLUTE_POS] + y[ABSOLUTE_POS];
    }
}
"""
_KERNELS = {"Python": (_PYTHON, 4), "CubeCL, N=4": (_CUBECL, 4), "CubeCL, N=1": (_CUBECL, 1)}


def _seconds(name: str, length: int) -> list[float]:
    backend = backends.get(name)
    x, y = np.random.default_rng(0).integers(0, 99, (2, length)).astype(np.float32)
    arrays = {key: kaio_nb.to_device(v, name) for key, v in (("x", x), ("y", y), ("out", 0 * x))}
    runs = []
    for who, (source, lanes) in _KERNELS.items():
        kernel = kaio_nb.compile(source, constants={"N": lanes})
        call = plan(kernel, {**arrays, "a": 2.0}, length // lanes // _BLOCK, _BLOCK, name)
        values = call.binding.values(call.binding.placement.send())
        runs.append((call.load().program, Launch(call.grid, call.block, 0, values)))
        arrays["out"][...] = 0
        call.run()
        if not np.array_equal(arrays["out"].numpy(), 2 * x + y):
            raise SystemExit(f"{who} differs from numpy")
    rounds = [[backend.time(*run, _REPEATS) for run in runs] for _ in range(_ROUNDS)]
    return [float(seconds) for seconds in np.median(rounds, axis=(0, 2))]


def main(name: str = "cuda") -> None:
    if not (found := backends.describe(name)).available:
        print(f"the dialects are not measured: {found.reason}")
        return
    print(f"{found.device}\n{'axpy, us':<12}" + "".join(f"{who:>14}" for who in _KERNELS))
    for power in (20, 26) if name == "cuda" else (20,):
        times = _seconds(name, 1 << power)
        print(f"{f'2^{power} f32':<12}" + "".join(f"{1e6 * t:>14.1f}" for t in times))


if __name__ == "__main__":
    main(*sys.argv[1:])
