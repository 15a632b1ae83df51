"""How many blocks fit on one multiprocessor of an NVIDIA GPU, worked out with no device."""

from __future__ import annotations

import re
from dataclasses import dataclass

# For each compute capability: the most warps, blocks and KiB of shared memory on a multiprocessor.
_CAPACITIES = {
    75: (32, 16, 64),
    80: (64, 32, 164),
    86: (48, 16, 100),
    87: (48, 16, 164),
    89: (48, 24, 100),
    90: (64, 32, 228),
    100: (64, 32, 228),
}
# A multiprocessor has four partitions, and gives each warp its registers in lots from one of them.
_PARTITIONS, _PARTITION_REGISTERS, _REGISTER_LOT = 4, 16384, 256


@dataclass(frozen=True)
class Occupancy:
    """`fraction` is of the warps that a multiprocessor could hold, and `limit` is what runs out."""

    blocks: int
    fraction: float
    limit: str


def _round_up(number: int, lot: int) -> int:
    return -(-number // lot) * lot


def estimate(arch: str, threads: int, registers: int, shared_bytes: int) -> Occupancy | None:
    """None for an architecture whose capacities are not listed."""
    capability = int(re.sub(r"\D", "", arch) or 0)
    if capability not in _CAPACITIES:
        return None
    most_warps, most_blocks, shared_kib = _CAPACITIES[capability]
    warps = _round_up(threads, 32) // 32
    # From Ampere on, the system keeps 1 KiB of each block's shared memory.
    shared = (
        _round_up(shared_bytes + 1024, 128) if capability >= 80 else _round_up(shared_bytes, 256)
    )
    per_warp = _round_up(32 * max(registers, 1), _REGISTER_LOT)
    fits = {
        "warps": most_warps // warps,
        "blocks": most_blocks,
        "registers": _PARTITION_REGISTERS // per_warp * _PARTITIONS // warps,
        "shared memory": shared_kib * 1024 // max(shared, 1),
    }
    limit = min(fits, key=fits.__getitem__)
    return Occupancy(fits[limit], fits[limit] * warps / most_warps, limit)
