"""A warp operation waits for the lanes that are still in a loop, waiting for another warp."""

import numpy as np
import pytest

import kaio_nb

pytestmark = pytest.mark.timeout(60)


@pytest.mark.parametrize(
    "meet", ["sync_warp(); seen = box[0]", "seen = shfl_idx(seen, 0)"], ids=["sync", "shuffle"]
)
def test_lanes_meet_after_a_waiting_loop(meet):
    kernel = kaio_nb.compile(f"""
def k(flag, out):
    box = shared(1, i32)
    t = thread_idx.x
    seen = i32(0)
    box[0] = 0
    sync_threads()
    if t < 32:
        if t == 0:
            while atomic_add(flag, 0, 0) == 0:
                pass
            seen = atomic_add(flag, 0, 0)
            box[0] = seen
        {meet}
        out[t] = seen
    elif t == 32:
        atomic_exch(flag, 0, 7)
""")
    out = np.zeros(32, np.int32)
    kernel.launch(np.zeros(1, np.int32), out, grid=1, block=64, backend="cpu")
    np.testing.assert_array_equal(out, 7)
