"""Draws calls of the operations from a seed. Sizes are log-uniform, and many are ragged."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

Shape = tuple[int, ...]

_FLOATS = "float16", "bfloat16", "float32", "float64"
_MOST_ELEMENTS = 1 << 26
_MOST_PRODUCTS = 1 << 36  # multiplications: those of 4096 cubed


@dataclass(frozen=True)
class Operand:
    """`layout` is "dense", "sliced" from wider rows, the middle "third" of them, or "transposed" in
    the two `swapped` axes."""

    shape: Shape
    layout: str = "dense"
    swapped: tuple[int, int] = (-1, -2)

    def __str__(self) -> str:
        marks = {"dense": "", "transposed": ".T"}
        return "x".join(map(str, self.shape)) + marks.get(self.layout, "[:]")


@dataclass(frozen=True)
class Case:
    """`name` is in `kaio_nb.ops`, and takes the operands and then the `options`."""

    family: str
    name: str
    dtype: str
    operands: tuple[Operand, ...]
    options: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        options = (f"{name}={value}" for name, value in self.options.items())
        return " ".join((self.name, self.dtype, *map(str, self.operands[:2]), *options))


class _Draws(random.Random):
    def size(self, low: int, high: int) -> int:
        """Half are rounded as people round them: to a power of two, or to 8s or 64s."""
        n = int(math.exp(self.uniform(math.log(low), math.log(high + 1))))
        step = self.choice((1, 1, 1, 8, 64, 1 << n.bit_length() - 1))
        return n // step * step or n

    def operand(self, *shape: int, swapped: tuple[int, int] = (-1, -2)) -> Operand:
        layout = self.choice(("dense", "dense", "dense", "transposed", "sliced"))
        return Operand(shape, layout if len(shape) > 1 else "dense", swapped)

    def lines(self, n: int) -> tuple[Operand, int]:
        """An array with an axis of that length, which is mostly the last."""
        count = self.size(1, max(1, _MOST_ELEMENTS // n)) if self.random() < 0.85 else 1
        outer = self.size(1, count)
        shape, axis = self.choice(
            [((count, n), -1)] * 4 + [((n, count), 0), ((outer, n, count // outer), 1)]
        )
        return self.operand(*shape), axis


def _matmul(draw: _Draws) -> Case:
    kind = draw.choice(("any", "any", "square", "batched", "vector", "deep"))
    dtype, batch = draw.choice(_FLOATS), ()
    m, k, n = (draw.size(8, 8192) for _ in range(3))
    if kind == "square":
        m = k = n = draw.size(8, 4200)
    elif kind == "deep":
        m, k, n = draw.size(1, 256), draw.size(4096, 1 << 19), draw.size(1, 256)
    elif kind == "batched":
        m, k, n = (draw.size(2, 1024) for _ in range(3))
        return Case("matmul", "matmul", dtype, _factors(draw, (draw.size(2, 2048),), m, k, n))
    elif kind == "vector":
        k, n = draw.size(16, 32768), draw.size(16, 32768)
        m, n = draw.choice(((1, n), (n, 1)))
    elif draw.random() < 0.15:  # torch multiplies integers only in this type, sizes and layout
        dtype, m, k, n = "int8", m // 8 * 8 + 24, k // 8 * 8 + 8, n // 8 * 8 + 8
        right = Operand((k, n), "transposed")
        return Case("matmul", "matmul", dtype, (Operand((m, k)), right))
    return Case("matmul", "matmul", dtype, _factors(draw, batch, m, k, n))


def _factors(draw: _Draws, batch: Shape, m: int, k: int, n: int) -> tuple[Operand, ...]:
    return draw.operand(*batch, m, k), draw.operand(*batch, k, n)


def _attention(draw: _Draws) -> Case:
    batch, heads, keys = draw.size(1, 16), draw.size(1, 32), draw.size(8, 8192)
    queries = draw.choice((keys, keys, 1, draw.size(1, 4096)))
    size = draw.choice((32, 64, 64, 80, 96, 128, 128, draw.size(8, 256)))
    q = draw.operand(batch, heads, queries, size, swapped=(1, 2))
    if q.layout == "sliced":  # torch's kernels need aligned rows, as a joint projection leaves them
        q = Operand(q.shape, "third")
    k = Operand((batch, heads, keys, size), q.layout, q.swapped)
    dtype = draw.choice(("float16", "bfloat16", *_FLOATS))
    options = {"causal": queries == keys and draw.random() < 0.5}
    return Case("attention", "flash_attention", dtype, (q, k, k), options)


def _norm(draw: _Draws) -> Case:
    name, dtype = draw.choice(("softmax", "layer_norm", "rms_norm")), draw.choice(_FLOATS)
    x, axis = draw.lines(n := draw.size(4, 1 << 17))
    if name == "softmax":
        return Case("norms", name, dtype, (x,), {"axis": axis})
    x = draw.operand(math.prod(x.shape) // n, n)  # torch's norms take only the last axis
    return Case("norms", name, dtype, (x, *[Operand((n,))] * (1 + (name == "layer_norm"))))


def _reduction(draw: _Draws) -> Case:
    name = draw.choice(("sum", "sum", "mean", "max", "argmax"))
    dtype = draw.choice(_FLOATS if name == "mean" else (*_FLOATS, "int32", "int64", "uint8"))
    x, axis = draw.lines(draw.size(2, 1 << 22))
    return Case("reductions", name, dtype, (x,), {"axis": draw.choice((axis, axis, axis, None))})


def _fft(draw: _Draws) -> Case:
    n = draw.size(8, 1 << 20)
    if draw.random() < 0.4:
        n = next(m for m in itertools.count(n) if pow(2 * 3 * 5 * 7, 20, m) == 0)
    x, axis = draw.lines(n)
    dtype = draw.choice(("complex64", "complex64", "complex128", "float32", "float64"))
    return Case("fft", draw.choice(("fft", "fft", "ifft")), dtype, (x,), {"axis": axis})


_TURNS: tuple[Callable[[_Draws], Case], ...] = _matmul, _norm, _reduction, _matmul, _attention, _fft


def _is_affordable(case: Case) -> bool:
    first, *others = shapes = [operand.shape for operand in case.operands]
    most = _MOST_ELEMENTS // 4 if case.family == "fft" else _MOST_ELEMENTS
    if case.family in ("matmul", "attention"):
        width = others[0][-1 if case.family == "matmul" else -2]
        products = math.prod(first) * width
        if products > _MOST_PRODUCTS or products // first[-1] > 4 * most:
            return False
    return all(math.prod(shape) <= most for shape in shapes)


def drawn(seed: int) -> Iterator[Case]:
    """Without end. A third are products, and the other four families share the rest."""
    draw = _Draws(seed)
    for make in itertools.cycle(_TURNS):
        while not _is_affordable(case := make(draw)):
            pass
        yield case
