"""Random kernels, for the mixtures of control flow that nobody thinks to write.

Python is the oracle, with a generator for each thread that yields at barriers and at warp
operations. Set KAIO_TEST_KERNELS to a larger count to search further.
"""

import itertools
import os
import random
import re
import traceback
from types import SimpleNamespace

import numpy as np

from tests.conformance.case import Case, Fault
from tests.conformance.values import digits, zeros

BLOCKS = 2
SHAPES = [(32, 1), (64, 1), (45, 1), (16, 4), (8, 5), (7, 10)]
# Each is the same in all threads of a block.
UNIFORM = ["n", "block_idx.x", "len(a) % 7", "a[block_idx.x]", "a[3]"]
POSITIONS = ["t", "i", "thread_idx.x", "thread_idx.y"]
# Each takes the values of the lanes that are there, and the caller's lane.
WARP_OPERATIONS = {
    "warp_reduce_sum": lambda values, lane: sum(values.values()),
    "warp_scan_sum": lambda values, lane: sum(v for other, v in values.items() if other <= lane),
    "shfl_xor": lambda values, lane: values.get(lane ^ 5, values[lane]),
    "shfl_idx": lambda values, lane: values.get(5, values[lane]),
}


class Writer:
    """No value overflows: x, y and z stay below 1000, and `big` is a plain integer below 2**40."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.risk = 0.25 if seed % 3 == 2 else 0
        self.warps = seed % 3 == 1
        self.block = self.pick(SHAPES)
        self.threads = self.block[0] * self.block[1]
        self.counters = []
        self.numbers = itertools.count()
        self.loops = []

    def atom(self, uniform):
        names = [*UNIFORM, *(name for name, shared in self.counters if shared or not uniform)]
        names += [] if uniform else [*POSITIONS, "x", "y", "z", "x", "y", "z", "big % 991"]
        return f"({self.pick(names)})" if self.random.random() < 0.8 else str(self.pick(range(40)))

    def value(self, uniform=False, depth=2):
        if depth == 0:
            return self.atom(uniform)
        a, b = self.value(uniform, depth - 1), self.atom(uniform)
        if self.random.random() < self.risk:
            return self.pick([f"a[{a} + 1]", f"a[{a} - 1 + n]", f"({a} // ({b} - 9))"])
        small = self.pick([2, 3, 4, 7, 32])
        return self.pick(
            [
                b,
                f"({a} {self.pick('+-+-&|^')} {b})",
                f"({a} * {b} % 997)",
                f"({a} {self.pick(['//', '%'])} {self.pick([small, -small])})",
                f"({a} >> {small % 5})",
                f"{self.pick(['min', 'max'])}({a}, {b})",
                f"a[{a} % len(a)]",
                f"(a[{a} + n] if 0 <= {a} + n < len(a) else {b})",
                f"({a} if {self.condition(uniform, 0)} else {b})",
            ]
        )

    def condition(self, uniform, depth=1):
        a, b = self.value(uniform, depth), self.atom(uniform)
        test = self.pick([f"{a} {self.pick(['<', '<=', '>', '>=', '!='])} {b}", f"{a} % 3 == 1"])
        if depth and self.random.random() < 0.3:
            return f"{test} {self.pick(['and', 'or', 'and not'])} {self.condition(uniform, 0)}"
        return test

    def body(self, depth, together, exits):
        """`together` says that all live threads come here. `exits` says how a loop may be left."""
        count = self.pick([1, 2, 3]) if depth else 7
        lines = [line for _ in range(count) for line in self.statement(depth, together, exits)]
        return [f"    {line}" for line in lines]

    def statement(self, depth, together, exits):
        kinds = ["assign", "assign", "store", "big", "own", *["exchange"] * 2 * together]
        kinds += ["if", "if", "for", "for", "while"] * (depth < 3) + ["leave"] * 2 * bool(exits)
        kind, name = self.pick([*kinds, "return", *["warp"] * 3 * self.warps]), self.pick("xyz")
        uniform = self.random.random() < 0.45
        if kind == "assign":
            return [f"{name} = {self.value(uniform)} % 1000"]
        if kind == "warp":
            # Lanes meet where this place, with the turns of the loops around it, is the same.
            place = ", ".join([*self.loops, str(next(self.numbers))])
            operation = self.pick(list(WARP_OPERATIONS))
            operands = self.value(uniform, 1) + ", 5" * operation.startswith("shfl")
            return [f"{name} = {operation}({operands}) % 1000  # at {place},"]
        if kind == "store":
            return [f"out[{self.pick(range(3))}, i] += {self.value()}"]
        if kind == "big":
            factor = self.pick([3, 70000, 4000000])
            return [f"big = (big * {factor} - {self.pick(POSITIONS)} * 30000000) % 2**40"]
        if kind == "own":
            return [
                f"own[{self.value(uniform, 1)} % 3] = {name}",
                f"{name} = own[{self.atom(uniform)} % 3]",
            ]
        if kind == "exchange":
            read = f"{name} = s[{self.value(uniform, 1)} % {self.threads}]"
            return [f"s[t] = {self.pick('xyz')}", "sync_threads()", read, "sync_threads()"]
        if kind == "return":
            return [f"if {self.value()} % 13 == 5:", "    return"]
        if kind == "leave":
            if exits == "together" and not together:
                return ["pass"]
            condition = self.condition(uniform or exits == "together")
            return [f"if {condition}:", f"    {self.pick(['break', 'continue'])}"]
        if kind == "if":
            lines = [
                f"if {self.condition(uniform)}:",
                *self.body(depth + 1, together and uniform, exits),
            ]
            if self.random.random() < 0.5:
                lines += ["else:", *self.body(depth + 1, together and uniform, exits)]
            return lines
        return self.loop(kind, depth, uniform, together and uniform and self.random.random() < 0.7)

    def loop(self, kind, depth, uniform, together):
        counter, bound = f"{kind[0]}{depth}", self.pick([f"{self.value(uniform, 1)} % 5", "3"])
        if kind == "for":
            bounds = self.pick([bound, f"{bound}, 5", f"{bound}, -1, -1", f"-2, {bound}, 2"])
            head = [f"for {counter} in range({bounds}):"]
        else:
            head = [f"{counter} = {bound}", f"while {counter} > 0:", f"    {counter} -= 1"]
        self.counters.append((counter, together))
        self.loops.append(f"{next(self.numbers)}, turn{depth}")
        body = self.body(depth + 1, together, "together" if together else "apart")
        self.counters.pop()
        self.loops.pop()
        return [f"turn{depth} = 0", *head, f"    turn{depth} += 1", *body]

    def source(self):
        lines = [
            "def kernel(a, out, n):",
            f"    s = shared({self.threads}, i32)",
            "    own = local(3, i32)",
            "    t = thread_idx.y * block_dim.x + thread_idx.x",
            f"    i = block_idx.x * {self.threads} + t",
            "    x, y, z, big = a[i], t, 0, 1",
            "    s[t] = own[0] = own[1] = own[2] = y",
            *self.body(0, True, ""),
            "    out[3, i] = x + 1000 * y + 1000000 * z",
            "    out[4, i] = big % 1000003",
        ]
        return "\n".join(lines) + "\n"


class Strict(list):
    """A negative index does not wrap."""

    def __getitem__(self, index):
        if index < 0:
            raise IndexError(index)
        return super().__getitem__(index)


def run_in_python(source, block, a, out, n):
    """Fills `out`, or gives the line and the fault of the first thread to have one."""
    text = source.replace("sync_threads()", "yield") + "    yield\n"
    text = re.sub(r"= (\w+)\((.*)\) % 1000  # at (.*)", r"= (yield (\3), '\1', \2) % 1000", text)
    code = compile(text, "kernel", "exec")
    for b in range(BLOCKS):
        memory, threads = [0] * (block[0] * block[1]), {}
        for y, x in np.ndindex(block[::-1]):
            scope = {
                "thread_idx": SimpleNamespace(x=x, y=y),
                "block_idx": SimpleNamespace(x=b),
                "block_dim": SimpleNamespace(x=block[0]),
                "shared": lambda *_, memory=memory: memory,
                "local": lambda size, _: [0] * size,
                "i32": None,
            }
            exec(code, scope)
            threads[y * block[0] + x] = scope["kernel"](Strict(a.tolist()), out, n)
        try:
            while threads:
                for first in range(0, len(memory), 32):
                    run_warp_to_a_barrier(threads, first)
        except (IndexError, ZeroDivisionError) as error:
            kind = "out-of-bounds" if isinstance(error, IndexError) else "division-by-zero"
            frame, line = next(
                f for f in traceback.walk_tb(error.__traceback__) if f[0].f_code.co_name == "kernel"
            )
            place = frame.f_globals["thread_idx"]
            return line, Fault(kind, b, (place.x, place.y))
    return None, None


def run_warp_to_a_barrier(threads, first):
    """The lanes that wait at the earliest warp operation go first, so the others meet them."""
    ready = {lane: None for lane in range(32) if first + lane in threads}
    waiting = {}
    while ready:
        for lane, result in ready.items():
            try:
                if request := threads[first + lane].send(result):
                    waiting[lane] = request
            except StopIteration:
                del threads[first + lane]
        earliest = min((request[:2] for request in waiting.values()), default=None)
        lanes = [lane for lane, request in waiting.items() if request[:2] == earliest]
        values = {lane: waiting.pop(lane)[2] for lane in lanes}
        ready = {lane: WARP_OPERATIONS[earliest[1]](values, lane) for lane in lanes}


def generated(seed):
    writer = Writer(seed)
    source, count = writer.source(), BLOCKS * writer.threads

    def arguments():
        return {"a": digits(count, high=60, seed=seed), "out": zeros((5, count)), "n": 2 + seed % 5}

    results = arguments()
    line, fault = run_in_python(source, writer.block, **results)
    if fault:
        lines = source.split("\n")
        lines[line - 1] += "  # fault"
        source = "\n".join(lines)
    return Case(
        str(seed),
        source,
        arguments,
        lambda **_: results,
        BLOCKS,
        writer.block,
        fault=fault,
        needs="warp32" * writer.warps,
    )


CASES = [generated(seed) for seed in range(int(os.environ.get("KAIO_TEST_KERNELS", 15)))]
