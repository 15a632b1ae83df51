"""Names, comments and strings that look like generated code change no result and break no tool."""

import keyword
import shutil
import subprocess

import numpy as np
import pytest

import kaio_nb

# Reserved words, built-ins and our own helpers' names, in PTX, LLVM, WGSL, SPIR-V, C++ and Metal.
NAMES = """tid ntid ctaid laneid WARP_SZ ld param kaio_status kaio_launch kaio_poll status launch
run entry undef poison fn var let loop override f64x vec3 main array workgroupBarrier OpLabel float4
void new this kernel device thread constant template threadIdx blockDim printf NULL _ __x _0 größe
变量 r1 p1 t0 v0 x_len o_len o_param""".split()  # noqa: SIM905
TEXT = '*/ } ret; trap; "; %n %s {0} $x ??/ </pre><script>é\u2028\x0c\\'
assert not any(map(keyword.iskeyword, NAMES))

PARAMETERS, VARIABLES = NAMES[::5], [name for name in NAMES if name not in NAMES[::5]]
SOURCE = "\n".join(
    [
        f"def main(o: i32[:], {', '.join(f'{name}: i32' for name in PARAMETERS)}):",
        "    workgroup = shared(2, i32)  # " + TEXT,
        *(f"    {name} = o[{at % 2}] + {at}  # {TEXT}" for at, name in enumerate(VARIABLES)),
        "    for union in range(o[0] + 1):  # ??/",
        *(f"        {name} += union + 1  # \\" for name in VARIABLES),
        f"    workgroup[o[0]] = {' + '.join(NAMES)}",
        "    sync_threads()",
        f"    print({TEXT!r}, workgroup[0])",
        f"    assert o[1] == 0, {TEXT!r}",
        "    o[0] = workgroup[0]",
    ]
)
TOTAL = sum(range(1, len(VARIABLES) + 1)) + 2 * len(PARAMETERS)


@pytest.fixture(scope="module")
def kernel():
    return kaio_nb.compile(SOURCE)


def assert_runs(kernel, backend, capsys):
    o, numbers = np.zeros(2, "i4"), [2] * len(PARAMETERS)
    kernel.launch(o, *numbers, grid=1, block=1, backend=backend)
    assert (o[0], capsys.readouterr().out) == (TOTAL, f"{TEXT} {TOTAL}\n")
    o[:] = 0, 1
    with pytest.raises(kaio_nb.KernelFault) as fault:
        kernel.launch(o, *numbers, grid=1, block=1, backend=backend)
    assert fault.value.message.endswith(TEXT)


def test_every_backend_runs_it(kernel, backend, capsys):
    assert_runs(kernel, backend, capsys)


def test_its_ptx_is_ascii_and_reads_back(kernel, capsys):
    ptx = kernel.emit("ptx")
    assert ptx.isascii()
    assert_runs(kaio_nb.compile(ptx), "sim", capsys)


@pytest.mark.parametrize("target", ["sass", "amdgcn"])
def test_the_vendors_compilers_take_it(kernel, target):
    try:
        assert {"sass": "EXIT", "amdgcn": "s_endpgm"}[target] in kernel.emit(target)
    except kaio_nb.BackendUnavailable as error:
        pytest.skip(error.message)


def test_its_cuda_c_reads_back(kernel):
    try:
        assert kaio_nb.compile(kernel.emit("cuda")).parameters
    except kaio_nb.BackendUnavailable as error:
        pytest.skip(error.message)


@pytest.mark.skipif(not shutil.which("spirv-as"), reason="spirv-as is not installed")
def test_its_spirv_assembles(kernel, tmp_path):
    command = ["spirv-as", "-", "-o", tmp_path / "main.spv"]
    subprocess.run(command, input=kernel.emit("spirv").encode(), check=True)
