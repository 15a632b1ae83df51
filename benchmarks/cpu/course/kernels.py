"""The half of the course kernels that is in Python."""

import math

from kaio_nb import kernel
from kaio_nb.lang import (
    atomic_add,
    block_dim,
    block_idx,
    f32,
    global_idx,
    grid_dim,
    i32,
    shared,
    sync_threads,
    thread_idx,
    u8,
)


@kernel
def lookup(table: f32[:], codes: i32[:], out: f32[:]):
    i = global_idx.x
    if i < len(out):
        out[i] = table[codes[i]]


@kernel
def life(cells: u8[:, :], out: u8[:, :]):
    x, y = global_idx.x, global_idx.y
    h, w = cells.shape
    if y < h and x < w:
        around = 0
        for dy in range(-1, 2):
            for dx in range(-1, 2):
                if dy != 0 or dx != 0:
                    around += cells[(y + dy + h) % h, (x + dx + w) % w]
        out[y, x] = 1 if around == 3 or (around == 2 and cells[y, x] == 1) else 0


@kernel
def options(price: f32[:], years: f32[:], out: f32[:]):
    for i in range(global_idx.x, len(out), grid_dim.x * block_dim.x):
        spread = 0.3 * math.sqrt(years[i])
        d = (math.log(price[i] / 20.0) + 0.065 * years[i]) / spread
        held = 0.5 + 0.5 * math.erf(d * 0.70710678)
        paid = 0.5 + 0.5 * math.erf((d - spread) * 0.70710678)
        out[i] = price[i] * held - 20.0 * math.exp(-0.02 * years[i]) * paid


@kernel
def matvec(a: f32[:, :], x: f32[:], out: f32[:]):
    row = global_idx.x
    if row < a.shape[0]:
        total = 0.0
        for j in range(a.shape[1]):
            total += a[row, j] * x[j]
        out[row] = total


@kernel
def rotate_image(a: f32[:, :], out: f32[:, :], cos: f32, sin: f32):
    x, y = global_idx.x, global_idx.y
    h, w = a.shape
    if y < h and x < w:
        across, down = x - 0.5 * w, y - 0.5 * h
        u, v = cos * across - sin * down + 0.5 * w, sin * across + cos * down + 0.5 * h
        value = 0.0
        if 0 <= u < w - 1 and 0 <= v < h - 1:
            left, top = int(u), int(v)
            s, t = u - left, v - top
            upper = (1 - s) * a[top, left] + s * a[top, left + 1]
            lower = (1 - s) * a[top + 1, left] + s * a[top + 1, left + 1]
            value = (1 - t) * upper + t * lower
        out[y, x] = value


@kernel
def dot_product(x: f32[:], y: f32[:], out: f32[:]):
    parts = shared(256, f32)
    t = thread_idx.x
    i = block_idx.x * block_dim.x + t
    total = 0.0
    while i < len(x):
        total += x[i] * y[i]
        i += grid_dim.x * block_dim.x
    parts[t] = total
    sync_threads()
    step = block_dim.x // 2
    while step > 0:
        if t < step:
            parts[t] += parts[t + step]
        sync_threads()
        step //= 2
    if t == 0:
        atomic_add(out, 0, parts[0])
