"""Planted bugs in host code are each found at their line, and correct look-alikes are not."""

import re
from pathlib import Path

import pytest

import kaio_nb

PROGRAM = Path(__file__).with_name("bugs.cu")


def planted():
    expected, name = {}, None
    for number, line in enumerate(PROGRAM.read_text().splitlines(), 1):
        if found := re.match(r"SCENARIO\((\w+)\)", line):
            expected.setdefault(name := found[1], [])
        if found := re.search(r"\S  // ([\w-]+)(?: in (\w+))?$", line):
            expected.setdefault(found[2] or name, []).append((found[1], number))
    return expected


def run(name, **options):
    return kaio_nb.run_program(PROGRAM, [name], timeout=60, **options)


@pytest.mark.parametrize(("name", "expected"), planted().items(), ids=planted())
def test_each_scenario_has_just_its_finding(name, expected):
    result = run(name)
    assert [(f.kind, f.line) for f in result.findings] == expected, result
    assert bool(result.status) == bool(expected)


def test_a_program_goes_on_with_the_zeros_that_a_gpu_usually_has():
    assert run("sum_never_cleared").stdout == "8\n"


def test_a_leak_is_only_a_note():
    result = run("deep_copy")
    assert (result.status, [note.kind for note in result.notes]) == (0, ["leak"])


def test_a_crash_keeps_the_signals_status():
    assert run("null_pointer_on_the_host").status == 139


def test_no_check_leaves_races_alone_and_gives_no_all_clear():
    result = run("race_between_kernels", check=False)
    assert not result.findings and result.verdict.startswith("Not checked")
