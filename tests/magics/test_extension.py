"""Loading, help and completion, and the front ends that are not JupyterLab."""

import subprocess
import sys

import IPython
from IPython.core.completer import provisionalcompleter

import kaio_nb


def completions(nb, text):
    nb.shell.Completer.use_jedi = False
    with provisionalcompleter():
        return {text[: c.start] + c.text for c in nb.shell.Completer.completions(text, len(text))}


def test_loading_imports_almost_nothing():
    program = (
        "import sys; from IPython import InteractiveShell; shell = InteractiveShell.instance()\n"
        "before = set(sys.modules); shell.run_line_magic('load_ext', 'kaio_nb')\n"
        "print(*set(sys.modules) - before)"
    )
    added = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "kaio_nb.magics.extension" in added
    heavy = ("numpy", "llvmlite", "ipywidgets", "cuda", "kaio_nb.ir", "kaio_nb.runtime")
    assert [name for name in added if name.startswith(heavy)] == []


def test_reloading_keeps_kernels_and_settings_and_adds_nothing_twice(nb):
    nb.run("%config KernelMagics.block = 64")
    nb.saxpy()
    shell = nb.shell

    def hooks():
        lists = shell.configurables, shell.Completer.custom_matchers
        return [*map(len, lists), len(shell.events.callbacks["pre_run_cell"])]

    before = hooks()
    nb.run("%reload_ext kaio_nb\n%reload_ext kaio_nb\nsaxpy[4, 256](x, y, 1)")
    assert hooks() == before and isinstance(nb.names["saxpy"], kaio_nb.Kernel)
    assert "of 64 threads" in nb.saxpy().text
    assert nb.names["y"][1] == 6


def test_help_names_every_option(nb):
    text = nb.shell.object_inspect_text("%%kernel")
    options = """grid block backend lang entry shared-bytes show arch no-launch unchecked check
        no-check no-widgets no-compare quiet"""
    assert [option for option in options.split() if f"--{option}" not in text] == []
    assert " %%kernel [parameter=expression ...]" in text


def test_names_of_the_language_explain_themselves_without_entering_the_notebook(nb, capsys):
    assert "block" in nb.shell.object_inspect_text("thread_idx")
    nb.run("sync_threads?")
    assert "not found" not in capsys.readouterr().out
    assert "thread_idx" not in nb.names
    nb.run("def shared(): 'my own'")
    assert "my own" in nb.shell.object_inspect_text("shared")


def test_tab_completes_the_language_and_the_options_in_kernel_cells_only(nb):
    start = "%%kernel\ndef k():\n    "
    assert start + "sync_threads" in completions(nb, start + "sync_t")
    assert start + "thread_idx.y" in completions(nb, start + "thread_idx.")
    assert "%%kernel --no-check" in completions(nb, "%%kernel --no-ch")
    if IPython.version_info >= (8, 6):
        assert completions(nb, "sync_t") == set()


def test_kernel_info_lists_every_backend(nb):
    text = nb.run("%kernel_info").text
    for info in kaio_nb.backends():
        assert info.name in text and (info.device or info.reason).splitlines()[0] in text
    assert "1024 threads" in text


def test_a_terminal_gets_coloured_ptx_and_no_widgets(tmp_path):
    script = tmp_path / "lesson.ipy"
    script.write_text(
        "%load_ext kaio_nb\nimport sys, numpy as np\ny = np.zeros(256)\n"
        "get_ipython().run_cell('%%kernel\\ndef k(y):\\n    y[global_idx.x] = 7')\n"
        "print('widgets:', 'ipywidgets' in sys.modules)"
    )
    command = [sys.executable, "-m", "IPython", "--colors=linux", f"--ipython-dir={tmp_path}"]
    shown = subprocess.check_output([*command, script], encoding="utf-8")
    assert "\x1b[34mst\x1b[" in shown and "y: f64[256] = [7, 7," in shown
    assert "widgets: False" in shown and "<div" not in shown
