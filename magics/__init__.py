"""The IPython layer. pytest imports this package for its plugin, so it imports nothing itself."""

# ipykernel has a KernelMagics of its own, which keeps its place in IPython's registry.
REGISTRY_KEY = "kaio_nb.KernelMagics"
