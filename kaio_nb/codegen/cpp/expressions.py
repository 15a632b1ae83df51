"""C++ expressions as text, with the parentheses that they need."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

PRIMARY, UNARY, PRODUCT, SUM, SHIFT, COMPARISON, BITWISE, AND, OR, CHOICE = range(10)
_LEVELS = {
    "*": PRODUCT, "/": PRODUCT, "%": PRODUCT, "+": SUM, "-": SUM, "<<": SHIFT, ">>": SHIFT,
    "&": BITWISE, "^": BITWISE, "|": BITWISE, "&&": AND, "||": OR,
}  # fmt: skip
# Where people do not know the precedence by heart, and compilers warn, it is spelled out.
_LOOSEST_OPERAND = {SHIFT: UNARY, BITWISE: UNARY, OR: COMPARISON}


@dataclass(frozen=True, slots=True)
class Expression:
    """An `unsigned` one stands for a signed value, but has the unsigned type of that size in C++.

    `parts` are the two sides and the operator of a binary one, and `inverse` is its negation.
    """

    text: str
    level: int = PRIMARY
    unsigned: bool = False
    parts: tuple[str, str, str] | None = None
    inverse: Expression | None = None

    def __str__(self) -> str:
        return self.text

    def within(self, level: int) -> str:
        return self.text if self.level <= level else f"({self.text})"


def binary(left: Expression, symbol: str, right: Expression) -> Expression:
    level = _LEVELS.get(symbol, COMPARISON)
    loosest = _LOOSEST_OPERAND.get(level, level - 1)
    chains = level in (PRODUCT, SUM, BITWISE, AND, OR) and (
        level != BITWISE or (left.parts is not None and left.parts[1] == symbol)
    )
    first = left.text if chains and left.level == level else left.within(loosest)
    text = f"{first} {symbol} {right.within(loosest)}"
    return Expression(text, level, parts=(left.text, symbol, right.text))


def unary(symbol: str, operand: Expression) -> Expression:
    return Expression(symbol + operand.within(PRIMARY), UNARY)


def negation(condition: Expression) -> Expression:
    return condition.inverse or replace(unary("!", condition), inverse=condition)


def choice(condition: Expression, first: Expression, second: Expression) -> Expression:
    return Expression(f"{condition.within(OR)} ? {first.within(OR)} : {second}", CHOICE)


def call(function: str, *args: Expression | str) -> Expression:
    return Expression(f"{function}({', '.join(map(str, args))})")


def converted(type: str, value: Expression) -> Expression:
    if re.fullmatch(r"\w+", type):
        return call(type, value)
    return Expression(f"({type}){value.within(UNARY)}", UNARY)
