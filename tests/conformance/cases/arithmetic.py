"""Each exact operation on each type, and each conversion between types."""

import itertools
from functools import partial

import numpy as np

from tests.conformance.table import Row, table, uniform
from tests.conformance.values import (
    DTYPES,
    FLOATS,
    INTEGERS,
    converted,
    fused,
    pairs,
    samples,
    scattered,
)

COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")


def each(function, dtype, *columns):
    """A function of Python integers, element by element, wrapped to `dtype`."""
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return np.array([function(*row) % 2**64 for row in rows], np.uint64).astype(dtype)


def integer_operations(type):
    """Narrow types compute in i32, so their results are stored as that."""
    result = type if DTYPES[type].itemsize >= 4 else "i32"
    dtype, signed = DTYPES[result], type[0] == "i"
    bits, limits = 8 * dtype.itemsize, np.iinfo(dtype)

    def row(expression, function=None):
        function = function or eval(f"lambda a, b: {expression}")
        return Row(expression, result, lambda a, b: each(function, dtype, a, b))

    def clamp(value):
        return max(limits.min, min(limits.max, value))

    plain = [f"a {operator} b" for operator in ("+", "-", "*", "&", "|", "^")]
    plain += ["-a", "~a", "+a", "abs(a)", "min(a, b)", "max(a, b)", "max(a, b, 5)", "a * b + a"]
    plain += ["a // (b if b != 0 else 1)", "a % (b if b != 0 else 1)", "a if a < b else b + 1"]
    plain += [f"a {operator} {n}" for operator in ("//", "%", "*") for n in (1, 7, 8)]
    plain += ["a << 3", "a >> 3", "a ** 2", "a ** 3", "a ** (b & 15)", "a - a", "a * 0", "a | 0"]
    if signed:
        plain += [f"a {operator} {n}" for operator in ("//", "%") for n in (-1, -3, -4)]
    rows = [row(expression) for expression in plain]
    rows += [
        row("a << b", lambda a, b: a << b if 0 <= b < bits else 0),
        row("a >> b", lambda a, b: a >> (b if 0 <= b < bits else bits)),
        row("a << 64", lambda a, b: 0),
        row("a >> 64", lambda a, b: a >> 64),
    ]
    if result == type:
        rows += [
            row("popcount(a)", lambda a, b: (a % 2**bits).bit_count()),
            row("leading_zeros(a)", lambda a, b: bits - (a % 2**bits).bit_length()),
            row("trailing_zeros(a)", lambda a, b: (a & -a).bit_length() - 1 if a else bits),
            row("saturating_add(a, b)", lambda a, b: clamp(a + b)),
            row("saturating_sub(a, b)", lambda a, b: clamp(a - b)),
        ]
    rows += [Row(f"a {comparison} b", "bool") for comparison in COMPARISONS]
    rows += [Row("not a", "bool", lambda a: a == 0), Row("a >= 0", "bool")]
    return table(type, "a b", lambda: pairs(type), rows)


def lower(a, b):
    """A NaN is ignored, and -0.0 is below 0.0."""
    return np.where(np.isnan(b) | (a < b) | (a == b) & np.signbit(a), a, b)


def float_operations(type):
    """Half-width types compute in f32, so their results are stored as that."""
    result = "f64" if type == "f64" else "f32"
    dtype = DTYPES[result]

    def row(expression, function=None, type=result):
        function = function or eval(f"lambda a, b, c: {expression}", {"np": np})
        return Row(
            expression, type, lambda a, b, c: function(*(v.astype(dtype) for v in (a, b, c)))
        )

    def columns():
        a, b = pairs(type)
        with np.errstate(all="ignore"):
            cancelling = -(a * b)
        return a, b, np.where(np.arange(len(a)) % 2, cancelling, scattered(len(a), type, 3))

    plain = ["a + b", "a - b", "a * b", "a / b", "-a", "abs(a)", "a / b + c", "a * b * c"]
    plain += ["a + 0.0", "a - 0.0", "0.0 - a", "a * 0.0", "a * 1.0", "a - a", "a / a", "a / 3.0"]
    plain += ["a / 4.0", "(a + b) + c", "a + (b + c)", "(a + 1.0) - 1.0"]
    plain += [f"np.{name}(a)" for name in ("sqrt", "floor", "ceil", "trunc", "rint")]
    rows = [row(expression) for expression in plain]
    rows += [
        row("a ** 2", lambda a, b, c: a * a),
        row("min(a, b)", lambda a, b, c: lower(a, b)),
        row("max(a, b)", lambda a, b, c: -lower(-a, -b)),
        row("a if a < b else b", lambda a, b, c: np.where(a < b, a, b)),
        row("fma(a, b, c)", fused),
        row("a * b + c", fused),
        row("c + a * b", fused),
        row("a * b - c", lambda a, b, c: fused(a, b, -c)),
        row("c - a * b", lambda a, b, c: fused(-a, b, c)),
    ]
    rows += [row(f"a {comparison} b", type="bool") for comparison in COMPARISONS]
    for test in (np.isnan, np.isinf, np.isfinite):
        rows.append(Row(f"math.{test.__name__}(a)", "bool", test, takes=("a",)))
    rows += [
        row("not a < b", lambda a, b, c: ~(a < b), "bool"),
        row("a != a", type="bool"),
        row("not a", lambda a, b, c: a == 0, "bool"),
    ]
    if result != type:
        rows += [row("a + b", type=type), row("a / b", type=type)]
    return table(type, "a b c", columns, rows, needs="ieee")


def boolean_operations():
    rows = [Row(f"a {operator} b", "bool") for operator in ("&", "|", "^", *COMPARISONS)]
    rows += [
        Row("a and b", "bool", lambda a, b: a & b),
        Row("a or b", "bool", lambda a, b: a | b),
        Row("not a", "bool", lambda a: ~a),
        Row("b if a else True", "bool", lambda a, b: b | ~a),
        Row("a + b", "i32", lambda a, b: a.astype(int) + b),
        Row("3 * a - b", "i32"),
        Row("a * 2.5", "f32"),
    ]
    return table("bool", "a b", lambda: pairs("bool", 60), rows)


def conversion_inputs(type):
    """Besides the usual: each integer type's limits, and values that rounding twice gets wrong."""
    if type == "bool":
        return samples(200, type)
    ties = [2**top + 2 ** (top - d) + 1 for top in (30, 62) for d in (8, 24, 53) if top > d]
    if type in INTEGERS:
        return samples(200, type, [*ties, *(-t for t in ties), 2049, 65519, 65520, 2**24 + 1])
    limits = [2.0**n + d for n in (7, 8, 15, 16, 31, 32, 63, 64) for d in (-1, -0.5, 0, 1)]
    ties = [1 + 2.0**-d + e for d in (8, 11, 24) for e in (0, 2.0**-23, 2.0**-50, -(2.0**-50))]
    sizes = [*limits, *ties, 0.99, 65519.99, 65520, 2.0**-25, 1.0001 * 2.0**-25, 1e-40, 3.4e38]
    return samples(200, type, [*sizes, *(-size for size in sizes)])


def conversions(name, routes):
    sources = list(dict.fromkeys(source for source, _ in routes))

    rows = []
    for source, to in routes:
        oracle, takes = partial(converted, type=to), (f"{source}_",)
        rows.append(Row(f"{source}_", to, oracle, takes=takes))
        if DTYPES[to].itemsize < 4:
            # Storing in a wider type shows that the cast itself narrowed the value.
            rows.append(
                Row(f"{to}({source}_)", "f32" if to in FLOATS else "i32", oracle, takes=takes)
            )
    names = " ".join(f"{source}_" for source in sources)
    return table(name, names, lambda: [conversion_inputs(s) for s in sources], rows, needs="ieee")


def bit_casts(name, groups):
    types = [type for group in groups for type in group]

    def columns():
        return [scattered(100, type) for type in types]

    def row(source, to):
        expression = f"bitcast({source}_, {to})"
        return Row(expression, to, lambda a: a.view(DTYPES[to]), takes=(f"{source}_",))

    rows = [row(*route) for group in groups for route in itertools.permutations(group, 2)]
    return table(name, " ".join(f"{type}_" for type in types), columns, rows, needs="ieee")


def halved_sum(dtype, a, b):
    return (a.astype(dtype) + b.astype(dtype)) >> 1


def on_true_values(test, a, b):
    return test(a.astype(object), b.astype(object))


def mixed_integers(name, results):
    """The halved sum shows the type that a pair computes in. Comparisons use the true values."""
    names, rows = [], []
    for number, (_, _, result) in enumerate(results):
        a, b = f"a{number}", f"b{number}"
        names += [a, b]
        oracle = partial(halved_sum, DTYPES[result])
        rows.append(Row(f"({a} + {b}) >> 1", result, oracle, takes=(a, b)))
        for comparison, test in {"==": np.equal, "<": np.less, ">=": np.greater_equal}.items():
            oracle = partial(on_true_values, test)
            rows.append(Row(f"{a} {comparison} {b}", "bool", oracle, takes=(a, b)))

    def columns():
        return [pairs(types[side], 50)[side] for types in results for side in (0, 1)]

    return table(name, " ".join(names), columns, rows)


WIDE = ["i64", "u64", "f64"]
SHORT = [type for type in DTYPES if type not in WIDE]

CASES = [
    *map(integer_operations, INTEGERS),
    *map(float_operations, FLOATS),
    boolean_operations(),
    conversions("casts-from-integers", [(s, t) for s in SHORT if s not in FLOATS for t in SHORT]),
    conversions("casts-from-floats", [(s, t) for s in SHORT if s in FLOATS for t in SHORT]),
    conversions("casts-from-64-bits", list(itertools.product(WIDE, DTYPES))),
    conversions("casts-to-64-bits", list(itertools.product(SHORT, WIDE))),
    bit_casts("bitcasts", [("i8", "u8"), ("i16", "u16", "f16", "bf16"), ("i32", "u32", "f32")]),
    bit_casts("bitcasts-64", [WIDE]),
    mixed_integers(
        "mixed",
        [("i32", "u32", "u32"), ("i8", "u8", "i32"), ("u16", "i32", "i32"), ("i16", "u32", "u32")],
    ),
    mixed_integers(
        "mixed-64",
        [
            ("i64", "u64", "u64"),
            ("u32", "i64", "i64"),
            ("i32", "u64", "u64"),
            ("i32", "i64", "i64"),
        ],
    ),
]
CASES += [
    uniform(case)
    for case in CASES
    if case.name in ("i32", "u64", "f32", "casts-from-floats", "casts-from-64-bits")
]
