"""Which dotted names the language knows, and what to say of those that it does not."""

from __future__ import annotations

import difflib
from functools import cache

from kaio_nb import ir
from kaio_nb.frontends.python.builtins.table import FUNCTIONS, VALUES
from kaio_nb.frontends.python.emitter import Emitter
from kaio_nb.frontends.python.values import PLAIN_INT, ArrayAnnotation, Builtin, DType, Kind, Value
from kaio_nb.support.errors import CompileError

_COMPLEX = {"complex64": Kind(ir.F32, complex=True), "complex128": Kind(ir.F64, complex=True)}
_NUMPY_TYPES = {
    **{type.numpy_name: Kind(type) for type in ir.SCALARS.values()},
    **_COMPLEX,
}
_SIZED = tuple(_NUMPY_TYPES)
_SYNONYMS = {
    "bool_": "bool", "intc": "int32", "uintc": "uint32", "int_": "int64", "intp": "int64",
    "uintp": "uint64", "uint": "uint64", "longlong": "int64", "ulonglong": "uint64",
    "half": "float16", "single": "float32", "double": "float64", "short": "int16",
}  # fmt: skip
_NUMBA_SYNONYMS = {
    "boolean": "bool", "b1": "bool", "byte": "uint8", "f2": "float16", "f4": "float32",
    "f8": "float64", "c8": "complex64", "c16": "complex128", "float_": "float32",
    **{f"i{size}": f"int{8 * size}" for size in (1, 2, 4, 8)},
    **{f"u{size}": f"uint{8 * size}" for size in (1, 2, 4, 8)},
}  # fmt: skip
_NUMPY_TYPES |= {name: _NUMPY_TYPES[meaning] for name, meaning in _SYNONYMS.items()}
NUMBA_TYPES = _NUMPY_TYPES | {name: _NUMPY_TYPES[same] for name, same in _NUMBA_SYNONYMS.items()}
TYPES = {
    **{name: Kind(type) for name, type in ir.SCALARS.items()},
    **{f"np.{name}": kind for name, kind in _NUMPY_TYPES.items()},
    **{f"numba.{name}": kind for name, kind in NUMBA_TYPES.items()},
    "int": PLAIN_INT,
}
TYPE_NAMES = {*TYPES, *NUMBA_TYPES}

# Other ways to reach a namespace. The empty one holds the language's bare names.
_ALIASES = {
    "numba.cuda": "cuda",
    "numba.types": "numba",
    "numba.core": "numba",
    "kaio_nb.cuda": "cuda",
    "kaio_nb.lang": "lang",
    "kaio_nb.types": "numba",
    "cuda.types": "numba",
}
_PACKAGES = {"numpy": "np", "math": "math", "cmath": "cmath", "operator": "operator"}

# What these mean when neither the source nor the notebook defines them.
UNIMPORTED = {
    **{name: f"numba.{name}" for name in (*_SIZED, "boolean")},
    "numpy": "np",
    "nb": "numba",
    "types": "numba",
    "void": "numba.void",
    **{
        f"xoroshiro128p_{name}": f"cuda.random.xoroshiro128p_{name}"
        for name in ("uniform_float32", "uniform_float64", "normal_float32", "normal_float64")
    },
}
_ARRAY_ADVICE = "make a thread's array with `local(size, dtype)`, or pass one as a parameter"
ADVICE = {
    "threadIdx": "write `thread_idx`",
    "blockIdx": "write `block_idx`",
    "blockDim": "write `block_dim`",
    "gridDim": "write `grid_dim`",
    "warpSize": "write `warp_size`",
    "atomicAdd": "write `atomic_add(array, index, value)`",
    "true": "write `True`",
    "false": "write `False`",
    **dict.fromkeys(("syncthreads", "__syncthreads"), "write `sync_threads()`"),
    **{name: f"write `math.{name}`" for name in ("sqrt", "exp", "log", "sin", "cos", "tanh", "pi")},
    **dict.fromkeys(("list", "dict", "set", "sorted", "map", "filter"), _ARRAY_ADVICE),
    **dict.fromkeys(("str", "repr", "format"), "print numbers with an f-string"),
    **dict.fromkeys(("open", "input"), "a kernel reads only its arguments"),
    **dict.fromkeys(("isinstance", "type"), "test an array's type as in `a.dtype == f32`"),
}


def module_path(module: str) -> str:
    """Our name for a module, or nothing."""
    first, *rest = module.split(".")
    path = _PACKAGES.get(first, first)
    if first not in (*_PACKAGES, "numba", "kaio_nb"):
        return ""
    for part in rest:
        path = _ALIASES.get(f"{path}.{part}", f"{path}.{part}")
    return path


def package_path(module: str) -> str:
    """Our name for the namespace that offers the functions defined in a module, or nothing."""
    for prefix in ("numba.cuda.random", "numba.cuda.libdevice", "numba.cuda", "numba"):
        if f"{module}.".startswith(f"{prefix}."):
            return module_path(prefix)
    return _PACKAGES.get(module.partition(".")[0].lstrip("_"), "")


@cache
def _namespaces() -> frozenset[str]:
    paths = [*FUNCTIONS, *VALUES, *TYPES]
    prefixes = {path[:end] for path in paths for end, mark in enumerate(path) if mark == "."}
    return frozenset(prefixes - {""} | {"const", "lang", "kaio_nb"})


def knows(path: str) -> bool:
    return path in FUNCTIONS or path in VALUES or path in _namespaces()


def lookup(cx: Emitter, path: str) -> Value | None:
    path = _ALIASES.get(path, path).removeprefix("lang.")
    if path.startswith("kaio_nb.") and path.removeprefix("kaio_nb.") in (*NUMBA_TYPES, "void"):
        path = "numba" + path.removeprefix("kaio_nb")
    if path in FUNCTIONS or path in _namespaces():
        return Builtin(path)
    if path in VALUES:
        return VALUES[path](cx)
    if path in TYPES:
        return DType(TYPES[path])
    if path in ("float", "complex"):
        return DType(Kind(cx.float, plain=True, complex=path == "complex"))
    return ArrayAnnotation(None, None) if path == "np.ndarray" else None


def bare_names() -> list[str]:
    return [path for path in (*FUNCTIONS, *VALUES, *TYPES, *_namespaces()) if path.isidentifier()]


def lacking(cx: Emitter, namespace: str, name: str) -> CompileError:
    prefix = f"{namespace}."
    paths = [*FUNCTIONS, *VALUES, *TYPES, *sorted(_namespaces())]
    members = [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]
    close = difflib.get_close_matches(name, members, n=1, cutoff=0.7)
    hint = f"did you mean `{prefix}{close[0]}`?" if close else ""
    if namespace == "np" and name in ("zeros", "empty", "ones", "array", "full", "arange"):
        hint = _ARRAY_ADVICE
    elif namespace == "np" and name == "random":
        hint = "pass random numbers in an array, or use `cuda.random`"
    elif namespace == "np" and not hint:
        hint = "a kernel has numpy's functions of single numbers; loop over an array's elements"
    if namespace.partition(".")[0] in ("cuda", "numba"):
        return cx.error(f"kaio_nb does not have numba's `{prefix}{name}` in kernels", hint)
    if sorted(members) == ["x", "y", "z"]:
        hint = "the axes are `.x`, `.y` and `.z`"
    return cx.error(f"`{prefix}{name}` is not part of the kernel language", hint)
