"""The benchmark's drawn calls agree with torch, and so do calls that share scratch and tables."""

import itertools
import math

import numpy as np
import pytest

import kaio_nb
from benchmarks.drawn import compare, sides
from benchmarks.drawn.cases import drawn
from kaio_nb import ops
from kaio_nb.ops import replay
from tests.ops.test_agreement import assert_agrees, waves


def is_tiny(case):
    """numpy cannot hand torch a bfloat16."""
    sizes = (math.prod(operand.shape) for operand in case.operands)
    return case.dtype != "bfloat16" and max(sizes) < 2000


@pytest.mark.usefixtures("as_hopper")
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.sweep) for n in range(1, 9))]
)
def test_a_gpus_kernels_agree_with_torch_on_tiny_cases(seed):
    torch = pytest.importorskip("torch")
    torch.manual_seed(seed)
    for case in itertools.islice(filter(is_tiny, drawn(seed)), 10 if seed else 4):
        ours, theirs = sides(torch, case, "cpu")
        compare(torch, case, np.array(ours()), theirs())


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_repeated_transforms_outlive_their_tables(backend, monkeypatch):
    rows = [waves((2, n)) for n in (6, 12)]
    for limit in (1000, 0):
        monkeypatch.setattr(replay, "_MOST_TABLES", limit)
        calls = [(x * k, ops.fft(kaio_nb.to_device(x * k, backend))) for k in (1, 2) for x in rows]
        for x, found in calls:
            assert_agrees(found.numpy(), np.fft.fft(x).astype(x.dtype))
        rows.append(waves((2, 18)))


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_a_transform_along_contiguous_columns_keeps_them_so(backend):
    x = waves((3, 12))
    for _ in range(2):
        found = ops.fft(kaio_nb.to_device(x, backend).T, axis=0)
        assert found.strides == x.T.strides
        assert_agrees(found.numpy(), np.fft.fft(x.T, axis=0).astype(x.dtype))
