"""Faults, prints and interrupts.

A lane whose access fails its check runs on, so that its neighbours can keep the path for all lanes
on. It is marked as faulted: it prints and writes nothing more, takes no part in warp operations,
and keeps no loop going. Its block ends at the next barrier.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from kaio_nb import ir
from kaio_nb.codegen.llvm import abi
from kaio_nb.codegen.llvm.arithmetic import Arithmetic
from kaio_nb.codegen.llvm.flow import after_faults
from kaio_nb.codegen.llvm.values import Affine, Value
from kaio_nb.passes.lowering import status

# The iterations that a loop with barriers may take after a fault, without coming to one of them.
_PATIENCE = 1 << 16

_PARAMETERS = "ptr %launch, ptr %arena, i64 %site, i64 %block, i64 %phase, i64 %thread"
_FILL = "\n".join(
    f"  %{name}.at = getelementptr i64, ptr %record, i64 {word}\n"
    f"  store i64 %{name}, ptr %{name}.at"
    for name, word in (
        ("site", status.SITE),
        ("block", status.BLOCK),
        ("phase", status.PHASE),
        ("thread", status.THREAD),
    )
)

# Each gives the record for the caller to put its values in. A worker stops in the phase of its
# first fault, so phases need no comparing.
_ROUTINES = {
    "fault": f"""define internal ptr @fault({_PARAMETERS}) cold noinline nounwind {{
  %limit = getelementptr i64, ptr %launch, i64 {abi.LIMIT}
  atomicrmw min ptr %limit, i64 %block monotonic
  %kept = getelementptr i64, ptr %arena, i64 {abi.FAULT}
  %kept.site = load i64, ptr %kept
  %kept.at = getelementptr i64, ptr %kept, i64 {status.THREAD}
  %kept.thread = load i64, ptr %kept.at
  %first = icmp eq i64 %kept.site, 0
  %kept.block.at = getelementptr i64, ptr %kept, i64 {status.BLOCK}
  %kept.block = load i64, ptr %kept.block.at
  %same.block = icmp eq i64 %block, %kept.block
  %lower.block = icmp ult i64 %block, %kept.block
  %lower.thread = icmp ult i64 %thread, %kept.thread
  %lower = select i1 %same.block, i1 %lower.thread, i1 %lower.block
  %keep = or i1 %first, %lower
  %discard = getelementptr i64, ptr %arena, i64 {abi.DISCARD}
  %record = select i1 %keep, ptr %kept, ptr %discard
{_FILL}
  ret ptr %record
}}""",
    "print": f"""define internal ptr @print({_PARAMETERS}) noinline nounwind {{
  %count.at = getelementptr i64, ptr %arena, i64 {abi.PRINTS}
  %count = load i64, ptr %count.at
  %more = add i64 %count, 1
  store i64 %more, ptr %count.at
  %buffer.at = getelementptr i64, ptr %arena, i64 {abi.PRINT_BUFFER}
  %buffer = load ptr, ptr %buffer.at
  %next = getelementptr [{status.RECORD_WORDS} x i64], ptr %buffer, i64 %count
  %fits = icmp ult i64 %count, {status.MAX_PRINTS}
  %discard = getelementptr i64, ptr %arena, i64 {abi.DISCARD}
  %record = select i1 %fits, ptr %next, ptr %discard
{_FILL}
  ret ptr %record
}}""",
}


class Reports:
    """The block's code sets `block`, `group` and `thread` as it goes."""

    def __init__(self, op: Arithmetic, function: ir.Function, stop: str) -> None:
        self.op = op
        self.lanes = op.lanes
        self.code = op.lanes.code
        self.stop = stop
        self.sites = status.sites(function)
        self.can_fault = status.can_fault(self.sites)
        self.after_faults = set(after_faults(function.body) if self.can_fault else ())
        self.block = "0"
        self.group: Value = Affine(ir.I32, "")
        self.thread: Value = Affine(ir.I32, "")
        self.polls = False
        self._numbers = status.numbered(self.sites)
        self._phase = self.code.variable("i64", "phase")

    def start_block(self, block: str) -> None:
        self.block = block
        if self.sites:
            self.code.do(f"store i64 0, ptr {self._phase}")

    def pass_barrier(self) -> None:
        code = self.code
        with code.checking():
            self.stop_if_faulted()
            if self.sites:
                phase = code.value(f"load i64, ptr {self._phase}")
                code.do(f"store i64 {code.value(f'add i64 {phase}, 1')}, ptr {self._phase}")

    def stop_if_faulted(self) -> None:
        if self.can_fault:
            self.code.leave_unless(self.none_faulted(), self.stop, likely=True)

    def limit(self) -> str:
        place = self.code.offset("%launch", 8 * abi.LIMIT)
        return self.code.value(f"load atomic i64, ptr {place} monotonic, align 8")

    def poll(self, in_group: bool, leave: Callable[[], None] | None = None) -> None:
        """End the block on an interrupt or an earlier block's fault.

        `leave` takes the active lanes out of their loop, if all of them have faulted.
        """
        code, self.polls = self.code, True
        with code.checking():
            limit = self.limit()
            if not self.can_fault or (in_group and not leave):
                code.leave_if(code.value(f"icmp slt i64 {limit}, {self.block}"), self.stop, False)
                return
            with code.when(code.value(f"icmp sle i64 {limit}, {self.block}"), likely=False):
                code.leave_if(code.value(f"icmp ne i64 {limit}, {self.block}"), self.stop)
                if leave:
                    with code.when(code.value(f"icmp eq i32 {self.healthy()}, 0")):
                        leave()
                    return
                place = code.offset("%arena", 8 * abi.PATIENCE)
                iterations = code.value(f"add i64 {code.value(f'load i64, ptr {place}')}, 1")
                code.do(f"store i64 {iterations}, ptr {place}")
                code.leave_if(code.value(f"icmp ugt i64 {iterations}, {_PATIENCE}"), self.stop)

    def none_faulted(self) -> str:
        """A scalar that holds while no lane of this worker has faulted."""
        site = self.code.value(f"load i64, ptr {self.code.offset('%arena', 8 * abi.FAULT)}")
        return self.code.value(f"icmp eq i64 {site}, 0")

    def fault(self, site: status.Site, lane: str, values: Sequence[Value]) -> None:
        """One lane faults. `values` are its own."""
        code, place = self.code, self._faulted()
        bit = code.value(f"shl i32 1, {lane}")
        marked = code.value(f"or i32 {code.value(f'load i32, ptr {place}')}, {bit}")
        code.do(f"store i32 {marked}, ptr {place}")
        self._record("fault", site, lane, values)

    def fault_all(self, site: ir.Check, values: Sequence[Value]) -> None:
        lanes = self.lanes
        with self.code.checking(), lanes.each(lanes.bits(lanes.mask), values) as (lane, own):
            self.fault(site, lane, own)

    def print(self, site: ir.Print, values: Sequence[Value]) -> None:
        code, bits = self.code, self.healthy()
        with code.when(code.value(f"icmp ne i32 {bits}, 0")):  # noqa: SIM117
            with self.lanes.each(bits, values) as (lane, own):
                self._record("print", site, lane, own)

    def _faulted(self) -> str:
        first = self.code.offset("%arena", 8 * abi.FAULTED)
        return self.lanes.element(first, ir.I32, self.lanes.scalar(self.group))

    def healthy(self) -> str:
        """The bits of the lanes that are on and have not faulted."""
        code = self.code
        others = code.value(f"xor i32 {code.value(f'load i32, ptr {self._faulted()}')}, -1")
        return code.value(f"and i32 {self.lanes.bits(self.lanes.mask)}, {others}")

    def _record(self, routine: str, site: status.Site, lane: str, values: Sequence[Value]) -> None:
        code = self.code
        code.globals[routine] = _ROUTINES[routine]
        thread = self._word(self.lanes.lane(self.thread, lane))
        phase = code.value(f"load i64, ptr {self._phase}")
        record = code.value(
            f"call ptr @{routine}(ptr %launch, ptr %arena, i64 {self._numbers[site]}, "
            f"i64 {self.block}, i64 {phase}, i64 {thread})"
        )
        for at, value in enumerate(values, status.VALUES):
            code.do(f"store i64 {self._word(value)}, ptr {code.offset(record, 8 * at)}")

    def _word(self, value: Value) -> str:
        if value.type is not ir.BOOL:
            value = self.op.bitcast(value, ir.integer(value.type.size, signed=False))
        return self.lanes.scalar(self.op.cast(value, ir.U64))
