"""The GPU benchmark's kernels and expected results agree, also where there is no GPU to time."""

import numpy as np
import pytest

from benchmarks import kernels
from benchmarks.cases import cases


@pytest.mark.parametrize("case", list(cases(64)), ids=lambda case: case.name)
def test_a_kernel_gives_numpys_result(case):
    arguments = {k: v.copy() if isinstance(v, np.ndarray) else v for k, v in case.arguments.items()}
    kernel = getattr(kernels, case.name)
    kernel.launch(*arguments.values(), grid=case.grid, block=case.block, backend="sim")
    case.verify(arguments["out"], "sim")
