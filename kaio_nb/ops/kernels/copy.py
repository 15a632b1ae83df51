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


def scale_and_add(out, x, alpha, beta):
    """`out = alpha * x + beta * out` on three axes. As in BLAS, a factor of 0 reads nothing."""
    i = global_idx.x
    if i < out.size:
        rows, columns = out.shape[1], out.shape[2]
        at = i // (rows * columns), i // columns % rows, i % columns
        total = alpha * x[at] if alpha != 0 else alpha
        if beta != 0:
            total += beta * out[at]
        out[at] = total
