"""Our runtime answers as NVIDIA's did on a GPU."""

import re
from pathlib import Path

import pytest

import kaio_nb

HERE = Path(__file__).parent
_, *_parts = re.split(r"== (\w+): status 0\n", (HERE / "calls.txt").read_text())
ON_A_GPU = dict(zip(_parts[::2], _parts[1::2], strict=True))


def as_the_reference_states(text):
    """CUDA 13.0 gives cudaErrorInvalidValue for an illegal grid or block."""
    return re.sub(r"(?m)^(add<<<.*: cudaErrorInvalid)Value$", r"\1Configuration", text)


@pytest.mark.sweep("sim", "wgpu", "hip")
@pytest.mark.parametrize("scenario", ON_A_GPU)
def test_calls(scenario, backend):
    result = kaio_nb.run_program(HERE / "calls.cu", [scenario], backend=backend, timeout=60)
    assert (result.stdout, result.exit_status) == (as_the_reference_states(ON_A_GPU[scenario]), 0)


@pytest.mark.sweep("sim", "wgpu", "hip")
@pytest.mark.not_on("sim", "wgpu")
def test_cublas(backend):
    result = kaio_nb.run_program(HERE / "cublas.cu", backend=backend, timeout=120)
    assert (result.stdout, result.status) == ((HERE / "cublas.txt").read_text(), 0)


@pytest.mark.gpu
@pytest.mark.parametrize("scenario", ON_A_GPU)
def test_no_check_runs_on_nvidias_runtime(scenario, cuda):
    result = kaio_nb.run_program(HERE / "calls.cu", [scenario], check=False, timeout=60)
    assert result.backend == "native"
    assert as_the_reference_states(result.stdout) == as_the_reference_states(ON_A_GPU[scenario])


@pytest.mark.sweep("sim", "wgpu", "hip")
@pytest.mark.not_on("wgpu", "hip")
def test_textures_cooperative_launches_and_function_pointers(backend):
    result = kaio_nb.run_program(HERE / "features.cu", backend=backend, timeout=120)
    assert (result.status, result.launches) == (0, 4), result


def test_pointers_hold_from_one_launch_to_the_next():
    """On a GPU if there is one. The driver's stand-in takes minutes to compile these kernels."""
    result = kaio_nb.run_program(HERE / "pointers.cu", timeout=120)
    assert (result.status, [note.kind for note in result.notes]) == (0, ["leak"]), result
    on_device, on_host, text = result.stdout.splitlines()
    assert (on_device, text) == (on_host, "cd  -106  |")


@pytest.mark.gpu
def test_a_gpu_treats_those_pointers_alike(cuda):
    result = kaio_nb.run_program(HERE / "pointers.cu", check=False, timeout=120)
    assert (result.backend, result.status) == ("native", 0) and "cd  -106  |" in result.stdout


@pytest.mark.sweep("cpu")
@pytest.mark.not_on("sim", "wgpu", "hip")
def test_thrust(backend):
    result = kaio_nb.run_program(HERE / "thrust.cu", backend=backend, timeout=200)
    assert result.status == 0, result
