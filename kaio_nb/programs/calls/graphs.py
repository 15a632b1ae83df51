"""Graphs: captured from streams or built by hand, and launched."""

from __future__ import annotations

import graphlib
from dataclasses import dataclass
from typing import Any

from kaio_nb.programs.calls.context import Context, call
from kaio_nb.programs.calls.kernels import launching
from kaio_nb.programs.calls.transfers import cudaMemcpy
from kaio_nb.programs.errors import Code, Failed
from kaio_nb.programs.runtime import Capture, Graph, Node, Operation
from kaio_nb.programs.streams import Clock, Stream, joined


@dataclass(frozen=True)
class _Step:
    """A node, in the `branch` that stands for its stream. It follows the steps numbered `after`."""

    work: Operation | Instance | None
    after: list[int]
    branch: Stream


class Instance:
    """A graph as it was when this was made, in an order that its edges allow."""

    def __init__(self, graph: Graph) -> None:
        try:
            order = [*graphlib.TopologicalSorter({n: n.after for n in graph.nodes}).static_order()]
        except graphlib.CycleError:
            raise Failed(Code.InvalidValue, "the graph has a cycle") from None
        numbers = {node: number for number, node in enumerate(order)}
        self.steps: list[_Step] = []
        self.end: Clock = {}
        ends: dict[Node, Stream] = {}
        for node in order:
            branch = next((ends.pop(n) for n in node.after if n in ends), None)
            ends[node] = branch or Stream(f"branch {len(ends) + 1} of a graph")
            work = Instance(node.work) if isinstance(node.work, Graph) else node.work
            self.steps.append(_Step(work, [numbers[n] for n in node.after], ends[node]))

    def run(self, rt: Context, start: Clock) -> Clock:
        """One launch of it starts only when the last has ended."""
        start, ends = joined(start, self.end), list[Clock]()
        for step in self.steps:
            clock = joined(start, *(ends[number] for number in step.after))
            if isinstance(step.work, Instance):
                clock = step.work.run(rt, clock)
            elif step.work:
                rt.order.follow(step.branch, clock)
                rt.submit(step.branch, step.work)
                clock = step.branch.clock
            ends.append(clock)
        self.end = joined(start, *ends)
        return self.end


@call()
def cudaStreamBeginCapture(rt: Context, handle: int, mode: int) -> None:
    if (stream := rt.stream(handle)) is rt.order.default:
        raise Failed(Code.StreamCaptureUnsupported, "the default stream cannot be captured")
    if stream in rt.captures:
        raise Failed(Code.IllegalState, f"{stream.name} is being captured already")
    rt.captures[stream] = Capture(Graph(), [])


@call()
def cudaStreamEndCapture(rt: Context, handle: int, out: int) -> None:
    if (capture := rt.captures.get(rt.stream(handle))) is None:
        raise Failed(Code.IllegalState, "the stream is not being captured")
    rt.captures = {s: c for s, c in rt.captures.items() if c.graph is not capture.graph}
    if capture.graph.is_broken:
        rt.put(out, "Q", 0)
        raise Failed(Code.StreamCaptureInvalidated)
    rt.new_handle(out, capture.graph)


@call()
def cudaStreamIsCapturing(rt: Context, stream: int, out: int) -> None:
    capture = rt.captures.get(rt.stream(stream))
    rt.put(out, "i", 1 + capture.graph.is_broken if capture else 0)


@call()
def cudaGraphCreate(rt: Context, out: int, flags: int) -> None:
    rt.new_handle(out, Graph())


@call("cudaGraphDestroy", "cudaGraphExecDestroy")
def destroy(rt: Context, handle: int) -> None:
    if not isinstance(rt.handles.get(handle), Instance):
        rt.get(handle, Graph)
    del rt.handles[handle]


def _nodes(rt: Context, address: int, count: int) -> list[Node]:
    return [rt.get(handle, Node) for handle in rt.take(address, f"{count}Q")]


@call("cudaGraphAddEmptyNode", arity=4)
def add_node(
    rt: Context, out: int, graph: int, after: int, count: int, work: Operation | Graph | None = None
) -> None:
    rt.get(graph, Graph).nodes.append(node := Node(work, _nodes(rt, after, count)))
    rt.new_handle(out, node)


@call()
def add_kernel_node(
    rt: Context, out: int, graph: int, after: int, count: int, *launch: Any
) -> None:
    add_node(rt, out, graph, after, count, launching(rt, *launch, False))


@call()
def cudaGraphAddChildGraphNode(
    rt: Context, out: int, graph: int, after: int, count: int, child: int
) -> None:
    add_node(rt, out, graph, after, count, Graph(list(rt.get(child, Graph).nodes)))


@call(arity=8)
def cudaGraphAddMemcpyNode1D(
    rt: Context, out: int, graph: int, after: int, count: int, *copy: int
) -> None:
    stream, (to, source, size, kind) = Stream(""), copy
    rt.handles[-1], rt.captures[stream] = stream, Capture(captured := Graph(), [])
    try:
        cudaMemcpy(rt, to, source, size, kind, -1)
    finally:
        del rt.handles[-1], rt.captures[stream]
    add_node(rt, out, graph, after, count, captured)


@call()
def cudaGraphAddDependencies(
    rt: Context, graph: int, firsts: int, seconds: int, details: int, count: int
) -> None:
    for first, second in zip(_nodes(rt, firsts, count), _nodes(rt, seconds, count), strict=True):
        second.after = [*second.after, first]


@call()
def cudaGraphGetNodes(rt: Context, graph: int, out: int, count: int) -> None:
    nodes = rt.get(graph, Graph).nodes
    if out:
        nodes = nodes[: rt.take(count, "Q")[0]]
        for at, node in enumerate(nodes):
            rt.new_handle(out + 8 * at, node)
    rt.put(count, "Q", len(nodes))


@call("cudaGraphInstantiate", "cudaGraphInstantiateWithFlags")
def instantiate(rt: Context, out: int, graph: int, flags: int) -> None:
    rt.new_handle(out, Instance(rt.get(graph, Graph)))


@call()
def cudaGraphLaunch(rt: Context, instance: int, handle: int) -> None:
    stream = rt.stream(handle)
    rt.refuse_capture([stream] * (stream in rt.captures))
    rt.order.follow(stream, rt.get(instance, Instance).run(rt, rt.order.start_of(stream)))
