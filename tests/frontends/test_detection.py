"""The language is told from the code, whatever its comments, strings and names look like."""

import pytest

from kaio_nb.frontends import detect

PYTHON = "def k(y):\n    y[0] = 1\n"
CUDA = "__global__ void k(float *y) {\n    y[0] = 1;\n}\n"
RUST = "fn k(y: &mut [f32]) {\n    y[0] = 1.0;\n}\n"
PTX = ".version 7.0\n.target sm_75\n.visible .entry k() {\n    ret;\n}\n"
KERNELS = {"python": PYTHON, "cuda": CUDA, "rust": RUST, "ptx": PTX}
OTHERS = "".join(KERNELS.values()) + "#include <math.h>\n#[gpu_kernel]\nconst N: u32 = 1;\n"


def prefixed(prefix):
    return "".join(f"{prefix}{line}\n" for line in OTHERS.splitlines())


C_COMMENTS = [prefixed("// "), f"/*\n{OTHERS}*/\n", f"; /* it's\n{OTHERS}*/\n"]
QUOTED = {
    "python": [prefixed("#"), prefixed("# "), f"'''\n{OTHERS}'''\n", f's = r"""\n{OTHERS}"""\n'],
    "cuda": [*C_COMMENTS, f'auto s = R"x(\n"{OTHERS})x";\n', "char q = '\"';\n"],
    "rust": [*C_COMMENTS, f'const S: &\'static str = "\n{OTHERS}";\n'],
    "ptx": C_COMMENTS,
}


@pytest.mark.parametrize("language", KERNELS)
def test_other_languages_in_comments_and_strings_do_not_count(language):
    for quoted in QUOTED[language]:
        assert detect(quoted + KERNELS[language]) == language, quoted
        assert detect(KERNELS[language] + quoted) == language, quoted


LIKE_OTHERS = [
    "const std::size_t i = 0;",
    "const ::size_t i = 0;",
    "use std::x;",
    "fn apply(float x);",
    "def twice(float x);",
    "Options o = {\n.version = 1,\n.target = 2,\n.entry = 3};",
    'asm("\\\n.version 7.0");',
    "#[",
]


@pytest.mark.parametrize("line", LIKE_OTHERS)
def test_cuda_with_lines_like_another_language(line):
    assert detect(f"{line}\n{CUDA}") == "cuda"
    assert detect(CUDA.replace("y[0] = 1;", line)) == "cuda"


HELPERS = [
    ("cuda", "struct Pair { float a, b; };"),
    ("cuda", "struct Bits { unsigned low : 3; };"),
    ("cuda", "struct Pair {\npublic:\n    float a;\n};"),
    ("cuda", "const std::size_t N = 4;"),
    ("cuda", "typedef float real;"),
    ("cuda", "template <class T> constexpr T twice(T x) { return 2 * x; }"),
    ("cuda", "#define N 16"),
    ("cuda", "#define clear(x) \\\nx = 0"),
    ("cuda", '#include "mine.cuh"'),
    ("cuda", '[[maybe_unused]] extern "C" __global__ void k() {}'),
    ("cuda", "/* first */ __global__ void k() {}"),
    ("rust", "const N: usize = 4;"),
    ("rust", "struct Pair { a: f32 }"),
    ("rust", "pub(crate) const fn twice(x: u32) -> u32 { 2 * x }"),
    ("rust", "#[gpu_kernel] fn k(def: u32) {\n    table\n        .entry(def);\n}"),
    ("python", "#[0, 1) is the range\nN = 4"),
    ("python", "#define N first\nN = 4"),
    ("python", "__device__ = 0\nconst = 1\n" + PYTHON),
    ("python", "x = (a\n.version)\nfn = struct = 1"),
    ("python", "# like __global__ void k(), isn't it\ndef k(y)\n    y[0] = '__device__'"),
    ("python", ""),
]


@pytest.mark.parametrize(("language", "text"), HELPERS)
def test_helper_cells_and_odd_spellings(language, text):
    assert detect(text) == language


@pytest.mark.timeout(60)
@pytest.mark.parametrize("piece", ['"\\', "'\\", "/*", "\n", " ", 'R"(', "const "])
def test_it_takes_linear_time(piece):
    assert detect(piece * 200_000) in KERNELS
