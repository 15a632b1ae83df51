"""Access patterns whose sectors and bank conflicts are set beside Nsight Compute's."""

import numpy as np

GRID, BLOCK = 1, 128

# The type, and the element that thread t reads.
GLOBAL = {
    "consecutive": ("f32", "t"),
    "shifted_by_1": ("f32", "t + 1"),
    "stride_2": ("f32", "2 * t"),
    "stride_3": ("f32", "3 * t"),
    "stride_32": ("f32", "32 * t"),
    "one_element": ("f32", "t // 32"),
    "reversed": ("f32", "127 - t"),
    "two_rows": ("f32", "t // 16 * 100 + t % 16"),
    "scattered": ("f32", "t * t * 7 % 4096"),
    "f64": ("f64", "t"),
    "bytes": ("u8", "t"),
}
SHARED = {
    "consecutive": ("f32", "t"),
    "stride_2": ("f32", "2 * t"),
    "stride_8": ("f32", "8 * t"),
    "column": ("f32", "t % 32 * 32 + t // 32"),
    "padded_column": ("f32", "t % 32 * 33 + t // 32"),
    "broadcast": ("f32", "t // 32"),
    "two_words_one_bank": ("f32", "t % 2 * 32"),
    "scattered": ("f32", "t * t * 7 % 2048"),
    "bytes": ("u8", "t"),
    "f64": ("f64", "t"),
    "f64_stride_2": ("f64", "2 * t"),
    "f64_halves": ("f64", "t % 2 * 16 + t % 32 // 2"),
    "f64_pairs": ("f64", "t // 2 * 16"),
}

_GLOBAL = """
def global_{name}(x, out):
    t = thread_idx.x
    out[t] = x[{index}]
"""
_SHARED = """
def shared_{name}(x, out):
    t = thread_idx.x
    s = shared(2048, {type})
    for k in range(t, len(x) // 2, 128):
        s[k] = x[k]
    sync_threads()
    out[t] = s[{index}]
"""
_DTYPES = {"f32": np.float32, "f64": np.float64, "u8": np.uint8}

PATTERNS = {
    f"{space}_{name}": (template.format(name=name, type=type, index=index), _DTYPES[type])
    for space, template, table in (("global", _GLOBAL, GLOBAL), ("shared", _SHARED, SHARED))
    for name, (type, index) in table.items()
}


def arguments(dtype):
    return np.ones(4096, dtype), np.zeros(BLOCK, dtype)
