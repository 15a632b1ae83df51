"""Fragments, tiles and inline PTX. Small whole numbers make every product exact."""

import os

import ml_dtypes
import numpy as np

from tests.conformance.case import Case, Fault


def small(shape, dtype, seed=0):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def padded(array, row, col, rows, cols):
    """`array[row:, col:]`, cut or filled with zeros to a shape."""
    wide = np.pad(array.astype(np.float64), 200)
    return wide[200 + row :, 200 + col :][:rows, :cols]


def product_of(dtype, total, depth, name):
    def arguments():
        a, b = small((13, depth - 1), dtype, 1), small((depth - 1, 7), dtype, 2)
        if dtype is np.float32:  # 1 + 2**-11 is a tie that tf32 rounds up, and 2**-12 is dropped
            a[0], b[:2, 0] = 0, 1
            a[0, :2] = 1 + 2**-11, 1 + 2**-12
        return {"a": a, "b": b, "out": np.full((14, 9), 77, total)}

    def expected(a, b, out):
        if dtype is np.float32:
            a[0, :2] = 1 + 2**-10, 1
        sums = a.astype(np.float64) @ b.astype(np.float64) + np.arange(13)[:, None] - np.arange(7)
        out[1:, 2:] = sums
        return {"out": out}

    source = f"""
    def k(a, b, out):
        left = fragment((16, {depth}), a.dtype)
        right = fragment(({depth}, 8), b.dtype, order="F")
        sums = fragment((16, 8), out.dtype)
        for i in range(sums.shape[0]):
            for j in range(sums.shape[1]):
                row, col = fragment_position(sums, i, j)
                sums[i, j] = row - col
        load_fragment(left, a, 0, 0)
        load_fragment(right, b, 0, 0)
        mma(sums, left, right)
        store_fragment(sums, out, 1, 2)
    """
    return Case(f"product-of-{name}", source, arguments, expected)


def tiles_of(rows, depth, columns):
    """Every use of a tile, for a block with a warp for each 16 rows."""

    def arguments():
        # The rows of `a` are aligned for the fast copies, and those of `b` are not.
        a = small((2, rows - 5, depth + 8), np.float16, 3)
        b = small((columns - 3, depth - 3), np.float16, 4)
        out, corner = np.zeros((rows, columns), np.float16), np.zeros(2 * rows, np.float16)
        return {"a": a, "b": b, "out": out, "corner": corner}

    def expected(a, b, out, corner):
        left, right = padded(a[1], -3, 16, rows, depth), padded(b, 0, -2, columns, depth)
        corner[:] = left[np.arange(2 * rows) // 2, np.arange(2 * rows) % depth]
        return {"out": (2 * left @ right.T).astype(out.dtype), "corner": corner}

    source = f"""
    def k(a, b, out, corner):
        a_tile = shared_tile(({rows}, {depth}), f16)
        b_tiles = shared_tile((2, {columns}, {depth}), f16)
        copy_async(a_tile, a[1], -3, 16)
        copy_async(b_tiles[1], b, 0, -2)
        copy_wait(1)
        corner[thread_idx.x] = a_tile[thread_idx.x // 2, thread_idx.x % {depth}]
        top = thread_idx.x // 32 * 16
        left, sums = fragment((16, {depth}), f16), fragment((16, {columns}), f32)
        load_fragment(left, a_tile, top, 0)
        copy_wait()
        mma_async(sums, a_tile, b_tiles[1].T)
        mma_async(sums, left, b_tiles[1].T)
        mma_wait()
        store_fragment(sums, out, top, 0)
    """
    return Case("tiles", source, arguments, expected, block=2 * rows)


def inline_arguments():
    x = np.random.default_rng(5).integers(0, 2**32, 32, dtype=np.uint32)
    return {"x": x, "y": small(32, np.float32), "out": np.zeros((3, 32), np.uint32)}


def inline_results(x, y, out):
    wide = x.astype(np.uint64) * np.arange(32, dtype=np.uint64)
    out[:] = x.byteswap(), wide % 2**32, wide >> 32
    return {"out": out, "y": np.where(y < 0, y * 3, y)}


PRODUCTS = [
    product_of(np.float16, np.float32, 16, "f16"),
    product_of(ml_dtypes.bfloat16, np.float32, 16, "bf16"),
    product_of(np.float32, np.float32, 8, "tf32"),
    product_of(np.int8, np.int32, 32, "i8"),
    product_of(np.float64, np.float64, 8, "f64"),
]
# Products are slow to compile, so every route takes one, and the rest have tests of their own.
CASES = [
    *PRODUCTS[: None if os.environ.get("KAIO_TEST_ALL") else 1],
    tiles_of(32, 16, 8),
    Case(
        "fragment-outside-its-tile",
        """
        def k(a, row):
            tile, part = shared_tile((16, 8), f32), fragment((8, 8), f32)
            copy_async(tile, a, 0, 0)
            copy_wait()
            load_fragment(part, tile, row, 0)  # fault
            store_fragment(part, a, 0, 0)
        """,
        lambda: {"a": small((16, 8), np.float32), "row": 9},
        fault=Fault("out-of-bounds", 0, 0, ("[9, 0]", "(16, 8)")),
    ),
    Case(
        "inline-ptx",
        """
        def k(x, y, out):
            i = thread_idx.x
            out[0, i] = inline_ptx("prmt.b32 $0, $1, 0, 0x0123;", u32, x[i])
            low, high = inline_ptx(
                "mul.lo.u32 $0, $2, $3; mul.hi.u32 $1, $2, $3;", (u32, u32), x[i], i
            )
            out[1, i], out[2, i] = low, high
            y[i] = inline_ptx(
                '''
                .reg .pred p;
                mov.f32 $0, $1;
                setp.lt.f32 p, $1, 0.0;  // only negative numbers grow
                @p mul.f32 $0, $1, $2;
                ''',
                f32, y[i], 3.0,
            )
        """,
        inline_arguments,
        inline_results,
    ),
]
