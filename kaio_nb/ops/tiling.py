"""Chooses how to cut up a matrix product: of all the plans, that with the least estimated time.

The estimates are in microseconds, and their constants were fitted on an H100. Other devices need
only the same order among the plans.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.backends.protocol import Backend
from kaio_nb.ops.job import dtype_name
from kaio_nb.ops.sizes import cdiv, has_aligned_rows, power_of_two

Tile = tuple[int, int, int, int]  # rows, columns, depth and stages

HALVES = ("float16", "bfloat16")
_TEAMS_BLOCK = 256
_SECTOR = 32  # bytes
_LAUNCH = 4.0  # what each one costs the host
_BANDWIDTH = 2.5e6  # bytes


class Product(NamedTuple):
    """Two stacks of matrices."""

    a: DeviceArray
    b: DeviceArray

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """The number of products, and M, K and N."""
        return max(len(self.a), len(self.b)), *self.a.shape[1:], self.b.shape[2]  # type: ignore[return-value]

    @property
    def swapped(self) -> Product:
        return Product(self.b.swapaxes(1, 2), self.a.swapaxes(1, 2))


class Plan(NamedTuple):
    """`way` is in `kernels.matrices`. For "teams", the tile's depth is the size of a team.

    K is cut into `parts`. One that `swaps` finds `b.T @ a.T`, the result's transpose, and one that
    `aligns` first copies the factors whose rows are not aligned.
    """

    way: str
    tile: Tile
    parts: int = 1
    swaps: bool = False
    aligns: bool = False

    @property
    def threads(self) -> int:
        return {"teams": _TEAMS_BLOCK, "warps": 128}.get(self.way, 2 * self.tile[0])

    def blocks(self, count: int, rows: int, columns: int) -> int:
        down = count * cdiv(rows, self.tile[0])
        if self.way == "teams":
            return cdiv(down * columns, self.tile[1])
        return down * cdiv(columns, self.tile[1])


def generation(backend: Backend) -> int:
    """An NVIDIA GPU's sm number, and 0 for any other device."""
    return getattr(backend, "sm", 0)


def has_fast_doubles(backend: Backend) -> bool:
    """On tensor cores. The other GPUs of these generations have few units for them."""
    return generation(backend) in (80, 90)


def is_flipped(x: DeviceArray) -> bool:
    """Whether the columns of these matrices are contiguous, and not their rows."""
    return x.strides[1] == x.itemsize and (x.strides[2] != x.itemsize or x.shape[2] == 1)


def flips(plan: Plan, a: DeviceArray, b: DeviceArray) -> tuple[bool, bool]:
    """Tensor cores are quick to load bytes only along K."""
    if plan.aligns and plan.way == "warps" and a.itemsize == 1:
        return False, True
    return is_flipped(a), is_flipped(b)


def choose(backend: Backend, product: Product) -> Plan:
    return min(plans(backend, product), key=lambda plan: estimate(backend, product, plan))


def plans(backend: Backend, product: Product) -> Iterator[Plan]:
    adapter = getattr(backend, "adapter", None)  # only WebGPU has one
    if adapter and not adapter.fuses and dtype_name(product.a.dtype) == "float64":
        # Each fma is emulated, and a tile's worth of them takes minutes to compile.
        yield Plan("teams", (1, _TEAMS_BLOCK, 1, 0))
        return
    count, m, k, n = product.sizes
    way, tiles = _tiles(backend, product.a)
    shapes = [Plan(way, tile) for tile in tiles]
    if way == "threads" and n < min(m, 64) and backend.is_gpu:
        shapes += [plan._replace(swaps=True) for plan in shapes]
    if generation(backend) >= 80:
        shapes += [plan._replace(aligns=True) for plan in shapes]
    if backend.is_gpu or min(m, n) <= 4:
        shapes += [*_teams(product, swaps=False), *_teams(product.swapped, swaps=True)]
    for plan in shapes:
        yield plan
        blocks = plan.blocks(count, *((n, m) if plan.swaps else (m, n)))
        for each in (0.25, 1, 2, 4, 8) if backend.is_gpu else ():
            parts = int(each * backend.limits.resident_blocks) // max(blocks, 1)
            if (parts := min(parts, k // (2 * plan.tile[2]))) > 1:
                yield plan._replace(parts=parts)


def _tiles(backend: Backend, x: DeviceArray) -> tuple[str, list[Tile]]:
    sm, dtype = generation(backend), dtype_name(x.dtype)
    if sm == 90 and dtype in HALVES:
        return "block", [
            (64, 64, 64, 3),
            (64, 64, 64, 4),
            (64, 128, 64, 4),
            (128, 128, 64, 4),
            (128, 256, 64, 4),
        ]
    if sm >= 80 and dtype in (*HALVES, "int8"):
        return "warps", [(side, side, 64 // x.itemsize, 3) for side in (64, 128)]
    if has_fast_doubles(backend) and dtype == "float64":
        return "warps", [(32, 32, 24, 3), (64, 64, 24, 2)]
    depth = 16 if x.itemsize < 8 else 8
    if sm and x.itemsize <= 4:
        wide = 64, 256, 32 if sm >= 80 else 16, 2
        return "threads", [(16, 64, 16, 3), (64, 64, 16, 2), wide]
    return "threads", [(64, 64, depth, 2)]


def _teams(product: Product, swaps: bool) -> Iterator[Plan]:
    """Threads side by side must read whole sectors, in a team or else in neighbouring ones."""
    (_, m, k, n), side = product.sizes, _SECTOR // product.b.itemsize
    least, most = 1, _TEAMS_BLOCK // min(power_of_two(n), side)
    if is_flipped(product.b):
        least, most = min(power_of_two(cdiv(k, 8)), side), _TEAMS_BLOCK
    for team in (2**power for power in range(9)):
        if least <= team <= min(most, power_of_two(cdiv(k, 4))):
            for rows in {min(power_of_two(m), limit) for limit in (4, 16 if team == 1 else 4)}:
                yield Plan("teams", (rows, _TEAMS_BLOCK // team, team, 0), swaps=swaps)


def estimate(backend: Backend, product: Product, plan: Plan) -> float:
    product = product.swapped if plan.swaps else product
    (count, m, k, n), size = product.sizes, product.a.itemsize
    rows, columns, depth, stages = plan.tile
    processors = backend.limits.resident_blocks if backend.is_gpu else 1
    blocks, steps = plan.blocks(count * plan.parts, m, n), cdiv(cdiv(k, depth), plan.parts)
    launches, moved = 1, 0
    if plan.way == "teams":
        work, latency, resident = (rows + 1) * 0.008, 0.06, 8
    else:
        rate = {"block": 3e6, "warps": 2.5e6 / size**1.3, "threads": 1.7e5}[plan.way]
        work = max(rows * columns * depth / rate, (rows + columns) * depth * size / 6e4)
        latency = max(work, 0.4)
        resident = max(1, min(8, 220_000 // (stages * (rows + columns) * depth * size)))
        for x, flip, lines in zip(product, flips(plan, *product), plan.tile, strict=False):
            if has_aligned_rows(x.swapaxes(1, 2) if flip else x):
                continue
            if plan.aligns:
                launches, moved = launches + 1, moved + 2 * x.nbytes
            else:
                work += lines * depth / 2e4
                latency += lines * depth / plan.threads * (0.04 if size < 4 else 0.01)
    if plan.parts > 1:
        launches, moved = launches + 1, moved + 2 * plan.parts * count * m * n * max(size, 4)
    each = cdiv(blocks, processors)
    busy = max(
        each * (steps + 1) * work,
        math.ceil(each / resident) * (steps + 2) * latency,
        (product.a.nbytes + product.b.nbytes) / _BANDWIDTH,
    )
    device = busy + moved / _BANDWIDTH + 2 * launches
    return max(device, _LAUNCH * (launches + 1)) + device / 8


def int4_tile(backend: Backend, rows: int) -> Tile:
    """Few rows leave only the columns to spread over the GPU, so they get narrow, deep tiles."""
    if generation(backend) < 80:
        return 16, 32, 32, 2
    return (16 if rows <= 16 else 64, 64, 128, 4) if rows <= 64 else (128, 128, 64, 4)
