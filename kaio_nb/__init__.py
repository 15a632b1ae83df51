"""Write, run and teach GPU kernels in a notebook, with or without a GPU."""
