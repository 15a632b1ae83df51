"""Every case, by name. Expected values come from numpy, Python or the language's rules."""

from tests.conformance.cases import (
    arithmetic,
    arrays,
    atomics,
    barriers,
    control,
    faults,
    generated,
    maths,
    matrices,
    prints,
    rules,
    vectors,
    warps,
)

_MODULES = (
    arithmetic,
    maths,
    rules,
    control,
    arrays,
    barriers,
    vectors,
    warps,
    matrices,
    atomics,
    faults,
    prints,
    generated,
)
CASES = {
    f"{module.__name__.rpartition('.')[2]}-{case.name}": case
    for module in _MODULES
    for case in module.CASES
}
