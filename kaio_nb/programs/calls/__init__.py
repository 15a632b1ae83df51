"""The runtime's calls, by their names in C. Each takes the `Context` and then the C arguments, in
which a pointer is a number and a struct is a list: see library/runtime.cpp."""

from kaio_nb.programs.calls import (
    crashes,
    cublas,
    devices,
    graphs,
    kernels,
    memory,
    streams,
    textures,
    transfers,
)
from kaio_nb.programs.calls.context import Context, stubs

__all__ = [
    "Context", "crashes", "cublas", "devices", "graphs", "kernels", "memory", "streams", "stubs",
    "textures", "transfers",
]  # fmt: skip
