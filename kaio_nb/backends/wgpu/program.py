"""A kernel as WebGPU pipelines: binds its arguments, dispatches it, and reads what it reported."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import wgpu

from kaio_nb import ir
from kaio_nb.backends import records
from kaio_nb.backends.protocol import Launch, Memory, Outcome, Pointer, Program
from kaio_nb.backends.wgpu import adapters, needs
from kaio_nb.backends.wgpu.device import WgpuDevice
from kaio_nb.codegen.shader import wgsl
from kaio_nb.passes.lowering import shader as shaders
from kaio_nb.passes.lowering import status
from kaio_nb.passes.lowering.shader import form
from kaio_nb.passes.lowering.shader.form import Shader
from kaio_nb.passes.lowering.status import Record
from kaio_nb.support import background
from kaio_nb.support.errors import Dim3, LaunchError
from kaio_nb.support.source import Span

# The largest alignment that WebGPU may ask of an offset into a buffer.
_ALIGNMENT = 256
_LLVMPIPE_ITERATIONS = 65535
_LLVMPIPE_NESTING = 76  # it gives wrong results past 80, without a word, and adds a few itself


@dataclass
class Bound:
    """A launch with its buffers chosen. Each dispatch has its uniforms and its blocks along x.

    `pooled` has the arrays that are copied into a binding that they share, and where in it.
    """

    shader: Shader
    pipeline: Any
    grid: Dim3
    memories: list[Memory] = field(default_factory=list)
    dispatches: list[tuple[bytes, int]] = field(default_factory=list)
    pooled: list[tuple[Memory, Memory, int, bool]] = field(default_factory=list)


def _size(memory: Memory) -> int:
    size: int = memory.owner.size  # type: ignore[attr-defined]
    return size


class WgpuProgram(Program):
    def __init__(self, backend: WgpuDevice, function: ir.Function) -> None:
        self.backend, self.function = backend, function
        self.sites, self.layout = status.sites(function), function.layout()
        # A shader's shared memory has a fixed size, so each dynamic size is a pipeline of its own.
        self._pipelines: dict[int, tuple[Shader, Any]] = {}
        if not any(b.space == "shared" and b.shape is None for b in ir.buffers(function.body)):
            self._pipeline(0)

    def _refuse(self, why: str, hint: str = "") -> LaunchError:
        return LaunchError(
            f"{self.function.name} cannot run on {self.backend.name}: {why}", hint=hint
        )

    def _pipeline(self, shared_bytes: int) -> tuple[Shader, Any]:
        if shared_bytes in self._pipelines:
            return self._pipelines[shared_bytes]
        shader = shaders.lower(self.function, self.backend.adapter, shared_bytes, hosted=True)
        if why := needs.missing_type(shader.body, self.backend.features):
            raise self._refuse(why)
        if self.backend.adapter.llvmpipe and needs.nesting(shader.body) > _LLVMPIPE_NESTING:
            raise self._refuse(
                f"its branches and early exits nest over {_LLVMPIPE_NESTING} deep, which is too "
                "much for this software adapter",
                "use the cpu backend",
            )
        needed = sum(
            -(-b.nbytes // 16) * 16 for b in ir.buffers(shader.body) if b.space == "shared"
        )
        if why := needs.shared_memory(needed, self.backend.limits):
            raise self._refuse(why)
        self._pipelines[shared_bytes] = shader, self.compile(shader)
        return self._pipelines[shared_bytes]

    def compile(self, shader: Shader) -> Any:
        device = self.backend.gpu
        first = "uniform" if shader.uniform_space == "uniform" else "read-only-storage"
        rest = ("storage" if shader.writes(b) else "read-only-storage" for b in shader.bindings)
        entries = [
            {"binding": number, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": {"type": kind}}
            for number, kind in enumerate([first, *rest])
        ]
        layout = device.create_bind_group_layout(entries=entries)
        try:
            text = wgsl.show(shader).text
            stage = {"module": adapters.shader_module(device, text, shader.may_stray)}
            bindings = device.create_pipeline_layout(bind_group_layouts=[layout])
            background.entering_native_code()
            pipeline = device.create_compute_pipeline(layout=bindings, compute=stage)
        except wgpu.GPUError as error:
            raise self._refuse(
                f"the driver refused it: {error}", "the cpu backend can run it"
            ) from None
        return pipeline, layout

    def bind(self, launch: Launch) -> Bound:
        backend, device = self.backend, self.backend.gpu
        shader, pipeline = self._pipeline(launch.shared_bytes)
        if math.prod(launch.grid) >= 2**32:
            raise self._refuse(
                f"the grid has {math.prod(launch.grid)} blocks, and the limit is {2**32 - 1}"
            )
        memories = {
            buffer.group: value.memory
            for buffer, value in zip(self.layout, launch.values, strict=True)
            if isinstance(buffer, ir.Buffer) and isinstance(value, Pointer)
        }
        bound = Bound(shader, pipeline, launch.grid)
        starts = dict.fromkeys(memories, 0)
        written = {memories[g] for b in shader.bindings if shader.writes(b) for g in b.groups}
        for binding in shader.bindings:
            parts = list(dict.fromkeys(memories[group] for group in binding.groups))
            memory = parts[0] if parts else backend.status
            # One buffer cannot be bound both to read and to write, even for parts that are apart.
            if len(parts) > 1 or (not shader.writes(binding) and memory in written):
                offsets = np.cumsum([0, *map(_size, parts)]).tolist()
                memory = backend.allocate(offsets[-1])
                bound.pooled += [
                    (part, memory, at, binding.written)
                    for part, at in zip(parts, offsets, strict=False)
                ]
                starts |= {group: offsets[parts.index(memories[group])] for group in binding.groups}
            if _size(memory) > (limit := device.limits["max-storage-buffer-binding-size"]):
                raise self._refuse(
                    f"{binding.buffer.name} takes {memory.nbytes} bytes, and the "
                    f"adapter's limit is {limit}"
                )
            bound.memories.append(memory)

        most = device.limits["max-compute-workgroups-per-dimension"]
        for first in range(0, launch.grid[0], most):
            uniforms = b"".join(self._uniforms(shader, launch, starts, first))
            bound.dispatches.append((uniforms, min(most, launch.grid[0] - first)))
        return bound

    def encode(self, bound: Bound, encoder: Any, **options: object) -> None:
        device, (pipeline, layout) = self.backend.gpu, bound.pipeline
        stride = -(-len(bound.dispatches[0][0]) // _ALIGNMENT) * _ALIGNMENT
        uniforms = device.create_buffer_with_data(
            data=b"".join(data.ljust(stride, b"\0") for data, _ in bound.dispatches),
            usage=wgpu.BufferUsage[bound.shader.uniform_space.upper()],
        )
        for memory, pool, at, _ in bound.pooled:
            encoder.copy_buffer_to_buffer(memory.owner, 0, pool.owner, at, _size(memory))
        compute = encoder.begin_compute_pass(**options)
        compute.set_pipeline(pipeline)
        for number, (_, blocks) in enumerate(bound.dispatches):
            resources = [{"buffer": uniforms, "offset": number * stride, "size": stride}]
            resources += [{"buffer": memory.owner} for memory in bound.memories]
            entries = [{"binding": at, "resource": r} for at, r in enumerate(resources)]
            compute.set_bind_group(0, device.create_bind_group(layout=layout, entries=entries))
            compute.dispatch_workgroups(blocks, *bound.grid[1:])
        compute.end()
        for memory, pool, at, written in bound.pooled:
            if written:
                encoder.copy_buffer_to_buffer(pool.owner, at, memory.owner, 0, _size(memory))

    def submit(self, bound: Bound) -> None:
        encoder = self.backend.gpu.create_command_encoder()
        self.encode(bound, encoder)
        self.backend.gpu.queue.submit([encoder.finish()])

    def _uniforms(
        self, shader: Shader, launch: Launch, starts: dict[int, int], first: int
    ) -> Iterator[bytes]:
        for uniform in shader.uniforms:
            if uniform.kind in ("value", "start"):
                item, value = self.layout[uniform.index], launch.values[uniform.index]
                if isinstance(item, ir.Buffer) and isinstance(value, Pointer):
                    bits = (starts[item.group] + value.offset) // uniform.unit
                else:
                    assert isinstance(item, ir.Temp) and not isinstance(value, Pointer)
                    bits = ir.const(item.type, value).bits
            else:
                bits = {"grid": launch.grid[uniform.index], "first": first, "zero": 0}[uniform.kind]
            yield bits.to_bytes(uniform.temp.type.size, "little")

    def launch(self, launch: Launch) -> Outcome:
        self.clear_status()
        bound = self.bind(launch)
        self.submit(bound)
        header = self.finish(len(bound.dispatches))

        count = min(header[form.FAULTS], form.MAX_FAULTS)
        faults = records.decode_all(self._words, form.FIRST_FAULT, count, self.sites)
        fault = min(faults, key=Record.rank, default=None)
        if fault is None and header[form.STOPPED]:
            raise self._stopped(header[form.STOPPED] - 1)
        prints = records.prints(self._words, header[status.PRINTS], self.sites)
        return Outcome(self.function, launch, fault, *prints)

    def clear_status(self) -> None:
        self.backend.upload(self.backend.status, 0, np.zeros(8 * status.HEADER_WORDS, np.uint8))

    def finish(self, dispatches: int) -> list[int]:
        """Wait for that many dispatches, see that they all ran, and give the status header."""
        header: list[int] = self._words(0, status.HEADER_WORDS).tolist()
        if header[form.DISPATCHES] != dispatches:
            raise self._refuse(
                "the driver skipped the launch, as it does when a block has more threads than "
                "the GPU has room for with this kernel",
                "use a smaller block, or the cpu backend",
            )
        return header

    def _stopped(self, line: int) -> LaunchError:
        iterations = _LLVMPIPE_ITERATIONS if self.backend.adapter.llvmpipe else form.LOOP_BUDGET
        loops = (s.span for s in ir.walk(self.function.body) if isinstance(s, (ir.Loop, ir.For)))
        span: Span | None = next((span for span in loops if line in (0, span.line)), None)
        return LaunchError(
            f"{self.function.name} was stopped: on this adapter a thread's loops may "
            f"take {iterations:,} iterations in all",
            span,
            "if the loop is meant to be that long, or waits for another thread, "
            "use the cpu or cuda backend",
        )

    def _words(self, first: int, count: int) -> Any:
        words = np.empty(count, np.uint64)
        self.backend.download(self.backend.status, 8 * first, words.view(np.uint8))
        return words
