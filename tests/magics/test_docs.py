"""Each page of the manual runs from top to bottom as a notebook.

A block runs if it is Python or starts with `%%kernel`, unless `<!-- not run: why -->` is above it.
One that starts with `def` is a kernel, and is compiled.
"""

import re
from pathlib import Path

import pytest

import kaio_nb

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"(<!-- not run: .*-->\s*)?^```(\w*)\n((?s:.*?))^```$", re.MULTILINE)
PAGES = {
    path.name: (path, path.read_text("utf-8"))
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


def examples(text):
    return [
        code
        for skipped, language, code in BLOCK.findall(text)
        if not skipped and (language == "python" or code.startswith("%%kernel"))
    ]


@pytest.mark.parametrize("page", [name for name, (_, text) in PAGES.items() if examples(text)])
def test_examples_run(nb, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("np", "x", "y", "a"):
        del nb.names[name]
    try:
        for code in examples(PAGES[page][1]):
            if code.startswith("def "):
                kaio_nb.compile(code)
            elif outputs := nb.run(code).outputs:
                assert "is unbound" not in outputs[0]["text/plain"]
    except kaio_nb.BackendUnavailable as error:
        pytest.skip(error.message)


def test_links_lead_somewhere():
    broken = []
    for name, (path, text) in PAGES.items():
        prose = re.sub(r"`.*?`", "", BLOCK.sub("", text))
        for file, anchor in re.findall(r"\]\(([^):#]*)#?([\w-]*)\)", prose):
            target = path.parent / file if file else path
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{name}: {file}#{anchor}")
    assert not broken


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
