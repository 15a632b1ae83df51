"""The checker finds a tile that is used while a copy or a product may still be at work on it."""

import numpy as np
import pytest

import kaio_nb

SETUP = """\
def k(x, y):
    tiles, a, sums = shared_tile((2, 16, 16), f16), fragment((16, 16), f16), fragment((16, 16), f32)
    copy_async(tiles[0], x, 0, 0)
    copy_async(tiles[1], x, 0, 0)
"""
READ = "y[thread_idx.x] = tiles[1, 3, 4]"
MULTIPLY = "copy_wait(); mma_async(sums, a, tiles[0])"
REFILL = "copy_async(tiles[0], x, 0, 0)"


def findings(*lines):
    k = kaio_nb.compile(SETUP + "".join(f"    {line}\n" for line in lines))
    arguments = np.ones((16, 16), np.float16), np.zeros(32, np.float16)
    return k.check(*arguments, grid=1, block=32).findings


@pytest.mark.parametrize(
    ("before", "use", "culprit"),
    [
        ("pass", READ, "copy_async"),
        ("sync_threads()", READ, "copy_async"),
        ("copy_wait(1)", READ, "copy_async"),
        ("copy_wait(1)", "load_fragment(a, tiles[1], 0, 0)", "copy_async"),
        ("copy_wait(1)", "mma_async(sums, tiles[0], tiles[1])", "copy_async"),
        ("sync_threads()", REFILL, "copy_async"),
        (f"{MULTIPLY}; sync_threads()", REFILL, "mma_async"),
        (f"{MULTIPLY}; sync_threads(); mma_wait()", REFILL, "mma_async"),
    ],
)
def test_a_tile_used_too_early_is_a_race(before, use, culprit):
    (finding,) = findings(before, use)
    assert (finding.kind, finding.line) == ("race", 6)
    assert f"`{culprit}` may still be" in finding.message


@pytest.mark.parametrize(
    "lines",
    [
        ("copy_wait()", READ),
        ("copy_wait(1)", "load_fragment(a, tiles[0], 0, 0)"),
        (MULTIPLY, "mma_wait()", "sync_threads()", REFILL),
    ],
)
def test_waiting_first_is_clean(lines):
    assert not findings(*lines)


def test_a_fragment_of_an_unset_tile_is_found():
    (finding,) = findings("copy_wait()", "load_fragment(a, shared_tile((16, 16), f16), 0, 0)")
    assert (finding.kind, finding.line) == ("uninitialized", 6)
