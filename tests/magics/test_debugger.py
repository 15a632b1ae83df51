"""The ways from a cell's output into the debugger, and its buttons."""

import gc
import re
import signal
import threading
import weakref
from html import unescape

import ipywidgets as ipw
import numpy as np
import pytest
from kaio_nb.magics import REGISTRY_KEY

from kaio_nb import KernelFault
from tests.magics.conftest import SAXPY

REDUCTION = """\
def total(x: f32[:], out: f32[:]):
    part = shared(256, f32)
    t = thread_idx.x
    part[t] = x[t]
    sync_threads()
    s = 128
    while s > 0:
        if t < s:
            part[t] += part[t + s]
        s //= 2
    if t == 0:
        out[0] = part[0]
"""
RACY = f"%%kernel x=np.ones(256,'f4') out=np.zeros(1,'f4') --grid 1 --block 256\n{REDUCTION}"
UNGUARDED = "def k(y):\n    i = global_idx.x\n    y[i] = 7\n"
STOPPING = """\
def k(y):
    i = global_idx.x
    if i == 777:
        breakpoint()
    if i < len(y):
        y[i] = i
"""
ENDLESS = """\
def k(y):
    n = global_idx.x
    while n >= 900:
        n = n + 1 if n < 950 else 900
        y[global_idx.x - 900] += 1
"""


def text(html):
    plain = re.sub(r"<[^>]*>", " ", re.sub(r"<style>.*?</style>", "", html, flags=re.DOTALL))
    return " ".join(unescape(plain).split())


def on_screen(html):
    """Without the text for a sanitized export."""
    return html.rpartition("<pre")[0]


def widgets(root):
    yield root
    for child in getattr(root, "children", ()):
        yield from widgets(child)


def control(panel, label):
    return next(w for w in widgets(panel.root) if getattr(w, "description", "").startswith(label))


def press(panel, label):
    control(panel, label).click()
    return shown(panel)


def shown(panel):
    return " ".join(text(w.value) for w in widgets(panel.root) if isinstance(w, ipw.HTML))


def alone(nb):
    """The latest debugger that belongs to no panel."""
    return nb.shell.magics_manager.registry[REGISTRY_KEY].notebook._debuggers[-1]


def test_a_race_is_played_in_both_orders_in_the_saved_output_and_behind_show_me(nb):
    saved = text(on_screen(nb.run(RACY).html))
    assert saved.count("gets there first") == 2
    assert "out[0] is 256.0" in saved and len(set(re.findall(r"out\[0\] is [\d.]+", saved))) == 2

    first = press(nb.controls, "Show me: race, line 10")
    assert "thread 64 writes 2.0 to part[64]" in first
    orders = next(w for w in widgets(nb.controls.live) if isinstance(w, ipw.ToggleButtons))
    orders.value = 1
    assert "▶ Line 10: thread 0 reads 1.0 from part[64]" in shown(nb.controls)


def test_the_buttons_step_back_and_run_to_a_barrier_a_line_and_a_write(nb):
    nb.run(RACY.replace("        s //= 2", "        sync_threads()\n        s //= 2"))
    panel = nb.controls
    panel.tabs.value = "Debugger"
    assert "reached the barrier at line 6" in press(panel, "Next barrier")
    assert "just run line 5" in press(panel, "◀ Back")
    assert "reached the barrier at line 6" in press(panel, "Step")
    control(panel, "element").value = "part[3]"
    assert "128 of 256 threads" in press(panel, "Run to its next write")
    assert "part[3] = 4.0" in press(panel, "Run to its next write")
    line = control(panel, "line")
    line.value = next(value for label, value in line.options if label.startswith("14:"))
    assert "out[0] = 256.0" in press(panel, "Run to this line")
    assert "Every thread has ended" in press(panel, "End")
    assert "Step 1 " in press(panel, "Start")


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("block", "4", "there is no block"),
        ("block", "<b>", "a block is a number"),
        ("element", "y[1000]", "y has shape (1000,)"),
        ("element", "<b>z[0]", "no array called <b>z"),
    ],
)
def test_a_wrong_entry_is_explained(nb, field, value, message):
    nb.saxpy()
    nb.controls.tabs.value = "Debugger"
    live = nb.controls._pages["Debugger"]
    control(live, field).value = value
    assert message in shown(live)


def test_it_starts_from_the_arrays_as_they_were_and_follows_the_settings(nb):
    nb.saxpy()
    panel = nb.controls
    panel.tabs.value = "Debugger"
    panel.numbers["a"].value = "10"
    control(panel._pages["Debugger"], "block").value = "3"
    assert "y[768] = 7681.0" in press(panel, "End")
    np.testing.assert_array_equal(nb.names["y"], 1 + 2 * np.arange(1000))


@pytest.mark.parametrize("options", ["", "--no-check", "--quiet"])
def test_a_fault_is_followed_by_its_threads_and_show_me(nb, options):
    ran = nb.attempt(f"%%kernel --grid 4 {options}\n{UNGUARDED}")
    assert isinstance(ran.error, KernelFault)
    assert "231 active 999 232 faulted 1000" in text(ran.outputs[-2]["text/html"])
    assert "thread 232 of block 3 faults" in press(alone(nb), "Show me: out-of-bounds")


def test_a_fault_that_the_cell_catches_shows_nothing(nb):
    nb.run(f"%%kernel --no-launch\n{UNGUARDED}\n")
    nb.run("%config KernelMagics.check = False")
    assert not nb.run("try:\n    k[4, 256](y)\nexcept Exception:\n    pass").outputs


def test_a_direct_launch_offers_its_findings_and_a_repeated_one_its_fault(nb):
    nb.run(f"%%kernel --no-launch\n{REDUCTION}\ndef put(y, at):\n    y[at[0]] = 1\n")
    assert "reads 64.0 from part[64]" in text(nb.run("total[1, 256](x, y); x[:] = 0").html)
    assert "writes 256.0 to part[64]" in press(alone(nb), "Show me")
    nb.run("at = np.array([5]); put[1, 1](y, at); put[1, 1](y, at)")
    assert nb.attempt("at[0] = 5000; put[1, 1](y, at)").error
    assert "y[5000] is out of bounds" in press(alone(nb), "Show me")


def test_a_breakpoint_opens_the_debugger_each_time(nb):
    ran = nb.run(f"%%kernel\n{STOPPING}")
    assert "thread 9 of block 3 gets here first" in ran.text and "No problems" in ran.text
    assert "1 of 256 threads in block 3 has just run line 5" in shown(nb.controls)
    np.testing.assert_array_equal(nb.names["y"], np.arange(1000))
    for _ in range(2):
        assert nb.run("k[4, 256](y)").outputs
        assert "has just run line 5" in shown(alone(nb))


def test_what_debug_gives_is_shown_open(nb):
    nb.saxpy()
    nb.run("from IPython.display import display; display(saxpy.debug(x, y, a, block_idx=2))")
    assert "in block 2 have just run line 3" in shown(alone(nb))


def test_an_exercise_has_the_scenes_on_its_card(nb):
    nb.run("""
        from kaio_nb import Exercise
        task = Exercise("Sum", sizes=dict(n=[256]), inputs=lambda rng, n: dict(x=np.ones(n, "f4")),
                        reference=lambda x: x.sum(keepdims=True), grid=1, block=256)
    """)
    ran = nb.run(f"%%kernel --exercise task\n{REDUCTION}")
    assert text(on_screen(ran.html)).count("gets there first") == 2
    assert "part[64]" in press(alone(nb), "Show me: race")


@pytest.mark.parametrize(
    "launch", [f"%%kernel --grid 4\n{ENDLESS}", "k[4, 256](y)"], ids=["cell", "call"]
)
def test_an_interrupt_names_the_loop_and_its_condition(nb, launch):
    nb.run("%config KernelMagics.check = False")
    nb.run(f"%%kernel --no-launch\n{ENDLESS}")
    timer = threading.Timer(1.5, signal.raise_signal, [signal.SIGINT])
    timer.start()
    ran = nb.attempt(launch)
    assert isinstance(ran.error, KeyboardInterrupt)
    said = " ".join(output["text/plain"] for output in ran.outputs)
    assert re.search(r"thread 132 of block 3 is still in the loop at line 4 .*with n = 9\d\d", said)


def test_arrays_that_were_not_kept_are_not_debugged(nb):
    nb.run("%config KernelMagics.snapshot_bytes = 100")
    nb.saxpy()
    nb.controls.tabs.value = "Debugger"
    assert "needs a copy of the arrays" in shown(nb.controls)


def test_only_a_few_debuggers_stay_open(nb):
    opened = []
    for cell in "abcdefgh":
        nb.run(f"%%kernel\n{SAXPY}", cell)
        nb.controls.tabs.value = "Debugger"
        opened.append(weakref.ref(nb.controls._pages["Debugger"]._debugger))
    gc.collect()
    assert [ref() is not None for ref in opened] == [False] * 4 + [True] * 4


def test_a_failure_of_the_debugger_leaves_the_finding_and_the_launch(nb, monkeypatch):
    monkeypatch.setattr("kaio_nb.debugger.scenes.shown", lambda *given: 1 / 0)
    said = nb.run(RACY).text
    assert "race: thread 64" in said and "could not play this launch: ZeroDivisionError" in said


def test_a_breakpoint_before_a_fault_still_opens_the_debugger(nb):
    unguarded = STOPPING.replace("i < len(y)", "i >= 0")
    assert isinstance(nb.attempt(f"%%kernel --grid 4\n{unguarded}").error, KernelFault)
    assert "thread 9 of block 3 is at the breakpoint" in shown(alone(nb))


def test_the_controls_work_for_a_tuple_of_arrays(nb):
    nb.run("%%kernel p=(x,y) --grid 1 --block 8\ndef k(p):\n    p[1][0] += p[0][thread_idx.x]")
    assert "p[1][0]" in press(nb.controls, "Show me: race")
    nb.controls.tabs.value = "Result"
    assert "1 block of 8 threads" in shown(nb.controls)


def test_a_sanitized_export_has_the_scenes_in_lines_that_fit(nb):
    plain = unescape(nb.run(RACY.replace("%%kernel", "%%kernel --show none")).html)
    plain = plain.rpartition("<code>")[2]
    assert "If thread 0 gets there first:" in plain and "`out[0]` is 224.0" in plain
    assert max(map(len, plain.splitlines())) <= 90
