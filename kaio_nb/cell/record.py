"""What a saved notebook keeps of a run or an error for nbval, and how two are compared.

This is a stored format: see docs/nbval-record.md. pytest loads this module, so it imports little.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from textwrap import indent
from typing import TYPE_CHECKING, Any, NamedTuple

from kaio_nb.support.errors import KIND_LABEL

if TYPE_CHECKING:
    from kaio_nb.checker import Finding

MIME = "application/vnd.kaio-nb.run+json"
VERSION = 2
# The metadata of an output that has nothing to compare, such as the controls.
PRINTED = {"kaio_nb": {"stream": "stdout"}}  # the metadata of an output that stands for prints
NOT_COMPARED = {"kaio_nb": {"compare": False}}
# It names a folder in a notebook that nbval runs, whose records then say more than saved ones do.
FOLDER_VARIABLE = "KAIO_NBVAL_FOLDER"
_LAUNCH = ("kernel", "parameters", "grid", "block", "shared_bytes")
_SAVE_AGAIN = (
    "  if the cell is unchanged, the saved verdict was wrong: run the cell for its hint, correct "
    "the kernel if need be, and save the notebook again"
)
_ESTIMATE_TOLERANCE = 0.05  # two estimates of a count, each within 2% of it

Record = Mapping[str, Any]

_PUBLIC = ("KernelError", "CompileError", "LaunchError", "BackendUnavailable", "KernelFault")
_HEADING = re.compile(rf"({'|'.join(_PUBLIC)}): ")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_EXCERPT = re.compile(r"^  (\d+) \| .*\n +\| +\^+$", re.MULTILINE)
_STATED_KIND = re.compile(rf"\n  {KIND_LABEL}(\S+)\Z")

# The first release saved no kind, and saved the names of private classes. These two tables
# describe what it wrote, so they stay as they are when a message or a class changes.
_FIRST_CLASSES = {
    **{name: name for name in _PUBLIC},
    **dict.fromkeys(("TypesNeeded", "Unreadable", "Refusal"), "CompileError"),
    **dict.fromkeys(("DriverError", "HipError"), "KernelError"),
    "ShapeNeeded": "LaunchError",
}
_FIRST_KINDS = {
    "assertion": r"assertion failed|raised\b",
    "out-of-bounds": r".* is out of bounds(: | for )|cannot copy -?\d+ elements into "
    r"|cannot unpack .* into \d+: |this address points into no array|this is an access to "
    r"|.* memory, which cannot be |.* \(CUDA_ERROR_(ILLEGAL_ADDRESS|INVALID_ADDRESS_SPACE"
    r"|HARDWARE_STACK_ERROR)\)",
    "misaligned": r".* is misaligned(: |$)|.* \(CUDA_ERROR_MISALIGNED_ADDRESS\)",
    "division-by-zero": r"integer (division|modulo) by zero$",
    "race": r".* is (read|written) while ",
}


def finding_names(findings: Iterable[tuple[str, int | None]]) -> list[str]:
    return sorted({kind if line is None else f"{kind} at line {line}" for kind, line in findings})


def findings_record(findings: Sequence[Finding], with_lines: bool = True) -> dict[str, list[str]]:
    """Version 1 has an early exit as its `symptoms`, so they are recorded too."""

    def names(found: Iterable[Finding]) -> list[str]:
        return finding_names((f.kind, f.line if with_lines else None) for f in found)

    record = {"findings": names(findings)}
    symptoms = names(s for f in findings for s in getattr(f, "symptoms", [f]))
    return record if symptoms == record["findings"] else {**record, "symptoms": symptoms}


@dataclass
class Comparison:
    """`differences` fail the cell. `left_out` is what was not compared, and why."""

    differences: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


def compare_cells(saved: Sequence[Record], fresh: Sequence[Record]) -> Comparison:
    """Of the records in a cell's outputs. What the saved ones do not mention is not compared."""
    found = Comparison()
    for version in {record.get("version") for record in saved} - {1, VERSION}:
        found.differences.append(
            f"the notebook holds a record of version {version}, and this kaio_nb reads versions 1 "
            f"and {VERSION}: upgrade kaio_nb, or run and save the notebook again"
        )
    old, new = _Outputs(saved), _Outputs(fresh)
    found.differences = found.differences or list(_verdict_differences(old, new))
    if found.differences:  # All else that an exercise shows follows from its verdict.
        return found
    found.differences += _launch_differences(old, new)
    found.differences += _program_differences(old, new)
    found.left_out += ["the program's output"] * leaves_out_output(fresh)
    if len(old.tables) != len(new.tables):
        found.differences.append(f"comparisons: saved {len(old.tables)}, now {len(new.tables)}")
    for before, now in zip(old.tables, new.tables, strict=False):
        found.differences += _table_differences(before, now)
    if not old.is_first:
        found.differences += _finding_differences(old, new)
    if old.cell:
        _compare_results(old.cell, new.cell, found)
    elif new.cell and not any("arrays" in record for record in old.launches):
        advice = "the arrays, of which nothing was saved: save the notebook again"
        found.left_out.append(new.cell.get("unsaved", advice))
    elif new.cell:
        found.left_out += new.cell["left_out"]
    return found


class _Outputs:
    """A cell's records, by kind. `launches` are its panels and its checker's reports."""

    def __init__(self, records: Sequence[Record]) -> None:
        self.is_first = all(record.get("version") == 1 for record in records)
        self.cell: Record = next((r for r in reversed(records) if "results" in r), {})
        self.verdicts = [r for r in records if "verdict" in r]
        self.tables = [r for r in records if "rows" in r]
        self.programs = [r for r in records if "status" in r]
        others = {"results", "verdict", "rows", "status"}
        self.launches = [r for r in records if not r.keys() & others]

    def findings(self) -> dict[str, set[str]]:
        found = {name: set(names) for name, names in self.cell.get("found", {}).items()}
        for record in self.launches:
            found.setdefault(record["kernel"], set()).update(record.get("findings", ()))
        return found


def _verdict_differences(old: _Outputs, new: _Outputs) -> Iterator[str]:
    for saved, fresh in zip_longest(old.verdicts, new.verdicts):
        if not fresh:
            yield f"the exercise's verdict on {saved['kernel']} was {saved['verdict']}, and is gone"
        elif not saved or saved["verdict"] != fresh["verdict"]:
            was = saved["verdict"] if saved else "no verdict"
            reason = indent(fresh["reason"], "  ")
            again = f"\n{_SAVE_AGAIN}" * (old.is_first and bool(saved))
            yield f"exercise: saved {was}, now {fresh['verdict']}\n{reason}{again}"
        elif saved["kernel"] != fresh["kernel"]:
            yield f"kernel: saved {saved['kernel']}, now {fresh['kernel']}"


def leaves_out_output(records: Sequence[Record]) -> bool:
    """Whether a program's is not to be compared, as where it holds times."""
    return any(record.get("output") is False for record in records)


def _program_differences(old: _Outputs, new: _Outputs) -> Iterator[str]:
    if len(old.programs) != len(new.programs):
        yield f"programs that ran: saved {len(old.programs)}, now {len(new.programs)}"
    for saved, fresh in zip(old.programs, new.programs, strict=False):
        for key in ("status", "findings"):
            if key in saved and key in fresh and saved[key] != fresh[key]:
                yield f"the program's {key}: saved {saved[key]}, now {fresh[key]}"


def _launch_differences(old: _Outputs, new: _Outputs) -> Iterator[str]:
    """A report may come and go, since a kernel that an earlier run has checked shows none."""
    unmatched, reported = list(new.launches), set()
    for saved in old.launches:
        name = saved["kernel"]
        if "report" in saved and name in reported:
            continue
        reported.add(name)
        named = [record for record in unmatched if record["kernel"] == name]
        same = [record for record in named if _launch_text(record) == _launch_text(saved)]
        panels = [record for record in unmatched if "report" not in record]
        is_report = "report" in saved or (old.is_first and "arrays" not in saved)
        if is_report and not same and _launch_text(saved) in new.cell.get("launches", ()):
            fresh: Record = {**saved, "findings": new.cell["found"].get(name, [])}
        elif candidates := same or named or panels or unmatched:
            unmatched.remove(fresh := candidates[0])
        else:
            made = [text for text in new.cell.get("launches", ()) if text.startswith(f"{name}(")]
            now = f"now {made[0]}" if made and is_report else "the cell no longer shows it"
            yield f"{name or 'the panel'}: saved {_launch_text(saved)}, {now}"
            continue
        for key in _LAUNCH:
            if key in saved and saved[key] != fresh.get(key):
                yield f"{key}: saved {saved[key]}, now {fresh.get(key)}"
        if old.is_first:
            yield from _first_differences(saved, fresh, new.cell.get("results", {}))
    for record in unmatched:
        if "report" not in record:
            yield f"{record['kernel'] or 'the panel'}: the saved cell does not show it"


def _launch_text(record: Record) -> str:
    shape = (record[key] for key in ("grid", "block") if record.get(key))
    return " ".join([f"{record['kernel']}{record.get('parameters', '')}", *map(str, shape)])


def _finding_differences(old: _Outputs, new: _Outputs) -> Iterator[str]:
    before, now = old.findings(), new.findings()
    for name in {**before, **now}:
        if (was := before.get(name, set())) != (found := now.get(name, set())):
            yield f"{name}'s findings: saved {sorted(was)}, now {sorted(found)}"


def _first_differences(saved: Record, fresh: Record, results: Record) -> Iterator[str]:
    """Version 1 has the findings and the arrays of each kernel's first launch."""
    from kaio_nb.cell.recording import version_1

    now = fresh.get("findings")
    if "findings" in saved and saved["findings"] not in (now, fresh.get("symptoms", now)):
        yield f"findings: saved {saved['findings']}, now {now}\n{_SAVE_AGAIN}"
    if "arrays" in saved and "arrays" in fresh:
        old, new = saved["arrays"], fresh["arrays"]
        if sorted(old) != sorted(new):
            yield f"written arrays: saved {sorted(old)}, now {sorted(new)}"
        for name in (name for name in old if name in new):
            entry = results.get(f"{name} of {fresh['kernel']}", {})
            difference = version_1.difference(old[name], new[name])
            if difference and not entry.keys() & {"left_out", "beyond_version_1"}:
                yield f"{name}: {difference}"


def _table_differences(saved: Record, fresh: Record) -> Iterator[str]:
    if saved["kernel"] != fresh["kernel"]:
        yield f"kernel: saved {saved['kernel']}, now {fresh['kernel']}"
    if len(saved["rows"]) != len(fresh["rows"]):
        yield f"rows: saved {len(saved['rows'])}, now {len(fresh['rows'])}"
        return
    is_first = saved["version"] == 1
    for number, (old, new) in enumerate(zip(saved["rows"], fresh["rows"], strict=True), 1):
        keys = ["agrees", "findings"]
        if new["exact"] or not is_first:  # The first release's estimates were far off.
            keys += ["sectors", "bank_conflicts", "divergent_branches"]
        for key in keys:
            was, now = old.get(key), new.get(key)
            agree = was == now or (is_first and key == "findings" and was == new.get("symptoms"))
            is_exact = is_first or (old["exact"] and new["exact"])
            if not is_exact and type(was) is int and type(now) is int:
                agree = math.isclose(was, now, rel_tol=_ESTIMATE_TOLERANCE)
            if key in old and not agree:
                again = f"\n{_SAVE_AGAIN}" * (is_first and key == "findings")
                yield f"row {number}, {key}: saved {was}, now {now}{again}"


def _writer(label: str) -> str:
    return label.partition(" #")[0]


def _compare_results(saved: Record, fresh: Record, found: Comparison) -> None:
    """Arrays are paired by who first wrote them, or by name where that has no fixed order.

    A loop, as over a machine's backends, may also have made another number of them.
    """
    from kaio_nb.cell.recording import agreement

    made = [Counter(map(_writer, record.get("results", {}))) for record in (saved, fresh)]
    uneven = {writer for writer in made[0] & made[1] if made[0][writer] != made[1][writer]}

    def keyed(record: Record) -> dict[str, Record]:
        return {
            e.get("name", "")
            if "by_name" in e or ("name" in e and _writer(label) in uneven)
            else label: e
            for label, e in record.get("results", {}).items()
        }

    old, new = keyed(saved), keyed(fresh)
    found.left_out += saved["left_out"]
    for key in {**old, **new}:
        before, now = old.get(key), new.get(key)
        entry = now or old[key]
        name = entry.get("name") or key.partition(" of ")[0]
        title = name if "name" in entry else key
        if before and now:
            outcome = agreement.compare(name, before, now)
            where = "" if "name" in entry else f"in {key.partition(' of ')[2]}, "
            found.differences += [where + outcome.difference] * bool(outcome.difference)
            found.left_out += [outcome.excused] * bool(outcome.excused)
        elif entry.keys() & {"by_name", "left_out"} or (
            _writer(key) in uneven and "place" not in entry
        ):
            found.left_out += [f"`{title}`, which only one of the runs has"] * ("crc32" in entry)
        elif before:
            found.differences.append(f"{title} was saved as `{key}`, and no launch writes that now")
        else:
            found.differences.append(f"{title} is now written as `{key}`, and was not when saved")


class SavedError(NamedTuple):
    name: str
    kind: str
    line: int | None
    message: str

    def matches(self, other: SavedError) -> bool:
        # A Rust panic has the user's own words, from which no kind can be told.
        same_kind = self.kind == other.kind or self.message == other.message
        return (self.name, self.line) == (other.name, other.line) and same_kind

    def __str__(self) -> str:
        kind = f" ({self.kind})" if self.kind else ""
        place = f"at line {self.line}" if self.line else "with no line"
        return f"{self.name}{kind} {place}: {self.message}"


def read_error(output: Mapping[str, Any]) -> SavedError | None:
    """None for another library's error, even one whose class has the same name as ours."""
    if traceback := output.get("traceback"):
        shown = _COLOUR.sub("", "\n".join(traceback))
        if not (heading := _HEADING.match(shown)):
            return None
        name, text = heading[1], shown[heading.end() :]
    elif output["ename"] in _FIRST_CLASSES:
        name, text = _FIRST_CLASSES[output["ename"]], output["evalue"]
    else:
        return None
    message, excerpt = text.partition("\n")[0], _EXCERPT.search(text)
    kind = ""
    if stated := _STATED_KIND.search(text):
        kind = stated[1]
    elif name == "KernelFault":
        kinds = (kind for kind, words in _FIRST_KINDS.items() if re.match(words, message))
        kind = next(kinds, "assertion")
    return SavedError(name, kind, int(excerpt[1]) if excerpt else None, message)
