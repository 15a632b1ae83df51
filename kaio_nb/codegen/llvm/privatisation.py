"""Privatisation: each worker keeps its atomic additions apart, so that cores do not contend.

That is invisible where a kernel does nothing to an array but add to it, and never looks at the old
values. Everything has been added in by the time that the worker returns.
"""

from __future__ import annotations

from collections.abc import Callable
from string import Template

from kaio_nb import ir
from kaio_nb.codegen.llvm.addresses import Addresses, Arena
from kaio_nb.codegen.llvm.lanes import Lanes
from kaio_nb.codegen.llvm.values import LLVM_TYPES, Value

_COUNTERS = 4096
_CLEARED_AT_ONCE = 64
_TERMS = 1024
_ADD_TERMS = Template("""define internal void @add_terms.$float(ptr %list) noinline nounwind {
  %element = load ptr, ptr %list
  %count.at = getelementptr i8, ptr %list, i64 8
  %terms = getelementptr i8, ptr %list, i64 16
  %count = load i64, ptr %count.at
  store i64 0, ptr %count.at
  %empty = icmp eq i64 %count, 0
  br i1 %empty, label %done, label %try
try:
  %seen = load atomic $bits, ptr %element monotonic, align $size
  %old = bitcast $bits %seen to $float
  br label %add
add:
  %at = phi i64 [0, %try], [%next, %add]
  %sum = phi $float [%old, %try], [%total, %add]
  %place = getelementptr $float, ptr %terms, i64 %at
  %term = load $float, ptr %place
  %total = fadd $float %sum, %term
  %next = add i64 %at, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %add, label %swap
swap:
  %new = bitcast $float %total to $bits
  %pair = cmpxchg ptr %element, $bits %seen, $bits %new monotonic monotonic
  %swapped = extractvalue {$bits, i1} %pair, 1
  br i1 %swapped, label %done, label %try
done:
  ret void
}""")


def only_added_to(body: ir.Body, is_read: Callable[[ir.Atomic], bool]) -> list[ir.Buffer]:
    accesses = [s for s in ir.accesses(body) if s.access.buffer.space == "global"]
    types = {s.access.buffer.group: s.access.type for s in accesses}
    observed = {
        s.access.buffer.group
        for s in accesses
        if not (isinstance(s, ir.Atomic) and s.name == "atomic_add" and not is_read(s))
        or not (s.access.type is s.access.buffer.dtype is types[s.access.buffer.group])
    }
    return [b for b in dict.fromkeys(s.access.buffer for s in accesses) if b.group not in observed]


class PrivateCounters:
    """A copy of the start of each integer array, as for a histogram."""

    def __init__(self, addresses: Addresses, arena: Arena, buffers: list[ir.Buffer]) -> None:
        self.code = addresses.code
        self.bases = addresses.bases
        self.starts = {buffer: arena.reserve(_COUNTERS * buffer.dtype.size) for buffer in buffers}

    def clear(self) -> None:
        code = self.code
        for buffer, start in self.starts.items():
            t = f"<{_CLEARED_AT_ONCE} x i8>"
            with code.count(_COUNTERS * buffer.dtype.size // _CLEARED_AT_ONCE, "clear") as at:
                place = code.value(
                    f"getelementptr {t}, ptr {code.offset('%arena', start)}, i32 {at}"
                )
                code.do(f"store {t} zeroinitializer, ptr {place}")

    def add(self, buffer: ir.Buffer, pointer: str, amount: str) -> None:
        code, t = self.code, LLVM_TYPES[buffer.dtype]
        address, base = (
            code.pure(f"ptrtoint ptr {p} to i64") for p in (pointer, self.bases[buffer])
        )
        offset = code.pure(f"sub i64 {address}, {base}")
        beyond, end = code.label("beyond"), code.label("end")
        covered = code.value(f"icmp ult i64 {offset}, {_COUNTERS * buffer.dtype.size}")
        code.leave_unless(covered, beyond)
        with code.scope():
            own = code.offset(code.offset("%arena", self.starts[buffer]), offset)
            total = code.value(f"add {t} {code.value(f'load {t}, ptr {own}')}, {amount}")
            code.do(f"store {t} {total}, ptr {own}")
        code.jump(end)
        code.place(beyond)
        code.value(f"atomicrmw add ptr {pointer}, {t} {amount} monotonic")
        code.place(end)

    def flush(self) -> None:
        """A counter that is not zero was reached through the array, so it lies inside it."""
        code = self.code
        for buffer, start in self.starts.items():
            t = LLVM_TYPES[buffer.dtype]
            with code.count(_COUNTERS, "flush") as at:
                own = code.value(f"getelementptr {t}, ptr {code.offset('%arena', start)}, i32 {at}")
                amount = code.value(f"load {t}, ptr {own}")
                with code.when(code.value(f"icmp ne {t} {amount}, 0")):
                    place = code.value(f"getelementptr {t}, ptr {self.bases[buffer]}, i32 {at}")
                    code.value(f"atomicrmw add ptr {place}, {t} {amount} monotonic")


class DeferredSums:
    """Floats cannot be summed apart, as that would round differently from any order of the threads.
    So a worker lists its terms for one element, and adds them one by one in a single update.

    A list is the element's address, a count and the terms. Arrays that may overlap share one.
    """

    def __init__(self, lanes: Lanes, arena: Arena, buffers: list[ir.Buffer]) -> None:
        self.lanes = lanes
        self.code = lanes.code
        types = {buffer.group: buffer.dtype for buffer in buffers}
        starts = {group: arena.reserve(16 + _TERMS * type.size) for group, type in types.items()}
        self.starts = {buffer: starts[buffer.group] for buffer in buffers}

    def clear(self) -> None:
        for start in self.starts.values():
            self.code.do(f"store i64 0, ptr {self.code.offset('%arena', start + 8)}")

    def add(self, buffer: ir.Buffer, pointer: str, terms: Value) -> None:
        """`terms` is one number, or a vector of them."""
        code, lanes, type = self.code, self.lanes, buffer.dtype
        element, count, first = (code.offset("%arena", self.starts[buffer] + n) for n in (0, 8, 16))
        other = code.value(f"icmp ne ptr {code.value(f'load ptr, ptr {element}')}, {pointer}")
        listed = code.value(f"load i64, ptr {count}")
        full = code.value(f"icmp ugt i64 {listed}, {_TERMS - lanes.width}")
        with code.when(code.value(f"or i1 {other}, {full}")):
            self._flush(buffer)
            code.do(f"store ptr {pointer}, ptr {element}")
        listed = code.value(f"load i64, ptr {count}")
        place = code.value(f"getelementptr {LLVM_TYPES[type]}, ptr {first}, i64 {listed}")
        if terms.is_uniform:
            number, value = 1, f"{LLVM_TYPES[type]} {lanes.scalar(terms)}"
        else:
            number, value = lanes.width, f"{lanes.types[type]} {lanes.vector(terms)}"
        code.do(f"store {value}, ptr {place}, align 1")
        code.do(f"store i64 {code.value(f'add i64 {listed}, {number}')}, ptr {count}")

    def flush(self) -> None:
        for buffer in self.starts:
            self._flush(buffer)

    def _flush(self, buffer: ir.Buffer) -> None:
        code, type = self.code, buffer.dtype
        name = f"add_terms.{LLVM_TYPES[type]}"
        code.globals[name] = _ADD_TERMS.substitute(
            float=LLVM_TYPES[type], bits=f"i{type.bits}", size=type.size
        )
        code.do(f"call void @{name}(ptr {code.offset('%arena', self.starts[buffer])})")
