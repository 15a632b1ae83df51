"""Bad or unsupported PTX gets an error that names the cause and its line."""
# ruff: noqa: E501 (a case is one line of kernel text)

import numpy as np
import pytest

import kaio_nb
from tests.frontends.ptx.support import HEADER, launch, line_of, text

WRONG = {
    "add.s32 %r2, %r2, %q;": "`%q` is not declared",
    "add.s32 %r9, %r2, 1;": "`%r9` is not declared",
    "add.s32 %r2, %d2, 1;": "`%d2` is a 64-bit value, where a 32-bit value is needed",
    "add.s32 %r2, %r2;": "takes 3 operands, and has 2",
    "add.s32 4, %r2, 1;": "must go to a register",
    "mul.s32 %r2, %r2, 2;": "needs one of .lo, .hi, .wide",
    "@%r2 ret;": "where a predicate is needed",
    "bra NOWHERE;": "no label `NOWHERE`",
    "ld.global.f32 %r2, %x;": "must stand in brackets",
    "ld.param.u64 %d1, [x + 4];": "`x` has 8 bytes",
    "ld.v2.f32 {%r1, %r2, %r3}, [%x];": "3 elements, where 2 are needed",
    "mov.u32 %r2, 1": "expected `;`",
    "call missing;": "no function `missing`",
    ".reg .b32 %i;": "`%i` is declared twice",
    ".reg .f31 f;": "not a type",
}
UNREADABLE = {
    "mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%d1, %d2}, {%d3}, {%d4}, {%d5, %d6};": "`mma.sync",
    "tex.1d.v4.f32.s32 {%r1, %r2, %r3, %r4}, [%d1, {%r1}];": "`tex.1d.v4.f32.s32`",
    "mbarrier.expect_tx.shared.b64 [%r1], 4;": "`mbarrier.expect_tx.shared.b64`",
    "cvt.rn.satfinite.f16.f32 %h1, %r1;": "`cvt.rn.satfinite.f16.f32`",
    "mov.u64 %d1, %clock64;": "special register `%clock64`",
    "call (%d1), malloc, (%d2);": "`malloc`, which is defined elsewhere",
}  # fmt: skip
MALLOC = ".extern .func (.reg .b64 r) malloc(.reg .b64 n);"


@pytest.mark.parametrize("line", [*WRONG, *UNREADABLE])
def test_an_error_names_its_cause_and_line(line):
    source = text(f"{line} // here", "x", MALLOC)
    with pytest.raises(kaio_nb.CompileError) as raised:
        launch(source, "sim", np.zeros(4, "f4"))
    assert (WRONG | UNREADABLE)[line] in raised.value.message
    assert raised.value.line == line_of(source, "// here")
    assert ("--unchecked" in raised.value.hint) == (line in UNREADABLE)


def test_an_unreadable_kernel_leaves_the_others_usable():
    source = text("st.global.u32 [%y], 7;", "y") + ".entry other() { brkpt; }"
    y = np.zeros(1, "u4")
    kaio_nb.compile(source, entry="k").launch(y, grid=1, block=1, backend="sim")
    assert y[0] == 7


def nested_calls(levels, each):
    functions = [".func f0() { ret; }"]
    functions += [f".func f{n + 1}() {{ {f'call f{n};' * each} }}" for n in range(levels)]
    return text(f"call f{levels};", "", "\n".join(functions))


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    ("source", "words"),
    [
        (text("{" * 10_000, ""), "nested more than"),
        (text("mov.b32 %r1, " + "{" * 10_000, ""), "nested more than"),
        (text("".join(f"L{n}:" for n in range(300)) + "".join(f"@%p1 bra L{n};" for n in reversed(range(300))), ""), "nested more than"),
        (nested_calls(70, 1), "nested more than"),
        (nested_calls(40, 2), "instructions"),
        (HEADER + ".global .b8 big[4000000000];", "must have from 0"),
        (HEADER + ".entry k() { ret;", "is a `}` missing"),
        (HEADER, "no kernel"),
    ],
    ids=range(8),
)  # fmt: skip
def test_limits(source, words):
    with pytest.raises(kaio_nb.CompileError, match=words):
        launch(source, "sim")
