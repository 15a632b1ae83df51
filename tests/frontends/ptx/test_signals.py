"""Accesses through which blocks signal to each other."""

import numpy as np
import pytest

import kaio_nb
from kaio_nb import ir
from kaio_nb.runtime.call import plan


@pytest.mark.parametrize(("type", "value", "size"), [("u32", "%a", 4), ("v2.u32", "{%a, %b}", 8)])
def test_a_volatile_word_is_never_torn_even_in_an_array_of_bytes(type, value, size):
    kernel = kaio_nb.compile(f""".version 7.0
    .target sm_75
    .address_size 64
    .visible .entry k(.param .u64 x) {{
        .reg .b32 %a, %b;
        .reg .b64 %p;
        ld.param.u64 %p, [x];
        ld.volatile.global.{type} {value}, [%p];
        st.relaxed.gpu.global.{type} [%p + 8], {value};
        ret;
    }}""")
    x = np.arange(17, dtype="u1")
    call = plan(kernel, {"x": x}, 1, 1, "cpu")
    call.run()
    assert x[8 : 8 + size].tolist() == [*range(size)]
    assert [s.access.type.size for s in ir.accesses(call.function.body)] == [size, size]
