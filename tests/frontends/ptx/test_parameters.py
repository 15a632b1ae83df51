"""How PTX from other compilers, and our own after an edit, takes its arguments."""
# ruff: noqa: E501 (a case is one line of kernel text)

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kaio_nb
from tests.frontends.ptx.support import HEADER, launch, text

# As numba lays it out: an array is its owner, parent, size, item size, data, shape and byte strides.
NAME = "_ZN8__main__5scaleB2v1B8abcdefghE5ArrayIfLi1E1A7mutable7alignedEd"
NUMBA_STYLE = f"""{HEADER}
.common .global .align 8 .u64 _ZN08NumbaEnv8__main__5scaleB2v1E;
.visible .entry {NAME}(
    {"".join(f".param .u64 {NAME}_param_{n}, " for n in range(7))} .param .f64 {NAME}_param_7
)
{{
    .reg .pred %p<3>; .reg .f32 %f<3>; .reg .b32 %r<4>; .reg .f64 %fd<4>; .reg .b64 %rd<14>;
    ld.param.u64 %rd2, [{NAME}_param_4];
    ld.param.u64 %rd3, [{NAME}_param_5];
    ld.param.u64 %rd4, [{NAME}_param_6];
    ld.param.f64 %fd1, [{NAME}_param_7];
    mov.u32 %r1, %tid.x; cvt.s64.s32 %rd5, %r1; mov.u32 %r2, %ntid.x; mov.u32 %r3, %ctaid.x;
    mul.wide.s32 %rd6, %r2, %r3; add.s64 %rd1, %rd6, %rd5;
    setp.ge.s64 %p1, %rd1, %rd3;
    @%p1 bra $L__BB0_2;
    shr.s64 %rd7, %rd1, 63; and.b64 %rd8, %rd7, %rd3; add.s64 %rd9, %rd8, %rd1;
    mul.lo.s64 %rd10, %rd9, %rd4; add.s64 %rd11, %rd10, %rd2;
    ld.f32 %f1, [%rd11]; cvt.f64.f32 %fd2, %f1; mul.f64 %fd3, %fd2, %fd1;
    cvt.rn.f32.f64 %f2, %fd3; st.f32 [%rd11], %f2;
$L__BB0_2:
    ret;
}}"""


def test_numba_style_with_strides_in_bytes(backend):
    kernel, x = kaio_nb.compile(NUMBA_STYLE), np.ones(10, "f4")
    assert (kernel.name, kernel.parameters[4].name) == ("scale", "arg4")
    kernel.launch(0, 0, 5, 4, x, 5, 8, 3.0, grid=1, block=32, backend=backend)
    assert x.tolist() == [3, 1] * 5
    with pytest.raises(kaio_nb.KernelFault, match="byte 6 of arg4 is misaligned"):
        kernel.launch(0, 0, 5, 4, x, 5, 6, 3.0, grid=1, block=32, backend=backend)


def test_numbers_take_the_parameters_widths(route):
    scalars = ".param .u32 k_param_n, .param .b32 param_a, .param .b32 b_param, .param .s8 c"
    body = """
        ld.param.u32 %r2, [k_param_n]; ld.param.f32 %r3, [param_a]; ld.param.b32 %r4, [b_param];
        ld.param.s8 %r5, [c]; st.global.v4.b32 [%y], {%r2, %r3, %r4, %r5};"""
    source, y = text(body, "y", scalars=scalars), np.zeros(4, "i4")
    launch(source, route, y, n=-1, a=2, b=0.5, c=-7)
    assert (y[0], *y.view("f4")[1:3], y[3]) == (-1, 2.0, 0.5, -7)


def test_a_number_that_does_not_fit_is_refused():
    source = text("ld.param.u32 %r2, [n];", "", scalars=".param .u32 n")
    with pytest.raises(kaio_nb.KernelError, match="32 bits"):
        launch(source, "sim", 2**32)


SAXPY = """
def saxpy(x: f32[:], y: f32[:], a: f32):
    i = global_idx.x
    if i < len(x):
        y[i] += a * x[i]
"""


def test_our_own_ptx_can_be_edited_and_takes_any_layout(backend):
    ptx = kaio_nb.compile(SAXPY).emit("ptx")
    x, y = np.arange(600, dtype="f4")[::-2], np.ones(300, "f4")
    edited = ptx.replace("fma.rn.f32", "neg.f32 %a, %a; fma.rn.f32")
    kaio_nb.compile(edited).launch(x, y, a=2, backend=backend)
    assert_array_equal(y, 1 - 2 * x)


def test_an_edit_cannot_escape_the_checks(backend):
    ptx = kaio_nb.compile(SAXPY).emit("ptx").replace("[%x_ptr]", "[%x_ptr + 4000]")
    with pytest.raises(kaio_nb.KernelFault, match=r"x\[1000\] is out of bounds") as raised:
        kaio_nb.compile(ptx).launch(np.ones(8, "f4"), np.ones(8, "f4"), 2, backend=backend)
    assert "4000" in raised.value.span.text


def test_a_damaged_format_in_the_signature_is_an_error():
    ptx = kaio_nb.compile("def k(a: f32):\n print(f'{a:.3f}')").emit("ptx")
    with pytest.raises(kaio_nb.CompileError, match="signature is damaged"):
        kaio_nb.compile(ptx.replace('".3f"', '".3q"'))


def test_a_constant_argument_must_be_the_one_compiled_in():
    y = np.zeros(1, "i4")
    kernel = kaio_nb.compile(kaio_nb.compile("def k(y, n: const):\n y[0] = n").emit("ptx", y, 5))
    kernel.launch(y, grid=1, block=1, backend="sim")
    assert y[0] == 5
    with pytest.raises(kaio_nb.LaunchError, match="compiled with n = 5"):
        kernel.launch(y, 6, grid=1, block=1, backend="sim")


def test_an_edit_that_cannot_be_read_runs_only_unchecked_on_cuda(backend):
    ptx = kaio_nb.compile(SAXPY).emit("ptx")
    kernel = kaio_nb.compile(ptx.replace("fma.rn.f32", "pmevent 1; fma.rn.f32"))
    x, y = np.arange(8, dtype="f4"), np.ones(8, "f4")
    with pytest.raises(kaio_nb.CompileError, match="`pmevent`") as raised:
        kernel.launch(x, y, 2, grid=1, block=8, backend=backend, checked=backend == "cuda")
    assert type(raised.value) is kaio_nb.CompileError
    if backend == "cuda":
        kernel.launch(x, y, 2, grid=1, block=8, backend=backend, checked=False)
        assert_array_equal(y, 2 * x + 1)
        with pytest.raises(kaio_nb.KernelFault, match=r"y\[4\] is out of bounds"):
            kernel.launch(x, y[:4], 2, grid=1, block=8, backend=backend, checked=False)
