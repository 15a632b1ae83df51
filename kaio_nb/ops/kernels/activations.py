"""Functions of single elements. Each thread takes one vector of V of them."""

import math

from kaio_nb.lang import const, global_idx, load_vector, local, store_vector, unroll


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def gelu(x, TANH):
    if TANH:  # (1 + tanh(u)) / 2 is sigmoid(2 * u)
        return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))
    return 0.5 * x * (1 + math.erf(x * math.sqrt(0.5)))


def gelu_elements(x, out, TANH: const, V: const):
    i = global_idx.x * V
    if i < len(x):
        results = local(V, out.dtype)
        for k, value in enumerate(load_vector(x, i, V)):
            results[k] = gelu(value, TANH)
        store_vector(out, i, results)


def silu_gate_elements(gate, up, out, V: const):
    i = global_idx.x * V
    if i < len(gate):
        gates, ups = load_vector(gate, i, V), load_vector(up, i, V)
        results = local(V, out.dtype)
        for k in unroll(range(V)):
            results[k] = gates[k] * sigmoid(gates[k]) * ups[k]
        store_vector(out, i, results)
