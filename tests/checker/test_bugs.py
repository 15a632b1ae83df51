"""Each bug gets one finding, of the right kind at the right line, and its fixed twin gets none."""

import pytest

import kaio_nb
from tests.checker.bugs import BUGS


def check(bug, fixed):
    kernel = kaio_nb.compile(bug.source(fixed))
    return kernel.check(*bug.arguments().values(), grid=bug.grid, block=bug.block)


@pytest.mark.parametrize("name", BUGS)
def test_the_bug_is_found(name):
    bug = BUGS[name]
    findings = check(bug, fixed=False).findings
    assert [(f.kind, f.line) for f in findings] == [(bug.kind, bug.line)]


@pytest.mark.parametrize("name", BUGS)
def test_the_fixed_twin_is_clean(name):
    report = check(BUGS[name], fixed=True)
    assert report.findings == []
    assert report.complete
