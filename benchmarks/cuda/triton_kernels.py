"""Two of the kernels in Triton, whose compile times are measured."""

import triton
import triton.language as tl


@triton.jit
def saxpy(x, out, a, n):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    total = tl.load(out + i, i < n) + a * tl.load(x + i, i < n)
    tl.store(out + i, total, i < n)


@triton.jit
def matmul(a, b, out, m, n, depth):
    steps = tl.arange(0, 16)
    col, row = tl.program_id(0) * 16 + steps[None, :], tl.program_id(1) * 16 + steps[:, None]
    total = tl.zeros((16, 16), tl.float32)
    for start in range(0, depth, 16):
        across, down = start + steps[None, :], start + steps[:, None]
        a_tile = tl.load(a + row * depth + across, (row < m) & (across < depth), 0.0)
        b_tile = tl.load(b + down * n + col, (down < depth) & (col < n), 0.0)
        total = tl.dot(a_tile, b_tile, total, input_precision="ieee")
    tl.store(out + row * n + col, total, (row < m) & (col < n))
