"""Seeded random kernels, as source text. None has a race, so every route must give the same bits.

A thread writes only its own row of each output, shared memory is written between two barriers,
and atomics are integer sums and maxima whose old values go unused.
"""

import math
import random
from dataclasses import dataclass

import numpy as np

INTEGERS = ("int", "i32", "u32", "i64", "u64")  # "int" is a plain number
FLOATS = ("f32", "f64")
TYPES = INTEGERS + FLOATS
BLOCKS = ((32, 1), (64, 1), (96, 1), (7, 1), (50, 1), (16, 4), (32, 2), (5, 9))
SIZE = 37  # of each input
COLUMNS = 6  # of each output
PARAMETERS = "ints, longs, octets, floats, whole, real, totals, n, m"


@dataclass(frozen=True)
class RandomKernel:
    seed: int
    source: str
    grid: int
    block: tuple[int, int]

    def arguments(self):
        """New arrays with the same contents each time."""
        rng = np.random.default_rng(self.seed)
        rows = self.grid * math.prod(self.block)
        return [
            rng.integers(-(2**31), 2**31, SIZE, np.int32) >> rng.integers(0, 32, SIZE, np.int32),
            rng.integers(-(2**63), 2**63, SIZE, np.int64) >> rng.integers(0, 64, SIZE),
            rng.integers(0, 256, SIZE, np.uint8),
            (rng.standard_normal(SIZE) * 10.0 ** rng.integers(-2, 6, SIZE)).astype(np.float32),
            np.zeros((rows, COLUMNS), np.int64),
            np.zeros((rows, COLUMNS), np.float64),
            np.zeros((2, 8), np.int32),
            int(rng.integers(0, SIZE + 1)),
            int(rng.choice([-3, -1, 1, 2, 7, 1000, 2**31 - 1, -(2**31), 2**40])),
        ]


def generate(seed):
    return _Generator(seed).kernel()


class _Generator:
    def __init__(self, seed):
        self.seed = seed
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.block = self.pick(BLOCKS)
        self.threads = math.prod(self.block)
        # A lane that has faulted may hand anything to its warp, so a kernel has one or the other.
        self.faults = self.chance(0.25)
        self.has_barriers = seed % 3 != 0  # without any, the cpu backend plans a block differently
        self.lines = []
        self.helpers = []
        self.plain = ["i", "t", "n", "m"]
        self.in_helper = False
        self.loops = 0

    def chance(self, probability):
        return self.random.random() < probability

    def kernel(self):
        for number in range(self.random.randrange(3)):
            self.helper(f"helper{number}")
        self.lines += [
            f"def kernel({PARAMETERS}):",
            "    t = thread_idx.y * block_dim.x + thread_idx.x",
            f"    i = block_idx.x * {self.threads} + t",
            "    own = local(4, i32)",
            "    for k in range(4):",
            f"        own[k] = ints[(i + k) % {SIZE}]",
        ]
        if self.has_barriers:
            for line in (f"tile = shared({self.threads}, i32)", "tile[t] = t", "sync_threads()"):
                self.emit(1, line)
        self.variables()
        self.body(1, self.random.randint(3, 7), uniform=True, in_loop=False)
        for column, type in enumerate(INTEGERS):
            self.emit(1, f"whole[i, {column}] ^= i64(a_{type}) + i64(b_{type})")
        for column, type in enumerate(FLOATS):
            self.emit(1, f"real[i, {column}] = a_{type} - b_{type}")
        return RandomKernel(
            self.seed, "\n".join(self.lines) + "\n", self.pick((1, 2, 3)), self.block
        )

    def variables(self):
        self.emit(1, f"a_int = {self.pick(['i', 't', '0', 'n'])}")
        self.emit(1, f"b_int = {self.pick(['1', 'n - t', 'i - 5', 'm'])}")
        for type in TYPES[1:]:
            data = "floats" if type in FLOATS else "longs" if "64" in type else "ints"
            self.emit(1, f"a_{type} = {type}({data}[i % {SIZE}])")
            self.emit(1, f"b_{type} = {type}({self.pick(['t', '3', 'n'])})")

    def helper(self, name):
        type, self.in_helper = self.pick(TYPES), True
        self.lines.append(f"def {name}(ints, longs, octets, floats, i, t, n, m):")
        self.variables()
        for _ in range(self.random.randint(1, 2)):
            depth = 1
            if self.chance(0.4):
                self.emit(1, "for k in range(t % 4):")
                self.emit(2, f"a_int += k + {self.pick(self.plain)}")
                depth = 2
            self.emit(depth, f"if {self.condition(1)}:")
            self.emit(depth + 1, f"return {self.value(type, 1)}")
        self.emit(1, f"return {self.value(type, 1)}")
        self.helpers.append((name, type))
        self.in_helper = False
        self.emit(0, "")

    def emit(self, depth, line):
        self.lines.append("    " * depth + line)

    def body(self, depth, count, uniform, in_loop):
        """`uniform` says that all live threads of the block are here, and stay together."""
        for _ in range(count):
            kinds = ["assign"] * 4 + ["store", "store", "atomic", "guarded"]
            kinds += ["branch", "branch", "count", "count", "repeat"] * (depth < 4)
            kinds += ["exchange", "exchange"] * (uniform and self.has_barriers)
            kinds += ["warp", "warp"] * (not self.faults)
            kinds += ["leave"] * (2 if in_loop and not uniform else self.chance(0.3))
            kinds += ["assertion"] * self.faults
            getattr(self, self.pick(kinds))(depth, uniform, in_loop)

    def assign(self, depth, *_):
        type = self.pick((*TYPES, "int", "int"))
        operator = self.pick(["=", "=", "+=", "-="])
        self.emit(depth, f"{self.pick('ab')}_{type} {operator} {self.value(type, 3)}")

    def store(self, depth, *_):
        target, size, type = self.pick(
            [
                ("whole[i, {}]", COLUMNS, self.pick(INTEGERS)),
                ("real[i, {}]", COLUMNS, self.pick(FLOATS)),
                ("own[{}]", 4, "i32"),
            ]
        )
        place = target.format(self.index(size, 1))
        self.emit(depth, f"{place} {self.pick(['=', '+='])} {self.value(type, 2)}")

    def atomic(self, depth, *_):
        row, name = self.pick([(0, "add"), (1, "max")])
        self.emit(
            depth, f"atomic_{name}(totals[{row}], {self.index(8, 1)}, {self.value('i32', 1)})"
        )

    def guarded(self, depth, *_):
        """An access that only its guard keeps in bounds, or in a faulty kernel nearly does."""
        index, shift = self.value("int", 1), self.pick([0, 0, 1, 2])
        slack = self.pick([0, 0, 1]) * self.faults
        limit = self.pick(["n", "len(ints)", str(SIZE)])
        self.emit(depth, f"if 0 <= {index} < {limit} - {shift} + {slack}:")
        self.emit(depth + 1, f"a_i32 += ints[{index} + {shift}]")

    def assertion(self, depth, *_):
        self.emit(depth, f"assert {self.condition(1)} or {self.condition(0)}")

    def leave(self, depth, uniform, in_loop):
        exits = ["break", "continue", "break", "return"] if in_loop and not uniform else ["return"]
        self.emit(depth, f"if {self.condition(1)} and t % 3 != 1:")
        self.emit(depth + 1, self.pick(exits))

    def branch(self, depth, uniform, in_loop):
        same = self.chance(0.2)
        test = f"(n + block_idx.x) % 3 != {self.pick('012')}" if same else self.condition(2)
        # A break in a uniform branch would part the threads of a loop that holds barriers.
        uniform, in_loop = uniform and same, in_loop and not uniform
        self.emit(depth, f"if {test}:")
        self.body(depth + 1, self.random.randint(1, 3), uniform, in_loop)
        if self.chance(0.4):
            self.emit(depth, "else:")
            self.body(depth + 1, self.random.randint(1, 2), uniform, in_loop)

    def count(self, depth, uniform, _):
        same = self.chance(0.5)
        ranges = ["3", "4", "n % 5", "5, 0, -2", "m, m + 3", "n % 4, -2, -1"]
        if not same:
            varying = f"{self.value('int', 1)} % 5"
            ranges = [varying, "t, n, 16", "t % 4, 1, 1 - t % 2 * 2", f"{varying}, 0, -1"]
            ranges += ["thread_idx.x, 64, 32", "global_idx.x, 160, 64"]
        self.loops += 1
        index = f"k{self.loops}"
        self.emit(depth, f"for {index} in range({self.pick(ranges)}):")
        self.loop_body(depth, index, uniform and same and self.chance(0.7))

    def repeat(self, depth, uniform, _):
        self.loops += 1
        name = f"w{self.loops}"
        start, test, step, same = self.pick(
            [
                ("8", "> 0", "//= 2", True),
                ("1", "< n", "*= 3", True),
                ("t", "< n", "+= 13", False),
                ("t % 4", f"> 0 and {self.condition(1)}", "-= 1", False),
            ]
        )
        self.emit(depth, f"{name} = {start}")
        self.emit(depth, f"while {name} {test}:")
        self.emit(depth + 1, f"{name} {step}")
        self.loop_body(depth, name, uniform and same and self.chance(0.7))

    def loop_body(self, depth, index, uniform):
        self.plain += [index, index]
        self.body(depth + 1, self.random.randint(1, 3), uniform, in_loop=True)
        del self.plain[-2:]

    def exchange(self, depth, *_):
        if self.chance(0.3):
            type = self.pick(("i32", "i64", "f32"))
            name = self.pick(["block_reduce_sum", "block_reduce_max", "block_scan_sum"])
            if not self.faults:
                self.emit(depth, f"a_{type} = {name}(b_{type})")
                return
        self.emit(depth, f"b_i32 ^= {self.value('i32', 1)}")
        self.emit(depth, "sync_threads()")
        self.emit(depth, "tile[t] = b_i32")
        self.emit(depth, "sync_threads()")

    def warp(self, depth, *_):
        type = self.pick(("int", "i32", "u32", "i64", "f32", "f64"))
        value, kind = self.value(type, 1), self.random.randrange(4)
        if kind == 0:
            self.emit(depth, f"a_u32 ^= u32(ballot({self.condition(1)}))")
        elif kind == 1:
            name = self.pick(["warp_reduce_sum", "warp_reduce_min", "warp_scan_sum"])
            self.emit(depth, f"a_{type} = {name}({value})")
        else:
            name, lane = self.pick(["idx", "up", "down", "xor"]), self.pick(["1", "5", "t % 7"])
            self.emit(depth, f"a_{type} = shfl_{name}({value}, {lane})")

    def index(self, size, depth):
        value = self.value("int", depth)
        if self.faults and self.chance(0.1):
            return self.pick([value, f"{value} % {size + 1}", f"min({value}, {size - 1})"])
        return self.pick(
            [f"{value} % {size}", f"max(0, min({value}, {size - 1}))", str(self.pick(range(size)))]
        )

    def condition(self, depth):
        if depth and self.chance(0.5):
            a, b = self.condition(depth - 1), self.condition(depth - 1)
            return self.pick([f"({a} and {b})", f"({a} or {b})", f"(not {a})"])
        type = self.pick((*TYPES, "int", "int", "int"))
        operator = self.pick(["<", "<=", ">", ">=", "==", "!="])
        return f"({self.value(type, depth)} {operator} {self.operand(type, depth)})"

    def operand(self, type, depth):
        """A value, or a literal that takes the type of the value beside it."""
        if self.chance(0.6):
            return self.value(type, depth)
        if type in FLOATS:
            return self.pick(["0.0", "1.0", "-0.0", "0.1", "2.0", "-3.5", "1e30"])
        literals = [0, 1, 2, 3, 4, 7, 31, 32, 255, 65537, 2**31 - 1]
        return str(self.pick(literals + [-1, -2, -5] * (type[0] == "i")))

    def leaf(self, type):
        if type == "int" and self.chance(0.6):
            return self.pick(self.plain)
        return f"{self.pick('ab')}_{type}"

    def value(self, type, depth):
        if not depth or self.chance(0.15):
            return self.leaf(type)
        depth -= 1
        kind = self.pick(["binary"] * 4 + ["unary", "select", "convert", "load", "call"])
        calls = [name for name, result in self.helpers if result == type]
        if kind == "call" and calls:
            return (
                f"{self.pick(calls)}(ints, longs, octets, floats, i, t, {self.leaf('int')} % 9, m)"
            )
        if kind == "convert" and type != "int":
            source = self.value(self.pick(TYPES), depth)
            narrow = self.pick(["", "", "", "i8", "u16", "f16"])
            return f"{type}({narrow}({source}))"
        if kind == "load" and type != "int":
            arrays = {"ints": SIZE, "longs": SIZE, "octets": SIZE, "floats": SIZE}
            if not self.in_helper:
                arrays |= {"own": 4} | ({"tile": self.threads} if self.has_barriers else {})
            array = self.pick(list(arrays))
            return f"{type}({array}[{self.index(arrays[array], depth)}])"
        a = self.value(type, depth)
        if kind == "select":
            return f"({a} if {self.condition(depth)} else {self.value(type, depth)})"
        if kind == "unary":
            forms = ["math.sqrt(abs({}))"] if type in FLOATS else ["(~{})", "({} ** 2)"]
            return self.pick([*forms, "(-{})", "abs({})"]).format(a)
        return self.binary(type, a, self.operand(type, depth))

    def binary(self, type, a, b):
        operators = ["+", "+", "-", "*", "*", "min", "max"]
        operators += ["/"] if type in FLOATS else ["//", "%", "&", "|", "^", "<<", ">>"]
        operator = self.pick(operators)
        if operator in ("min", "max"):
            return f"{operator}({a}, {b})"
        is_literal = b.lstrip("-").isdigit()
        if operator in ("//", "%") and (b == "0" or not (is_literal or self.faults)):
            b = f"({b} | 1)"
        if operator in ("<<", ">>") and (is_literal or self.chance(0.7)):
            b = f"({b} % 40)"
        return f"({a} {operator} {b})"
