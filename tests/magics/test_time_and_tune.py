"""`--time` and `--tune`, and what of a measurement nbval gets to compare."""

import re

import pytest
from kaio_nb.magics import direct
from kaio_nb.magics.nbval_plugin import _separate

from kaio_nb import LaunchError
from kaio_nb.cell.record import MIME, compare_cells
from kaio_nb.measure import benchmark, peaks
from kaio_nb.measure.tuning import Trial, Tuning

STRIDED = """
def scale(x: f32[:], y: f32[:]):
    for k in range(EACH):
        y[global_idx.x * EACH + k] += 2 * x[global_idx.x * EACH + k]
"""
IN_C = """
__global__ void scale(const float* x, float* y) {
    int i = (blockIdx.x * blockDim.x + threadIdx.x) * EACH;
    for (int k = 0; k < EACH; k++) y[i + k] += 2 * x[i + k];
}
"""


@pytest.fixture
def sent(nb, monkeypatch):
    """Every output with its metadata, as nbval sees them."""
    outputs = []

    def publish(data, metadata=None, **options):
        outputs.append({"data": data, "metadata": metadata or {}})

    monkeypatch.setattr(nb.shell.display_pub, "publish", publish)
    monkeypatch.setattr(direct, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(benchmark, "RUNS", 3)
    monkeypatch.setattr(peaks, "bytes_per_second", lambda backend: 1e9)
    monkeypatch.setattr(peaks, "flops_per_second", lambda backend, kind: 1e10)
    nb.run("%config KernelMagics.backend = 'cpu'")
    return outputs


def html_of(outputs):
    return "".join(output["data"].get("text/html", "") for output in outputs)


def test_time_launches_once_and_adds_nothing_for_nbval(nb, sent):
    nb.saxpy("--time")
    assert (nb.names["y"] == 2 * nb.names["x"] + 1).all()
    assert "Roofline: 0.167 FLOP per byte" in html_of(sent)
    (panel, cell), others = _separate(sent)
    assert (panel["kernel"], [*cell["results"]], others) == ("saxpy", ["y of saxpy"], [])


@pytest.mark.parametrize("source", [STRIDED, IN_C], ids=["python", "cuda"])
def test_tune_tries_each_list_and_launches_the_winner(nb, sent, source):
    if source is IN_C:
        pytest.importorskip("cuda.pathfinder")
    nb.run(f"%%kernel EACH=[1, 2, 3] --block [10] --grid 1000 // (EACH * block) --tune\n{source}")
    x, y = nb.names["x"], nb.names["y"]
    assert (y == 2 * x + 1).all()
    html = html_of(sent)
    assert "<progress" in html
    assert "Rejected <code>EACH=3 block=10 grid=33</code>: 10 of 1,000 elements differ" in html
    (record, cell), others = _separate(sent)
    assert (sorted(record), others) == (["kernel", "parameters", "version"], [])
    assert [*cell["results"]] == ["y of scale"]
    each = nb.names["scale"].constants["EACH"]
    assert f"%%kernel EACH={each} --grid {100 // each} --block 10<" in html
    nb.run(f"scale[{100 // each}, 10](x, y)")
    assert (y == 4 * x + 1).all()


def test_a_tuned_name_may_serve_only_the_launch_shape(nb, sent, capsys):
    nb.saxpy("--tune B=[50,100] --block B --grid 1000//B")
    assert re.search(r"%%kernel --\w+ \d+ --\w+ \d+<", html_of(sent))
    assert not capsys.readouterr().err
    assert (nb.names["y"] == 2 * nb.names["x"] + 1).all()


def test_tune_alone_tries_blocks_and_remembers(nb, sent):
    for _ in range(2):
        nb.saxpy("--tune --no-check --show none")
    assert html_of(sent).count("is the fastest of 6 candidates<") == 2
    assert html_of(sent).count("kept from an earlier run") == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [("--tune --grid 4", "nothing to tune"), ("--tune N=[]", "no value of N to try")],
)
def test_a_line_with_nothing_to_tune_says_how(nb, line, message):
    with pytest.raises(LaunchError, match=message):
        nb.saxpy(line)


def test_only_a_comparisons_counts_are_compared(nb, sent):
    nb.saxpy("--no-launch --quiet")
    nb.run("import kaio_nb\nwith kaio_nb.trace(ir=True) as t:\n    saxpy.emit()\ndisplay(t)")
    assert _separate(sent) == ([], [])
    for block in (256, 256, 20):
        launches = f"{{'<i>': saxpy[4, 256], 'b': saxpy[50, {block}]}}"
        nb.run(f"display(kaio_nb.compare({launches}, x, y, a))")
    first, same, other = (output["data"][MIME] for output in sent if MIME in output["data"])
    assert not compare_cells([first], [same]).differences
    assert compare_cells([first], [other]).differences
    assert "<i>" not in html_of(sent)


@pytest.mark.parametrize(
    ("line", "axis", "labels"),
    [
        ("--block 8 --grid [2, 4]", "x", ["block=8 grid=2", "block=8 grid=4"]),
        ("--block [8, 16] --grid [2, 4]", "y", ["block=8 grid=2,4", "block=16 grid=2,4"]),
        ("--grid [(1, 2), (2, 2)]", "y", ["grid=1,2", "grid=2,2"]),
        ("--grid 1 --shared-bytes [0, 8]", "x", ["grid=1 shared_bytes=0", "grid=1 shared_bytes=8"]),
    ],
)
def test_the_grid_and_shared_bytes_take_lists_too(nb, sent, line, axis, labels):
    nb.run("out = np.zeros(1)")
    body = f"def k(out):\n    if global_idx.{axis} == 0:\n        atomic_max(out, 0, 1)"
    nb.run(f"%%kernel --tune --backend sim --show none --no-check {line}\n{body}")
    (table,) = (o["data"]["text/plain"] for o in sent if "is fastest" in o["data"]["text/plain"])
    assert [row.split("  ")[1] for row in table.splitlines()[1:]] == labels


def test_the_line_that_repeats_the_winner_can_be_run(nb, sent):
    nb.run("out = np.zeros(1)")
    body = "def k(out, T: const, WAY: const):\n    out[0] = T(2.5)"
    line = "T=[np.int32] WAY=['a', 'b'] --grid 1 --block 1 --backend sim"
    nb.run(f"%%kernel {line} --tune\n{body}")
    (line,) = re.findall("`(%%kernel .*)`", "".join(o["data"]["text/plain"] for o in sent))
    nb.run("out[0] = 0")
    nb.run(f"{line}\n{body}")
    assert nb.names["out"][0] == 2


def test_a_tuning_shows_its_spread_and_retune_measures_afresh(nb, sent):
    is_remembered = []
    for flag in ("--tune", "--tune", "--retune"):
        sent.clear()
        nb.saxpy(f"--block [40, 50] {flag}")
        page = html_of(sent)
        assert "±" in page and "--retune" in page and re.search(r"`%%kernel --block \d+`", page)
        is_remembered.append("kept from an earlier run" in page)
    assert is_remembered[1:] == [True, False]


def test_times_whose_spreads_overlap_are_not_ranked():
    times = {32: (1.0, 0.1), 64: (1.2, 0.15), 128: (2.0, 0.1)}
    trials = tuple(Trial({"block": n}, seconds, spread=by) for n, (seconds, by) in times.items())
    assert repr(Tuning("k", "cpu", "", trials)).splitlines()[1:] == [
        "  block=32   1.00 s ± 100 ms  fastest",
        "  block=64   1.20 s ± 150 ms  as fast, within the noise",
        "  block=128  2.00 s ± 100 ms  2.00\u00d7 as long",
    ]
