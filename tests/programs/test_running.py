"""Building, the command line, and programs that do not end well."""

import os
import signal
import subprocess
import sys
import threading
import time

import pytest

import kaio_nb
from kaio_nb.programs import run as running
from kaio_nb.programs.build import Request
from kaio_nb.programs.options import Options
from kaio_nb.toolchain import nvcc

MOODS = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
__global__ void race(int *x) { *x = threadIdx.x; }
__global__ void spin(volatile int *x) { while (!*x) {} }
__global__ void slow(float *x, int n) {
    float sum = 0;
    for (int i = 0; i < n; i++) sum = sum * 0.5f + x[0];
    x[1 + blockIdx.x * 32 + threadIdx.x] = sum;
}
int main(int argc, char **argv) {
    int *x, n;
    cudaMalloc(&x, 1 << 24), cudaMemset(x, 0, 1 << 24);
    printf("%d\n", getpid());
    if (!strcmp(argv[1], "race")) race<<<1, 2>>>(x);
    if (!strcmp(argv[1], "spin")) spin<<<1, 1>>>(x);
    if (!strcmp(argv[1], "slow")) slow<<<100000, 32>>>((float *)x, 1 << 20);
    if (!strcmp(argv[1], "loop")) while (true) sleep(1);
    if (!strcmp(argv[1], "flood")) for (n = 0; n < 1000000; n++) puts("0123456789");
    if (!strcmp(argv[1], "input") && scanf("%d", &n))
        fprintf(stderr, "%d %s", 2 * n, argv[2]), exit(3);
    if (!strcmp(argv[1], "huge")) printf("%d\n", cudaMalloc(&x, 1ull << 40));
    cudaFree(x);
}
"""


@pytest.fixture(scope="module")
def moods(tmp_path_factory):
    (path := tmp_path_factory.mktemp("moods") / "my `moods`, $1.cu").write_text(MOODS)
    return path


def command_line(*arguments, **options):
    command = [sys.executable, "-m", "kaio_nb", "run", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def test_the_program_keeps_its_streams_arguments_and_status(moods):
    done = command_line(moods, "--", "input", "--no-check", input="21")
    assert (done.returncode, done.stderr) == (3, "42 --no-check") and int(done.stdout)


def test_a_finding_goes_to_stderr_and_fails_the_run(moods):
    done = command_line(moods, "--", "race")
    assert done.returncode == 1 and int(done.stdout)
    assert "my `moods`, $1.cu:6: race: " in done.stderr


def test_run_program_takes_input_and_gives_both_streams(moods):
    result = kaio_nb.run_program(moods, ["input", "x"], input="4")
    assert (result.status, result.stderr, result.findings) == (3, "8 x", [])


def test_an_allocation_past_free_memory_fails(moods):
    assert kaio_nb.run_program(moods, ["huge"]).stdout.split()[1] == "2"


def test_output_has_a_limit(moods):
    stdout = kaio_nb.run_program(moods, ["flood"]).stdout
    assert len(stdout) < 8_000_100 and stdout.endswith("8,000,000 characters\n")


def test_a_launch_that_cannot_end_is_never_made(moods):
    result = kaio_nb.run_program(moods, ["spin"], timeout=20)
    assert [(f.kind, f.line) for f in result.findings] == [("endless", 18)]


@pytest.mark.parametrize("mood", ["loop", "slow"])
def test_a_timeout_ends_the_host_or_a_kernel(moods, mood):
    result = kaio_nb.run_program(moods, [mood], timeout=1, check=False, backend="cpu")
    assert (result.status, [f.kind for f in result.findings]) == (124, ["timeout"])


def test_an_interrupt_ends_the_program(moods):
    pids, main = [], threading.main_thread().ident

    def output(name, text):
        pids.append(int(text))
        signal.pthread_kill(main, signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        running.run(Request([str(moods)]), running.Settings(["loop"], timeout=30, output=output))
        time.sleep(5)
    with pytest.raises(ProcessLookupError):
        os.kill(pids[0], 0)


def test_a_long_launch_shows_the_time_left(moods):
    shown, main = [], threading.main_thread().ident

    def on_progress(text):
        shown.append(text)
        if len(shown) == 1:
            signal.pthread_kill(main, signal.SIGINT)

    settings = running.Settings(["slow"], "cpu", False, 30, output=max, on_progress=on_progress)
    with pytest.raises(KeyboardInterrupt):
        running.run(Request([str(moods)]), settings)
    assert shown[0].startswith("slow: ") and shown[0].endswith(" left") and shown[-1] == ""


def test_several_files_with_headers_macros_and_kernels_of_one_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "inc").mkdir()
    (header := tmp_path / "inc" / "add.cuh").write_text(
        "namespace { __global__ void add(int *x) { *x += STEP * OWN; } }\n"
    )
    (tmp_path / "a.cu").write_bytes(
        b'\xef\xbb\xbf#define OWN\xc2\xa01\r\n#include "add.cuh"\r\n// caf\xe9\r\n'
        b"void a(int *x) { add<<<1, 1>>>(x); }"
    )
    (tmp_path / "b.cu").write_text(
        "#define OWN 100\n#include <add.cuh>\nvoid b(int *x) { add<<<1, 1>>>(x); }"
    )
    (tmp_path / "main.cpp").write_text(
        "#include <cuda_runtime.h>\n#include <cstdio>\nvoid a(int *), b(int *);\n"
        "int main() { int *x; cudaMallocManaged(&x, 4); a(x), b(x), cudaThreadSynchronize();\n"
        'printf("%d %s", *x, __FILE__); cudaFree(x); }'
    )
    arguments = "main.cpp", "a.cu", "b.cu", "-I", "inc", "-D", "STEP=2"
    done = command_line(*arguments)
    assert (done.returncode, done.stdout, done.stderr) == (0, "202 main.cpp", "")

    header.write_text(header.read_text().replace("*x", "x[1]").replace("int x[1]", "int *x"))
    assert "inc/add.cuh:1: out-of-bounds: x[1] " in command_line(*arguments).stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("flaot x;", 'identifier "flaot" is undefined'),
        ("cudaIpcCloseMemHandle(0);", "kaio_nb's runtime lacks cudaIpcCloseMemHandle"),
        ("void later(); later();", "later() is declared, but never defined"),
        ("int n = 4 \u2013 1;", "a typographic dash"),
    ],
)
def test_a_build_error_names_its_cause_and_line(line, message):
    with pytest.raises(kaio_nb.CompileError) as error:
        kaio_nb.run_program(f"int main() {{\n    {line}\n}}", backend="cpu")
    assert message in error.value.message and error.value.line == 2


def test_a_missing_compiler_is_named_with_how_to_get_it(monkeypatch):
    monkeypatch.setattr(nvcc.shutil, "which", lambda name: None)
    with pytest.raises(kaio_nb.BackendUnavailable, match=r"apt install g\+\+"):
        kaio_nb.run_program("int main() {}")


def test_a_makefiles_options_are_sorted():
    given = "-O3 -arch sm_70 -gencode=arch=compute_60,code=sm_60 -lineinfo -Ia,b -I c -lcublas -o x"
    options = Options.parse([*given.split(), "--default-stream", "per-thread", "-std=c++20"])
    assert options == Options(("a", "b", "c"), ("cublas",), (), True, False, ("-O3", "-std=c++20"))
