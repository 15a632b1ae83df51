"""Sets the checker's sectors and bank conflicts beside Nsight Compute's. It needs an NVIDIA GPU.

    python -m tools.compare_ncu

The last line of the output is the content of tests/checker/ncu_counts.json.
"""

from __future__ import annotations

import csv
import json
import subprocess
import sys

import kaio_nb
from tests.checker.patterns import BLOCK, GRID, PATTERNS, arguments

METRICS = {
    "global_requests": "l1tex__t_requests_pipe_lsu_mem_global",
    "sectors": "l1tex__t_sectors_pipe_lsu_mem_global",
    "bank_conflicts": "l1tex__data_bank_conflicts_pipe_lsu_mem_shared",
}
COUNTERS = {f"{stem}_op_{op}.sum": name for name, stem in METRICS.items() for op in ("ld", "st")}


def launch_all() -> None:
    for source, dtype in PATTERNS.values():
        kernel = kaio_nb.compile(source)
        kernel.launch(*arguments(dtype), grid=GRID, block=BLOCK, backend="cuda", checked=False)


def profile() -> dict[str, dict[str, int]]:
    command = ["ncu", "--csv", "--clock-control", "none", "--cache-control", "none"]
    command += ["--metrics", ",".join(COUNTERS)]
    command += [sys.executable, "-m", "tools.compare_ncu", "--launch"]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False).stdout
    rows = list(csv.DictReader(line for line in output.splitlines() if line.startswith('"')))
    if not rows or any(row["Metric Value"] == "nan" for row in rows):
        sys.exit(f"ncu could not measure every kernel. Is the GPU in use?\n{output}")
    measured = {name: dict.fromkeys(METRICS, 0) for name in PATTERNS}
    for row in rows:
        value = int(row["Metric Value"].replace(",", ""))
        measured[row["Kernel Name"].partition("(")[0]][COUNTERS[row["Metric Name"]]] += value
    return measured


def main() -> None:
    measured = profile()
    print(f"| pattern | {' | '.join(f'{name}: checker, ncu' for name in METRICS)} |")
    for name, (source, dtype) in PATTERNS.items():
        totals = kaio_nb.compile(source).check(*arguments(dtype), grid=GRID, block=BLOCK).totals
        cells = (f"{getattr(totals, key)}, {figure}" for key, figure in measured[name].items())
        print(f"| {name} | {' | '.join(cells)} |")
    print(json.dumps({"device": kaio_nb.backends.describe("cuda").device, "counts": measured}))


if __name__ == "__main__":
    launch_all() if "--launch" in sys.argv else main()
