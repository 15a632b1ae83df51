"""The panel in real JupyterLab, and in a page that nbconvert made."""

import re
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

expect = pytest.importorskip("playwright.sync_api").expect

LESSON = Path(__file__).parents[2] / "notebooks" / "00_first_kernels.ipynb"
SETUP = """\
%load_ext kaio_nb
import numpy as np
x = np.arange(1000, dtype=np.float32)
y = np.ones_like(x)
a = 2.0"""
SAXPY = """\
%%kernel --backend cpu
def saxpy(x: f32[:], y: f32[:], a: f32):
    i = block_idx.x * block_dim.x + thread_idx.x
    if i < len(x):
        y[i] += a * x[i]"""
UNLIT = "rgba(0, 0, 0, 0)"


def row(panel, pane, text):
    return panel.locator(f".kn-{pane} pre > div div", has_text=text).first


def test_the_controls_relaunch_keep_and_make_a_ptx_cell(lab, page):
    cells = [new_code_cell(text) for text in (SETUP, SAXPY, "f'last is {y[-1]}'")]
    lab.open(page, "live", new_notebook(cells=cells))
    lab.command(page, "notebook:run-all-cells")
    expect(page.get_by_text("'last is 1999.0'")).to_be_visible()
    expect(page.locator(".kn-title").first).to_contain_text("4 blocks of 256 threads")

    controls = page.locator(".kn-controls")
    controls.get_by_label("threads per block").select_option("64")
    expect(controls).to_contain_text("16 blocks of 64 threads")
    expect(controls).to_contain_text("on cpu")
    controls.get_by_label("run on").select_option("sim")
    expect(controls).to_contain_text("%%kernel --block 64 --backend sim")
    expect(controls).to_contain_text("Same as the cell's result")

    controls.get_by_label("blocks", exact=True).fill("8")
    page.keyboard.press("Enter")
    expect(controls).to_contain_text("488 of the 1,000 elements")
    controls.get_by_role("button", name="Keep this result").press("Enter")
    expect(controls).to_contain_text("Kept")
    panel = page.locator(".kn-card").first
    expect(panel).to_contain_text("This shows the result that you kept")
    expect(panel).to_contain_text("8 blocks of 64 threads")
    page.locator(".jp-Cell .cm-content").nth(2).click()
    page.keyboard.press("Control+Enter")
    expect(page.get_by_text("'last is 1.0'")).to_be_visible()

    controls.get_by_label("Generated code").select_option("PTX: NVIDIA's portable assembly")
    controls.get_by_role("button", name="Edit this PTX").click()
    expect(page.locator(".jp-Cell .cm-content").nth(2)).to_contain_text("%%kernel --grid 8")
    expect(page.locator(".jp-Cell .cm-content").nth(1)).to_contain_text("def saxpy")

    controls.get_by_label("a", exact=True).fill("5")
    page.keyboard.press("Enter")
    controls.get_by_role("button", name="Try these settings").click()
    expect(controls).to_contain_text("%%kernel a=5")
    controls.get_by_role("button", name="Write these settings into the cell").click()
    line = "%%kernel a=5 --grid 8 --block 64 --backend sim"
    expect(page.locator(".jp-Cell .cm-content").nth(1)).to_contain_text(f"{line}def saxpy")


def test_a_panel_stops_fits_a_phone_survives_a_restart_and_exports(lab, page):
    waits = "%%kernel go=1 --grid 1 --block 1 --no-check\ndef waits(y, go):\n"
    waits += "    while go == 0 and y[1] > 0:\n        y[0] += 1"
    lab.open(page, "life", new_notebook(cells=list(map(new_code_cell, (SETUP, SAXPY, waits)))))
    lab.command(page, "notebook:run-all-cells")
    controls = page.locator(".kn-controls").nth(1)
    controls.get_by_label("go", exact=True).fill("0")
    page.keyboard.press("Enter")
    expect(controls.locator(".kn-page", has_text="Running…")).to_be_visible()
    if controls.get_by_text("Interrupt the kernel").count():  # callbacks run on the main thread
        lab.command(page, "notebook:interrupt-kernel")
    else:
        controls.get_by_role("button", name="Stop").click()
    expect(controls).to_contain_text("Stopped. Your arrays have not changed.")

    panel = page.locator(".kn-card").first
    page.set_viewport_size({"width": 400, "height": 3000})
    lab.command(page, "application:toggle-left-area")
    source, store = row(panel, "source", "y[i] +="), row(panel, "target", "st.global")
    page.wait_for_function(
        "([a, b]) => a.offsetHeight < 40 && a.offsetWidth > 200 && b.scrollWidth <= a.offsetWidth",
        arg=[source.element_handle(), store.element_handle()],
    )
    assert store.bounding_box()["y"] > source.bounding_box()["y"]
    page.set_viewport_size({"width": 1400, "height": 3000})

    lab.command(page, "docmanager:save")
    asleep = page.get_by_text("Run the cell to use the controls").locator("visible=true")
    expect(asleep).to_have_count(0)
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel().then(() => 0)")
    expect(asleep).to_have_count(2)
    expect(page.locator(".kn-controls :is(button, input, select):visible")).to_have_count(0)
    page.reload()
    expect(asleep).to_have_count(2)
    assert "model not found" not in page.locator(".jp-Notebook").inner_text()

    page.route(lambda url: not url.startswith(lab.url), lambda route: route.abort())
    page.goto(f"{lab.url}nbconvert/html/life.ipynb?sanitize_html=true&token={lab.token}")
    text = page.locator(".jp-OutputArea").first.inner_text()
    for words in ("No problems found", "[1, 3, 5, 7, 9", "5          y[i] +=", "st.global.f32"):
        assert words in text
    assert not re.search(r"kn-|<font|<style|</", page.locator("body").inner_text())


def test_an_untrusted_notebook_still_shows_coloured_ptx_beside_the_source(lab, page):
    lab.open(page, "saved", nbformat.read(LESSON, as_version=4))
    panel = page.locator(".kn-card").first
    source, store = row(panel, "source", "y[i] +="), row(panel, "target", "st.global")
    expect(store).to_be_attached()
    assert panel.locator("style").count() == 0
    assert store.bounding_box()["x"] > source.bounding_box()["x"] + 200
    assert "global memory" in store.get_attribute("title")
    expect(store.locator("font").first).to_have_css("color", "rgb(51, 136, 221)")
    assert panel.locator("img").first.evaluate("image => image.naturalWidth") > 0


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_an_exported_page_links_lines_with_no_script(browser, theme):
    from nbconvert import HTMLExporter

    html, _ = HTMLExporter(theme=theme).from_filename(str(LESSON))
    page = browser.new_page(java_script_enabled=False, offline=True)
    page.set_content(html, wait_until="domcontentloaded")
    panel = page.locator(".kn-card").first
    store, index = row(panel, "target", "st.global"), row(panel, "target", "%tid.x")

    row(panel, "source", "y[i] +=").hover()
    expect(store).not_to_have_css("background-color", UNLIT)
    expect(store).to_be_in_viewport()
    expect(index).to_have_css("background-color", UNLIT)

    page.mouse.move(0, 0)
    row(panel, "source", "if i <").focus()
    page.keyboard.press("Shift+Tab")
    expect(index).not_to_have_css("background-color", UNLIT)
    expect(store).to_have_css("background-color", UNLIT)

    long = page.locator(".kn-card", has_text="def matmul")
    expect(row(long, "target", "st.global")).not_to_be_in_viewport()
    long.scroll_into_view_if_needed()
    row(long, "source", "C[row, col] = total").hover()
    expect(row(long, "target", "st.global")).to_be_in_viewport()
    page.close()


def test_notebook_7_shows_the_panel_and_its_controls(lab, page):
    pytest.importorskip("notebook")
    cells = [new_code_cell(text) for text in (SETUP, SAXPY)]
    lab.open(page, "classic", new_notebook(cells=cells), route="notebooks")
    lab.command(page, "notebook:run-all-cells")
    expect(page.locator(".kn-title").first).to_contain_text("4 blocks of 256 threads")
    controls = page.locator(".kn-controls")
    controls.get_by_label("threads per block").select_option("64")
    expect(controls).to_contain_text("16 blocks of 64 threads")
