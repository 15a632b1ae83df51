"""Lowers a kernel to a shader, which the WGSL and SPIR-V writers then only have to print."""

from __future__ import annotations

from dataclasses import replace

from kaio_nb import ir
from kaio_nb.analysis.control_flow import collectives
from kaio_nb.analysis.uniformity import Level, analyse
from kaio_nb.passes.lowering.divergence import Barriers, guards_as_returns
from kaio_nb.passes.lowering.lockstep import Exits, Lockstep
from kaio_nb.passes.lowering.shader.form import Adapter, Shader, StorageBinding
from kaio_nb.passes.lowering.shader.statements import StatementLowering
from kaio_nb.passes.lowering.shader.warps import Warps
from kaio_nb.passes.optimising.dead_code import remove_dead_code
from kaio_nb.passes.target import Target, default_block
from kaio_nb.support.source import NOWHERE

# Each of these is the shading language's function of that name.
APPROXIMATE = {
    "fast_exp": "exp",
    "fast_exp2": "exp2",
    "fast_log": "log",
    "fast_log2": "log2",
    "fast_sin": "sin",
    "fast_cos": "cos",
    "fast_sqrt": "sqrt",
    "fast_rsqrt": "inverseSqrt",
}
_NATIVE = frozenset((name, ir.F32) for name in (*APPROXIMATE, "rsqrt"))
TARGET = Target("shader", _NATIVE, unroll_budget=256)

_LLVMPIPE_LANES = 16
# A listing is not for one launch, but a shader states its sizes.
_LISTED_SHARED_BYTES = 16384


def lower(
    function: ir.Function,
    adapter: Adapter,
    shared_bytes: int = _LISTED_SHARED_BYTES,
    hosted: bool = False,
) -> Shader:
    """A `hosted` shader is for our own backend, which checks that it ran."""
    block = function.block or default_block(function)
    plain = StatementLowering(function, block, shared_bytes, adapter)
    body = plain.body(function.body)
    b, reports = plain.b, plain.reports
    tests_loops = adapter.llvmpipe and any(isinstance(s, (ir.Loop, ir.For)) for s in ir.walk(body))

    b.span = NOWHERE
    warps = Warps(b, block, adapter.subgroups)
    body = guards_as_returns(body)
    levels = analyse(replace(function, params=(), body=body, block=block))
    phased = Barriers.of(body, levels).divergent
    control = Exits(b, warps, may_return=not tests_loops)
    for s in collectives(body):
        needed = Level.WARP if warps.native and isinstance(s, ir.Collective) else Level.BLOCK
        if levels.complete(s) < needed:
            control = Lockstep(warps, phased)
            break
    if hosted:
        reports.count_dispatch()
    if reports.iterations:
        reports.skip_if_stopped(together=not (plain.alone and adapter.llvmpipe))
    if tests_loops and block[0] % _LLVMPIPE_LANES:
        # The spare lanes of a short row run on, which may use up the loop budget. They can be told
        # apart only within a branch, where they load zeros.
        always = b.op("eq", plain.uniforms.zero, 0)
        with b.when(always), b.when(b.op("ne", reports.grid_size("x"), 0)):
            control.run(body)
    else:
        control.run(body)
    if tests_loops or (adapter.llvmpipe and phased):
        b.span = NOWHERE
        reports.test_loops()

    body = remove_dead_code(replace(function, body=b.body())).body
    used = set(ir.buffers(body))
    bindings = [*plain.memory.bindings, StorageBinding(reports.buffer, (), written=True)]
    # Threads run on after a fault or a stopped loop, and idle lanes compute too.
    runs_on = reports.can_fault or bool(reports.iterations) or isinstance(control, Lockstep)
    return Shader(
        function.name,
        block,
        tuple(sorted(plain.uniforms.all.values(), key=lambda u: -u.temp.type.size)),
        tuple(binding for binding in bindings if binding.buffer in used),
        frozenset({*plain.memory.atomic, reports.buffer, warps.votes}),
        body,
        "storage" if adapter.llvmpipe else "uniform",
        runs_on or adapter.llvmpipe or not function.is_checked,
    )
