"""How the host and the generated code meet.

Each worker calls `void run(launch, arena, quota)`. It claims up to `quota` chunks of blocks, in
rising order, and runs them. All workers share `launch`, and each has an `arena` of its own.
"""

from kaio_nb.passes.lowering import status

ENTRY = "run"

# The launch, as indices of 64-bit words. NEXT is contended, so it has a cache line to itself.
NEXT = 0  # the first block that no worker has claimed
LIMIT = 16  # blocks from this one on must stop: a fault lowers it, and the host writes STOP
CHUNK = 17  # the most blocks claimed at a time
LEAST_CHUNK = 18
SHARE_BITS = 19  # between those two, a chunk is the unclaimed blocks shifted right by this
GRID = 20  # three words
SHARED_BYTES = 23
PAUSE = 24  # a C function that offers the core to another thread
VALUES = 25  # `Function.layout`. An f32 comes as an f64, and a narrow float as its bits.
STOP = -1

# The arena's header, as word indices. It is all zeros before a launch, but for PRINT_BUFFER.
FAULT = 0  # a record, as `status` describes it
PRINTS = FAULT + status.RECORD_WORDS  # the prints attempted
PRINT_BUFFER = PRINTS + 1  # the address of room for `status.MAX_PRINTS` records
PATIENCE = PRINT_BUFFER + 1  # the loop iterations taken since the fault
DISCARD = PATIENCE + 1  # a record that nobody reads
FAULTED = 64  # for each group of lanes, 32 bits: those that have faulted
HEADER_BYTES = 8 * FAULTED + 4 * 1024

# A vector access to the arena may reach this far past its active lanes.
MARGIN_BYTES = 256
ALIGNMENT = 64
