"""Installing needs only the repository, and no compiler."""

import re
from hashlib import sha256
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parent.parent
FOLDERS = ("docs", "notebooks", "kaio_nb", "magics", "widgets")
FROM_AN_INDEX = re.compile(r"pip install\W+kaio.nb(?![^\n]* @ )")


def test_no_command_asks_an_index_for_this_package():
    paths = [ROOT / "README.md", *(path for name in FOLDERS for path in (ROOT / name).rglob("*"))]
    texts = (path for path in paths if path.suffix in (".md", ".py", ".ipynb"))
    assert [path for path in texts if FROM_AN_INDEX.search(path.read_text("utf-8"))] == []


@pytest.mark.parametrize(
    ("system", "processor", "allowed"),
    [("darwin", "x86_64", 2), ("darwin", "arm64", 3), ("linux", "x86_64", 3)],
)
def test_llvmlite_may_be_colabs_and_has_a_wheel_on_an_intel_mac(system, processor, allowed):
    project = pytest.importorskip("tomllib").loads((ROOT / "pyproject.toml").read_text("utf-8"))
    machine = {"sys_platform": system, "platform_machine": processor}
    versions = found = ["0.44.0", "0.45.1", "0.46.0"]
    for needed in map(Requirement, project["project"]["dependencies"]):
        if needed.name == "llvmlite" and (not needed.marker or needed.marker.evaluate(machine)):
            found = list(needed.specifier.filter(found))
    assert found == versions[:allowed]


def test_the_editors_bundle_was_built_from_its_present_source():
    editor = ROOT / "editor"
    now = {
        path.relative_to(editor).as_posix(): sha256(path.read_text("utf-8").encode()).hexdigest()
        for pattern in ("package*.json", "host/*", "src/*")
        for path in editor.glob(pattern)
    }
    stamp = (editor / "labextension/sources.sha256").read_text("utf-8").splitlines()
    built = {name: digest for digest, name in map(str.split, stamp)}
    assert built == now, "run `npm ci && npm run build` in editor/"


def test_the_editors_lock_file_names_no_registry():
    assert '"resolved"' not in (ROOT / "editor/package-lock.json").read_text("utf-8")
