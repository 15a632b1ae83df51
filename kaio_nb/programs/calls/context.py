"""The table of calls, and the loop that serves them."""

from __future__ import annotations

import json
import signal
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

from kaio_nb.backends.protocol import Backend
from kaio_nb.checker import Report
from kaio_nb.programs.build import Binary
from kaio_nb.programs.channel import BadAddress, Channel, Command
from kaio_nb.programs.device_code import MULTIPROCESSORS, DeviceModule
from kaio_nb.programs.errors import Code, Failed, Stopped
from kaio_nb.programs.findings import Log, Site
from kaio_nb.programs.launches import Function, Launcher
from kaio_nb.programs.memory import Allocation
from kaio_nb.programs.runtime import Runtime
from kaio_nb.programs.variables import Variables
from kaio_nb.runtime.call import Call
from kaio_nb.toolchain import nvcc

Handler = Callable[..., "int | None"]
H = TypeVar("H", bound=Handler)

SHARED_BYTES = 163 << 10  # the most that a block can have
_CUBLAS_STATUSES = {Code.InvalidValue: 7, Code.InvalidResourceHandle: 1, Code.MemoryAllocation: 3}
_CUBLAS_FAILED = 13

_CALLS: dict[str, Handler] = {}
_ARITIES: dict[str, int] = {}
_ALWAYS: set[str] = set()


def call(*names: str, arity: int | None = None, always: bool = False) -> Callable[[H], H]:
    """Serve these calls, or the one that the function is named for, with its own `arity`.

    Only those that work `always` do so after a kernel's fault.
    """

    def register(handler: H) -> H:
        for name in names or (handler.__name__,):
            _CALLS[name] = handler
            _ARITIES[name] = handler.__code__.co_argcount - 1 if arity is None else arity
            _ALWAYS.update([name] * always)
        return handler

    return register


def stubs() -> str:
    """The C++ that passes each of NVIDIA's calls on, with the types that its header gives."""
    nvcc.require()
    lines = [
        f"#define CUDART {json.dumps(nvcc.runtime_library(), ensure_ascii=False)}",
        f"#define MULTIPROCESSORS {MULTIPROCESSORS}",
        f"#define SHARED_BYTES {SHARED_BYTES}",
    ]
    for name, arity in _ARITIES.items():
        if name.startswith(("cuda", "cublas")):
            parameters = ", ".join(f"P({name}, {at})" for at in range(arity))
            arguments = "".join(f", p{at}" for at in range(arity))
            body = f'return (RESULT({name}))ask("{name}"{arguments});'
            lines.append(f"RESULT({name}) {name}({parameters}) {{ {body} }}")
    return "\n".join(lines)


class Context(Runtime):
    """`kernels` are by the host's address for each, and are read on first use.

    `unread` has each thread's refused launches, until it asks for its last error.
    """

    def __init__(
        self,
        binary: Binary,
        backend: Backend,
        channel: Channel,
        file: int,
        log: Log,
        checks: bool,
        is_per_thread: bool,
        on_kernel: Callable[[Call, Report | None], object],
    ) -> None:
        super().__init__(backend, channel, file, log, checks, is_per_thread)
        self.module = cache(lambda number: DeviceModule(binary.unit(number), binary.sources))
        self.launcher = Launcher(self, on_kernel)
        self.kernels: dict[int, Callable[[], Function]] = {}
        self.variables = cache(lambda number: Variables(self.memory, partial(self.module, number)))
        self.unread: dict[int, list[tuple[Site, str]]] = {}
        self.streams_made = 0
        self.has_read_times = False

    def free(self, a: Allocation) -> None:
        self.memory.free(a, self.site)
        self.guard.forget(a)
        self.launcher.forget()

    def close(self) -> None:
        """Its parts refer to each other, and their memory must not wait for the collector."""
        self.launcher.forget()
        self.order.wait(self.order.submitted)
        self.handles.clear()
        for a in self.memory.live:
            a.array = a.shared = None
        vars(self.memory).clear()

    def serve(self) -> None:
        """Until a callback returns. The program's end raises ConnectionError."""
        caller = self.thread, self.site
        while (request := self.channel.request()) is not None:
            name, self.thread, site, self.types, *arguments = request
            self.site = tuple(site)
            self.channel.send(Command.RETURN, self._result(name, arguments))
        self.thread, self.site = caller

    def _result(self, name: str, arguments: list[Any]) -> int:
        try:
            if self.sticky and name not in _ALWAYS:
                raise Failed(self.sticky)
            return _CALLS[name](self, *arguments) or 0
        except BadAddress as error:
            self.report_crash(error.address)
            raise Stopped(128 + signal.SIGSEGV) from None
        except Failed as failure:
            is_cublas, message = name.startswith("cublas"), f"this call fails: {failure.why}"
            if failure.why and is_cublas and self.log.drops_result(self.site, name.split("_")[0]):
                hint = "cuBLAS tells of an error only by its result: check that it is 0"
                self.log.report("bad-call", f"{message}; nothing reads its status", self.site, hint)
            elif failure.why:
                self.log.report("error", message, self.site, is_note=True)
            if is_cublas:
                return _CUBLAS_STATUSES.get(Code(failure.code), _CUBLAS_FAILED)
            self.last_errors[self.thread] = failure.code
            return failure.code

    def report_crash(self, address: int) -> None:
        """The host has used memory that it does not have."""
        a, report = self.memory.find(address), self.log.report
        if a and a.freed is not None:
            message = (
                f"the host uses {self.describe(a)}, which was freed at {self.log.line(a.freed)}"
            )
            report("use-after-free", message, self.site, "free it later", a.freed)
        elif a and a.kind == "device":
            message = f"the host uses {self.describe(a)}, which only the GPU can reach"
            hint = "copy between it and the host with cudaMemcpy, or use cudaMallocManaged"
            report("device-pointer", message, self.site, hint, a.site)
        elif a:
            byte = address - a.address
            message = f"the host uses byte {byte:,} of {self.describe(a)}, which has {a.size:,}"
            report("out-of-bounds", message, self.site, other=a.site)
        elif address < 1 << 16:
            report("crash", "the host uses a null pointer", self.site)
        else:
            hint = (
                "look for an index past an array's end, a pointer that is not set, or an array "
                "that is too large for the stack"
            )
            report("crash", "the host uses memory that is not the program's", self.site, hint)
