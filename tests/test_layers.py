"""Each folder imports only those before it, in no circle, and the core never imports IPython.

Imports inside functions and those for type checking count too.
"""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = [
    "support", "ir", "analysis", "toolchain", "frontends", "lang", "passes", "codegen", "sim",
    "backends", "checker", "debugger", "arrays", "runtime", "measure", "api", "exercises", "cuda",
    "types", "triton", "ops", "programs", "emulate", "__main__", "cell", "widgets", "magics",
]  # fmt: skip
WRITERS = ("ptx", "llvm", "cpp", "shader")
NOTEBOOK_LAYERS = ("widgets", "magics")


def name_of(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(["kaio_nb", *parts[parts[0] == "kaio_nb" :]]).removesuffix(".__init__")


FILES = {
    name_of(path): path
    for top in ("kaio_nb", *NOTEBOOK_LAYERS)
    for path in (ROOT / top).rglob("*.py")
}


def imports_of(module):
    """The modules that it names. `from a import b` names `a.b` if that is one, and else `a`."""
    path = FILES[module]
    package = module.split(".") if path.stem == "__init__" else module.split(".")[:-1]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else []
            base = ".".join([*start, *filter(None, [node.module])])
            for alias in node.names:
                yield f"{base}.{alias.name}" if f"{base}.{alias.name}" in FILES else base


IMPORTS = {module: set(imports_of(module)) for module in FILES}


def within(module, *packages):
    return f"{module}.".startswith(tuple(f"{package}." for package in packages))


def test_every_part_of_the_package_has_a_layer():
    assert {module.split(".")[1] for module in FILES if "." in module} <= set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_before_it(layer):
    banned = [f"kaio_nb.{later}" for later in LAYERS[LAYERS.index(layer) + 1 :]]
    if layer not in NOTEBOOK_LAYERS:
        banned += ["IPython", "ipywidgets"]
    own = [module for module in FILES if within(module, f"kaio_nb.{layer}")]
    assert [(a, b) for a in own for b in IMPORTS[a] if within(b, *banned)] == []


def test_no_files_import_each_other_in_a_circle():
    graphlib.TopologicalSorter(IMPORTS).prepare()


def test_importing_the_package_loads_no_heavy_library():
    heavy = {"numpy", "llvmlite", "cuda", "IPython", "ipywidgets", "pygments", "wgpu"}
    code = f"import sys, kaio_nb; print(sorted({heavy!r} & set(sys.modules)))"
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert result.stdout.strip() == "[]"


@pytest.mark.parametrize("writer", WRITERS)
def test_no_writer_imports_another(writer):
    others = [f"kaio_nb.codegen.{other}" for other in WRITERS if other != writer]
    own = [module for module in FILES if within(module, f"kaio_nb.codegen.{writer}")]
    assert own and [(a, b) for a in own for b in IMPORTS[a] if within(b, *others)] == []


def test_every_import_of_the_package_names_a_file():
    assert {b for names in IMPORTS.values() for b in names if within(b, "kaio_nb")} <= set(FILES)
