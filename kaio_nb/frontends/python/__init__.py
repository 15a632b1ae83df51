"""The Python front end: kernels in Python's syntax, in our spelling or in numba.cuda's.

`module` sorts the source into kernels and helpers, and `definition` lowers one. Lowering runs the
syntax tree over the values of `values`, folding what is known at compile time and emitting IR for
the rest. Its classes build on each other: `emitter`, `resolution`, `expressions`, `statements`,
`inlining`. Functions of the language are entries in `builtins`.
"""

from kaio_nb.frontends.python.definition import fragment
from kaio_nb.frontends.python.module import from_function, parse

__all__ = ["fragment", "from_function", "parse"]
