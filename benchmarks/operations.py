"""The memory-bound operations beside torch's: `python -m benchmarks.operations [WORD ...]`.

Each side makes whole calls from Python on data that is already on the GPU, and allocates its own
result. The two take turns. Words pick the cases whose names have them.
"""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import kaio_nb
from benchmarks.cuda.peers import installed
from kaio_nb import ops

_ROUNDS, _CALLS = 5, 20
_SIZE = 1 << 26  # elements; in f16 that is still over twice the H100's cache


@dataclass(frozen=True)
class Case:
    """`ours` and `theirs` take normal random arrays of these shapes."""

    name: str
    dtype: str
    shapes: tuple[tuple[int, ...], ...]
    ours: Callable[..., Any]
    theirs: Callable[..., Any]

    def __str__(self) -> str:
        return f"{self.name} {self.dtype} {'x'.join(map(str, self.shapes[0]))}"


def cases(torch: Any) -> Iterator[Case]:
    nn = torch.nn.functional
    square, line = (8192, 8192), (_SIZE,)
    for dtype in ("float32", "float16"):
        for n in (128, 4096, 50257):
            yield Case("softmax", dtype, ((_SIZE // n, n),), ops.softmax, lambda x: x.softmax(-1))
        for n in (768, 4096):
            shapes = (_SIZE // n, n), (n,), (n,)
            layer = lambda x, w, b: nn.layer_norm(x, w.shape, w, b)  # noqa: E731
            yield Case("layer_norm", dtype, shapes, ops.layer_norm, layer)
            rms = lambda x, w: nn.rms_norm(x, w.shape, w, 1e-5)  # noqa: E731
            yield Case("rms_norm", dtype, shapes[:2], ops.rms_norm, rms)
        yield Case("sum", dtype, (line,), ops.sum, torch.sum)
        yield Case("sum axis 1", dtype, (square,), lambda x: ops.sum(x, 1), lambda x: x.sum(1))
        yield Case("sum axis 0", dtype, (square,), lambda x: ops.sum(x, 0), lambda x: x.sum(0))
        yield Case("transpose", dtype, (square,), ops.transpose, lambda x: x.T.contiguous())
        yield Case("gelu", dtype, (line,), ops.gelu, nn.gelu)
    dtype, keys, rows = "float32", (_SIZE // 4,), (16384, 1024)
    yield Case("max axis 1", dtype, (square,), lambda x: ops.max(x, 1), lambda x: x.amax(1))
    yield Case("argmax", dtype, (line,), ops.argmax, torch.argmax)
    yield Case("argmax axis 1", dtype, (square,), lambda x: ops.argmax(x, 1), lambda x: x.argmax(1))
    yield Case("argmax axis 0", dtype, (square,), lambda x: ops.argmax(x, 0), lambda x: x.argmax(0))
    yield Case("silu_gate", dtype, (line, line), ops.silu_gate, lambda a, b: nn.silu(a) * b)
    yield Case("cumsum", dtype, (line,), ops.cumsum, lambda x: x.cumsum(0))
    yield Case("cumsum axis 1", dtype, (square,), lambda x: ops.cumsum(x, 1), lambda x: x.cumsum(1))
    yield Case(
        "histogram, 256 bins",
        dtype,
        (line,),
        lambda x: ops.histogram(x, 256, (-4, 4))[0],
        lambda x: x.histc(256, -4, 4),
    )
    for shape in (keys, rows):
        yield Case("sort", dtype, (shape,), ops.sort, lambda x: x.sort().values)
        yield Case("argsort", dtype, (shape,), ops.argsort, lambda x: x.argsort(stable=True))
    yield Case("fft", "complex64", ((4096, 4096),), ops.fft, torch.fft.fft)


def seconds(torch: Any, function: Callable[..., Any], arrays: list[Any]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(_CALLS):
        function(*arrays)
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / _CALLS


def prepare(torch: Any, case: Case) -> list[tuple[Callable[..., Any], list[Any]]]:
    """Both sides with their arguments, once they are compiled, tuned and found to agree."""
    dtype = getattr(torch, case.dtype)
    tensors = [torch.randn(shape, dtype=dtype, device="cuda") for shape in case.shapes]
    arrays = [kaio_nb.to_device(tensor, "cuda") for tensor in tensors]
    found, expected = torch.from_dlpack(case.ours(*arrays)), case.theirs(*tensors)
    common = torch.promote_types(expected.dtype, torch.float64)
    error = torch.linalg.norm((found.to(common) - expected).ravel())
    if not error <= 2e-3 * torch.linalg.norm(expected.to(common).ravel()):
        raise SystemExit(f"{case} disagrees with torch")
    return [(case.ours, arrays), (case.theirs, tensors)]


def main(words: list[str]) -> None:
    torch, cuda = installed("torch"), kaio_nb.backends.describe("cuda")
    if not (torch and cuda.available and torch.cuda.is_available()):
        print("The operations' benchmark needs an NVIDIA GPU and torch.")
        return
    print(f"{cuda.device}, torch {torch.__version__}")
    print(f"{'':<36}{'ours us':>10}{'torch us':>10}{'speed':>8}")
    for case in cases(torch):
        if not words or any(word in str(case) for word in words):
            sides = prepare(torch, case)
            rounds = [[seconds(torch, *side) for side in sides] for _ in range(_ROUNDS)]
            ours, theirs = (1e6 * statistics.median(times) for times in np.transpose(rounds))
            print(f"{case!s:<36}{ours:>10.1f}{theirs:>10.1f}{theirs / ours:>8.2f}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
