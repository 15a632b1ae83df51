"""Source as people paste it gives the result and the line numbers of clean source."""

# ruff: noqa: RUF001

import re
import textwrap

import numpy as np
import pytest

import kaio_nb

SOURCES = {
    "python": """\
def shift(out: f32[:]):
    # Écrit « i » — c’est tout
    place = thread_idx.x
    print("at", place)
    out[place] = place + 1
""",
    "rust": """\
fn shift(out: &mut [f32]) {
    // Écrit « i » — c’est tout
    let place = thread_idx_x();
    println!("at {}", place);
    out[place] = (place + 1) as f32;
}
""",
    "cuda": """\
__global__ void shift(float* out) {
    // Écrit « i » — c’est tout
    int place = threadIdx.x;
    printf("at %d\\n", place);
    out[place] = place + 1;
}
""",
    "ptx": """\
.version 7.0
.target sm_75
.address_size 64
.visible .entry shift(.param .u64 out) {
    // Écrit « i » — c’est tout
    .reg .b32 %r; .reg .b64 %rd; .reg .f32 %f;
    ld.param.u64 %rd, [out];
    mov.u32 %r, %tid.x;
    mad.wide.u32 %rd, %r, 4, %rd;
    add.u32 %r, %r, 1;
    cvt.rn.f32.u32 %f, %r;
    st.global.f32 [%rd], %f;
}
""",
}
PASTES = {
    "indented": lambda text: textwrap.indent(text, "    "),
    "tabs": lambda text: text.replace("    ", "\t"),
    "windows": lambda text: "\ufeff" + text.replace("\n", " \r\n"),
    "old mac": lambda text: text.replace("\n", "\r").rstrip(),
    "web page": lambda text: text.replace(" ", "\u00a0").replace("(", "(\u200b"),
    "markdown": lambda text: f"```c++\n{text}```\n",
    "accents": lambda text: text.replace("place", "größe").replace("shift", "décalé"),
}


@pytest.fixture(params=SOURCES)
def source(request):
    try:
        kaio_nb.compile(SOURCES[request.param])
    except kaio_nb.BackendUnavailable as error:
        pytest.skip(error.message)
    return SOURCES[request.param]


@pytest.mark.parametrize("paste", PASTES)
def test_the_result_and_the_lines_are_the_same(source, paste):
    if paste == "accents" and source is SOURCES["ptx"]:
        pytest.skip("PTX names are ASCII")
    kernel, out = kaio_nb.compile(PASTES[paste](source)), np.zeros(4, "f4")
    kernel.launch(out, grid=1, block=4, backend="sim")
    assert out.tolist() == [1, 2, 3, 4]
    with pytest.raises(kaio_nb.KernelFault) as fault:
        kernel.launch(out, grid=1, block=5, backend="sim")
    store = re.search(r"out\[place|st\.global", source).start()
    assert fault.value.line == source.count("\n", 0, store) + 1 + (paste == "markdown")


def test_curly_quotes_are_named(source):
    source = source.replace("%tid.x", '"%tid.x"')
    with pytest.raises(kaio_nb.CompileError, match="curly") as error:
        kaio_nb.compile(re.sub(r'"(.*)"', "\u201c\\1\u201d", source))
    assert error.value.line == source.count("\n", 0, source.index('"')) + 1


def test_a_typographic_minus_is_named(source):
    with pytest.raises(kaio_nb.CompileError, match="typographic dash"):
        kaio_nb.compile(source.replace("+ 1", "\u2212 1").replace(", 1;", ", \u22121;"))


def test_what_is_not_text_is_named(source):
    for character, words in {"\0": "NUL", "\udc80": "not decoded"}.items():
        with pytest.raises(kaio_nb.CompileError, match=words):
            kaio_nb.compile(source.replace("É", character))


@pytest.mark.timeout(60)
def test_comments_that_never_close_are_refused_in_linear_time():
    with pytest.raises(kaio_nb.CompileError):
        kaio_nb.compile("/*\n" * 150_000)
