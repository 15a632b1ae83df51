"""The states of the xoroshiro128+ generator, seeded as numba seeds them.

Generator n starts n jumps of 2**64 steps after the seed's state. A jump is linear in the state's
bits, so it is a 128 by 128 matrix over GF(2), kept here as the image of each bit.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaio_nb.cuda.arrays import DeviceNDArray, to_device
from kaio_nb.cuda.types import device_name

States = NDArray[np.uint64]

_JUMP = 0xD86B048B86AA9922_BEAC0467EBA5FACB
_WORD = 2**64 - 1

xoroshiro128p_dtype = np.dtype([("s0", np.uint64), ("s1", np.uint64)], align=True)


def _splitmix64(seed: int) -> int:
    word = seed + 0x9E3779B97F4A7C15 & _WORD
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        word = (word ^ word >> shift) * factor & _WORD
    return word ^ word >> 31


def _step(states: States) -> States:
    def rotated(word: States, count: int) -> States:
        return word << np.uint64(count) | word >> np.uint64(64 - count)

    mixed = states[:, 0] ^ states[:, 1]
    first = rotated(states[:, 0], 55) ^ mixed ^ mixed << np.uint64(14)
    return np.stack([first, rotated(mixed, 36)], axis=1)


def _jump_matrix() -> States:
    bits = np.packbits(np.eye(128, dtype=np.uint8), axis=1, bitorder="little").view("<u8")
    matrix = np.zeros_like(bits)
    for power in range(128):
        if _JUMP >> power & 1:
            matrix ^= bits
        bits = _step(bits)
    return matrix


def _apply(matrix: States, states: States) -> States:
    """Multiply a byte at a time, from a table of that byte's 256 images."""
    result = np.zeros_like(states)
    for place, column in enumerate(states.astype("<u8").view(np.uint8).T):
        table = np.zeros((1, 2), np.uint64)
        for image in matrix[8 * place : 8 * place + 8]:
            table = np.concatenate([table, table ^ image])
        result ^= table[column]
    return result


def _states(count: int, seed: int, skipped: int) -> States:
    if count < 0 or skipped < 0:
        raise ValueError("the number of states and the first subsequence cannot be negative")
    states = np.full((1, 2), _splitmix64(int(seed)), np.uint64)
    matrix = _jump_matrix()
    while skipped or len(states) < count:
        if skipped & 1:
            states = _apply(matrix, states)
        if len(states) < count:
            states = np.concatenate([states, _apply(matrix, states[: count - len(states)])])
        matrix, skipped = _apply(matrix, matrix), skipped >> 1
    return states[:count]


def create_xoroshiro128p_states(
    n: int, seed: int, subsequence_start: int = 0, stream: object = 0
) -> DeviceNDArray:
    """`n` generators on the device: a row of two u64 for each, or in numba's place a record."""
    rows = _states(int(n), seed, int(subsequence_start))
    is_numba = sys.modules.get("numba.cuda.random") is sys.modules[__name__]
    return to_device(_as_records(rows) if is_numba else rows)


def _as_records(rows: States) -> NDArray[Any]:
    return rows.view(xoroshiro128p_dtype)[:, 0]


def init_xoroshiro128p_states(
    states: DeviceNDArray, seed: int, subsequence_start: int = 0, stream: object = 0
) -> None:
    rows = _states(len(states), seed, int(subsequence_start))
    states[...] = _as_records(rows) if states.dtype.names else rows


def __getattr__(name: str) -> Any:
    return device_name(f"cuda.random.{name}")
