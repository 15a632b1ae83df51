"""The part of `sweep_cuda` that runs a checkout's notebooks, and compares their arrays.

A cell is right when it raises no error, and each array of numbers that it names is what it was on
the GPU. For that, both runs draw all random numbers from numpy, with a seed for each cell.
"""

from __future__ import annotations

import ast
import json
import os
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

RIGHT, NOT_COUNTED = "right", "fails on the GPU too"
_OF_GPUS = re.compile(r"cuda|cupy|\bcp\.|_gpu\b|triton|!.*(python|ncu|nvidia-smi)")
_LIBRARIES = ("cupy", "cuda", "triton", "numba.cuda", "numba_cuda", "kaio_nb")
_FENCED = re.compile(
    r"^(?:~~~|```) ?\{?\.?python[^\n]*\n(.*?)^(?:~~~|```)", re.DOTALL | re.MULTILINE
)
_SAMPLES = 64
_HERE = f"__import__('sys').modules['{__name__}']"


def notebooks(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each one's path and code cells. An R Markdown file's are its blocks of Python."""
    for path in sorted(folder.rglob("*")) if folder.is_dir() else [folder]:
        if path.suffix == ".Rmd":
            yield path, _FENCED.findall(path.read_text(encoding="utf-8"))
        elif path.suffix == ".ipynb":
            cells = json.loads(path.read_bytes())["cells"]
            yield path, ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]


def seed() -> None:
    """In the notebook, before a cell."""
    import cupy

    def drawn_by_numpy(name: str) -> Any:
        return lambda *a, dtype=None, **k: cupy.asarray(getattr(np.random, name)(*a, **k), dtype)

    np.random.seed(0)
    for name in ("rand", "randn", "randint", "random", "normal", "uniform"):
        setattr(cupy.random, name, drawn_by_numpy(name))
    if torch := sys.modules.get("torch"):

        def as_tensor(draw: Any) -> Any:
            return lambda *size, dtype=torch.float32, device=None: torch.tensor(
                draw(*np.hstack(size)), dtype=dtype, device=device
            )

        torch.manual_seed(0)
        torch.rand, torch.randn = as_tensor(np.random.rand), as_tensor(np.random.randn)


def summary(source: str, scope: Mapping[str, Any]) -> str:
    """In the notebook, after a cell: whether it is about GPUs, and samples of its arrays."""
    named = {name: scope[name] for name in re.findall(r"\b[A-Za-z]\w*", source) if name in scope}
    if isinstance(last := scope["In"] and scope["Out"].get(len(scope["In"]) - 1), np.ndarray):
        named["its value"] = last
    arrays, is_ours = {}, bool(_OF_GPUS.search(source))
    for name, value in named.items():
        is_ours |= type(value).__module__.startswith(_LIBRARIES)
        value = getattr(value, "out", value)  # where an exercise keeps its result
        if isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ())):
            is_ours, value = True, value.numpy(force=True)
        if not isinstance(value, type) and isinstance(getattr(value, "dtype", None), np.dtype):
            to_host = getattr(value, "copy_to_host", None) or getattr(value, "get", None)
            host = np.asarray(to_host() if to_host else value)
            if host.ndim and host.size and host.dtype.kind in "biuf":
                flat = host.reshape(-1).astype(float)
                picked = flat[np.linspace(0, flat.size - 1, _SAMPLES).astype(int)]
                arrays[name] = [f"{host.dtype}{host.shape}", abs(flat).mean(), *picked]
    return json.dumps({"is_of_gpus": is_ours, "arrays": arrays})


def outcomes(path: Path, cells: list[str], options: Any) -> list[dict[str, Any]]:
    from jupyter_client.manager import start_new_kernel

    root = str(Path(__file__).parents[1])
    manager, client = start_new_kernel(cwd=str(path.parent), stderr=subprocess.DEVNULL)

    def run(source: str, is_cell: bool = False, **expressions: str) -> dict[str, Any]:
        def note(message: dict[str, Any]) -> None:
            printed.append(message["content"].get("text", ""))

        printed: list[str] = []
        asked = {"silent": not is_cell, "user_expressions": expressions, "allow_stdin": False}
        try:
            reply = client.execute_interactive(
                source, timeout=options.seconds, output_hook=note, stop_on_error=False, **asked
            )["content"]
        except TimeoutError:
            manager.interrupt_kernel()
            return {"error": f"no answer in {options.seconds:g} s"}
        if reply["status"] != "ok":
            return {"error": f"{reply.get('ename')}: {reply.get('evalue')}"[:300]}
        # A shell command's failure is only in what it prints.
        failed = re.search(r"^\S*(Error|Fault): .*|.*not found", "".join(printed), re.MULTILINE)
        return {"error": failed[0][:300] if failed and "!" in source else "", **reply}

    try:
        run("" if options.no_check else "%load_ext kaio_nb.emulate", is_cell=True)
        run(f"__import__('sys').path.append({root!r}); __import__({__name__!r})")
        found = []
        for source in cells:
            run(f"{_HERE}.seed()")
            start, error = time.perf_counter(), run(source, is_cell=True)["error"]
            seconds = round(time.perf_counter() - start, 1)
            asked = run("", it=f"{_HERE}.summary({source!r}, globals())")
            text = asked.get("user_expressions", {}).get("it", {}).get("data", {}).get("text/plain")
            facts = json.loads(ast.literal_eval(text)) if text else {"error": error or "no summary"}
            found.append({"error": error, "seconds": seconds, "is_of_gpus": True, **facts})
        return found
    finally:
        manager.shutdown_kernel(now=True)


def compared(source: str, ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str:
    if theirs["error"]:
        return NOT_COUNTED
    if ours["error"]:
        return str(ours["error"].partition("\n")[0])
    for name, (form, *wanted) in theirs["arrays"].items():
        own, *found = ours["arrays"].get(name, [None])
        is_unset = re.search(rf"\b{name} *=.*(empty|device_array)", source)
        part = 4e-3 if "float16" in form else 1e-4
        close = own == form and np.allclose(found, wanted, part, part * wanted[0], equal_nan=True)
        if not (close or is_unset):
            return f"{name} differs"
    return RIGHT


def sweep(folder: Path, options: Any, results: dict[str, Any]) -> None:
    reference = json.loads(options.against.read_text()) if options.against else {}

    def verdicts(notebook: tuple[Path, list[str]]) -> list[str]:
        key, cells = os.path.relpath(notebook[0]), notebook[1]
        if key not in results:
            results[key] = outcomes(*notebook, options) if cells else []
            if options.results:
                options.results.write_text(json.dumps(dict(results)))
        found = []
        for number, (source, ours) in enumerate(zip(cells, results[key], strict=True)):
            theirs = reference[key][number] if reference else {**ours, "error": "", "arrays": {}}
            if theirs["is_of_gpus"]:
                found.append(verdict := compared(source, ours, theirs))
                if verdict not in (RIGHT, NOT_COUNTED):
                    print(f"{key}, cell {number + 1}: {verdict}", flush=True)
        return found

    with ThreadPoolExecutor(options.jobs) as pool:
        counts = Counter(v for found in pool.map(verdicts, notebooks(folder)) for v in found)
    print(
        f"{folder}: {counts[RIGHT]} of {counts.total() - counts[NOT_COUNTED]} GPU cells are right. "
        f"{counts[NOT_COUNTED]} more fail on the GPU too\n"
    )
