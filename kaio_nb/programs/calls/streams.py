"""Streams, events and callbacks."""

from __future__ import annotations

from dataclasses import dataclass, field

from kaio_nb.programs.calls.context import Context, call
from kaio_nb.programs.channel import NONE, Command
from kaio_nb.programs.errors import Code, Failed
from kaio_nb.programs.runtime import Capture, Operation
from kaio_nb.programs.streams import Clock, Stream, Use

_NON_BLOCKING, _DISABLE_TIMING = 1, 2
_HIGHEST_PRIORITY = -5


@dataclass
class Event:
    """It has a `time` once it is recorded, and a `capture` if that was into a graph."""

    is_timed: bool
    time: float | None = None
    clock: Clock = field(default_factory=dict)
    capture: Capture | None = None


@call("cudaStreamCreate", arity=1)
@call("cudaStreamCreateWithFlags", arity=2)
@call()
def cudaStreamCreateWithPriority(rt: Context, out: int, flags: int = 0, priority: int = 0) -> None:
    rt.streams_made += 1
    rt.new_handle(out, Stream(f"stream {rt.streams_made}", not flags & _NON_BLOCKING))


@call()
def cudaStreamGetFlags(rt: Context, stream: int, out: int) -> None:
    own = rt.stream(stream)
    rt.put(out, "I", not (own.is_blocking or own is rt.order.default))


@call()
def cudaDeviceGetStreamPriorityRange(rt: Context, lowest: int, highest: int) -> None:
    for out, priority in ((lowest, 0), (highest, _HIGHEST_PRIORITY)):
        if out:
            rt.put(out, "i", priority)


@call()
def cudaStreamDestroy(rt: Context, stream: int) -> None:
    rt.get(stream, Stream)
    del rt.handles[stream]


@call("cudaStreamSynchronize", "cudaStreamQuery")
def wait_for_stream(rt: Context, stream: int) -> None:
    """All work is done by the time that the host asks, so a query is a wait."""
    rt.wait_for(rt.stream(stream))


@call()
def cudaStreamWaitEvent(rt: Context, handle: int, event: int, flags: int) -> None:
    stream, awaited = rt.stream(handle), rt.get(event, Event)
    if awaited.capture and any(c.graph is awaited.capture.graph for c in rt.captures.values()):
        own = rt.captures.get(stream, Capture(awaited.capture.graph, []))
        rt.captures[stream] = Capture(own.graph, [*own.last, *awaited.capture.last])
    else:
        rt.order.follow(stream, awaited.clock)


@call("cudaEventCreate", arity=1)
@call()
def cudaEventCreateWithFlags(rt: Context, out: int, flags: int = 0) -> None:
    rt.new_handle(out, Event(not flags & _DISABLE_TIMING))


@call()
def cudaEventDestroy(rt: Context, event: int) -> None:
    rt.get(event, Event)
    del rt.handles[event]


@call("cudaEventRecord", arity=2)
@call()
def cudaEventRecordWithFlags(rt: Context, handle: int, stream: int, flags: int = 0) -> None:
    event, own = rt.get(handle, Event), rt.stream(stream)
    event.capture = rt.captures.get(own)
    if event.capture is None:
        rt.order.follow(own, {})
        event.clock, event.time = own.clock, rt.now()
        rt.is_timed |= event.is_timed


@call("cudaEventSynchronize", "cudaEventQuery")
def wait_for_event(rt: Context, event: int) -> None:
    rt.wait(rt.get(event, Event).clock)


@call()
def cudaEventElapsedTime(rt: Context, out: int, first: int, last: int) -> None:
    start, stop = rt.get(first, Event), rt.get(last, Event)
    if start.time is None or stop.time is None or not (start.is_timed and stop.is_timed):
        raise Failed(Code.InvalidResourceHandle, "an event was never recorded, or keeps no time")
    if rt.checks and not (rt.order.is_over(start.clock) and rt.order.is_over(stop.clock)):
        message = "this reads an event's time without waiting for the work before the event"
        rt.log.report(
            "unwaited", message, rt.site, "call cudaEventSynchronize on the last event first"
        )
    rt.put(out, "f", 1000 * (stop.time - start.time))
    rt.has_read_times = True


def host_function(rt: Context, function: int, data: int, stream: int = NONE) -> Operation:
    """It may start a thread, or set a flag, so from then on the host counts as having waited."""

    def perform() -> list[Use]:
        rt.wait(rt.working.clock)
        rt.channel.send(Command.CALL, function, data, stream)
        rt.serve()
        return []

    return Operation("callback", "the callback", rt.site, perform)


@call()
def cudaStreamAddCallback(rt: Context, stream: int, function: int, data: int, flags: int) -> None:
    rt.submit(rt.stream(stream), host_function(rt, function, data, stream))


@call()
def cudaLaunchHostFunc(rt: Context, stream: int, function: int, data: int) -> None:
    rt.submit(rt.stream(stream), host_function(rt, function, data))
