"""`ops` beside torch on drawn cases: `python -m benchmarks.drawn [--seed N] [WORD ...]`.

Both sides take the same torch tensors, allocate their own results, and are timed in turns by the
wall clock, so the host's cost counts. A result that is far from torch's stops the benchmark.
"""

from __future__ import annotations

import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import kaio_nb
from benchmarks.cuda.peers import installed
from benchmarks.drawn.cases import Case, Operand, drawn
from kaio_nb import ops

Call = Callable[[], Any]

_ROUNDS, _ROUND_SECONDS = 5, 0.004
# The norm of the difference over that of torch's result, which is rounded too.
_TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 1e-4, "complex64": 1e-4}


class Row(NamedTuple):
    """Times are in seconds. `first` is our first call's, with all its compiling and tuning."""

    case: Case
    ours: float
    theirs: float
    first: float

    @property
    def speed(self) -> float:
        return self.theirs / self.ours

    def __str__(self) -> str:
        times = f"{1e6 * self.ours:>10.1f}{1e6 * self.theirs:>10.1f}"
        return f"{self.case!s:<76}{times}{self.speed:>7.2f}{self.first:>9.2f}"


def tensor(torch: Any, operand: Operand, dtype: Any, device: str) -> Any:
    """The numbers' mean is not 0, so that no sum is lost in its own rounding."""
    shape = list(operand.shape)
    if operand.layout == "transposed":
        a, b = operand.swapped
        shape[a], shape[b] = shape[b], shape[a]
    margin = {"sliced": shape[-1] // 4 + 1, "third": shape[-1]}.get(operand.layout, 0)
    shape[-1] += 2 * margin
    if dtype.is_floating_point or dtype.is_complex:
        whole = torch.randn(shape, dtype=dtype, device=device).add_(2**-11)
    else:
        whole = torch.randint(100, shape, dtype=dtype, device=device)
    if operand.layout == "transposed":
        return whole.transpose(*operand.swapped)
    return whole[..., margin : shape[-1] - margin]


def _peer(torch: Any, case: Case, x: Any, *rest: Any) -> Call:
    nn, axis = torch.nn.functional, case.options.get("axis")
    match case.name:
        case "matmul":
            return partial(torch._int_mm if case.dtype == "int8" else torch.matmul, x, *rest)
        case "flash_attention":
            causal = case.options["causal"]
            return partial(nn.scaled_dot_product_attention, x, *rest, is_causal=causal)
        case "layer_norm" | "rms_norm":
            return partial(getattr(torch, case.name), x, x.shape[-1:], *rest, 1e-5)
        case "fft" | "ifft":
            return partial(getattr(torch.fft, case.name), x, dim=axis)
    function = getattr(torch, "amax" if case.name == "max" else case.name)
    return partial(function, x) if axis is None else partial(function, x, axis)


def sides(torch: Any, case: Case, device: str = "cuda") -> tuple[Call, Call]:
    """Our call and torch's."""
    tensors = [tensor(torch, each, getattr(torch, case.dtype), device) for each in case.operands]
    return partial(getattr(ops, case.name), *tensors, **case.options), _peer(torch, case, *tensors)


def compare(torch: Any, case: Case, ours: Any, theirs: Any) -> None:
    found, common = torch.from_dlpack(ours), torch.promote_types(theirs.dtype, torch.float64)
    if found.dtype == torch.uint64:  # numpy's type for a sum of unsigned numbers, and not torch's
        found = found.view(torch.int64)
    if (found.shape, found.dtype) != (theirs.shape, theirs.dtype):
        raise SystemExit(f"{case} gives {found.dtype} of shape {tuple(found.shape)}, unlike torch")
    error, size = (float(x.to(common).norm()) for x in (found.to(common) - theirs, theirs))
    if not error <= _TOLERANCES.get(case.dtype, 1e-11) * size:
        raise SystemExit(f"{case} differs from torch by {error:.2e} in {size:.2e}")


def seconds(torch: Any, call: Call, count: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / count


def medians(torch: Any, *calls: Call) -> list[float]:
    counts = [max(3, int(_ROUND_SECONDS / seconds(torch, call, 3))) for call in calls]
    rounds = [list(map(partial(seconds, torch), calls, counts)) for _ in range(_ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def measure(torch: Any, case: Case) -> Row:
    ours, theirs = sides(torch, case)
    first = seconds(torch, ours, 1)
    compare(torch, case, ours(), theirs())
    own, other = medians(torch, ours, theirs)
    return Row(case, own, other, first)


def summarise(rows: Sequence[Row]) -> None:
    print(
        f"\n{'':<12}{'cases':>6}{'mean':>7}{'worst':>7}{'best':>7}   first call, s: median, worst"
    )
    for family in (*dict.fromkeys(row.case.family for row in rows), "all"):
        own = [row for row in rows if family in (row.case.family, "all")]
        speeds, firsts = [row.speed for row in own], [row.first for row in own]
        print(
            f"{family:<12}{len(own):>6}{statistics.geometric_mean(speeds):>7.2f}{min(speeds):>7.2f}"
            f"{max(speeds):>7.2f}{statistics.median(firsts):>24.2f}{max(firsts):>7.2f}"
        )


def main(seed: int = 0, count: int = 72, words: Sequence[str] = ()) -> None:
    torch, cuda = installed("torch"), kaio_nb.backends.describe("cuda")
    if not (torch and cuda.available and torch.cuda.is_available()):
        print("The drawn cases need an NVIDIA GPU and torch.")
        return
    torch.manual_seed(seed)
    torch.backends.cuda.matmul.allow_tf32 = False
    print(f"{cuda.device}, torch {torch.__version__}, seed {seed}")
    print(f"{'':<76}{'ours us':>10}{'torch us':>10}{'speed':>7}{'first s':>9}")
    rows = []
    for case in itertools.islice(drawn(seed), count):
        if not words or any(word in str(case) for word in words):
            rows.append(measure(torch, case))
            print(rows[-1], flush=True)
    if rows:
        summarise(rows)
