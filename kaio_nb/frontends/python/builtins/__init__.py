"""The functions and constants of the kernel language. Importing a module here registers its own."""

from kaio_nb.frontends.python.builtins import (  # noqa: F401
    bits,
    derived,
    iteration,
    maths,
    memory,
    numba,
    positions,
    printing,
    random,
    together,
)
