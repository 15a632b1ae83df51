"""The checker sees the source, and not what the optimiser leaves of it."""

# ruff: noqa: E501 (a case is one line of kernel text)

import numpy as np
import pytest

import kaio_nb
from kaio_nb.runtime.call import plan

HELPERS = """
#define N 64
#define CELL(r, c) tile[r][c]
struct P { float a, b; };
struct __align__(16) Padded { float x, y, z; };
struct Bag { int count; float items[3]; };
struct Table { float v[4]; __device__ float &operator[](int i) { return v[i]; } };
__constant__ float weights[3][3] = {{1, 2, 3}, {4, 5, 6}, {7, 8, 9}};
__device__ float total(const float *p, int n) {
    float s = 0;
    for (int i = 0; i < n; i++) s += p[i]; // in total
    return s;
}
__device__ __forceinline__ float sign(float v) {
    float s; // in sign
    if (v > 0) s = 1; else if (v < 0) s = -1;
    return s;
}
template <class T> __device__ T squares(const T *p, int n) {
    T sum; // in squares
    for (int i = 0; i < n; i++) sum += p[i] * p[i];
    return sum;
}
__device__ void split(float v, float *whole, float &rest) { *whole = floorf(v); rest = v - *whole; }
"""
TILE = "__shared__ float tile[8][8]; tile[t / 8][t % 8] = x[t]; __syncthreads();"
UNSET, OUTSIDE = "uninitialized", "out-of-bounds"

# The body, the kind of its one finding, and words of the message.
BUGS = [
    ("float sum; for (int i = 0; i < n; i++) sum += x[i]; y[t] = sum;", UNSET, "reads sum,"),
    ("float e; y[t] = e + 1;", UNSET, "reads e,"),
    ("int c; if (t < 9) c = 1; else y[t] = c * 2;", UNSET, "thread 9 of block 0 reads c,"),
    ("float a, b = 0; b += x[t]; a += x[t]; y[t] = a + b;", UNSET, "reads a,"),
    ("for (int i; i < n; i++) y[t] += x[i];", UNSET, "reaches a branch"),
    ("float best; for (int i = 0; i < n; i++) if (x[i] > best) best = x[i]; y[t] = best;", UNSET, "best"),
    ("bool found; if (x[t] == 3) found = true; if (found) y[t] = 1;", UNSET, "found"),
    ("int at; if (t) at = t; y[at] = 1;", UNSET, "reaches an index"),
    ("float *p; if (t) p = y + t; *p = 1;", UNSET, "reads p,"),
    ("for (int i = 0; i < 2; i++) { float v; if (!i) v = 1; y[t] += v; }", UNSET, "reads v,"),
    ("y[t] = sign(x[t]);", UNSET, "reads s,", "in sign"),
    ("y[t] = squares(x, n);", UNSET, "reads sum,", "in squares"),
    ("float acc[2][2]; for (int i = 0; i < n; i++) acc[1][0] += x[i]; y[t] = acc[1][0];", UNSET, "acc[1][0],"),
    ("P p; p.a = x[t]; y[t] = p.a + p.b;", UNSET, "p.b,"),
    ("float4 v; v.x = v.y = v.z = 1; if (t < 16) ((float4 *)y)[t] = v;", UNSET, "v.w,"),
    ("__shared__ int count; atomicAdd(&count, 1); __syncthreads(); y[t] = count;", UNSET, "count,"),
    ("__shared__ P s[N]; s[t].a = 1; y[t] = s[t].a * s[t].b;", UNSET, "s[0].b,"),
    ("float a[3] = {}; for (int i = 0; i <= 3; i++) a[i] = x[i]; y[t] = a[0];", OUTSIDE, "a[3] is"),
    ("float a[2] = {1, 2}, b[2] = {3, 4}; y[t] = total(a, 3) + total(b, 2);", OUTSIDE, "a[2] is", "in total"),
    ("int h[4] = {}; h[t % 4 - 1]++; y[t] = h[0];", OUTSIDE, "h[-1] is"),
    ("float m[2][3] = {}; m[t % 2][n - 1] = 1; y[t] = m[0][0];", OUTSIDE, "m[0][3] is"),
    (TILE + "y[t] = tile[0][20];", OUTSIDE, "tile[0][20] is out of bounds: tile has shape (8, 8)"),
    (TILE + "if (t >= 8) y[t] = tile[t / 8][t % 8 - 1];", OUTSIDE, "tile[1][-1] is"),
    (TILE + "y[t] = CELL(0, t % 9);", OUTSIDE, "tile[0][8] is"),
    (TILE + "atomicAdd(&tile[0][t], 1);", OUTSIDE, "tile[0][8] is"),
    (TILE + "atomicAdd(&(tile[1][t]), 1);", OUTSIDE, "tile[1][8] is"),
    (TILE + "y[t] = total(tile[t % 9], 1);", OUTSIDE, "tile[64] is", "in total"),
    ("float *p = nullptr; if (t) p = y; p[t] = 1;", OUTSIDE, "this pointer is null"),
    ("__shared__ __align__(16) float s[8][8]; s[0][t] = 1;", OUTSIDE, "s[0][8] is"),
    ("y[t] = weights[0][t % 4];", OUTSIDE, "weights[0][3] is"),
    ("__shared__ P s[8]; if (t <= 8) s[t] = {1, 2};", OUTSIDE, "s[8] is"),
    ("if (t < 4) ((Bag *)y)[t].count = 0; Bag *b = (Bag *)x; y[t + N] = b[0].items[t % 4];", OUTSIDE, "b[0].items[3] is"),
    ("float (*rows)[8] = (float (*)[8])x; y[t] = rows[1][t % 9];", OUTSIDE, "rows[1][8] is"),
    ("__shared__ float tmp; tmp = x[t]; y[t] = tmp * 2;", "race", "writes tmp at"),
    ("__shared__ float s; if (!t) s = 0; __syncthreads(); s += x[t]; __syncthreads(); y[t] = s;", "race", " s at"),
    (TILE + "tile[t / 8][t % 8] = tile[t % 8][t / 8]; y[t] = 1;", "race", "tile["),
    ("float old = y[0]; y[0] = x[t]; y[0] = old;", "race", "y[0]"),
]  # fmt: skip

CORRECT = [
    "int i, j; float s; s = 0; for (i = 0; i < n; i++) for (j = 0; j < i; j++) s += x[j]; y[t] = s;",
    "float v; if (t < n) v = x[t]; float w = expf(v) * 2; if (t < n) y[t] = w;",
    "double v; if (t % 32 == 0) v = x[t]; y[t] = __shfl_sync(~0u, v, 0);",
    "float whole, rest; split(x[t], &whole, rest); float s, c; sincosf(rest, &s, &c); y[t] = whole + s + c;",
    "const float *p, *end; for (p = x, end = x + n; p < end; p++) y[t] += *p;",
    "int k; switch (t % 3) { case 0: int m; m = 1; k = m; break; default: k = 2; } y[t] = k;",
    "Padded p; p.x = p.y = p.z = t; if (t < 16) ((Padded *)y)[t] = p;",
    "__shared__ Padded s[N]; s[t].x = s[t].y = s[t].z = t; if (t < 16) ((Padded *)y)[t] = s[t];",
    "__shared__ float4 s[N]; s[t].x = s[t].y = 1; __syncthreads(); float4 p = s[63 - t]; y[t] = p.x + p.y;",
    "struct Own { int a; float b, c; }; static_assert(sizeof(Own) == 12); Own o; o.b = 1; y[t] = o.b;",
    "float a[4] = {1, 2, 3, 4}; for (float *p = a; p != &a[4]; p++) y[t] += *p; for (float v : a) y[t] += v;",
    TILE + "float *flat = &tile[0][0]; y[t] = flat[63 - t] + ((float *)tile)[t] + total(tile[t % 8], 8);",
    TILE + "y[t] = t % 8 ? tile[t / 8][t % 8 - 1] : 0; if (t < 8 && tile[0][t]) y[t]++;",
    TILE + "float4 v = reinterpret_cast<float4 *>(&tile[t / 8][4])[0]; y[t] = v.w + CELL(1, 1);",
    TILE + "for (float *p = tile[t / 8]; p < tile[t / 8 + 1] && p != &(tile[7][8]); p++) y[t] += *p;",
    "struct F { unsigned a : 3, b : 5; }; F f; f.a = t; y[t] = f.a;",
    "Table b; for (int i = 0; i < 4; i++) b[i] = i; y[t] = b[t % 4];",
    "constexpr int sizes[2] = {2, 3}; float a[sizes[1]] = {}, *p[2] = {a, y}; p[1][t] = p[0][2];",
    "float a[2] = {1, 2}; auto pick = [&](int i) { float v; v = a[i]; return v; }; int i = 0; y[t] = pick(i++) + a[i++];",
    "union { float f; int i; } u; u.f = x[t]; enum E { A, B }; E e; e = B; y[t] = u.i + e;",
    'char name[4] = "abc"; assert(name[t % 3] > 0); if (!t) printf("%s %d %f\\n", name, t, x[1]);',
    "__shared__ float s; if (!t) s = x[1]; __syncthreads(); y[t] = s + weights[2][t % 3];",
    "__shared__ float s[N]; s[t] = 1; if (t % 2) { __syncwarp(); y[t] = s[t - 1]; } else { __syncwarp(); y[t] = s[t + 1]; }",
    "__shared__ int hits; if (!t) hits = 0; __syncthreads(); atomicAdd(&hits, 1); __syncthreads(); y[t] = hits;",
    "half h; h = __float2half(x[t]); half2 both = __half2half2(h); y[t] = __low2float(__hadd2(both, both));",
    "struct Big { float *p; int pad[60]; } a = {x}, b = {y}; Big c = a; if (t % 2) c.p = b.p + 64; y[t] = c.p[t];",
    "struct V { int n; float *p; char rest[300]; }; auto at = [](V v, int i) { return v.p + i; }; *at(V{1, y}, t) = *at(V{1, x}, t);",
    "struct V { float *p; int n; }; __shared__ V s[2]; V v = {x, 1}; if (t < 2) s[t] = t ? v : V{y + 64}; __syncthreads(); v = s[t % 2]; y[t] = v.p[t];",
    "float *p = x, *q = y + 64; memcpy(&p, t % 2 ? &q : &p, 8); y[t] = p[t];",
    "float a[2], b[2]; memset(a, 0, sizeof a); memcpy(b, a, sizeof a); y[t] = b[t % 2];",
]  # fmt: skip


def check(body, head=HELPERS, grid=1):
    source = f"""{head}
__global__ void k(float *x, float *y, int n) {{
    int t = threadIdx.x;
    {body} // here
}}"""
    x, y = np.arange(64, dtype="f4"), np.zeros(max(128, 64 * grid), "f4")
    report = kaio_nb.compile(source).check(x, y, 4, grid=grid, block=64)
    return report, source.splitlines()


def is_as_written(report):
    return not any("optimised" in note.message for note in report.notes)


@pytest.mark.parametrize("case", BUGS, ids=lambda case: case[0].removeprefix(TILE)[:40])
def test_a_bug_is_found_at_its_line_under_its_name(case):
    body, kind, words, place = (*case, "here")[:4]
    report, lines = check(body)
    [finding] = report.findings
    assert finding.kind == kind
    assert words in finding.message
    assert lines[finding.line - 1].endswith(place)


@pytest.mark.parametrize("body", CORRECT, ids=lambda body: body.removeprefix(TILE)[:40])
def test_correct_code_is_clean(body):
    report, _ = check(body)
    assert (report.findings, report.complete, is_as_written(report)) == ([], True, True)


def test_cooperative_groups_are_clean():
    head = "#include <cooperative_groups.h>\nnamespace cg = cooperative_groups;"
    body = """auto warp = cg::tiled_partition<32>(cg::this_thread_block());
    float v = x[t];
    for (int d = warp.size() / 2; d; d /= 2) v += warp.shfl_down(v, d);
    cg::this_thread_block().sync();
    if (!warp.thread_rank()) y[t] = v;"""
    report, _ = check(body, head)
    assert (report.findings, report.complete, is_as_written(report)) == ([], True, True)


def test_a_bug_in_a_block_that_is_not_simulated_is_found():
    body = "float a[2] = {}; a[blockIdx.x == 3000 ? 2 : 0] = 1; y[blockIdx.x * 64 + t] = a[1];"
    [finding] = check(body, "", grid=8192)[0].findings
    assert "a[2] is out of bounds" in finding.message


def test_counts_are_those_of_the_source():
    totals = check("for (int i = 0; i < 3; i++) y[t] += sinf(x[0]) * x[0];", "")[0].totals
    assert (totals.most_global_reads, totals.most_global_writes) == (9, 3)
    assert totals.branches == 2 * 4  # two warps test `i < 3`, and sinf has none of the user's


def test_what_only_the_optimiser_makes_readable_is_checked_with_a_note():
    report, _ = check('if (n - n) asm("tcgen05.fence::before_thread_sync;"); y[0] = t;', "")
    assert [f.kind for f in report.findings] == ["race"]
    assert not is_as_written(report)


def test_two_dynamic_shared_arrays_are_noted_and_a_volatile_sum_is_not():
    kernel = kaio_nb.compile("""__global__ void k(volatile float *y) {
        extern __shared__ float a[];
        extern __shared__ float b[];
        a[0] = 1, b[0] = 2, y[0] += a[0];
    }""")
    [note] = kernel.check(np.zeros(1, "f4"), grid=1, block=1, shared_bytes=8).notes
    assert note.line == 3 and "b is the same memory as a" in note.message


def test_code_that_is_too_long_to_check_says_so(monkeypatch):
    monkeypatch.setattr("kaio_nb.runtime.compiled._MOST_UNOPTIMISED", 0)
    body = "float a[8] = {}; y[t] = " + " + ".join(["total(a, 8)"] * 4) + ";"
    assert not is_as_written(check(body)[0])
    monkeypatch.setattr("kaio_nb.checker.shadow._STATEMENTS", (0, 0))
    kernel = kaio_nb.compile("""__global__ void k(int *y) {
        __shared__ int s[64];
        s[y[threadIdx.x]] = threadIdx.x;
        __syncthreads();
        y[64 + blockIdx.x] = s[0];
    }""")
    report = plan(kernel, {"y": np.arange(8192, dtype="i4")}, 4096, 64, "cpu").check(20_000)
    assert not report.conclusive and "too large" in report.summary
