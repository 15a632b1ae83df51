"""Undo and Keep lose nothing, say what they did, and keep their copies to one limit."""

import gc
import weakref

import numpy as np
import pytest

import kaio_nb
from kaio_nb.cell.record import MIME

from .test_controls import page

DOUBLE = "def k(y):\n    if global_idx.x < len(y):\n        y[global_idx.x] *= 2\n"


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("button", ["undo", "keep"])
def test_later_changes_are_not_wiped_out(nb, button, on_device):
    y = np.array([1e30, 1, 1], "f4")
    y = nb.names["y"] = kaio_nb.to_device(y) if on_device else y
    nb.run(f"%%kernel\n{DOUBLE}")
    nb.controls.run.click()
    nb.run("y[1] = 3")
    getattr(nb.controls, button).click()
    assert "would wipe that out" in page(nb.controls)
    assert list(np.asarray(y)[1:]) == [3, 2]


def test_cells_can_be_undone_from_the_last_to_the_first(nb):
    panels = []
    for name in ("first", "second"):
        nb.run(f"%%kernel\n{DOUBLE}", cell_id=name)
        panels.append(nb.controls)
    for panel, expected in ((0, 4), (1, 2), (0, 1)):
        panels[panel].undo.click()
        np.testing.assert_array_equal(nb.names["y"], expected)


def test_a_cells_own_later_launches_are_undone_with_it(nb):
    nb.run(f"%%kernel\n{DOUBLE}for _ in range(3):\n    k[4, 256](y)")
    nb.controls.undo.click()
    np.testing.assert_array_equal(nb.names["y"], 1)


@pytest.mark.parametrize("host", ["for _ in range(3): k[4, 256](y)", "k[4, 256](y)\ny *= 4"])
def test_keep_does_not_wipe_out_what_the_cell_went_on_to_do(nb, host):
    nb.run(f"%%kernel\n{DOUBLE}{host}")
    nb.controls.run.click()
    assert "repeats one launch" in page(nb.controls)
    nb.controls.keep.click()
    assert "the cell went on to change" in page(nb.controls)
    np.testing.assert_array_equal(nb.names["y"], 8)


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize(
    "host",
    [
        "k[1, 8](y)\nk2[1, 8](y)",
        "k[1, 8](z)\nk2[1, 8](y)",
        "k[1, 8](y[:3])\ny[1] = 7\nk2[1, 8](y)\nk[1, 8](z[::2])",
        "for _ in range(4):\n    k[1, 8](y)\n    y, z = z, y",
    ],
)
def test_undo_takes_back_every_launch_of_the_cell(nb, host, on_device):
    make = kaio_nb.to_device if on_device else np.array
    nb.names.update(y=make(np.ones(8, "f4")), z=make(np.ones(8, "f4")))
    nb.run(f"%%kernel\n{DOUBLE}{DOUBLE.replace('k(', 'k2(')}{host}")
    nb.controls.undo.click()
    assert [np.asarray(nb.names[name]).tolist() for name in "yz"] == [[1] * 8] * 2
    assert all(
        "to the values from before" in panel["text/plain"] for panel in nb.shell.panels.values()
    )


def test_undo_spares_a_later_change_to_any_array_of_the_cell(nb):
    nb.run(f"%%kernel\n{DOUBLE}k[4, 256](y)\nk[4, 256](x)")
    nb.controls.run.click()
    nb.run("x[0] = 5")
    nb.controls.keep.click()
    nb.controls.undo.click()
    assert "would wipe that out" in page(nb.controls)
    assert (nb.names["x"][0], nb.names["y"][0]) == (5, 2)


def test_a_cell_is_not_undone_in_part(nb):
    nb.run("%config KernelMagics.snapshot_bytes = 5000")
    nb.run(f"%%kernel\n{DOUBLE}k[4, 256](y)\nk[4, 256](x)")
    assert nb.controls.undo.disabled


@pytest.mark.parametrize(
    ("line", "host", "replacement"),
    [
        ("y=z[::2]", "", "z = z.copy()"),
        ("y=z.reshape(-1)", "", "del z"),
        ("y=d['w'][1:]", "", "d['w'] = np.ones(8)"),
        ("", "k[1, 8](z[2:])", "z = np.ones(8)"),
        ("", "k[1, 8](d['w'])", "d = {}"),
    ],
)
def test_a_view_whose_owner_was_replaced_is_not_kept(nb, line, host, replacement):
    nb.run("z, d = np.ones(8), {'w': np.ones(8)}")
    nb.run(f"%%kernel {line}\n{DOUBLE}{host}")
    nb.controls.run.click()
    nb.run(replacement)
    for button in (nb.controls.keep, nb.controls.undo):
        button.click()
        assert "is no longer the array" in page(nb.controls)


def test_keeping_scratch_does_not_claim_to_change_the_notebook(nb):
    nb.run(f"%%kernel y=y.copy()\n{DOUBLE}")
    nb.controls.run.click()
    nb.controls.keep.click()
    assert "Kept" not in page(nb.controls) and "No notebook variable" in page(nb.controls)


def test_the_saved_panel_follows_keep_and_undo(nb):
    nb.run("y = np.array([10, 20, 30])")
    record = nb.run(f"%%kernel\n{DOUBLE}").record
    nb.controls.block.value, nb.controls.grid.value = "1", "1"
    nb.controls.keep.click()
    (kept,) = nb.shell.panels.values()
    assert "[20, 20, 30]" in kept["text/plain"] and "--grid 1 --block 1" in kept["text/html"]
    nb.controls.undo.click()
    (undone,) = nb.shell.panels.values()
    assert (
        "[10, 20, 30]" in undone["text/plain"]
        and "to the values from before" in undone["text/html"]
    )
    assert kept[MIME] == undone[MIME] == record


def test_the_oldest_copies_are_freed_first(nb):
    nb.run("%config KernelMagics.snapshot_bytes = 9000")
    panels = []
    for number in range(4):
        nb.run(f"%%kernel\n{DOUBLE}", cell_id=str(number))
        panels.append(nb.controls)
    assert [panel.undo.disabled for panel in panels] == [True, True, False, False]
    for panel in reversed(panels):
        panel.undo.click()
    np.testing.assert_array_equal(nb.names["y"], 4)


@pytest.mark.parametrize(
    ("line", "host"),
    [
        ("y=z", ""),
        ("y=z[:4] --grid len(z)", ""),
        ("y=z --no-launch", ""),
        ("y=z --no-widgets", ""),
        ("", "k[1, 4](z)"),
    ],
)
def test_deleted_arrays_are_kept_only_within_the_limit(nb, line, host):
    nb.run("%config KernelMagics.snapshot_bytes = 20_000")
    arrays = []
    for number in range(5):
        nb.run("z = np.ones(1000)")
        arrays.append(weakref.ref(nb.names["z"]))
        nb.run(
            f"%%kernel {line}\n{DOUBLE}{host}".replace("k(", f"k{number}(").replace(
                "k[", f"k{number}["
            )
        )
    nb.run("del z")
    gc.collect()
    assert [array() for array in arrays[:3]] == [None] * 3


def test_controls_that_close_say_why(nb):
    nb.run("%config KernelMagics.snapshot_bytes = 100")
    nb.run(f"%%kernel\n{DOUBLE}")
    nb.controls.run.click()
    assert "Not the same" in page(nb.controls)
    nb.run("del y")
    assert "Run the cell to get them back" in page(nb.controls)
