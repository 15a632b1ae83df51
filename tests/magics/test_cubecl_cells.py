"""CubeCL's kernels in cells: what the line gives them, and what is kept for the next launch."""

import numpy as np
import pytest

X = np.arange(1000, dtype="f4")
LINES = """#[cube(launch)]
fn spread(x: &Array<Line<f32>>, y: &mut Array<Line<f32>>) {
    if ABSOLUTE_POS < y.len() { y[ABSOLUTE_POS] = Line::new(x[ABSOLUTE_POS][0]); }
}"""


@pytest.mark.parametrize(
    ("line", "expected"),
    [("", X), ("N=4", X - X % 4), ("line_size=2", X - X % 2), ('N={"y":4}', X // 4)],
)
def test_the_line_gives_a_size_to_lines(nb, line, expected):
    nb.run("N = 8")
    nb.run(f"%%kernel {line}\n{LINES}")
    np.testing.assert_array_equal(nb.names["y"], expected)


def test_an_array_in_a_dataclass_is_written_and_the_class_is_kept(nb):
    nb.run("import dataclasses\nJob = dataclasses.make_dataclass('Job', ['out', 'by'])")
    nb.run("job = Job(y, 3)")
    nb.run("""%%kernel
        #[derive(CubeType, CubeLaunch)] struct Job { by: f32, out: Array<f32> }
        #[cube(launch)] fn scale(x: &[f32], job: &mut Job) {
            if ABSOLUTE_POS < x.len() { job.out[ABSOLUTE_POS] = job.by * x[ABSOLUTE_POS]; }
        }""")
    np.testing.assert_array_equal(nb.names["y"], 3 * X)
    nb.run("job.by = 4; scale(x, job); scale(y.copy(), Job(y, 2))")
    np.testing.assert_array_equal(nb.names["y"], 8 * X)


def test_the_ptx_of_a_kernel_finds_a_structs_fields_by_name(nb):
    nb.run("job = dict(items=y, by=3)")
    nb.run("""%%kernel --block 1
        struct Job { by: f32, items: Array<f32> }
        #[cube(launch)] fn scale(job: &mut Job) { job.items[0] *= job.by; }""")
    nb.run("%%kernel --block 1\n" + nb.names["scale"].emit("ptx", nb.names["job"]))
    assert nb.names["y"][0] == 9


def test_a_kernel_calls_one_from_an_earlier_cell(nb):
    nb.run("%%kernel --block 1\n#[cube(launch)] fn bump(y: &mut [f32]) { y[0] += 1.0; }")
    nb.run("%%kernel --block 1\n#[cube(launch)] fn twice(y: &mut [f32]) { bump(y); bump(y); }")
    assert nb.names["y"][0] == 4


def test_a_repeated_launch_sees_each_new_value(nb):
    nb.run("""%%kernel
        #[cube(launch)] fn fill(
            y: &mut [f32], #[comptime] n: Option<u32>, #[comptime] pair: (u32, f32),
            bias: Option<f32>, by: FastDivmod<u32>,
        ) { y[0] = by.div(n.unwrap_or(90) * pair.0) as f32 + pair.1 + bias.unwrap_or(0.5); }""")
    fill, y = nb.names["fill"], nb.names["y"]
    for n in (6, None, 12):
        for pair, bias, by in [((1, 2), 1.0, 2), ((2, 2), 1.0, 2), ((2, 2), None, 3)] * 2:
            fill[1, 1](y, n, pair, bias, by)
            assert y[0] == (n or 90) * pair[0] // by + pair[1] + (bias or 0.5)
