"""Shuffles, votes, named barriers and atomics."""
# ruff: noqa: E501 (a case is one line of kernel text)

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kaio_nb
from tests.frontends.ptx.support import launch, text

LANES = np.arange(32)
HALF = "setp.lt.u32 %p3, %i, 16; selp.b32 %r5, 0xffff, 0xffff0000, %p3;"
WARP_CASES = {
    "shfl.sync.up.b32 %r2, %i, 3, 0, -1": np.where(LANES < 3, LANES, LANES - 3),
    "shfl.sync.down.b32 %r2, %i, 35, 31, -1": np.where(LANES > 28, LANES, LANES + 3),
    "shfl.sync.down.b32 %r2, %i, 3, 0x181f, -1": np.where(LANES % 8 > 4, LANES, LANES + 3),
    "shfl.sync.up.b32 %r2, %i, 3, 0x1800, -1": np.where(LANES % 8 < 3, LANES, LANES - 3),
    "shfl.sync.idx.b32 %r2, %i, 10, 0x181f, -1": LANES // 8 * 8 + 2,
    "shfl.sync.up.b32 %r3|%p1, %i, 5, 0, -1; selp.u32 %r2, 1, 0, %p1": LANES >= 5,
    "setp.gt.u32 %p1, %i, 3; vote.sync.ballot.b32 %r2, !%p1, -1": 15,
    f"{HALF} setp.gt.u32 %p1, %i, 3; vote.sync.all.pred %p2, %p1, %r5; selp.u32 %r2, 1, 0, %p2": LANES >= 16,
    f"{HALF} setp.eq.u32 %p1, %i, 3; vote.sync.uni.pred %p2, %p1, %r5; selp.u32 %r2, 1, 0, %p2": LANES >= 16,
    "and.b32 %r3, %i, 1; match.any.sync.b32 %r2, %r3, -1": 0x55555555 << LANES % 2,
    f"{HALF} min.u32 %r3, %i, 16; match.all.sync.b32 %r2, %r3, %r5": 0xFFFF0000 * (LANES >= 16),
    "redux.sync.add.u32 %r2, %i, -1": 496,
    f"{HALF} redux.sync.min.u32 %r2, %i, %r5": LANES // 16 * 16,
    "mov.u32 %r2, %lanemask_le": (2 << LANES) - 1,
    "mov.u32 %r2, %lanemask_gt": 2**32 - (2 << LANES),
    "setp.gt.u32 %p1, %i, 9; bar.red.popc.u32 %r2, 0, %p1": 22,
    "setp.gt.u32 %p1, %i, 9; bar.red.and.pred %p2, 0, %p1; selp.u32 %r2, 1, 0, %p2": 0,
    "setp.gt.u32 %p1, %i, 9; bar.red.or.pred %p2, 0, %p1; selp.u32 %r2, 1, 0, %p2": 1,
}  # fmt: skip


def test_warp_and_block_operations(route):
    body = "mad.wide.s32 %y, %i, 4, %y;\n" + "".join(
        f"{code}; st.global.u32 [%y + {128 * row}], %r2;\n" for row, code in enumerate(WARP_CASES)
    )
    y = np.zeros((len(WARP_CASES), 32), "u4")
    launch(text(body, "y"), route, y)
    for (code, expected), got in zip(WARP_CASES.items(), y, strict=True):
        assert_array_equal(got, np.broadcast_to(expected, 32), code)


PIPELINE = text(
    """
    mov.u32 %r5, s; and.b32 %r6, %i, 31; mad.lo.u32 %r5, %r6, 4, %r5;
    mov.u32 %r2, 0; mov.u32 %r3, 0;
    setp.ge.u32 %p1, %i, 64; @%p1 bra END;
    setp.ge.u32 %p1, %i, 32; @%p1 bra CONSUME;
PRODUCE:
    mad.lo.u32 %r4, %r3, 100, %i; st.shared.u32 [%r5], %r4;
    bar.arrive 1, 64;
    bar.sync 2, 64;
    add.u32 %r3, %r3, 1; setp.lt.u32 %p1, %r3, 4; @%p1 bra PRODUCE;
    bra END;
CONSUME:
    bar.sync 1, 64;
    ld.shared.u32 %r4, [%r5]; add.u32 %r2, %r2, %r4;
    bar.arrive 2, 64;
    add.u32 %r3, %r3, 1; setp.lt.u32 %p1, %r3, 4; @%p1 bra CONSUME;
END:
    mad.wide.s32 %at, %i, 4, %y; st.global.u32 [%at], %r2;""",
    "y",
    ".shared .align 4 .b8 s[128];",
)


@pytest.mark.timeout(30)
def test_named_barriers_pass_data_between_two_warps_of_three(route):
    y = np.zeros((3, 32), "u4")
    launch(PIPELINE, route, y, block=96)
    assert_array_equal(y, [0 * LANES, 600 + 4 * LANES, 0 * LANES])


@pytest.mark.timeout(30)
def test_the_checker_knows_what_named_barriers_order():
    y = np.zeros(96, "u4")
    assert not kaio_nb.compile(PIPELINE).check(y, grid=1, block=96).findings
    racy = PIPELINE.replace("bar.sync 1, 64;", "").replace("bar.arrive 1, 64;", "")
    assert "race" in {f.kind for f in kaio_nb.compile(racy).check(y, grid=1, block=96).findings}


@pytest.mark.timeout(30)
def test_a_barrier_that_can_never_open_is_a_fault(backend):
    if kaio_nb.backends.get(backend).target.name == "shader":
        pytest.skip("named barriers need a memory fence, and WebGPU lacks fences")
    with pytest.raises(kaio_nb.KernelFault, match="waits for 128 threads"):
        launch(text("bar.sync 1, 128;", ""), backend, block=64)


def test_atomics(route):
    body = """
        atom.global.inc.u32 %r2, [%x], 9;
        atom.dec.u32 %r2, [%x + 4], 9;
        sub.s32 %r3, 5, %i; red.global.min.s32 [%x + 8], %r3;
        red.relaxed.gpu.global.max.u32 [%x + 12], %r3;
        shl.b32 %r3, 1, %i; atom.acq_rel.gpu.xor.b32 %r2, [%x + 16], %r3;
        mov.b32 %r3, 0x40003C00; red.global.add.noftz.f16x2 [%y], %r3;"""
    x, y = np.zeros(5, "i4"), np.zeros(2, "f2")
    launch(text(body), route, x, y, block=64)
    assert (x.tolist(), y.tolist()) == ([4, 6, -58, -1, -1], [64, 128])
