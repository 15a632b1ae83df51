"""The functions and constants of the kernel language. Importing a module here registers its own."""

from kaio_nb.frontends.python.builtins import (  # noqa: F401
    assembly,
    bits,
    collectives,
    derived,
    grid_groups,
    halves,
    iteration,
    libdevice,
    maths,
    matrices,
    memory,
    numba,
    positions,
    printing,
    random,
    vectors,
)
