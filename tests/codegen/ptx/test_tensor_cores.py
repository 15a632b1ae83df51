"""Each generation gets its own matrix instructions, and the lowest target that has them."""

import re
import textwrap

import numpy as np
import pytest

import kaio_nb
from kaio_nb import backends
from kaio_nb.codegen import ptx
from kaio_nb.ops.kernels.matrices import matmul
from kaio_nb.runtime.call import plan
from tests.conformance.cases import CASES
from tests.conformance.cases.matrices import PRODUCTS, tiles_of

HOPPER_SIZED = tiles_of(64, 64, 16)
INSTRUCTIONS = r"mma\.sync|ldmatrix|cp\.async\.cg|wgmma\.mma_async|cp\.async\.bulk\.tensor"


@pytest.mark.parametrize(
    ("arch", "block", "target", "expected"),
    [
        (None, 128, "sm_80", "mma.sync ldmatrix cp.async.cg"),
        ("sm_75", 128, "sm_75", ""),
        ("sm_90a", 128, "sm_90a", "ldmatrix wgmma.mma_async cp.async.bulk.tensor"),
        ("sm_90a", None, "sm_90a", "mma.sync ldmatrix cp.async.cg"),
    ],
)
def test_instructions_follow_the_architecture(arch, block, target, expected):
    kernel = kaio_nb.compile(HOPPER_SIZED.source)
    text = kernel.emit("ptx", *HOPPER_SIZED.arguments().values(), arch=arch, block=block)
    assert f".target {target}\n" in text
    assert set(re.findall(INSTRUCTIONS, text)) == set(expected.split())


@pytest.mark.parametrize("is_before", [False, True])
def test_threads_are_counted_only_for_a_wgmma_that_an_interrupt_may_precede(is_before):
    head, *body = textwrap.dedent(HOPPER_SIZED.source).strip().splitlines()
    body.insert(0 if is_before else len(body), "    while corner[0] > 9: corner[0] /= 2")
    arguments = HOPPER_SIZED.arguments().values()
    kernel = kaio_nb.compile("\n".join([head, *body]))
    text = kernel.emit("ptx", *arguments, arch="sm_90a", block=128, checked=False)
    assert ("barrier.red.popc" in text) == is_before


@pytest.mark.parametrize("case", PRODUCTS[1:], ids=lambda case: case.name)
def test_each_type_of_product_reads_back(case):
    text = kaio_nb.compile(case.source).emit("ptx", *case.arguments().values())
    assert "mma.sync" in text
    case.verify(lambda arguments: case.launch(kaio_nb.compile(text), arguments, "sim"))
    case.run_on("sim")


def test_ptxas_lets_the_products_of_matmul_overlap():
    """Where it cannot, the results are still right, but each wgmma has a wait of its own."""
    pytest.importorskip("nvidia.cuda_nvcc", reason="needs nvidia-cuda-nvcc-cu12")
    a = np.zeros((1, 256, 256), np.float16)
    arguments = {"a": a, "b": a.copy(), "out": a.copy(), "way": "block", "tile": (64, 64, 64, 3)}
    call = plan(kaio_nb.kernel(matmul), arguments, 16, 128, "sim", checked=False)
    try:
        code = call.listing("sass", "sm_90a").text
    except kaio_nb.BackendUnavailable as error:
        pytest.skip(error.message)
    assert re.search(r"(HGMMA(?:(?!DEPBAR).)*){4}DEPBAR.LE gsb0, 0x1", code, re.DOTALL)


@pytest.mark.parametrize(("stages", "has_two"), [(3, True), (4, False)])
def test_ptxas_is_told_where_two_blocks_fit(stages, has_two):
    a = np.zeros((1, 256, 256), np.float16)
    arguments = a, a.copy(), a.copy(), "block", (128, 128, 64, stages)
    text = kaio_nb.kernel(matmul).emit("ptx", *arguments, arch="sm_90a", block=256, checked=False)
    assert (".minnctapersm 2" in text) == has_two


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_90a"])
@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
def test_a_gpu_runs_the_forms_of_older_ones(backend, arch, monkeypatch):
    device = backends.get(backend)
    if device.sm < int(arch[3:5]) or (arch == "sm_90a" and device.sm != 90):
        pytest.skip(f"{device.device} has no {arch}")
    monkeypatch.setattr(device, "target", ptx.target_for(arch))
    cases = [case for name, case in CASES.items() if name.startswith("matrices")]
    for case in (*cases, *PRODUCTS[1:], HOPPER_SIZED, tiles_of(128, 128, 24), tiles_of(48, 32, 40)):
        case.run_on(backend)


FAULTING = """
def k(a, out, culprits):
    tiles, sums = shared_tile((2, 128, 64), f16), fragment((16, 128), f32)
    copy_async(tiles[0], a, 0, 0)
    copy_wait()
    copy_async(tiles[1], a, 0, 0)
    assert thread_idx.x >= culprits
    mma_async(sums, tiles[0], tiles[0].T)
    mma_wait()
    copy_wait()
    if block_idx.x == 0:
        store_fragment(sums, out, thread_idx.x // 32 * 16, 0)
"""


@pytest.mark.parametrize("ampere", [False, True])
@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
def test_a_fault_while_copies_run_leaves_the_gpu_usable(backend, ampere, monkeypatch):
    if ampere and backends.get(backend).sm >= 80:
        monkeypatch.setattr(backends.get(backend), "target", ptx.target_for("sm_80"))
    kernel = kaio_nb.compile(FAULTING)
    a, out = np.ones((128, 64), np.float16), np.zeros((128, 128), np.float32)
    for culprits in (1, 32, 128, 256):
        with pytest.raises(kaio_nb.KernelFault, match="assertion failed"):
            kernel.launch(a, out, culprits, grid=2000, block=256, backend=backend)
    kernel.launch(a, out, 0, grid=2000, block=256, backend=backend)
    assert (out == 64).all()
