"""Chooses how to cut up a matrix product: of all the plans, that with the least estimated time.

The estimates are in microseconds, and their constants were fitted on an H200. Other devices need
only the same order among the plans.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.arrays.layout import Shape
from kaio_nb.backends.protocol import Backend
from kaio_nb.ops.job import dtype_name
from kaio_nb.ops.sizes import cdiv, has_aligned_rows, power_of_two

Tile = tuple[int, int, int, int]  # rows, columns, depth and stages

HALVES = ("float16", "bfloat16")
_TEAMS_BLOCK = 256
_SECTOR = 32  # bytes
_CALL, _HOST_LAUNCH = 12.0, 5.5  # what the host spends on a call, and on each launch after one
_DEVICE_LAUNCH = 2.0
_BANDWIDTH = 3.5e6  # bytes
_SHARED_BYTES = 227 << 10


class _Costs(NamedTuple):
    """What keeps a multiprocessor busy, and then what a block waits for while others can run."""

    product: float  # for a million multiplications
    copy: float  # for a thousand elements of a tile
    slow_copy: float  # and more if their rows are not aligned
    store: float  # for a thousand results
    start: float
    step: float
    slow_wait: float  # for each of a thread's elements that is not aligned


_COSTS = {
    "block": _Costs(0.001, 0.028, 0.067, 0.053, 2.4, 0.11, 0.026),
    "warps": _Costs(0.24, 0.0096, 0.07, 0.17, 1.2, 0.41, 0.024),
    "doubles": _Costs(2.0, 0.11, 0.054, 0.096, 2.7, 0.21, 0.0033),
    "threads": _Costs(3.9, 0.078, 0.06, 0.074, 2.0, 0.46, 0.0092),
}


class Factor(NamedTuple):
    """What a plan depends on of a stack of matrices. Each pair is for it and for its transpose."""

    shape: Shape
    dtype: str
    itemsize: int
    flipped: tuple[bool, ...]  # whether its columns are contiguous, and not its rows
    aligned: tuple[bool, ...]

    @classmethod
    def of(cls, x: DeviceArray) -> Factor:
        both, size = (x, x.swapaxes(1, 2)), x.itemsize
        flipped = (y.strides[1] == size and (y.strides[2] != size or y.shape[2] == 1) for y in both)
        aligned = tuple(map(has_aligned_rows, both))
        return cls(x.shape, dtype_name(x.dtype), size, tuple(flipped), aligned)

    @property
    def T(self) -> Factor:
        (count, rows, columns), dtype, size, flipped, aligned = self
        return Factor((count, columns, rows), dtype, size, flipped[::-1], aligned[::-1])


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


def emulates_fma(backend: Backend) -> bool:
    """A kernel with many of them in float64, as for a tile, then takes minutes to compile."""
    adapter = getattr(backend, "adapter", None)  # only WebGPU has one
    return adapter is not None and not adapter.fuses


def flips(plan: Plan, a: Factor, b: Factor) -> tuple[bool, bool]:
    """Which factors go to the kernel as transposes. Tensor cores load bytes only along K."""
    if plan.way == "warps" and a.itemsize == 1:
        return False, True
    return a.flipped[0], b.flipped[0]


@functools.lru_cache(1024)
def choose(backend: Backend, a: Factor, b: Factor) -> Plan:
    def estimate(plan: Plan) -> float:
        """Launches are queued, so the host's time and the device's overlap."""
        launches, device = _on_device(backend, plan, *orders[plan.swaps])
        return max(device, _CALL + (launches - 1) * _HOST_LAUNCH) + device / 8

    orders = (a, b), (b.T, a.T)
    return min(plans(backend, a, b), key=estimate)


def plans(backend: Backend, a: Factor, b: Factor) -> Iterator[Plan]:
    if a.dtype == "float64" and emulates_fma(backend):
        yield Plan("teams", (1, _TEAMS_BLOCK, 1, 0))
        return
    count, m, k, n = _sizes(a, b)
    way, tiles = _tiles(backend, a)
    shapes = [Plan(way, tile) for tile in tiles]
    if way == "threads" and n < min(m, 64) and backend.is_gpu:
        shapes += [plan._replace(swaps=True) for plan in shapes]
    if generation(backend) >= 80:
        shapes += [plan._replace(aligns=True) for plan in shapes if any(_ragged(plan, a, b))]
    if backend.is_gpu or min(m, n) <= 4:
        shapes += [*_teams(a, b, swaps=False), *_teams(b.T, a.T, swaps=True)]
    for plan in shapes:
        yield plan
        blocks = max(plan.blocks(count, *((n, m) if plan.swaps else (m, n))), 1)
        wanted = (int(each * backend.limits.resident_blocks) for each in (0.25, 1, 2, 4, 8))
        for parts in sorted({min(total // blocks, k // (2 * plan.tile[2])) for total in wanted}):
            if parts > 1 and backend.is_gpu:
                yield plan._replace(parts=parts)


def _sizes(a: Factor, b: Factor) -> tuple[int, int, int, int]:
    """The number of products, and M, K and N."""
    return max(a.shape[0], b.shape[0]), a.shape[1], a.shape[2], b.shape[2]


def _ragged(plan: Plan, a: Factor, b: Factor) -> tuple[bool, bool]:
    left, right = flips(plan, a, b)
    return not a.aligned[left], not b.aligned[right]


def _tiles(backend: Backend, x: Factor) -> tuple[str, list[Tile]]:
    sm, dtype = generation(backend), x.dtype
    if sm == 90 and dtype in HALVES:
        small = [(64, 64, 64, 3), (64, 64, 64, 4), (64, 128, 64, 4)]
        return "block", small + [(128, columns, 64, 4) for columns in (128, 192, 256)]
    if sm >= 80 and dtype in (*HALVES, "int8"):
        return "warps", [(n, n, depth // x.itemsize, 3) for n in (64, 128) for depth in (64, 128)]
    if has_fast_doubles(backend) and dtype == "float64":
        return "warps", [(64, 16, 24, 3), (32, 32, 24, 3), (64, 64, 24, 2)]
    depth = 16 if x.itemsize < 8 else 8
    if sm and x.itemsize <= 4:
        wide = 64, 256, 32 if sm >= 80 else 16, 2
        return "threads", [(16, 64, 16, 3), (64, 64, 16, 2), wide]
    return "threads", [(64, 64, depth, 2)]


def _teams(a: Factor, b: Factor, swaps: bool) -> Iterator[Plan]:
    """Threads side by side must read whole sectors, in a team or else in neighbouring ones."""
    (_, m, k, n), side = _sizes(a, b), _SECTOR // b.itemsize
    least, most = 1, _TEAMS_BLOCK // min(power_of_two(n), side)
    if b.flipped[0]:
        least, most = min(power_of_two(cdiv(k, 8)), side), _TEAMS_BLOCK
    for team in (2**power for power in range(9)):
        if least <= team <= min(most, power_of_two(cdiv(k, 4))):
            for rows in (4, 16) if team == 1 and m > 4 else (4,):
                tile = min(power_of_two(m), rows), _TEAMS_BLOCK // team, team, 0
                yield Plan("teams", tile, swaps=swaps)


def _on_device(backend: Backend, plan: Plan, a: Factor, b: Factor) -> tuple[int, float]:
    """The number of launches, and their time. Of the limits on that, the greatest counts most."""
    (count, m, k, n), size = _sizes(a, b), a.itemsize
    processors = backend.limits.resident_blocks if backend.is_gpu else 1
    blocks = cdiv(plan.blocks(count * plan.parts, m, n), processors)
    block = _team_block if plan.way == "teams" else _tile_block
    busy, alone, resident = block(plan, a, b, cdiv(cdiv(k, plan.tile[2]), plan.parts))

    factors = math.prod(a.shape) * size, math.prod(b.shape) * size
    results = plan.parts * count * m * n * (size if plan.parts == 1 else max(size, 4))
    passes = [results] * (plan.parts > 1)
    if plan.aligns:
        passes += [2 * sum(itertools.compress(factors, _ragged(plan, a, b)))]
    limits = blocks * busy, cdiv(blocks, resident) * alone, (sum(factors) + results) / _BANDWIDTH
    main = sum(limit**3 for limit in limits) ** (1 / 3)
    return 1 + len(passes), main + (1 + len(passes)) * _DEVICE_LAUNCH + sum(passes) / _BANDWIDTH


def _tile_block(plan: Plan, a: Factor, b: Factor, steps: int) -> tuple[float, float, int]:
    """How long a block keeps its multiprocessor busy, how long it takes alone, and how many fit."""
    rows, columns, depth, stages = plan.tile
    costs = _COSTS["doubles" if plan.way == "warps" and a.itemsize == 8 else plan.way]
    copied, ragged = (rows + columns) * depth, _ragged(plan, a, b)
    slow = 0 if plan.aligns else (rows * ragged[0] + columns * ragged[1]) * depth
    step = rows * columns * depth / 1000 * costs.product + copied * costs.copy
    stores = rows * columns * (3 if plan.swaps or b.shape[2] % 4 else 1)
    busy = (steps * (step + slow * costs.slow_copy) + stores * costs.store) / 1000
    waiting = costs.start + steps * (costs.step + slow / plan.threads * costs.slow_wait)
    return busy, busy + waiting, min(max(_SHARED_BYTES // (stages * copied * a.itemsize), 1), 8)


def _team_block(plan: Plan, a: Factor, b: Factor, steps: int) -> tuple[float, float, int]:
    """The same for teams. An access costs more for each further row that a warp touches."""
    (rows, teams, team, _), (_, m, _, n) = plan.tile, _sizes(a, b)
    side = min(team, 32) if b.flipped[0] else min(teams, max(n, 1), 32)
    turns = side if b.flipped[0] else min(team, 32 / side)  # a warp's different places along K
    a_rows = turns if a.flipped[0] and m > 1 else max(32 / turns / max(n, 1), 1)
    out_rows = 32 / turns if plan.swaps and m > 1 else 1
    step = 0.009 + rows * (0.0039 + 0.0005 * b.itemsize + 0.0016 * a_rows) + 0.077 / side
    finish = 0.0071 * out_rows + 0.011 * math.log2(team) + 0.0038 * b.itemsize
    busy, (batches, rest) = 0.13 + steps * step + rows * finish, divmod(steps, min(8, 32 // rows))
    resident = 6 if rows <= 2 else 3 if rows == 4 and b.itemsize < 8 else 2
    return busy, busy + 0.48 + 0.11 * batches + 0.087 * rest, resident


def int4_tile(backend: Backend, rows: int) -> Tile:
    """Few rows leave only the columns to spread over the GPU, so they get narrow, deep tiles."""
    if generation(backend) < 80:
        return 16, 32, 32, 2
    return (16 if rows <= 16 else 64, 64, 128, 4) if rows <= 64 else (128, 128, 64, 4)
