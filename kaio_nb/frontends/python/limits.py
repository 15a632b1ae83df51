"""How large a kernel may be. Past a limit, compiling stops at once."""

from kaio_nb.errors import CompileError

SOURCE_CHARACTERS = 500_000
NESTING = 100
EXPRESSION_DEPTH = 200
CALL_DEPTH = 32
UNROLLED_TURNS = 4096
STATEMENTS = 100_000
TUPLE_ITEMS = 16_384
CONSTANT_BITS = 4096
SHARED_BYTES = 48 * 1024
LOCAL_BYTES = 64 * 1024
CONST_BYTES = 64 * 1024


class Refusal(CompileError):
    """An error that no further knowledge of the variables' types could lift."""
