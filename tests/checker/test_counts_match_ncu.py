"""Requests, sectors and bank conflicts equal those that Nsight Compute measured on an H100."""

import json
from pathlib import Path

import pytest

import kaio_nb
from tests.checker.patterns import BLOCK, GRID, PATTERNS, arguments

MEASURED = json.loads(Path(__file__).with_name("ncu_counts.json").read_text("utf-8"))["counts"]


@pytest.mark.parametrize("name", PATTERNS)
def test_pattern(name):
    source, dtype = PATTERNS[name]
    totals = kaio_nb.compile(source).check(*arguments(dtype), grid=GRID, block=BLOCK).totals
    assert {key: getattr(totals, key) for key in MEASURED[name]} == MEASURED[name]
