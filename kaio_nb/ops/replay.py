"""Captures an operation's launches, and replays them as a CUDA graph would.

Choosing the kernels for a call takes several times as long as launching them. The choice depends
only on the forms of the arguments, so later calls repeat the first one's on their own memory.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

from kaio_nb.arrays import layout, regions
from kaio_nb.arrays.adapters import ADAPTERS, current_stream, describe
from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.arrays.interop import as_array
from kaio_nb.backends.devices import environment_backend
from kaio_nb.backends.protocol import Memory, Pointer
from kaio_nb.ops.job import falls_back
from kaio_nb.runtime.cached_launch import CachedLaunch
from kaio_nb.runtime.call import Call
from kaio_nb.support import context
from kaio_nb.support.bounded_cache import BoundedCache
from kaio_nb.support.context import current

F = TypeVar("F", bound=Callable[..., Any])
Place = tuple[int, int]  # the number of a given array or of an allocation, and the bytes past it

_MAX_GRAPHS = 256


def replayed(operation: F) -> F:
    """For an operation that gives one array, and whose host code never touches the elements."""
    graphs: BoundedCache[Hashable, _Graph] = BoundedCache(_MAX_GRAPHS)
    operation = falls_back(operation)

    @functools.wraps(operation)
    def call(*args: Any, **kwargs: Any) -> Any:
        """Every step before a replay shows in the time of a call."""
        given, out = ((*args, *kwargs.values()), kwargs.get("out")) if kwargs else (args, None)
        forms, addresses = [current().backend, environment_backend(), *kwargs], []
        try:
            for argument in given:
                form, value = ADAPTERS[type(argument)](argument)
                if type(form) is tuple:
                    forms.append(form)
                    addresses.append(value)
                else:
                    forms += form, value
        except Exception:
            return operation(*args, **kwargs)
        if (graph := graphs.get(key := tuple(forms))) and graph.fits(addresses):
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
            graphs[key] = graph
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


@dataclass
class _Step:
    """A launch, the allocations that it is the first to use, and those that it is the last to."""

    cached: CachedLaunch
    places: list[Place | None]
    takes: list[tuple[int, int]]
    frees: list[int] = field(default_factory=list)


class _Graph(context.Interceptor):
    """It keeps no memory alive."""

    def __init__(self, arrays: dict[Any, DeviceArray], given: Sequence[Any]) -> None:
        every, self._steps = list(arrays.values()), list[_Step]()
        backend = self._backend = every[0]._backend
        self._stream = current_stream(given, backend)
        # For each memory, its number, and the offset in it from which places count.
        self._origins: WeakKeyDictionary[Memory, Place] = WeakKeyDictionary(
            {a._pointer.memory: (number, a._pointer.offset) for number, a in enumerate(every)}
        )
        self._given = self._count = len(every)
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
        takes: list[tuple[int, int]] = []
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
                self._origins[memory] = self._count, 0
                takes.append((self._count, memory.nbytes))
                self._count += 1
            number, offset = self._origins[memory]
            places.append((number, argument._pointer.offset - offset))
        cached = CachedLaunch(call, list(call.arguments), [None] * len(places), ())
        self._steps.append(_Step(cached, places, takes))

    def abandon(self) -> None:
        self._is_sound = False

    def finish(self, result: Any) -> bool:
        """Note the result, and say whether the launches can be made again."""
        if not (self._is_sound and self._steps and result._pointer.memory in self._origins):
            return False
        kept = self._origins[result._pointer.memory][0]
        self._result = kept, result._pointer.offset, (result.dtype, result.shape, result.strides)
        last_uses = {place[0]: step for step in self._steps for place in step.places if place}
        for number, step in last_uses.items():
            if number >= self._given and number != kept:
                step.frees.append(number)
        return True

    def replay(self, starts: list[int]) -> DeviceArray | None:
        """The result, unless that is one of the given arrays, whose addresses are `starts`."""
        backend, memories = self._backend, {}
        with backend.lock:
            if self._stream and (stream := self._stream()):
                backend.follow(stream)
            for step in self._steps:
                for number, nbytes in step.takes:
                    memory = memories[number] = backend.allocate(nbytes)
                    starts.append(memory.address)
                step.cached.launch((), [p and starts[p[0]] + p[1] for p in step.places], 0)
                for number in step.frees:
                    del memories[number]
        number, offset, form = self._result
        if number < self._given:
            return None
        return DeviceArray(backend, Pointer(memories[number], offset), *form)
