"""Copies and fills. Each serves its Async form too, which has a `stream`."""

from __future__ import annotations

from kaio_nb.programs import copies
from kaio_nb.programs.calls.context import Context, call
from kaio_nb.programs.copies import DEVICE_TO_HOST, HOST_TO_DEVICE, KINDS, Box, Extent
from kaio_nb.programs.errors import Code, Failed
from kaio_nb.programs.memory import Allocation


def copy(rt: Context, to: Box, source: Box, extent: Extent, kind: int, stream: int | None) -> None:
    copies.copy(rt, to, source, extent, kind, rt.stream(stream or 0), waits=stream is None)


@call("cudaMemcpyAsync")
@call(arity=4)
def cudaMemcpy(
    rt: Context, to: int, source: int, size: int, kind: int, stream: int | None = None
) -> None:
    copy(rt, Box(to), Box(source), (size, 1, 1), kind, stream)


@call("cudaMemcpy2DAsync")
@call(arity=7)
def cudaMemcpy2D(
    rt: Context, to: int, to_pitch: int, source: int, pitch: int, width: int, height: int,
    kind: int, stream: int | None = None,
) -> None:  # fmt: skip
    copy(rt, Box(to, to_pitch), Box(source, pitch), (width, height, 1), kind, stream)


@call("cudaMemsetAsync")
@call(arity=3)
def cudaMemset(rt: Context, to: int, value: int, size: int, stream: int | None = None) -> None:
    cudaMemset2D(rt, to, size, value, size, 1, stream)


@call("cudaMemset2DAsync")
@call(arity=5)
def cudaMemset2D(
    rt: Context, to: int, pitch: int, value: int, width: int, height: int, stream: int | None = None
) -> None:
    box, extent = Box(to, pitch), (width, height, 1)
    copies.fill(rt, box, value, extent, rt.stream(stream or 0), waits=stream is None)


@call("cudaMemset3DAsync")
@call(arity=3)
def cudaMemset3D(
    rt: Context, to: list[int], value: int, extent: Extent, stream: int | None = None
) -> None:
    box = Box(to[0], to[1], to[1] * to[2])
    copies.fill(rt, box, value, extent, rt.stream(stream or 0), waits=stream is None)


def _variable(rt: Context, symbol: int) -> Allocation:
    if symbol not in rt.symbols:
        message = "this call is given no __device__ or __constant__ variable"
        rt.log.report("bad-copy", message, rt.site, "name the variable itself, with no & or quotes")
        raise Failed(Code.InvalidSymbol)
    return rt.symbols[symbol]()


def _require_direction(rt: Context, kind: int, wrong: tuple[int, int]) -> None:
    if kind in wrong:
        message = f"this copy cannot be cudaMemcpy{KINDS[kind]}"
        rt.log.report("wrong-direction", message, rt.site, "leave the direction out")
        raise Failed(Code.InvalidMemcpyDirection)


@call("cudaMemcpyToSymbolAsync")
@call(arity=5)
def cudaMemcpyToSymbol(
    rt: Context, symbol: int, source: int, size: int, at: int, kind: int, stream: int | None = None
) -> None:
    _require_direction(rt, kind, (0, DEVICE_TO_HOST))
    cudaMemcpy(rt, _variable(rt, symbol).address + at, source, size, kind, stream)


@call("cudaMemcpyFromSymbolAsync")
@call(arity=5)
def cudaMemcpyFromSymbol(
    rt: Context, to: int, symbol: int, size: int, at: int, kind: int, stream: int | None = None
) -> None:
    _require_direction(rt, kind, (0, HOST_TO_DEVICE))
    cudaMemcpy(rt, to, _variable(rt, symbol).address + at, size, kind, stream)


@call()
def cudaGetSymbolAddress(rt: Context, out: int, symbol: int) -> None:
    rt.put(out, "Q", _variable(rt, symbol).address)


@call()
def cudaGetSymbolSize(rt: Context, out: int, symbol: int) -> None:
    rt.put(out, "Q", _variable(rt, symbol).size)
