import _thread
import gc
import threading
import weakref

import numpy as np
import pytest

import kaio_nb
from kaio_nb import KernelFault

UNGUARDED = "def k(y):\n    y[global_idx.x] = 5\n"


@pytest.mark.parametrize("line", ["", "--quiet", "--no-widgets"])
@pytest.mark.parametrize("on_device", [False, True])
def test_a_fault_leaves_the_arrays_as_they_were(nb, backend, on_device, line):
    if on_device:
        nb.names["y"] = kaio_nb.to_device(nb.names["y"], backend)
    with pytest.raises(KernelFault) as caught:
        nb.run(f"%%kernel --backend {backend} {line}\n{UNGUARDED}")
    assert (caught.value.line, caught.value.block, caught.value.thread[0]) == (3, (3, 0, 0), 232)
    np.testing.assert_array_equal(np.asarray(nb.names["y"]), 1)


def test_a_fault_also_takes_back_the_cells_earlier_launches(nb):
    nb.names["d"] = kaio_nb.to_device(np.zeros(10))
    with pytest.raises(KernelFault):
        nb.run(f"%%kernel\n{UNGUARDED}k[1, 4](x)\nk[1, 8](y)\nk[1, 9](y)\nk[1, 11](d)")
    np.testing.assert_array_equal(nb.names["x"], np.arange(1000))
    np.testing.assert_array_equal(nb.names["y"], 1)
    np.testing.assert_array_equal(nb.names["d"].numpy(), 0)


def test_a_failed_python_assertion_leaves_the_result_to_look_at(nb):
    ran = nb.attempt(f"%%kernel\n{UNGUARDED}k[1, 4](y)\nassert y[0] == 6")
    assert isinstance(ran.error, AssertionError) and "of 4 threads" in ran.text
    assert nb.names["y"][0] == 5


@pytest.mark.timeout(30)
@pytest.mark.parametrize("line", ["", "--no-check"])
def test_an_interrupt_leaves_the_arrays_as_they_were(nb, line, capsys):
    nb.run("flag = np.zeros(1, 'i4')")
    cell = "def k(flag, y):\n    while flag[0] == 0:\n        y[0] += 1"
    nb.run(f"%%kernel --no-launch\n{cell}")
    timer = threading.Timer(0.7, _thread.interrupt_main)
    timer.start()
    ran = nb.attempt(f"%%kernel --grid 1 --block 1 {line}\n{cell}")
    timer.cancel()
    assert isinstance(ran.error, KeyboardInterrupt)
    assert capsys.readouterr().out.startswith("Interrupted: no kernel's result was kept")
    np.testing.assert_array_equal(nb.names["y"], 1)
    nb.saxpy()
    assert nb.names["y"][3] == 7


def test_past_the_limit_the_cell_says_that_it_keeps_no_copy(nb):
    nb.run("%config KernelMagics.snapshot_bytes = 3999")
    assert "cannot be reset" in nb.saxpy().text
    assert nb.controls.undo.disabled
    nb.controls.run.click()
    assert "started from the last run" in nb.controls.page.value
    with pytest.raises(KernelFault):
        nb.run(f"%%kernel --no-check\n{UNGUARDED}")
    np.testing.assert_array_equal(nb.names["y"], 2 * nb.names["x"] + 1)


@pytest.mark.parametrize("cell_id", [None, "one"])
def test_running_a_cell_again_frees_its_arrays_and_widgets(nb, cell_id):
    import ipywidgets

    def live_widgets():
        gc.collect()
        return sum(issubclass(type(o), ipywidgets.Widget) for o in gc.get_objects())

    nb.saxpy(cell_id=cell_id)
    nb.controls.block.value = "64"
    old, count = weakref.ref(nb.names["y"]), live_widgets()
    for _ in range(3):
        nb.run("y = np.ones(1000, 'f4')")
        nb.saxpy(cell_id=cell_id)
    assert live_widgets() == count
    assert old() is None


def test_two_cells_that_define_one_name_keep_their_own_panels(nb):
    nb.saxpy(cell_id="one")
    first = nb.controls
    nb.saxpy(cell_id="two")
    first.run.click()
    assert "Same as the cell" in first.page.value
