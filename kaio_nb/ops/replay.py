"""Captures an operation's launches, and replays them as a CUDA graph would.

Choosing the kernels for a call takes several times as long as launching them. The choice depends
only on the forms of the arguments, so later calls repeat the first one's on their own memory.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary, WeakSet

from numpy.typing import NDArray

from kaio_nb.arrays import device_array, layout, regions
from kaio_nb.arrays.adapters import ADAPTERS, current_stream, describe
from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.arrays.interop import as_array
from kaio_nb.backends.devices import environment_backend
from kaio_nb.backends.protocol import Backend, Memory, Pointer
from kaio_nb.ops.job import falls_back
from kaio_nb.runtime.cached_launch import CachedLaunch
from kaio_nb.runtime.call import Call
from kaio_nb.support import context
from kaio_nb.support.bounded_cache import BoundedCache
from kaio_nb.support.context import current, root

F = TypeVar("F", bound=Callable[..., Any])
Place = tuple[int, int]  # the number of a given array or of an allocation, and the bytes past it

_PLAIN = frozenset((int, bool, str, type(None)))
_WORKSPACE_BYTES, _SCRATCH_ALIGNMENT = 1 << 24, 256
_TABLE_BYTES, _MOST_TABLES = 1 << 28, 1024
_GRAPHS: BoundedCache[Hashable, _Graph] = BoundedCache(2048)
_TABLES: dict[Hashable, DeviceArray] = {}
_CONSTANT: WeakSet[Memory] = WeakSet()


def table(backend: Backend, make: Callable[..., NDArray[Any]], *args: Hashable) -> DeviceArray:
    """`make(*args)` on the device, where it is kept for later calls. No kernel may write it."""
    if (array := _TABLES.get(key := (backend, make, args))) is None:
        sizes = [each.nbytes for each in list(_TABLES.values())]
        if sum(sizes) > _TABLE_BYTES or len(sizes) >= _MOST_TABLES:
            _TABLES.clear()
            _GRAPHS.clear()  # they keep their tables alive
        values = make(*args)
        array = device_array.empty(backend, values.shape, values.dtype)
        array[...] = values
        _CONSTANT.add(array._pointer.memory)
        _TABLES[key] = array
    return array


@functools.cache
def _workspace(backend: Backend) -> Memory:
    """Scratch for every replay. They hold the backend's lock, and their launches run in order."""
    return backend.allocate(_WORKSPACE_BYTES)


def replayed(operation: F) -> F:
    """For an operation that gives one array, and whose host code never touches the elements."""
    operation = falls_back(operation)

    @functools.wraps(operation)
    def call(*args: Any, **kwargs: Any) -> Any:
        """Every step before a replay shows in the time of a call."""
        given, out, addresses = args, None, []
        forms: list[Any] = [operation, current().backend, environment_backend()]
        if kwargs:
            given, out = args + tuple(kwargs.values()), kwargs.get("out")
            forms += kwargs
        try:
            for argument in given:
                if (kind := type(argument)) in _PLAIN:
                    forms += kind, argument
                    continue
                form, value = ADAPTERS[kind](argument)
                if type(form) is tuple:
                    forms.append(form)
                    addresses.append(value)
                else:
                    forms += form, value
        except Exception:
            return operation(*args, **kwargs)
        graph = _GRAPHS.get(key := tuple(forms))
        if graph and (out is None or graph.fits(addresses)):
            result = graph.replay(addresses)
            return result if out is None else out

        values = dict(zip((*range(len(args)), *kwargs), map(_with_own_memory, given), strict=True))
        arrays = {n: v for n, v in values.items() if isinstance(v, DeviceArray)}
        if not arrays or [array._address for array in arrays.values()] != addresses:
            return operation(*args, **kwargs)
        graph, keywords = _Graph(arrays, given), {name: values.pop(name) for name in kwargs}
        run = functools.partial(operation, *values.values(), **keywords)
        result = context.call_in(run, capture=graph if graph.fits(addresses) else None)
        if graph.finish(result):
            _GRAPHS[key] = graph
        return result if out is None else out

    return cast(F, call)


def _with_own_memory(value: Any) -> Any:
    """A capture tells arrays apart by their `Memory`, which views of one array would share."""
    if type(describe(value)[0]) is not tuple:
        return value
    array = as_array(value, "an argument")
    if not isinstance(array, DeviceArray) or array._backend.dlpack_device is None:
        return array
    memory = array._pointer.memory
    own = Memory(memory.address, memory.nbytes, memory, memory.may_be_unset)
    form = array.dtype, array.shape, array.strides, array._writeable
    return DeviceArray(array._backend, Pointer(own, array._pointer.offset), *form)


@dataclass(slots=True)
class _Step:
    """A launch, the allocations that it is the first to use, and those that it is the last to.

    `blanks` say where among the kernel's `values` go the addresses that change from call to call.
    """

    cached: CachedLaunch
    places: list[Place | None]
    values: list[Any] = field(default_factory=list)
    blanks: list[tuple[int, int, int]] = field(default_factory=list)
    takes: list[tuple[int, int]] = field(default_factory=list)
    frees: list[int] = field(default_factory=list)


class _Graph(context.Interceptor):
    """It keeps no memory alive but its tables."""

    def __init__(self, arrays: dict[Any, DeviceArray], given: Sequence[Any]) -> None:
        every, self._steps = list(arrays.values()), list[_Step]()
        backend = self._backend = every[0]._backend
        self._stream = current_stream(given, backend)
        # For each memory, its number, and the offset in it from which places count.
        self._origins: WeakKeyDictionary[Memory, Place] = WeakKeyDictionary(
            {a._pointer.memory: (number, a._pointer.offset) for number, a in enumerate(every)}
        )
        self._given = len(every)
        self._sizes: dict[int, int] = {}  # of the allocations
        self._tables: dict[int, Memory] = {}
        spans = (
            (n, *layout.reach(a.shape, a.strides, a.dtype.itemsize)) for n, a in enumerate(every)
        )
        out = list(arrays).index("out") if "out" in arrays else None
        self._apart = [pair for pair in regions.clashes(spans) if out in pair[:2]]
        self._is_sound = (
            backend.optimises
            and backend.dlpack_device is not None  # it has addresses
            and all(array._backend is backend for array in every)
        )

    def fits(self, addresses: Sequence[int]) -> bool:
        """`out` has to be apart from the inputs."""
        for a, b, low, high in self._apart:
            if low < addresses[a] - addresses[b] < high:
                return False
        return self._is_sound

    def launch(self, call: Call) -> None:
        call.run(wait=False)
        self._is_sound &= call.backend is self._backend and call.binding.placement.in_place
        if not self._is_sound:
            return
        places: list[Place | None] = []
        for argument in call.arguments.values():
            if not isinstance(argument, DeviceArray):
                places.append(None)
                continue
            memory = argument._pointer.memory
            if not memory.nbytes:  # any address will do
                places.append((0, 0))
                continue
            if memory not in self._origins:
                number = self._given + len(self._sizes)
                self._origins[memory], self._sizes[number] = (number, 0), memory.nbytes
                if memory in _CONSTANT:
                    self._tables[number] = memory
            number, offset = self._origins[memory]
            places.append((number, argument._pointer.offset - offset))
        cached = CachedLaunch(call, list(call.arguments), [None] * len(places), ())
        self._steps.append(_Step(cached, places))

    def abandon(self) -> None:
        self._is_sound = False

    def finish(self, result: Any) -> bool:
        """Note the result, and say whether the launches can be made again."""
        if not (self._is_sound and self._steps and result._pointer.memory in self._origins):
            return False
        used = {place[0] for step in self._steps for place in step.places if place}
        if not used.issuperset(range(self._given)):  # the host read one, as it does `eps`
            return False
        kept = self._origins[result._pointer.memory][0]
        self._result = kept, result._pointer.offset, result.dtype, result.shape, result.strides
        fixed = self._fixed_addresses(kept)
        self._starts = [fixed.get(number, 0) for number in self._sizes]
        for step in self._steps:
            step.values = step.cached.template.copy()
            for at, position in step.cached.blanks.items():
                number, offset = cast(Place, step.places[position])
                step.values[at] = fixed.get(number, 0) + offset
                step.blanks += [(at, number, offset)] * (number not in fixed)
        for number in self._sizes.keys() - fixed.keys():
            users = [s for s in self._steps if any(p and p[0] == number for p in s.places)]
            users[0].takes.append((number, self._sizes[number]))
            users[-1].frees += [number] * (number != kept)
        return True

    def _fixed_addresses(self, kept: int) -> dict[int, int]:
        """Those of the tables, and of as much scratch as the workspace holds."""
        fixed, used = {number: memory.address for number, memory in self._tables.items()}, 0
        for number, nbytes in self._sizes.items():
            if number not in fixed and number != kept and used + nbytes <= _WORKSPACE_BYTES:
                with self._backend.lock:
                    fixed[number] = _workspace(self._backend).address + used
                used += nbytes + -nbytes % _SCRATCH_ALIGNMENT
        return fixed

    def replay(self, starts: list[int]) -> DeviceArray | None:
        """The result, unless that is one of the given arrays, whose addresses are `starts`."""
        backend, memories = self._backend, {}
        starts += self._starts
        with backend.lock:
            if self._stream and (stream := self._stream()):
                backend.follow(stream)
            for step in self._steps:
                for number, nbytes in step.takes:
                    memory = memories[number] = backend.allocate(nbytes)
                    starts[number] = memory.address
                values, enqueue = step.values.copy(), step.cached.enqueue
                for at, number, offset in step.blanks:
                    values[at] = starts[number] + offset
                if not enqueue or root.recorders or not enqueue(values, 0):
                    step.cached.launch((), [p and starts[p[0]] + p[1] for p in step.places], 0)
                for number in step.frees:
                    del memories[number]
        number, offset, dtype, shape, strides = self._result
        if number < self._given:
            return None
        return DeviceArray(backend, Pointer(memories[number], offset), dtype, shape, strides)
