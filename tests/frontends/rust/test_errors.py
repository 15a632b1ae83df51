"""Bad Rust gets an error at its line, and mangled Rust gets nothing worse."""

import random
import re

import numpy as np
import pytest

import kaio_nb
from kaio_nb import CompileError, KernelError
from kaio_nb.runtime.call import plan


@pytest.mark.parametrize(
    ("head", "words"),
    [
        ("fn k(name: String)", "cannot be a `String`"),
        ("fn k(x: &Vec<f32>)", "`Vec<f32>` is not a type"),
        ("fn k(x: &[String])", "holds numbers, not str"),
        ("fn k(x: &[f32]) -> f32", "cannot return a value"),
        ("fn k<T>(x: &[f32])", "nothing says what T is"),
        ("fn k(x: &mut f32)", "take `&mut [f32]`"),
        ("fn k(x: u32, x: u32)", "two parameters"),
    ],
)
def test_a_bad_signature(head, words):
    with pytest.raises(CompileError, match=re.escape(words)) as error:
        kaio_nb.compile(f"#[gpu_kernel(block_size = 32)]\n{head} {{}}")
    assert error.value.line == 2


@pytest.mark.parametrize("size", ["2048", "(64, 32)"])
def test_a_block_of_over_1024_threads(size):
    with pytest.raises(CompileError, match="2048 threads, and the limit is 1024") as error:
        kaio_nb.compile(f"\n#[gpu_kernel(block_size = {size})]\nfn k() {{}}")
    assert error.value.line == 2


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("o[0] = sqr(x[0]);", "did you mean `sqrt`"),
        ("o[0] = y;", "no variable called `y`"),
        ("{ let inner = 1.0; } o[0] = inner;", "no variable called `inner`"),
        ("o[0] = sqrt(n);", "sqrt takes floats, but this is u32"),
        ("o[0] = fma(1, 2, 3);", "fma takes floats"),
        ("x[0] = 1.0;", "`x` is read-only"),
        ("o[0] = warp_reduce_sum(x[0]);", "needs whole warps, but a block has 48"),
        ("o[0] = x[0] * n;", "write `n as f32`"),
        ("let a = 1; a = 2;", "`a` is not mutable"),
        ("if n { return; }", "expected bool, found u32"),
        ("let a: u8 = 256;", "`256` does not fit in u8"),
        ("let a = 3_000_000_000;", "does not fit in i32"),
        ("let a = -n;", "cannot be applied to u32"),
        ("o[x[0]] = 1.0;", "an index is an integer"),
        ("let s = shared_mem![f32; n];", "known at compile time"),
        ("let s = shared_mem![f32; 100_000];", "400000 bytes of shared memory"),
        ("k(x, o, n);", "cannot recurse"),
        ("break;", "not inside a loop"),
        ("return 1;", "returns nothing"),
        ("let v = vec![1];", "`vec!` is not part of"),
        ("let f = async { 1 };", "this async block is not part of"),
        ('println!("{} {}", n);', "no argument for `{}`"),
        ("println!(\u201chi\u201d);", "curly quote"),
        ("let a = 1 let b = 2;", "invalid Rust"),
        ("o[0] = " + "(" * 500 + "1.0" + ")" * 500 + ";", "nested more than"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_line(line, words):
    source = (
        f"#[gpu_kernel(block_size = 48)]\nfn k(x: &[f32], o: &mut [f32], n: u32) {{\n{line}\n}}"
    )
    with pytest.raises(CompileError, match=re.escape(words)) as error:
        kaio_nb.compile(source)
    assert error.value.line == 3


SEED = """const N: u32 = 4 * 8; const W: [f32; 2] = [0.5, -1.0];
fn twice(v: f32, s: &[f32]) -> f32 { if v > 0.0 { return v * 2.0; } s[0] + W[1] }
#[gpu_kernel(block_size = (N, 1))]
pub fn k(x: &[f32], o: *mut [f32], n: u32) {
    let t = thread_idx_x(); let s = shared_mem![f32; N]; let mut a = [0.0; 2];
    s[t] = if t < n && !(t == 3) { x[t].abs() } else { 0 as f32 };
    bar_sync();
    'l: for i in (0..=n).step_by(2).rev() { if i >> 1 > 9 { continue 'l; } a[i % 2] += s[i & 7]; }
    let mut j = 1u8; while j < 9 { j <<= 1; }
    assert!(j > 0, "j {j:3} {}", f32::MAX); atomic_add(o, 0, 1.0);
    o[t] = twice(a[0], &s) - shfl_sync_up(a[1], 1, 16) * block_reduce_sum(x[0]);
}"""


def test_mutated_source_gives_results_or_kernel_errors():
    tokens, rng, ran = re.findall(r"\w+|\s+|[^\w\s]", SEED), random.Random(1), 0
    words = [token for token in tokens if token.strip()]
    for _ in range(1500):
        mutant = list(tokens)
        for _ in range(rng.choice([1, 1, 2])):
            at = rng.randrange(len(mutant))
            alike = [w for w in words if w.isalnum() == mutant[at].isalnum()]
            mutant[at] = rng.choice(
                ["", rng.choice(alike), rng.choice(alike), mutant[at] + rng.choice(words)]
            )
        try:
            kernel = kaio_nb.compile("".join(mutant), "rust")
            if rng.random() < 0.2:
                # The checker has a budget, so a loop that was made endless still ends.
                call = plan(kernel, {"x": np.ones(32, "f4"), "o": np.ones(32, "f4"), "n": 20}, 1)
                call.check(20_000)
                kernel.emit("ptx")
                ran += 1
        except KernelError:
            pass
    assert ran > 20
