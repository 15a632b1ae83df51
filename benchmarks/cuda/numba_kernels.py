"""The kernels of kernels.py for numba-cuda, with float32 constants so that none computes in f64."""

import math

from numba import cuda, float32, int32
from numba.cuda import libdevice

ALL = 0xFFFFFFFF


@cuda.jit
def saxpy(x, out, a):
    i = cuda.grid(1)
    if i < len(x):
        out[i] += a * x[i]


@cuda.jit
def transpose(a, out):
    tile = cuda.shared.array((32, 33), float32)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    left, top = cuda.blockIdx.x * 32, cuda.blockIdx.y * 32
    for k in range(0, 32, 8):
        if top + ty + k < a.shape[0] and left + tx < a.shape[1]:
            tile[ty + k, tx] = a[top + ty + k, left + tx]
    cuda.syncthreads()
    for k in range(0, 32, 8):
        if left + ty + k < a.shape[1] and top + tx < a.shape[0]:
            out[left + ty + k, top + tx] = tile[tx, ty + k]


@cuda.jit
def stencil(a, out):
    x, y = cuda.grid(2)
    if 0 < y < a.shape[0] - 1 and 0 < x < a.shape[1] - 1:
        out[y, x] = float32(0.25) * (a[y - 1, x] + a[y + 1, x] + a[y, x - 1] + a[y, x + 1])


@cuda.jit
def blur(a, out):
    x, y = cuda.grid(2)
    h, w = a.shape
    if y < h and x < w:
        total = float32(0)
        for dy in range(-2, 3):
            for dx in range(-2, 3):
                total += a[min(max(y + dy, 0), h - 1), min(max(x + dx, 0), w - 1)]
        out[y, x] = total / float32(25)


@cuda.jit
def reduction(x, out):
    total = float32(0)
    for i in range(cuda.grid(1), len(x), cuda.gridsize(1)):
        total += x[i]
    for distance in (16, 8, 4, 2, 1):
        total += cuda.shfl_down_sync(ALL, total, distance)
    if cuda.laneid == 0:
        cuda.atomic.add(out, 0, total)


@cuda.jit
def scan(x, out):
    sums = cuda.shared.array(8, int32)
    i, lane, warp = cuda.grid(1), cuda.laneid, cuda.threadIdx.x >> 5
    total = x[i] if i < len(x) else int32(0)
    for distance in (1, 2, 4, 8, 16):
        below = cuda.shfl_up_sync(ALL, total, distance)
        if lane >= distance:
            total = int32(total + below)
    if lane == 31:
        sums[warp] = total
    cuda.syncthreads()
    for earlier in range(8):
        if earlier < warp:
            total = int32(total + sums[earlier])
    if i < len(x):
        out[i] = total


@cuda.jit
def histogram(x, out):
    bins = cuda.shared.array(256, int32)
    bins[cuda.threadIdx.x] = 0
    cuda.syncthreads()
    for i in range(cuda.grid(1), len(x), cuda.gridsize(1)):
        cuda.atomic.add(bins, x[i], 1)
    cuda.syncthreads()
    cuda.atomic.add(out, cuda.threadIdx.x, bins[cuda.threadIdx.x])


@cuda.jit
def softmax(a, out):
    tops, totals = cuda.shared.array(8, float32), cuda.shared.array(8, float32)
    row, width, tx = cuda.blockIdx.x, a.shape[1], cuda.threadIdx.x
    top, total = float32(-math.inf), float32(0)
    for j in range(tx, width, 256):
        top = max(top, a[row, j])
    for distance in (16, 8, 4, 2, 1):
        top = max(top, cuda.shfl_xor_sync(ALL, top, distance))
    tops[tx >> 5] = top
    cuda.syncthreads()
    for warp in range(8):
        top = max(top, tops[warp])
    for j in range(tx, width, 256):
        total += math.exp(a[row, j] - top)
    for distance in (16, 8, 4, 2, 1):
        total += cuda.shfl_xor_sync(ALL, total, distance)
    totals[tx >> 5] = total
    cuda.syncthreads()
    total = float32(0)
    for warp in range(8):
        total += totals[warp]
    for j in range(tx, width, 256):
        out[row, j] = math.exp(a[row, j] - top) / total


@cuda.jit
def matmul(a, b, out):
    a_tile, b_tile = cuda.shared.array((16, 16), float32), cuda.shared.array((16, 16), float32)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    col, row = cuda.grid(2)
    m, depth = a.shape
    n = b.shape[1]
    total = float32(0.0)
    for start in range(0, depth, 16):
        a_tile[ty, tx] = a[row, start + tx] if row < m and start + tx < depth else float32(0)
        b_tile[ty, tx] = b[start + ty, col] if start + ty < depth and col < n else float32(0)
        cuda.syncthreads()
        for k in range(16):
            total += a_tile[ty, k] * b_tile[k, tx]
        cuda.syncthreads()
    if row < m and col < n:
        out[row, col] = total


@cuda.jit
def mandelbrot(out, step, limit):
    x, y = cuda.grid(2)
    if y < out.shape[0] and x < out.shape[1]:
        cr, ci = float32(x) * step - float32(2), float32(y) * step - float32(1.5)
        zr, zi, n = float32(0), float32(0), int32(0)
        while n < limit and zr * zr + zi * zi < float32(4):
            zr, zi = zr * zr - zi * zi + cr, float32(2) * zr * zi + ci
            n = int32(n + 1)
        out[y, x] = n


@cuda.jit
def nbody(p, out):
    i = cuda.grid(1)
    if i < len(p):
        x, y, z = p[i, 0], p[i, 1], p[i, 2]
        ax, ay, az = float32(0), float32(0), float32(0)
        for j in range(len(p)):
            dx, dy, dz = p[j, 0] - x, p[j, 1] - y, p[j, 2] - z
            r = libdevice.rsqrtf(dx * dx + dy * dy + dz * dz + float32(0.01))
            pull = p[j, 3] * r * r * r
            ax += dx * pull
            ay += dy * pull
            az += dz * pull
        out[i, 0], out[i, 1], out[i, 2] = ax, ay, az


@cuda.jit
def gather(table, picks, out):
    i = cuda.grid(1)
    if i < len(out):
        total = float32(0)
        for j in range(len(picks)):
            total += table[picks[j, i]]
        out[i] = total
