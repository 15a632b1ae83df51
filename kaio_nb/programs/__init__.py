"""Runs whole CUDA programs. nvcc builds one against `library/`, which stands in for cudart, and a
child process runs it. Each call of the runtime comes back here over a channel, and is done at once.

build         the executable and its PTX, with `options` and `diagnostics`
process       the child and its output, and `channel` for its requests
calls/        a function for each call, acting on a `runtime`
memory        allocations, and `copies` between them
streams       the order that CUDA promises, and races between work that it leaves unordered
guard         page protection, which catches the host where it has not waited
device_code   the kernels in the PTX, with its `variables` and `binding` for a launch's arguments
launches      checks and runs a kernel; `explanations` traces its faults to the host
coverage      which launches are checked
findings      what went wrong, at the program's lines
run           all of it, from files to a result
"""
