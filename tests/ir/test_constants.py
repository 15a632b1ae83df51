"""Constants have the bits that numpy gives."""

import numpy as np
import pytest

from kaio_nb import ir


@pytest.mark.parametrize("type", [ir.F16, ir.BF16, ir.F32, ir.F64], ids=str)
def test_floats_round_as_numpy_does(type):
    rng = np.random.default_rng(0)
    values = rng.standard_normal(2000) * 2.0 ** rng.integers(-160, 140, 2000)
    values = np.append(values, [0.0, -0.0, np.inf, 65519.9, 65520.0, 2.0**-25, 2049.0, 2051.0])
    with np.errstate(over="ignore"):
        if type is ir.BF16:  # ml_dtypes goes through f32, so only an f32 is rounded once
            values = values.astype(np.float32)
        expected = values.astype(type.numpy).view(f"u{type.size}")
    assert [ir.const(type, float(v)).bits for v in values] == expected.tolist()


@pytest.mark.parametrize("type", [t for t in ir.SCALARS.values() if t.is_int], ids=str)
def test_integers_wrap_as_numpy_does(type):
    values = np.random.default_rng(0).integers(-(2**63), 2**63, 200)
    assert [ir.const(type, int(v)).value for v in values] == values.astype(type.numpy).tolist()


def test_a_large_integer_is_rounded_once():
    assert ir.const(ir.F32, 2**60 + 2**36 + 1).value == 2**60 + 2**37


def test_floats_become_integers_by_truncating_and_saturating():
    values = [-1.9, 1e30, -np.inf, np.nan]
    assert [ir.const(ir.I8, float(v)).value for v in values] == [-1, 127, -128, 0]


def test_constants_are_equal_by_type_and_bits():
    assert ir.const(ir.F32, 0.0) != ir.const(ir.F32, -0.0)
    assert ir.const(ir.I32, 1) != ir.const(ir.U32, 1)
    assert ir.const(ir.F32, float("nan")) == ir.const(ir.F32, float("nan"))
