"""Writes PTX that a learner can read, with no toolkit.

Two rewrites come first: `lanes` gives each warp operation its mask, and `folding` forms what PTX
does in one instruction. `writer` then goes through the statements in order.
"""

from kaio_nb.codegen.ptx.instructions import NATIVE
from kaio_nb.codegen.ptx.writer import entry_name, write
from kaio_nb.passes.target import Target

TARGET = Target("ptx", NATIVE)

__all__ = ["TARGET", "entry_name", "write"]
