"""Moves values between their scalar and vector forms, and knows which lanes are on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from kaio_nb import ir
from kaio_nb.codegen.llvm.machine import Machine
from kaio_nb.codegen.llvm.text import FunctionText
from kaio_nb.codegen.llvm.values import LLVM_TYPES, Affine, Same, Test, Value, Vector, uniform, wrap

_UNROLLED_LANES = 8


class Lanes:
    """`mask` names the bool vector of the lanes that are on, or is None when all of them are.

    FunctionText that touches memory runs only while at least one lane is on.
    """

    def __init__(self, code: FunctionText, width: int, machine: Machine) -> None:
        self.code = code
        self.width = width
        self.machine = machine
        self.mask: str | None = None
        self.mask_type = f"<{width} x i32>"
        self.flags_type = f"<{width} x i1>"
        self.all_bits = wrap(ir.I32, (1 << width) - 1)
        self.types = {t: f"<{width} x {name}>" for t, name in LLVM_TYPES.items()}
        self.types[ir.BOOL] = self.mask_type
        self._scratch: list[str] = []

    def scalar(self, value: Value) -> str:
        """A uniform value, or the first lane of an affine value."""
        if isinstance(value, Affine):
            if value.base and value.const:
                return self.code.pure(f"add i{value.type.bits} {value.base}, {value.const}")
            return value.base or str(value.const)
        assert isinstance(value, Same)
        return value.ref

    def vector(self, value: Value) -> str:
        if isinstance(value, Vector):
            return value.ref
        if isinstance(value, Test):
            return value.vector()
        element = LLVM_TYPES[value.type]
        if isinstance(value, Affine) and value.step:
            lanes = (wrap(value.type, value.const + n * value.step) for n in range(self.width))
            steps = f"<{', '.join(f'{element} {n}' for n in lanes)}>"
            if not value.base:
                return steps
            base = self.splat(element, value.base)
            return self.code.pure(f"add {self.types[value.type]} {base}, {steps}")
        ref = self.scalar(value)
        if value.type is ir.BOOL:
            element = "i32"
            ref = {"true": "-1", "false": "0"}.get(ref) or self.code.pure(f"sext i1 {ref} to i32")
        return self.splat(element, ref)

    def splat(self, element: str, ref: str) -> str:
        if not ref.startswith("%"):
            return f"splat ({element} {ref})"
        type = f"<{self.width} x {element}>"
        first = self.code.pure(f"insertelement {type} poison, {element} {ref}, i32 0")
        return self.code.pure(
            f"shufflevector {type} {first}, {type} poison, {self.mask_type} zeroinitializer"
        )

    def flags(self, bools: str) -> str:
        """A bool vector as the i1 vector that `select` and masked accesses take."""
        return self.code.pure(f"icmp slt {self.mask_type} {bools}, zeroinitializer")

    def bools(self, flags: str) -> str:
        return self.code.pure(f"sext {self.flags_type} {flags} to {self.mask_type}")

    def bits(self, bools: str | None) -> str:
        """An i32 with a bit for each lane that is true."""
        if bools is None:
            return str(self.all_bits)
        bits = self.code.pure(f"bitcast {self.flags_type} {self.flags(bools)} to i{self.width}")
        return bits if self.width == 32 else self.code.pure(f"zext i{self.width} {bits} to i32")

    def any(self, bools: str) -> str:
        return self.code.pure(f"icmp ne i32 {self.bits(bools)}, 0")

    def every(self, bools: str) -> str:
        return self.code.pure(f"icmp eq i32 {self.bits(bools)}, {self.all_bits}")

    def invert(self, bools: str) -> str:
        return self.code.pure(f"xor {self.mask_type} {bools}, splat (i32 -1)")

    def active(self, bools: str) -> str:
        """The lanes that are on and true."""
        if self.mask is None:
            return bools
        return self.code.pure(f"and {self.mask_type} {self.mask}, {bools}")

    def all_true(self, value: Value) -> str:
        """A scalar that holds only if `value` does in each active lane, and nearly always then."""
        if isinstance(value, Same):
            return value.ref
        if self.mask is None:
            return value.all if isinstance(value, Test) else self.every(self.vector(value))
        failing = self.active(self.invert(self.vector(value)))
        return self.code.pure(f"icmp eq i32 {self.bits(failing)}, 0")

    def lowest(self, bits: str) -> str:
        return self.code.pure(
            self.code.intrinsic("llvm.cttz.i32", "i32", ("i32", bits), ("i1", "0"))
        )

    def first_lane(self) -> str:
        if self.mask is None:
            return "0"
        return self.code.pure(f"and i32 {self.lowest(self.bits(self.mask))}, {self.width - 1}")

    def first(self, value: Value) -> Value:
        """The first active lane's value, as a uniform one."""
        return value if value.is_uniform else self.lane(value, self.first_lane())

    def lane(self, value: Value, lane: str) -> Value:
        code, type = self.code, value.type
        if value.is_uniform:
            return value
        if isinstance(value, Affine):
            if type.size == 8:
                lane = code.pure(f"zext i32 {lane} to i64")
            steps = code.pure(f"mul i{type.bits} {lane}, {value.step}")
            return Affine(type, code.pure(f"add i{type.bits} {self.scalar(value)}, {steps}"))
        ref = code.pure(f"extractelement {self.types[type]} {self.vector(value)}, i32 {lane}")
        return uniform(type, code.pure(f"icmp slt i32 {ref}, 0") if type is ir.BOOL else ref)

    def blend(self, type: ir.Scalar, bools: str, yes: str, no: str) -> str:
        t = self.types[type]
        return self.code.pure(f"select {self.flags_type} {self.flags(bools)}, {t} {yes}, {t} {no}")

    def shuffle(self, type: ir.Scalar, a: str, b: str, sources: Iterable[int]) -> str:
        """The lanes of `b` are numbered after those of `a`."""
        t, order = self.types[type], ", ".join(f"i32 {source}" for source in sources)
        return self.code.pure(f"shufflevector {t} {a}, {t} {b}, {self.mask_type} <{order}>")

    def scratch(self, index: int) -> str:
        """Stack room for one vector, which holds nothing from one statement to the next."""
        while len(self._scratch) <= index:
            self._scratch.append(self.code.name("scratch"))
            self.code.allocas.append(
                f"  {self._scratch[-1]} = alloca [{self.width} x i64], align 64"
            )
        return self._scratch[index]

    def element(self, pointer: str, type: ir.Scalar, lane: str) -> str:
        return self.code.pure(f"getelementptr {LLVM_TYPES[type]}, ptr {pointer}, i32 {lane}")

    @contextmanager
    def each(self, bits: str, values: Sequence[Value]) -> Iterator[tuple[str, list[Value]]]:
        """A loop over the lanes in `bits`, which is not 0. Gives the lane and its `values`."""
        code = self.code
        spilled = self._spill(values)
        before, head, latch = code.block, code.label("lane"), code.label("latch")
        left, rest = code.name(), code.name()
        code.place(head)
        code.do(f"{left} = phi i32 [{bits}, %{before}], [{rest}, %{latch}]")
        with code.scope():
            lane = code.value(code.intrinsic("llvm.cttz.i32", "i32", ("i32", left), ("i1", "1")))
            yield lane, self._own(values, spilled, lane)
        code.place(latch)
        code.do(f"{rest} = and i32 {left}, {code.value(f'add i32 {left}, -1')}")
        code.leave_if(code.value(f"icmp ne i32 {rest}, 0"), head)

    def each_unrolled(
        self, values: Sequence[Value], write: Callable[[str, list[Value]], None]
    ) -> None:
        """Like `each` for all lanes, but with several to an iteration, for code that is short."""
        spilled, at_once = self._spill(values), min(self.width, _UNROLLED_LANES)
        with self.code.count(self.width // at_once, "lanes") as iteration:
            first = self.code.value(f"mul nuw nsw i32 {iteration}, {at_once}")
            lanes = [self.code.value(f"add nuw nsw i32 {first}, {at}") for at in range(at_once)]
            # Read first: a processor may hold a load until earlier stores have their addresses.
            for lane, own in [(lane, self._own(values, spilled, lane)) for lane in lanes]:
                write(lane, own)

    def _spill(self, values: Sequence[Value]) -> dict[int, str]:
        code = self.code
        spilled: dict[int, str] = {}
        for at, value in enumerate(values):
            if isinstance(value, Vector) and value.type is not ir.BOOL:
                spilled[at] = self.scratch(1 + len(spilled))
                code.do(f"store {self.types[value.type]} {value.ref}, ptr {spilled[at]}, align 64")
        return spilled

    def _own(self, values: Sequence[Value], spilled: dict[int, str], lane: str) -> list[Value]:
        own = []
        for at, value in enumerate(values):
            if at in spilled:
                place = self.element(spilled[at], value.type, lane)
                ref = self.code.value(f"load {LLVM_TYPES[value.type]}, ptr {place}")
                own.append(uniform(value.type, ref))
            else:
                own.append(self.lane(value, lane))
        return own

    def either(
        self, condition: str, yes: Callable[[], Value | None], no: Callable[[], Value | None]
    ) -> Value | None:
        """Branch on a likely scalar. The result is uniform if the first arm's is."""
        code = self.code
        labels, end = (code.label("usual"), code.label("unusual")), code.label("end")
        code.branch(condition, *labels, likely=True)
        results: list[Value] = []
        edges = []
        for label, arm in zip(labels, (yes, no), strict=True):
            code.place(label)
            with code.scope():
                if (result := arm()) is not None:
                    results.append(result)
                    same = results[0].is_uniform
                    ref = self.scalar(self.first(result)) if same else self.vector(result)
                    edges.append(f"[{ref}, %{code.block}]")
            code.jump(end)
        code.place(end)
        if not results:
            return None
        type = results[0].type
        if results[0].is_uniform:
            return uniform(type, code.value(f"phi {LLVM_TYPES[type]} {', '.join(edges)}"))
        return Vector(type, code.value(f"phi {self.types[type]} {', '.join(edges)}"))
