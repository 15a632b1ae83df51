"""`numba.njit` parallel loops, written as for a CPU and not as the GPU kernels are.

Inner loops run along memory, arithmetic stays in f32, and `fastmath` lets sums be vectorised. There
are no bounds checks.
"""

from __future__ import annotations

import numba
import numpy as np
from numba import float32, prange

from benchmarks.cases import Case
from benchmarks.cpu.peers import Runnable

_TILE = 32
_SEGMENT = 256
_PIECES = 64


def create(one_core: bool) -> NumbaLoops:
    if one_core:
        numba.set_num_threads(1)
    return NumbaLoops()


class NumbaLoops:
    name = f"numba {numba.__version__}"

    def build(self, case: Case) -> Runnable | None:
        if case.name not in globals():
            return None
        loops = numba.njit(globals()[case.name], parallel=True, fastmath=True, error_model="numpy")
        arguments = {
            name: value.copy() if isinstance(value, np.ndarray) else _narrow(value)
            for name, value in case.arguments.items()
        }
        return Runnable(lambda: loops(*arguments.values()), lambda: arguments["out"])


def _narrow(value: float) -> np.generic:
    return np.int32(value) if isinstance(value, int) else np.float32(value)


def saxpy(x, out, a):
    for i in prange(len(x)):
        out[i] += a * x[i]


def transpose(a, out):
    h, w = a.shape
    for band in prange(-(-w // _TILE)):
        left = band * _TILE
        for top in range(0, h, _TILE):
            for x in range(left, min(left + _TILE, w)):
                for y in range(top, min(top + _TILE, h)):
                    out[x, y] = a[y, x]


def stencil(a, out):
    for y in prange(a.shape[0] - 2):
        for x in range(a.shape[1] - 2):
            around = a[y, x + 1] + a[y + 2, x + 1] + a[y + 1, x] + a[y + 1, x + 2]
            out[y + 1, x + 1] = float32(0.25) * around


def blur(a, out):
    h, w = a.shape
    for y in prange(h):
        for x in range(w):
            total = float32(0)
            for dy in range(-2, 3):
                for dx in range(-2, 3):
                    total += a[min(max(y + dy, 0), h - 1), min(max(x + dx, 0), w - 1)]
            out[y, x] = total / float32(25)


def reduction(x, out):
    total = float32(0)
    for i in prange(len(x)):
        total += x[i]
    out[0] += total


def scan(x, out):
    for segment in prange(-(-len(x) // _SEGMENT)):
        start = segment * _SEGMENT
        terms, sums, total = x[start : start + _SEGMENT], out[start : start + _SEGMENT], 0
        for i in range(len(terms)):
            total += terms[i]
            sums[i] = total


def histogram(x, out):
    counts, size = np.zeros((_PIECES, len(out)), np.int32), -(-len(x) // _PIECES)
    for piece in prange(_PIECES):
        for value in x[piece * size : (piece + 1) * size]:
            counts[piece, value] += 1
    for piece in range(_PIECES):
        for value in range(len(out)):
            out[value] += counts[piece, value]


def softmax(a, out):
    for row in prange(len(a)):
        top, total = a[row, 0], float32(0)
        for j in range(a.shape[1]):
            top = max(top, a[row, j])
        for j in range(a.shape[1]):
            out[row, j] = np.exp(a[row, j] - top)
            total += out[row, j]
        for j in range(a.shape[1]):
            out[row, j] /= total


def matmul(a, b, out):
    for row in prange(len(a)):
        for col in range(b.shape[1]):
            out[row, col] = 0
        for k in range(len(b)):
            factor = a[row, k]
            for col in range(b.shape[1]):
                out[row, col] += factor * b[k, col]


def mandelbrot(out, step, limit):
    for y in prange(out.shape[0]):
        for x in range(out.shape[1]):
            cr, ci = float32(x) * step - float32(2), float32(y) * step - float32(1.5)
            zr, zi, n = float32(0), float32(0), 0
            while n < limit and zr * zr + zi * zi < float32(4):
                zr, zi = zr * zr - zi * zi + cr, float32(2) * zr * zi + ci
                n += 1
            out[y, x] = n


def nbody(p, out):
    columns = p.T.copy()
    for i in prange(len(p)):
        x, y, z = p[i, 0], p[i, 1], p[i, 2]
        ax = ay = az = float32(0)
        for j in range(len(p)):
            dx, dy, dz = columns[0, j] - x, columns[1, j] - y, columns[2, j] - z
            r = float32(1) / np.sqrt(dx * dx + dy * dy + dz * dz + float32(0.01))
            pull = columns[3, j] * r * r * r
            ax += dx * pull
            ay += dy * pull
            az += dz * pull
        out[i, 0], out[i, 1], out[i, 2] = ax, ay, az


def gather(table, picks, out):
    for i in prange(len(out)):
        total = float32(0)
        for j in range(len(picks)):
            total += table[picks[j, i]]
        out[i] = total
