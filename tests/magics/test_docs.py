"""Each page of the manual runs from top to bottom as a notebook.

A block runs if it is Python or starts with a magic, unless `<!-- not run: why -->` is above it.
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
OTHERS = {
    name: (ROOT / name, (ROOT / name).read_text("utf-8"))
    for name in ("CHANGELOG.md", "notebooks/README.md")
}


def examples(text):
    return [
        code
        for skipped, language, code in BLOCK.findall(text)
        if not skipped and (language == "python" or code.startswith(("%%kernel", "%%cuda")))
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
                assert "no such variable" not in outputs[0]["text/plain"]
    except kaio_nb.BackendUnavailable as error:
        pytest.skip(error.message)


GUARDED = "i = global_idx.x\n    if i < len(x):\n        "
MIRROR = "s = shared({}, f32)\n    t = thread_idx.x\n    s[t] = x[t]\n    {}\n    y[t] = s[63 - t]"
SYNCED = MIRROR.format(64, "sync_threads()")
# The page's words, and then the options and body of a cell with the symptom and of a mended one.
SYMPTOMS = {
    "needs a block size": ("", SYNCED, "--block 64", SYNCED),
    "is a copy of z and not a view": ("--block 64 y=z.astype('f4')", SYNCED, "--block 64", SYNCED),
    "the shape of a shared array must be known at compile time": (
        *("--block 64", MIRROR.format("len(x)", "sync_threads()")),
        *("--block 64 --shared-bytes 256", MIRROR.format(0, "sync_threads()")),
    ),
    "x[1000] is out of bounds": ("", "x[global_idx.x] = 1", "", GUARDED + "x[i] = 1"),
    "in no fixed order (between warps)": (
        *("--block 64", MIRROR.format(64, "pass")),
        *("--block 64", SYNCED),
    ),
    "in no fixed order (between blocks)": (
        *("", GUARDED + "y[0] += x[i]"),
        *("", GUARDED + "atomic_add(y, 0, x[i])"),
    ),
    "which was never written": ("--block 32", SYNCED, "--block 64", SYNCED),
}


@pytest.mark.parametrize("words", SYMPTOMS)
def test_troubleshooting_quotes_real_messages_and_its_advice_works(nb, words):
    cell = "%%kernel {}\ndef k(x, y):\n    {}"
    nb.names["z"] = nb.names["y"].astype("f8")
    assert words in PAGES["troubleshooting.md"][1]
    ran = nb.attempt(cell.format(*SYMPTOMS[words][:2]))
    assert words in (str(ran.error) if ran.error else ran.text)
    assert "No problems found" in nb.run(cell.format(*SYMPTOMS[words][2:])).text


def test_every_environment_variable_is_listed():
    read = {
        name
        for folder in ("kaio_nb", "magics", "widgets", "tests")
        for path in (ROOT / folder).rglob("*.py")
        for name in re.findall(r'environ\.get\("(KAIO_\w+)', path.read_text("utf-8"))
    }
    assert read == set(re.findall(r"KAIO_\w+", PAGES["environment.md"][1]))


def test_links_lead_somewhere():
    broken = []
    for name, (path, text) in (PAGES | OTHERS).items():
        prose = re.sub(r"`.*?`", "", BLOCK.sub("", text))
        for file, anchor in re.findall(r"\]\(([^):#]*)#?([\w-]*)\)", prose):
            target = path.parent / file if file else path
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{name}: {file}#{anchor}")
    assert not broken


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
