"""Planted bugs in host code are each found at their line, and correct look-alikes are not."""

import re
from functools import cache
from pathlib import Path

import pytest

import kaio_nb

PROGRAM = Path(__file__).with_name("bugs.cu")


def planted():
    expected, name = {}, None
    for number, line in enumerate(PROGRAM.read_text().splitlines(), 1):
        if found := re.match(r"SCENARIO\((\w+)\)", line):
            expected.setdefault(name := found[1], [])
        if found := re.search(r"\S  // ([\w-]+)(?: in ([\w, ]+))?$", line):
            for scenario in (found[2] or name).split(", "):
                expected.setdefault(scenario, []).append((found[1], number))
    return expected


@cache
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


def test_the_verdict_counts_the_launches_that_no_check_stands_for():
    (gap,) = run("more_limits_than_are_checked").gaps
    assert re.match(r"count_below ran with bounds checks alone in [89]\d of", gap)


def test_a_message_names_the_slip():
    said = str(run("slips_of_the_pen")) + str(run("calls_that_fail_unseen"))
    for words in ("v.data()", "`&d`", "sizeof(d)", "cudaGetSymbolAddress", "cudaDeviceReset has"):
        assert words in said


@pytest.mark.parametrize(("name", "count"), [("parts_on_purpose", 0), ("results_never_written", 2)])
def test_unwritten_memory_is_noted_once_the_host_wants_it(name, count):
    assert [note.kind for note in run(name).notes] == ["unwritten"] * count + ["leak"]


def test_cpp11_is_checked_as_written_and_the_host_may_not_read_a_devices_variable():
    source = """__device__ int total;
    __global__ void k() { int sum; sum += threadIdx.x; total = sum; }
    int main() { k<<<1, 1>>>(), cudaDeviceSynchronize(); return total; }"""
    result = kaio_nb.run_program(source, compiler_args="-std=c++11", timeout=60)
    found = [(f.kind, f.line) for f in result.findings]
    assert found == [("uninitialized", 2), ("device-variable", 3)], result


def test_a_crash_keeps_the_signals_status():
    assert run("null_pointer_on_the_host").status == 139


def test_no_check_leaves_races_alone_and_gives_no_all_clear():
    result = run("race_between_kernels", check=False)
    assert not result.findings and result.verdict.startswith("Not checked")
