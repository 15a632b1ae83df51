"""A conformance case is data, so that every route from source to result can run it."""

import contextlib
import io
import itertools
import math
import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest

import kaio_nb

_TYPE_NEEDS = {"float64": "f64", "int64": "i64", "uint64": "i64", "float16": "f16"}


@dataclass(frozen=True)
class Near:
    """Expected values, with a tolerance for floats. With none, even the sign of a zero must match.

    `ulps` and `absolute` broadcast against `values`. `describe` names the element at an index.
    """

    values: object
    ulps: object = 0
    absolute: object = 0
    describe: Callable = str


@dataclass(frozen=True)
class Fault:
    """The fault that a launch must raise, on the source line that ends in `# fault`."""

    kind: str
    block: object
    thread: object
    mentions: tuple = ()


@dataclass
class Case:
    """One launch and what it must do.

    arguments  Makes fresh arguments, by name and in order.
    expected   Takes fresh arguments by name, and gives the arrays that change. The others must not.
               Left out, it is what Python does with the source, one thread after another.
    observe    Where threads race, takes the arguments after the launch and gives what to compare.
    findings   The kinds that the checker reports, where the launch does not fault.
    needs      What a route may lack. Those that the arguments show (f16, f64, i64) are added:
               warp32      warps are 32 wide
               progress    a thread may wait for another with no barrier
               ieee        division, sqrt, fma, subnormals, infinities and NaNs are exact
               aliasing    arguments overlap
               speed       too much work for a simulator
    flushes    Set for a device with no f32 subnormals: tiny inputs and results are not compared.
    """

    name: str
    source: str
    arguments: Callable
    expected: Callable | None = None
    grid: object = 1
    block: object = 32
    shared_bytes: int = 0
    checked: bool = True
    fault: Fault | None = None
    prints: tuple = ()
    observe: Callable | None = None
    needs: str = ""
    flushes: bool = False
    findings: str = ""

    def __post_init__(self):
        self.source = textwrap.dedent(self.source).lstrip("\n")

    def requirements(self):
        dtypes = (
            value.dtype.name for value in self.arguments().values() if hasattr(value, "dtype")
        )
        return {*self.needs.split(), *(_TYPE_NEEDS[d] for d in dtypes if d in _TYPE_NEEDS)}

    def launch(self, kernel, arguments, backend):
        kernel.launch(
            *arguments.values(),
            grid=self.grid,
            block=self.block,
            backend=backend,
            shared_bytes=self.shared_bytes,
            checked=self.checked,
        )

    def run_on(self, backend):
        """Check a backend, or skip and say what it lacks."""
        __tracebackhide__ = True
        device = kaio_nb.backends.get(backend)
        if missing := sorted(self.requirements() & _lacks(device).keys()):
            pytest.skip(f"{backend} lacks {_lacks(device)[missing[0]]}")
        case, kernel = self, kaio_nb.compile(self.source)
        if (
            "ieee" in self.needs
            and device.target.name == "shader"
            and not device.adapter.subnormals
        ):
            case = replace(self, flushes=True)
        try:
            case.verify(lambda arguments: self.launch(kernel, arguments, backend))
        except kaio_nb.LaunchError as error:
            if not re.search(r"cannot run on .*(lacks|the adapter's limit)", error.message):
                raise
            pytest.skip(error.message)

    def verify(self, run):
        """Check a route. `run(arguments)` launches the case in place, as `launch` does."""
        __tracebackhide__ = True
        arguments = self.arguments()
        with contextlib.redirect_stdout(io.StringIO()) as output:
            if self.fault:
                with pytest.raises(kaio_nb.KernelFault) as raised:
                    run(arguments)
            else:
                run(arguments)
        lines = itertools.zip_longest(output.getvalue().splitlines(), self.prints)
        for number, (got, wanted) in enumerate(lines, 1):
            assert got == wanted, f"printed line {number} is {got!r}, not {wanted!r}"
        if self.fault:
            self._verify_fault(raised.value)
            return
        with np.errstate(all="ignore"):
            expected = self.expected(**self.arguments()) if self.expected else self._as_python()
            if self.observe:
                arguments = self.observe(**arguments)
            else:
                expected = {**self.arguments(), **expected}
            problems = [
                f"{name}: {problem}"
                for name, wanted in expected.items()
                if isinstance(arguments[name], np.ndarray)
                for problem in differences(
                    arguments[name], wanted, self.flushes and self.arguments()
                )
            ]
        if problems:
            pytest.fail("\n".join([f"{self.name} gave wrong results", *problems]), pytrace=False)

    def _verify_fault(self, error):
        lines = self.source.splitlines()
        (line,) = (n for n, text in enumerate(lines, 1) if text.endswith("# fault"))
        fault = self.fault
        wanted = (fault.kind, line, _three(fault.block, 0), _three(fault.thread, 0))
        assert (error.kind, error.line, error.block, error.thread) == wanted, (
            f"{error}\nis not {wanted}"
        )
        for words in fault.mentions:
            assert words in str(error), f"{error}\ndoes not say {words}"

    def _as_python(self):
        grid, block = _three(self.grid, 1), _three(self.block, 1)
        scope = {
            "grid_dim": _position(grid),
            "block_dim": _position(block),
            "local": np.zeros,
            "unroll": iter,
            "const": object,
            "i32": np.int32,
            "f32": np.float32,
            "math": math,
        }
        exec(self.source, scope)
        arguments = self.arguments()
        for b, t in itertools.product(np.ndindex(grid), np.ndindex(block)):
            overall = (b[axis] * block[axis] + t[axis] for axis in range(3))
            scope.update(
                block_idx=_position(b), thread_idx=_position(t), global_idx=_position(overall)
            )
            scope["kernel"](*arguments.values())
        return arguments


def _lacks(device):
    """What a backend does not promise, in words. See `Case.needs`."""
    if device.name == "sim":
        return {"speed": "the speed"}
    lacks = {"progress": "a promise that a waiting thread lets others run"}
    if device.target.name == "hip":
        return lacks if device.target.warp_size == 32 else {**lacks, "warp32": "waves of 32"}
    if device.target.name != "shader":
        return {}
    return lacks if device.is_gpu else {**lacks, "speed": "the speed, on a software adapter"}


def _tiny(arguments, length):
    """In a table of that many columns, those with an f32 so small that three make a subnormal."""
    sizes = [
        abs(value.astype(np.float64))
        for value in arguments.values()
        if getattr(value, "shape", None) == length and value.dtype.name in ("float32", "bfloat16")
    ]
    return np.any([(size > 0) & (size < 2.0**-40) for size in sizes], axis=0)


def differences(got, wanted, flushed=None):
    """A line for the first wrong element in each row. `flushed` has the inputs, if it `flushes`."""
    near = wanted if isinstance(wanted, Near) else Near(wanted)
    values = np.broadcast_to(np.asarray(near.values).astype(got.dtype), got.shape)
    if got.dtype.kind in "biu":
        right = got == values
    else:
        a, b = got.astype(np.float64), values.astype(np.float64)
        same = (a == b) & (np.signbit(a) == np.signbit(b)) | np.isnan(a) & np.isnan(b)
        gap = np.spacing(abs(values)).astype(np.float64) if np.any(near.ulps) else 0
        allowed = near.ulps * np.where(np.isfinite(gap), gap, 0) + near.absolute
        right = (
            same | (a != b) & (abs(a - b) <= allowed) | (a == b) & (np.asarray(near.absolute) > 0)
        )
        if flushed and got.dtype != np.float64:
            right |= (a == 0) & (abs(b) < 2.0**-126)
    if flushed:
        right |= _tiny(flushed, got.shape[-1:])
    wrong = (tuple(map(int, index)) for index in np.argwhere(~right))
    rows = (list(row) for _, row in itertools.groupby(wrong, key=lambda index: index[:-1]))
    return [
        f"{near.describe(row[0])} is {got[row[0]]}, not {values[row[0]]} ({len(row)} in the row)"
        for row in itertools.islice(rows, 12)
    ]


def _three(shape, fill):
    return (*map(int, np.atleast_1d(shape)), fill, fill)[:3]


def _position(xyz):
    return SimpleNamespace(**dict(zip("xyz", xyz, strict=True)))
