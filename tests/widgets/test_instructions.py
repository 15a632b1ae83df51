import pytest
from kaio_nb.widgets.instructions import explain

import kaio_nb


@pytest.mark.parametrize(
    ("line", "sentence"),
    [
        ("ld.global.f32 %v, [%p+4];", "load %v from global memory at %p+4 (32-bit float)"),
        ("  @!%ok bra $done; // why", "unless %ok: go to $done"),
        ("mov.f32 %h, 0f3F000000;", "%h = 0.5"),
        ("mov.u32 %t, %tid.y;", "%t = thread_idx.y, the thread's place in its block"),
        ("setp.lo.u32 %p, %i, 9;", "%p = whether %i < 9 (32-bit unsigned)"),
        ("setp.geu.f64 %p, %a, %b;", "%p = whether %a >= %b (64-bit float, true with a NaN)"),
        ("selp.b32 %r, 1, 0, %p;", "%r = 1 if %p, else 0 (32 bits)"),
        (
            "cvt.rzi.s32.f32 %i, %x;",
            "%i = %x, converted from 32-bit float to 32-bit signed (with the fraction dropped)",
        ),
        (
            "st.shared::cta.v2.u32 [t], {%a, %b};",
            "store {%a, %b} in the block's shared memory at t (32-bit unsigned)",
        ),
        ("add.s32 %r;", "%r = ... + ... (32-bit signed)"),
        ("// add.s32 %r, 1, 2;", ""),
        ("nonsense.f32 %r;", ""),
        ("}", ""),
    ],
)
def test_a_line_explains_itself(line, sentence):
    assert explain(line) == sentence


def test_every_instruction_of_a_varied_kernel_has_a_sentence():
    kernel = kaio_nb.compile("""
def k(x: f32[:], d: f64[:], n: i32[:], h: f16[:], m: u64):
    s = shared(32, f32)
    s[lane_id] = math.exp(x[global_idx.x]) / math.sqrt(h[0]) + fast_sin(x[1])
    sync_threads()
    while n[0] > 0:
        d[0] = math.sin(d[1]) + block_reduce_sum(s[3]) + shfl_xor(x[0], 1)
    atomic_max(n, 1, popcount(ballot(m % 7 == n[2] // n[3])))
    threadfence()
    print(atomic_cas(n, 0, 1, 2))
""")
    lines = [line.strip() for line in kernel.emit("ptx").splitlines()]
    statements = [
        line for line in lines if line.endswith(";") and not line.startswith(("//", ")", "}"))
    ]
    assert len(statements) > 100
    assert [line for line in statements if not explain(line)] == []
