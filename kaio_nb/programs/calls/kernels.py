"""Registering kernels and variables, and launching."""

from __future__ import annotations

import math
from functools import cache, partial
from typing import Any

from kaio_nb.backends.protocol import Limits
from kaio_nb.codegen import occupancy
from kaio_nb.frontends.ptx.names import plain_name
from kaio_nb.programs.calls.context import SHARED_BYTES, Context, call
from kaio_nb.programs.device_code import MULTIPROCESSORS, DeviceKernel
from kaio_nb.programs.errors import Code, Failed, Stopped
from kaio_nb.programs.launches import Configuration, Function
from kaio_nb.programs.runtime import Operation
from kaio_nb.runtime import shape
from kaio_nb.support.errors import CompileError, LaunchError

_LIMITS = Limits()
_REGISTERS = 32  # a thread's, with which any block fits. Only ptxas could tell the true number.
_MAX_DYNAMIC_BYTES = 8  # of cudaFuncAttribute


@call(always=True)
def register_kernel(rt: Context, module: int, stub: int, symbol: str) -> None:
    def read() -> Function:
        try:
            with rt.untimed():
                kernel = DeviceKernel(rt.module(module), symbol)
        except CompileError as error:
            message = f"{plain_name(symbol)} cannot be run: {error.message}"
            rt.log.report("unsupported", message, rt.site)
            raise Stopped from None
        room = _LIMITS.static_shared_bytes - kernel.shared_bytes
        return Function(kernel, rt.variables(module), room)

    rt.kernels[stub] = cache(read)


@call(always=True)
def register_variable(rt: Context, module: int, shadow: int, symbol: str, is_managed: int) -> None:
    """The host reaches a managed variable through the pointer at `shadow`."""
    variables = rt.variables(module)
    variables.registered[symbol] = "managed" if is_managed else "device"
    rt.symbols[shadow] = variable = partial(variables.allocation, symbol)
    if is_managed:
        rt.put(shadow, "Q", variable().address)
        rt.symbols[variable().address] = variable


def _function(rt: Context, stub: int) -> Function:
    if stub not in rt.kernels:
        raise Failed(Code.InvalidResourceHandle, "it is given something that is no kernel")
    return rt.kernels[stub]()


@call(always=True)
def parameter_sizes(rt: Context, stub: int, out: int) -> None:
    sizes = rt.kernels[stub]().kernel.sizes if stub in rt.kernels else []
    rt.put(out, f"{len(sizes) + 1}H", *sizes, 0)


def _resident_blocks(f: Function, threads: int, dynamic_bytes: int) -> int:
    """On one multiprocessor."""
    shared = f.kernel.shared_bytes + dynamic_bytes
    fits = occupancy.estimate("sm_80", max(threads, 1), _REGISTERS, shared)
    return fits.blocks if fits and threads <= _max_threads(f) else 0


def _max_threads(f: Function) -> int:
    return f.kernel.entry.max_threads or _LIMITS.threads


def _refusal(rt: Context, f: Function, c: Configuration) -> tuple[Code, str] | None:
    threads, blocks = math.prod(c.block), math.prod(c.grid)
    try:
        shape.check_block(c.block, _LIMITS)
        shape.check_axes("grid", c.grid, _LIMITS.grid)
    except LaunchError as error:
        return Code.InvalidConfiguration, error.message
    if not blocks:
        return Code.InvalidConfiguration, f"the grid is {shape.show(c.grid)}"
    if threads > _max_threads(f):
        return (
            Code.InvalidValue,
            f"the block has {threads} threads, and __launch_bounds__ allows {_max_threads(f)}",
        )
    if c.shared_bytes > f.max_dynamic_bytes:
        return Code.InvalidValue, (
            f"it asks for {c.shared_bytes:,} bytes of dynamic shared memory, and may have "
            f"{f.max_dynamic_bytes:,} (cudaFuncSetAttribute raises that)"
        )
    if c.is_cooperative:
        most = MULTIPROCESSORS * _resident_blocks(f, threads, c.shared_bytes)
        if blocks > (most := min(most, rt.backend.limits.resident_blocks)):
            why = f"all its {blocks:,} blocks must run at once, and the limit is {most}"
            return Code.CooperativeLaunchTooLarge, why
    return None


def launching(rt: Context, kernel: list[Any], *configuration: Any) -> Operation:
    """`kernel` is its stub and its parameters, and the rest is a `Configuration`."""
    grid, block, shared_bytes, is_cooperative = configuration
    c = Configuration(tuple(grid), tuple(block), shared_bytes, bool(is_cooperative))
    f = _function(rt, kernel[0])
    if refusal := _refusal(rt, f, c):
        why = f"this launch of {f.kernel.name} is illegal: {refusal[1]}"
        # What a function returns may well be read, unless the statement is only its call.
        if "<<<" in rt.log.statement(rt.site) or rt.log.drops_result(rt.site, r"cudaLaunch\w*"):
            rt.unread.setdefault(rt.thread, []).append((rt.site, why))
            why = ""
        raise Failed(refusal[0], why)
    perform = partial(rt.launcher.launch, f, c, bytes.fromhex(kernel[1]), rt.site)
    return Operation("kernel", f.kernel.name, rt.site, perform)


@call()
def launch(
    rt: Context, kernel: list[Any], grid: Any, block: Any, shared: int, stream: int, together: int
) -> None:
    rt.submit(rt.stream(stream), launching(rt, kernel, grid, block, shared, together))


@call()
def function_attributes(
    rt: Context, stub: int, shared: int, threads: int, registers: int, dynamic: int
) -> None:
    f = _function(rt, stub)
    rt.put(shared, "Q", f.kernel.shared_bytes)
    rt.put(threads, "i", _max_threads(f))
    rt.put(registers, "i", _REGISTERS)
    rt.put(dynamic, "i", f.max_dynamic_bytes)


@call()
def cudaFuncSetAttribute(rt: Context, stub: int, attribute: int, value: int) -> None:
    """The other attributes only tune a cache."""
    f = _function(rt, stub)
    if attribute == _MAX_DYNAMIC_BYTES:
        if not 0 <= value <= SHARED_BYTES - f.kernel.shared_bytes:
            raise Failed(
                Code.InvalidValue, f"a block has {SHARED_BYTES:,} bytes of shared memory at most"
            )
        f.max_dynamic_bytes = value


@call("cudaOccupancyMaxActiveBlocksPerMultiprocessor", arity=4)
@call()
def cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    rt: Context, out: int, stub: int, threads: int, dynamic_bytes: int, flags: int = 0
) -> None:
    rt.put(out, "i", _resident_blocks(_function(rt, stub), threads, dynamic_bytes))
