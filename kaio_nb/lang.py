"""The names of the kernel language.

A `%%kernel` cell needs no import. In a file, `from kaio_nb.lang import f32, thread_idx` keeps
linters and Python's own reading of annotations content. The names have meaning only in a kernel.
"""

from __future__ import annotations

from typing import Any

from kaio_nb.frontends.names import Name as _Name
from kaio_nb.frontends.names import TypeName as _TypeName

bool: Any = _TypeName(
    "bool", "True or false, stored in one byte. `bool[:]` is an array, and `bool(x)` is `x != 0`."
)
i8: Any = _TypeName("i8", "A signed 8-bit integer. It computes in i32.")
i16: Any = _TypeName("i16", "A signed 16-bit integer. It computes in i32.")
i32: Any = _TypeName("i32", "A signed 32-bit integer.")
i64: Any = _TypeName("i64", "A signed 64-bit integer.")
u8: Any = _TypeName("u8", "An unsigned 8-bit integer. It computes in i32.")
u16: Any = _TypeName("u16", "An unsigned 16-bit integer. It computes in i32.")
u32: Any = _TypeName("u32", "An unsigned 32-bit integer.")
u64: Any = _TypeName("u64", "An unsigned 64-bit integer.")
f16: Any = _TypeName("f16", "A half-precision float. It computes in f32.")
bf16: Any = _TypeName("bf16", "A 16-bit float with the range of f32. It computes in f32.")
f32: Any = _TypeName(
    "f32", "A single-precision float. `f32[:, :]` is a 2-D array, and `f32(x)` is a cast."
)
f64: Any = _TypeName("f64", "A double-precision float.")
const: Any = _Name(
    "const",
    "`n: const` makes a parameter a compile-time constant, which can size a shared array. "
    "Each new value compiles the kernel anew.",
)
thread_idx: Any = _Name(
    "thread_idx", "This thread's place in its block: `.x`, `.y` and `.z`, each from 0."
)
block_idx: Any = _Name(
    "block_idx", "This block's place in the grid: `.x`, `.y` and `.z`, each from 0."
)
block_dim: Any = _Name("block_dim", "The number of threads in a block, along `.x`, `.y` and `.z`.")
grid_dim: Any = _Name("grid_dim", "The number of blocks in the grid, along `.x`, `.y` and `.z`.")
global_idx: Any = _Name(
    "global_idx",
    "This thread's place in the launch: `.x` is `block_idx.x * block_dim.x + thread_idx.x`, "
    "and likewise `.y` and `.z`.",
)
lane_id: Any = _Name("lane_id", "This thread's place in its warp, from 0 to `warp_size - 1`.")
warp_size: Any = _Name(
    "warp_size", "The number of threads in a warp: a constant, 32 except on some AMD GPUs."
)
shared: Any = _Name(
    "shared",
    "shared(shape, dtype): an array that the threads of a block share, unset at first. The "
    "shape is a constant; 0 stands for the launch's dynamic shared memory.",
)
local: Any = _Name("local", "local(shape, dtype): an array of this thread's own, unset at first.")
load_vector: Any = _Name(
    "load_vector",
    "load_vector(array, index, count): a tuple of `count` neighbours, read in one request. They "
    "take at most 16 bytes, which is the default, and start at a multiple of `count`.",
)
store_vector: Any = _Name(
    "store_vector",
    "store_vector(array, index, values): write a tuple or a short local array to neighbouring "
    "elements in one request, under the rules of `load_vector`.",
)
unroll: Any = _Name(
    "unroll", "`for k in unroll(range(4))` repeats the body, with `k` a constant in each copy."
)
sync_threads: Any = _Name(
    "sync_threads", "sync_threads(): wait for the block's other threads, and see what they wrote."
)
sync_warp: Any = _Name(
    "sync_warp", "sync_warp(): wait for the warp's other lanes, and see what they wrote."
)
threadfence: Any = _Name(
    "threadfence", "threadfence(): all threads see this one's earlier writes before its later ones."
)
threadfence_block: Any = _Name(
    "threadfence_block", "threadfence_block(): `threadfence`, for this block's threads only."
)
shfl_idx: Any = _Name(
    "shfl_idx", "shfl_idx(value, lane): that lane's `value`, or the caller's if it is absent."
)
shfl_up: Any = _Name(
    "shfl_up", "shfl_up(value, n): `value` in lane `lane_id - n`, or the caller's if it is absent."
)
shfl_down: Any = _Name(
    "shfl_down",
    "shfl_down(value, n): `value` in lane `lane_id + n`, or the caller's if it is absent.",
)
shfl_xor: Any = _Name(
    "shfl_xor",
    "shfl_xor(value, n): `value` in lane `lane_id ^ n`, or the caller's if it is absent.",
)
ballot: Any = _Name(
    "ballot", "ballot(condition): an unsigned integer with a bit for each lane where it holds."
)
warp_any: Any = _Name(
    "warp_any", "warp_any(condition): whether it holds in any live lane of the warp."
)
warp_all: Any = _Name(
    "warp_all", "warp_all(condition): whether it holds in every live lane of the warp."
)
warp_reduce_sum: Any = _Name(
    "warp_reduce_sum", "warp_reduce_sum(value): the sum over the warp's live lanes, given to each."
)
warp_reduce_min: Any = _Name(
    "warp_reduce_min",
    "warp_reduce_min(value): the least over the warp's live lanes, given to each.",
)
warp_reduce_max: Any = _Name(
    "warp_reduce_max",
    "warp_reduce_max(value): the greatest over the warp's live lanes, given to each.",
)
warp_scan_sum: Any = _Name(
    "warp_scan_sum",
    "warp_scan_sum(value): the sum over the live lanes up to and including this one.",
)
block_reduce_sum: Any = _Name(
    "block_reduce_sum",
    "block_reduce_sum(value): the sum over the block's live threads. It is a barrier.",
)
block_reduce_min: Any = _Name(
    "block_reduce_min",
    "block_reduce_min(value): the least over the block's live threads. It is a barrier.",
)
block_reduce_max: Any = _Name(
    "block_reduce_max",
    "block_reduce_max(value): the greatest over the block's live threads. It is a barrier.",
)
block_scan_sum: Any = _Name(
    "block_scan_sum",
    "block_scan_sum(value): the sum over the block's live threads up to and including this "
    "one. It is a barrier.",
)
atomic_add: Any = _Name(
    "atomic_add", "atomic_add(array, index, value): add in one step, and give the old element."
)
atomic_sub: Any = _Name(
    "atomic_sub", "atomic_sub(array, index, value): subtract in one step, and give the old element."
)
atomic_min: Any = _Name(
    "atomic_min", "atomic_min(array, index, value): keep the lesser, and give the old element."
)
atomic_max: Any = _Name(
    "atomic_max", "atomic_max(array, index, value): keep the greater, and give the old element."
)
atomic_and: Any = _Name(
    "atomic_and", "atomic_and(array, index, value): `&=` in one step, giving the old element."
)
atomic_or: Any = _Name(
    "atomic_or", "atomic_or(array, index, value): bitwise or in one step, giving the old element."
)
atomic_xor: Any = _Name(
    "atomic_xor", "atomic_xor(array, index, value): `^=` in one step, giving the old element."
)
atomic_exch: Any = _Name(
    "atomic_exch", "atomic_exch(array, index, value): store the value, and give the old element."
)
atomic_cas: Any = _Name(
    "atomic_cas",
    "atomic_cas(array, index, expected, value): store the value if the element has the bits "
    "of `expected`, and give the old element.",
)
fma: Any = _Name("fma", "fma(a, b, c): `a * b + c`, rounded once.")
packed_add: Any = _Name(
    "packed_add",
    "packed_add(a, b): add two tuples of f16 or bf16, two items in each instruction. Each result "
    "keeps that type. A single number stands for a tuple of it.",
)
packed_sub: Any = _Name("packed_sub", "packed_sub(a, b): `a - b`, in the way of `packed_add`.")
packed_mul: Any = _Name("packed_mul", "packed_mul(a, b): `a * b`, in the way of `packed_add`.")
packed_fma: Any = _Name(
    "packed_fma", "packed_fma(a, b, c): `a * b + c` rounded once, in the way of `packed_add`."
)
rsqrt: Any = _Name("rsqrt", "rsqrt(x): `1 / sqrt(x)`.")
popcount: Any = _Name("popcount", "popcount(x): the number of bits set in an integer.")
leading_zeros: Any = _Name(
    "leading_zeros", "leading_zeros(x): the zeros above the highest set bit, in the type of `x`."
)
trailing_zeros: Any = _Name(
    "trailing_zeros", "trailing_zeros(x): the zeros below the lowest set bit, in the type of `x`."
)
bitcast: Any = _Name(
    "bitcast", "bitcast(x, dtype): the same bits, read as another type of the same size."
)
mulhi: Any = _Name(
    "mulhi", "mulhi(a, b): the upper half of the full product of two integers, in their type."
)
saturating_add: Any = _Name(
    "saturating_add", "saturating_add(a, b): the integer sum, clamped to its type."
)
saturating_sub: Any = _Name(
    "saturating_sub", "saturating_sub(a, b): the integer difference, clamped to its type."
)
fast_div: Any = _Name("fast_div", "fast_div(a, b): an approximate `a / b`, in f32.")
fast_pow: Any = _Name(
    "fast_pow", "fast_pow(a, b): an approximate `a ** b`, in f32, for positive `a`."
)
fast_exp: Any = _Name("fast_exp", "fast_exp(x): an approximate `exp`, in f32.")
fast_exp2: Any = _Name("fast_exp2", "fast_exp2(x): an approximate `exp2`, in f32.")
fast_log: Any = _Name("fast_log", "fast_log(x): an approximate `log`, in f32.")
fast_log2: Any = _Name("fast_log2", "fast_log2(x): an approximate `log2`, in f32.")
fast_sin: Any = _Name("fast_sin", "fast_sin(x): an approximate `sin`, in f32.")
fast_cos: Any = _Name("fast_cos", "fast_cos(x): an approximate `cos`, in f32.")
fast_tanh: Any = _Name("fast_tanh", "fast_tanh(x): an approximate `tanh`, in f32.")
fast_sqrt: Any = _Name("fast_sqrt", "fast_sqrt(x): an approximate `sqrt`, in f32.")
fast_rsqrt: Any = _Name("fast_rsqrt", "fast_rsqrt(x): an approximate `rsqrt`, in f32.")
fragment: Any = _Name(
    "fragment",
    'fragment(shape, dtype, order="C"): a matrix of zeros, spread over the lanes of a warp. Each '
    'lane sees its share as a local array. The second factor of `mma` has order "F".',
)
fragment_position: Any = _Name(
    "fragment_position",
    "fragment_position(fragment, i, j): the row and column of this lane's `fragment[i, j]`.",
)
load_fragment: Any = _Name(
    "load_fragment",
    "load_fragment(fragment, array, row, col): the warp fills it from `array[row:, col:]`, with "
    "zeros past the edges.",
)
store_fragment: Any = _Name(
    "store_fragment",
    "store_fragment(fragment, array, row, col): the warp writes it to `array[row:, col:]`, up to "
    "the edges.",
)
mma: Any = _Name("mma", "mma(total, a, b): `total += a @ b` for fragments, on the tensor cores.")
shared_tile: Any = _Name(
    "shared_tile",
    "shared_tile(shape, dtype): a shared matrix, or a stack of them, laid out for the tensor "
    "cores and for `copy_async`.",
)
copy_async: Any = _Name(
    "copy_async",
    "copy_async(tile, array, row, col): the block starts to fill the tile from "
    "`array[row:, col:]`, with zeros past the edges.",
)
copy_wait: Any = _Name(
    "copy_wait",
    "copy_wait(n=0): wait until only the last `n` copies may be running. It is a barrier.",
)
mma_async: Any = _Name(
    "mma_async",
    "mma_async(total, a, b): the block starts `total += a @ b`. `b` is a tile, and `a` is a "
    "fragment or a tile with 16 rows for each warp.",
)
mma_wait: Any = _Name(
    "mma_wait", "mma_wait(n=0): wait until only the last `n` of `mma_async` may be running."
)
inline_ptx: Any = _Name(
    "inline_ptx",
    "inline_ptx(text, dtype, *values): run PTX on registers. `$0` is the result, and `$1` on are "
    "the values. A tuple of types gives several results.",
)

__all__ = [name for name, value in list(globals().items()) if isinstance(value, _Name)]
__all__.remove("bool")  # A star import must leave Python's own in place.
