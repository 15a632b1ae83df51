import argparse

from benchmarks import arrays, cpu, cuda, dialects, launches, matrices, notebook, operations, webgpu


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Speed beside peers.")
    parser.add_argument("kernels", nargs="*", help="time only these on the cpu")
    parser.add_argument("--backend", choices=("cpu", "cuda", "wgpu"), help="measure only this one")
    parser.add_argument("--notebook", action="store_true", help="measure only loading and memory")
    parser.add_argument("--side", type=int, default=2048, help="cpu image size, a multiple of 64")
    parser.add_argument(
        "--one-core",
        action="store_true",
        help="one cpu thread each, timed in CPU time: steadier on a busy machine",
    )
    options = parser.parse_args()
    if options.side <= 0 or options.side % 64:
        parser.error("--side must be a multiple of 64")
    if options.notebook:
        notebook.main()
        return
    if options.backend in (None, "cpu"):
        cpu.main(options.side, options.kernels, options.one_core)
    if options.backend in (None, "cuda"):
        cuda.main()
    if options.backend in (None, "wgpu"):
        webgpu.main()
    if options.backend is None and not options.kernels:
        matrices.main()
        dialects.main()
        operations.main([])
        arrays.main()
        launches.main()
        notebook.main()


main()
