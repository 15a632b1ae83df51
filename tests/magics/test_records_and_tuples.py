"""Cells whose arrays are structured, or come in a tuple."""

CELL = """%%kernel
def drift(p, pair):
    i = global_idx.x
    if i < len(p):
        p[i].pos += p[i].vel * pair[0][i]
        pair[1][i] = p[i].pos
"""


def test_the_panel_and_the_record_have_each_field(nb):
    nb.run("p = np.ones(50, [('pos', 'f4'), ('vel', 'f8')]); pair = x, y")
    ran = nb.run(CELL)
    assert "p.pos: f32[50] = [1, 2, 3," in ran.text
    assert "pair[1]: f32[1000] = [1, 2, 3," in ran.text
    assert ran.entries["p of drift"]["parts"] == 2
    assert ".entry drift" in nb.names["drift"].emit("ptx")
