"""Long runs: python -m tests.random_kernels --backend cuda --count 2000 --jobs 16"""

import argparse
import functools
import multiprocessing
import signal
import sys
import time

from tests.random_kernels.generator import generate
from tests.random_kernels.routes import ROUTES, minimise, problem


def main():
    parser = argparse.ArgumentParser(description="Compare random kernels with the simulator.")
    parser.add_argument("--backend", default="cpu", help=f"a backend, {' or '.join(ROUTES)}")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=86400, help="stop after this long")
    parser.add_argument("--minimise", type=int, metavar="SEED", help="shrink and show one kernel")
    options = parser.parse_args()
    if options.minimise is not None:
        case = generate(options.minimise)
        case = minimise(case, options.backend) if problem(case, options.backend) else case
        print(f"{case.source}grid {case.grid}, block {case.block}, n and m {case.arguments()[-2:]}")
        print(problem(case, options.backend) or "no difference")
        return 0

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # stopping it still gives the count
    seeds = range(options.first, options.first + options.count)
    deadline, done, failed = time.monotonic() + options.seconds, 0, 0
    # A process that has started CUDA cannot be forked.
    with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
        compare = functools.partial(problem, route=options.backend)
        results = pool.imap(compare, map(generate, seeds))
        for seed in seeds:
            try:
                found = results.next(max(0, deadline - time.monotonic()))
            except (multiprocessing.TimeoutError, KeyboardInterrupt):
                print(f"stopped at seed {seed}")
                break
            done += 1
            if found:
                failed += 1
                print(f"seed {seed}: {found}", flush=True)
    print(f"{done} kernels on {options.backend}: {failed} differ from sim")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
