"""Copies that align rows, and that scale as BLAS does."""

from kaio_nb.lang import const, global_idx, local, store_vector, unroll


def pad_vector(x, out, number, V):
    rest, vector = divmod(number, out.shape[2] // V)
    layer, row = divmod(rest, out.shape[1])
    if layer < len(out):
        values = local(V, x.dtype)
        for k in unroll(range(V)):
            values[k] = x[layer, row, min(vector * V + k, x.shape[2] - 1)]
        store_vector(out, (layer, row, vector * V), values)


def pad_rows(x, x_out, y, y_out, V: const):
    """Copies two stacks of matrices into rows of whole vectors, which their last elements fill."""
    if global_idx.x < x_out.size // V:
        pad_vector(x, x_out, global_idx.x, V)
    else:
        pad_vector(y, y_out, global_idx.x - x_out.size // V, V)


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
