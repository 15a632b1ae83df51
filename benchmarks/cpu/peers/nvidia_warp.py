"""NVIDIA Warp on its CPU device, which runs on one thread, with no bounds checks and no adjoints.

Where our threads work together through shared memory, one of Warp's does a whole row or segment,
which is its quickest form on a CPU.
"""

import itertools
import os

import numpy as np
import warp as wp

from benchmarks.cases import Case
from benchmarks.cpu.peers import Runnable

SEGMENT = wp.constant(256)
TILE = wp.constant(32)
SMALL_TILE = wp.constant(16)

Floats, Ints = wp.array(dtype=float), wp.array(dtype=int)
FloatRows, IntRows = wp.array2d(dtype=float), wp.array2d(dtype=int)


def create(one_core: bool) -> "Warp":
    wp.config.log_level = wp.LOG_WARNING
    wp.config.cache_kernels = wp.config.enable_backward = False
    wp.config.kernel_cache_dir = os.path.join(os.environ["KAIO_CACHE_DIR"], "warp")
    wp.init()
    return Warp()


class Warp:
    name = f"Warp {wp.__version__}"

    def __init__(self) -> None:
        self._builds = itertools.count()

    def build(self, case: Case) -> Runnable | None:
        if case.name not in globals():
            return None
        module = wp.get_module(f"{case.name}_{next(self._builds)}")
        kernel = wp.kernel(globals()[case.name], module=module)
        arguments = {
            name: wp.array(value, device="cpu") if isinstance(value, np.ndarray) else value
            for name, value in case.arguments.items()
        }
        launch = wp.launch(
            kernel, _threads(case), list(arguments.values()), device="cpu", record_cmd=True
        )
        return Runnable(launch.launch, arguments["out"].numpy)


def _threads(case: Case) -> int | tuple[int, ...]:
    out = case.arguments["out"]
    if case.name in ("reduction", "scan", "histogram"):
        return -(-case.sizes[0] // SEGMENT)
    if case.name in ("transpose", "matmul"):
        return case.grid
    return out.shape if case.name in ("stencil", "blur", "mandelbrot") else len(out)


def saxpy(x: Floats, out: Floats, a: float):
    i = wp.tid()
    out[i] = out[i] + a * x[i]


def transpose(a: FloatRows, out: FloatRows):
    across, down = wp.tid()
    for x in range(across * TILE, wp.min((across + 1) * TILE, a.shape[1])):
        for y in range(down * TILE, wp.min((down + 1) * TILE, a.shape[0])):
            out[x, y] = a[y, x]


def stencil(a: FloatRows, out: FloatRows):
    y, x = wp.tid()
    if y > 0 and y < a.shape[0] - 1 and x > 0 and x < a.shape[1] - 1:
        out[y, x] = 0.25 * (a[y - 1, x] + a[y + 1, x] + a[y, x - 1] + a[y, x + 1])


def blur(a: FloatRows, out: FloatRows):
    y, x = wp.tid()
    total = wp.float32(0.0)
    for dy in range(-2, 3):
        for dx in range(-2, 3):
            total += a[wp.clamp(y + dy, 0, a.shape[0] - 1), wp.clamp(x + dx, 0, a.shape[1] - 1)]
    out[y, x] = total / 25.0


def reduction(x: Floats, out: Floats):
    start = wp.tid() * SEGMENT
    total = wp.float32(0.0)
    for i in range(start, wp.min(start + SEGMENT, x.shape[0])):
        total += x[i]
    wp.atomic_add(out, 0, total)


def scan(x: Ints, out: Ints):
    start = wp.tid() * SEGMENT
    total = wp.int32(0)
    for i in range(start, wp.min(start + SEGMENT, x.shape[0])):
        total += x[i]
        out[i] = total


def histogram(x: Ints, out: Ints):
    start = wp.tid() * SEGMENT
    for i in range(start, wp.min(start + SEGMENT, x.shape[0])):
        wp.atomic_add(out, x[i], 1)


def softmax(a: FloatRows, out: FloatRows):
    row = wp.tid()
    top, total = wp.float32(a[row, 0]), wp.float32(0.0)
    for j in range(a.shape[1]):
        top = wp.max(top, a[row, j])
    for j in range(a.shape[1]):
        share = wp.exp(a[row, j] - top)
        out[row, j] = share
        total += share
    for j in range(a.shape[1]):
        out[row, j] = out[row, j] / total


def matmul(a: FloatRows, b: FloatRows, out: FloatRows):
    down, across = wp.tid()
    total = wp.tile_zeros(shape=(SMALL_TILE, SMALL_TILE), dtype=float)
    for start in range(0, b.shape[0], SMALL_TILE):
        left = wp.tile_load(a, shape=(SMALL_TILE, SMALL_TILE), offset=(down * SMALL_TILE, start))
        right = wp.tile_load(b, shape=(SMALL_TILE, SMALL_TILE), offset=(start, across * SMALL_TILE))
        wp.tile_matmul(left, right, total)
    wp.tile_store(out, total, offset=(down * SMALL_TILE, across * SMALL_TILE))


def mandelbrot(out: IntRows, step: float, limit: int):
    y, x = wp.tid()
    cr, ci = float(x) * step - 2.0, float(y) * step - 1.5
    zr, zi, n = wp.float32(0.0), wp.float32(0.0), wp.int32(0)
    while n < limit and zr * zr + zi * zi < 4.0:
        real = zr * zr - zi * zi + cr
        zi = 2.0 * zr * zi + ci
        zr = real
        n += 1
    out[y, x] = n


def nbody(p: FloatRows, out: FloatRows):
    i = wp.tid()
    own, total = wp.vec3(p[i, 0], p[i, 1], p[i, 2]), wp.vec3()
    for j in range(p.shape[0]):
        gap = wp.vec3(p[j, 0], p[j, 1], p[j, 2]) - own
        r = 1.0 / wp.sqrt(wp.dot(gap, gap) + 0.01)
        total += gap * (p[j, 3] * r * r * r)
    for axis in range(3):
        out[i, axis] = total[axis]


def gather(table: Floats, picks: IntRows, out: Floats):
    i = wp.tid()
    total = wp.float32(0.0)
    for j in range(picks.shape[0]):
        total += table[picks[j, i]]
    out[i] = total
