"""Puts object code into this process's memory, for as long as something refers to it."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from functools import cache

import llvmlite.binding as llvm

from kaio_nb.codegen.llvm import abi
from kaio_nb.codegen.llvm.machine import LOCK, RUNTIME_SYMBOLS, WINDOWS_STACK_PROBE, Machine

_ENTRY = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)


class Loaded:
    """`run` is the entry that `abi` describes. Calling it releases the GIL."""

    def __init__(self, object_code: bytes, machine: Machine, name: str = abi.ENTRY) -> None:
        _bind_runtime()
        with LOCK:
            empty = llvm.parse_assembly(f'target triple = "{machine.triple}"')
            # The engine compiles only the empty module, which is quickest with no optimisation.
            linker = llvm.Target.from_triple(machine.triple).create_target_machine(opt=0, jit=True)
            self._engine = llvm.create_mcjit_compiler(
                empty, linker, use_lmm=machine.is_compact or None
            )
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
            self._engine.finalize_object()
            self.address: int = self._engine.get_function_address(name)
        self.run = _ENTRY(self.address)

    def entry(self, name: str) -> Callable[..., None]:
        """Another function with the parameters of `run`."""
        with LOCK:
            return _ENTRY(self._engine.get_function_address(name))


@cache
def pause_address() -> int:
    """A C function that offers the core to another thread."""
    if sys.platform == "win32":
        return address(ctypes.CDLL("kernel32"), "SwitchToThread")
    return address(ctypes.CDLL(None), "sched_yield")


@cache
def _bind_runtime() -> None:
    """A symbol that the engine cannot find crashes the process, so leave nothing to its search."""
    library = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    for name in RUNTIME_SYMBOLS:
        llvm.add_symbol(name, address(library, name))
    if sys.platform == "win32":
        llvm.add_symbol(WINDOWS_STACK_PROBE, address(ctypes.CDLL("ntdll"), WINDOWS_STACK_PROBE))


def address(library: ctypes.CDLL, name: str) -> int:
    return ctypes.cast(library[name], ctypes.c_void_p).value or 0
