"""Small PTX kernels around a few instructions."""

import kaio_nb

HEADER = ".version 8.0\n.target sm_80\n.address_size 64\n"


def text(body, arrays="x y", declarations="", scalars=""):
    """The kernel has each array's address in a register of its name, and %i is the global index."""
    params = [f".param .u64 {name}" for name in arrays.split()] + ([scalars] if scalars else [])
    loads = "".join(
        f".reg .b64 %{name}; ld.param.u64 %{name}, [{name}]; " for name in arrays.split()
    )
    return (
        f"{HEADER}{declarations}\n.visible .entry k({', '.join(params)}) {{\n"
        ".reg .pred %p<9>; .reg .b16 %h<9>; .reg .b32 %r<9>, %i; .reg .b64 %d<9>, %at;\n"
        f"{loads}mov.u32 %r0, %ctaid.x; mov.u32 %r1, %ntid.x; mov.u32 %i, %tid.x;\n"
        f"mad.lo.s32 %i, %r0, %r1, %i;\n{body}\nret;\n}}\n"
    )


def line_of(source, words):
    return next(n for n, line in enumerate(source.split("\n"), 1) if words in line)


def launch(source, backend, *args, grid=1, block=32, **options):
    """The backend "driver" is cuda with the text as it is: a GPU vouches for expected values."""
    if backend == "driver":
        source = source.replace("mad.lo.s32 %i,", "mov.u32 %r8, %clock; mad.lo.s32 %i,", 1)
        backend, options = "cuda", {**options, "checked": False}
    kaio_nb.compile(source).launch(*args, grid=grid, block=block, backend=backend, **options)
