"""An interrupt or a lack of memory, at seeded moments of a cell or a call, spoils nothing."""

import os
import random
import sys
import threading
from unittest import mock

import numpy as np
import pytest

import kaio_nb
from kaio_nb import backends
from kaio_nb.support import context

MOMENTS = 150 if os.environ.get("KAIO_TEST_ALL") else 8
KERNEL = """\
def add(x, y):
    i = global_idx.x
    if i < len(y):
        y[i] += x[i] + STEP
"""
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


def strike(action, moment=0, error=KeyboardInterrupt):
    """Raise at one of the moments when Python takes signals in our code, and count those."""
    seen = 0

    def watch(frame, event, _):
        nonlocal seen
        module = frame.f_globals.get("__name__", "")
        if event in ("call", "c_return") and module.startswith("kaio_nb"):
            seen += 1
            if seen == moment:
                raise error

    sys.setprofile(watch)
    try:
        action()
    except error:
        pass
    finally:
        sys.setprofile(None)
    return seen


def assert_idle(backend):
    """Another thread can take the backend's lock, and no cell's hook is left."""
    lock, taken = backends.get(backend).lock, []

    def take():
        taken.append(lock.acquire(timeout=5))
        lock.release()

    thread = threading.Thread(target=take)
    thread.start()
    thread.join()
    assert taken == [True]
    assert context.current() is context.root
    assert (context.root.interceptor, context.root.backend) == (None, None)


@pytest.mark.parametrize("launch", ["", "add(x, y)"], ids=["automatic", "written"])
def test_a_cell_is_all_or_nothing(nb, launch):
    x, y, rng = nb.names["x"], nb.names["y"], random.Random(0)
    cell = f"%%kernel --backend cpu\n{KERNEL}{launch}"
    nb.names["STEP"] = 1
    nb.run(cell)
    total, struck = strike(lambda: nb.run(cell)), 0
    # The first few moments are before the cell starts, and the last few after it has finished.
    for moment in rng.sample(range(50, total - 50), MOMENTS):
        y[:], ran = 0, []
        error = rng.choice([KeyboardInterrupt, MemoryError])
        strike(lambda ran=ran: ran.append(nb.attempt(cell)), moment, error)
        assert ran[0].error is None or isinstance(ran[0].error, error), moment
        struck += ran[0].error is not None
        assert (y == (0 if ran[0].error else x + 1)).all(), moment
        assert_idle("cpu")
        y[:] = 0
        nb.run("add(x, y, backend='cpu')" if isinstance(nb.names["add"], kaio_nb.Kernel) else cell)
        assert (y == x + 1).all(), moment
    assert struck > MOMENTS // 2


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
@pytest.mark.parametrize("step", ["experiments.Experiments.finish", "undo.Undo.accept"])
def test_a_cell_that_is_stopped_after_its_last_launch_puts_its_writes_back(nb, step, error):
    with mock.patch(f"kaio_nb.cell.{step}", side_effect=error):
        ran = nb.attempt(f"%%kernel STEP=1\n{KERNEL}")
    assert isinstance(ran.error, error)
    assert "the old values of y were put back" in ran.error._render_traceback_()[0]
    assert (nb.names["y"] == 1).all() and nb.controls.undo.disabled


def test_a_cell_that_is_stopped_while_its_controls_are_made_says_so(nb):
    with mock.patch("kaio_nb.widgets.controls.Controls._button", side_effect=KeyboardInterrupt):
        ran = nb.attempt(f"%%kernel STEP=1\n{KERNEL}add(x, y)")
    assert isinstance(ran.error, KeyboardInterrupt) and (nb.names["y"] == 1).all()


@pytest.mark.parametrize("stage", ["first", "repeated"])
def test_a_call_can_be_made_again(backend, stage):
    if (backend, stage) == ("wgpu", "first") and not os.environ.get("KAIO_TEST_ALL"):
        pytest.skip("compiling each shader anew is slow; KAIO_TEST_ALL=1 runs it")
    x, rng = np.arange(1000, dtype="f4"), random.Random(0)

    def prepare():
        kernel = kaio_nb.compile(KERNEL, constants={"STEP": 1})
        arrays = kaio_nb.to_device(x, backend), kaio_nb.to_device(0 * x, backend)

        def call():
            kernel.launch(*arrays, backend=backend)
            return arrays[1].numpy()

        if stage == "repeated":
            call()
        return call, arrays[1]

    prepare()[0]()
    total = strike(prepare()[0])
    for moment in rng.sample(range(1, total), min(MOMENTS // 2, total - 1)):
        call, y = prepare()
        strike(call, moment)
        assert_idle(backend)
        y[...] = 0 * x
        assert (call() == x + 1).all(), moment
