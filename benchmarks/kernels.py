"""The kernels that are timed. Each peer has the same algorithms in its own language."""

import math

from kaio_nb import kernel
from kaio_nb.lang import (
    atomic_add,
    block_dim,
    block_idx,
    block_reduce_max,
    block_reduce_sum,
    block_scan_sum,
    f32,
    global_idx,
    grid_dim,
    i32,
    lane_id,
    rsqrt,
    shared,
    shfl_down,
    sync_threads,
    thread_idx,
)


@kernel
def saxpy(x: f32[:], out: f32[:], a: f32):
    i = global_idx.x
    if i < len(x):
        out[i] += a * x[i]


@kernel
def transpose(a: f32[:, :], out: f32[:, :]):
    tile = shared((32, 33), f32)
    tx, ty = thread_idx.x, thread_idx.y
    left, top = block_idx.x * 32, block_idx.y * 32
    for k in range(0, 32, 8):
        if top + ty + k < a.shape[0] and left + tx < a.shape[1]:
            tile[ty + k, tx] = a[top + ty + k, left + tx]
    sync_threads()
    for k in range(0, 32, 8):
        if left + ty + k < a.shape[1] and top + tx < a.shape[0]:
            out[left + ty + k, top + tx] = tile[tx, ty + k]


@kernel
def stencil(a: f32[:, :], out: f32[:, :]):
    x, y = global_idx.x, global_idx.y
    if 0 < y < a.shape[0] - 1 and 0 < x < a.shape[1] - 1:
        out[y, x] = 0.25 * (a[y - 1, x] + a[y + 1, x] + a[y, x - 1] + a[y, x + 1])


@kernel
def blur(a: f32[:, :], out: f32[:, :]):
    x, y = global_idx.x, global_idx.y
    h, w = a.shape
    if y < h and x < w:
        total = 0.0
        for dy in range(-2, 3):
            for dx in range(-2, 3):
                total += a[min(max(y + dy, 0), h - 1), min(max(x + dx, 0), w - 1)]
        out[y, x] = total / 25


@kernel
def reduction(x: f32[:], out: f32[:]):
    total = 0.0
    for i in range(global_idx.x, len(x), grid_dim.x * block_dim.x):
        total += x[i]
    for distance in (16, 8, 4, 2, 1):
        total += shfl_down(total, distance)
    if lane_id == 0:
        atomic_add(out, 0, total)


@kernel
def scan(x: i32[:], out: i32[:]):
    i = global_idx.x
    total = block_scan_sum(x[i] if i < len(x) else 0)
    if i < len(x):
        out[i] = total


@kernel
def histogram(x: i32[:], out: i32[:]):
    bins = shared(256, i32)
    bins[thread_idx.x] = 0
    sync_threads()
    for i in range(global_idx.x, len(x), grid_dim.x * block_dim.x):
        atomic_add(bins, x[i], 1)
    sync_threads()
    atomic_add(out, thread_idx.x, bins[thread_idx.x])


@kernel
def softmax(a: f32[:, :], out: f32[:, :]):
    row, width = block_idx.x, a.shape[1]
    top = -math.inf
    for j in range(thread_idx.x, width, block_dim.x):
        top = max(top, a[row, j])
    top = block_reduce_max(top)
    total = 0.0
    for j in range(thread_idx.x, width, block_dim.x):
        total += math.exp(a[row, j] - top)
    total = block_reduce_sum(total)
    for j in range(thread_idx.x, width, block_dim.x):
        out[row, j] = math.exp(a[row, j] - top) / total


@kernel
def matmul(a: f32[:, :], b: f32[:, :], out: f32[:, :]):
    a_tile, b_tile = shared((16, 16), f32), shared((16, 16), f32)
    tx, ty = thread_idx.x, thread_idx.y
    col, row = global_idx.x, global_idx.y
    m, depth = a.shape
    n = b.shape[1]
    total = 0.0
    for start in range(0, depth, 16):
        a_tile[ty, tx] = a[row, start + tx] if row < m and start + tx < depth else 0.0
        b_tile[ty, tx] = b[start + ty, col] if start + ty < depth and col < n else 0.0
        sync_threads()
        for k in range(16):
            total += a_tile[ty, k] * b_tile[k, tx]
        sync_threads()
    if row < m and col < n:
        out[row, col] = total


@kernel
def mandelbrot(out: i32[:, :], step: f32, limit: i32):
    x, y = global_idx.x, global_idx.y
    if y < out.shape[0] and x < out.shape[1]:
        cr, ci = x * step - 2.0, y * step - 1.5
        zr, zi, n = 0.0, 0.0, 0
        while n < limit and zr * zr + zi * zi < 4.0:
            zr, zi = zr * zr - zi * zi + cr, 2.0 * zr * zi + ci
            n += 1
        out[y, x] = n


@kernel
def nbody(p: f32[:, :], out: f32[:, :]):
    i = global_idx.x
    if i < len(p):
        x, y, z = p[i, 0], p[i, 1], p[i, 2]
        ax, ay, az = 0.0, 0.0, 0.0
        for j in range(len(p)):
            dx, dy, dz = p[j, 0] - x, p[j, 1] - y, p[j, 2] - z
            r = rsqrt(dx * dx + dy * dy + dz * dz + 0.01)
            pull = p[j, 3] * r * r * r
            ax += dx * pull
            ay += dy * pull
            az += dz * pull
        out[i, 0], out[i, 1], out[i, 2] = ax, ay, az


@kernel
def gather(table: f32[:], picks: i32[:, :], out: f32[:]):
    """Its indices are data, so their checks cannot be proved away."""
    i = global_idx.x
    if i < len(out):
        total = 0.0
        for j in range(len(picks)):
            total += table[picks[j, i]]
        out[i] = total
