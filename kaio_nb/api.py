"""`Kernel`, and the ways to make one."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from kaio_nb import frontends
from kaio_nb.arrays import regions
from kaio_nb.frontends.protocol import Module, Specialisation
from kaio_nb.frontends.text import clean
from kaio_nb.runtime.call import ASKED_CHECK_FACTOR, plan, replan
from kaio_nb.runtime.dispatch import Dispatcher
from kaio_nb.runtime.specialiser import TypesNeeded, respelt
from kaio_nb.support import profiler
from kaio_nb.support.errors import CompileError, LaunchError

if TYPE_CHECKING:
    from kaio_nb.checker import Report
    from kaio_nb.debugger import Debugger
    from kaio_nb.measure.benchmark import Benchmark

_FORALL_BLOCK = 256


class Kernel(Dispatcher):
    """A GPU kernel. Launch it with `kernel[grid, block](...)` or `kernel.launch(...)`.

    It is compiled for each new set of argument types, and again when a constant or a helper that
    it uses has changed.
    """

    # The last grid and block, and their launcher.
    _configured: tuple[Any, Callable[..., None]] = (object(), object()), lambda: None

    def __repr__(self) -> str:
        return f"<kernel {self.name}({', '.join(p.name for p in self.parameters)})>"

    def __reduce__(self) -> str:
        """Like a function, a kernel is its own copy, and is pickled by name."""
        return self.name

    @property
    def __signature__(self) -> inspect.Signature:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        return inspect.Signature([inspect.Parameter(p.name, kind) for p in self.parameters])

    def __getitem__(self, config: Any) -> Callable[..., None]:
        """`kernel[grid, block]`, or as in numba `kernel[grid, block, stream, shared_bytes]`."""
        last, launcher = self._configured
        if type(config) is tuple and len(config) == 2:
            if config[0] is not last[0] or config[1] is not last[1]:
                launcher = partial(self.dispatch, (*config, None, 0, True), None)
                self._configured = config, launcher
            return launcher
        if type(config) is not tuple or not 2 <= len(config) <= 4:
            raise LaunchError(
                "a launch takes a grid and a block", hint=f"write {self.name}[grid, block](...)"
            )
        if isinstance(config[2], int) and config[2]:
            raise LaunchError(
                f"the third item of a launch is a stream, and {config[2]} is not one",
                hint=f"for shared memory, write {self.name}[grid, block, 0, {config[2]}](...)",
            )
        options = config[0], config[1], None, config[3] if config[3:] else 0, True
        return partial(self.dispatch, options, config[2])

    def launch(
        self,
        /,
        *args: object,
        grid: Any = None,
        block: Any = None,
        backend: str | None = None,
        shared_bytes: int = 0,
        checked: bool = True,
        stream: object = None,
        **kwargs: object,
    ) -> None:
        """Run the kernel. A grid or block that is left out is worked out where that is possible.

        With `checked=False` there are no bounds checks, and a wrong index may crash the process.
        With no `stream`, a launch on torch's or cupy's arrays goes to that library's current one.
        """
        self.dispatch((grid, block, backend, shared_bytes, checked), stream, *args, **kwargs)

    __call__ = launch

    def forall(
        self, ntasks: int, tpb: int = 0, stream: object = 0, sharedmem: int = 0
    ) -> Callable[..., None]:
        """As in numba, a one-dimensional launch of at least `ntasks` threads, `tpb` to a block."""
        if ntasks < 0:
            raise LaunchError(f"forall cannot run {ntasks} tasks")

        def launch(*args: object, **kwargs: object) -> None:
            block = tpb or self._largest_block(args, kwargs)
            self[-(-ntasks // block), block, stream, sharedmem](*args, **kwargs)

        return launch

    def _largest_block(self, args: Sequence[object], kwargs: Mapping[str, object]) -> int:
        """Up to `_FORALL_BLOCK` threads. CUDA C and PTX may ask for a size, or for a smaller."""
        if self.module.language in ("python", "rust"):
            return _FORALL_BLOCK
        compiled = self.specialise(Specialisation(self.argument_types(self.match(args, kwargs))))
        most = min(compiled.lowered.max_threads or _FORALL_BLOCK, _FORALL_BLOCK)
        return self.definition.block[0] if self.definition.block else most

    def check(
        self,
        /,
        *args: object,
        grid: Any = None,
        block: Any = None,
        shared_bytes: int = 0,
        **kwargs: object,
    ) -> Report:
        """Simulate the launch and report races, faults and the like. The arrays do not change."""
        from kaio_nb.checker import DEFAULT_BUDGET

        call = plan(self, self.match(args, kwargs), grid, block, "sim", shared_bytes)
        return call.check(ASKED_CHECK_FACTOR * DEFAULT_BUDGET)

    def debug(
        self,
        /,
        *args: object,
        grid: Any = None,
        block: Any = None,
        shared_bytes: int = 0,
        block_idx: Any = None,
        **kwargs: object,
    ) -> Debugger:
        """The steps of one block, line by line, on copies of the arrays.

        With no `block_idx` it is the first block to reach a `breakpoint()`, or else block 0.
        """
        from kaio_nb.runtime import debugging

        call = plan(self, self.match(args, kwargs), grid, block, None, shared_bytes)
        whole = debugging.debugger(replan(call, regions.copy(call.arrays)))
        if block_idx is not None:
            return whole.in_block(block_idx)
        stop = debugging.first_breakpoint(call)
        return whole.show(stop)[0] if stop else whole

    def benchmark(
        self,
        /,
        *args: object,
        grid: Any = None,
        block: Any = None,
        backend: str | None = None,
        shared_bytes: int = 0,
        checked: bool = True,
        **kwargs: object,
    ) -> Benchmark:
        """Time the launch on copies of the arrays, and set it against the device's peaks."""
        from kaio_nb.measure.benchmark import benchmark

        arguments = self.match(args, kwargs)
        return benchmark(plan(self, arguments, grid, block, backend, shared_bytes, checked))

    def emit(
        self,
        target: str = "ptx",
        /,
        *args: object,
        arch: str | None = None,
        block: Any = None,
        checked: bool = True,
        **kwargs: object,
    ) -> str:
        """The code for `target`. Example arguments give the types that are not declared.

        Without them, such a kernel has the types of a recent launch.
        """
        examples = self.match(args, kwargs) if args or kwargs else None
        return self.listing(target, arch, examples, block, checked).text


def load(
    text: str,
    scope: Mapping[str, object],
    lang: str | None = None,
    entry: str | None = None,
    constants: Mapping[str, object] | None = None,
    name: str = "<kernel>",
) -> tuple[Module, dict[str, Kernel]]:
    """Parse a cell or file, and make a Kernel of each kernel in it."""
    source = clean(text, name)
    language = lang or frontends.detect(source.text)
    constants = respelt(constants or {}, source, language)
    with profiler.span("compile", f"parse {language}"):
        module = frontends.front_end(language).parse(source, scope, entry, constants)
    if entry is not None and entry not in module.kernels:
        found = f"it has {', '.join(module.kernels)}" if module.kernels else ""
        raise CompileError(f"the source has no kernel called {entry}", hint=found)
    return module, {n: Kernel(module, d, constants) for n, d in module.kernels.items()}


def compile(
    source: str,
    lang: str | None = None,
    entry: str | None = None,
    constants: Mapping[str, object] | None = None,
) -> Kernel:
    """Make a Kernel from source text.

    `lang` is detected when left out. `entry` names the kernel where there are several, and
    `constants` gives values to compile-time parameters and to the outside names that it uses.
    Where every parameter has a declared type, errors in the body are raised here too.
    """
    if not isinstance(source, str):
        raise CompileError(
            f"compile takes source text, not a {type(source).__name__}",
            hint="for a function, use @kaio_nb.kernel; for a file, pass its read_text()",
        )
    _, kernels = load(source, {}, lang, entry, constants)
    if entry is None and not kernels:
        raise CompileError(
            "the source has no kernel",
            hint="a kernel is a function that returns nothing and that no other calls",
        )
    if entry is None and len(kernels) > 1:
        raise CompileError(
            f"the source has several kernels: {', '.join(kernels)}",
            hint=f'choose one, as in entry="{next(iter(kernels))}"',
        )
    result = kernels[entry or next(iter(kernels))]
    with contextlib.suppress(TypesNeeded):
        result.specialise(Specialisation(result.argument_types({})))
    return result


def kernel(function: Callable[..., None]) -> Kernel:
    """Make a Kernel from a `def` in the kernel language. It is compiled when first launched."""
    from kaio_nb.frontends.python import from_function

    module = from_function(function)
    result = Kernel(module, next(iter(module.kernels.values())), {})
    result.__module__ = function.__module__
    return result
