import argparse

from benchmarks.drawn import main

parser = argparse.ArgumentParser("python -m benchmarks.drawn", description="ops beside torch.")
parser.add_argument("words", nargs="*", help="time only the cases whose names have one of these")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--count", type=int, default=72, help="how many cases to draw")
main(**vars(parser.parse_args()))
