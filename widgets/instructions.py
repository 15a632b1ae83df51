"""What a line of PTX does, in one sentence that names its operands.

The sentences are in `instructions.txt`. The facts follow NVIDIA's PTX ISA reference.
"""

from __future__ import annotations

import re
import struct
from functools import cache, lru_cache
from importlib.resources import files

_STATEMENT = re.compile(r"[\s{]*(?:@(!?)([%\w$]+)\s+)?(\.?[a-z][\w.:]*)\s*([^;]*)")
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,\s][^,]*")
_LABEL = re.compile(r"\s*([\w$]+):\s*$")
_TYPE = re.compile(r"([subf]|bf|tf)(\d+)(x2)?")
_FLOAT = re.compile(r"0[fF]([0-9a-fA-F]{8})|0[dD]([0-9a-fA-F]{16})")

_KINDS = {"s": "signed", "u": "unsigned", "f": "float", "bf": "bfloat", "tf": "tensor float"}
_SPACES = {
    "global": "global memory",
    "shared": "the block's shared memory",
    "local": "the thread's local memory",
    "const": "constant memory",
    "param": "the parameters",
}
_RELATIONS = {
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "lo": "<",
    "ls": "<=",
    "hi": ">",
    "hs": ">=",
}
_ROUNDINGS = {
    "rz": "rounded toward zero",
    "rm": "rounded down",
    "rp": "rounded up",
    "rni": "rounded to the nearest whole number",
    "rzi": "with the fraction dropped",
    "rmi": "rounded down to a whole number",
    "rpi": "rounded up to a whole number",
    "approx": "a fast approximation",
    "sat": "clamped",
    "ftz": "tiny values become 0",
    "volatile": "never cached or skipped",
    "nc": "through the read-only cache",
}
_SPECIAL = {
    "%tid": "thread_idx{}, the thread's place in its block",
    "%ntid": "block_dim{}, the size of a block",
    "%ctaid": "block_idx{}, the block's place in the grid",
    "%nctaid": "grid_dim{}, the number of blocks",
    "%laneid": "lane_id{}, the thread's place in its warp",
    "%dynamic_smem_size": "the bytes of dynamic shared memory{}",
}


@cache
def _sentences() -> dict[str, list[tuple[frozenset[str], str]]]:
    """For each opcode, the modifiers that a sentence needs, with the most specific first."""
    table: dict[str, list[tuple[frozenset[str], str]]] = {}
    for row in files(__package__).joinpath("instructions.txt").read_text("utf-8").splitlines():
        if row and not row.startswith("#"):
            names, sentence = row.split(None, 1)
            for name in names.split(","):
                opcode, modifiers = _split(name)
                table.setdefault(opcode, []).append((frozenset(modifiers), sentence))
    for rows in table.values():
        rows.sort(key=lambda row: -len(row[0]))
    return table


@lru_cache(maxsize=2000)  # most lines are the same after an edit
def explain(line: str) -> str:
    """The sentence for one line, or "" for a comment, a brace or an unknown instruction."""
    line = line.partition("//")[0]
    if label := _LABEL.match(line):
        return f"a place that branches call {label[1]}"
    statement = _STATEMENT.match(line)
    if not statement:
        return ""
    negated, predicate, name, rest = statement.groups()
    opcode, modifiers = _split(name)
    rows = _sentences().get(opcode, ())
    sentence = next((text for needed, text in rows if needed.issubset(modifiers)), "")
    if not sentence:
        return ""
    if opcode.startswith("."):
        return sentence.format(rest.strip())

    operands = [_operand(text.strip()) for text in _OPERAND.findall(rest)]
    if opcode == "shfl" and operands:
        operands[0] = operands[0].partition("|")[0]
    types = [_type_name(modifier) for modifier in modifiers if _TYPE.fullmatch(modifier)]
    sentence = sentence.format(
        *operands,
        *["..."] * 5,
        space=next((_SPACES[m] for m in modifiers if m in _SPACES), "memory"),
        relation=next((_RELATIONS[m[:2]] for m in modifiers if m[:2] in _RELATIONS), "?"),
        first=types[0] if types else "",
        last=types[-1] if types else "",
    )
    remarks = types[:1] if opcode not in ("cvt", "cvta", "mov") else []
    remarks += [_ROUNDINGS[m] for m in modifiers if m in _ROUNDINGS]
    if opcode == "setp" and any(m[:2] in _RELATIONS and m[2:] == "u" for m in modifiers):
        remarks.append("true with a NaN")
    if remarks:
        sentence += f" ({', '.join(remarks)})"
    if predicate:
        sentence = f"{'unless' if negated else 'if'} {predicate}: {sentence}"
    return sentence


def _split(name: str) -> tuple[str, list[str]]:
    if name.startswith("."):
        return name, []
    opcode, *modifiers = name.split(".")
    return opcode, [modifier.partition("::")[0] for modifier in modifiers]


def _type_name(modifier: str) -> str:
    match = _TYPE.fullmatch(modifier)
    assert match
    kind, bits, pair = match.groups()
    name = f"{bits} bits" if kind == "b" else f"{bits}-bit {_KINDS[kind]}"
    return f"pairs of {name}" if pair else name


def _operand(text: str) -> str:
    if number := _FLOAT.fullmatch(text):
        if number[1]:
            return f"{struct.unpack('>f', bytes.fromhex(number[1]))[0]:.8g}"
        return repr(struct.unpack(">d", bytes.fromhex(number[2]))[0])
    register, dot, axis = text.partition(".")
    if register in _SPECIAL:
        return _SPECIAL[register].format(dot + axis)
    return text.strip("[]")
