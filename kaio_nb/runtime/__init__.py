"""Kernels, their arguments and their launches."""
