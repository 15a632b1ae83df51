"""Reports which CUDA C files of a checkout load, and why the rest do not. It needs no GPU.

    python -m tools.sweep_cuda CHECKOUT/FOLDER ... [-I FOLDER] [--results FILE] [--as-written]

A file loads when every kernel in it has been read into the IR, so that it runs checked on any
backend. A template is tried with the arguments that the file launches it with, and then with
common ones. With --results, files that loaded in an earlier run are not tried again.

With --programs, it runs each whole program instead. On a GPU, `--no-check --results gpu.json` keeps
what they print on NVIDIA's runtime, and `--against gpu.json` then compares that with ours.
--notebooks does the same for notebooks, under `kaio_nb.emulate` or, with --no-check, without it.
--rust counts the Rust kernels that load.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import kaio_nb
from kaio_nb.api import Kernel, load
from kaio_nb.frontends.cuda_c.tokens import tokenize
from kaio_nb.frontends.protocol import Parameter, Specialisation
from tools import sweep_notebooks, sweep_programs, sweep_rust

SUFFIXES = (".cu", ".cuh", ".h", ".hpp")
LOADS, NO_KERNEL = "loads", "has no kernel"
_UNSET = re.compile(r"nothing gives a value to the variable (\w+)")


def _example(parameter: Parameter) -> object:
    if parameter.kind == "array":
        return np.zeros(4, parameter.dtype.numpy if parameter.dtype else "u4")
    if parameter.dense:  # a texture, for which `read` tries other ranks and types
        return np.zeros((4, 4), "u1")
    return parameter.default if parameter.kind == "const" else 1


def read(kernel: Kernel, as_written: bool) -> None:
    """Lower it for example arguments, with zeros in the variables that the host would fill."""
    examples = {p.name: _example(p) for p in kernel.parameters}
    textures = (np.zeros((4,) * rank, t) for t in ("u1", "f4", "i4") for rank in (3, 2))
    fills = iter(([], np.zeros(0, "u1")))
    name = ""
    while True:
        try:
            compiled = kernel.specialise(Specialisation(kernel.argument_types(examples)))
            compiled.require_ir()
            if as_written:
                compiled.lowered.as_written()
            return
        except kaio_nb.LaunchError as error:
            misfit = error.message.partition(" ")[0]
            if misfit not in examples or (other := next(textures, None)) is None:
                raise
            examples[misfit] = other
        except kaio_nb.CompileError as error:
            if unset := _UNSET.match(error.message):
                name, fills = unset[1], iter(([], np.zeros(0, "u1")))
            elif not name or "must be a numpy array" not in error.message:
                raise
            kernel.set_constants({name: next(fills)})


def instances(name: str, text: str, kernel: Kernel) -> Iterator[str]:
    """The names in full under which a kernel is tried."""
    template = kernel.definition._source.declaration.template
    if template is None:
        yield name
        return
    launches = re.findall(rf"\b{name.rpartition(':')[2]}\s*(<[^;<]*>)\s*<<<", text)
    yield from (name + " ".join(arguments.split()) for arguments in launches[:2])
    types = ["floatX"] if "floatX" in text else []
    for type, number in [*((t, "32") for t in types), ("float", "32"), ("int", "4")]:
        values = {"class": type, "typename": type, "bool": "true"}
        given = [p for at, p in enumerate(template) if not (at and p.default)]
        yield f"{name}<{', '.join(values.get(p.words[0], number) for p in given)}>"


def verdict(path: Path, as_written: bool = False) -> str:
    os.chdir(path.parent)
    text = path.read_text(encoding="utf-8", errors="replace")
    try:
        kernels = load(text, {}, "cuda", name=path.name)[1]
        for name, kernel in kernels.items():
            errors = []
            for entry in dict.fromkeys(instances(name, text, kernel)):
                try:
                    if entry != name:
                        kernel = load(text, {}, "cuda", entry, name=path.name)[1][entry]
                    read(kernel, as_written)
                    break
                except kaio_nb.KernelError as error:
                    errors.append(error)
            else:
                raise errors[-1]
    except kaio_nb.KernelError as error:
        place = f" ({error.span.source.name}:{error.line})" if error.span else ""
        return error.message.partition("\n")[0] + place
    except Exception as error:
        return f"crash: {error!r}"
    return LOADS if kernels else NO_KERNEL


def kernel_files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.rglob("*")) if folder.is_dir() else [folder]:
        if path.suffix in SUFFIXES and path.is_file():
            tokens = tokenize(path.read_text(encoding="utf-8", errors="replace"))
            if any(token.text == "__global__" for token in tokens):
                yield path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("-I", dest="includes", action="append", default=[], type=Path)
    parser.add_argument("--results", type=Path, help="a JSON file that keeps the verdicts")
    parser.add_argument("--seconds", type=float, default=300, help="the limit for one file")
    parser.add_argument("--as-written", action="store_true", help="read the checker's form too")
    parser.add_argument("--programs", action="store_true", help="run those with a main")
    parser.add_argument("--notebooks", action="store_true", help="run those, cell by cell")
    parser.add_argument("--rust", action="store_true", help="read the Rust kernels")
    parser.add_argument("--no-check", action="store_true", help="run on NVIDIA's own libraries")
    parser.add_argument("--against", type=Path, help="the --results of a run on a GPU")
    parser.add_argument("--jobs", type=int, default=1, help="how many to run at once")
    options = parser.parse_args()
    os.environ["KAIO_INCLUDE_PATH"] = os.pathsep.join(str(p.resolve()) for p in options.includes)
    is_resumed = options.results and options.results.exists()
    results = json.loads(options.results.read_text()) if is_resumed else {}
    for folder in options.folders:
        if options.rust:
            sweep_rust.sweep(folder, options, results)
            continue
        if options.programs or options.notebooks:
            (sweep_programs if options.programs else sweep_notebooks).sweep(
                folder, options, results
            )
            continue
        counts: Counter[str] = Counter()
        for path in kernel_files(folder):
            if results.get(str(path)) != LOADS:
                with multiprocessing.Pool(1) as pool:
                    try:
                        task = pool.apply_async(verdict, [path.resolve(), options.as_written])
                        found = task.get(options.seconds)
                    except multiprocessing.TimeoutError:
                        found = f"no answer in {options.seconds:g} s"
                results[str(path)] = found
                if options.results:
                    options.results.write_text(json.dumps(results, indent=0))
            counts[found := results[str(path)]] += 1
            if found != LOADS:
                print(f"{path}: {found}", flush=True)
        total = counts.total() - counts[NO_KERNEL]
        print(f"{folder}: {counts[LOADS]} of {total} files load\n", flush=True)


if __name__ == "__main__":
    main()
