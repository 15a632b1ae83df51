"""The panel and its parts. They show plain data and compile nothing."""

# What a lesson can leave out until it has taught it, with `KernelMagics.views`.
VIEWS = ("blocks", "threads", "warps", "counts", "code", "backends", "debugger")
