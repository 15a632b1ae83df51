"""The code that a hint proposes for an argument works, and keeps the values."""

import re

import numpy as np
import pytest

import kaio_nb
from kaio_nb import LaunchError
from tests.arrays.test_other_libraries import Unversioned

X = np.array([1, 2, 3, 4])
LIBRARIES = {
    "numpy": lambda array: array,
    "ours": lambda array: kaio_nb.to_device(array, "sim"),
    "torch": lambda array: pytest.importorskip("torch").from_numpy(array),
    "immutable": Unversioned,
}


def compiled(source):
    try:
        return kaio_nb.compile(source)
    except kaio_nb.BackendUnavailable as error:
        pytest.skip(error.message)


def reader(annotation):
    return f"def k(x{annotation and ': '}{annotation}, o):\n    o[0] = abs(x[1])"


def result(source, x):
    o = np.zeros(1, "f4")
    compiled(source).launch(x, o, grid=1, block=1, backend="sim")
    return o[0]


def hint(source, x):
    with pytest.raises(LaunchError) as error:
        result(source, x)
    return error.value.hint


def followed(source, x):
    code = re.search(r"(import \w+; )?x = .*?(?=, or |$)", hint(source, x))[0]
    scope = {"x": x, "np": np, "kaio_nb": kaio_nb}
    if "torch." in code:
        scope["torch"] = pytest.importorskip("torch")
    exec(code, scope)
    return result(source, scope["x"])


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    "source",
    [
        *map(reader, ["f32[:]", "bf16[:]", "u8[:]", "complex64[:]"]),
        "fn k(x: &[f32], o: &mut [f32]) { o[0] = x[1]; }",
        "__global__ void k(const float *x, float *o) { o[0] = x[1]; }",
    ],
)
def test_converting(library, source):
    assert followed(source, LIBRARIES[library](X)) == 2


@pytest.mark.parametrize(
    ("annotation", "x"),
    [
        ("", X.astype(object)),
        ("", X.astype("m8[s]")),
        ("", (1j * X).astype(np.clongdouble)),
        ("", np.array([b"\1\2", b"ab"])),
        ("f32[:]", np.array([(1, 5), (2, 6)], "f4,f4")),
        ("f32[:]", [1, 2]),
        ("bf16[:]", range(1, 3)),
        ("complex64[:]", [1j, 2j]),
    ],
)
def test_making_an_array_of_numbers(annotation, x):
    if getattr(x, "dtype", None) == np.complex128:
        pytest.skip("a long double is a double here")
    assert followed(reader(annotation), x) == 2


def test_filling_a_mask():
    assert followed(reader(""), np.ma.array(X, mask=[1, 0, 0, 0])) == 2


def test_copying_what_is_read_only():
    source = "def k(x, o):\n    x[1] += 5\n    o[0] = x[1]"
    assert followed(source, np.broadcast_to(X, 4)) == 7
    assert followed(source, Unversioned(X)) == 7
    torch = pytest.importorskip("torch")
    assert followed(source, torch.tensor([1j, 2j]).conj().imag) == 3


@pytest.mark.parametrize("library", LIBRARIES)
def test_copying_what_is_misaligned(library):
    source = "def k(x, o):\n    o[0] = sum(load_vector(x, 0, 4))"
    x = np.arange(5, dtype="f4")
    x = kaio_nb.to_device(x, "sim")[1:] if library == "ours" else LIBRARIES[library](x[1:])
    assert followed(source, x) == 10


@pytest.mark.parametrize(
    ("annotation", "x", "use"),
    [
        ("f32[:]", X, "x[1]"),
        ("f32[:]", 1j * X, "abs(x[1])"),
        ("complex64[:]", X.astype("c8").reshape(2, 2), "x[0, 1].real"),
        ("f32", X.reshape(2, 2), "x[0, 1]"),
    ],
)
def test_declaring(annotation, x, use):
    source = f"def k(x: {annotation}, o):\n    o[0] = {use}"
    proposed = re.search(r"declare it as (?:x: )?(\w+)(\[.*\])?", hint(source, x))
    declared = proposed[1] + (proposed[2] or "[:]")
    assert result(source.replace(annotation, declared), x) == 2


def test_declaring_a_pointer_to_complex_numbers():
    source, z = "__global__ void k(float *x, float *o) { *o = x[1].y; }", (1j * X).astype("c8")
    proposed = re.search(r"declare it as (.*?),", hint(source.replace(".y", ""), z))[1]
    assert result(source.replace("float *x", proposed + "x"), z) == 2


def test_an_array_for_a_single_result():
    source = "def k(x: complex64[:], o):\n    o[0] = len(x)"
    assert result(source, eval(hint(source, 0).partition(": ")[2])) == 1


def test_naming_a_template_in_full():
    source = "template <class T, int N, bool B> __global__ void k(T *x) { *x = N * B; }"
    with pytest.raises(kaio_nb.CompileError) as error:
        compiled(source)
    x = np.zeros(1, "f4")
    kaio_nb.compile(source, entry=error.value.hint.split("'")[1])[1, 1](x)
    assert x[0] == 32
