"""The debugger in real JupyterLab."""

import pytest
from nbformat.v4 import new_code_cell, new_notebook

from tests.magics.test_debugger import ENDLESS, RACY

expect = pytest.importorskip("playwright.sync_api").expect

SETUP = "%load_ext kaio_nb\nimport numpy as np\ny = np.zeros(1000, 'f4')"


def test_a_finding_opens_the_debugger_and_an_interrupt_names_the_loop(lab, page):
    cells = [SETUP, RACY, f"%%kernel --grid 4 --no-check\nprint('started')\n{ENDLESS}"]
    lab.open(page, "debugger", new_notebook(cells=[*map(new_code_cell, cells)]))
    page.evaluate("() => { jupyterapp.commands.execute('notebook:run-all-cells') }")  # never ends
    expect(page.get_by_text("started", exact=True)).to_be_attached()
    page.wait_for_timeout(2000)
    lab.command(page, "notebook:interrupt-kernel")
    expect(page.locator(".kn-warning", has_text="is still in the loop at line 5")).to_be_attached()

    page.get_by_role("button", name="Show me", exact=True).first.click()
    debugger = page.locator(".kn-debugger")
    expect(debugger).to_contain_text("▶ Line 10: thread 64 writes 2.0 to part[64]")
    expect(debugger.locator(".kn-lines .kn-now")).to_contain_text("part[t] += part[t + s]")
    expect(debugger.locator(".kn-memory td.kn-chosen")).to_have_text("2.0")

    debugger.get_by_role("button", name="Back").click()
    expect(debugger.locator(".kn-lines .kn-now")).to_contain_text("if t < s:")
    expect(debugger.locator(".kn-memory td.kn-chosen")).to_have_text("1.0")
    debugger.get_by_role("button", name="If thread 0 gets there first").click()
    expect(debugger).to_contain_text("▶ Line 10: thread 0 reads 1.0 from part[64]")
    debugger.get_by_role("button", name="End").click()
    expect(debugger).to_contain_text("Every thread has ended")
