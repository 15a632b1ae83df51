"""Run notebooks and save them with their outputs, ready to commit.

    python tools/refresh_notebooks.py [NOTEBOOK ...]

With no argument it refreshes every lesson. The controls and their state are left out, since they
mean nothing without a kernel, and GitHub refuses a notebook whose widget state it cannot read.
"""

from __future__ import annotations

import sys
from pathlib import Path

import nbformat
from kaio_nb.magics.output import WIDGET_MIME
from nbclient import NotebookClient

LESSONS = Path(__file__).resolve().parent.parent / "notebooks"


def refresh(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(
        notebook,
        kernel_name="python3",
        record_timing=False,
        store_widget_state=False,
        resources={"metadata": {"path": str(path.parent)}},
    ).execute()
    notebook.metadata = {
        "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
        "language_info": {"name": "python"},
    }
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [out for out in cell.outputs if WIDGET_MIME not in out.get("data", ())]
    nbformat.write(notebook, path)
    print(f"{path.name}: {path.stat().st_size // 1024} KiB")


if __name__ == "__main__":
    for argument in sys.argv[1:] or sorted(LESSONS.glob("*.ipynb")):
        refresh(Path(argument))
