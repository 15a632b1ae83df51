"""The tool that reports which Rust kernels of a checkout load."""

from tools import sweep_rust

FILE = """enum Mode { Plain, Scaled(f32) }
#[cube(launch)] fn good<F: Float, N: Size>(y: &mut [Vector<F, N>], mode: Option<(Mode, u32)>) {}
#[cube(launch)] fn bad(y: &mut [u32]) { y[0] = LIMIT; }
macro_rules! make { () => {
    #[cube(launch)] fn made() {}
} }
macro_rules! unused { () => {
    #[cube(launch)] fn never() {}
} }
make!();"""


def test_each_kernel_gets_a_verdict(tmp_path):
    (path := tmp_path / "k.rs").write_text(FILE)
    assert dict(sweep_rust.verdicts(path, {})) == {
        "good": "loads",
        "bad": "there is no variable called `LIMIT` (k.rs:3)",
        "made": "loads",
        "never": "is in a host function or a test, or its macro is not called",
    }
