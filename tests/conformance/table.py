"""Packs many expressions into one kernel, so that a route compiles little and checks much."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from tests.conformance.case import Case, Near
from tests.conformance.values import zeros


@dataclass(frozen=True)
class Row:
    """An expression of the inputs, stored as `type`.

    The oracle takes the input arrays that `takes` names, or else its own parameters do. Left out,
    it is the expression itself, as numpy computes it on whole arrays.
    """

    expression: str
    type: str
    oracle: Callable | None = None
    ulps: float = 0
    absolute: float = 0
    takes: tuple = ()

    def expected(self, inputs):
        if self.oracle is None:
            return eval(self.expression, {"np": np}, inputs)
        names = self.takes or inspect.signature(self.oracle).parameters
        return self.oracle(*(inputs[name] for name in names))


def table(name, names, columns, rows, needs=""):
    """A thread takes one element from each of `columns()`, under `names`, and computes each row."""
    names, columns = names.split(), cache(columns)
    count = len(columns()[0])
    outputs = {}
    for row in rows:
        outputs.setdefault(f"out_{row.type}", []).append(row)
    lines = [
        f"def kernel({', '.join([*(f'in_{name}' for name in names), *outputs])}):",
        "    i = global_idx.x",
        f"    if i < len(in_{names[0]}):",
        *(f"        {name} = in_{name}[i]" for name in names),
        *(
            f"        {output}[{number}, i] = {row.expression}"
            for output, its_rows in outputs.items()
            for number, row in enumerate(its_rows)
        ),
    ]

    def arguments():
        inputs = {f"in_{n}": column.copy() for n, column in zip(names, columns(), strict=True)}
        return inputs | {o: zeros((len(r), count), r[0].type) for o, r in outputs.items()}

    def near(its_rows):
        inputs = dict(zip(names, columns(), strict=True))
        values = zeros((len(its_rows), count), its_rows[0].type)
        for number, row in enumerate(its_rows):
            values[number] = np.asarray(row.expected(inputs)).astype(values.dtype)

        def describe(index):
            expression = its_rows[index[0]].expression
            used = compile(expression, "", "eval").co_names
            given = ", ".join(f"{n} = {inputs[n][index[1]]}" for n in names if n in used)
            return f"`{expression}` with {given}"

        ulps = np.array([[row.ulps] for row in its_rows])
        return Near(values, ulps, np.array([[row.absolute] for row in its_rows]), describe)

    results = cache(lambda: {output: near(its_rows) for output, its_rows in outputs.items()})
    source = "\n".join(lines) + "\n"
    return Case(name, source, arguments, lambda **_: results(), -(-count // 128), 128, needs=needs)


def uniform(case):
    """A table with a block for each element. Backends treat what all lanes share apart."""
    source = case.source.replace("global_idx.x", "block_idx.x")
    count = len(next(iter(case.arguments().values())))
    return replace(case, name=f"{case.name}-uniform", source=source, grid=count, block=1)
