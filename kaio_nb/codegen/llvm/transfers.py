"""Moves a vector to and from memory, where its lanes' elements do not lie side by side."""

from __future__ import annotations

from collections.abc import Iterator

from kaio_nb import ir
from kaio_nb.codegen.llvm.lanes import Lanes
from kaio_nb.codegen.llvm.values import LLVM_TYPES, Value, Vector

MAX_SHUFFLED = 4  # elements from one lane's to the next, as for pixels and `float4`


def load_strided(lanes: Lanes, type: ir.Scalar, pointer: str, step: int) -> Vector:
    """All lanes are on. A load for each, at a constant displacement, is quicker than a gather."""
    code, t, element, ref = lanes.code, lanes.types[type], LLVM_TYPES[type], "poison"
    if _is_dense(type, step):
        for where, places in _pieces(lanes, type, pointer, step):
            piece = code.value(f"load {t}, ptr {where}, align 1")
            sources = (lanes.width + places[n] if n in places else n for n in range(lanes.width))
            ref = lanes.shuffle(type, ref, piece, sources)
        return Vector(type, ref)
    for lane in range(lanes.width):
        own = code.value(f"load {element}, ptr {code.offset(pointer, lane * step)}, align 1")
        ref = code.value(f"insertelement {t} {ref}, {element} {own}, i32 {lane}")
    return Vector(type, ref)


def store_strided(lanes: Lanes, pointer: str, step: int, value: Value) -> None:
    """All lanes are on. What lies between their elements may be another thread's."""
    code, type = lanes.code, value.type
    if step == -type.size or (_is_dense(type, step) and lanes.machine.masks(1)):
        for where, places in _pieces(lanes, type, pointer, step):
            owners = {place: lane for lane, place in places.items()}
            sources = (owners.get(n, 0) for n in range(lanes.width))
            piece = Vector(type, lanes.shuffle(type, lanes.vector(value), "poison", sources))
            if len(owners) == lanes.width:
                code.do(f"store {lanes.types[type]} {piece.ref}, ptr {where}, align 1")
                continue
            mask = f"<{', '.join(f'i32 {-(n in owners)}' for n in range(lanes.width))}>"
            code.do(masked(lanes, "store", type, ("ptr", where), mask, piece))
        return
    for lane in range(lanes.width):
        own, where = lanes.scalar(lanes.lane(value, str(lane))), code.offset(pointer, lane * step)
        code.do(f"store {LLVM_TYPES[type]} {own}, ptr {where}, align 1")


def _is_dense(type: ir.Scalar, step: int) -> bool:
    return step % type.size == 0 and abs(step) <= MAX_SHUFFLED * type.size


def _pieces(
    lanes: Lanes, type: ir.Scalar, pointer: str, step: int
) -> Iterator[tuple[str, dict[int, int]]]:
    """Vectors that cover the lanes' elements and reach past none, with each lane's place in one."""
    width, apart = lanes.width, step // type.size
    low, high = sorted((0, apart * (width - 1)))
    for first in range(low, high + 1, width):
        start = min(first, high + 1 - width)
        places = {n: n * apart - start for n in range(width) if 0 <= n * apart - first < width}
        yield lanes.code.offset(pointer, start * type.size), places


def gather(lanes: Lanes, type: ir.Scalar, pointer: str, offsets: Value, mask: str | None) -> Vector:
    pointers = _pointers(lanes, pointer, offsets)
    return Vector(type, lanes.code.value(masked(lanes, "gather", type, pointers, mask)))


def gather_by_loads(lanes: Lanes, type: ir.Scalar, pointer: str, offsets: Value) -> Vector:
    """All lanes are on, and the offsets are i32. They come back from the stack two at a time, which
    is quicker than taking them out of a register, as LLVM would if the loads were not volatile."""
    t, element, indices = lanes.types[type], LLVM_TYPES[type], lanes.mask_type
    name = f"gather.{element}"
    lines = [
        f"define internal {t} @{name}(ptr %base, {indices} %offsets) alwaysinline nounwind {{",
        f"%stack = alloca {indices}, align 64",
        f"store {indices} %offsets, ptr %stack",
    ]
    ref = "poison"
    for lane in range(lanes.width):
        if lane % 2:
            lines.append(f"%offset{lane} = ashr i64 %pair{lane - 1}, 32")
        else:
            lines += [
                f"%at{lane} = getelementptr i32, ptr %stack, i32 {lane}",
                f"%pair{lane} = load volatile i64, ptr %at{lane}",
                f"%low{lane} = trunc i64 %pair{lane} to i32",
                f"%offset{lane} = sext i32 %low{lane} to i64",
            ]
        lines += [
            f"%place{lane} = getelementptr i8, ptr %base, i64 %offset{lane}",
            f"%own{lane} = load {element}, ptr %place{lane}, align 1",
            f"%v{lane} = insertelement {t} {ref}, {element} %own{lane}, i32 {lane}",
        ]
        ref = f"%v{lane}"
    lanes.code.globals[name] = "\n  ".join([*lines, f"ret {t} {ref}"]) + "\n}"
    call = f"call {t} @{name}(ptr {pointer}, {indices} {lanes.vector(offsets)})"
    return Vector(type, lanes.code.value(call))


def scatter(lanes: Lanes, pointer: str, offsets: Value, value: Value) -> None:
    pointers = _pointers(lanes, pointer, offsets)
    lanes.code.do(masked(lanes, "scatter", value.type, pointers, lanes.mask, value))


def _pointers(lanes: Lanes, pointer: str, offsets: Value) -> tuple[str, str]:
    indices = f"{lanes.types[offsets.type]} {lanes.vector(offsets)}"
    return f"<{lanes.width} x ptr>", lanes.code.pure(f"getelementptr i8, ptr {pointer}, {indices}")


def masked(
    lanes: Lanes,
    kind: str,
    type: ir.Scalar,
    pointer: tuple[str, str],
    mask: str | None,
    value: Value | None = None,
) -> str:
    """The call of a masked load, store, gather or scatter. `pointer` is (type, value)."""
    t = lanes.types[type]
    element = f"{'f' if type in (ir.F32, ir.F64) else 'i'}{type.bits}"
    pointers = "p0" if pointer[0] == "ptr" else f"v{lanes.width}p0"
    name = f"llvm.masked.{kind}.v{lanes.width}{element}.{pointers}"
    flags = (lanes.flags_type, "splat (i1 true)" if mask is None else lanes.flags(mask))
    alignment = ("i32", str(type.size))
    if value is None:
        return lanes.code.intrinsic(name, t, pointer, alignment, flags, (t, "zeroinitializer"))
    return lanes.code.intrinsic(name, "void", (t, lanes.vector(value)), pointer, alignment, flags)
