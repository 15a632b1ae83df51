"""Copies between arrays of any layout."""

from kaio_nb.lang import global_idx, unroll


def locate(i, shape, steps):
    """Where the i-th element lies. Axes come last first, and `steps` ends with the start."""
    place = steps[-1]
    for axis in unroll(range(len(shape))):
        place += i % shape[axis] * steps[axis]
        i //= shape[axis]
    return place


def copy_elements(source, target, size, shape, source_steps, target_steps):
    i = global_idx.x
    if i < size:
        target[locate(i, shape, target_steps)] = source[locate(i, shape, source_steps)]


def fill_elements(out, value):
    i = global_idx.x
    if i < len(out):
        out[i] = value
